//! How a matrix lies on the device: in panels of 8 rows, whose words alternate so that neighbouring threads
//! read neighbouring bytes. Codes and scales keep their values, and nearly their size.
//!
//! A panel is a row of blocks. A quantised block starts with a word for each row, if its type has *wide* scales.
//! Each of its runs of 32 values then has, for the 8 rows, the planes that make up its bits (bytes, or nibbles,
//! pairs and single bits) and 16 bits of *narrow* scales. shaders/quantised.wgsl reads them.

use std::array::from_fn;

use reprise_formats::{DType, IQ4_VALUES, MXFP4_VALUES};

pub const PANEL_ROWS: usize = 8;
pub const RUN: usize = 32;

/// What the scales of a run are made from. The shader knows these by number.
#[derive(Clone, Copy, PartialEq)]
enum Scaling {
    /// The wide word is the scale and the minimum.
    Wide,
    Half,
    Exponent,
    /// The narrow bytes multiply the wide scale and minimum.
    Multiples,
    /// They are signed, and multiply the wide scale for each half of the run.
    Halves,
    /// Their nibbles do so for scale and minimum.
    HalvesWithMinima,
}

#[derive(Clone, Copy)]
pub struct Layout {
    dtype: DType,
    bits: usize,
    bias: i32,
    scaling: Scaling,
}

impl Layout {
    /// For a type that [`Self::find`] has found.
    pub fn of(dtype: DType) -> Self {
        Self::find(dtype).expect("other types are refused when they are loaded")
    }

    pub fn find(dtype: DType) -> Option<Self> {
        let (bits, bias, scaling) = match dtype {
            DType::F32 => (32, 0, Scaling::Wide),
            DType::F16 | DType::BF16 => (16, 0, Scaling::Wide),
            DType::Q8_0 => (8, 0, Scaling::Half),
            DType::Q4_0 => (4, 8, Scaling::Half),
            DType::Q4_1 => (4, 0, Scaling::Wide),
            DType::Q5_0 => (5, 16, Scaling::Half),
            DType::Q5_1 => (5, 0, Scaling::Wide),
            DType::Q2K => (2, 0, Scaling::HalvesWithMinima),
            DType::Q3K => (3, 4, Scaling::Halves),
            DType::Q4K => (4, 0, Scaling::Multiples),
            DType::Q5K => (5, 0, Scaling::Multiples),
            DType::Q6K => (6, 32, Scaling::Halves),
            DType::IQ4NL => (4, 0, Scaling::Half),
            DType::IQ4XS => (4, 0, Scaling::Halves),
            DType::MXFP4 => (4, 0, Scaling::Exponent),
            _ => return None,
        };
        Some(Self { dtype, bits, bias, scaling })
    }

    pub fn is_dense(self) -> bool {
        self.bits > 8
    }

    fn block_runs(self) -> usize {
        self.dtype.block_len().div_ceil(RUN)
    }

    fn wide_words(self) -> usize {
        let has_wide =
            !self.is_dense() && !matches!(self.scaling, Scaling::Half | Scaling::Exponent);
        PANEL_ROWS * usize::from(has_wide)
    }

    fn run_words(self) -> usize {
        PANEL_ROWS * self.bits + if self.scaling == Scaling::Wide { 0 } else { PANEL_ROWS / 2 }
    }

    fn block_words(self) -> usize {
        self.wide_words() + self.block_runs() * self.run_words()
    }

    pub fn panel_words(self, runs: usize) -> usize {
        runs / self.block_runs() * self.block_words()
    }

    /// For the shaders.
    pub fn constants(self) -> String {
        let table: [u32; 4] = bytemuck::cast(match self.dtype {
            DType::IQ4NL | DType::IQ4XS => IQ4_VALUES,
            DType::MXFP4 => MXFP4_VALUES,
            _ => [0; 16],
        });
        let sizes = [
            ("BITS", self.bits),
            ("SCALING", self.scaling as usize),
            ("BLOCK_RUNS", self.block_runs()),
            ("BLOCK_WORDS", self.block_words()),
            ("WIDE_WORDS", self.wide_words()),
            ("RUN_WORDS", self.run_words()),
        ];
        let [a, b, c, d] = table;
        sizes.map(|(name, size)| format!("const {name} = {size}u;\n")).concat()
            + &format!("const TABLE = vec4({a}u, {b}u, {c}u, {d}u);\n")
            + &format!("const BIAS = {}i;\n", self.bias)
            + &format!("const IS_BRAIN = {};\n", self.dtype == DType::BF16)
    }

    /// Puts a row, as the file stores it, in one lane of a panel of zeros.
    pub fn pack(self, file: &[u8], lane: usize, panel: &mut [u32]) {
        if self.is_dense() {
            let cells = bytemuck::cast_slice_mut::<u32, u8>(panel).chunks_mut(16 * PANEL_ROWS);
            for (cells, bytes) in cells.zip(file.chunks(16)) {
                cells[16 * lane..][..bytes.len()].copy_from_slice(bytes);
            }
            return;
        }
        let blocks = panel.chunks_exact_mut(self.block_words());
        for (block, file) in blocks.zip(file.chunks_exact(self.dtype.block_bytes())) {
            let (wide, runs) = block.split_at_mut(self.wide_words());
            wide.get_mut(lane).into_iter().for_each(|wide| *wide = self.wide(file));
            for (run, planes) in runs.chunks_exact_mut(self.run_words()).enumerate() {
                let (codes, narrow) = planes.split_at_mut(PANEL_ROWS * self.bits);
                self.spread(self.codes(file, run), lane, codes);
                if let Some(pair) = narrow.get_mut(lane / 2) {
                    *pair |=
                        u32::from(u16::from_le_bytes(self.narrow(file, run))) << (lane % 2 * 16);
                }
            }
        }
    }

    fn spread(self, quads: Quads, lane: usize, mut planes: &mut [u32]) {
        let mut put = |words: &[u32]| {
            let plane = planes.split_off_mut(..PANEL_ROWS * words.len()).expect("a plane fits");
            plane[lane * words.len()..][..words.len()].copy_from_slice(words);
        };
        if self.bits == 8 {
            quads.chunks(4).for_each(&mut put);
        }
        if self.bits & 4 != 0 {
            put(&from_fn::<_, 4, _>(|i| field(quads[i], 0, 4) | field(quads[i + 4], 0, 4) << 4));
        }
        if self.bits & 2 != 0 {
            let pairs = |first: usize| {
                (0..4).map(|i| field(quads[first + i], self.bits & 4, 2) << (2 * i)).sum()
            };
            put(&[pairs(0), pairs(4)]);
        }
        if self.bits & 1 != 0 {
            put(&[(0..8).map(|i| field(quads[i], self.bits & 6, 1) << i).sum()]);
        }
    }

    /// A run's codes, in order.
    fn codes(self, file: &[u8], run: usize) -> Quads {
        let bits = |at: usize, from, width| from_fn(|i| field(word(file, at + 4 * i), from, width));
        let nibbles = |at: usize| from_fn(|i| field(word(file, at + i % 4 * 4), i / 4 * 4, 4));
        let join = |low: Quads, high: Quads, to: usize| from_fn(|i| low[i] | high[i] << to);
        // The product moves a nibble's four bits to the bottoms of four bytes.
        let fifth_bits =
            |at| from_fn(|i| field((word(file, at) >> (4 * i) & 15) * 0x0020_4081, 0, 1));
        let pairs = |at: usize| bits(at + run / 4 * 32, run % 4 * 2, 2);
        match self.dtype {
            DType::Q4_0 | DType::IQ4NL => nibbles(2),
            DType::Q4_1 => nibbles(4),
            DType::Q5_0 => join(nibbles(6), fifth_bits(2), 4),
            DType::Q5_1 => join(nibbles(8), fifth_bits(4), 4),
            DType::MXFP4 => nibbles(1),
            DType::IQ4XS => nibbles(8 + 16 * run),
            DType::Q2K => pairs(16),
            DType::Q3K => join(pairs(32), bits(0, run, 1), 2),
            DType::Q4K => bits(16 + run / 2 * 32, run % 2 * 4, 4),
            DType::Q5K => join(bits(48 + run / 2 * 32, run % 2 * 4, 4), bits(16, run, 1), 4),
            DType::Q6K => {
                join(bits(run / 4 * 64 + run % 2 * 32, run % 4 / 2 * 4, 4), pairs(128), 4)
            }
            DType::Q8_0 => bits(2, 0, 8),
            dtype => unreachable!("{dtype} has no layout of codes"),
        }
    }

    fn wide(self, file: &[u8]) -> u32 {
        match self.dtype {
            DType::Q2K => word(file, 80),
            DType::Q3K | DType::Q6K => word(file, file.len() - 4) >> 16,
            DType::IQ4XS => word(file, 0) & 0xffff,
            _ => word(file, 0),
        }
    }

    fn narrow(self, file: &[u8], run: usize) -> [u8; 2] {
        let six_bits = |low: u8, high: u8| (low & 15 | (high & 3) << 4).wrapping_sub(32);
        from_fn(|half| {
            let i = 2 * run + half;
            match self.dtype {
                DType::Q2K => file[i],
                DType::Q3K => {
                    six_bits(file[96 + i % 8] >> (i / 8 * 4), file[104 + i % 4] >> (i / 4 * 2))
                }
                DType::Q4K | DType::Q5K if run < 4 => file[4 + 4 * half + run] & 63,
                DType::Q4K | DType::Q5K => {
                    file[8 + run] >> (4 * half) & 15 | file[4 * half + run] >> 6 << 4
                }
                DType::Q6K => file[192 + i],
                DType::IQ4XS => {
                    six_bits(file[4 + run / 2] >> (run % 2 * 4), file[2 + run / 4] >> (run % 4 * 2))
                }
                _ => file[half],
            }
        })
    }
}

/// 32 codes, a byte each.
type Quads = [u32; 8];

#[inline]
fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().expect("a block is whole"))
}

/// `width` bits of each byte, from bit `from`.
#[inline]
fn field(word: u32, from: usize, width: usize) -> u32 {
    (word >> from) & (((1 << width) - 1) * 0x0101_0101)
}
