//! Internal to reprise: writes a model as a quantised GGUF file.
//!
//! Tensors are read, encoded and written a slab of rows at a time, so a model of any size takes a few megabytes for
//! each thread. The bytes depend on the source and the scheme, and not on the threads or the CPU.

mod blocks;
mod error;
mod mixture;
mod ordered;
mod scheme;
mod slab;

use std::io::Write;
use std::path::Path;

use reprise_formats::export::{Export, ExportTensor, MmprojExport};
use reprise_formats::{Checkpoint, DType};

pub use error::Error;
pub use scheme::Scheme;
use slab::Slab;

/// Raised when the bytes written for a source and a scheme change.
pub const VERSION: u32 = 1;

/// More would only wait for the thread that writes.
const MAX_THREADS: usize = 256;

/// Writes the model at `source`, a folder or a GGUF file, to `out` as one GGUF file. After an error, what was written
/// is of no use.
///
/// `progress` gets the bytes written and the size of the file, on this thread, after each slab. It may unwind, which
/// stops the work.
pub fn quantize(
    source: &Path,
    scheme: Scheme,
    out: &mut dyn Write,
    threads: usize,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), Error> {
    if let Some(dtype) = Checkpoint::open(source)?.quantised_type() {
        return Err(Error::AlreadyQuantized { path: source.into(), dtype });
    }
    let model = Export::open(source)?;
    if let Some(problem) = model.draft_head_problem() {
        tracing::warn!("the draft head is left out: {problem}");
    }
    let types = mixture::types(&model, scheme);
    let header = model.header(&types, scheme.file_type());
    write_file(header, model.tensors(), &types, out, threads, progress)
}

/// The same for a vision encoder, whose matrices become Q8_0.
pub fn quantize_mmproj(
    encoder: &MmprojExport,
    out: &mut dyn Write,
    threads: usize,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), Error> {
    let types = mixture::mmproj_types(encoder);
    write_file(encoder.header(&types), encoder.tensors(), &types, out, threads, progress)
}

fn write_file(
    header: Vec<u8>,
    tensors: &[ExportTensor],
    types: &[DType],
    out: &mut dyn Write,
    threads: usize,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), Error> {
    let slabs = || tensors.iter().zip(types).flat_map(|(it, &dtype)| Slab::all(it, dtype));
    let total = header.len() as u64 + slabs().map(|slab| slab.size() as u64).sum::<u64>();

    let mut done = 0;
    let mut write = |bytes: Vec<u8>| {
        out.write_all(&bytes).map_err(Error::Write)?;
        done += bytes.len() as u64;
        progress(done, total);
        Ok(())
    };
    write(header)?;
    ordered::for_each(slabs(), threads.clamp(1, MAX_THREADS), Slab::bytes, |bytes| write(bytes?))?;
    out.flush().map_err(Error::Write)
}

/// Whether [`quantize`] takes this model: it is safetensors, or a GGUF file that is not quantised.
pub fn is_source(path: &Path) -> Result<bool, Error> {
    Ok(Checkpoint::open(path)?.quantised_type().is_none())
}
