//! Inputs rounded to 8 bits, and their products with one run of quantised weights.

use bytemuck::{Pod, Zeroable, cast};

use super::blocks::Block;
use super::unrolled;
use crate::simd::{Floats, Kernel, Signs, Simd};

/// Values that share an input scale.
pub const RUN: usize = 32;

/// Adding a small integer to this number's bits adds it to the number.
const ANCHOR: f32 = 12_582_912.0;

/// One run of a block.
pub trait Panel<S: Simd> {
    fn codes(&self, s: S, quad: usize) -> S::I;
    fn scale(&self, s: S, part: usize) -> S::F;
    fn min(&self, s: S, part: usize) -> S::F;
}

/// 32 inputs of one token, in the form that one kind of codes takes.
pub trait Input: Pod + Send + Sync {
    fn new<S: Simd>(s: S, codes: [S::I; 2], scale: f32) -> Self;
    fn scale(&self) -> f32;
    /// This form's member of a pair.
    fn choose<'a>(biased: &'a [Biased], signed: &'a [Signed]) -> &'a [Self];
    /// Each token's products with a run of each panel, before the token's scale.
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Panel<S>; P],
        inputs: &[Self; T],
    ) -> [[S::F; P]; T];
}

/// For unsigned codes of up to seven bits, less a bias.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Biased {
    quads: [u32; 8],
    scale: f32,
    sum: f32,
    /// What [`Simd::dot_start`] needs: for the whole run, and for each half.
    compensation: [[i16; 2]; 3],
    /// The bits of [`ANCHOR`], less 8 times the sum.
    anchor: u32,
}

impl Input for Biased {
    #[inline(always)]
    fn new<S: Simd>(s: S, codes: [S::I; 2], scale: f32) -> Self {
        let mut compensation = [[0_i16; 2]; 3];
        for half in 0..2 {
            let mut negated = s.sub(s.splat(0.0), s.to_float(codes[half]));
            for distance in [8, 4, 1] {
                negated = s.add(negated, s.swap(negated, distance));
            }
            let negated = s.words(s.round(negated));
            for pair in 0..2 {
                compensation[1 + half][pair] = negated[2 * pair] as i16;
                compensation[0][pair] =
                    compensation[0][pair].wrapping_add(negated[2 * pair] as i16);
            }
        }
        let negated_sum = i32::from(compensation[0][0]) + i32::from(compensation[0][1]);
        let anchor = ANCHOR.to_bits().wrapping_add_signed(8 * negated_sum);
        Self { quads: quads(s, codes), scale, sum: -negated_sum as f32, compensation, anchor }
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        self.scale
    }

    fn choose<'a>(biased: &'a [Biased], _: &'a [Signed]) -> &'a [Self] {
        biased
    }

    #[inline(always)]
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Panel<S>; P],
        inputs: &[Self; T],
    ) -> [[S::F; P]; T] {
        // Sums of 4-bit codes fit 16 bits as they are, so their bias can go with the conversion to f32.
        let is_anchored = B::BIAS == 8;
        // Where a set has 16-bit sums, those of wide codes take one quad each.
        let widens = B::IS_WIDE && matches!(S::SIGNS, Signs::Folded);
        let mut terms = [[s.splat(0.0); P]; T];
        unrolled!(for part in 0..B::SCALES, at most 2 => {
            let mut sums = [[s.splat_word(0); P]; T];
            if B::BIAS != 0 && !is_anchored {
                for t in 0..T {
                    let compensation = inputs[t].compensation[B::SCALES - 1 + part];
                    sums[t] = [if widens {
                        s.shl(s.dot_end(s.dot_start(1, compensation)), B::BIAS.trailing_zeros())
                    } else {
                        s.dot_start(B::BIAS, compensation)
                    }; P];
                }
            }
            unrolled!(for step in 0..8 / B::SCALES => {
                let quad = part * 8 / B::SCALES + step;
                let codes = codes(s, weights, quad);
                for t in 0..T {
                    for p in 0..P {
                        sums[t][p] = if widens {
                            s.wide_dot(sums[t][p], codes[p], inputs[t].quads[quad])
                        } else {
                            s.dot(sums[t][p], codes[p], inputs[t].quads[quad])
                        };
                    }
                }
            });
            for p in 0..P {
                let scale = weights[p].scale(s, part);
                for t in 0..T {
                    let sum = if widens { sums[t][p] } else { s.dot_end(sums[t][p]) };
                    terms[t][p] = if is_anchored {
                        let anchored = s.reinterpret(s.add_words(sum, s.splat_word(inputs[t].anchor)));
                        s.fma(anchored, scale, s.mul(scale, s.splat(-ANCHOR)))
                    } else if part == 0 {
                        s.mul(s.to_float(sum), scale)
                    } else {
                        s.fma(s.to_float(sum), scale, terms[t][p])
                    };
                }
                if B::HAS_MIN {
                    let min = weights[p].min(s, part);
                    for t in 0..T {
                        let sum = match B::SCALES {
                            1 => s.splat(inputs[t].sum),
                            _ => s.to_float(s.dot_end(s.dot_start(-1, inputs[t].compensation[1 + part]))),
                        };
                        terms[t][p] = s.fma(min, sum, terms[t][p]);
                    }
                }
            }
        });
        terms
    }
}

/// For signed 8-bit codes, as the instruction set's [`Signs`] wants them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Signed {
    quads: [u32; 8],
    masks: [u32; 8],
    scale: f32,
    /// Makes up for what the instruction set's products are off by.
    start: u32,
}

impl Input for Signed {
    #[inline(always)]
    fn new<S: Simd>(s: S, mut codes: [S::I; 2], scale: f32) -> Self {
        let (mut masks, mut start) = ([s.splat_word(0); 2], s.splat(0.0));
        for half in 0..2 {
            let (zero, values) = (s.splat(0.0), s.to_float(codes[half]));
            match S::SIGNS {
                Signs::Plain => {}
                Signs::Raised => start = s.fma(values, s.splat(-128.0), start),
                Signs::Folded => {
                    start = s.sub(start, s.min(values, zero));
                    masks[half] = s.shr_signed(codes[half], 31);
                    codes[half] = s.round(s.max(values, s.sub(zero, values)));
                }
            }
        }
        let start = s.words(s.round(s.sum_lanes(start)))[0];
        Self { quads: quads(s, codes), masks: quads(s, masks), scale, start }
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        self.scale
    }

    fn choose<'a>(_: &'a [Biased], signed: &'a [Signed]) -> &'a [Self] {
        signed
    }

    #[inline(always)]
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Panel<S>; P],
        inputs: &[Self; T],
    ) -> [[S::F; P]; T] {
        let (mut sums, mut terms) = ([[s.splat_word(0); P]; T], [[s.splat(0.0); P]; T]);
        for t in 0..T {
            sums[t] = [s.splat_word(inputs[t].start); P];
        }
        unrolled!(for quad in 0..8 => {
            let codes = codes(s, weights, quad);
            for t in 0..T {
                for p in 0..P {
                    sums[t][p] = s.signed_dot(sums[t][p], codes[p], inputs[t].quads[quad], inputs[t].masks[quad]);
                }
            }
        });
        for p in 0..P {
            let scale = weights[p].scale(s, 0);
            for t in 0..T {
                terms[t][p] = s.mul(s.to_float(sums[t][p]), scale);
            }
        }
        terms
    }
}

/// One quad of each panel's codes.
#[inline(always)]
fn codes<S: Simd, const P: usize>(s: S, weights: &[impl Panel<S>; P], quad: usize) -> [S::I; P] {
    let mut codes = [s.splat_word(0); P];
    for p in 0..P {
        codes[p] = weights[p].codes(s, quad);
    }
    codes
}

#[inline(always)]
fn quads<S: Simd>(s: S, codes: [S::I; 2]) -> [u32; 8] {
    cast([s.bytes(codes[0]), s.bytes(codes[1])])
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

impl<'a, I: Input + 'a, F: FnMut(usize) -> &'a mut I> Kernel for Quantise<'_, F> {
    const USES_DOTS: bool = true;

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        for (index, pair) in self.values.as_chunks::<2>().0.iter().enumerate() {
            let (codes, scale) = round_to_bytes(s, [s.load(&pair[0]), s.load(&pair[1])]);
            *(self.out)(index) = I::new(s, codes, scale);
        }
    }
}
