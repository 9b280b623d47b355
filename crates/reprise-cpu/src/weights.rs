//! Matrices, repacked from their files into panels of 16 rows.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use bytemuck::cast_slice;
use reprise_backend::{Adapter, Error, Matrix, Vector, matrix_identity};
use reprise_formats::{DType, LowRank, Origin, Tensor};
use xxhash_rust::xxh3::{Xxh3, xxh3_128, xxh3_128_with_seed};

use crate::kernels::blocks::{self, Block};
use crate::kernels::dense;
use crate::kernels::inputs::{Biased, Input, Signed};
use crate::kernels::low_rank::{ROUNDED, round_panel, rounded_bytes};
use crate::kernels::quantised;
use crate::kernels::rows::AddScaledLanes;
use crate::memory::{Arena, Disjoint, Span};
use crate::packing::{pieces, with_packed};
use crate::pool::Pool;
use crate::scales::PanelScales;
use crate::simd::{Floats, Isa, LANES, MAX_PANELS};

pub struct PackedWeights {
    /// One for each of the pool's nodes.
    arenas: Vec<Arena>,
    matrices: Vec<Placement>,
    /// By matrix, and then by adapter.
    updates: Vec<Vec<Option<PlacedUpdate>>>,
    max_rank: usize,
    vectors: Vec<(usize, Vec<Floats>)>,
    digest: Xxh3,
}

/// For each node, the panels that its threads multiply, and where they lie in its arena.
type Parts = Vec<(Range<usize>, Span)>;

struct Placement {
    dtype: DType,
    panel_bytes: usize,
    parts: Parts,
    scales: Option<PanelScales>,
    /// Present in place of any parts.
    on_disk: Option<Box<OnDisk>>,
}

/// A matrix that is read only when it is needed.
pub struct OnDisk {
    pub tensor: Tensor,
    pub origin: Origin,
}

struct PlacedUpdate {
    a: Placement,
    b: Placement,
    rank: usize,
    scale: f32,
}

/// What an adapter adds to a matrix's product with `x`: `scale * b * (a * x)`.
pub struct Update<'a> {
    pub a: Panels<'a>,
    pub b: Panels<'a>,
    pub rank: usize,
    pub scale: f32,
}

impl PackedWeights {
    pub fn new(pool: &Pool) -> Self {
        let arenas = pool.nodes().iter().cloned().map(Arena::new).collect();
        let (matrices, updates, vectors) = Default::default();
        Self { arenas, matrices, updates, max_rank: 0, vectors, digest: Xxh3::new() }
    }

    pub fn add_matrix(&mut self, tensor: &Tensor, isa: Isa, pool: &Pool) -> Result<Matrix, Error> {
        let (placement, digest) = self.place(tensor, isa, pool)?;
        Ok(self.push(tensor, placement, digest))
    }

    /// Reads none of its values or scales, so its files' stamp stands for them in the digest.
    pub fn add_on_disk(&mut self, tensor: &Tensor) -> Matrix {
        let origin = tensor.origin();
        let digest = xxh3_128(origin.stamp().as_bytes());
        let (dtype, on_disk) =
            (tensor.dtype(), Some(Box::new(OnDisk { tensor: tensor.clone(), origin })));
        let placement = Placement {
            dtype,
            panel_bytes: LANES * tensor.row_bytes(),
            parts: Parts::new(),
            scales: None,
            on_disk,
        };
        self.push(tensor, placement, digest)
    }

    fn push(&mut self, tensor: &Tensor, placement: Placement, digest: u128) -> Matrix {
        self.digest.update(matrix_identity(tensor, digest).as_bytes());
        placement.scales.iter().for_each(|scales| self.digest.update(cast_slice(scales.all())));
        self.matrices.push(placement);
        self.updates.push(Vec::new());
        Matrix(self.matrices.len() - 1)
    }

    /// Beside a quantised matrix it is rounded to 8 bits. It leaves the digest as it is.
    pub fn add_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        LowRank { a, b, scale }: &LowRank,
        isa: Isa,
        pool: &Pool,
    ) -> Result<(), Error> {
        let rank = a.rows();
        let (a, b) = if self.matrices[target.0].dtype.is_quantised() {
            (self.place_rounded(a, isa, pool)?, self.place_rounded(b, isa, pool)?)
        } else {
            (self.place(a, isa, pool)?.0, self.place(b, isa, pool)?.0)
        };
        let updates = &mut self.updates[target.0];
        updates.resize_with(updates.len().max(adapter.0 + 1), || None);
        updates[adapter.0] = Some(PlacedUpdate { a, b, rank, scale: *scale });
        self.max_rank = self.max_rank.max(rank);
        Ok(())
    }

    /// Packs a tensor into the arenas, and also gives the hash of its bytes.
    fn place(
        &mut self,
        tensor: &Tensor,
        isa: Isa,
        pool: &Pool,
    ) -> Result<(Placement, u128), Error> {
        let panel_bytes = LANES * tensor.row_bytes();
        let (parts, mut panels) = self.reserve(tensor.rows(), panel_bytes, isa, pool)?;
        let digest = pack(tensor, isa, pool, &mut panels)?;
        let scales = PanelScales::of(tensor)?;
        Ok((Placement { dtype: tensor.dtype(), panel_bytes, parts, scales, on_disk: None }, digest))
    }

    fn place_rounded(
        &mut self,
        tensor: &Tensor,
        isa: Isa,
        pool: &Pool,
    ) -> Result<Placement, Error> {
        let panel_bytes = rounded_bytes(tensor.cols());
        let (parts, panels) = self.reserve(tensor.rows(), panel_bytes, isa, pool)?;
        for (values, panel) in tensor.to_f32()?.chunks(LANES * tensor.cols()).zip(panels) {
            round_panel(values, panel);
        }
        Ok(Placement { dtype: ROUNDED, panel_bytes, parts, scales: None, on_disk: None })
    }

    /// Takes room for the panels of so many rows.
    fn reserve(
        &mut self,
        rows: usize,
        panel_bytes: usize,
        isa: Isa,
        pool: &Pool,
    ) -> Result<(Parts, Vec<&mut [u8]>), Error> {
        let (count, mut parts, mut panels) = (rows.div_ceil(LANES), Vec::new(), Vec::new());
        let shares = pool.node_shares(count.div_ceil(isa.panels()));
        for (arena, items) in self.arenas.iter_mut().zip(shares) {
            let [start, end] = [items.start, items.end].map(|item| count.min(item * isa.panels()));
            let span = arena.take((end - start) * panel_bytes)?;
            panels.extend(arena.get_mut(&span).chunks_mut(panel_bytes));
            parts.push((start..end, span));
        }
        Ok((parts, panels))
    }

    pub fn add_vector(&mut self, values: &[f32]) -> Vector {
        let mut padded = vec![[0.0; LANES]; values.len().div_ceil(LANES)];
        padded.as_flattened_mut()[..values.len()].copy_from_slice(values);
        self.digest.update(cast_slice(values));
        self.vectors.push((values.len(), padded));
        Vector(self.vectors.len() - 1)
    }

    /// A hash of every value loaded.
    pub fn digest(&self) -> u128 {
        self.digest.digest128()
    }

    pub fn matrix(&self, matrix: Matrix) -> Panels<'_> {
        self.panels(&self.matrices[matrix.0])
    }

    /// A matrix on disk, whose panels have been packed into these `bytes`.
    pub fn matrix_in<'a>(
        &'a self,
        matrix: Matrix,
        bytes: &'a [u8],
        scales: Option<&'a PanelScales>,
    ) -> Panels<'a> {
        Panels { elsewhere: bytes, scales, ..self.matrix(matrix) }
    }

    pub fn on_disk(&self, matrix: Matrix) -> &OnDisk {
        self.matrices[matrix.0].on_disk.as_ref().expect("it was left on disk")
    }

    /// Whether any adapter has an update for this matrix.
    pub fn is_adapted(&self, matrix: Matrix) -> bool {
        !self.updates[matrix.0].is_empty()
    }

    #[inline(always)]
    pub fn update(&self, matrix: Matrix, adapter: Adapter) -> Option<Update<'_>> {
        let PlacedUpdate { a, b, rank, scale } = self.updates[matrix.0].get(adapter.0)?.as_ref()?;
        Some(Update { a: self.panels(a), b: self.panels(b), rank: *rank, scale: *scale })
    }

    /// Of all the updates.
    pub fn max_rank(&self) -> usize {
        self.max_rank
    }

    #[inline(always)]
    fn panels<'a>(&'a self, placement: &'a Placement) -> Panels<'a> {
        let Placement { dtype, panel_bytes, ref parts, ref scales, .. } = *placement;
        Panels {
            dtype,
            panel_bytes,
            arenas: &self.arenas,
            parts,
            elsewhere: &[],
            scales: scales.as_ref(),
        }
    }

    /// A vector, padded with zeros to whole lanes.
    pub fn lanes(&self, vector: Vector) -> &[Floats] {
        &self.vectors[vector.0].1
    }

    pub fn values(&self, vector: Vector) -> &[f32] {
        &self.lanes(vector).as_flattened()[..self.vectors[vector.0].0]
    }
}

/// Packs on all threads, straight from the file, and hashes the bytes on the way.
fn pack(tensor: &Tensor, isa: Isa, pool: &Pool, out: &mut [&mut [u8]]) -> Result<u128, Error> {
    let (pieces, out) = (Vec::from_iter(pieces(tensor)), Disjoint::new(out));
    let (digest, failure) = (Mutex::new(0), OnceLock::new());
    pool.run(pieces.len(), &|items, _| {
        let mut buffer = Vec::new();
        for piece in &pieces[items] {
            // SAFETY: each panel belongs to one item.
            let panels = unsafe { out.slice(piece.panels().start, piece.panels().len()) };
            if let Err(error) =
                piece.pack(isa, &mut buffer, panels.iter_mut().map(|panel| &mut **panel))
            {
                return drop(failure.set(error));
            }
            let hash = xxh3_128_with_seed(&buffer, piece.rows.start as u64);
            *digest.lock().unwrap_or_else(PoisonError::into_inner) ^= hash;
        }
    });
    match failure.into_inner() {
        Some(error) => Err(error.into()),
        None => Ok(digest.into_inner().unwrap_or_else(PoisonError::into_inner)),
    }
}

/// Some tokens' inputs, in all the forms that products take.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// A row for each token, `stride` apart.
    pub floats: &'a [f32],
    pub stride: usize,
    /// `[run][token]`.
    pub biased: &'a [Biased],
    pub signed: &'a [Signed],
}

/// A packed matrix.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    dtype: DType,
    panel_bytes: usize,
    arenas: &'a [Arena],
    parts: &'a [(Range<usize>, Span)],
    /// All its panels, if it has no parts.
    elsewhere: &'a [u8],
    scales: Option<&'a PanelScales>,
}

impl<'a> Panels<'a> {
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn cols(&self) -> usize {
        self.panel_bytes / LANES / self.dtype.block_bytes() * self.dtype.block_len()
    }

    pub fn bytes(&self) -> usize {
        self.parts.last().map_or(0, |(panels, _)| panels.end * self.panel_bytes)
    }

    /// Whether its inputs take the form `I`.
    pub fn takes<I: Input>(&self) -> bool {
        with_packed!(P = self.dtype, false, <P as Block>::Input::IS_SIGNED == I::IS_SIGNED)
    }

    /// Writes 16 outputs for each token and each of these panels, as far as the instruction set takes them.
    /// `spare` is as long as `out`.
    pub fn multiply(
        &self,
        isa: Isa,
        panels: [usize; MAX_PANELS],
        inputs: Inputs<'_>,
        out: &mut [Floats],
        spare: &mut [Floats],
    ) {
        let whole = panels.map(|index| self.panel(index));
        let Some(scales) = self.scales else { return self.product(isa, whole, inputs, out) };
        let group_bytes =
            LANES * scales.columns / self.dtype.block_len() * self.dtype.block_bytes();
        out.fill([0.0; LANES]);
        for group in 0..scales.groups() {
            let bytes = group * group_bytes..self.panel_bytes.min((group + 1) * group_bytes);
            let inputs = Inputs { floats: &inputs.floats[group * scales.columns..], ..inputs };
            self.product(isa, whole.map(|panel| &panel[bytes.clone()]), inputs, spare);
            isa.run(AddScaledLanes {
                x: spare,
                factors: panels.map(|panel| scales.get(panel, group)),
                out,
            });
        }
    }

    fn product(
        &self,
        isa: Isa,
        panels: [&[u8]; MAX_PANELS],
        inputs: Inputs<'_>,
        out: &mut [Floats],
    ) {
        let Inputs { floats, stride, biased, signed } = inputs;
        with_packed!(
            P = self.dtype,
            isa.run(dense::Product::<P> {
                panels: panels.map(cast_slice),
                inputs: floats,
                stride,
                out
            }),
            quantised::Product::<P> {
                panels: panels.map(cast_slice),
                inputs: Input::choose(biased, signed),
                out
            }
            .multiply(isa)
        );
    }

    #[inline]
    pub fn panel(&self, index: usize) -> &'a [u8] {
        let node = self.parts.partition_point(|(panels, _)| panels.end <= index);
        let Some((panels, span)) = self.parts.get(node) else {
            return &self.elsewhere[index * self.panel_bytes..][..self.panel_bytes];
        };
        &self.arenas[node].get(span)[(index - panels.start) * self.panel_bytes..]
            [..self.panel_bytes]
    }

    pub fn decode_row(&self, isa: Isa, row: usize, out: &mut [f32]) {
        let (panel, lane) = (self.panel(row / LANES), row % LANES);
        with_packed!(
            P = self.dtype,
            isa.run(dense::DecodeRow::<P> { panel: cast_slice(panel), lane, out }),
            isa.run(quantised::DecodeRow::<P> { panel: cast_slice(panel), lane, out })
        );
        if let Some(scales) = self.scales {
            for (group, values) in out.chunks_mut(scales.columns).enumerate() {
                let factor = scales.get(row / LANES, group)[lane];
                values.iter_mut().for_each(|value| *value *= factor);
            }
        }
    }
}
