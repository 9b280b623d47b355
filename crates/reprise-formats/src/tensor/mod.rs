//! A tensor that stays on disk until its rows are asked for.

mod origin;
mod scales;
mod storage;
mod views;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use origin::Origin;
pub use scales::Scales;
use storage::{Storage, View};

use crate::file::ModelFile;
use crate::{DType, Error};

/// A stored tensor. Clones share the open file, and may read from different threads at once.
#[derive(Clone)]
pub struct Tensor {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    byte_len: usize,
    bytes: View,
    interleaving: Option<Interleaving>,
    scales: Option<Box<Scales>>,
}

/// GGUF stores the two rows that RoPE rotates together next to each other; transformers, `pairs` rows apart.
#[derive(Clone, Copy)]
pub(crate) struct Interleaving {
    pub head_dim: usize,
    pub pairs: usize,
}

impl Interleaving {
    fn stored_row(self, row: usize) -> usize {
        match row % self.head_dim {
            i if i < 2 * self.pairs => row - i + i % self.pairs * 2 + i / self.pairs,
            _ => row,
        }
    }

    /// The inverse of `stored_row`.
    pub fn plain_row(self, row: usize) -> usize {
        match row % self.head_dim {
            i if i < 2 * self.pairs => row - i + i % 2 * self.pairs + i / 2,
            _ => row,
        }
    }

    /// Puts one head's rows in order, in place.
    fn undo(self, head: &mut [u8], row_bytes: usize) {
        for row in 0..self.head_dim {
            // A row wanted from an earlier place has been swapped onwards along its cycle.
            let mut from = self.stored_row(row);
            while from < row {
                from = self.stored_row(from);
            }
            if from != row {
                let (front, back) = head.split_at_mut(from * row_bytes);
                front[row * row_bytes..][..row_bytes].swap_with_slice(&mut back[..row_bytes]);
            }
        }
    }
}

impl Tensor {
    /// A tensor held in memory.
    pub fn from_bytes(
        name: &str,
        dtype: DType,
        shape: &[usize],
        bytes: Vec<u8>,
    ) -> Result<Tensor, Error> {
        let given = bytes.len();
        let tensor = Self::new(name, dtype, shape, View::new(Storage::Memory(bytes)))?;
        if given != tensor.byte_len {
            return Err(tensor.invalid(format!(
                "{shape:?} in {dtype} takes {} bytes, not {given}",
                tensor.byte_len
            )));
        }
        Ok(tensor)
    }

    pub(crate) fn in_file(
        name: &str,
        dtype: DType,
        shape: &[usize],
        file: &Arc<ModelFile>,
        offset: u64,
    ) -> Result<Tensor, Error> {
        let tensor =
            Self::new(name, dtype, shape, View::new(Storage::File { file: file.clone(), offset }))
                .map_err(|error| Error::malformed(&file.path, error))?;
        file.check_range(offset, tensor.byte_len as u64)?;
        Ok(tensor)
    }

    fn new(name: &str, dtype: DType, shape: &[usize], bytes: View) -> Result<Tensor, Error> {
        let values = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size));
        let whole_blocks = shape.last().is_some_and(|cols| cols.is_multiple_of(dtype.block_len()));
        let byte_len = values
            .filter(|&values| values > 0 && whole_blocks)
            .and_then(|values| (values / dtype.block_len()).checked_mul(dtype.block_bytes()))
            .ok_or_else(|| Error::InvalidTensor {
                name: name.into(),
                problem: format!("the shape {shape:?} cannot be stored as {dtype}"),
            })?;
        Ok(Self {
            name: name.into(),
            dtype,
            shape: shape.into(),
            byte_len,
            bytes,
            interleaving: None,
            scales: None,
        })
    }

    pub(crate) fn renamed(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub(crate) fn interleaved(self, interleaving: Interleaving) -> Result<Self, Error> {
        if !self.shape[0].is_multiple_of(interleaving.head_dim) || self.shape.len() > 2 {
            let problem = format!(
                "the shape {:?} is not whole heads of {}",
                self.shape, interleaving.head_dim
            );
            return Err(self.invalid(problem));
        }
        if self.shape.len() == 1 && self.dtype.block_len() > 1 {
            return Err(self.invalid(format!(
                "a query or key bias cannot be {}; convert the model again",
                self.dtype
            )));
        }
        Ok(Self { interleaving: Some(interleaving), ..self })
    }

    /// The normalised name, such as `layers.0.attn.q.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The stored number type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The sizes, outermost first. There is at least one, and none is zero.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The product of all sizes but the last; a vector is one row.
    pub fn rows(&self) -> usize {
        self.byte_len / self.row_bytes()
    }

    /// The last size.
    pub fn cols(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// Bytes in one row.
    pub fn row_bytes(&self) -> usize {
        self.cols() / self.dtype.block_len() * self.dtype.block_bytes()
    }

    /// Bytes in all rows.
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Fills `out` with exactly these rows, in the stored type and in transformers' order.
    ///
    /// Most tensors take one read and allocate nothing. Rows that are stored between another tensor's, and MXFP4 from
    /// safetensors, take a few reads and a buffer. A part of a head of a GGUF query or key matrix takes a read per row.
    /// Unquantised gpt-oss experts, which are stored transposed, take reads for each column: ask for many rows at once.
    pub fn read_rows(&self, rows: Range<usize>, out: &mut [u8]) -> Result<(), Error> {
        let row_bytes = self.row_bytes();
        if rows.start > rows.end || rows.end > self.rows() || out.len() != rows.len() * row_bytes {
            let problem =
                format!("cannot read rows {rows:?} of {} into {} bytes", self.rows(), out.len());
            return Err(self.invalid(problem));
        }
        match self.interleaving {
            Some(order) if self.shape.len() == 2 => {
                self.read_interleaved(order, rows, row_bytes, out)
            }
            // A bias has one value where its matrix has a row.
            Some(order) if !rows.is_empty() => {
                self.read_interleaved(order, 0..self.cols(), self.dtype.block_bytes(), out)
            }
            _ => self.bytes.read_at(rows.start * row_bytes, out),
        }
    }

    fn read_interleaved(
        &self,
        order: Interleaving,
        rows: Range<usize>,
        row_bytes: usize,
        out: &mut [u8],
    ) -> Result<(), Error> {
        let start = rows.start.next_multiple_of(order.head_dim).min(rows.end);
        let end = (rows.end - rows.end % order.head_dim).max(start);
        let place = |part: Range<usize>| {
            (part.start - rows.start) * row_bytes..(part.end - rows.start) * row_bytes
        };

        let whole_heads = &mut out[place(start..end)];
        self.bytes.read_at(start * row_bytes, whole_heads)?;
        for head in whole_heads.chunks_exact_mut(order.head_dim * row_bytes) {
            order.undo(head, row_bytes);
        }
        for row in (rows.start..start).chain(end..rows.end) {
            self.bytes.read_at(order.stored_row(row) * row_bytes, &mut out[place(row..row + 1)])?;
        }
        Ok(())
    }

    /// Like [`Self::read_rows`], for kernels. They would take FP8's NaN for a number, and an MXFP4 scale above 2^104
    /// overflows in some of them only, so those are refused.
    pub fn read_sound_rows(&self, rows: Range<usize>, out: &mut [u8]) -> Result<(), Error> {
        self.read_rows(rows, out)?;
        let flaw = match self.dtype {
            // A loop that never leaves early is vectorised.
            DType::FP8 if out.iter().fold(false, |any, byte| any | (byte & 0x7f == 0x7f)) => {
                "a NaN"
            }
            DType::MXFP4 if out.chunks(DType::MXFP4.block_bytes()).any(|block| block[0] > 232) => {
                "a scale above 10^31"
            }
            _ => return Ok(()),
        };
        Err(self.invalid(format!("it holds {flaw}; download or convert the model again")))
    }

    /// Every value, decoded and scaled.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        let mut bytes = vec![0; self.byte_len];
        self.read_rows(0..self.rows(), &mut bytes)?;
        let mut values = vec![0.0; self.rows() * self.cols()];
        self.dtype.decode(&bytes, &mut values);
        if let Some(scales) = self.scales() {
            let groups =
                values.chunks_mut(self.cols()).flat_map(|row| row.chunks_mut(scales.columns));
            for (group, scale) in groups.zip(scales.read()?) {
                group.iter_mut().for_each(|value| *value *= scale);
            }
        }
        Ok(values)
    }

    /// One row of a matrix, decoded and scaled.
    pub fn row_to_f32(&self, row: usize) -> Result<Vec<f32>, Error> {
        self.row(row)?.to_f32()
    }

    /// Whether both tensors store the same bytes in the same layout.
    pub(crate) fn is_copy_of(&self, other: &Tensor) -> Result<bool, Error> {
        const CHUNK: usize = 1 << 16;
        let is_scaled = self.scales.is_some() || other.scales.is_some();
        if is_scaled || (self.dtype, &self.shape) != (other.dtype, &other.shape) {
            return Ok(false);
        }
        let (mut ours, mut theirs) = (vec![0; CHUNK], vec![0; CHUNK]);
        for start in (0..self.byte_len).step_by(CHUNK) {
            let len = CHUNK.min(self.byte_len - start);
            self.bytes.read_at(start, &mut ours[..len])?;
            other.bytes.read_at(start, &mut theirs[..len])?;
            if ours != theirs {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn expect_shape(&self, shape: &[usize]) -> Result<&Self, Error> {
        if self.shape != shape {
            return Err(Error::WrongShape {
                name: self.name.clone(),
                expected: shape.into(),
                actual: self.shape.clone(),
            });
        }
        Ok(self)
    }

    pub(crate) fn invalid(&self, problem: String) -> Error {
        Error::InvalidTensor { name: self.name.clone(), problem }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.dtype, self.shape)
    }
}
