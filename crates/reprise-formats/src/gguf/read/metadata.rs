//! A network's sizes from GGUF metadata.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::header::{Array, Header};
use super::rope::Factors;
use super::{ollama, unread};
use crate::gguf::spec::text::TOKENS;
use crate::gguf::spec::{SIGMOID_GATING, block_of};
use crate::settings::Settings;
use crate::{Activation, Attention, Config, Error, Experts, Layer, Rope, Sigmoid, Tensor, config};

pub(super) const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";
const KV_HEADS: &str = "attention.head_count_kv";
/// The keys that may hold a list with an item for each layer, where one item would stand for all.
const PER_LAYER: [&str; 8] = [
    "attention.compress_ratios",
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_used_count",
    "attention.head_count",
    KV_HEADS,
    "attention.recurrent_layers",
    "attention.rope_pattern",
];
/// The most items in a list of n-grams' constants.
const MAX_LISTED: usize = 256;

/// What a family reads its sizes from.
pub(crate) struct Metadata {
    /// Those under the architecture's name.
    pub keys: Settings,
    /// Without the blocks at the end that draft further tokens.
    pub layers: usize,
    /// The tensors of those blocks.
    pub draft_blocks: BTreeMap<String, Tensor>,
    vocab_size: usize,
    factors: Factors,
}

impl Metadata {
    /// Takes the tensors that are settings and those of draft blocks out of `stored`, and drops those of encoders.
    pub fn new(
        header: &Header,
        architecture: &str,
        stored: &mut BTreeMap<String, Tensor>,
    ) -> Result<Self, Error> {
        let mut keys = header.metadata.with_prefix(&format!("{architecture}."));
        let blocks = config::layer_count(keys.require("block_count")?, &keys.path)?;
        let drafts = keys.get("nextn_predict_layers")?.unwrap_or(0);
        let layers = config::layer_count(blocks.saturating_sub(drafts), &keys.path)?;
        let is_draft = |name: &str| block_of(name).is_some_and(|n| (layers..blocks).contains(&n));
        let draft_blocks;
        (draft_blocks, *stored) =
            std::mem::take(stored).into_iter().partition(|(name, _)| is_draft(name));
        ollama::respell_tensors(architecture, stored);
        for (key, value) in &mut keys.values {
            if let Some(array) = header.arrays.get(&format!("{architecture}.{key}"))
                && let Some(setting) = as_setting(key, array, blocks, layers)
            {
                *value = setting;
            }
        }
        ollama::respell_keys(architecture, &mut keys);
        ollama::fill_from_shapes(architecture, &mut keys, stored);
        let kv_heads = header.arrays.get(&format!("{architecture}.{KV_HEADS}"));
        ollama::mark_recurrent_layers(&mut keys, kv_heads);
        let token_count = match header.arrays.get(TOKENS) {
            Some(Array::Strings(tokens)) => ollama::token_count(tokens, stored),
            _ => 0,
        };
        let vocab_size = keys.get("vocab_size")?.unwrap_or(token_count);
        if vocab_size < token_count {
            return Err(keys.expected(
                "vocab_size",
                &format!("at least the {token_count} tokens of its vocabulary"),
            ));
        }
        Ok(Self { keys, layers, draft_blocks, vocab_size, factors: Factors::take(stored) })
    }

    /// Refuses the settings that would change the numbers and that the family has not read.
    pub fn refuse_unread(&self, max_context: usize) -> Result<(), Error> {
        unread::refuse(&self.keys, max_context)
    }

    /// The settings that all families share, around the layers that `layer` makes.
    pub fn config(&self, layer: impl Fn(usize) -> Result<Layer, Error>) -> Result<Config, Error> {
        Ok(Config {
            vocab_size: self.vocab_size,
            hidden_size: self.keys.require("embedding_length")?,
            max_context: self.keys.require("context_length")?,
            norm_eps: self.keys.require("attention.layer_norm_rms_epsilon")?,
            layers: (0..self.layers).map(layer).collect::<Result<_, _>>()?,
            logit_cap: None,
            per_layer_size: 0,
            scales: Default::default(),
            post_norm_eps: None,
            streams: None,
            ngrams: None,
            encoder: None,
        })
    }

    /// The same for an encoder.
    pub fn encoder_config(
        &self,
        activation: Activation,
        layer: impl Fn(usize) -> Result<Layer, Error>,
    ) -> Result<Config, Error> {
        self.keys.refuse_unless("attention.causal", &[json!(false)])?;
        Ok(self.config(layer)?.into_encoder(activation))
    }

    pub fn attention(&self) -> Result<Attention, Error> {
        let heads = self.keys.require("attention.head_count")?;
        let implied = self.keys.require::<usize>("embedding_length")?.checked_div(heads);
        let head_dim = self.keys.get("attention.key_length")?.or(implied).unwrap_or(0);
        self.keys.refuse_unless("attention.value_length", &[json!(head_dim)])?;
        let kv_heads = self.keys.get(KV_HEADS)?.unwrap_or(heads);
        Ok(Attention::new(heads, kv_heads, head_dim, self.rope(head_dim)?))
    }

    pub fn rope(&self, head_dim: usize) -> Result<Rope, Error> {
        let max_context = self.keys.require("context_length")?;
        super::rope::read(&self.keys, &self.factors, head_dim, max_context)
    }

    pub fn experts(&self, size_key: &str) -> Result<Experts, Error> {
        let keys = &self.keys;
        let experts = Experts::new(
            keys.require("expert_count")?,
            keys.require("expert_used_count")?,
            keys.require(size_key)?,
        );
        Ok(Experts { normalise: keys.get("expert_weights_norm")?.unwrap_or(true), ..experts })
    }

    /// Experts that are routed by sigmoids. `normalise` holds if the file does not say.
    pub fn sigmoid_experts(&self, normalise: bool) -> Result<Experts, Error> {
        let keys = &self.keys;
        keys.refuse_unless("expert_gating_func", &[json!(0), json!(SIGMOID_GATING)])?;
        let count = |key| Ok::<_, Error>(keys.get(key)?.unwrap_or(0).max(1));
        let sigmoid = Sigmoid {
            groups: count("expert_group_count")?,
            used_groups: count("expert_group_used_count")?,
            scale: keys.get("expert_weights_scale")?.filter(|&scale| scale != 0.0).unwrap_or(1.0),
        };
        Ok(Experts {
            normalise: keys.get("expert_weights_norm")?.unwrap_or(normalise),
            sigmoid: Some(sigmoid),
            ..self.experts("expert_feed_forward_length")?
        })
    }

    /// Whether each layer lacks heads of keys and values.
    pub fn without_attention(&self) -> Result<Vec<bool>, Error> {
        let marks = self.keys.per_layer("attention.recurrent_layers", self.layers)?;
        Ok(marks
            .map_or(vec![false; self.layers], |marks| marks.iter().map(|&it| it != 0).collect()))
    }

    pub fn window(&self) -> Result<Option<usize>, Error> {
        Ok(self.keys.get(WINDOW)?.filter(|&window| window > 0))
    }

    /// Each layer's window. Unless the file has a pattern, the last layer of each `period` has none.
    pub fn windows(&self, period: usize) -> Result<Vec<Option<usize>>, Error> {
        self.windows_counted_from(1, period)
    }

    /// The same where it is the first layer of each `period`.
    pub fn windows_with_global_first(&self, period: usize) -> Result<Vec<Option<usize>>, Error> {
        self.windows_counted_from(0, period)
    }

    fn windows_counted_from(
        &self,
        first: usize,
        period: usize,
    ) -> Result<Vec<Option<usize>>, Error> {
        let window = self.window()?;
        let marks = match self.keys.value(PATTERN) {
            Some(Value::Array(_)) => self.keys.per_layer(PATTERN, self.layers)?.unwrap_or_default(),
            _ => {
                let period = self.keys.get(PATTERN)?.unwrap_or(period);
                (first..first + self.layers)
                    .map(|n| usize::from(!n.is_multiple_of(period)))
                    .collect()
            }
        };
        Ok(marks.into_iter().map(|mark| window.filter(|_| mark != 0)).collect())
    }
}

/// An array in the form that look-ups take: one number if that says it all, or a list with an item for each layer.
fn as_setting(key: &str, array: &Array, blocks: usize, layers: usize) -> Option<Value> {
    match array {
        Array::Integers(items) if items.len() == blocks && key == PATTERN => {
            Some(items[..layers].into())
        }
        Array::Integers(items) if items.len() == blocks && PER_LAYER.contains(&key) => {
            // Ollama gives recurrent layers no heads.
            let mut counted = items[..layers].iter().filter(|&&item| item != 0 || key != KV_HEADS);
            Some(match counted.next() {
                Some(first) if counted.all(|item| item == first) => (*first).into(),
                _ => items[..layers].into(),
            })
        }
        Array::Integers(items) if key.starts_with("ple.") && items.len() <= MAX_LISTED => {
            Some(items[..].into())
        }
        _ if key == PATTERN || PER_LAYER.contains(&key) => None,
        Array::Integers(items) => items.iter().all(|&item| item == 0).then(|| json!(0)),
        Array::Floats(items) => items.iter().all(|&item| item == 0.0).then(|| json!(0)),
        Array::Strings(_) => None,
    }
}
