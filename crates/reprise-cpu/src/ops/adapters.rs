//! The adapters' part of a product. A step's rows are sorted by adapter, so rows that share one read its weights together.
//!
//! Shrinking is one small job before the product. Expanding needs no job: each item of the product does it for its own
//! outputs, before they meet an activation.

use std::ops::Range;

use reprise_backend::{Adapter, Batch, Error, Matrix, Rows};

use super::activations::Activations;
use super::rounding::{SLAB, slabs};
use crate::Cpu;
use crate::kernels::dense::{TILE, tile_size};
use crate::kernels::low_rank::{Expand, Shrink, Term};
use crate::memory::{Disjoint, Region};
use crate::simd::{Floats, LANES, MAX_PANELS};

/// The most matrices that share an input.
const MAX_MATRICES: usize = 4;

/// Up to [`TILE`] rows of one slab that have the same adapter.
struct Tile {
    adapter: Adapter,
    /// The slab's first row.
    slab: usize,
    /// The rows' places in [`Adapters::tokens`].
    places: Range<usize>,
}

pub struct Adapters {
    /// The rows that have an adapter, by slab and then by adapter. Each is counted from the start of its slab.
    tokens: Vec<u8>,
    tiles: Vec<Tile>,
    /// Those of the current product that have updates.
    matrices: Vec<Matrix>,
    /// `[matrix][place]`, each of `stride` vectors.
    shrunk: Region<Floats>,
    stride: usize,
}

impl Adapters {
    /// Room for so many rows, unless the model has no adapter.
    pub fn new(cpu: &Cpu, rows: usize) -> Result<Self, Error> {
        let stride = cpu.weights.max_rank().div_ceil(LANES);
        let rows = if stride == 0 { 0 } else { rows };
        Ok(Self {
            tokens: Vec::with_capacity(rows),
            tiles: Vec::with_capacity(rows),
            matrices: Vec::with_capacity(MAX_MATRICES),
            shrunk: Region::new(MAX_MATRICES * rows * stride)?,
            stride,
        })
    }

    /// Sorts these rows into tiles.
    pub fn set(&mut self, batch: &Batch, rows: Rows) {
        const { assert!(SLAB <= u8::MAX as usize) };
        self.tokens.clear();
        self.tiles.clear();
        for slab in slabs(0..batch.count(rows)) {
            let adapter_of =
                |&token: &u8| batch.adapter(batch.row(rows, slab.start + usize::from(token)));
            let mut place = self.tokens.len();
            self.tokens.extend((0..slab.len() as u8).filter(|token| adapter_of(token).is_some()));
            let own = &mut self.tokens[place..];
            own.sort_unstable_by_key(adapter_of);
            for group in own.chunk_by(|a, b| adapter_of(a) == adapter_of(b)) {
                let adapter = adapter_of(&group[0]).expect("the others were left out");
                for tile in group.chunks(tile_size(group.len())) {
                    let places = place..place + tile.len();
                    place = places.end;
                    self.tiles.push(Tile { adapter, slab: slab.start, places });
                }
            }
        }
    }

    /// Begins a product of `x` with these matrices: takes each row through the A of each of its updates.
    pub fn shrink(&mut self, cpu: &Cpu, x: &Activations, all: impl Iterator<Item = Matrix>) {
        let Self { tokens, tiles, matrices, shrunk, stride } = self;
        matrices.clear();
        if tiles.is_empty() {
            return;
        }
        matrices.extend(all.filter(|&matrix| cpu.weights.is_adapted(matrix)));
        let (shrunk, stride) = (Disjoint::new(shrunk), *stride);
        // An item is one panel of one matrix, for one tile.
        cpu.pool.run(tiles.len() * matrices.len() * stride, &|items, _| {
            for item in items {
                let (pair, panel) = (item / stride, item % stride);
                let (tile, index) = (&tiles[pair / matrices.len()], pair % matrices.len());
                let update = cpu.weights.update(matrices[index], tile.adapter);
                let Some(update) = update.filter(|update| panel * LANES < update.rank) else {
                    continue;
                };
                let (mut inputs, mut out) = ([&[][..]; TILE], [[0.0; LANES]; TILE]);
                for (input, &token) in inputs.iter_mut().zip(&tokens[tile.places.clone()]) {
                    *input = x.row(tile.slab + usize::from(token));
                }
                cpu.isa.run(Shrink {
                    dtype: update.a.dtype(),
                    panel: update.a.panel(panel),
                    inputs: &inputs[..tile.places.len()],
                    out: &mut out,
                });
                for (place, values) in tile.places.clone().zip(out) {
                    let at = (index * tokens.len() + place) * stride + panel;
                    // SAFETY: each vector belongs to one item.
                    unsafe { shrunk.slice(at, 1)[0] = values };
                }
            }
        });
    }

    /// Adds the updates to what some `panels` of a matrix gave for the slab that starts at row `slab`.
    #[inline]
    pub fn expand(
        &self,
        cpu: &Cpu,
        matrix: Matrix,
        panels: [usize; MAX_PANELS],
        slab: usize,
        out: &mut [Floats],
    ) {
        let Some(index) = self.matrices.iter().position(|&it| it == matrix) else { return };
        let shrunk = &self.shrunk[index * self.tokens.len() * self.stride..];
        let tiles = &self.tiles[self.tiles.partition_point(|tile| tile.slab < slab)..];
        let terms = tiles.iter().take_while(|tile| tile.slab == slab).filter_map(|tile| {
            let update = cpu.weights.update(matrix, tile.adapter)?;
            Some(Term {
                dtype: update.b.dtype(),
                panels: panels.map(|panel| update.b.panel(panel)),
                scale: update.scale,
                tokens: &self.tokens[tile.places.clone()],
                inputs: shrunk[tile.places.start * self.stride..].as_flattened(),
                stride: self.stride * LANES,
            })
        });
        cpu.isa.run(Expand { terms, out });
    }
}
