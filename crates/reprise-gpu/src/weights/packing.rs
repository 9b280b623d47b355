//! Reads a matrix from its file, and packs it on several threads.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::cast_slice;
use reprise_backend::Error;
use reprise_formats::{DType, Tensor};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::Layout;
use crate::kernels::shared::{PANEL_ROWS, RUN};

/// Bytes that a thread reads and packs at a time.
const READ_BYTES: usize = 256 << 10;

/// A matrix that is about to be packed.
pub struct Source<'a> {
    pub layout: Layout,
    tensor: Cow<'a, Tensor>,
    /// What its stored values are multiplied by: row after row, one for so many `columns`.
    factors: Vec<f32>,
    columns: usize,
}

impl<'a> Source<'a> {
    /// For `tensor` times `scale`.
    pub fn new(tensor: &'a Tensor, scale: f32) -> Result<Self, Error> {
        let columns = tensor.scales().map_or(tensor.cols(), |scales| scales.columns);
        let layout = match columns {
            _ if columns >= tensor.cols() => Layout::of(tensor.dtype()),
            RUN.. => Layout::of_fp8(columns),
            // No published model has factors for less than a run.
            _ => {
                tensor.read_sound_rows(0..tensor.rows(), &mut vec![0; tensor.byte_len()])?;
                let bytes = cast_slice(&tensor.to_f32()?).to_vec();
                let widened = Tensor::from_bytes(tensor.name(), DType::F32, tensor.shape(), bytes)?;
                let (layout, factors) = (Layout::of(DType::F32), vec![scale; tensor.rows()]);
                return Ok(Self {
                    layout,
                    tensor: Cow::Owned(widened),
                    factors,
                    columns: tensor.cols(),
                });
            }
        };
        let mut factors = tensor.scales().map_or(Ok(vec![1.0; tensor.rows()]), |it| it.read())?;
        factors.iter_mut().for_each(|factor| *factor *= scale);
        Ok(Self { layout, tensor: Cow::Borrowed(tensor), factors, columns })
    }

    pub fn factors_digest(&self) -> u128 {
        xxh3_128(cast_slice(&self.factors))
    }

    /// Fills the panels of these `rows`, and gives a hash of their bytes.
    pub fn pack(&self, rows: Range<usize>, out: &mut [u32], threads: usize) -> Result<u128, Error> {
        let (row_bytes, groups) =
            (self.tensor.row_bytes(), self.tensor.cols().div_ceil(self.columns));
        let panel_words = self.layout.panel_words(self.tensor.cols());
        let panels = (READ_BYTES / (PANEL_ROWS * row_bytes)).max(1);
        let at_a_time = panels * PANEL_ROWS;
        let helpers = threads.min(rows.len().div_ceil(4 * at_a_time)) - 1;
        let parts =
            Mutex::new(rows.clone().step_by(at_a_time).zip(out.chunks_mut(panels * panel_words)));
        let next = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || -> Result<u128, Error> {
            let (mut buffer, mut digest) = (vec![0; at_a_time.min(rows.len()) * row_bytes], 0);
            while let Some((first, out)) = next() {
                let read = first..rows.end.min(first + at_a_time);
                let file = &mut buffer[..read.len() * row_bytes];
                self.tensor.read_sound_rows(read, file)?;
                digest ^= xxh3_128_with_seed(file, first as u64);
                for (index, row) in file.chunks(row_bytes).enumerate() {
                    let panel = &mut out[index / PANEL_ROWS * panel_words..][..panel_words];
                    let factor =
                        |column| self.factors[(first + index) * groups + column / self.columns];
                    self.layout.pack(row, factor, index % PANEL_ROWS, panel);
                }
            }
            Ok(digest)
        };
        std::thread::scope(|scope| {
            // The work of a thread that cannot start falls to the others.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
            let own = work();
            let theirs =
                helpers.into_iter().map(|helper| helper.join().expect("packing does not panic"));
            theirs.chain([own]).try_fold(0, |all, digest| Ok(all ^ digest?))
        })
    }
}
