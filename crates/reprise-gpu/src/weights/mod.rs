//! Matrices and vectors on the device. Matrices share large buffers, the *slabs*, and one that is larger than
//! a slab is split by rows.

mod codebooks;
mod layout;
mod packing;
mod planes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytemuck::cast_slice;
use reprise_backend::{Adapter, Error, Matrix, Vector, matrix_identity};
use reprise_formats::{LowRank, Origin, Tensor};
use wgpu::BindGroup;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub use self::layout::{Layout, Packing};
use self::packing::Source;
use crate::device::Device;
use crate::kernels::Binds;
use crate::kernels::shared::{IN_VECTORS, PANEL_ROWS, RUN};

/// The host holds a slab while it fills.
const SLAB_BYTES: u64 = 512 << 20;
/// A dispatch may have a workgroup for each panel, and 65,535 at most.
const MAX_PIECE_PANELS: usize = 1 << 15;

pub struct DeviceWeights {
    device: Arc<Device>,
    threads: usize,
    matrices: Vec<Placement>,
    /// An update's A and B, by its adapter and the matrix that it adds to.
    updates: HashMap<(Adapter, usize), [Placement; 2]>,
    /// Those that stay on disk. They are numbered apart from the other matrices.
    tables: Vec<(Tensor, Origin)>,
    slabs: Vec<BindGroup>,
    /// The slab after those.
    open: Mutex<Vec<u32>>,
    /// Each vector's start in `vector_words`, and its length.
    vectors: Vec<(usize, usize)>,
    vector_words: Vec<u32>,
    rest: OnceLock<Result<Rest, String>>,
    digest: Xxh3,
}

/// What is uploaded once nothing more comes.
pub struct Rest {
    slab: BindGroup,
    pub vectors: wgpu::Buffer,
}

pub struct Placement {
    pub layout: Layout,
    pub columns: usize,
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
        let (matrices, updates, tables, slabs, open, vectors, rest, digest) = Default::default();
        let vector_words = codebooks::words().collect();
        Self {
            device,
            threads,
            matrices,
            updates,
            tables,
            slabs,
            open,
            vectors,
            vector_words,
            rest,
            digest,
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    pub fn add_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        let (placement, digest) = self.place(tensor, 1.0)?;
        self.digest.update(matrix_identity(tensor, digest).as_bytes());
        self.matrices.push(placement);
        Ok(Matrix(self.matrices.len() - 1))
    }

    /// Reads none of its values, so its files' stamp stands for them in the digest.
    pub fn add_table(&mut self, tensor: &Tensor) -> Matrix {
        let origin = tensor.origin();
        self.digest.update(matrix_identity(tensor, xxh3_128(origin.stamp().as_bytes())).as_bytes());
        self.tables.push((tensor.clone(), origin));
        Matrix(self.tables.len() - 1)
    }

    /// It leaves the digest as it is.
    pub fn add_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        update: &LowRank,
    ) -> Result<(), Error> {
        let placed = [self.place(&update.a, 1.0)?.0, self.place(&update.b, update.scale)?.0];
        self.updates.insert((adapter, target.0), placed);
        Ok(())
    }

    /// Packs a tensor times `scale` into the slabs, and also gives the hash of its bytes.
    fn place(&mut self, tensor: &Tensor, scale: f32) -> Result<(Placement, u128), Error> {
        let source = Source::new(tensor, scale)?;
        let panel_words = source.layout.panel_words(tensor.cols());
        let slab_words = (self.device.traits.binding_bytes.min(SLAB_BYTES) / 4) as usize;
        let most_rows = (slab_words / panel_words).min(MAX_PIECE_PANELS) * PANEL_ROWS;
        if most_rows == 0 {
            let name = tensor.name();
            return Err(Error::Unsupported(format!(
                "{name} is too wide for this GPU; use the device cpu"
            )));
        }
        let open = self.open.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (mut pieces, mut digest) = (Vec::new(), source.factors_digest());
        for first_row in (0..tensor.rows()).step_by(most_rows) {
            let rows = most_rows.min(tensor.rows() - first_row);
            let words = rows.div_ceil(PANEL_ROWS) * panel_words;
            if open.len() + words > slab_words {
                self.slabs.push(upload_slab(&self.device, open)?);
                open.clear();
            }
            let piece = Piece { slab: self.slabs.len(), base: open.len(), first_row, rows };
            open.resize(piece.base + words, 0);
            digest ^=
                source.pack(first_row..first_row + rows, &mut open[piece.base..], self.threads)?;
            pieces.push(piece);
        }
        Ok((Placement { layout: source.layout, columns: tensor.cols(), pieces }, digest))
    }

    pub fn add_vector(&mut self, values: &[f32]) -> Vector {
        self.digest.update(cast_slice(values));
        self.vectors.push((self.vector_words.len(), values.len()));
        self.vector_words.extend_from_slice(cast_slice(values));
        // Products read whole runs.
        self.vector_words.resize(self.vector_words.len().next_multiple_of(RUN), 0);
        Vector(self.vectors.len() - 1)
    }

    /// Uploads the last slab and the vectors, the first time. Nothing is added after it.
    pub fn uploaded(&self) -> Result<&Rest, Error> {
        let upload = || {
            let open =
                std::mem::take(&mut *self.open.lock().unwrap_or_else(PoisonError::into_inner));
            let slab = upload_slab(&self.device, &open)?;
            Ok(Rest { slab, vectors: upload(&self.device, &self.vector_words)? })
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

    pub fn table(&self, table: Matrix) -> &(Tensor, Origin) {
        &self.tables[table.0]
    }

    pub fn update(&self, target: Matrix, adapter: Adapter) -> Option<&[Placement; 2]> {
        self.updates.get(&(adapter, target.0))
    }

    /// Of all the updates.
    pub fn max_rank(&self) -> usize {
        self.updates.values().map(|[_, b]| b.columns).max().unwrap_or(0)
    }

    pub fn address(&self, vector: Vector) -> usize {
        IN_VECTORS + self.vectors[vector.0].0
    }

    pub fn values(&self, vector: Vector) -> &[f32] {
        let (start, len) = self.vectors[vector.0];
        cast_slice(&self.vector_words[start..][..len])
    }
}

fn upload(device: &Device, words: &[u32]) -> Result<wgpu::Buffer, Error> {
    let buffer = device.buffer(size_of_val(words) as u64, false)?;
    device.upload(&buffer, 0, cast_slice(words)).map(|()| buffer)
}

fn upload_slab(device: &Device, words: &[u32]) -> Result<BindGroup, Error> {
    let slab = upload(device, words)?;
    Ok(device.kernels.bind(Binds::Weights, &[&slab, &slab]))
}
