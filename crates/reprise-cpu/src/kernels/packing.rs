//! Packs a panel from up to 16 rows as their file stores them. A model's first token waits for this, so the largest
//! types do it with vector instructions.

use std::array::from_fn;

use crate::simd::{Halves, Kernel, LANES, Simd};

/// For any type, with a function that fills one lane of a block.
pub fn by_lanes<B>(file: &[u8], panel: &mut [B], pack: impl Fn(&mut B, usize, &[u8])) {
    let block_bytes = size_of::<B>() / LANES;
    // A few blocks at a time, so that the 16 passes over them stay in the first-level cache.
    let stretch = (4096 / size_of::<B>()).max(1);
    let row_bytes = panel.len() * block_bytes;
    for (index, blocks) in panel.chunks_mut(stretch).enumerate() {
        for (lane, row) in (0..LANES).zip(file.chunks_exact(row_bytes)) {
            let stored = row[index * stretch * block_bytes..].chunks_exact(block_bytes);
            blocks.iter_mut().zip(stored).for_each(|(block, stored)| pack(block, lane, stored));
        }
    }
}

/// Packs 16 rows of 16-bit values, each a multiple of 16 long.
pub struct PackHalves<'a> {
    pub file: &'a [u8],
    pub panel: &'a mut [Halves],
}

impl Kernel for PackHalves<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (stored, squares) =
            (self.file.as_chunks::<32>().0, self.panel.as_chunks_mut::<LANES>().0);
        let rows: [_; LANES] = from_fn(|lane| &stored[lane * squares.len()..][..squares.len()]);
        for (index, columns) in squares.iter_mut().enumerate() {
            let mut values = [&[0; 32]; LANES];
            for lane in 0..LANES {
                values[lane] = &rows[lane][index];
            }
            let pairs = s.transpose(values);
            for pair in 0..8 {
                let words = s.words(pairs[pair]);
                columns[2 * pair] = words.map(|word| word as u16);
                columns[2 * pair + 1] = words.map(|word| (word >> 16) as u16);
            }
        }
    }
}
