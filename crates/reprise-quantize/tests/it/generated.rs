//! Models that are wide enough for K-quants, which the fixtures are not.

use std::fs;

use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;
use tempfile::TempDir;

use crate::fixture;

const HIDDEN: usize = 256;

/// A Llama, or a Mixtral if it has experts.
#[derive(Clone, Copy)]
pub struct Generated {
    pub layers: usize,
    /// Of the attention and the MLPs; a multiple of 8.
    pub width: usize,
    pub experts: usize,
    pub is_tied: bool,
    /// A tensor whose last value is this.
    pub flaw: Option<(&'static str, f32)>,
}

/// Its embedding is more than one slab.
pub const SMALL: Generated =
    Generated { layers: 1, width: 256, experts: 0, is_tied: false, flaw: None };
const VOCAB: usize = 1100;

impl Generated {
    pub fn write(self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let path = |name: &str| folder.path().join(name);
        let config = json!({
            "model_type": if self.experts > 0 { "mixtral" } else { "llama" },
            "vocab_size": VOCAB, "hidden_size": HIDDEN, "intermediate_size": self.width,
            "num_hidden_layers": self.layers, "num_local_experts": self.experts,
            "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": self.width / 4,
            "tie_word_embeddings": self.is_tied, "bos_token_id": 0, "eos_token_id": 0,
        });
        fs::write(path("config.json"), config.to_string()).unwrap();
        for name in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(fixture("llama").join(name), path(name)).unwrap();
        }
        let shapes = self.shapes();
        let data: Vec<_> = shapes.iter().map(|(name, shape)| self.data(name, shape)).collect();
        let views = shapes.iter().zip(&data).map(|((name, shape), data)| {
            (format!("{name}.weight"), TensorView::new(Dtype::F32, shape.clone(), data).unwrap())
        });
        fs::write(path("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
        folder
    }

    fn shapes(self) -> Vec<(String, Vec<usize>)> {
        let (up, down) = ([self.width, HIDDEN], [HIDDEN, self.width]);
        let mut shapes = vec![("model.norm".to_owned(), vec![HIDDEN])];
        let ends =
            ["model.embed_tokens", "lm_head"].into_iter().take(2 - usize::from(self.is_tied));
        shapes.extend(ends.map(|name| (name.into(), vec![VOCAB, HIDDEN])));
        for n in 0..self.layers {
            let mut add = |name: &str, shape: &[usize]| {
                shapes.push((format!("model.layers.{n}.{name}"), shape.into()));
            };
            add("input_layernorm", &[HIDDEN]);
            add("post_attention_layernorm", &[HIDDEN]);
            let narrow = [self.width / 4, HIDDEN];
            for (name, shape) in [("q", up), ("k", narrow), ("v", narrow), ("o", down)] {
                add(&format!("self_attn.{name}_proj"), &shape);
            }
            for (dense, sparse, shape) in [("gate", 1, up), ("down", 2, down), ("up", 3, up)] {
                if self.experts == 0 {
                    add(&format!("mlp.{dense}_proj"), &shape);
                }
                for e in 0..self.experts {
                    add(&format!("block_sparse_moe.experts.{e}.w{sparse}"), &shape);
                }
            }
            if self.experts > 0 {
                add("block_sparse_moe.gate", &[self.experts, HIDDEN]);
            }
        }
        shapes
    }

    fn data(self, name: &str, shape: &[usize]) -> Vec<u8> {
        let mut state = name.bytes().map(u32::from).sum::<u32>();
        let mut values = vec![[0; 4]; shape.iter().product()];
        values.fill_with(|| {
            state = state.wrapping_mul(1664525).wrapping_add(1013904223);
            (state.cast_signed() as f32 * 1e-10).to_le_bytes()
        });
        if let Some((_, flaw)) = self.flaw.filter(|(flawed, _)| *flawed == name) {
            *values.last_mut().unwrap() = flaw.to_le_bytes();
        }
        values.into_flattened()
    }
}
