//! Matrices and vectors on the device. Matrices share large buffers, the *slabs*, and one that is larger than
//! a slab is split by rows.

mod layout;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytemuck::cast_slice;
use reprise_backend::{Error, Matrix, Vector, matrix_identity};
use reprise_formats::{DType, Tensor};
use wgpu::BindGroup;
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

pub use self::layout::{Layout, PANEL_ROWS, RUN};
use crate::device::Device;
use crate::kernels::Binds;

/// The host holds a slab while it fills.
const SLAB_BYTES: u64 = 512 << 20;
/// A dispatch has a workgroup for each panel, and 65,535 at most.
const MAX_PIECE_PANELS: usize = 1 << 15;
/// Bytes that a thread reads and packs at a time.
const READ_BYTES: usize = 256 << 10;

pub struct DeviceWeights {
    device: Arc<Device>,
    threads: usize,
    matrices: Vec<Placement>,
    slabs: Vec<BindGroup>,
    /// The slab after those.
    open: Mutex<Vec<u32>>,
    /// Each vector's start in `values`, and its length.
    vectors: Vec<(usize, usize)>,
    values: Vec<f32>,
    rest: OnceLock<Result<Rest, String>>,
    digest: Xxh3,
}

/// What is uploaded once nothing more comes.
pub struct Rest {
    slab: BindGroup,
    pub vectors: wgpu::Buffer,
}

pub struct Placement {
    pub dtype: DType,
    pub runs: usize,
    pub pieces: Vec<Piece>,
}

/// Whole panels of a matrix.
#[derive(Clone, Copy, PartialEq)]
pub struct Piece {
    pub slab: usize,
    /// Its first word there.
    pub base: usize,
    pub first_row: usize,
    pub rows: usize,
}

impl DeviceWeights {
    pub fn new(device: Arc<Device>, threads: usize) -> Self {
        let (matrices, slabs, open, vectors, values, rest, digest) = Default::default();
        Self { device, threads, matrices, slabs, open, vectors, values, rest, digest }
    }

    pub fn add_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        let (dtype, runs) = (tensor.dtype(), tensor.cols().div_ceil(RUN));
        let Some(layout) = Layout::find(dtype).filter(|_| tensor.scales().is_none()) else {
            let (name, scaled) =
                (tensor.name(), if tensor.scales().is_some() { " with scales" } else { "" });
            return Err(Error::Unsupported(format!(
                "{name} is {dtype}{scaled}, which does not run on a GPU; use the device cpu"
            )));
        };
        let panel_words = layout.panel_words(runs);
        let slab_words = (self.device.traits.binding_bytes.min(SLAB_BYTES) / 4) as usize;
        let most_rows = (slab_words / panel_words).min(MAX_PIECE_PANELS) * PANEL_ROWS;
        if most_rows == 0 {
            let name = tensor.name();
            return Err(Error::Unsupported(format!(
                "{name} is too wide for this GPU; use the device cpu"
            )));
        }
        let open = self.open.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (mut pieces, mut digest) = (Vec::new(), 0);
        for first_row in (0..tensor.rows()).step_by(most_rows) {
            let rows = most_rows.min(tensor.rows() - first_row);
            let words = rows.div_ceil(PANEL_ROWS) * panel_words;
            if open.len() + words > slab_words {
                self.slabs.push(upload_slab(&self.device, open)?);
                open.clear();
            }
            let piece = Piece { slab: self.slabs.len(), base: open.len(), first_row, rows };
            open.resize(piece.base + words, 0);
            digest ^= pack(tensor, piece, &mut open[piece.base..], self.threads)?;
            pieces.push(piece);
        }
        self.digest.update(matrix_identity(tensor, digest).as_bytes());
        self.matrices.push(Placement { dtype, runs, pieces });
        Ok(Matrix(self.matrices.len() - 1))
    }

    pub fn add_vector(&mut self, values: &[f32]) -> Vector {
        self.digest.update(cast_slice(values));
        self.vectors.push((self.values.len(), values.len()));
        // Kernels read four values at a time.
        self.values.extend(values.iter().chain(&[0.0; 4]));
        Vector(self.vectors.len() - 1)
    }

    /// Uploads the last slab and the vectors, the first time. Nothing is added after it.
    pub fn uploaded(&self) -> Result<&Rest, Error> {
        let upload = || {
            let open =
                std::mem::take(&mut *self.open.lock().unwrap_or_else(PoisonError::into_inner));
            let slab = upload_slab(&self.device, &open)?;
            Ok(Rest { slab, vectors: upload(&self.device, cast_slice(&self.values))? })
        };
        let rest = self.rest.get_or_init(|| upload().map_err(|error: Error| error.to_string()));
        // An upload fails because the device is lost, or else because it has no room.
        rest.as_ref().map_err(|cause| {
            self.device.check().err().unwrap_or_else(|| Error::TooLarge(cause.clone()))
        })
    }

    pub fn slab(&self, index: usize) -> &BindGroup {
        let last = || &self.uploaded().expect("an executor exists").slab;
        self.slabs.get(index).unwrap_or_else(last)
    }

    /// A hash of every value loaded.
    pub fn digest(&self) -> u128 {
        self.digest.digest128()
    }

    pub fn matrix(&self, matrix: Matrix) -> &Placement {
        &self.matrices[matrix.0]
    }

    /// Whether any product takes rounded inputs.
    pub fn has_quantised(&self) -> bool {
        self.matrices.iter().any(|matrix| !Layout::of(matrix.dtype).is_dense())
    }

    /// A vector's first word on the device.
    pub fn address(&self, vector: Vector) -> usize {
        self.vectors[vector.0].0
    }

    pub fn values(&self, vector: Vector) -> &[f32] {
        let (start, len) = self.vectors[vector.0];
        &self.values[start..][..len]
    }
}

fn upload(device: &Device, bytes: &[u8]) -> Result<wgpu::Buffer, Error> {
    let buffer = device.buffer(bytes.len() as u64, false)?;
    device.upload(&buffer, 0, bytes).map(|()| buffer)
}

fn upload_slab(device: &Device, words: &[u32]) -> Result<BindGroup, Error> {
    let slab = upload(device, cast_slice(words))?;
    Ok(device.kernels.bind(Binds::Weights, &[&slab, &slab]))
}

/// Packs on several threads, straight from the file, and hashes the bytes on the way.
fn pack(tensor: &Tensor, piece: Piece, out: &mut [u32], threads: usize) -> Result<u128, Error> {
    let (layout, row_bytes) = (Layout::of(tensor.dtype()), tensor.row_bytes());
    let panel_words = out.len() / piece.rows.div_ceil(PANEL_ROWS);
    let panels = (READ_BYTES / (PANEL_ROWS * row_bytes)).max(1);
    let (rows, end) = (panels * PANEL_ROWS, piece.first_row + piece.rows);
    let helpers = threads.min(piece.rows.div_ceil(4 * rows)) - 1;
    let parts =
        Mutex::new((piece.first_row..).step_by(rows).zip(out.chunks_mut(panels * panel_words)));
    let next = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || -> Result<u128, Error> {
        let (mut buffer, mut digest) = (vec![0; rows.min(piece.rows) * row_bytes], 0);
        while let Some((first, out)) = next() {
            let file = &mut buffer[..rows.min(end - first) * row_bytes];
            tensor.read_rows(first..end.min(first + rows), file)?;
            digest ^= xxh3_128_with_seed(file, first as u64);
            for (index, row) in file.chunks(row_bytes).enumerate() {
                let panel = &mut out[index / PANEL_ROWS * panel_words..][..panel_words];
                layout.pack(row, index % PANEL_ROWS, panel);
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
