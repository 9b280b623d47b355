//! The unit of work: some rows of one tensor.

use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use reprise_formats::DType;
use reprise_formats::export::{ALIGNMENT, ExportTensor};

use crate::Error;
use crate::blocks::{self, LIMIT};

/// Half a megabyte as f32, which stays in a core's cache and takes a few milliseconds.
const VALUES: usize = 1 << 17;

pub(crate) struct Slab<'a> {
    tensor: &'a ExportTensor,
    dtype: DType,
    rows: Range<usize>,
}

impl<'a> Slab<'a> {
    /// The slabs of a tensor that is written as `dtype`.
    pub fn all(tensor: &'a ExportTensor, dtype: DType) -> impl Iterator<Item = Self> {
        let (rows, step) = (tensor.rows(), VALUES.div_ceil(tensor.cols()));
        (0..rows).step_by(step).map(move |at| Self { tensor, dtype, rows: at..rows.min(at + step) })
    }

    fn row_bytes(&self, dtype: DType) -> usize {
        self.tensor.cols() / dtype.block_len() * dtype.block_bytes()
    }

    /// Its bytes in the file, with the padding that follows a tensor's last slab.
    pub fn size(&self) -> usize {
        let alignment = if self.rows.end == self.tensor.rows() { ALIGNMENT } else { 1 };
        let row_bytes = self.row_bytes(self.dtype);
        (self.rows.end * row_bytes).next_multiple_of(alignment) - self.rows.start * row_bytes
    }

    pub fn bytes(self) -> Result<Vec<u8>, Error> {
        let stored = self.tensor.dtype();
        let mut bytes = vec![0; self.rows.len() * self.row_bytes(stored)];
        self.tensor.read_bytes(self.rows.clone(), &mut bytes)?;
        if stored != self.dtype {
            bytes = blocks::encode(self.dtype, &self.values(&bytes, LIMIT)?);
        } else if stored != DType::MXFP4 {
            // Every code of MXFP4 is a number, and decoding gpt-oss's experts would take most of the time.
            self.values(&bytes, f32::MAX)?;
        }
        bytes.resize(self.size(), 0);
        Ok(bytes)
    }

    /// The stored weights, none of which may be larger than `limit`.
    fn values(&self, bytes: &[u8], limit: f32) -> Result<Vec<f32>, Error> {
        let cols = self.tensor.cols();
        let mut values = vec![0.0; self.rows.len() * cols];
        decode(self.tensor.dtype(), bytes, &mut values);
        let fits = |value: &f32| value.abs() <= limit;
        // A loop that never leaves early is vectorised.
        if values.iter().fold(true, |all, value| all & fits(value)) {
            return Ok(values);
        }
        let at = values.iter().take_while(|value| fits(value)).count();
        let (tensor, row, value) =
            (self.tensor.name().into(), self.rows.start + at / cols, values[at]);
        Err(match value.is_finite() {
            true => Error::TooLarge { tensor, row, value },
            false => Error::NotFinite { tensor, row, value },
        })
    }
}

/// For the usual sources, the general decoder would take longer than the encoders.
fn decode(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    let pairs = bytes.as_chunks().0.iter().copied();
    match dtype {
        DType::F16 => pairs.map(f16::from_le_bytes).collect::<Vec<_>>().convert_to_f32_slice(out),
        DType::BF16 => pairs.map(bf16::from_le_bytes).collect::<Vec<_>>().convert_to_f32_slice(out),
        _ => dtype.decode(bytes, out),
    }
}
