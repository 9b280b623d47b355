//! The numbers and names that reading and writing must agree on.

use crate::{DType, Pooling};

/// Each tensor starts at a multiple of this many bytes, unless the file names another number.
pub const ALIGNMENT: usize = 32;

// The types of metadata values.
pub const U8: u32 = 0;
pub const U32: u32 = 4;
pub const I32: u32 = 5;
pub const F32: u32 = 6;
pub const BOOL: u32 = 7;
pub const STRING: u32 = 8;
pub const ARRAY: u32 = 9;
pub const U64: u32 = 10;

pub const EMBED: &str = "token_embd.weight";
pub const OUTPUT: &str = "output.weight";

/// ggml's tensor types, by id.
#[rustfmt::skip]
pub const TYPE_NAMES: [&str; 44] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",
    "NVFP4", "Q1_0", "Q2_0", "F8_E4M3",
];

pub fn type_id(dtype: DType) -> usize {
    TYPE_NAMES.iter().position(|&name| name == dtype.name()).expect("every type is one of ggml's")
}

/// The values of `pooling_type`: those of embedders, and that of rerankers.
pub const POOLINGS: [(usize, Pooling); 3] =
    [(1, Pooling::Mean), (2, Pooling::First), (3, Pooling::Last)];
pub const RANK_POOLING: usize = 4;

pub fn pooling(number: usize) -> Option<Pooling> {
    POOLINGS.into_iter().find(|&(known, _)| known == number).map(|(_, pooling)| pooling)
}

/// The number in a name like `blk.7.attn_q.weight`.
pub fn block_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

/// The tensors that hold a divisor for each of RoPE's frequencies.
pub mod rope {
    /// What the converter divides a frequency by to stop it.
    pub const STOPPED: f32 = 1e30;

    pub const ALL: &str = "rope_freqs.weight";
    pub const SHORT: &str = "rope_factors_short.weight";
    pub const LONG: &str = "rope_factors_long.weight";
}

/// The keys of the vocabulary and the chat templates.
pub mod text {
    use crate::TokenKind;

    pub const TOKENS: &str = "tokenizer.ggml.tokens";
    pub const SCORES: &str = "tokenizer.ggml.scores";
    pub const KINDS: &str = "tokenizer.ggml.token_type";
    pub const MERGES: &str = "tokenizer.ggml.merges";
    pub const END_TOKENS: &str = "tokenizer.ggml.eos_token_ids";
    pub const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
    pub const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
    pub const RERANK_TEMPLATE: &str = "tokenizer.chat_template.rerank";
    pub const TEMPLATE: &str = "tokenizer.chat_template";
    pub const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";

    /// By number, from 1.
    pub const KINDS_IN_ORDER: [TokenKind; 6] = {
        use TokenKind::*;
        [Normal, Unknown, Control, UserDefined, Unused, Byte]
    };

    /// transformers' name for each role, and GGUF's, with its spelling of "separator".
    pub const ROLES: [(&str, &str); 6] = [
        ("bos_token", "bos"),
        ("eos_token", "eos"),
        ("unk_token", "unknown"),
        ("pad_token", "padding"),
        ("sep_token", "seperator"),
        ("mask_token", "mask"),
    ];
}

/// The `reprise.*` keys, which make a file that was written from a folder read back as that folder does.
///
/// llama.cpp's keys cannot say everything: some windows and scales, or how an added token treats whitespace. So the
/// folder's own settings go with them, as JSON. The tokens, merges and templates are stored once, under the usual keys.
pub mod extras {
    pub const VERSION: &str = "reprise.version";
    pub const CURRENT_VERSION: usize = 1;
    /// The language model's part of config.json.
    pub const CONFIG: &str = "reprise.config";
    /// An object: `tokenizer` (less what the usual keys hold), `config`, `named_tokens` and `end_tokens`.
    pub const TEXT: &str = "reprise.text";
    /// A [`Pooler`](crate::Pooler).
    pub const POOLER: &str = "reprise.pooler";
    /// In an mmproj file, an object: `config` (all of config.json) and `processor` (the image processor's settings).
    pub const VISION: &str = "reprise.vision";
    /// The ids that an answer must not begin with, if there are any.
    pub const SUPPRESSED_FIRST: &str = "reprise.begin_suppress_tokens";
}

/// The `expert_gating_func` of routing by sigmoids.
pub(crate) const SIGMOID_GATING: usize = 2;
