//! The tokens of tokenizer.json as GGUF's lists.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;
use serde_json::{Map, Value, from_str};

use crate::TokenKind;

/// How SentencePiece spells a space.
pub(super) const SPACE_MARK: &str = "▁";
/// The score of a token that no merge makes.
const LOWEST_SCORE: f32 = -1e9;
/// llama.cpp prints no special token, but its parser of Gemma 4's answers must see these.
#[rustfmt::skip]
const PRINTED: [&str; 7] = [
    "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>",
];

type Problem = Box<dyn std::error::Error>;
type Sections<'a> = BTreeMap<String, &'a RawValue>;

pub(super) struct Tokens {
    /// One for each row of the embedding.
    pub spellings: Vec<String>,
    pub kinds: Vec<TokenKind>,
    pub merges: Vec<String>,
    /// The file, less the plain tokens and the merges that the lists above hold.
    pub rest: Value,
}

impl Tokens {
    pub fn read(
        json: &str,
        config: &Value,
        named: &BTreeMap<String, String>,
        size: usize,
    ) -> Result<Self, Problem> {
        // As JSON values, the two long lists would take ten times the room.
        let mut file: Sections = from_str(json)?;
        let mut model: Sections = from_str(file.remove("model").ok_or("it has no model")?.get())?;
        let vocab = model.remove("vocab").ok_or("it has no vocabulary")?.get();
        let merges = model.remove("merges").map(RawValue::get).filter(|&it| it != "null");
        let mut rest = parsed(file)?;
        rest["model"] = parsed(model)?;

        let mut this = Self {
            spellings: (0..size).map(|id| format!("[PAD{id}]")).collect(),
            kinds: vec![TokenKind::Unused; size],
            merges: Vec::new(),
            rest,
        };
        let ids: HashMap<String, usize> = if let Some(merges) = merges {
            this.read_merges(merges)?;
            from_str(vocab)?
        } else {
            this.rest["model"]["vocab"] = from_str(vocab)?;
            match from_str::<Vec<(String, f64)>>(vocab) {
                Ok(scored) => scored.into_iter().map(|it| it.0).zip(0..).collect(),
                Err(_) => from_str(vocab)?,
            }
        };
        for (spelling, &id) in &ids {
            if this.kinds.get(id) != Some(&TokenKind::Unused) {
                return Err(format!("the id {id} is taken, or beyond the model's {size}").into());
            }
            (this.spellings[id], this.kinds[id]) = (spelling.clone(), TokenKind::Normal);
        }

        let mut kept = Map::new();
        let mut free = ids.values().max().map_or(0, |id| id + 1)..;
        for (spelling, is_special) in added_tokens(&this.rest, config, named) {
            let known = ids.get(&spelling).copied();
            kept.extend(known.map(|id| (spelling.clone(), id.into())));
            // Some files add tokens that their model cannot embed.
            let Some(id) = known.or_else(|| free.next()).filter(|&id| id < size) else { continue };
            let is_hidden = is_special && !PRINTED.contains(&&*spelling);
            this.kinds[id] = if is_hidden { TokenKind::Control } else { TokenKind::UserDefined };
            this.spellings[id] = spelling;
        }
        if merges.is_some() {
            this.rest["model"]["vocab"] = kept.into();
        }
        Ok(this)
    }

    /// Merges are pairs, or in older files strings with a space between the two.
    fn read_merges(&mut self, json: &str) -> Result<(), Problem> {
        self.merges = match from_str::<Vec<String>>(json) {
            Ok(lines) => lines.into_iter().filter(|line| !line.starts_with("#version")).collect(),
            Err(_) => {
                let pairs: Vec<(String, String)> = from_str(json)?;
                pairs.into_iter().map(|(left, right)| format!("{left} {right}")).collect()
            }
        };
        let is_ambiguous = |merge: &String| merge.matches(' ').count() != 1;
        if self.merges.iter().any(is_ambiguous) {
            self.merges.retain(|merge| !is_ambiguous(merge));
            self.rest["model"]["merges"] = from_str(json)?;
        }
        Ok(())
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        self.spellings.iter().position(|it| it == spelling).map(|id| id as u32)
    }

    /// SentencePiece makes the token with the highest score first, so scores fall with the first merge that makes each.
    pub fn scores(&self) -> Vec<f32> {
        if let Some(scored) = self.rest["model"]["vocab"].as_array() {
            let score = |id| Some(scored.get(id).map(|it: &Value| &it[1])?.as_f64()? as f32);
            return (0..self.spellings.len()).map(|id| score(id).unwrap_or(LOWEST_SCORE)).collect();
        }
        let made = self.merges.iter().map(|merge| merge.replace(' ', ""));
        let ranks: HashMap<_, _> = made.enumerate().rev().map(|(rank, it)| (it, rank)).collect();
        let score = |spelling| ranks.get(spelling).map_or(LOWEST_SCORE, |&rank| -(rank as f32));
        self.spellings.iter().map(score).collect()
    }

    /// llama.cpp marks the pieces that begin a word, where WordPiece marks the others.
    pub fn respell_for_word_piece(&mut self) {
        for (spelling, kind) in self.spellings.iter_mut().zip(&self.kinds) {
            if *kind == TokenKind::Normal {
                let inner = spelling.strip_prefix("##").map(String::from);
                *spelling = inner.unwrap_or_else(|| format!("{SPACE_MARK}{spelling}"));
            }
        }
    }

    /// Marks the bytes, and gives added tokens real spaces, since llama.cpp matches and prints them as they are.
    pub fn respell_for_sentence_piece(&mut self) {
        for (spelling, kind) in self.spellings.iter_mut().zip(&mut self.kinds) {
            let digits = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            let is_byte = |it: &str| it.len() == 2 && it.bytes().all(|it| it.is_ascii_hexdigit());
            match kind {
                TokenKind::Normal if digits.is_some_and(is_byte) => *kind = TokenKind::Byte,
                TokenKind::UserDefined => *spelling = spelling.replace(SPACE_MARK, " "),
                _ => {}
            }
        }
    }
}

fn parsed(sections: Sections) -> serde_json::Result<Value> {
    sections.into_iter().map(|(key, json)| Ok((key, from_str::<Value>(json.get())?))).collect()
}

/// Each added token and whether it is special, in the order in which transformers gives out new ids.
fn added_tokens(
    file: &Value,
    config: &Value,
    named: &BTreeMap<String, String>,
) -> Vec<(String, bool)> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        let values = list.as_object().into_iter().flat_map(Map::values);
        list.as_array().into_iter().flatten().chain(values)
    }
    fn content(token: &Value) -> &str {
        token.as_str().or(token["content"].as_str()).unwrap_or_default()
    }
    let mut decoder =
        Vec::from_iter(config["added_tokens_decoder"].as_object().into_iter().flatten());
    decoder.sort_by_key(|(id, _)| id.parse::<u32>().ok());
    let defined = items(&file["added_tokens"]).chain(decoder.into_iter().map(|(_, token)| token));
    let defined = defined.map(|token| (content(token), Some(token["special"] == true)));
    let roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map(|it| format!("{it}_token"));
    let named = roles.iter().filter_map(|role| named.get(role)).chain(named.values());
    let extra =
        ["extra_special_tokens", "additional_special_tokens"].map(|key| items(&config[key]));
    let extra = extra.into_iter().flatten().map(|token| (content(token), None));

    let (mut tokens, mut places) = (Vec::new(), HashMap::new());
    for (spelling, is_special) in defined.chain(named.map(|it| (&**it, Some(true)))).chain(extra) {
        let at = *places.entry(spelling).or_insert_with(|| {
            tokens.push((spelling.to_owned(), true));
            tokens.len() - 1
        });
        tokens[at].1 = is_special.unwrap_or(tokens[at].1);
    }
    tokens.retain(|(spelling, _)| !spelling.is_empty());
    tokens
}
