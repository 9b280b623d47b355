//! Pictures, against what Pillow and torchvision make of them. `tools/picture_fixtures.py` writes the fixtures.

mod bad_files;
mod decoding;
mod resizing;

use std::fs;
use std::path::Path;

use reprise_image::{Pixels, Size};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A file, and what Pillow makes of it.
#[derive(Deserialize)]
struct Picture {
    name: String,
    media_type: String,
    size: [usize; 2],
    sha256: String,
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/pictures").join(name))
        .unwrap()
}

fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let cases: Vec<_> = serde_json::Deserializer::from_slice(&fixture(name))
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert!(!cases.is_empty());
    cases
}

fn pictures() -> Vec<Picture> {
    cases("pictures.jsonl")
}

fn size([width, height]: [usize; 2]) -> Size {
    Size { width, height }
}

fn sha256(pixels: &Pixels) -> String {
    hmac_sha256::Hash::hash(pixels.bytes()).map(|byte| format!("{byte:02x}")).concat()
}
