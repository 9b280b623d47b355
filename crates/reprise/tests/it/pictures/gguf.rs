//! A GGUF file taken apart, to compare with another or to put together in another way.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use reprise_formats::DType;
use serde_json::{Value, json};

use crate::loader::rewrite::{put, read_keys, type_id};

/// The types in these tests, by ggml's numbers.
const TYPES: [(usize, DType); 5] =
    [(0, DType::F32), (1, DType::F16), (2, DType::Q4_0), (8, DType::Q8_0), (30, DType::BF16)];

#[derive(Clone, PartialEq)]
pub struct Stored {
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub bytes: Vec<u8>,
}

impl Stored {
    pub fn values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.dtype.decode(&self.bytes, &mut values);
        values
    }
}

#[derive(Clone)]
pub struct Gguf {
    /// The bytes of each one's type and value.
    pub keys: BTreeMap<String, Vec<u8>>,
    pub tensors: BTreeMap<String, Stored>,
}

fn number(rest: &mut &[u8], len: usize) -> usize {
    let bytes = rest.split_off(..len).unwrap();
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

impl Gguf {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let file = fs::read(path).unwrap();
        let keys = read_keys(&file);
        let key_bytes: usize = keys.iter().map(|(key, it)| 8 + key.len() + it.len()).sum();
        let rest = &mut &file[24 + key_bytes..];
        let entries = Vec::from_iter((0..number(&mut &file[8..], 8)).map(|_| {
            let len = number(rest, 8);
            let name = str::from_utf8(rest.split_off(..len).unwrap()).unwrap();
            let mut shape = Vec::from_iter((0..number(rest, 4)).map(|_| number(rest, 8)));
            shape.reverse();
            (name, shape, number(rest, 4), number(rest, 8))
        }));
        let data = &file[(file.len() - rest.len()).next_multiple_of(32)..];
        let tensors = entries.into_iter().map(|(name, shape, id, offset)| {
            let dtype = TYPES.iter().find(|it| it.0 == id).unwrap().1;
            let len = shape.iter().product::<usize>() / dtype.block_len() * dtype.block_bytes();
            (name.into(), Stored { shape, dtype, bytes: data[offset..][..len].into() })
        });
        Self { tensors: tensors.collect(), keys }
    }

    pub fn set(&mut self, key: &str, value: &Value) {
        let mut bytes = type_id(value).to_le_bytes().to_vec();
        put(&mut bytes, value);
        self.keys.insert(key.into(), bytes);
    }

    pub fn write(&self, path: impl AsRef<Path>) {
        let size = |size: usize| (size as u64).to_le_bytes();
        let mut out =
            [&b"GGUF\x03\0\0\0"[..], &size(self.tensors.len()), &size(self.keys.len())].concat();
        for (key, bytes) in &self.keys {
            put(&mut out, &json!(key));
            out.extend(bytes);
        }
        let mut data = Vec::new();
        for (name, Stored { shape, dtype, bytes }) in &self.tensors {
            put(&mut out, &json!(name));
            out.extend((shape.len() as u32).to_le_bytes());
            out.extend(shape.iter().rev().flat_map(|&it| size(it)));
            out.extend((TYPES.iter().find(|it| it.1 == *dtype).unwrap().0 as u32).to_le_bytes());
            out.extend(size(data.len()));
            data.extend(bytes);
            data.resize(data.len().next_multiple_of(32), 0);
        }
        out.resize(out.len().next_multiple_of(32), 0);
        fs::write(path, [out, data].concat()).unwrap();
    }
}
