//! Products of quantised weights with inputs rounded to 8 bits.

use std::array;

use super::blocks::Block;
use super::inputs::{Input, Panel, RUN};
use super::{PREFETCH_DISTANCE, unrolled, with_constant};
use crate::simd::{Floats, Kernel, Simd};

/// Tokens whose sums stay in registers.
const TILE: usize = 4;

/// One panel times some tokens.
pub struct Product<'a, B: Block> {
    pub panel: &'a [B],
    /// `[run][token]`.
    pub inputs: &'a [B::Input],
    /// One per token.
    pub out: &'a mut [Floats],
}

impl<B: Block> Kernel for Product<'_, B> {
    const USES_DOTS: bool = true;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        if const { !S::HAS_TILES } {
            return self.many(s);
        }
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
        let mut inputs = self.inputs;
        for block in self.panel {
            for run in 0..B::RUNS {
                let own;
                (own, inputs) = inputs.split_at(tokens);
                prefetch(s, block, run);
                if const { B::IS_UNPACKED } {
                    add_tiles::<S, B>(s, &Packed(block, run), own, self.out);
                } else {
                    // In memory, the weights leave the registers to the sums.
                    let weights = Unpacked::new(s, block, run);
                    add_tiles::<S, B>(s, std::hint::black_box(&weights), own, self.out);
                }
            }
        }
    }
}

#[inline(always)]
fn add_tiles<S: Simd, B: Block>(
    s: S,
    weights: &impl Panel<S>,
    inputs: &[B::Input],
    out: &mut [Floats],
) {
    if const { !S::HAS_TILES } {
        return add_singly::<S, B>(s, weights, inputs, out);
    }
    let ((input_tiles, input_rest), (tiles, rest)) = (inputs.as_chunks(), out.as_chunks_mut());
    for (inputs, out) in input_tiles.iter().zip(tiles) {
        add_terms::<S, B, TILE>(s, weights, inputs, out);
    }
    add_singly::<S, B>(s, weights, input_rest, rest);
}

#[inline(always)]
fn add_singly<S: Simd, B: Block>(
    s: S,
    weights: &impl Panel<S>,
    inputs: &[B::Input],
    out: &mut [Floats],
) {
    for (input, out) in inputs.iter().zip(out) {
        add_terms::<S, B, 1>(s, weights, array::from_ref(input), array::from_mut(out));
    }
}

#[inline(always)]
fn add_run<S: Simd, B: Block, const T: usize>(
    s: S,
    block: &B,
    run: usize,
    inputs: &[B::Input; T],
    totals: &mut [S::F; T],
) {
    prefetch(s, block, run);
    let terms = B::Input::terms::<S, B, T>(s, &Packed(block, run), inputs);
    for t in 0..T {
        totals[t] = s.fma(terms[t], s.splat(inputs[t].scale()), totals[t]);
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
    weights: &impl Panel<S>,
    inputs: &[B::Input; T],
    out: &mut [Floats; T],
) {
    let terms = B::Input::terms::<S, B, T>(s, weights, inputs);
    for t in 0..T {
        out[t] = s.floats(s.fma(terms[t], s.splat(inputs[t].scale()), s.load(&out[t])));
    }
}

struct Packed<'a, B>(&'a B, usize);

impl<S: Simd, B: Block> Panel<S> for Packed<'_, B> {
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

impl<S: Simd> Panel<S> for Unpacked<S> {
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
                    let code = i16::from(codes[i] as i8) - B::BIAS;
                    out[4 * quad + i] = f32::from(code) * scale + min;
                }
            }
        }
    }
}
