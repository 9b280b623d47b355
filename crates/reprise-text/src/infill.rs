//! Prompts that ask for the text between a prefix and a suffix: "fill in the middle", or FIM.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use crate::encoder::words::Position;
use crate::{Error, MAX_TEXT_BYTES, Tokenizer};

/// How the families spell the markers of the prefix, the suffix and the middle.
const MARKERS: [[&str; 3]; 10] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
    ["<PRE>", "<SUF>", "<MID>"],
    ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"],
    ["<|prefix|>", "<|suffix|>", "<|middle|>"],
    ["<|plamo:fim_prefix|>", "<|plamo:fim_suffix|>", "<|plamo:fim_middle|>"],
    [MISTRALS_PREFIX, "[SUFFIX]", "[MIDDLE]"],
];
const MISTRALS_PREFIX: &str = "[PREFIX]";

const PADDING: &[&str] = &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"];
const REPOSITORY: &[&str] =
    &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"];
const FILE_SEPARATOR: &[&str] = &["<|file_sep|>", "<|plamo:file_separator|>"];
/// What a model writes after the middle. CodeGemma and StarCoder2 begin another file.
#[rustfmt::skip]
const END_OF_MIDDLE: &[&str] = &[
    "<|endoftext|>", "<|end_of_text|>", "<EOT>", "▁<EOT>", "<｜end▁of▁sentence｜>", "<|file_separator|>",
    "<file_sep>",
];

// A request names neither its repository nor its own file. These stand-ins are llama.cpp's, so both make one prompt.
const REPOSITORY_LINE: &str = "myproject\n";
const OWN_FILE_LINE: &str = "filename\n";
const WITHOUT_SEPARATOR: &str = "\n\n--- snippet ---\n\n";

/// A vocabulary's tokens for infill.
pub(crate) struct Infill {
    prefix: u32,
    suffix: u32,
    /// `None` where the suffix comes first, and the middle simply continues the prefix.
    middle: Option<u32>,
    repository: Option<u32>,
    file_separator: Option<u32>,
    /// All the markers, sorted. None of them belongs inside a middle, so each ends one.
    markers: Vec<u32>,
}

impl Infill {
    /// A token that the model's files name for a role comes before one that is known by its spelling.
    pub fn find<'a>(
        tokens: impl Iterator<Item = (u32, &'a str)>,
        named_tokens: &BTreeMap<String, String>,
    ) -> Option<Self> {
        let named = |role: &str| named_tokens.get(&format!("fim_{role}_token")).map(String::as_str);
        let given = ["pre", "suf", "mid", "pad", "rep", "sep"].map(named);
        let may_be_marker = |it: &str| it.ends_with(['>', ']']) || given.contains(&Some(it));
        let ids: HashMap<_, _> =
            tokens.filter(|(_, it)| may_be_marker(it)).map(|(id, it)| (it, id)).collect();
        let id = |spelling: &str| ids.get(spelling).copied();
        let find = |given: Option<&str>, known: &[&str]| {
            given.into_iter().chain(known.iter().copied()).find_map(id)
        };

        let [prefix, suffix, middle] = MARKERS.iter().find_map(|known| {
            let [prefix, suffix, middle] = [0, 1, 2].map(|n| find(given[n], &[known[n]]));
            Some([prefix?, suffix?, middle?])
        })?;
        let [padding, repository, file_separator] =
            [(3, PADDING), (4, REPOSITORY), (5, FILE_SEPARATOR)].map(|(n, it)| find(given[n], it));
        let mut markers = vec![prefix, suffix, middle];
        markers.extend([padding, repository, file_separator].into_iter().flatten());
        markers.extend(END_OF_MIDDLE.iter().copied().filter_map(id));
        markers.sort_unstable();
        markers.dedup();
        let middle = Some(middle).filter(|_| id(MISTRALS_PREFIX) != Some(prefix));
        Some(Self { prefix, suffix, middle, repository, file_separator, markers })
    }
}

impl Tokenizer {
    /// Whether the vocabulary has the tokens that [`Self::encode_infill`] needs.
    #[doc(hidden)]
    pub fn has_infill(&self) -> bool {
        self.vocabulary.infill.is_some()
    }

    /// The tokens that end an infill and are not among [`Self::end_tokens`], sorted.
    #[doc(hidden)]
    pub fn infill_end_tokens(&self) -> Vec<u32> {
        let markers = self.vocabulary.infill.iter().flat_map(|infill| &infill.markers);
        markers.copied().filter(|id| !self.end_tokens().contains(id)).collect()
    }

    /// The prompt whose continuation is the text between `prefix` and `suffix`. `extra` has the names and the texts
    /// of other files, which go before it. Nothing is cut off, and special tokens' spellings stay text.
    #[doc(hidden)]
    pub fn encode_infill(
        &self,
        prefix: &str,
        suffix: &str,
        extra: &[(&str, &str)],
    ) -> Result<Vec<u32>, Error> {
        let infill = self.vocabulary.infill.as_ref().ok_or(Error::NoInfill)?;
        let extra_bytes: usize = extra.iter().map(|(name, text)| name.len() + text.len()).sum();
        if prefix.len() + suffix.len() + extra_bytes > MAX_TEXT_BYTES {
            return Err(Error::TextTooLong { limit: MAX_TEXT_BYTES });
        }
        // Some vocabularies, such as Qwen's, do not call their markers special.
        let append = |ids: &mut Vec<u32>, marker: Option<u32>, text: &str, position| {
            let encoder = &self.vocabulary.encoder;
            ids.extend(marker);
            ids.extend(encoder.encode_without(text, position, &self.budget, &infill.markers)?);
            self.budget.check_progress(ids.len())
        };

        let mut ids = Vec::new();
        if infill.repository.is_some() {
            append(&mut ids, infill.repository, REPOSITORY_LINE, Position::Start)?;
        }
        for (name, text) in extra {
            let heading =
                infill.file_separator.map_or(WITHOUT_SEPARATOR.into(), |_| format!("{name}\n"));
            append(&mut ids, infill.file_separator, &heading, Position::Start)?;
            append(&mut ids, None, text, Position::Start)?;
        }
        if infill.file_separator.is_some() {
            append(&mut ids, infill.file_separator, OWN_FILE_LINE, Position::Start)?;
        }
        ids.extend(&self.vocabulary.prefix);
        // The suffix continues the middle. SentencePiece's leading space would change its indentation.
        let mut parts = [
            (infill.prefix, prefix, Position::Start),
            (infill.suffix, suffix, Position::Continuation),
        ];
        if infill.middle.is_none() {
            parts.reverse();
        }
        for (marker, text, position) in parts {
            append(&mut ids, Some(marker), text, position)?;
        }
        ids.extend(infill.middle);
        self.budget.check_fit(ids.len())?;
        Ok(ids)
    }
}
