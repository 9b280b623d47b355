//! A one-layer GGUF model to vary, for settings and faults that the converter's files do not have.

use std::collections::BTreeMap;

use reprise_formats::{Checkpoint, Error};
use serde_json::{Map, Value, json};

pub use crate::rewrite::read_keys;
use crate::rewrite::{put, rewritten, type_id};
use crate::support::{Folder, fixture};

#[derive(Clone)]
pub struct Entry {
    pub shape: Vec<u64>,
    pub type_id: u32,
    /// In place of the offset of its own values.
    pub offset: Option<u64>,
    pub values: Vec<f32>,
}

pub struct Gguf {
    pub version: u32,
    pub keys: Map<String, Value>,
    pub tensors: BTreeMap<String, Entry>,
}

impl Gguf {
    /// One head of 32. Each tensor counts up from zero.
    pub fn llama() -> Self {
        let mut gguf = Self { version: 3, keys: Map::new(), tensors: BTreeMap::new() }.set(json!({
            "general.architecture": "llama",
            "llama.block_count": 1,
            "llama.context_length": 131072,
            "llama.embedding_length": 32,
            "llama.feed_forward_length": 32,
            "llama.attention.head_count": 1,
            "llama.attention.layer_norm_rms_epsilon": 1e-5,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "<0x0A>", "▁a", "<think>", "[PAD]"],
        }));
        for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        {
            gguf = gguf.with_tensor(&format!("blk.0.{name}.weight"), &[32, 32]);
        }
        for name in ["blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"] {
            gguf = gguf.with_tensor(name, &[32]);
        }
        gguf.with_tensor("token_embd.weight", &[7, 32])
    }

    pub fn set(mut self, keys: Value) -> Self {
        self.keys.extend(keys.as_object().unwrap().clone());
        self
    }

    pub fn with_tensor(mut self, name: &str, shape: &[u64]) -> Self {
        let values = (0..shape.iter().product()).map(|i: u64| i as f32).collect();
        self.tensors
            .insert(name.into(), Entry { shape: shape.into(), type_id: 0, offset: None, values });
        self
    }

    pub fn edit_tensor(mut self, name: &str, change: impl FnOnce(&mut Entry)) -> Self {
        change(self.tensors.get_mut(name).unwrap());
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let alignment =
            self.keys.get("general.alignment").and_then(Value::as_u64).unwrap_or(32).max(1)
                as usize;
        let (mut out, mut data) = (b"GGUF".to_vec(), Vec::new());
        out.extend(self.version.to_le_bytes());
        out.extend((self.tensors.len() as u64).to_le_bytes());
        out.extend((self.keys.len() as u64).to_le_bytes());
        for (key, value) in &self.keys {
            put(&mut out, &json!(key));
            out.extend(type_id(value).to_le_bytes());
            put(&mut out, value);
        }
        for (name, entry) in &self.tensors {
            put(&mut out, &json!(name));
            out.extend((entry.shape.len() as u32).to_le_bytes());
            out.extend(entry.shape.iter().rev().flat_map(|size| size.to_le_bytes()));
            out.extend(entry.type_id.to_le_bytes());
            out.extend(entry.offset.unwrap_or(data.len() as u64).to_le_bytes());
            data.extend(entry.values.iter().flat_map(|value| value.to_le_bytes()));
            data.resize(data.len().next_multiple_of(alignment), 0);
        }
        out.resize(out.len().next_multiple_of(alignment), 0);
        out.extend(data);
        out
    }

    pub fn open(&self) -> Result<Checkpoint, Error> {
        Folder::empty().write("model.gguf", self.bytes()).open()
    }
}

/// A folder with a fixture's GGUF file, [`rewritten`].
pub fn edited(family: &str, changes: Value, renames: &[(&str, &str)]) -> Folder {
    let file = std::fs::read(fixture(family).join("model.gguf")).unwrap();
    let folder = Folder::empty();
    folder.write("model.gguf", rewritten(&file, changes, renames));
    folder
}
