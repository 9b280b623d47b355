//! Fixtures, and copies of them to alter.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use reprise_formats::{Attention, Checkpoint, Config, Error, Mixer, Rope};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::Value;
use tempfile::TempDir;

/// The fixtures beside Llama's.
pub const FAMILIES: [&str; 29] = [
    "deepseek_v3",
    "gemma2",
    "gemma3",
    "gemma4",
    "gemma4_moe",
    "glm4_moe",
    "glm4_moe_lite",
    "gpt_oss",
    "granite",
    "granite_hybrid",
    "granite_moe",
    "lfm2",
    "lfm2_moe",
    "lfm3",
    "ministral3",
    "mistral",
    "mixtral",
    "muse_glimmer",
    "nemotron_h",
    "nemotron_h_moe",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen3_moe",
    "qwen3_next",
    "qwen4_exp",
    "smollm3",
];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub fn open(name: &str) -> Checkpoint {
    Checkpoint::open(&fixture(name)).unwrap()
}

/// That of the first layer.
pub fn attention(config: &Config) -> &Attention {
    let Mixer::Attention(attention) = &config.layers[0].mixer else { panic!("no attention") };
    attention
}

pub fn rope(config: &Config) -> &Rope {
    attention(config).rope.as_ref().unwrap()
}

pub fn weights(checkpoint: &Checkpoint) -> BTreeMap<String, Vec<f32>> {
    checkpoint
        .tensors()
        .map(|tensor| (tensor.name().to_owned(), tensor.to_f32().unwrap()))
        .collect()
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted; expected an error with {words:?}") };
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], relative: f32, label: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{label:?}");
    for (i, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= relative * e.abs(), "{label:?}[{i}]: {a} instead of {e}");
    }
}

pub type Stored = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

/// A temporary model folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn copy_of(name: &str) -> Self {
        Self::with_files_of(name, "")
    }

    pub fn with_files_of(name: &str, suffix: &str) -> Self {
        let folder = Self::empty();
        for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if name.ends_with(suffix) {
                folder.write(&name, fs::read(entry.path()).unwrap());
            }
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Result<Checkpoint, Error> {
        Checkpoint::open(self.0.path())
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) -> &Self {
        let mut json = serde_json::from_slice(&self.read(name)).unwrap();
        change(&mut json);
        self.write(name, json.to_string())
    }

    /// Overwrites these keys of a JSON file.
    pub fn set(&self, name: &str, keys: Value) -> &Self {
        self.edit(name, |json| {
            json.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone())
        })
    }

    pub fn edit_tensors(&self, name: &str, change: impl FnOnce(&mut Stored)) -> &Self {
        let bytes = self.read(name);
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let mut stored: Stored = file
            .iter()
            .map(|(name, t)| (name.into(), (t.dtype(), t.shape().into(), t.data().into())))
            .collect();
        change(&mut stored);
        let views =
            stored.iter().map(|(name, t)| (name, TensorView::new(t.0, t.1.clone(), &t.2).unwrap()));
        self.write(name, safetensors::serialize(views, None).unwrap())
    }
}
