//! The steps around the vocabulary in tokenizer.json: normalizer, pre-tokenizer and decoder.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reprise_formats::GPT2_PATTERN;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::NormalizerWrapper;

use crate::Error;
use crate::encoder::added::AddedToken;
use crate::encoder::alphabet::{
    SPACE_MARK, fallback_byte, write_byte_level, write_with_spaces, write_word_piece,
};
use crate::encoder::charsmap;
use crate::encoder::model::INNER_PREFIX;
use crate::encoder::normalizer::{Normalizer, Step};
use crate::encoder::words::WordSplitter;

/// Real files have at most about eight steps of a kind.
pub(super) const MAX_STEPS: usize = 32;
/// The most text that one normalizer step may put in for a match.
const MAX_INSERTED_BYTES: usize = 16;

/// The families whose tokenizer.json transformers takes as it is, whatever class the config names.
const KEEP_THEIR_STEPS: [&str; 5] = ["mistral", "mistral3", "ministral", "mixtral", "phi3"];

pub(super) struct Steps {
    pub normalizer: Normalizer,
    pub splitter: WordSplitter,
    pub decoder: Decoder,
}

impl Steps {
    pub fn new(
        normalizer: &Value,
        pre_tokenizer: &Value,
        decoder: &Value,
        config: &Value,
    ) -> Result<Self, Error> {
        let splits = flatten(pre_tokenizer, "pretokenizers")?;
        let byte_level = splits.iter().any(|step| step["type"] == "ByteLevel");
        let class = config["tokenizer_class"].as_str().unwrap_or_default();
        let keeps_steps = KEEP_THEIR_STEPS.iter().any(|&family| config["model_type"] == family);
        let splitter = match class.trim_end_matches("Fast") {
            "LlamaTokenizer" if !byte_level && !keeps_steps => return Self::llama(config),
            "XLMRobertaTokenizer" => xlm_roberta_splitter(config)?,
            _ => read_splitter(&splits)?,
        };
        Ok(Self {
            normalizer: read_normalizer(&flatten(normalizer, "normalizers")?)?,
            splitter,
            decoder: Decoder::new(&flatten(decoder, "decoders")?, byte_level)?,
        })
    }

    /// For this class transformers replaces the file's steps with ones made from the config.
    /// It does so for `GPT2Tokenizer` too, which is not followed: that loses the digit rule that
    /// SmolLM2 was trained with, and that llama.cpp keeps.
    fn llama(config: &Value) -> Result<Self, Error> {
        let adds_space = config["add_prefix_space"] != false;
        let scheme = match (adds_space, config["legacy"] == true) {
            (false, _) => "never",
            (true, true) => "always",
            (true, false) => "first",
        };
        let metaspace = json!({
            "type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": false
        });
        Ok(Self {
            normalizer: Normalizer(Vec::new()),
            splitter: read_splitter(&[&metaspace])?,
            decoder: Decoder::new(&[&metaspace, &json!({"type": "ByteFallback"})], false)?,
        })
    }
}

/// transformers builds this class's too. Unlike that of most files, it makes no token of a space at the end.
fn xlm_roberta_splitter(config: &Value) -> Result<WordSplitter, Error> {
    let scheme = if config["add_prefix_space"] == false { "never" } else { "always" };
    read_splitter(&[
        &json!({ "type": "WhitespaceSplit" }),
        &json!({ "type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme }),
    ])
}

/// The steps of a section in order, out of any nested sequences, whose list is called `key`.
pub(super) fn flatten<'a>(section: &'a Value, key: &str) -> Result<Vec<&'a Value>, Error> {
    let (mut steps, mut pending) = (Vec::new(), vec![section]);
    while let Some(step) = pending.pop() {
        match step[key].as_array() {
            Some(inner) => pending.extend(inner.iter().rev()),
            None if step.is_null() => {}
            // The library would guess the type of such a step, past the checks made here.
            None if !step["type"].is_string() => return Err(unsupported("step", step)),
            None => steps.push(step),
        }
    }
    if steps.len() > MAX_STEPS {
        return Err(Error::UnsupportedTokenizer(format!("more than {MAX_STEPS} {key}")));
    }
    Ok(steps)
}

pub(super) fn unsupported(section: &str, step: &Value) -> Error {
    Error::UnsupportedTokenizer(format!("the {section} {:.200}", step.to_string()))
}

fn read_normalizer(steps: &[&Value]) -> Result<Normalizer, Error> {
    let read = |&step: &&Value| {
        let inserted = step["content"].as_str().or(step["prepend"].as_str()).unwrap_or_default();
        if step["type"] == "Precompiled" {
            let map = step["precompiled_charsmap"]
                .as_str()
                .and_then(|it| BASE64_STANDARD.decode(it).ok());
            let map = map.ok_or_else(|| unsupported("normalizer", step))?;
            return Ok(Step::Precompiled(Box::new(charsmap::load(&map)?)));
        }
        if inserted.len() > MAX_INSERTED_BYTES || matches_nothing(&step["pattern"]) {
            return Err(unsupported("normalizer", step));
        }
        let parsed = Deserialize::deserialize(step).map_err(|_| unsupported("normalizer", step))?;
        Ok(match (parsed, step["pattern"]["String"].as_str()) {
            (NormalizerWrapper::NFC(_), _) => Step::Nfc,
            (NormalizerWrapper::BertNormalizer(step), _) => Step::Bert(step),
            (NormalizerWrapper::Prepend(step), _) => Step::Prepend(step.prepend),
            (NormalizerWrapper::Replace(step), Some(from)) => {
                Step::Replace { from: from.into(), to: step.content }
            }
            (other, _) => Step::Other(other),
        })
    };
    steps.iter().map(read).collect::<Result<_, _>>().map(Normalizer)
}

/// Whether a pattern matches the empty string, which the library's replacement cannot handle.
fn matches_nothing(pattern: &Value) -> bool {
    let regex = pattern["Regex"].as_str().and_then(|source| fancy_regex::Regex::new(source).ok());
    pattern["String"] == "" || regex.is_some_and(|regex| regex.is_match("").unwrap_or(true))
}

fn read_splitter(steps: &[&Value]) -> Result<WordSplitter, Error> {
    if let Some(patterns) = byte_level_patterns(steps) {
        return WordSplitter::byte_level(&patterns);
    }
    if matches!(steps, [step] if step["type"] == "BertPreTokenizer") {
        return Ok(WordSplitter::Bert);
    }
    // Each of these lengthens the text, so repeating one would grow it exponentially.
    for kind in ["ByteLevel", "Metaspace"] {
        if steps.iter().filter(|step| step["type"] == kind).count() > 1 {
            return Err(Error::UnsupportedTokenizer(format!("more than one {kind} pre-tokenizer")));
        }
    }
    let read = |&step: &&Value| {
        let parsed = Deserialize::deserialize(step).ok().filter(|_| step["length"] != 0);
        parsed.ok_or_else(|| unsupported("pre-tokenizer", step))
    };
    steps.iter().map(read).collect::<Result<_, _>>().map(WordSplitter::General)
}

/// The steps as a list of patterns, if all they do is isolate matches and then spell bytes.
fn byte_level_patterns<'a>(steps: &[&'a Value]) -> Option<Vec<&'a str>> {
    let (last, splits) = steps.split_last()?;
    if last["type"] != "ByteLevel" || last["add_prefix_space"] != false {
        return None;
    }
    let patterns = splits.iter().map(|&step| match step["type"].as_str()? {
        // Inverting changes nothing when both the matches and the gaps are kept.
        "Split" if step["behavior"] == "Isolated" => step["pattern"]["Regex"].as_str(),
        "Digits" => Some(if step["individual_digits"].as_bool()? { r"\p{N}" } else { r"\p{N}+" }),
        _ => None,
    });
    patterns.chain((last["use_regex"] != false).then_some(Some(GPT2_PATTERN))).collect()
}

/// What the decoder does to a single token.
#[derive(Default)]
pub(super) struct Decoder {
    byte_level: bool,
    byte_fallback: bool,
    space_mark: Option<char>,
    /// What WordPiece's tokens inside a word start with.
    inner_prefix: Option<String>,
    pub strips_leading_space: bool,
}

impl Decoder {
    fn new(steps: &[&Value], byte_level: bool) -> Result<Self, Error> {
        let mut decoder = Self { byte_level, ..Self::default() };
        for &step in steps {
            let mark =
                |mark: &Value| char::deserialize(mark).map_err(|_| unsupported("decoder", step));
            match step["type"].as_str().unwrap_or_default() {
                "ByteLevel" => decoder.byte_level = true,
                "ByteFallback" => decoder.byte_fallback = true,
                "Fuse" => {}
                "Replace" if step["content"] == " " => {
                    decoder.space_mark = Some(mark(&step["pattern"]["String"])?);
                }
                "Metaspace" => {
                    decoder.space_mark = Some(mark(&step["replacement"])?);
                    decoder.strips_leading_space =
                        step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
                }
                "WordPiece" => {
                    decoder.inner_prefix =
                        Some(step["prefix"].as_str().unwrap_or(INNER_PREFIX).into());
                    decoder.strips_leading_space = true;
                }
                "Strip" if step["content"] == " " && step["start"] == 1 && step["stop"] == 0 => {
                    decoder.strips_leading_space = true;
                }
                _ => return Err(unsupported("decoder", step)),
            }
        }
        Ok(decoder)
    }

    pub fn write(&self, spelling: &str, bytes: &mut Vec<u8>) {
        if let Some(prefix) = &self.inner_prefix {
            return write_word_piece(spelling, prefix, bytes);
        }
        match fallback_byte(spelling) {
            Some(byte) if self.byte_fallback => bytes.push(byte),
            _ if self.byte_level => write_byte_level(spelling, bytes),
            _ => write_with_spaces(spelling, self.space_mark.unwrap_or(' '), bytes),
        }
    }

    /// Added tokens are matched against real text, so they are never in the byte alphabet.
    pub fn write_added(&self, token: &AddedToken, bytes: &mut Vec<u8>) {
        if token.special || self.byte_level {
            bytes.extend_from_slice(token.content.as_bytes());
        } else {
            self.write(&token.content, bytes);
        }
    }
}
