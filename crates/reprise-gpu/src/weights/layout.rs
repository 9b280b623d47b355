//! How a matrix lies on the device: in panels of 8 rows, whose words alternate so that neighbouring threads read neighbouring
//! bytes. Codes and scales keep their values, and nearly their size.
//!
//! A panel has a factor for each row, and then the rows' blocks, in one of three packings.

use reprise_formats::{DType, IQ4_VALUES, MXFP4_VALUES};

use super::{codebooks, planes};
use crate::kernels::shared::{Format, PANEL_ROWS, RUN, Scaling};

/// The most columns of FP8 that share a stored factor.
const FP8_BLOCK: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// In cells of 16 bytes. A block of FP8 starts with its rows' factors.
    Floats,
    /// See [`planes`].
    Planes,
    /// Word by word as in the file, but with a leading scale moved to the end, which aligns the rest.
    FileBlocks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    block_runs: usize,
}

impl Layout {
    pub fn of(dtype: DType) -> Self {
        let columns = if dtype == DType::FP8 { FP8_BLOCK } else { dtype.block_len() };
        Self { dtype, block_runs: columns.div_ceil(RUN) }
    }

    /// For FP8 with a factor for so many `columns`, which is a power of two and at least a run.
    pub fn of_fp8(columns: usize) -> Self {
        Self { dtype: DType::FP8, block_runs: columns.min(FP8_BLOCK) / RUN }
    }

    pub fn packing(self) -> Packing {
        match self.planes() {
            Some(_) => Packing::Planes,
            None if self.is_float() => Packing::Floats,
            None => Packing::FileBlocks,
        }
    }

    /// Whether it meets inputs that are not rounded.
    pub fn is_float(self) -> bool {
        self.dtype.block_len() == 1
    }

    /// Whether the halves of a run may have different scales.
    pub fn has_halves(self) -> bool {
        use DType::*;
        matches!(self.dtype, Q2K | Q3K | Q6K | NVFP4 | IQ1M | IQ2XS | IQ2S)
    }

    pub fn has_mins(self) -> bool {
        use DType::*;
        matches!(self.dtype, Q4_1 | Q5_1 | Q2K | Q4K | Q5K)
    }

    /// The bits of a code and the form of the scales, if it lies as planes.
    fn planes(self) -> Option<(usize, Scaling)> {
        Some(match self.dtype {
            DType::Q8_0 => (8, Scaling::Half),
            DType::Q4_0 | DType::IQ4NL => (4, Scaling::Half),
            DType::Q4_1 => (4, Scaling::Wide),
            DType::Q5_0 => (5, Scaling::Half),
            DType::Q5_1 => (5, Scaling::Wide),
            DType::Q2K => (2, Scaling::HalvesWithMinima),
            DType::Q3K => (3, Scaling::Halves),
            DType::Q4K => (4, Scaling::Multiples),
            DType::Q5K => (5, Scaling::Multiples),
            DType::Q6K => (6, Scaling::Halves),
            DType::IQ4XS => (4, Scaling::Halves),
            DType::MXFP4 => (4, Scaling::Exponent),
            _ => return None,
        })
    }

    pub fn format(self) -> Format {
        let Self { dtype, block_runs } = self;
        let (bits, scaling) = self.planes().unwrap_or((8 * dtype.block_bytes(), Scaling::Wide));
        let (wide_words, run_words) = match (self.packing(), scaling) {
            (Packing::Floats, _) => {
                (PANEL_ROWS * usize::from(dtype == DType::FP8), PANEL_ROWS * bits)
            }
            (Packing::FileBlocks, _) => (PANEL_ROWS * dtype.block_bytes().div_ceil(4), 0),
            (_, Scaling::Wide) => (PANEL_ROWS, PANEL_ROWS * bits),
            (_, Scaling::Half | Scaling::Exponent) => (0, PANEL_ROWS * bits + PANEL_ROWS / 2),
            _ => (PANEL_ROWS, PANEL_ROWS * bits + PANEL_ROWS / 2),
        };
        let table: [u32; 4] = bytemuck::cast(match dtype {
            DType::IQ4NL | DType::IQ4XS => IQ4_VALUES,
            DType::MXFP4 | DType::NVFP4 => MXFP4_VALUES,
            _ => [0; 16],
        });
        let bias = match dtype {
            DType::Q3K | DType::Q4_0 | DType::Q5_0 | DType::Q6K => 1 << (bits - 1),
            DType::TQ1_0 | DType::TQ2_0 | DType::Q1_0 | DType::Q2_0 => 1,
            DType::IQ1S | DType::IQ1M => codebooks::IQ1_BIAS,
            _ => 0,
        };
        Format {
            table: table.map(|word| word as usize),
            dtype: dtype as usize,
            bits,
            bias,
            scaling,
            codebook: codebooks::address(dtype),
            block_runs,
            block_words: wide_words + block_runs * run_words,
            wide_words,
            run_words,
        }
    }

    pub fn panel_words(self, columns: usize) -> usize {
        PANEL_ROWS + columns.div_ceil(RUN * self.block_runs) * self.format().block_words
    }

    /// Puts a row, as the `file` stores it, in one lane of a panel of zeros. `factor` gives that of a column, which only in
    /// FP8 differs within a row.
    pub fn pack(self, file: &[u8], factor: impl Fn(usize) -> f32, lane: usize, panel: &mut [u32]) {
        let (format, packing, columns) = (self.format(), self.packing(), RUN * self.block_runs);
        let (row_factors, blocks) = panel.split_at_mut(PANEL_ROWS);
        let has_block_factors = self.dtype == DType::FP8;
        row_factors[lane] = if has_block_factors { 1.0 } else { factor(0) }.to_bits();
        let block_bytes = columns / self.dtype.block_len() * self.dtype.block_bytes();
        let pairs = blocks.chunks_exact_mut(format.block_words).zip(file.chunks(block_bytes));
        for (index, (block, file)) in pairs.enumerate() {
            match packing {
                Packing::Planes => planes::pack(self.dtype, format, file, lane, block),
                Packing::FileBlocks => self.pack_file_block(file, lane, block),
                Packing::Floats => {
                    if has_block_factors {
                        block[lane] = factor(index * columns).to_bits();
                    }
                    let cells =
                        bytemuck::cast_slice_mut::<u32, u8>(&mut block[format.wide_words..]);
                    for (cells, bytes) in cells.chunks_mut(16 * PANEL_ROWS).zip(file.chunks(16)) {
                        cells[16 * lane..][..bytes.len()].copy_from_slice(bytes);
                    }
                }
            }
        }
    }

    fn pack_file_block(self, file: &[u8], lane: usize, block: &mut [u32]) {
        let has_leading_scale =
            !matches!(self.dtype, DType::NVFP4 | DType::IQ1M | DType::TQ1_0 | DType::TQ2_0);
        let (scale, rest) = file.split_at(if has_leading_scale { 2 } else { 0 });
        for (word, bytes) in
            block[lane..].iter_mut().step_by(PANEL_ROWS).zip(rest.chunks(4).chain([scale]))
        {
            *word = bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        }
    }
}
