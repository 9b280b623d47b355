//! Resizes as torchvision does a `uint8` tensor: horizontally and then vertically, with rounding to bytes after each.
//!
//! No crate does this as it stands. `image` computes in floating point. `fast_image_resize` has the same arithmetic,
//! but gave other bytes for 88 of 90 random sizes. It agrees if it is called once for each pass, but then the result of
//! the first is whole in memory (350 MiB for 1x60000 to 2048x512), and its Lanczos filter takes the system's sine.

use std::collections::VecDeque;

use crate::weights::{Weights, Window};
use crate::{Filter, Pixels, Size};

/// The rows that the horizontal pass takes at once. They share each weight, which is what lets it be vectorised.
const STRIP: usize = 16;

pub fn resize(picture: &Pixels, to: Size, filter: Filter) -> Vec<u8> {
    let weights = |from, to| (from != to).then(|| Weights::new(from, to, filter));
    let (across, down) =
        (weights(picture.size.width, to.width), weights(picture.size.height, to.height));
    let mut vertical = down.as_ref().map(Vertical::new);
    let mut out = Vec::with_capacity(3 * to.width * to.height);
    for strip in picture.bytes.chunks(STRIP * 3 * picture.size.width) {
        let resized = across.as_ref().map(|weights| horizontal(strip, picture.size.width, weights));
        for row in resized.as_deref().unwrap_or(strip).chunks_exact(3 * to.width) {
            match &mut vertical {
                Some(vertical) => vertical.add(row, &mut out),
                None => out.extend_from_slice(row),
            }
        }
    }
    out
}

/// Resizes up to `STRIP` rows of `width` pixels.
fn horizontal(strip: &[u8], width: usize, weights: &Weights) -> Vec<u8> {
    let rows = strip.as_chunks::<3>().0.chunks_exact(width);
    let height = rows.len();
    let mut columns = vec![[[0; 3]; STRIP]; width];
    for (y, row) in rows.enumerate() {
        columns.iter_mut().zip(row).for_each(|(column, &pixel)| column[y] = pixel);
    }

    let mut resized = vec![[[0; 3]; STRIP]; weights.windows.len()];
    for (out, window) in resized.iter_mut().zip(&weights.windows) {
        let mut sums = [0; 3 * STRIP];
        for (column, &weight) in columns[window.start..].iter().zip(&window.weights) {
            accumulate(&mut sums, column.as_flattened(), weight);
        }
        out.as_flattened_mut()
            .iter_mut()
            .zip(sums)
            .for_each(|(byte, sum)| *byte = weights.byte(sum));
    }

    let mut out = Vec::with_capacity(height * resized.len());
    (0..height).for_each(|y| out.extend(resized.iter().map(|column| column[y])));
    out.into_flattened()
}

/// Adds each row, as it comes, to the output rows whose windows hold it, so that no row has to be kept.
struct Vertical<'a> {
    weights: &'a Weights,
    /// The number of rows added.
    y: usize,
    /// The windows from the first one that is not complete.
    windows: &'a [Window<i16>],
    /// The sums for those of them that have begun.
    sums: VecDeque<Vec<i32>>,
}

impl<'a> Vertical<'a> {
    fn new(weights: &'a Weights) -> Self {
        Self { weights, y: 0, windows: &weights.windows, sums: VecDeque::new() }
    }

    /// Appends to `out` the rows that this one completes.
    fn add(&mut self, row: &[u8], out: &mut Vec<u8>) {
        let begun = self.windows.partition_point(|window| window.start <= self.y);
        self.sums.resize_with(begun, || vec![0; row.len()]);
        for (sums, window) in self.sums.iter_mut().zip(self.windows) {
            accumulate(sums, row, window.weights[self.y - window.start]);
        }
        self.y += 1;

        let complete = self.windows.partition_point(|window| window.end() <= self.y);
        for sums in self.sums.drain(..complete) {
            out.extend(sums.iter().map(|&sum| self.weights.byte(sum)));
        }
        self.windows = &self.windows[complete..];
    }
}

/// The precision rules out an overflow, and a check for one would keep the loop from being vectorised.
fn accumulate(sums: &mut [i32], samples: &[u8], weight: i16) {
    for (sum, &sample) in sums.iter_mut().zip(samples) {
        *sum = sum.wrapping_add(i32::from(sample) * i32::from(weight));
    }
}
