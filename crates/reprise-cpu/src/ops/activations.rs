//! A buffer of f32 rows.

use std::ops::Range;

use reprise_backend::Error;

use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::simd::{Floats, LANES};

/// Values that are worth handing to another thread.
pub const ITEM_VALUES: usize = 256;
/// Values, in all, from which on a job is worth starting.
const JOB_VALUES: usize = 2048;

/// Calls `work` on each of `rows`, which have so many values, and shares them out as far as that pays.
pub fn for_each_row(pool: &Pool, rows: usize, width: usize, work: impl Fn(usize) + Sync) {
    for_each_piece(pool, rows, width, width, |row, _| work(row));
}

/// Calls `work` on pieces of `len` values that cover `rows` of `width`, and shares them out as far as that pays.
/// So even a single token has work for several threads.
pub fn for_each_piece(
    pool: &Pool,
    rows: usize,
    width: usize,
    len: usize,
    work: impl Fn(usize, Range<usize>) + Sync,
) {
    if rows * width < JOB_VALUES {
        return (0..rows).for_each(|row| work(row, 0..width));
    }
    // A thread that has several pieces of a row takes them as one.
    let pieces = width.div_ceil(len);
    pool.run(rows * pieces, &|items, _| {
        for (row, own) in cut_into_rows(items, pieces) {
            work(row, own.start * len..width.min(own.end * len));
        }
    });
}

/// Takes `items` as places in a grid whose rows have `len`, and gives each row that they touch, with their columns.
pub fn cut_into_rows(
    items: Range<usize>,
    len: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    (items.start / len..items.end.div_ceil(len)).map(move |row| {
        (row, items.start.saturating_sub(row * len)..len.min(items.end - row * len))
    })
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
        Ok(Self { data: Region::padded(capacity * stride)?, width, stride, rows: 0 })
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

    /// Sets the number of rows, and calls `work` on pieces of them, with each one's row and first column. Rows are
    /// cut only at multiples of `unit`.
    pub fn update_pieces(
        &mut self,
        pool: &Pool,
        rows: usize,
        unit: usize,
        work: impl Fn(usize, usize, &mut [f32]) + Sync,
    ) {
        let (stride, width) = (self.stride * LANES, self.width);
        let data = Disjoint::new(self.resize(rows).as_flattened_mut());
        for_each_piece(pool, rows, width, ITEM_VALUES.next_multiple_of(unit), |row, columns| {
            // SAFETY: each piece belongs to one item.
            work(row, columns.start, unsafe {
                data.slice(row * stride + columns.start, columns.len())
            });
        });
    }

    /// Calls `work` on pieces of whole vectors that cover all the values.
    pub fn update_vectors(&mut self, pool: &Pool, work: impl Fn(&mut [Floats]) + Sync) {
        let (stride, width, rows) = (self.stride, self.width.next_multiple_of(LANES), self.rows);
        let data = Disjoint::new(self.resize(rows));
        for_each_piece(pool, rows, width, ITEM_VALUES, |row, columns| {
            // SAFETY: each piece belongs to one item.
            work(unsafe {
                data.slice(row * stride + columns.start / LANES, columns.len() / LANES)
            });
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
