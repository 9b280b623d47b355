//! A buffer of f32 rows.

use reprise_backend::Error;

use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{Floats, LANES};

/// Rows that are worth handing to another thread.
pub const ROWS_PER_ITEM: usize = 8;

pub struct Activations {
    data: Region<Floats>,
    width: usize,
    /// Vectors from one row to the next. It is odd, so that rows fall in different cache sets.
    stride: usize,
    rows: usize,
}

impl Activations {
    pub fn new(capacity: usize, width: usize) -> Result<Self, Error> {
        let stride = width.div_ceil(LANES) | 1;
        Ok(Self { data: Region::new(capacity * stride)?, width, stride, rows: 0 })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Everything from a row on.
    pub fn starting_at(&self, row: usize) -> &[Floats] {
        &self.data[row * self.stride..self.rows * self.stride]
    }

    /// A row, padded to whole vectors.
    pub fn lanes(&self, row: usize) -> &[Floats] {
        &self.starting_at(row)[..self.width.div_ceil(LANES)]
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.lanes(row).as_flattened()[..self.width]
    }

    /// Sets the number of rows, and returns them.
    pub fn resize(&mut self, rows: usize) -> &mut [Floats] {
        self.rows = rows;
        &mut self.data[..rows * self.stride]
    }

    /// Sets the number of rows, and calls `work` on each of them, padded to whole vectors.
    pub fn update(&mut self, pool: &Pool, rows: usize, work: impl Fn(usize, &mut [Floats]) + Sync) {
        let (stride, len) = (self.stride, self.width.div_ceil(LANES));
        let data = Disjoint::new(self.resize(rows));
        pool.run(rows.div_ceil(ROWS_PER_ITEM), &|items, _| {
            for row in items.start * ROWS_PER_ITEM..rows.min(items.end * ROWS_PER_ITEM) {
                // SAFETY: each row belongs to one item.
                work(row, unsafe { data.slice(row * stride, len) });
            }
        });
    }

    /// Keeps only these rows, which are in rising order.
    pub fn keep(&mut self, rows: impl ExactSizeIterator<Item = usize>) {
        self.rows = rows.len();
        for (to, from) in rows.enumerate().filter(|(to, from)| to != from) {
            self.data.copy_within(from * self.stride..(from + 1) * self.stride, to * self.stride);
        }
    }
}
