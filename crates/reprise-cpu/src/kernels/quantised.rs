//! Products of quantised weights with inputs rounded to 8 bits.

use bytemuck::{Pod, Zeroable, cast};

use super::blocks::Block;
use super::{PREFETCH_DISTANCE, with_constant};
use crate::simd::{Floats, Kernel, Simd};

/// Values that share an input scale.
pub const RUN: usize = 32;
/// Tokens whose sums stay in registers.
const TILE: usize = 4;

/// 32 inputs of one token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputRun {
    quads: [u32; 8],
    scale: f32,
    sum: f32,
    /// What [`Simd::dot_start`] needs: for the whole run, and for each half.
    pair_sums: [[i16; 2]; 3],
}

/// Rounds a token's inputs. Run `i` goes to `out(i)`.
pub struct Quantise<'a, F> {
    pub values: &'a [Floats],
    pub out: F,
}

impl<F: FnMut(usize, InputRun)> Kernel for Quantise<'_, F> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        for (index, pair) in self.values.as_chunks::<2>().0.iter().enumerate() {
            let values = [s.load(&pair[0]), s.load(&pair[1])];
            let (highest, lowest) = (s.max(values[0], values[1]), s.min(values[0], values[1]));
            let largest = s.max_lane(s.max(highest, s.sub(s.splat(0.0), lowest)));
            let inverse = s.splat(if largest > 1e-30 { 127.0 / largest } else { 0.0 });
            let mut bytes = [[0; 16]; 2];
            let mut sums = [[0_i16; 2]; 2];
            for half in 0..2 {
                let codes = s.round(s.mul(values[half], inverse));
                bytes[half] = s.bytes(codes);
                let words = s.words(codes);
                for i in 0..16 {
                    sums[half][i / 2 % 2] = sums[half][i / 2 % 2].wrapping_add(words[i] as i16);
                }
            }
            let whole = [sums[0][0].wrapping_add(sums[1][0]), sums[0][1].wrapping_add(sums[1][1])];
            let run = InputRun {
                quads: cast(bytes),
                scale: largest / 127.0,
                sum: f32::from(whole[0].wrapping_add(whole[1])),
                pair_sums: [whole, sums[0], sums[1]],
            };
            (self.out)(index, run);
        }
    }
}

/// One panel times some tokens.
pub struct Product<'a, B> {
    pub panel: &'a [B],
    /// `[run][token]`.
    pub inputs: &'a [InputRun],
    /// One per token.
    pub out: &'a mut [Floats],
}

impl<B: Block> Kernel for Product<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        match self.out.len() {
            tokens @ ..=TILE => with_constant!(T = tokens, [1, 2, 3, 4], self.few::<S, T>(s)),
            _ => self.many(s),
        }
    }
}

impl<B: Block> Product<'_, B> {
    /// Unpacks as it goes, with the totals in registers.
    #[inline(always)]
    fn few<S: Simd, const T: usize>(self, s: S) {
        let mut totals = [s.splat(0.0); T];
        let inputs = self.inputs.as_chunks::<T>().0.chunks_exact(B::RUNS);
        for (block, inputs) in self.panel.iter().zip(inputs) {
            for run in 0..B::RUNS {
                prefetch(s, block, run);
                let terms = terms::<S, B, T>(s, &Packed(block, run), &inputs[run]);
                for t in 0..T {
                    totals[t] = s.fma(terms[t], s.splat(inputs[run][t].scale), totals[t]);
                }
            }
        }
        for t in 0..T {
            self.out[t] = s.floats(totals[t]);
        }
    }

    /// Unpacks each run once for all the tokens.
    #[inline(always)]
    fn many<S: Simd>(self, s: S) {
        self.out.fill([0.0; 16]);
        let tokens = self.out.len();
        let (tiles, rest) = self.out.as_chunks_mut::<TILE>();
        for (index, inputs) in self.inputs.chunks_exact(tokens).enumerate() {
            let (block, run) = (&self.panel[index / B::RUNS], index % B::RUNS);
            prefetch(s, block, run);
            let weights = Unpacked::new(s, block, run);
            // In memory, the weights leave the registers to the sums.
            let weights = std::hint::black_box(&weights);
            let (input_tiles, input_rest) = inputs.as_chunks::<TILE>();
            for (inputs, out) in input_tiles.iter().zip(tiles.iter_mut()) {
                add_terms::<S, B, TILE>(s, weights, inputs, out);
            }
            if !rest.is_empty() {
                with_constant!(T = rest.len(), [1, 2, 3], {
                    let out = &mut rest.as_chunks_mut::<T>().0[0];
                    add_terms::<S, B, T>(s, weights, &input_rest.as_chunks::<T>().0[0], out);
                });
            }
        }
    }
}

#[inline(always)]
fn prefetch<S: Simd, B: Block>(s: S, block: &B, run: usize) {
    let bytes = size_of::<B>() / B::RUNS;
    let ahead =
        std::ptr::from_ref(block).cast::<u8>().wrapping_add(PREFETCH_DISTANCE + run * bytes);
    for line in 0..bytes.div_ceil(64) {
        s.prefetch(ahead.wrapping_add(64 * line));
    }
}

#[inline(always)]
fn add_terms<S: Simd, B: Block, const T: usize>(
    s: S,
    weights: &Unpacked<S>,
    inputs: &[InputRun; T],
    out: &mut [Floats; T],
) {
    let terms = terms::<S, B, T>(s, weights, inputs);
    for t in 0..T {
        out[t] = s.floats(s.fma(terms[t], s.splat(inputs[t].scale), s.load(&out[t])));
    }
}

/// One run's products with each token, before the token's scale.
#[inline(always)]
fn terms<S: Simd, B: Block, const T: usize>(
    s: S,
    weights: &impl Weights<S>,
    inputs: &[InputRun; T],
) -> [S::F; T] {
    let mut terms = [s.splat(0.0); T];
    for part in 0..B::SCALES {
        let mut sums = [s.splat_word(0); T];
        for t in 0..T {
            let input_sums = inputs[t].pair_sums[B::SCALES - 1 + part];
            sums[t] = match B::BIAS {
                None => s.signed_dot_start(input_sums),
                Some(0) => sums[t],
                Some(bias) => s.dot_start(bias, input_sums),
            };
        }
        for quad in part * 8 / B::SCALES..(part + 1) * 8 / B::SCALES {
            let codes = weights.codes(s, quad);
            for t in 0..T {
                sums[t] = match B::BIAS {
                    None => s.signed_dot(sums[t], codes, inputs[t].quads[quad]),
                    Some(_) => s.dot(sums[t], codes, inputs[t].quads[quad]),
                };
            }
        }
        let scale = weights.scale(s, part);
        for t in 0..T {
            let sum = s.to_float(if B::BIAS.is_some() { s.dot_end(sums[t]) } else { sums[t] });
            terms[t] = if part == 0 { s.mul(sum, scale) } else { s.fma(sum, scale, terms[t]) };
        }
    }
    if B::HAS_MIN {
        let min = weights.min(s);
        for t in 0..T {
            terms[t] = s.fma(min, s.splat(inputs[t].sum), terms[t]);
        }
    }
    terms
}

/// One run of a block.
trait Weights<S: Simd> {
    fn codes(&self, s: S, quad: usize) -> S::I;
    fn scale(&self, s: S, part: usize) -> S::F;
    fn min(&self, s: S) -> S::F;
}

struct Packed<'a, B>(&'a B, usize);

impl<S: Simd, B: Block> Weights<S> for Packed<'_, B> {
    #[inline(always)]
    fn codes(&self, s: S, quad: usize) -> S::I {
        self.0.codes(s, self.1, quad)
    }

    #[inline(always)]
    fn scale(&self, s: S, part: usize) -> S::F {
        self.0.scale(s, self.1, part)
    }

    #[inline(always)]
    fn min(&self, s: S) -> S::F {
        self.0.min(s, self.1)
    }
}

struct Unpacked<S: Simd> {
    codes: [S::I; 8],
    scales: [S::F; 2],
    min: S::F,
}

impl<S: Simd> Unpacked<S> {
    #[inline(always)]
    fn new<B: Block>(s: S, block: &B, run: usize) -> Self {
        let mut codes = [s.splat_word(0); 8];
        for quad in 0..8 {
            codes[quad] = block.codes(s, run, quad);
        }
        let scales = [block.scale(s, run, 0), block.scale(s, run, B::SCALES - 1)];
        Self { codes, scales, min: block.min(s, run) }
    }
}

impl<S: Simd> Weights<S> for Unpacked<S> {
    #[inline(always)]
    fn codes(&self, _s: S, quad: usize) -> S::I {
        self.codes[quad]
    }

    #[inline(always)]
    fn scale(&self, _s: S, part: usize) -> S::F {
        self.scales[part]
    }

    #[inline(always)]
    fn min(&self, _s: S) -> S::F {
        self.min
    }
}

/// Decodes one row of a panel.
pub struct DecodeRow<'a, B> {
    pub panel: &'a [B],
    pub lane: usize,
    pub out: &'a mut [f32],
}

impl<B: Block> Kernel for DecodeRow<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (index, out) in self.out.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            let weights = Unpacked::new(s, &self.panel[index / B::RUNS], index % B::RUNS);
            let min = s.floats(weights.min)[self.lane];
            for quad in 0..8 {
                let scale = s.floats(weights.scales[quad / 4])[self.lane];
                let codes = s.words(weights.codes[quad])[self.lane].to_le_bytes();
                for i in 0..4 {
                    let code = i16::from(codes[i] as i8) - B::BIAS.unwrap_or(0);
                    out[4 * quad + i] = f32::from(code) * scale + min;
                }
            }
        }
    }
}
