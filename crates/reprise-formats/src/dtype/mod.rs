//! The number types that tensors are stored in, and their block layouts.

pub mod codebooks;
mod values;

use std::fmt;

/// How a tensor's values are stored. Layouts are ggml's, little-endian; `d`, `m` and `dmin` are f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an f32.
    BF16,
    /// `d`, 32 signed bytes: `d * q`.
    Q8_0,
    /// `d`, 16 bytes whose low nibbles are values 0..16 and whose high nibbles are 16..32: `d * (q - 8)`.
    Q4_0,
    /// `d`, `m`, 16 bytes of nibbles: `d * q + m`.
    Q4_1,
    /// `d`, 32 fifth bits, 16 bytes of nibbles: `d * (q - 16)`.
    Q5_0,
    /// `d`, `m`, 32 fifth bits, 16 bytes of nibbles: `d * q + m`.
    Q5_1,
    /// 16 bytes of 4-bit scales and minima, 64 bytes of bit pairs, `d`, `dmin`: `d * scale * q - dmin * min`.
    Q2K,
    /// 32 bytes of third bits, 64 bytes of bit pairs, sixteen 6-bit scales, `d`: `d * (scale - 32) * (q - 4)`.
    Q3K,
    /// `d`, `dmin`, eight 6-bit scales and minima in 12 bytes, 128 bytes of nibbles: `d * scale * q - dmin * min`.
    Q4K,
    /// As [`Q4K`](Self::Q4K), with 32 bytes of fifth bits before the nibbles.
    Q5K,
    /// 128 bytes of nibbles, 64 bytes of upper bit pairs, 16 signed scales, `d`: `d * scale * (q - 32)`.
    Q6K,
    /// `d`, 16 bytes of nibbles: `d * IQ4_VALUES[q]`.
    IQ4NL,
    /// `d`, eight 6-bit scales in 6 bytes, 128 bytes of nibbles: `d * (scale - 32) * IQ4_VALUES[q]`.
    IQ4XS,
    /// An exponent byte `e`, 16 bytes of nibbles: `2^(e - 128) * MXFP4_VALUES[q]`.
    MXFP4,
    /// Four scales in FP8, each for 8 bytes of nibbles: `scale * MXFP4_VALUES[q] / 2`.
    NVFP4,
    /// A sign, four bits of exponent and three of fraction.
    FP8,
    /// `d`, and for every 8 values an 11-bit [codebook](codebooks) index. Every 32 have a 3-bit scale and an offset of ±1/8.
    IQ1S,
    /// As [`IQ1S`](Self::IQ1S), with an offset for every 8 values and a scale for every 16. `d` lies in the scales' spare bits.
    IQ1M,
    /// `d`, and for every 32 values four 8-bit indices, 28 signs and a 4-bit scale. Each eighth sign is a parity.
    IQ2XXS,
    /// `d`, a 9-bit index and 7 signs for every 8 values, and a 4-bit scale for every 16.
    IQ2XS,
    /// `d`, a 10-bit index and 8 signs for every 8 values, and a 4-bit scale for every 16.
    IQ2S,
    /// `d`, an 8-bit index for every 4 values, and 28 signs and a 4-bit scale for every 32.
    IQ3XXS,
    /// `d`, a 9-bit index for every 4 values, a sign for each, and a 4-bit scale for every 32.
    IQ3S,
    /// 52 bytes of base-3 digits, five or four to a byte, and `d`: `d * (q - 1)`.
    TQ1_0,
    /// 64 bytes of bit pairs, `d`: `d * (q - 1)`.
    TQ2_0,
    /// `d`, 128 bits: `d` or `-d`.
    Q1_0,
    /// `d`, 64 bit pairs in order: `d * (q - 1)`.
    Q2_0,
}

/// What the nibbles of the IQ4 types stand for.
pub const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What the nibbles of MXFP4 stand for, doubled to make them whole.
pub const MXFP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl DType {
    /// Every type.
    pub const ALL: [DType; 29] = {
        use DType::*;
        [
            F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS,
            MXFP4, NVFP4, FP8, IQ1S, IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S, TQ1_0, TQ2_0, Q1_0,
            Q2_0,
        ]
    };

    /// ggml's name for the type, such as `Q4_K`.
    pub const fn name(self) -> &'static str {
        self.layout().0
    }

    /// Values in one block.
    pub const fn block_len(self) -> usize {
        self.layout().1
    }

    /// Bytes in one block.
    pub const fn block_bytes(self) -> usize {
        self.layout().2
    }

    /// Whether it has less precision than models are trained in.
    pub const fn is_quantised(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    const fn layout(self) -> (&'static str, usize, usize) {
        match self {
            Self::F32 => ("F32", 1, 4),
            Self::F16 => ("F16", 1, 2),
            Self::BF16 => ("BF16", 1, 2),
            Self::Q8_0 => ("Q8_0", 32, 34),
            Self::Q4_0 => ("Q4_0", 32, 18),
            Self::Q4_1 => ("Q4_1", 32, 20),
            Self::Q5_0 => ("Q5_0", 32, 22),
            Self::Q5_1 => ("Q5_1", 32, 24),
            Self::Q2K => ("Q2_K", 256, 84),
            Self::Q3K => ("Q3_K", 256, 110),
            Self::Q4K => ("Q4_K", 256, 144),
            Self::Q5K => ("Q5_K", 256, 176),
            Self::Q6K => ("Q6_K", 256, 210),
            Self::IQ4NL => ("IQ4_NL", 32, 18),
            Self::IQ4XS => ("IQ4_XS", 256, 136),
            Self::MXFP4 => ("MXFP4", 32, 17),
            Self::NVFP4 => ("NVFP4", 64, 36),
            Self::FP8 => ("F8_E4M3", 1, 1),
            Self::IQ1S => ("IQ1_S", 256, 50),
            Self::IQ1M => ("IQ1_M", 256, 56),
            Self::IQ2XXS => ("IQ2_XXS", 256, 66),
            Self::IQ2XS => ("IQ2_XS", 256, 74),
            Self::IQ2S => ("IQ2_S", 256, 82),
            Self::IQ3XXS => ("IQ3_XXS", 256, 98),
            Self::IQ3S => ("IQ3_S", 256, 110),
            Self::TQ1_0 => ("TQ1_0", 256, 54),
            Self::TQ2_0 => ("TQ2_0", 256, 66),
            Self::Q1_0 => ("Q1_0", 128, 18),
            Self::Q2_0 => ("Q2_0", 64, 18),
        }
    }

    /// Decodes whole blocks. This is the plain definition of each layout, not a fast path.
    ///
    /// # Panics
    /// If `bytes` and `out` do not hold the same whole number of blocks.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        let (len, size) = (self.block_len(), self.block_bytes());
        assert!(
            out.len().is_multiple_of(len) && bytes.len() == out.len() / len * size,
            "{} bytes of {self} are not {} values",
            bytes.len(),
            out.len()
        );
        for (block, values) in bytes.chunks_exact(size).zip(out.chunks_exact_mut(len)) {
            for (i, value) in values.iter_mut().enumerate() {
                *value = self.value(block, i);
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
