//! Each quantised type's block for 16 rows, as large as in the file but with a row in each lane.
//!
//! To the kernels every type is the same: runs of 32 integer codes, with `weight = (code - BIAS) * scale + min`.

use bytemuck::{Pod, Zeroable};

use crate::simd::{Halves, Simd, Words};

/// A block of 16 rows.
pub trait Block: Pod {
    /// Runs of 32 codes in the block.
    const RUNS: usize = 1;
    /// Scales in a run.
    const SCALES: usize = 1;
    /// Centres the codes, so that half of a scale's products fit 16 bits: 0, 8, 16 or 32. Signed codes have none.
    const BIAS: Option<i16>;
    const HAS_MIN: bool = false;

    /// Fills one lane from a block as the file stores it.
    fn pack(&mut self, lane: usize, file: &[u8]);
    /// Codes `4 * quad..4 * quad + 4` of a run, one to a byte.
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I;
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F;
    #[inline(always)]
    fn min<S: Simd>(&self, s: S, _run: usize) -> S::F {
        s.splat(0.0)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q8_0 {
    scale: Halves,
    codes: [Words; 8],
}

impl Block for Q8_0 {
    const BIAS: Option<i16> = None;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        spread(&mut self.codes, lane, &file[2..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        s.load_words(&self.codes[quad])
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }
}

/// The 4- and 5-bit types with 32 values: `MIN` and `FIFTH` say which fields there are.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Small<const MIN: usize, const FIFTH: usize> {
    scale: Halves,
    min: [Halves; MIN],
    /// Bit `quad` of byte `i` belongs to code `4 * quad + i`.
    fifth_bits: [Words; FIFTH],
    nibbles: [Words; 4],
}

pub type Q4_0 = Small<0, 0>;
pub type Q4_1 = Small<1, 0>;
pub type Q5_0 = Small<0, 1>;
pub type Q5_1 = Small<1, 1>;

// SAFETY: the fields are arrays of integers whose sizes are multiples of 32, so there is no padding.
unsafe impl<const MIN: usize, const FIFTH: usize> Zeroable for Small<MIN, FIFTH> {}
// SAFETY: as above.
unsafe impl<const MIN: usize, const FIFTH: usize> Pod for Small<MIN, FIFTH> {}

impl<const MIN: usize, const FIFTH: usize> Block for Small<MIN, FIFTH> {
    const BIAS: Option<i16> = Some(match (MIN, FIFTH) {
        (_, 1) => 16,
        (0, _) => 8,
        _ => 0,
    });
    const HAS_MIN: bool = MIN == 1;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        self.scale[lane] = half(file);
        if let Some(min) = self.min.first_mut() {
            min[lane] = half(&file[2..]);
        }
        let file = &file[2 + 2 * MIN..];
        if let Some(fifth_bits) = self.fifth_bits.first_mut() {
            let bits = word(file);
            // The product moves a nibble's four bits to the bottoms of four bytes.
            let quad = |q: u32| (((bits >> (4 * q) & 15) * 0x0020_4081) & 0x0101_0101) << q;
            fifth_bits[lane] = (0..8).map(quad).sum();
        }
        spread(&mut self.nibbles, lane, &file[4 * FIFTH..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, _run: usize, quad: usize) -> S::I {
        let low = field(s, &self.nibbles[quad % 4], quad / 4 * 4, 4, 0);
        match self.fifth_bits.first() {
            Some(bits) => s.or(low, field(s, bits, quad, 1, 4)),
            None => low,
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, _run: usize, _part: usize) -> S::F {
        s.load_f16(&self.scale)
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize) -> S::F {
        match self.min.first() {
            Some(min) => centred(s, self, run, s.load_f16(min)),
            None => s.splat(0.0),
        }
    }
}

/// The 4- and 5-bit K-quants: `FIFTH` is 8 where there are fifth bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Large<const FIFTH: usize> {
    scale: Halves,
    min: Halves,
    /// Each run's 6-bit multipliers of `scale` and of `min`: five to a word, and the last in the top bits.
    multipliers: [Words; 3],
    fifth_bits: [Words; FIFTH],
    nibbles: [Words; 32],
}

pub type Q4K = Large<0>;
pub type Q5K = Large<8>;

// SAFETY: the fields are arrays of integers whose sizes are multiples of 32, so there is no padding.
unsafe impl<const FIFTH: usize> Zeroable for Large<FIFTH> {}
// SAFETY: as above.
unsafe impl<const FIFTH: usize> Pod for Large<FIFTH> {}

impl<const FIFTH: usize> Large<FIFTH> {
    #[inline(always)]
    fn multiplier<S: Simd>(&self, s: S, index: usize) -> S::F {
        let bits = if index < 15 {
            s.shr(s.load_words(&self.multipliers[index / 5]), 6 * (index % 5) as u32)
        } else {
            let mut bits = s.splat_word(0);
            for word in &self.multipliers {
                bits = s.or(s.shl(bits, 2), s.shr(s.load_words(word), 30));
            }
            bits
        };
        s.to_float(s.and(bits, s.splat_word(63)))
    }
}

impl<const FIFTH: usize> Block for Large<FIFTH> {
    const RUNS: usize = 8;
    const BIAS: Option<i16> = Some(if FIFTH == 0 { 0 } else { 16 });
    const HAS_MIN: bool = true;

    fn pack(&mut self, lane: usize, file: &[u8]) {
        (self.scale[lane], self.min[lane]) = (half(file), half(&file[2..]));
        let multiplier = |index: usize| {
            let (run, is_min) = (index / 2, index % 2);
            let first = file[4 + 4 * is_min + run % 4];
            let rest = (file[12 + run % 4] >> (4 * is_min) & 15) | (first >> 6 << 4);
            u32::from(if run < 4 { first & 63 } else { rest })
        };
        for (w, word) in self.multipliers.iter_mut().enumerate() {
            let five: u32 = (0..5).map(|i| multiplier(5 * w + i) << (6 * i)).sum();
            word[lane] = five | (multiplier(15) >> (4 - 2 * w) << 30);
        }
        spread(&mut self.fifth_bits, lane, &file[16..]);
        spread(&mut self.nibbles, lane, &file[16 + 4 * FIFTH..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let low = field(s, &self.nibbles[run / 2 * 8 + quad], run % 2 * 4, 4, 0);
        match self.fifth_bits.get(quad) {
            Some(bits) => s.or(low, field(s, bits, run, 1, 4)),
            None => low,
        }
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, _part: usize) -> S::F {
        s.mul(s.load_f16(&self.scale), self.multiplier(s, 2 * run))
    }

    #[inline(always)]
    fn min<S: Simd>(&self, s: S, run: usize) -> S::F {
        let unit = s.sub(s.splat(0.0), s.load_f16(&self.min));
        centred(s, self, run, s.mul(unit, self.multiplier(s, 2 * run + 1)))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q6K {
    scale: Halves,
    /// A signed byte for every 16 codes.
    multipliers: [Words; 4],
    high_bits: [Words; 16],
    nibbles: [Words; 32],
}

impl Block for Q6K {
    const RUNS: usize = 8;
    const SCALES: usize = 2;
    const BIAS: Option<i16> = Some(32);

    fn pack(&mut self, lane: usize, file: &[u8]) {
        spread(&mut self.nibbles, lane, file);
        spread(&mut self.high_bits, lane, &file[128..]);
        spread(&mut self.multipliers, lane, &file[192..]);
        self.scale[lane] = half(&file[208..]);
    }

    #[inline(always)]
    fn codes<S: Simd>(&self, s: S, run: usize, quad: usize) -> S::I {
        let (half, quarter) = (run / 4, run % 4);
        let low =
            field(s, &self.nibbles[half * 16 + quarter % 2 * 8 + quad], quarter / 2 * 4, 4, 0);
        s.or(low, field(s, &self.high_bits[half * 8 + quad], 2 * quarter, 2, 4))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, run: usize, part: usize) -> S::F {
        let index = 2 * run + part;
        let top = s.shl(s.load_words(&self.multipliers[index / 4]), 24 - 8 * (index % 4) as u32);
        s.mul(s.load_f16(&self.scale), s.to_float(s.shr_signed(top, 24)))
    }
}

/// Moves `width` bits of every byte from bit `from` to bit `to`, and clears the rest.
#[inline(always)]
fn field<S: Simd>(s: S, words: &Words, from: usize, width: usize, to: usize) -> S::I {
    let words = s.load_words(words);
    let moved = if from >= to {
        s.shr(words, (from - to) as u32)
    } else {
        s.shl(words, (to - from) as u32)
    };
    s.and(moved, s.splat_word((((1 << width) - 1) << to) * 0x0101_0101))
}

/// The minimum that goes with codes less their bias.
#[inline(always)]
fn centred<S: Simd, B: Block>(s: S, block: &B, run: usize, min: S::F) -> S::F {
    match B::BIAS {
        None | Some(0) => min,
        Some(bias) => s.fma(block.scale(s, run, 0), s.splat(bias.into()), min),
    }
}

#[inline(always)]
fn spread<const N: usize>(words: &mut [Words; N], lane: usize, file: &[u8]) {
    for (words, bytes) in words.iter_mut().zip(file[..4 * N].chunks_exact(4)) {
        words[lane] = word(bytes);
    }
}

#[inline(always)]
fn half(bytes: &[u8]) -> u16 {
    u16::from_le_bytes([bytes[0], bytes[1]])
}

#[inline(always)]
fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}
