//! Seeded inputs for checks and benchmarks.

use half::{bf16, f16};
use reprise_formats::{DType, Tensor};

use crate::Error;

/// A generator, from its seed.
pub struct Random(pub u64);

impl Random {
    /// An integer from 0 to `bound - 1`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    fn value(&mut self) -> f32 {
        self.below(1 << 20) as f32 / (1 << 19) as f32 - 1.0
    }

    /// Values from -1 to 1.
    pub fn values(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.value()).collect()
    }

    /// Inputs that survive rounding to 8 bits, so that products can be held to a tight tolerance.
    /// Some blocks are all extremes, where a narrow sum would overflow.
    pub fn bytes_times_scales(&mut self, rows: usize, columns: usize) -> Vec<f32> {
        let mut values = vec![0.0; rows * columns];
        for block in values.chunks_mut(columns).flat_map(|row| row.chunks_mut(32)) {
            let (scale, extreme) = (self.value() / 127.0, self.below(3) == 0);
            block
                .fill_with(|| scale * if extreme { 127.0 } else { self.below(255) as f32 - 127.0 });
            block[self.below(block.len())] = scale * 127.0;
        }
        values
    }

    /// Blocks of random or extreme bytes, with their floating-point fields made small and finite.
    pub fn matrix(&mut self, dtype: DType, rows: usize, columns: usize) -> Result<Tensor, Error> {
        let mut bytes = vec![0; rows * columns / dtype.block_len() * dtype.block_bytes()];
        for block in bytes.chunks_mut(dtype.block_bytes()) {
            let extreme = [0x00, 0x7f, 0x80, 0xff].get(self.below(12)).copied();
            block.fill_with(|| extreme.unwrap_or_else(|| self.below(256) as u8));
            let (offsets, size): (&[usize], f32) = match dtype {
                DType::F32 => {
                    block.copy_from_slice(&(self.value() / 8.0).to_le_bytes());
                    continue;
                }
                DType::BF16 => {
                    block.copy_from_slice(&bf16::from_f32(self.value() / 8.0).to_le_bytes());
                    continue;
                }
                DType::MXFP4 => {
                    block[0] = 118 + self.below(4) as u8;
                    continue;
                }
                DType::FP8 => {
                    block[0] &= 0x9f;
                    continue;
                }
                DType::NVFP4 => {
                    block[..4].iter_mut().for_each(|scale| *scale &= 0x0f);
                    continue;
                }
                // The top nibble of its scale, which lies in four parts.
                DType::IQ1M => {
                    block[55] = block[55] & 0x8f | 0x10;
                    continue;
                }
                DType::IQ2XXS | DType::IQ2XS | DType::IQ2S | DType::IQ3XXS | DType::IQ3S => {
                    (&[0], 4e-4)
                }
                DType::IQ1S => (&[0], 1e-2),
                DType::Q1_0 | DType::Q2_0 => (&[0], 0.1),
                DType::TQ1_0 => (&[52], 0.1),
                DType::TQ2_0 => (&[64], 0.1),
                DType::F16 => (&[0], 0.1),
                DType::Q8_0 | DType::IQ4NL => (&[0], 1e-3),
                DType::Q4_0 | DType::Q5_0 => (&[0], 1e-2),
                DType::Q4_1 | DType::Q5_1 => (&[0, 2], 1e-2),
                DType::Q4K | DType::Q5K => (&[0, 2], 2e-4),
                DType::Q2K => (&[80, 82], 3e-3),
                DType::Q3K => (&[108], 1e-3),
                DType::IQ4XS => (&[0], 5e-5),
                DType::Q6K => (&[208], 5e-5),
            };
            for &at in offsets {
                block[at..at + 2]
                    .copy_from_slice(&f16::from_f32(self.value() * size).to_le_bytes());
            }
        }
        Ok(Tensor::from_bytes("random", dtype, &[rows, columns], bytes)?)
    }
}
