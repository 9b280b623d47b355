//! A one-layer GGUF model to vary, for settings and faults that the converter's files do not have.

use std::collections::BTreeMap;

use reprise_formats::{Checkpoint, Error};
use serde_json::{Map, Value, json};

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

fn type_id(value: &Value) -> u32 {
    match value {
        Value::Number(number) if number.is_f64() => 6,
        Value::Number(_) => 5,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        _ => 9,
    }
}

fn put(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            out.extend((number.as_f64().unwrap() as f32).to_le_bytes())
        }
        Value::Number(number) => out.extend((number.as_i64().unwrap() as i32).to_le_bytes()),
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::String(text) => {
            out.extend((text.len() as u64).to_le_bytes());
            out.extend(text.as_bytes());
        }
        Value::Array(items) => {
            out.extend(type_id(&items[0]).to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| put(out, item));
        }
        other => panic!("GGUF cannot hold {other}"),
    }
}

/// A folder with a fixture's GGUF file, but with these keys set, or removed if null, and with other endings in its
/// tensors' names.
pub fn edited(family: &str, changes: Value, renames: &[(&str, &str)]) -> Folder {
    let file = std::fs::read(fixture(family).join("model.gguf")).unwrap();
    let mut keys = read_keys(&file);
    let mut rest =
        &file[24 + keys.iter().map(|(key, it)| 8 + key.len() + it.len()).sum::<usize>()..];
    for (key, value) in changes.as_object().unwrap() {
        keys.remove(key);
        if !value.is_null() {
            put(keys.entry(key.clone()).or_insert(type_id(value).to_le_bytes().into()), value);
        }
    }
    let mut out = [&file[..16], &(keys.len() as u64).to_le_bytes()].concat();
    for (key, bytes) in keys {
        put(&mut out, &json!(key));
        out.extend(bytes);
    }
    for _ in 0..number(&mut &file[8..], 8) {
        let len = number(&mut rest, 8);
        let name = str::from_utf8(rest.split_off(..len).unwrap()).unwrap();
        let renamed =
            renames.iter().find_map(|(old, new)| Some(name.strip_suffix(old)?.to_owned() + new));
        put(&mut out, &json!(renamed.unwrap_or(name.into())));
        let rank = usize::from(rest[0]);
        out.extend(rest.split_off(..16 + 8 * rank).unwrap());
    }
    out.resize(out.len().next_multiple_of(32), 0);
    out.extend(&file[(file.len() - rest.len()).next_multiple_of(32)..]);
    let folder = Folder::empty();
    folder.write("model.gguf", out);
    folder
}

fn number(rest: &mut &[u8], len: usize) -> usize {
    let bytes = rest.split_off(..len).unwrap();
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// The bytes of each key's type and value.
pub fn read_keys(file: &[u8]) -> BTreeMap<String, Vec<u8>> {
    fn skip(rest: &mut &[u8], kind: usize) {
        let len = match kind {
            8 => number(rest, 8),
            9 => {
                let (kind, count) = (number(rest, 4), number(rest, 8));
                return (0..count).for_each(|_| skip(rest, kind));
            }
            _ => [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind],
        };
        *rest = &rest[len..];
    }
    let rest = &mut &file[16..];
    let entries = (0..number(rest, 8)).map(|_| {
        let len = number(rest, 8);
        let (key, start) = (str::from_utf8(rest.split_off(..len).unwrap()).unwrap(), *rest);
        let kind = number(rest, 4);
        skip(rest, kind);
        (key.into(), start[..start.len() - rest.len()].into())
    });
    entries.collect()
}
