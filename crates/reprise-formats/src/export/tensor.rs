//! A tensor as llama.cpp stores it, put together from the model's own as its rows are asked for.

use std::ops::Range;

use crate::tensor_map::layout::{Layout, Permutation};
use crate::{DType, Error, Tensor};

/// The matrices that llama.cpp keeps in F32, as it does every vector and bias.
#[rustfmt::skip]
const EXACT: [&str; 7] = [
    "ffn_gate_inp.weight", "ffn_gate_inp_shexp.weight", "ssm_conv1d.weight", "position_embd.weight",
    "token_types.weight", "shortconv.conv.weight", "ssm_norm.weight",
];

/// A tensor of the file to be written. Any number of threads may read it at once.
pub struct ExportTensor {
    name: String,
    shape: Vec<usize>,
    dtype: DType,
    parts: Vec<Tensor>,
    /// The row after each part's last.
    ends: Vec<usize>,
    permutation: Option<Permutation>,
}

impl ExportTensor {
    pub(super) fn unchanged(tensor: Tensor) -> Self {
        Self {
            name: tensor.name().into(),
            shape: tensor.shape().into(),
            dtype: tensor.dtype(),
            ends: vec![tensor.rows()],
            parts: vec![tensor],
            permutation: None,
        }
    }

    pub(super) fn new(name: String, layout: Layout) -> Result<Self, Error> {
        let Layout { parts, is_stack, mut permutation, shape: written } = layout;
        let first = &parts[0];
        let mut shape = first.shape().to_vec();
        // Vectors can only be stacked, and only matrices joined.
        if shape.len() > 2 || shape.len() == 1 && parts.len() > 1 && !is_stack {
            let problem = format!("the shape {shape:?} is not a matrix");
            return Err(Error::InvalidTensor { name: first.name().into(), problem });
        }
        for part in &parts[1..] {
            let outermost = if is_stack { first } else { part }.shape()[0];
            part.expect_shape(&[&[outermost], &shape[1..]].concat())?;
        }
        if is_stack {
            shape.insert(0, parts.len());
        } else {
            shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
        }
        if let Some(permutation) = &mut permutation {
            permutation.is_of_columns |= shape.len() == 1;
            let expected = match (permutation.is_of_columns, shape.len()) {
                (_, 1) => vec![permutation.len],
                (true, _) => vec![first.rows(), permutation.len],
                (false, _) => vec![permutation.len, first.cols()],
            };
            first.expect_shape(&expected)?;
        }
        // ggml convolves with no kernel in BF16.
        let is_kernel = written.as_ref().is_some_and(|shape| shape.len() == 4);
        let is_exact = shape.len() == 1
            || is_kernel
            || !name.ends_with(".weight")
            || EXACT.iter().any(|suffix| name.ends_with(suffix))
            || parts.iter().any(|part| part.dtype() != first.dtype());
        let dtype = if is_exact { DType::F32 } else { first.dtype() };
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.rows();
            Some(*end)
        });
        Ok(Self {
            name,
            shape: written.unwrap_or(shape),
            dtype,
            ends: ends.collect(),
            parts,
            permutation,
        })
    }

    /// llama.cpp's name, such as `blk.0.attn_q.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The sizes, outermost first. Experts are stacked.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The product of all sizes but the last; a vector is one row.
    pub fn rows(&self) -> usize {
        self.ends[self.ends.len() - 1]
    }

    /// The last size.
    pub fn cols(&self) -> usize {
        self.parts[0].cols()
    }

    /// What it is written as, unless it is quantised.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Fills `out` with exactly these rows, in llama.cpp's order and conventions.
    pub fn read_f32(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), Error> {
        self.read(rows, self.cols(), out, decode)
    }

    /// As [`read_f32`](Self::read_f32), encoded as [`dtype`](Self::dtype).
    pub fn read_bytes(&self, rows: Range<usize>, out: &mut [u8]) -> Result<(), Error> {
        let row_bytes = self.cols() / self.dtype.block_len() * self.dtype.block_bytes();
        self.read(rows, row_bytes, out, |part, rows, out| {
            if part.dtype() == self.dtype {
                return part.read_rows(rows, out);
            }
            let places = out.as_chunks_mut().0;
            let mut values = vec![0.0; places.len()];
            decode(part, rows, &mut values)?;
            places.iter_mut().zip(values).for_each(|(place, value)| *place = value.to_le_bytes());
            Ok(())
        })
    }

    /// Fills rows of `width` items with `read_part`, a run of neighbouring rows at a time.
    fn read<T: Copy>(
        &self,
        rows: Range<usize>,
        width: usize,
        out: &mut [T],
        read_part: impl Fn(&Tensor, Range<usize>, &mut [T]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if rows.start > rows.end || rows.end > self.rows() || out.len() != rows.len() * width {
            let problem =
                format!("cannot read rows {rows:?} of {} into {} places", self.rows(), out.len());
            return Err(Error::InvalidTensor { name: self.name.clone(), problem });
        }
        let source = |row| match &self.permutation {
            Some(permutation) if !permutation.is_of_columns => (permutation.source)(row),
            _ => row,
        };
        let mut row = rows.start;
        while row < rows.end {
            let from = source(row);
            let index = self.ends.partition_point(|&end| end <= from);
            let (part, end) = (&self.parts[index], self.ends[index]);
            let most = (rows.end - row).min(end - from);
            let count = (1..most).find(|i| source(row + i) != from + i).unwrap_or(most);
            let start = from + part.rows() - end;
            let place = &mut out[(row - rows.start) * width..][..count * width];
            read_part(part, start..start + count, place)?;
            row += count;
        }
        if let Some(permutation) =
            self.permutation.as_ref().filter(|permutation| permutation.is_of_columns)
        {
            let size = width / self.cols();
            for row in out.chunks_exact_mut(width) {
                let stored = row.to_vec();
                for (col, value) in row.chunks_exact_mut(size).enumerate() {
                    value.copy_from_slice(&stored[(permutation.source)(col) * size..][..size]);
                }
            }
        }
        Ok(())
    }
}

fn decode(part: &Tensor, rows: Range<usize>, out: &mut [f32]) -> Result<(), Error> {
    let mut bytes = vec![0; rows.len() * part.row_bytes()];
    part.read_rows(rows, &mut bytes)?;
    part.dtype().decode(&bytes, out);
    Ok(())
}
