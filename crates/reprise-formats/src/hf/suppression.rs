//! The tokens that a folder's generation settings forbid.

use std::path::Path;

use serde_json::json;

use super::{CONFIG, GENERATION_CONFIG};
use crate::settings::Settings;
use crate::{Error, SuppressedTokens};

impl SuppressedTokens {
    /// Whether `path` is a folder whose settings list any. Only those settings are read.
    pub fn are_listed_in(path: &Path) -> bool {
        let [generation, config] =
            [GENERATION_CONFIG, CONFIG].map(|it| Settings::read(&path.join(it)));
        // Whoever opens the model reports a file that cannot be read.
        let (Ok(generation), Ok(config)) = (generation, config) else { return false };
        read(source(&generation, &config), &[]).is_ok_and(|lists| lists != Self::default())
    }
}

/// transformers looks in config.json only if there is no generation_config.json.
pub(crate) fn source<'a>(generation: &'a Settings, config: &'a Settings) -> &'a Settings {
    if generation.path.exists() { generation } else { config }
}

pub(super) fn read(s: &Settings, end_tokens: &[u32]) -> Result<SuppressedTokens, Error> {
    let mut always = s.list::<i64>("suppress_tokens")?.unwrap_or_default();
    // transformers never takes an end token for a bad word.
    let is_end = |id| end_tokens.iter().any(|&end| i64::from(end) == id);
    always.extend(bad_words(s)?.into_iter().filter_map(|word| match word[..] {
        [id] if !is_end(id) => Some(id),
        _ => None,
    }));
    Ok(SuppressedTokens::new(always, s.list::<i64>("begin_suppress_tokens")?.unwrap_or_default()))
}

/// Refuses the settings that force, ban or favour tokens in other ways.
pub(crate) fn refuse_other_rules(s: &Settings) -> Result<(), Error> {
    if bad_words(s)?.iter().any(|word| word.len() > 1) {
        let what = "`bad_words_ids` of several tokens, which you can remove from this file,";
        return Err(Error::unsupported(&s.path, what));
    }
    for key in ["sequence_bias", "force_words_ids"] {
        s.refuse_unless(key, &[json!([]), json!({})])?;
    }
    Ok(())
}

fn bad_words(s: &Settings) -> Result<Vec<Vec<i64>>, Error> {
    let Some(words) = s.value("bad_words_ids") else { return Ok(Vec::new()) };
    serde_json::from_value(words.clone())
        .map_err(|_| s.expected("bad_words_ids", "a list of lists of token ids"))
}
