//! Products of floating-point weights with f32 inputs. Attention uses the same tile.

use bytemuck::{Pod, Zeroable};

use super::{PREFETCH_DISTANCE, with_constant};
use crate::simd::{Floats, Halves, Kernel, LANES, Simd};

/// Input rows whose sums stay in registers.
pub const TILE: usize = 6;

/// Cuts `rows` into tiles evenly, since a tile of one or two rows waits on its own sums.
pub fn tile_size(rows: usize) -> usize {
    rows.div_ceil(rows.div_ceil(TILE))
}

/// Sixteen numbers in memory: one column of a panel.
pub trait Column: Pod {
    fn load<S: Simd>(&self, s: S) -> S::F;

    /// Fills one lane from a little-endian value.
    #[inline(always)]
    fn pack(&mut self, lane: usize, value: &[u8]) {
        let size = size_of::<Self>() / LANES;
        bytemuck::bytes_of_mut(self)[lane * size..][..size].copy_from_slice(value);
    }
}

macro_rules! column {
    ($name:ident($lanes:ty), $load:ident) => {
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub $lanes);

        impl Column for $name {
            #[inline(always)]
            fn load<S: Simd>(&self, s: S) -> S::F {
                s.$load(&self.0)
            }
        }
    };
}

column!(F32(Floats), load);
column!(F16(Halves), load_f16);
column!(BF16(Halves), load_bf16);
column!(I8([i8; LANES]), load_i8);

/// Adds `columns[i] * rows[r][i]` to `sums[r]` for each `i` in order, and prefetches as much from `ahead`.
#[inline(always)]
pub fn accumulate<S: Simd, C: Column, const R: usize>(
    s: S,
    columns: &[C],
    rows: [&[f32]; R],
    sums: &mut [S::F; R],
    ahead: *const C,
) {
    for row in rows {
        assert!(row.len() >= columns.len());
    }
    for (i, column) in columns.iter().enumerate() {
        s.prefetch(ahead.wrapping_add(i).cast());
        let column = column.load(s);
        for r in 0..R {
            // SAFETY: the index is below `columns.len()`, and no row is shorter.
            sums[r] = s.fma(column, s.splat(unsafe { *rows[r].get_unchecked(i) }), sums[r]);
        }
    }
}

/// One panel times some tokens.
pub struct Product<'a, C> {
    pub panel: &'a [C],
    /// A row for each token, `stride` apart.
    pub inputs: &'a [f32],
    pub stride: usize,
    /// One per token.
    pub out: &'a mut [Floats],
}

impl<C: Column> Kernel for Product<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let ahead = self.panel.as_ptr().wrapping_byte_add(PREFETCH_DISTANCE);
        let size = tile_size(self.out.len());
        for (tile, out) in self.out.chunks_mut(size).enumerate() {
            with_constant!(R = out.len(), [1, 2, 3, 4, 5, 6], {
                let mut rows = [self.inputs; R];
                for r in 0..R {
                    rows[r] = &self.inputs[(tile * size + r) * self.stride..];
                }
                let mut sums = [s.splat(0.0); R];
                accumulate(s, self.panel, rows, &mut sums, ahead);
                for r in 0..R {
                    out[r] = s.floats(sums[r]);
                }
            });
        }
    }
}

/// Decodes one row of a panel.
pub struct DecodeRow<'a, C> {
    pub panel: &'a [C],
    pub lane: usize,
    pub out: &'a mut [f32],
}

impl<C: Column> Kernel for DecodeRow<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (out, column) in self.out.iter_mut().zip(self.panel) {
            *out = s.floats(column.load(s))[self.lane];
        }
    }
}
