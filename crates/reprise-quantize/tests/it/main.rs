//! Whole models, written and read back.

mod files;
mod generated;
mod mixtures;

use std::fs;
use std::path::{Path, PathBuf};

use reprise_quantize::{Error, Scheme, quantize};
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

fn bytes(source: &Path, scheme: Scheme, threads: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    quantize(source, scheme, &mut bytes, threads, &mut |_, _| ()).map(|()| bytes)
}

/// A folder with the quantised file.
fn quantized(source: &Path, scheme: Scheme) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.gguf"), bytes(source, scheme, 2).unwrap()).unwrap();
    folder
}
