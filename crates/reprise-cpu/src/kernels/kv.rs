//! How one head's K and V lie in a page.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{cast, cast_ref, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::dense::{Column, F32};
use crate::simd::{Floats, Halves, Kernel, LANES, Simd};

/// 8-bit values that share a scale.
pub const BLOCK: usize = 32;

#[derive(Clone, Copy)]
pub enum Side {
    Key,
    Value,
}

/// First K, as a column of 16 positions for each dimension. Then V, as `[16 dimensions][position]` columns.
/// With 8-bit columns, the scales of K's blocks and of V's follow, each as 16 positions of f16.
#[derive(Clone, Copy)]
pub struct Layout<C> {
    pub dim: usize,
    column: PhantomData<C>,
}

impl<C: Column> Layout<C> {
    pub const IS_SCALED: bool = size_of::<C>() == LANES;

    pub fn new(dim: usize) -> Self {
        Self { dim, column: PhantomData }
    }

    #[inline(always)]
    pub fn scales(self, head: &[C], side: Side, block: usize) -> Halves {
        pod_read_unaligned(cast_slice(&head[self.scales_start(side, block)..][..2]))
    }

    #[inline(always)]
    fn scales_start(self, side: Side, block: usize) -> usize {
        let before = side as usize * self.dim.div_ceil(BLOCK) + block;
        self.dim + self.dim.next_multiple_of(LANES) + 2 * before
    }

    /// Copies the positions in some `slots` of one page to those from `slot` on in another.
    pub fn copy(self, from: &[C], slots: Range<usize>, to: &mut [C], slot: usize) {
        let (values, scales, size) =
            (self.dim, self.scales_start(Side::Key, 0), size_of::<C>() / LANES);
        copy_in_each(
            cast_slice(&from[..values]),
            &slots,
            cast_slice_mut(&mut to[..values]),
            slot,
            size,
        );
        let (first, second) =
            (cast_slice(&from[values..scales]), cast_slice_mut(&mut to[values..scales]));
        copy_in_each(first, &slots, second, slot, size_of::<C>());
        if Self::IS_SCALED {
            let scales = scales..self.scales_start(Side::Value, self.dim.div_ceil(BLOCK));
            copy_in_each(
                cast_slice(&from[scales.clone()]),
                &slots,
                cast_slice_mut(&mut to[scales]),
                slot,
                2,
            );
        }
    }

    /// Zeroes the positions from `slot` on.
    pub fn clear_from(self, head: &mut [C], slot: usize) {
        let (coded, scales) = head.split_at_mut(self.scales_start(Side::Key, 0));
        let (keys, values) = coded.split_at_mut(self.dim);
        let kept = slot * size_of::<C>() / LANES;
        keys.iter_mut().for_each(|column| bytemuck::bytes_of_mut(column)[kept..].fill(0));
        values.chunks_mut(LANES).for_each(|columns| columns[slot..].fill(C::zeroed()));
        cast_slice_mut::<C, u8>(scales)
            .chunks_mut(2 * LANES)
            .for_each(|scales| scales[2 * slot..].fill(0));
    }
}

/// Both sides are runs of 16 items of `size` bytes. In each, it copies the items in `slots` to those from `slot` on.
fn copy_in_each(from: &[u8], slots: &Range<usize>, to: &mut [u8], slot: usize, size: usize) {
    let runs = from.chunks_exact(LANES * size).zip(to.chunks_exact_mut(LANES * size));
    let copy = |len: usize, (from, to): (&[u8], &mut [u8])| {
        to[slot * size..][..len].copy_from_slice(&from[slots.start * size..][..len])
    };
    // The usual length for keys is known to the compiler, and so takes one instruction.
    match slots.len() * size {
        8 => runs.for_each(|pair| copy(8, pair)),
        len => runs.for_each(|pair| copy(len, pair)),
    }
}

/// The mean of the values in some `slots` of one head's page.
pub struct MeanValue<'a, C> {
    pub page: &'a [C],
    pub layout: Layout<C>,
    pub slots: Range<usize>,
    pub out: &'a mut [Floats],
}

impl<C: Column> Kernel for MeanValue<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (part, out) in self.out.iter_mut().enumerate() {
            let (mut sum, mut scales) = (s.splat(0.0), [1.0; LANES]);
            if Layout::<C>::IS_SCALED {
                scales = s.floats(s.load_f16(&self.layout.scales(
                    self.page,
                    Side::Value,
                    part * LANES / BLOCK,
                )));
            }
            for slot in self.slots.clone() {
                sum = s.fma(
                    self.page[self.layout.dim + part * LANES + slot].load(s),
                    s.splat(scales[slot]),
                    sum,
                );
            }
            *out = s.floats(s.mul(sum, s.splat(1.0 / self.slots.len() as f32)));
        }
    }
}

/// Writes one position of one head into its page.
pub struct Store<'a, C> {
    pub key: &'a [f32],
    pub value: &'a [f32],
    pub slot: usize,
    pub head: &'a mut [C],
}

impl<C: Column> Kernel for Store<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (layout, size) = (Layout::<C>::new(self.key.len()), size_of::<C>() / LANES);
        for (side, values) in [(Side::Key, self.key), (Side::Value, self.value)] {
            for (block, values) in values.chunks(BLOCK).enumerate() {
                let (rounded, scale) = round::<S, C>(s, values);
                if Layout::<C>::IS_SCALED {
                    let scales = cast_slice_mut(&mut self.head[layout.scales_start(side, block)..]);
                    scales[2 * self.slot..][..2].copy_from_slice(&scale.to_le_bytes());
                }
                if let Side::Key = side {
                    let columns = &mut self.head[block * BLOCK..][..values.len()];
                    for (column, value) in
                        columns.iter_mut().zip(cast_slice(&rounded).chunks_exact(size))
                    {
                        column.pack(self.slot, value);
                    }
                } else {
                    for part in 0..values.len().div_ceil(LANES) {
                        self.head[layout.dim + block * BLOCK + part * LANES + self.slot] =
                            rounded[part];
                    }
                }
            }
        }
    }
}

/// Writes a whole page of one head's keys as f32, from a key for each position.
pub struct StoreKeys<'a> {
    pub keys: [&'a [f32]; LANES],
    pub columns: &'a mut [F32],
}

impl Kernel for StoreKeys<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (whole, rest) = self.columns.as_chunks_mut::<8>();
        for (index, column) in (8 * whole.len()..).zip(rest) {
            *column = F32(self.keys.map(|key| key[index]));
        }
        for (index, columns) in whole.iter_mut().enumerate() {
            let mut rows = [&[0; 32]; LANES];
            for (row, key) in rows.iter_mut().zip(self.keys) {
                *row = cast_ref(&key.as_chunks::<8>().0[index]);
            }
            for (column, words) in columns.iter_mut().zip(s.transpose(rows)) {
                *column = F32(s.floats(s.reinterpret(words)));
            }
        }
    }
}

/// Up to a block of values as columns, and their scale if they need one. What is stored is finite, so that a
/// weight of 0 always adds nothing.
#[inline(always)]
fn round<S: Simd, C: Column>(s: S, values: &[f32]) -> ([C; 2], u16) {
    let padded: [Floats; 2] = cast(values.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0.0; BLOCK];
        padded[..values.len()].copy_from_slice(values);
        padded
    }));
    let bound = half::f16::MAX.to_f32_const();
    let mut finite = [s.splat(0.0); 2];
    for i in 0..2 {
        finite[i] = s.min(s.max(s.load(&padded[i]), s.splat(-bound)), s.splat(bound));
    }
    if !Layout::<C>::IS_SCALED {
        return (cast([s.halves(finite[0]), s.halves(finite[1])]), 0);
    }
    let (codes, scale) = super::inputs::round_to_bytes(s, finite);
    (cast([s.bytes(codes[0]), s.bytes(codes[1])]), s.halves(s.splat(scale))[0])
}
