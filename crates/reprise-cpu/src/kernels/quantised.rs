//! Products of quantised weights with inputs rounded to 8 bits.

use std::array;

use bytemuck::{Pod, Zeroable, cast};

use super::blocks::Block;
use super::{PREFETCH_DISTANCE, unrolled, with_constant};
use crate::simd::{Floats, Kernel, Simd};

/// Values that share an input scale.
pub const RUN: usize = 32;
/// Tokens whose sums stay in registers.
const TILE: usize = 4;

/// Adding a small integer to this number's bits adds it to the number.
const ANCHOR: f32 = 12_582_912.0;

/// 32 inputs of one token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputRun {
    quads: [u32; 8],
    scale: f32,
    sum: f32,
    /// What [`Simd::dot_start`] needs: for the whole run, and for each half.
    debts: [[i16; 2]; 3],
    /// The bits of [`ANCHOR`], less 8 times the sum.
    anchor: u32,
}

/// 32 values as integers within ±127, and their scale.
#[inline(always)]
pub fn round_to_bytes<S: Simd>(s: S, [a, b]: [S::F; 2]) -> ([S::I; 2], f32) {
    let largest = s.floats(s.max_lane(s.max(s.max(a, b), s.sub(s.splat(0.0), s.min(a, b)))))[0];
    let inverse = s.splat(if largest > 1e-30 { 127.0 / largest } else { 0.0 });
    ([s.round(s.mul(a, inverse)), s.round(s.mul(b, inverse))], largest / 127.0)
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
            let (codes, scale) = round_to_bytes(s, [s.load(&pair[0]), s.load(&pair[1])]);
            let mut bytes = [[0; 16]; 2];
            let mut debts = [[0_i16; 2]; 3];
            for half in 0..2 {
                bytes[half] = s.bytes(codes[half]);
                let mut owed = s.sub(s.splat(0.0), s.to_float(codes[half]));
                for distance in [8, 4, 1] {
                    owed = s.add(owed, s.swap(owed, distance));
                }
                let owed = s.words(s.round(owed));
                for pair in 0..2 {
                    debts[1 + half][pair] = owed[2 * pair] as i16;
                    debts[0][pair] = debts[0][pair].wrapping_add(owed[2 * pair] as i16);
                }
            }
            let debt = i32::from(debts[0][0]) + i32::from(debts[0][1]);
            let run = InputRun {
                quads: cast(bytes),
                scale,
                sum: -debt as f32,
                debts,
                anchor: ANCHOR.to_bits().wrapping_add_signed(8 * debt),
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
            if const { T == 1 } {
                unrolled!(for run in 0..B::RUNS => { add_run(s, block, run, &inputs[run], &mut totals) });
            } else {
                for run in 0..B::RUNS {
                    add_run(s, block, run, &inputs[run], &mut totals);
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
            for (input, out) in input_rest.iter().zip(rest.iter_mut()) {
                add_terms::<S, B, 1>(s, weights, array::from_ref(input), array::from_mut(out));
            }
        }
    }
}

#[inline(always)]
fn add_run<S: Simd, B: Block, const T: usize>(
    s: S,
    block: &B,
    run: usize,
    inputs: &[InputRun; T],
    totals: &mut [S::F; T],
) {
    prefetch(s, block, run);
    let terms = terms::<S, B, T>(s, &Packed(block, run), inputs);
    for t in 0..T {
        totals[t] = s.fma(terms[t], s.splat(inputs[t].scale), totals[t]);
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
    // Sums of 4-bit codes fit 16 bits as they are, so their bias can go with the conversion to f32.
    let is_anchored = B::BIAS == Some(8);
    let mut terms = [s.splat(0.0); T];
    unrolled!(for part in 0..B::SCALES, at most 2 => {
        let mut sums = [s.splat_word(0); T];
        for t in 0..T {
            let debts = inputs[t].debts[B::SCALES - 1 + part];
            match B::BIAS {
                None => sums[t] = s.signed_dot_start(debts),
                Some(0 | 8) => {}
                Some(bias) => sums[t] = s.dot_start(bias, debts),
            }
        }
        unrolled!(for step in 0..8 / B::SCALES => {
            let quad = part * 8 / B::SCALES + step;
            let codes = weights.codes(s, quad);
            for t in 0..T {
                sums[t] = match B::BIAS {
                    None => s.signed_dot(sums[t], codes, inputs[t].quads[quad]),
                    Some(_) => s.dot(sums[t], codes, inputs[t].quads[quad]),
                };
            }
        });
        let scale = weights.scale(s, part);
        for t in 0..T {
            let sum = if B::BIAS.is_some() { s.dot_end(sums[t]) } else { sums[t] };
            terms[t] = if is_anchored {
                let anchored = s.reinterpret(s.add_words(sum, s.splat_word(inputs[t].anchor)));
                s.fma(anchored, scale, s.mul(scale, s.splat(-ANCHOR)))
            } else if part == 0 {
                s.mul(s.to_float(sum), scale)
            } else {
                s.fma(s.to_float(sum), scale, terms[t])
            };
        }
        if B::HAS_MIN {
            let min = weights.min(s, part);
            for t in 0..T {
                let sum = match B::SCALES {
                    1 => s.splat(inputs[t].sum),
                    _ => s.to_float(s.dot_end(s.dot_start(-1, inputs[t].debts[1 + part]))),
                };
                terms[t] = s.fma(min, sum, terms[t]);
            }
        }
    });
    terms
}

/// One run of a block.
trait Weights<S: Simd> {
    fn codes(&self, s: S, quad: usize) -> S::I;
    fn scale(&self, s: S, part: usize) -> S::F;
    fn min(&self, s: S, part: usize) -> S::F;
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
    fn min(&self, s: S, part: usize) -> S::F {
        self.0.min(s, self.1, part)
    }
}

struct Unpacked<S: Simd> {
    codes: [S::I; 8],
    scales: [S::F; 2],
    mins: [S::F; 2],
}

impl<S: Simd> Unpacked<S> {
    #[inline(always)]
    fn new<B: Block>(s: S, block: &B, run: usize) -> Self {
        let mut codes = [s.splat_word(0); 8];
        unrolled!(for quad in 0..8 => { codes[quad] = block.codes(s, run, quad) });
        let scales = [block.scale(s, run, 0), block.scale(s, run, B::SCALES - 1)];
        Self { codes, scales, mins: [block.min(s, run, 0), block.min(s, run, B::SCALES - 1)] }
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
    fn min(&self, _s: S, part: usize) -> S::F {
        self.mins[part]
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
            for quad in 0..8 {
                let min = s.floats(weights.mins[quad / 4])[self.lane];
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
