//! The vocabulary of tokenizer.json, with the tokens that tokenizer_config.json adds.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json_steps::Steps;
use super::post_processor::{self, Affixes};
use super::{Loaded, byte_tokens, index, ordinary, special_ids, split_merge};
use crate::Error;
use crate::encoder::Encoder;
use crate::encoder::added::AddedToken;
use crate::encoder::model::{Bpe, Fallback, INNER_PREFIX, LONGEST_WORD, Model};
use crate::encoder::table::ByteTable;
use crate::infill::Infill;

/// How many ids may have no token. Bounds what a huge id can make us allocate.
const MAX_UNUSED_IDS: usize = 1 << 16;

/// `truncation` and `padding` are not read: transformers also turns them off to encode a prompt.
#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    model: ModelFile<'a>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    decoder: Value,
}

#[derive(Deserialize)]
struct ModelFile<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    dropout: Option<f32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

/// A string that borrows from the file unless it has escapes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) fn load(
    json: &str,
    config: &Value,
    named_tokens: &BTreeMap<String, String>,
    limit: usize,
) -> Result<Loaded, Error> {
    let file: File = parse(json, "tokenizer.json")?;
    let (tokens, scores) = file.model.tokens()?;
    let spellings = || tokens.iter().map(|token| &*token.0);

    let mut added = added_tokens(file.added_tokens, config, named_tokens)?;
    number(&mut added, spellings());
    // Some files add tokens that their model cannot embed. Those spellings stay text.
    added.retain(|token| (token.id as usize) < limit);
    let special = special_ids(&added);

    let steps = Steps::new(&file.normalizer, &file.pre_tokenizer, &file.decoder, config)?;
    let added_by_id: HashMap<_, _> = added.iter().map(|token| (token.id as usize, token)).collect();
    let mut bytes = ByteTable::default();
    let len = added_by_id.keys().map(|id| id + 1).fold(tokens.len(), usize::max);
    for (id, spelling) in (0..len).zip(spellings().chain(std::iter::repeat(""))) {
        bytes.push_with(|bytes| match added_by_id.get(&id) {
            Some(token) => steps.decoder.write_added(token, bytes),
            None => steps.decoder.write(spelling, bytes),
        });
    }
    drop(added_by_id);

    let model = match scores {
        Some(scores) => {
            let scored = ordinary(spellings(), &special).zip(scores);
            Model::unigram(scored, file.model.unk_id, file.model.byte_fallback.unwrap_or(false))?
        }
        None if file.model.kind() == "WordPiece" => file.model.word_piece(&tokens, &special)?,
        None => file.model.bpe(&tokens, &special)?,
    };
    let Affixes { prefix, suffix, pair } = post_processor::read(&file.post_processor)?;
    let eos = added.iter().find(|token| Some(&token.content) == named_tokens.get("eos_token"));
    let added_spellings = added.iter().map(|token| (token.id, token.content.as_str()));
    Ok(Loaded {
        infill: Infill::find((0..).zip(spellings()).chain(added_spellings), named_tokens),
        end_tokens: Vec::from_iter(eos.map(|token| token.id)),
        encoder: Encoder::new(added, steps.normalizer, steps.splitter, model)?,
        bytes,
        special,
        prefix,
        suffix,
        pair,
        strips_leading_space: steps.decoder.strips_leading_space,
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str, what: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|cause| Error::invalid(format!("in {what}, {cause}")))
}

impl<'a> ModelFile<'a> {
    /// The oldest files do not say it.
    fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or(match (self.merges, self.max_input_chars_per_word) {
            (Some(_), _) => "BPE",
            (None, Some(_)) => "WordPiece",
            (None, None) => "Unigram",
        })
    }

    /// The spellings by id, and their scores if this is a Unigram model.
    fn tokens(&self) -> Result<(Vec<Text<'a>>, Option<Vec<f64>>), Error> {
        match self.kind() {
            "BPE" | "WordPiece" => Ok((by_id(parse(self.vocab.get(), "its vocabulary")?)?, None)),
            "Unigram" => {
                let scored: Vec<(Text, f64)> = parse(self.vocab.get(), "its vocabulary")?;
                let (tokens, scores) = scored.into_iter().unzip();
                Ok((tokens, Some(scores)))
            }
            other => Err(Error::UnsupportedTokenizer(format!("the model {other:?}"))),
        }
    }

    fn word_piece(&self, tokens: &[Text], special: &[u32]) -> Result<Model, Error> {
        let spellings = || tokens.iter().map(|token| &*token.0);
        let unknown = spellings().position(|it| Some(it) == self.unk_token.as_deref());
        let unknown = unknown.ok_or_else(|| Error::invalid("it has no unknown token"))? as u32;
        let prefix = self.continuing_subword_prefix.as_deref().unwrap_or(INNER_PREFIX);
        // Finding a word's pieces takes a time that grows with the cube of its length.
        let longest = self.max_input_chars_per_word.unwrap_or(LONGEST_WORD).min(10 * LONGEST_WORD);
        Model::word_piece(
            ordinary(spellings(), special).map(String::from),
            prefix,
            unknown,
            longest,
        )
    }

    fn bpe(&self, tokens: &[Text], special: &[u32]) -> Result<Model, Error> {
        let affixes = [&self.continuing_subword_prefix, &self.end_of_word_suffix];
        if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
            return Err(Error::UnsupportedTokenizer("BPE with subword affixes".into()));
        }
        if self.dropout.is_some_and(|dropout| dropout != 0.0) {
            return Err(Error::UnsupportedTokenizer("BPE dropout".into()));
        }
        let spellings = || tokens.iter().map(|token| &*token.0);
        let unknown =
            self.unk_token.as_deref().and_then(|name| spellings().position(|s| s == name));
        let byte_fallback = self.byte_fallback.unwrap_or(false);
        let fallback = Fallback {
            bytes: if byte_fallback { byte_tokens(spellings()) } else { Vec::new() },
            unknown: unknown.map(|id| id as u32),
            fuse_unknown: self.fuse_unk.unwrap_or(false),
        };
        let merges = self.merges()?;
        let merges = merges.iter().map(|(left, right)| (&*left.0, &*right.0)).enumerate();
        let whole_words = self.ignore_merges.unwrap_or(false);
        Ok(Model::Bpe(Bpe::new(index(spellings(), special), merges, whole_words, fallback)))
    }

    /// Merges are pairs, or in older files strings with a space between the two.
    fn merges(&self) -> Result<Vec<(Text<'a>, Text<'a>)>, Error> {
        let json = self.merges.ok_or_else(|| Error::invalid("it has no merges"))?.get();
        let Ok(lines) = serde_json::from_str::<Vec<Text>>(json) else {
            return parse(json, "its merges");
        };
        let pairs = lines.into_iter().filter(|line| !line.0.starts_with("#version"));
        let pairs = pairs.map(|line| match line.0 {
            Cow::Borrowed(line) => split_merge(line).map(|(a, b)| (Text(a.into()), Text(b.into()))),
            Cow::Owned(line) => split_merge(&line)
                .map(|(a, b)| (Text(a.to_owned().into()), Text(b.to_owned().into()))),
        });
        pairs.collect()
    }
}

fn by_id<'a>(ids: BTreeMap<Text<'a>, u32>) -> Result<Vec<Text<'a>>, Error> {
    let len = ids.values().max().map_or(0, |&id| id as usize + 1);
    if len > ids.len() + MAX_UNUSED_IDS {
        return Err(Error::invalid(format!("its {} tokens have ids up to {}", ids.len(), len - 1)));
    }
    let mut tokens = vec![Text::default(); len];
    for (token, id) in ids {
        if !std::mem::replace(&mut tokens[id as usize], token).0.is_empty() {
            return Err(Error::invalid(format!("two tokens have the id {id}")));
        }
    }
    Ok(tokens)
}

/// The added tokens in the order in which transformers adds them, each spelling once.
fn added_tokens(
    from_file: Vec<AddedToken>,
    config: &Value,
    named_tokens: &BTreeMap<String, String>,
) -> Result<Vec<AddedToken>, Error> {
    let from_config =
        Option::<BTreeMap<u32, AddedToken>>::deserialize(&config["added_tokens_decoder"])
            .map_err(|cause| Error::invalid(format!("in added_tokens_decoder, {cause}")))?;
    let mut tokens = Vec::<AddedToken>::new();
    let mut places = HashMap::new();
    // The place of a spelling, which is added as a special token if it is new.
    let mut place = |tokens: &mut Vec<AddedToken>, content: &str| {
        *places.entry_ref(content).or_insert_with(|| {
            tokens.push(AddedToken {
                content: content.into(),
                special: true,
                ..Default::default()
            });
            tokens.len() - 1
        })
    };
    for token in from_file.into_iter().chain(from_config.unwrap_or_default().into_values()) {
        let at = place(&mut tokens, &token.content);
        tokens[at] = token;
    }
    let standard = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"].map(|n| format!("{n}_token"));
    for name in
        standard.iter().filter_map(|name| named_tokens.get(name)).chain(named_tokens.values())
    {
        let at = place(&mut tokens, name);
        tokens[at].special = true;
    }
    for key in ["extra_special_tokens", "additional_special_tokens"] {
        let listed = config[key].as_array().into_iter().flatten();
        for extra in listed.chain(config[key].as_object().into_iter().flat_map(|map| map.values()))
        {
            if let Some(content) = extra.as_str().or(extra["content"].as_str()) {
                place(&mut tokens, content);
            }
        }
    }
    tokens.retain(|token| !token.content.is_empty());
    Ok(tokens)
}

/// Gives each added token the vocabulary's id for its spelling, or else the next free one.
/// The reference does so too, whatever id the file states.
fn number<'a>(added: &mut [AddedToken], vocabulary: impl ExactSizeIterator<Item = &'a str>) {
    let mut free = vocabulary.len() as u32..;
    let mut known = vec![None; added.len()];
    let places: HashMap<_, _> = added.iter().map(|token| token.content.as_str()).zip(0..).collect();
    for (id, spelling) in (0..).zip(vocabulary) {
        if let Some(&at) = places.get(spelling) {
            known[at] = Some(id);
        }
    }
    drop(places);
    for (token, known) in added.iter_mut().zip(known) {
        token.id = known.or_else(|| free.next()).unwrap_or(u32::MAX);
    }
}
