//! Tells when a model's files have changed, without reading their gigabytes.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::UNIX_EPOCH;

use hmac_sha256::Hash as Sha256;

use crate::files_of;
use crate::listing::{hex, is_hash};

/// Stretches that are read from a file, for the tools that keep or fix its time.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 4096;

/// A digest of the model at `path`: its files' names, sizes, times and parts of their contents.
/// A file from the hub counts by its hash instead, so downloading it again changes nothing.
pub fn identity(path: &Path) -> String {
    let mut digest = Sha256::new();
    for file in files_of(path) {
        digest.update(file.file_name().unwrap_or_default().as_encoded_bytes());
        // Whoever opens the model reports a file that cannot be read.
        let _ = add(&file, &mut digest);
    }
    hex(&digest.finalize()[..12])
}

fn add(path: &Path, digest: &mut Sha256) -> io::Result<()> {
    let metadata = fs::metadata(path)?;
    let target = fs::canonicalize(path)?;
    let hash = target.file_name().and_then(|name| name.to_str()).filter(|name| is_hash(name));
    let time = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let version = hash.map_or(time.to_string(), String::from);
    digest.update(format!(" {} {version} ", metadata.len()).as_bytes());
    if !metadata.is_file() {
        return Ok(());
    }
    let (mut file, mut sample) = (File::open(path)?, Vec::new());
    let step = (metadata.len() / SAMPLES).max(SAMPLE_BYTES);
    for start in (0..=SAMPLES).map(|index| index * step) {
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    }
    digest.update(&sample);
    Ok(())
}
