//! Products of floating-point weights with f32 inputs. Attention uses the same tile.

use bytemuck::{Pod, Zeroable};

use super::packing::{self, PackHalves};
use super::{PREFETCH_DISTANCE, with_constant, with_panels};
use crate::simd::{Floats, Halves, Isa, Kernel, LANES, MAX_PANELS, Simd};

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

    /// Fills a panel from up to 16 rows.
    fn pack_panel(isa: Isa, file: &[u8], panel: &mut [Self]) {
        let is_whole = file.len() == size_of_val(panel) && panel.len().is_multiple_of(LANES);
        if is_whole && size_of::<Self>() == size_of::<Halves>() {
            isa.run(PackHalves { file, panel: bytemuck::cast_slice_mut(panel) });
        } else {
            packing::by_lanes(file, panel, Self::pack);
        }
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
column!(FP8([u8; LANES]), load_fp8);
column!(I8([i8; LANES]), load_i8);

/// Adds `panels[p][i] * rows[r][i]` to `sums[r][p]` for each `i` in order. For each column it also prefetches `pace`
/// bytes from `ahead`.
#[inline(always)]
pub fn accumulate<S: Simd, C: Column, const P: usize, const R: usize>(
    s: S,
    panels: [&[C]; P],
    rows: [&[f32]; R],
    sums: &mut [[S::F; P]; R],
    ahead: [*const C; P],
    pace: usize,
) {
    let len = panels[0].len();
    for panel in panels {
        assert!(panel.len() == len);
    }
    for row in rows {
        assert!(row.len() >= len);
    }
    for i in 0..len {
        let mut columns = [s.splat(0.0); P];
        for p in 0..P {
            s.prefetch(ahead[p].wrapping_byte_add(i.wrapping_mul(pace)).cast());
            // SAFETY: every panel has `len` columns.
            columns[p] = unsafe { panels[p].get_unchecked(i) }.load(s);
        }
        for r in 0..R {
            // SAFETY: no row is shorter than `len`.
            let input = s.splat(unsafe { *rows[r].get_unchecked(i) });
            for p in 0..P {
                sums[r][p] = s.fma(columns[p], input, sums[r][p]);
            }
        }
    }
}

/// Some panels times some tokens.
pub struct Product<'a, C> {
    /// The first [`Simd::PANELS`] count.
    pub panels: [&'a [C]; MAX_PANELS],
    /// A row for each token, `stride` apart.
    pub inputs: &'a [f32],
    pub stride: usize,
    /// `[token][panel]`.
    pub out: &'a mut [Floats],
}

impl<C: Column> Kernel for Product<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        with_panels!(P of S, self.tiles::<S, P>(s));
    }
}

impl<C: Column> Product<'_, C> {
    #[inline(always)]
    fn tiles<S: Simd, const P: usize>(self, s: S) {
        let out = self.out.as_chunks_mut::<P>().0;
        let (size, len) = (tile_size(out.len()), self.panels[0].len());
        // Only the first tile would wait for memory. So where there are several, each fetches a part of the next panels.
        let tiles = out.len().div_ceil(size);
        let distance = if tiles == 1 { PREFETCH_DISTANCE } else { P * len * size_of::<C>() };
        let pace = size_of::<C>().div_ceil(tiles);
        let (mut panels, mut ahead) = ([self.panels[0]; P], [std::ptr::null(); P]);
        for (tile, out) in out.chunks_mut(size).enumerate() {
            for p in 0..P {
                panels[p] = self.panels[p];
                ahead[p] = panels[p].as_ptr().wrapping_byte_add(distance + tile * len * pace);
            }
            with_constant!(R = out.len(), [1, 2, 3, 4, 5, 6], {
                let mut rows = [self.inputs; R];
                for r in 0..R {
                    rows[r] = &self.inputs[(tile * size + r) * self.stride..];
                }
                let mut sums = [[s.splat(0.0); P]; R];
                accumulate(s, panels, rows, &mut sums, ahead, pace);
                for r in 0..R {
                    for p in 0..P {
                        out[r][p] = s.floats(sums[r][p]);
                    }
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
