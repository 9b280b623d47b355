//! What a model brings for turning text into tokens and back.

use std::collections::{BTreeMap, BTreeSet};

/// A model's vocabulary, chat templates and special tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct TextAssets {
    /// The tokenizer's data.
    pub vocabulary: Vocabulary,
    /// The default Jinja chat template.
    pub chat_template: Option<String>,
    /// The template named `tool_use`.
    pub tool_template: Option<String>,
    /// Spellings by role: `bos_token`, `eos_token`, `unk_token`, `pad_token` and so on.
    pub named_tokens: BTreeMap<String, String>,
    /// Every end id that the config, the generation config or the GGUF file names, ascending.
    pub end_tokens: Vec<u32>,
    /// The tokens that the model must not generate.
    pub suppressed: SuppressedTokens,
    /// What Ollama keeps beside the weights, if the model is from its store.
    pub modelfile: Option<serde_json::Value>,
}

/// The tokens that a model must not generate. Each list is ascending.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SuppressedTokens {
    /// At any position.
    pub always: Vec<u32>,
    /// As the first token of an answer.
    pub first: Vec<u32>,
}

impl SuppressedTokens {
    /// A negative id stands for no token.
    pub(crate) fn new<T: TryInto<u32>>(always: Vec<T>, first: Vec<T>) -> Self {
        let [always, first] = [always, first].map(|ids| {
            let ids = ids.into_iter().filter_map(|id| id.try_into().ok());
            Vec::from_iter(BTreeSet::from_iter(ids))
        });
        Self { always, first }
    }
}

/// A tokenizer's data, as its format stores it.
#[derive(Clone, Debug, PartialEq)]
pub enum Vocabulary {
    /// From a Hugging Face folder.
    Json {
        /// The text of tokenizer.json, not yet parsed.
        tokenizer: String,
        /// tokenizer_config.json, or null.
        config: serde_json::Value,
    },
    /// From a GGUF file.
    Gguf(GgufVocabulary),
}

/// The `tokenizer.ggml` keys of a GGUF file. Every id in it is an index into `tokens`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GgufVocabulary {
    /// The algorithm: `gpt2` for byte-level BPE, `llama` for SentencePiece, `bert` for WordPiece, `t5` for Unigram.
    pub model: String,
    /// The name of the pre-tokenizer.
    pub pre: Option<String>,
    /// Spellings by id.
    pub tokens: Vec<String>,
    /// One score per token, or none at all.
    pub scores: Vec<f32>,
    /// One kind per token.
    pub kinds: Vec<TokenKind>,
    /// Pairs separated by a space, best first.
    pub merges: Vec<String>,
    /// The token that begins a sequence.
    pub bos: Option<u32>,
    /// The token that ends a sequence.
    pub eos: Option<u32>,
    /// The token for text that the vocabulary cannot spell.
    pub unknown: Option<u32>,
    /// The token between the texts of a pair.
    pub separator: Option<u32>,
    /// Whether encoding puts `bos` first.
    pub add_bos: Option<bool>,
    /// Whether encoding puts `eos` last.
    pub add_eos: Option<bool>,
    /// Whether encoding puts a space before the text.
    pub add_space_prefix: Option<bool>,
    /// Whether the file asks for text in Unicode's composed form.
    pub nfc: bool,
    /// Whether WordPiece gets its text in lower case.
    pub lowercase: Option<bool>,
    /// Whether it gets it without accents.
    pub strip_accents: Option<bool>,
    /// SentencePiece's compiled rules for normalising text, or nothing.
    pub charsmap: Vec<u8>,
}

/// The role of a token in a GGUF vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TokenKind {
    /// An ordinary piece of text.
    Normal,
    /// Stands for text that the vocabulary cannot spell.
    Unknown,
    /// A special token.
    Control,
    /// An added token that is not special.
    UserDefined,
    /// Padding of the vocabulary.
    Unused,
    /// One raw byte, spelled like `<0x0A>`.
    Byte,
}
