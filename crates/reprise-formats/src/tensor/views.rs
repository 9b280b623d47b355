//! Parts and rearrangements of a tensor. All but `mapped` leave the values on disk.

use std::sync::Arc;

use super::Tensor;
use super::storage::{Storage, View};
use crate::file::ModelFile;
use crate::{DType, Error};

impl Tensor {
    /// MXFP4 whose nibbles and exponents lie apart, each at an offset that has been checked against its file.
    pub(crate) fn in_mxfp4_parts(
        name: &str,
        shape: &[usize],
        parts: [(Arc<ModelFile>, u64); 2],
    ) -> Result<Tensor, Error> {
        let [nibbles, exponents] =
            parts.map(|(file, offset)| Storage::File { file, offset }.into());
        Self::new(name, DType::MXFP4, shape, View::new(Storage::Mxfp4 { nibbles, exponents }))
    }

    /// Consecutive parts with these outermost sizes.
    pub(crate) fn split(&self, sizes: &[usize]) -> Result<Vec<Tensor>, Error> {
        self.expect_shape(&self.with_outermost(sizes.iter().sum()))?;
        let mut rest = self.bytes.clone();
        let part = |&size: &usize| {
            let shape = self.with_outermost(size);
            let part = Self::new(&self.name, self.dtype, &shape, rest.clone())?;
            rest.start += part.byte_len;
            Ok(part)
        };
        let mut parts = sizes.iter().map(part).collect::<Result<Vec<_>, Error>>()?;
        self.share_scales(&mut parts, |factors| factors.split(sizes))?;
        Ok(parts)
    }

    /// This matrix is `groups` times parts of these `sizes`. For each of the `wanted` lists of parts, it gives a matrix
    /// with every group's first of them, then every group's second, and so on.
    pub(crate) fn regrouped(
        &self,
        groups: usize,
        sizes: &[usize],
        wanted: &[&[usize]],
    ) -> Result<Vec<Tensor>, Error> {
        let all = self.split(&sizes.repeat(groups))?;
        let join = |kinds: &&[usize]| {
            let parts = kinds.iter().flat_map(|&kind| all[kind..].iter().step_by(sizes.len()));
            Self::joined(&Vec::from_iter(parts.cloned()))
        };
        let mut joined = wanted.iter().map(join).collect::<Result<Vec<_>, _>>()?;
        self.share_scales(&mut joined, |factors| factors.regrouped(groups, sizes, wanted))?;
        Ok(joined)
    }

    /// The rows of one or more `parts`, without their scales, as one matrix.
    pub(crate) fn joined(parts: &[Tensor]) -> Result<Tensor, Error> {
        let (first, mut views, mut rows) = (&parts[0], Vec::new(), 0);
        for part in parts {
            if (part.dtype, part.cols()) != (first.dtype, first.cols()) {
                return Err(part.invalid(format!("its rows are not like those of {first:?}")));
            }
            rows += part.rows();
            views.push((part.bytes.clone(), rows * first.row_bytes()));
        }
        Self::new(
            &first.name,
            first.dtype,
            &[rows, first.cols()],
            View::new(Storage::Joined(views)),
        )
    }

    /// One row of a matrix.
    pub(crate) fn row(&self, index: usize) -> Result<Tensor, Error> {
        let Some(after) = self.rows().checked_sub(index.saturating_add(1)) else {
            return Err(self.invalid(format!("it has no row {index}")));
        };
        let sizes = Vec::from_iter([index, 1, after].into_iter().filter(|&size| size > 0));
        Ok(self.split(&sizes)?.remove(index.min(1)))
    }

    /// The `count` tensors that are stacked in this one.
    pub(crate) fn unstack(&self, count: usize) -> Result<Vec<Tensor>, Error> {
        self.split(&vec![1; count])?.iter().map(|item| item.reshaped(&self.shape[1..])).collect()
    }

    /// The even and the odd runs of `run` outermost items, `size` items in each.
    pub(crate) fn alternate(&self, size: usize, run: usize) -> Result<[Tensor; 2], Error> {
        self.expect_shape(&self.with_outermost(2 * size))?;
        let run_bytes =
            Self::new(&self.name, self.dtype, &self.with_outermost(run), self.bytes.clone())?
                .byte_len;
        let half = |phase| {
            let storage = Storage::Alternate { whole: self.bytes.clone(), run: run_bytes, phase };
            Self::new(&self.name, self.dtype, &self.with_outermost(size), View::new(storage))
        };
        let mut halves = [half(0)?, half(1)?];
        self.share_scales(&mut halves, |factors| Ok(factors.alternate(size, run)?.into()))?;
        Ok(halves)
    }

    /// Only for safetensors' own types, which have no blocks.
    pub(crate) fn transposed(&self) -> Result<Tensor, Error> {
        if self.scales.is_some() {
            return Err(
                self.invalid("it is stored transposed, which is not supported with scales".into())
            );
        }
        let (dtype, rows, cols) = (self.dtype, self.rows(), self.cols());
        let storage = Storage::Transposed { matrix: self.bytes.clone(), dtype, rows, cols };
        Self::new(&self.name, dtype, &[cols, rows], View::new(storage))
    }

    /// With sizes of 1 added or dropped.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Tensor, Error> {
        let matters = |size: &&usize| **size != 1;
        if !self.shape.iter().filter(matters).eq(shape.iter().filter(matters)) {
            self.expect_shape(shape)?;
        }
        if self.scales.is_some() && shape.last() != self.shape.last() {
            self.expect_shape(shape)?;
        }
        let reshaped = Self::new(&self.name, self.dtype, shape, self.bytes.clone())?;
        Ok(reshaped.with_scales(self.scales().cloned().map(|scales| scales.for_shape(shape))))
    }

    /// The same values in the same order, as a matrix with so many rows.
    pub(crate) fn as_matrix(&self, rows: usize) -> Result<Tensor, Error> {
        let values = self.rows() * self.cols();
        if self.shape == [rows, self.cols()] {
            return Ok(self.clone());
        }
        if self.scales.is_some() || !values.is_multiple_of(rows) {
            return Err(self.invalid(format!("the shape {:?} cannot have {rows} rows", self.shape)));
        }
        Self::new(&self.name, self.dtype, &[rows, values / rows], self.bytes.clone())
    }

    /// A vector in memory with one value throughout.
    pub(crate) fn filled(size: usize, value: f32) -> Result<Tensor, Error> {
        Self::from_bytes("a constant", DType::F32, &[size], value.to_le_bytes().repeat(size))
    }

    /// A vector in memory, as F32, with `change` applied to each value.
    pub(crate) fn mapped(&self, size: usize, change: fn(f32) -> f32) -> Result<Tensor, Error> {
        let values = self.expect_shape(&[size])?.to_f32()?;
        let bytes = values.into_iter().flat_map(|value| change(value).to_le_bytes()).collect();
        Self::from_bytes(&self.name, DType::F32, &self.shape, bytes)
    }

    fn with_outermost(&self, size: usize) -> Vec<usize> {
        [&[size], &self.shape[1..]].concat()
    }
}
