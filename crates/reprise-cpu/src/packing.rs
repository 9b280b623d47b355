//! Reads a matrix from its file a few panels at a time, and packs those.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use reprise_formats::{Error as FileError, Tensor};

use crate::kernels::blocks::{self, Block};
use crate::kernels::dense::{self, Column};
use crate::simd::{Isa, LANES};

/// Bytes read from a file at a time: few calls, and still in the cache when packed.
const READ_BYTES: usize = 128 << 10;

/// Evaluates `$dense` or `$quantised` with `$packed` as the packed form of `$dtype`.
macro_rules! with_packed {
    ($packed:ident = $dtype:expr, $dense:expr, $quantised:expr) => {
        with_packed!(@ $packed, $dtype, $dense, [F32 F16 BF16 FP8],
            $quantised, [Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K IQ4NL IQ4XS MXFP4 NVFP4
                IQ1S IQ1M IQ2XXS IQ2XS IQ2S IQ3XXS IQ3S TQ1_0 TQ2_0 Q1_0 Q2_0])
    };
    (@ $packed:ident, $dtype:expr, $dense:expr, [$($d:ident)*], $quantised:expr, [$($q:ident)*]) => {
        match $dtype {
            $(reprise_formats::DType::$d => { #[allow(unused)] type $packed = dense::$d; $dense })*
            $(reprise_formats::DType::$q => { type $packed = blocks::$q; $quantised })*
        }
    };
}
pub(crate) use with_packed;

/// Whole panels of a matrix, which are read at once.
pub struct Piece<'a> {
    tensor: &'a Tensor,
    pub rows: Range<usize>,
}

pub fn pieces(tensor: &Tensor) -> impl Iterator<Item = Piece<'_>> {
    let len = (READ_BYTES / (LANES * tensor.row_bytes())).max(1) * LANES;
    (0..tensor.rows())
        .step_by(len)
        .map(move |first| Piece { tensor, rows: first..tensor.rows().min(first + len) })
}

impl Piece<'_> {
    pub fn panel_bytes(&self) -> usize {
        LANES * self.tensor.row_bytes()
    }

    pub fn panels(&self) -> Range<usize> {
        self.rows.start / LANES..self.rows.end.div_ceil(LANES)
    }

    /// Where it lies if its matrix's panels follow each other.
    pub fn packed_bytes(&self) -> Range<usize> {
        self.panels().start * self.panel_bytes()..self.panels().end * self.panel_bytes()
    }

    /// Fills its `panels`, and leaves the file's bytes in `buffer`.
    pub fn pack<'p>(
        &self,
        isa: Isa,
        buffer: &mut Vec<u8>,
        panels: impl Iterator<Item = &'p mut [u8]>,
    ) -> Result<(), FileError> {
        buffer.resize(self.rows.len() * self.tensor.row_bytes(), 0);
        self.tensor.read_sound_rows(self.rows.clone(), buffer)?;
        for (file, panel) in buffer.chunks(self.panel_bytes()).zip(panels) {
            // Memory that held another matrix must not show in the rows that a last panel lacks.
            if file.len() < panel.len() {
                panel.fill(0);
            }
            with_packed!(
                P = self.tensor.dtype(),
                <P as Column>::pack_panel(isa, file, cast_slice_mut(panel)),
                <P as Block>::pack_panel(isa, file, cast_slice_mut(panel))
            );
        }
        Ok(())
    }
}
