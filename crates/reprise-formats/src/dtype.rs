//! The number types that tensors are stored in, and their block layouts.

use std::fmt;

use half::{bf16, f16};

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
}

/// What the nibbles of the IQ4 types stand for.
pub const IQ4_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What the nibbles of MXFP4 stand for, doubled to make them whole.
pub const MXFP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl DType {
    /// Every type.
    pub const ALL: [DType; 16] = {
        use DType::*;
        [F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4]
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

    /// Value `i` of the block `b`.
    fn value(self, b: &[u8], i: usize) -> f32 {
        let half = |at: usize| f16::from_le_bytes([b[at], b[at + 1]]).to_f32();
        let five_bits =
            |at: usize| nibble(&b[at + 4..], 16, i) | (b[at + i / 8] >> (i % 8) & 1) << 4;
        let with_minimum = |q: u8| {
            let (scale, min) = scale_and_minimum(&b[4..16], i / 32);
            half(0) * f32::from(scale) * f32::from(q) - half(2) * f32::from(min)
        };
        let pair = |at: usize| b[at + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
        let tabled = |at: usize| f32::from(IQ4_VALUES[usize::from(nibble(&b[at..], 16, i))]);
        match self {
            Self::F32 => f32::from_le_bytes([b[0], b[1], b[2], b[3]]),
            Self::F16 => half(0),
            Self::BF16 => bf16::from_le_bytes([b[0], b[1]]).to_f32(),
            Self::Q8_0 => half(0) * f32::from(b[2 + i].cast_signed()),
            Self::Q4_0 => half(0) * (f32::from(nibble(&b[2..], 16, i)) - 8.0),
            Self::Q4_1 => half(0) * f32::from(nibble(&b[4..], 16, i)) + half(2),
            Self::Q5_0 => half(0) * (f32::from(five_bits(2)) - 16.0),
            Self::Q5_1 => half(0) * f32::from(five_bits(4)) + half(2),
            Self::Q2K => {
                let (scale, min) = (f32::from(b[i / 16] & 15), f32::from(b[i / 16] >> 4));
                half(80) * scale * f32::from(pair(16)) - half(82) * min
            }
            Self::Q3K => {
                let upper = b[104 + i / 16 % 4] >> (i / 64 * 2) & 3;
                let scale = nibble(&b[96..], 8, i / 16) | upper << 4;
                let q = pair(32) | (b[i % 32] >> (i / 32) & 1) << 2;
                half(108) * (f32::from(scale) - 32.0) * (f32::from(q) - 4.0)
            }
            Self::IQ4NL => half(0) * tabled(2),
            Self::IQ4XS => {
                let upper = b[2 + i / 128] >> (i / 32 % 4 * 2) & 3;
                half(0) * (f32::from(nibble(&b[4..], 1, i / 32) | upper << 4) - 32.0) * tabled(8)
            }
            Self::MXFP4 => {
                let q = MXFP4_VALUES[usize::from(nibble(&b[1..], 16, i))];
                libm::ldexpf(f32::from(q), i32::from(b[0]) - 128)
            }
            Self::Q4K => with_minimum(nibble(&b[16..], 32, i)),
            Self::Q5K => {
                with_minimum(nibble(&b[48..], 32, i) | (b[16 + i % 32] >> (i / 32) & 1) << 4)
            }
            Self::Q6K => {
                let q = nibble(b, 64, i) | pair(128) << 4;
                half(208) * f32::from(b[192 + i / 16].cast_signed()) * (f32::from(q) - 32.0)
            }
        }
    }
}

/// Nibble `i`, where each `run` bytes hold `run` values in their low halves and the next `run` in their high halves.
fn nibble(bytes: &[u8], run: usize, i: usize) -> u8 {
    bytes[i / (2 * run) * run + i % run] >> (i / run % 2 * 4) & 15
}

/// The last four groups keep their upper two bits in the spare bits of the first four.
fn scale_and_minimum(packed: &[u8], group: usize) -> (u8, u8) {
    if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        let lower = packed[group + 4];
        (lower & 15 | packed[group - 4] >> 6 << 4, lower >> 4 | packed[group] >> 6 << 4)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
