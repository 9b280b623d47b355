//! Factors that are stored beside a matrix, as FP8 and NVFP4 have them.

use super::Tensor;
use super::storage::{Storage, View};
use crate::{DType, Error};

/// What a matrix's stored values are multiplied by.
#[derive(Clone)]
pub struct Scales {
    /// So many neighbouring values of a row share a factor. Only FP8 has fewer than a whole row.
    pub columns: usize,
    /// It has a row for each of the matrix's, so that any part of the matrix has the same part of this.
    pub(super) factors: Tensor,
}

impl Scales {
    /// The factors, row by row.
    pub fn read(&self) -> Result<Vec<f32>, Error> {
        self.factors.to_f32()
    }

    /// For the same rows, in a matrix or a stack of another shape.
    pub(super) fn for_shape(mut self, shape: &[usize]) -> Self {
        self.factors.shape = [&shape[..shape.len() - 1], &[self.factors.cols()]].concat();
        self
    }
}

impl Tensor {
    /// The factors for what [`Self::read_rows`] gives, if it has any.
    pub fn scales(&self) -> Option<&Scales> {
        self.scales.as_deref()
    }

    /// Adds `stored` factors: one, one for each matrix of a stack, or a grid whose cells are powers of two.
    pub fn scaled(self, stored: &Tensor) -> Result<Self, Error> {
        let (rows, cols) = (self.rows(), self.cols());
        let cell = |size: usize, count: usize| {
            let cell = if count == 1 { size } else { size.div_ceil(count).next_power_of_two() };
            (size.div_ceil(cell) == count).then_some(cell)
        };
        let cells = match (&self.shape[..], stored.shape()) {
            _ if stored.dtype.is_quantised() || self.shape.len() < 2 => None,
            _ if stored.rows() * stored.cols() == 1 => Some((rows, cols)),
            (&[count, each, _], &[given] | &[given, 1, 1]) if given == count => Some((each, cols)),
            (&[_, _], &[given]) if given == rows => Some((1, cols)),
            (&[_, _], &[down, across] | &[down, 1, across, 1]) => {
                cell(rows, down).zip(cell(cols, across))
            }
            // No cell may reach from one matrix of a stack into the next.
            (&[count, each, _], &[given, down, across]) if given == count => {
                cell(each, down).filter(|cell| each % cell == 0).zip(cell(cols, across))
            }
            _ => None,
        };
        let is_whole_row = |columns| columns == cols || self.dtype == DType::FP8;
        let Some((times, columns)) = cells.filter(|&(_, columns)| is_whole_row(columns)) else {
            return Err(self.invalid(format!("{stored:?} cannot be the scales of {self:?}")));
        };
        let groups = cols.div_ceil(columns);
        let row_bytes = groups * stored.dtype.block_bytes();
        let repeated =
            View::new(Storage::Repeated { rows: stored.bytes.clone(), row_bytes, times });
        let shape = [&self.shape[..self.shape.len() - 1], &[groups]].concat();
        let factors = Self::new(&stored.name, stored.dtype, &shape, repeated)?;
        Ok(self.with_scales(Some(Scales { columns, factors })))
    }

    pub(super) fn with_scales(self, scales: Option<Scales>) -> Self {
        Self { scales: scales.map(Box::new), ..self }
    }

    /// Gives `parts`, which `cut` has made of this tensor, the same parts of its scales.
    pub(super) fn share_scales(
        &self,
        parts: &mut [Tensor],
        cut: impl FnOnce(&Tensor) -> Result<Vec<Tensor>, Error>,
    ) -> Result<(), Error> {
        if let Some(Scales { columns, factors }) = self.scales() {
            for (part, factors) in parts.iter_mut().zip(cut(factors)?) {
                part.scales = Some(Box::new(Scales { columns: *columns, factors }));
            }
        }
        Ok(())
    }
}
