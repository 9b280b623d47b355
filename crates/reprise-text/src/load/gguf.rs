//! The vocabulary inside a GGUF file: byte-level BPE, SentencePiece, Gemma 4's mix of both, WordPiece or Unigram.

use std::collections::BTreeMap;

use reprise_formats::{GgufVocabulary, PreTokenizer, TokenKind};
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

use super::{
    Loaded, PairFormat, byte_tokens, corrections, index, ordinary, special_ids, split_merge,
};
use crate::Error;
use crate::encoder::added::AddedToken;
use crate::encoder::alphabet::{SPACE_MARK, fallback_byte, write_byte_level, write_with_spaces};
use crate::encoder::model::{Bpe, Fallback, INNER_PREFIX, LONGEST_WORD, Model, SentencePiece};
use crate::encoder::normalizer::{Normalizer, Step};
use crate::encoder::table::ByteTable;
use crate::encoder::words::WordSplitter;
use crate::encoder::{Encoder, charsmap};
use crate::infill::Infill;

/// Phi-3's and Phi-4-mini's added tokens swallow the whitespace after them, which GGUF cannot say.
/// Each of the two vocabularies is known by a pair of its tokens.
const PHI_MARKS: [[&str; 2]; 2] =
    [["<|assistant|>", "<|placeholder6|>"], ["<|endofprompt|>", "<|/tool_call|>"]];
const PHI_KEEPS_SPACE: [&str; 4] = ["<unk>", "<s>", "<|endoftext|>", "<|endofprompt|>"];

pub(super) fn load(
    mut vocabulary: GgufVocabulary,
    named_tokens: &BTreeMap<String, String>,
) -> Result<Loaded, Error> {
    let len = vocabulary.tokens.len();
    if vocabulary.kinds.len() != len {
        return Err(Error::invalid("its tokens and token types differ in number"));
    }
    if vocabulary.unknown.is_some_and(|id| id as usize >= len) {
        return Err(Error::invalid("its unknown token is outside the vocabulary"));
    }
    let end_tokens = corrections::end_tokens(&vocabulary);
    corrections::correct(&mut vocabulary, &end_tokens);
    let added = added_tokens(&vocabulary);
    let special = special_ids(&added);

    let mut scheme = match vocabulary.model.as_str() {
        "gpt2" => byte_level(&vocabulary, &special)?,
        "llama" => sentence_piece(&mut vocabulary, &special),
        "gemma4" => gemma4(&vocabulary, &special)?,
        "bert" => word_piece(&vocabulary, &special)?,
        "t5" => unigram(&vocabulary, &special)?,
        other => return Err(Error::UnsupportedTokenizer(format!("the GGUF model {other:?}"))),
    };
    if vocabulary.nfc {
        scheme.normalizer.0.retain(|step| !matches!(step, Step::Nfc));
        scheme.normalizer.0.insert(0, Step::Nfc);
    }
    let mut bytes = ByteTable::default();
    for (spelling, kind) in vocabulary.tokens.iter().zip(&vocabulary.kinds) {
        bytes.push_with(|bytes| match kind {
            TokenKind::Normal => (scheme.write_token)(spelling, bytes),
            TokenKind::Byte => bytes.extend(fallback_byte(spelling)),
            TokenKind::Unused => {}
            _ => bytes.extend_from_slice(spelling.as_bytes()),
        });
    }
    let add_bos = vocabulary.add_bos.unwrap_or(scheme.add_bos);
    Ok(Loaded {
        encoder: Encoder::new(added, scheme.normalizer, scheme.splitter, scheme.model)?,
        bytes,
        special,
        prefix: Vec::from_iter(vocabulary.bos.filter(|_| add_bos)),
        suffix: Vec::from_iter(vocabulary.eos.filter(|_| vocabulary.add_eos == Some(true))),
        pair: pair(&vocabulary),
        end_tokens: end_tokens.into_iter().chain(vocabulary.eos).collect(),
        infill: Infill::find((0..).zip(vocabulary.tokens.iter().map(String::as_str)), named_tokens),
        strips_leading_space: scheme.adds_space,
    })
}

/// GGUF does not say how a pair is joined. The vocabularies that come from fairseq do it in RoBERTa's way.
fn pair(vocabulary: &GgufVocabulary) -> Option<PairFormat> {
    let (first, separator) = (vocabulary.bos?, vocabulary.separator.or(vocabulary.eos)?);
    let is_fairseq = vocabulary.tokens.get(separator as usize)? == "</s>";
    Some(if is_fairseq {
        PairFormat::roberta(first, separator)
    } else {
        PairFormat::bert(first, separator)
    })
}

/// What differs between the kinds of vocabulary.
struct Scheme {
    normalizer: Normalizer,
    splitter: WordSplitter,
    model: Model,
    write_token: fn(&str, &mut Vec<u8>),
    add_bos: bool,
    adds_space: bool,
}

fn byte_level(vocabulary: &GgufVocabulary, special: &[u32]) -> Result<Scheme, Error> {
    let name = vocabulary.pre.as_deref().filter(|name| !name.is_empty()).unwrap_or("default");
    let pre = PreTokenizer::find(name)
        .ok_or_else(|| Error::UnsupportedTokenizer(format!("the pre-tokenizer {name:?}")))?;
    Ok(Scheme {
        normalizer: Normalizer(Vec::from_iter(pre.nfc.then_some(Step::Nfc))),
        splitter: WordSplitter::byte_level(pre.patterns)?,
        model: bpe(vocabulary, special, pre.whole_words, Fallback::default())?,
        write_token: write_byte_level,
        add_bos: pre.add_bos,
        adds_space: false,
    })
}

fn sentence_piece(vocabulary: &mut GgufVocabulary, special: &[u32]) -> Scheme {
    // SentencePiece's own ids, for a file that names none.
    for (id, default) in
        [(&mut vocabulary.unknown, 0), (&mut vocabulary.bos, 1), (&mut vocabulary.eos, 2)]
    {
        id.get_or_insert(default);
    }
    let model = SentencePiece {
        spellings: index(spellings(vocabulary), special),
        scores: std::mem::take(&mut vocabulary.scores),
        fallback: byte_fallback(vocabulary),
    };
    marked(Model::SentencePiece(model), vocabulary.add_space_prefix.unwrap_or(true))
}

/// SentencePiece's spellings, joined by a list of merges.
fn gemma4(vocabulary: &GgufVocabulary, special: &[u32]) -> Result<Scheme, Error> {
    let model = bpe(vocabulary, special, false, byte_fallback(vocabulary))?;
    Ok(marked(model, vocabulary.add_space_prefix.unwrap_or(false)))
}

/// GGUF marks the pieces that begin a word, where WordPiece marks the others.
fn word_piece(vocabulary: &GgufVocabulary, special: &[u32]) -> Result<Scheme, Error> {
    let unknown = vocabulary.unknown.ok_or_else(|| Error::invalid("it has no unknown token"))?;
    let respelled =
        ordinary(spellings(vocabulary), special).map(|it| match it.strip_prefix(SPACE_MARK) {
            Some(first) => first.into(),
            None if it.is_empty() => String::new(),
            None => format!("{INNER_PREFIX}{it}"),
        });
    let model = Model::word_piece(respelled, INNER_PREFIX, unknown, LONGEST_WORD)?;
    let lowercase = vocabulary.lowercase.unwrap_or(true);
    let step = Step::Bert(BertNormalizer::new(true, true, vocabulary.strip_accents, lowercase));
    Ok(Scheme {
        normalizer: Normalizer(vec![step]),
        splitter: WordSplitter::Bert,
        ..marked(model, true)
    })
}

/// With the steps that transformers gives XLM-RoBERTa.
fn unigram(vocabulary: &GgufVocabulary, special: &[u32]) -> Result<Scheme, Error> {
    if vocabulary.scores.len() != vocabulary.tokens.len() {
        return Err(Error::invalid("its tokens have no scores"));
    }
    let scores = vocabulary.scores.iter().zip(&vocabulary.kinds);
    // The lowest score sets that of an unknown character, so the padding's must not count.
    let scores =
        scores.map(|(&score, &kind)| if kind == TokenKind::Unused { 0.0 } else { score.into() });
    let scored = ordinary(spellings(vocabulary), special).zip(scores);
    let model = Model::unigram(scored, vocabulary.unknown.map(|id| id as usize), false)?;
    let adds_space = vocabulary.add_space_prefix.unwrap_or(true);
    let scheme = if adds_space { PrependScheme::Always } else { PrependScheme::Never };
    let steps = vec![WhitespaceSplit.into(), Metaspace::new(SPACE_MARK, scheme, true).into()];
    let map =
        Some(&vocabulary.charsmap).filter(|map| !map.is_empty()).map(|map| charsmap::load(map));
    Ok(Scheme {
        normalizer: Normalizer(Vec::from_iter(
            map.transpose()?.map(|map| Step::Precompiled(Box::new(map))),
        )),
        splitter: WordSplitter::General(steps),
        ..marked(model, adds_space)
    })
}

/// The scheme of a vocabulary that spells a space with a mark.
fn marked(model: Model, adds_space: bool) -> Scheme {
    Scheme {
        normalizer: Normalizer(Vec::new()),
        splitter: WordSplitter::Marked { adds_space },
        model,
        write_token: |spelling, bytes| write_with_spaces(spelling, SPACE_MARK, bytes),
        add_bos: true,
        adds_space,
    }
}

fn bpe(
    vocabulary: &GgufVocabulary,
    special: &[u32],
    whole_words: bool,
    fallback: Fallback,
) -> Result<Model, Error> {
    let merges = vocabulary.merges.iter().map(|merge| split_merge(merge));
    let merges = merges.collect::<Result<Vec<_>, _>>()?;
    // Reversed, because llama.cpp keeps the first of two equal merges.
    let merges = merges.into_iter().enumerate().rev();
    Ok(Model::Bpe(Bpe::new(index(spellings(vocabulary), special), merges, whole_words, fallback)))
}

fn byte_fallback(vocabulary: &GgufVocabulary) -> Fallback {
    Fallback {
        bytes: byte_tokens(vocabulary.tokens.iter().map(String::as_str)),
        unknown: vocabulary.unknown,
        fuse_unknown: true,
    }
}

/// The spellings by id, blank for the tokens whose spelling is only a label.
fn spellings(vocabulary: &GgufVocabulary) -> impl ExactSizeIterator<Item = &str> {
    vocabulary.tokens.iter().zip(&vocabulary.kinds).map(|(spelling, kind)| match kind {
        TokenKind::Byte | TokenKind::Unused => "",
        _ => spelling.as_str(),
    })
}

fn added_tokens(vocabulary: &GgufVocabulary) -> Vec<AddedToken> {
    let tokens = (0..).zip(vocabulary.tokens.iter().zip(&vocabulary.kinds));
    let added = tokens.filter_map(|(id, (spelling, kind))| {
        let special = matches!(kind, TokenKind::Control | TokenKind::Unknown);
        let token = || AddedToken { id, content: spelling.clone(), special, ..Default::default() };
        (special || matches!(kind, TokenKind::UserDefined)).then(token)
    });
    let mut added: Vec<_> = added.collect();
    let has = |mark: &&str| added.iter().any(|token| token.content == *mark);
    if PHI_MARKS.iter().any(|marks| marks.iter().all(has)) {
        for token in &mut added {
            token.rstrip = !PHI_KEEPS_SPACE.contains(&&*token.content);
        }
    }
    added
}
