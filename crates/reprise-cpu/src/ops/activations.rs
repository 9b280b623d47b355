//! A buffer of f32 rows.

use reprise_backend::Error;

use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{Floats, LANES};

/// Values that are worth handing to another thread.
const ITEM_VALUES: usize = 4096;

/// Calls `work` on each of `rows`, which have so many values, and shares them out as far as that pays.
pub fn for_each_row(pool: &Pool, rows: usize, width: usize, work: impl Fn(usize) + Sync) {
    let per_item = ITEM_VALUES.div_ceil(width.max(1));
    pool.run(rows.div_ceil(per_item), &|items, _| {
        (items.start * per_item..rows.min(items.end * per_item)).for_each(&work);
    });
}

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
        for_each_row(pool, rows, len * LANES, |row| {
            // SAFETY: each row belongs to one item.
            work(row, unsafe { data.slice(row * stride, len) })
        });
    }

    /// Calls `work` on pieces that cover all the values, so that even a single row of logits is shared out.
    pub fn update_values(&mut self, pool: &Pool, work: impl Fn(&mut [Floats]) + Sync) {
        const PIECE: usize = ITEM_VALUES / LANES;
        let (stride, len, rows) = (self.stride, self.width.div_ceil(LANES), self.rows);
        let (pieces, data) = (len.div_ceil(PIECE), Disjoint::new(self.resize(rows)));
        for_each_row(pool, rows * pieces, len.min(PIECE) * LANES, |piece| {
            let (row, start) = (piece / pieces, piece % pieces * PIECE);
            // SAFETY: each piece belongs to one item.
            work(unsafe { data.slice(row * stride + start, PIECE.min(len - start)) });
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
