//! What each type's bytes mean, one value at a time.

use half::{bf16, f16};

use super::codebooks::*;
use super::{DType, IQ4_VALUES, MXFP4_VALUES};

impl DType {
    /// Value `i` of the block `b`.
    pub(super) fn value(self, b: &[u8], i: usize) -> f32 {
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
            Self::NVFP4 => {
                let scale = if b[i / 16] == 0x7f { 0.0 } else { fp8(b[i / 16] & 0x7f) };
                scale * 0.5 * f32::from(MXFP4_VALUES[usize::from(nibble(&b[4..], 8, i))])
            }
            Self::FP8 if b[0] & 0x7f == 0x7f => f32::NAN,
            Self::FP8 => fp8(b[0]),
            Self::IQ1S => {
                let high = bits(&b[34..], i / 32 * 16, 16);
                let index = usize::from(b[2 + i / 8]) | (high >> (i / 8 % 4 * 3) & 7) << 8;
                let level = entry(IQ1_S[index], &IQ1_S_LEVELS, i % 8);
                half(0) * odd(high >> 12 & 7) * (level + sign(high >> 15) / 8.0)
            }
            Self::IQ1M => {
                let d: usize =
                    (0..4).map(|part| bits(&b[48..], 16 * part + 12, 4) << (4 * part)).sum();
                let (high, scale) =
                    (bits(&b[32..], i / 8 * 4, 4), bits(&b[48..], i / 64 * 16 + i / 16 % 4 * 3, 3));
                let level =
                    entry(IQ1_S[usize::from(b[i / 8]) | (high & 7) << 8], &IQ1_S_LEVELS, i % 8);
                f16::from_bits(d as u16).to_f32() * odd(scale) * (level + sign(high >> 3) / 8.0)
            }
            Self::IQ2XXS => {
                let run = &b[2 + i / 32 * 8..];
                let level = entry(IQ2_XXS[usize::from(run[i / 8 % 4])], &IQ2_XXS_LEVELS, i % 8);
                let sign = even_sign(bits(&run[4..], i / 8 % 4 * 7, 7), i % 8);
                half(0) * odd(bits(&run[4..], 28, 4)) / 8.0 * level * sign
            }
            Self::IQ2XS => {
                let level = entry(IQ2_XS[bits(&b[2..], i / 8 * 16, 9)], &IQ2_XS_LEVELS, i % 8);
                let sign = even_sign(bits(&b[2..], i / 8 * 16 + 9, 7), i % 8);
                half(0) * odd(bits(&b[66..], i / 16 * 4, 4)) / 8.0 * level * sign
            }
            Self::IQ2S => {
                let index = usize::from(b[2 + i / 8]) | bits(&b[66..], i / 8 * 2, 2) << 8;
                let level = entry(IQ2_S[index], &IQ2_S_LEVELS, i % 8);
                half(0) * odd(bits(&b[74..], i / 16 * 4, 4)) / 8.0
                    * level
                    * sign(bits(&b[34..], i, 1))
            }
            Self::IQ3XXS => {
                let run = &b[66 + i / 32 * 4..];
                let level = entry(IQ3_XXS[usize::from(b[2 + i / 4])], &IQ3_XXS_LEVELS, i % 4);
                half(0) * odd(bits(run, 28, 4)) / 4.0
                    * level
                    * even_sign(bits(run, i / 8 % 4 * 7, 7), i % 8)
            }
            Self::IQ3S => {
                let index = usize::from(b[2 + i / 4]) | bits(&b[66..], i / 4, 1) << 8;
                let level = entry(IQ3_S[index], &IQ3_S_LEVELS, i % 4);
                half(0) * odd(bits(&b[106..], i / 32 * 4, 4)) * level * sign(bits(&b[74..], i, 1))
            }
            Self::TQ1_0 => {
                // A byte is a fraction of 256 in base 3. Stretches of 32, 16 and 4 bytes give their first digits, and so on.
                let (first, start, len) = match i {
                    ..160 => (0, 0, 32),
                    160..240 => (160, 32, 16),
                    _ => (240, 48, 4),
                };
                let rest =
                    b[start + (i - first) % len].wrapping_mul(3_u8.pow(((i - first) / len) as u32));
                half(52) * (f32::from((u16::from(rest) * 3) >> 8) - 1.0)
            }
            Self::TQ2_0 => half(64) * (f32::from(pair(0)) - 1.0),
            Self::Q1_0 => half(0) * -sign(bits(&b[2..], i, 1)),
            Self::Q2_0 => half(0) * (bits(&b[2..], 2 * i, 2) as f32 - 1.0),
        }
    }
}

/// The number in bits `from..from + width`, counted from the lowest of the first byte.
fn bits(bytes: &[u8], from: usize, width: usize) -> usize {
    (0..width).map(|i| usize::from(bytes[(from + i) / 8] >> ((from + i) % 8) & 1) << i).sum()
}

/// Value `i` of a codebook's entry.
fn entry(entry: u32, levels: &[i8], i: usize) -> f32 {
    levels[usize::from(nibble(&entry.to_le_bytes(), 4, i))].into()
}

fn odd(scale: usize) -> f32 {
    (2 * scale + 1) as f32
}

fn sign(bit: usize) -> f32 {
    if bit == 0 { 1.0 } else { -1.0 }
}

/// Sign `i` of eight, of which seven are stored and an even number are negative.
fn even_sign(stored: usize, i: usize) -> f32 {
    sign(if i < 7 { stored >> i & 1 } else { stored.count_ones() as usize % 2 })
}

fn fp8(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), byte & 7);
    let digits = if exponent == 0 { fraction } else { 8 + fraction };
    sign(usize::from(byte >> 7)) * libm::ldexpf(digits.into(), exponent.max(1) - 10)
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
