//! The tokens that the post-processor of tokenizer.json puts around one text, and around two.

use serde::Deserialize;
use serde_json::Value;

use super::PairFormat;
use super::json_steps::{MAX_STEPS, flatten, unsupported};
use crate::Error;

#[derive(Default)]
pub(super) struct Affixes {
    pub prefix: Vec<u32>,
    pub suffix: Vec<u32>,
    pub pair: Option<PairFormat>,
}

pub(super) fn read(post_processor: &Value) -> Result<Affixes, Error> {
    let mut all = Affixes::default();
    for step in flatten(post_processor, "processors")? {
        let own = match step["type"].as_str() {
            // It only adjusts offsets.
            Some("ByteLevel") => continue,
            Some("BertProcessing") => fixed(step, PairFormat::bert),
            Some("RobertaProcessing") => fixed(step, PairFormat::roberta),
            _ => template(step),
        };
        let own = own.ok_or_else(|| unsupported("post-processor", step))?;
        all.prefix.splice(..0, own.prefix);
        all.suffix.extend(own.suffix);
        all.pair = own.pair;
    }
    Ok(all)
}

fn fixed(step: &Value, pair: fn(u32, u32) -> PairFormat) -> Option<Affixes> {
    let [first, separator] = ["cls", "sep"].map(|role| u32::deserialize(&step[role][1]).ok());
    let (first, separator) = first.zip(separator)?;
    Some(Affixes {
        prefix: vec![first],
        suffix: vec![separator],
        pair: Some(pair(first, separator)),
    })
}

fn template(step: &Value) -> Option<Affixes> {
    let [before, after] = stretches(&step["single"])?;
    Some(Affixes { prefix: ids(step, before)?, suffix: ids(step, after)?, pair: pair(step) })
}

fn pair(step: &Value) -> Option<PairFormat> {
    let [before, between, after] = stretches(&step["pair"])?;
    let second_text = &step["pair"][before.len() + 1 + between.len()]["Sequence"];
    let of_first_type = between.iter().take_while(|it| it["SpecialToken"]["type_id"] == 0).count();
    let first_type_len = ids(step, &between[..of_first_type])?.len();
    Some(PairFormat {
        before: ids(step, before)?,
        between: ids(step, between)?,
        after: ids(step, after)?,
        first_type_len: (second_text["type_id"] != 0).then_some(first_type_len),
    })
}

/// A template's pieces before, between and after its texts.
fn stretches<const N: usize>(template: &Value) -> Option<[&[Value]; N]> {
    let pieces = template.as_array().filter(|pieces| pieces.len() <= MAX_STEPS)?;
    Vec::from_iter(pieces.split(|piece| piece["Sequence"].is_object())).try_into().ok()
}

fn ids(step: &Value, pieces: &[Value]) -> Option<Vec<u32>> {
    let lists = pieces.iter().map(|piece| {
        let name = piece["SpecialToken"]["id"].as_str()?;
        Vec::<u32>::deserialize(&step["special_tokens"][name]["ids"]).ok()
    });
    Some(lists.collect::<Option<Vec<_>>>()?.concat())
}
