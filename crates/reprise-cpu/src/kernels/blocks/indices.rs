//! A codebook index for each lane, without a bit to spare.
//!
//! On most CPUs each entry takes a load of its own, so the indices lie where integer registers can take them apart.

use bytemuck::{Pod, Zeroable};

use crate::simd::{LANES, Simd};

/// Two strings of eight indices, each of 8 to 11 `BITS`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Indices<const BITS: usize>([[u8; BITS]; 2]);

impl<const BITS: usize> Indices<BITS> {
    /// Sets one lane of each of `all`, which must be zero so far.
    #[inline(always)]
    pub fn pack<const N: usize>(all: &mut [Self; N], lane: usize, index: impl Fn(usize) -> u32) {
        let (start, shift) = Self::place(lane % 8);
        for (i, indices) in all.iter_mut().enumerate() {
            let bytes = &mut indices.0[lane / 8];
            let bits = Self::read(bytes, start) | u64::from(index(i)) << shift;
            bytes[start..start + 8].copy_from_slice(&bits.to_le_bytes());
        }
    }

    #[inline(always)]
    pub fn gather<S: Simd, const N: usize>(&self, s: S, table: &'static [u32; N]) -> S::I {
        const { assert!(N == 1 << BITS) };
        if let Some(entries) = s.gather_at_once(table, &self.0) {
            return entries;
        }
        let mut indices = [0; LANES];
        for lane in 0..LANES {
            let (start, shift) = Self::place(lane % 8);
            indices[lane] = (Self::read(&self.0[lane / 8], start) >> shift) as usize;
        }
        s.gather(table, indices)
    }

    /// The first of eight bytes that hold an index, and its place in them.
    #[inline(always)]
    fn place(index: usize) -> (usize, usize) {
        let start = if index < 4 { 0 } else { BITS - 8 };
        (start, index * BITS - 8 * start)
    }

    #[inline(always)]
    fn read(bytes: &[u8; BITS], start: usize) -> u64 {
        u64::from_le_bytes(*bytes[start..].first_chunk().expect("eight bytes are left"))
    }
}
