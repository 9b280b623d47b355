//! Products of floating-point weights with f32 inputs. Attention uses the same tile.

use std::mem::MaybeUninit;

use bytemuck::{Pod, Zeroable};

use super::packing::{self, PackHalves};
use super::{PREFETCH_DISTANCE, with_constant, with_panels};
use crate::simd::{Floats, Halves, Isa, Kernel, LANES, MAX_PANELS, Simd};

/// Input rows whose sums stay in registers.
pub const TILE: usize = 6;

/// With AVX-512, converting a column takes an FMA's turn. From so many tiles on, it pays to convert it once for all.
const WIDENED_FROM: usize = 3;
/// Columns that are converted at a time. They stay in the first-level cache.
const STRETCH: usize = 128;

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
    ahead: [*const impl Sized; P],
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
        with_panels!(P of S, self.multiply::<S, P>(s));
    }
}

impl<C: Column> Product<'_, C> {
    #[inline(always)]
    fn multiply<S: Simd, const P: usize>(self, s: S) {
        let (tiles, len) = ((self.out.len() / P).div_ceil(TILE), self.panels[0].len());
        // Only the first tile would wait for memory. So where there are several, each fetches a part of the next panels.
        let distance = if tiles == 1 { PREFETCH_DISTANCE } else { P * len * size_of::<C>() };
        let pace = size_of::<C>().div_ceil(tiles);
        let mut ahead = [std::ptr::null(); P];
        for p in 0..P {
            ahead[p] = self.panels[p].as_ptr().cast::<u8>().wrapping_add(distance);
        }
        if const { P == 1 || size_of::<C>() == size_of::<F32>() } || tiles < WIDENED_FROM {
            return self.tiles(s, false, &mut ahead, pace);
        }
        let mut room = Stretches([[MaybeUninit::uninit(); STRETCH]; P]);
        for first in (0..len).step_by(STRETCH) {
            let mut panels: [&[F32]; MAX_PANELS] = [&[]; MAX_PANELS];
            for (p, room) in room.0.iter_mut().enumerate() {
                panels[p] = widen(s, &self.panels[p][first..], room);
            }
            let inputs = &self.inputs[first..];
            let stretch = Product { panels, inputs, stride: self.stride, out: self.out };
            stretch.tiles(s, first > 0, &mut ahead, pace);
        }
    }

    /// With `resume`, the sums go on from those in `out`. `ahead` moves past what is prefetched.
    #[inline(always)]
    fn tiles<S: Simd, const P: usize>(
        self,
        s: S,
        resume: bool,
        ahead: &mut [*const u8; P],
        pace: usize,
    ) {
        let out = self.out.as_chunks_mut::<P>().0;
        let panels = *self.panels.first_chunk().expect("P is at most MAX_PANELS");
        let size = tile_size(out.len());
        for (tile, out) in out.chunks_mut(size).enumerate() {
            with_constant!(R = out.len(), [1, 2, 3, 4, 5, 6], {
                let (mut rows, mut sums) = ([self.inputs; R], [[s.splat(0.0); P]; R]);
                for r in 0..R {
                    rows[r] = &self.inputs[(tile * size + r) * self.stride..];
                    for p in 0..P {
                        if resume {
                            sums[r][p] = s.load(&out[r][p]);
                        }
                    }
                }
                accumulate(s, panels, rows, &mut sums, *ahead, pace);
                for r in 0..R {
                    for p in 0..P {
                        out[r][p] = s.floats(sums[r][p]);
                    }
                }
            });
            for p in 0..P {
                ahead[p] = ahead[p].wrapping_add(panels[0].len() * pace);
            }
        }
    }
}

/// Room for some columns of each panel as f32. None straddles two cache lines.
#[repr(align(64))]
struct Stretches<const P: usize>([[MaybeUninit<F32>; STRETCH]; P]);

/// The first columns as f32, as many as there is room for.
#[inline(always)]
fn widen<'a, S: Simd>(
    s: S,
    columns: &[impl Column],
    room: &'a mut [MaybeUninit<F32>],
) -> &'a [F32] {
    let len = columns.len().min(room.len());
    for i in 0..len {
        room[i].write(F32(s.floats(columns[i].load(s))));
    }
    // SAFETY: the loop wrote them.
    unsafe { room[..len].assume_init_ref() }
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
