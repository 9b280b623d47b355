//! Inputs rounded to 8 bits, and their products with one run of quantised weights.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable, cast};

use super::blocks::Block;
use super::runs::Run;
use crate::simd::{Floats, Kernel, Signs, Simd, unrolled};

/// Values that share an input scale.
pub const RUN: usize = 32;

/// Adding a small integer to this number's bits adds it to the number.
pub const ANCHOR: f32 = 12_582_912.0;

/// 32 inputs of one token, in the form that one kind of codes takes.
pub trait Input: Pod + Send + Sync {
    const IS_SIGNED: bool;
    /// The bytes before its scale. Its quads come first.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const SCALE_OFFSET: usize;

    fn new<S: Simd>(s: S, codes: [S::I; 2], scale: f32) -> Self;
    fn scale(&self) -> f32;
    fn quads(&self) -> &[u32; 8];
    /// Adds one quad's products to `sum`.
    fn dot<S: Simd, B: Block>(&self, s: S, sum: S::I, run: &impl Run<S>, quad: usize) -> S::I;
    /// This form's member of a pair.
    fn choose<'a>(biased: &'a [Biased], signed: &'a [Signed]) -> &'a [Self];
    /// Each token's products with a run of each panel, before the token's scale.
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Run<S>; P],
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
    const IS_SIGNED: bool = false;
    const SCALE_OFFSET: usize = offset_of!(Self, scale);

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

    #[inline(always)]
    fn quads(&self) -> &[u32; 8] {
        &self.quads
    }

    #[inline(always)]
    fn dot<S: Simd, B: Block>(&self, s: S, sum: S::I, run: &impl Run<S>, quad: usize) -> S::I {
        if const { B::IS_WIDE } {
            s.wide_dot(sum, run.codes(s, quad), self.quads[quad])
        } else {
            s.dot(sum, run.codes(s, quad), self.quads[quad])
        }
    }

    fn choose<'a>(biased: &'a [Biased], _: &'a [Signed]) -> &'a [Self] {
        biased
    }

    #[inline(always)]
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Run<S>; P],
        inputs: &[Self; T],
    ) -> [[S::F; P]; T] {
        // Sums of 4-bit codes fit 16 bits as they are, so their bias can go with the anchor. Sums of 32 bits
        // start from it, and the others take it at the end.
        let is_anchored =
            B::BIAS == 8 || B::BIAS == 0 && B::SCALES == 1 && S::HAS_WIDE_SUMS && T > 1;
        let anchor = |t: usize| if B::BIAS == 8 { inputs[t].anchor } else { ANCHOR.to_bits() };
        let mut terms = [[s.splat(0.0); P]; T];
        unrolled!(for part in 0..B::SCALES, at most 2 => {
            let mut sums = [[s.splat_word(0); P]; T];
            if is_anchored && S::HAS_WIDE_SUMS {
                for t in 0..T {
                    sums[t] = [s.splat_word(anchor(t)); P];
                }
            } else if B::BIAS != 0 && !is_anchored {
                for t in 0..T {
                    let compensation = inputs[t].compensation[B::SCALES - 1 + part];
                    sums[t] = [if B::IS_WIDE {
                        s.shl(s.dot_end(s.dot_start(1, compensation)), B::BIAS.trailing_zeros())
                    } else {
                        s.dot_start(B::BIAS, compensation)
                    }; P];
                }
            }
            add_products::<S, B, _, _, P, T>(s, weights, inputs, part, &mut sums);
            for p in 0..P {
                let scale = weights[p].scale(s, part);
                for t in 0..T {
                    let sum = if B::IS_WIDE { sums[t][p] } else { s.dot_end(sums[t][p]) };
                    terms[t][p] = if is_anchored && S::HAS_WIDE_SUMS {
                        scale_anchored(s, sum, scale)
                    } else if is_anchored {
                        scale_anchored(s, s.add_words(sum, s.splat_word(anchor(t))), scale)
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
    /// For [`Signs::Opposed`]: these bits of the codes are flipped, which raises them and inverts some.
    masks: [u32; 8],
    scale: f32,
    /// The bits of [`ANCHOR`], and what makes up for the instruction set's products being off.
    start: u32,
}

impl Input for Signed {
    const IS_SIGNED: bool = true;
    const SCALE_OFFSET: usize = offset_of!(Self, scale);

    #[inline(always)]
    fn new<S: Simd>(s: S, mut codes: [S::I; 2], scale: f32) -> Self {
        let (mut masks, mut start) = ([s.splat_word(0); 2], s.splat(0.0));
        for half in 0..2 {
            let values = s.to_float(codes[half]);
            match S::SIGNS {
                Signs::Plain => {}
                Signs::Raised => start = s.fma(values, s.splat(-128.0), start),
                Signs::Opposed => {
                    // All ones in the second of each pair whose signs are alike.
                    let seconds = s.mul(values, s.load(&cast([[0.0_f32, -1.0]; 8])));
                    let is_negated = s.shr_signed(s.round(s.mul(seconds, s.swap(values, 1))), 31);
                    let minus_one = s.to_float(is_negated);
                    let values = s.fma(s.add(values, values), minus_one, values);
                    // A code becomes `128 + code`, or inverted `127 - code`.
                    start = s.fma(values, s.sub(s.splat(-128.0), minus_one), start);
                    masks[half] = s.xor(is_negated, s.splat_word(-128_i32 as u32));
                    codes[half] = s.round(values);
                }
            }
        }
        let start = ANCHOR.to_bits().wrapping_add(s.words(s.round(s.sum_lanes(start)))[0]);
        Self { quads: quads(s, codes), masks: quads(s, masks), scale, start }
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        self.scale
    }

    #[inline(always)]
    fn quads(&self) -> &[u32; 8] {
        &self.quads
    }

    #[inline(always)]
    fn dot<S: Simd, B: Block>(&self, s: S, sum: S::I, run: &impl Run<S>, quad: usize) -> S::I {
        let mut codes = run.codes(s, quad);
        if const { matches!(S::SIGNS, Signs::Opposed) } {
            codes = s.xor(codes, s.splat_word(self.masks[quad]));
        }
        s.wide_dot(sum, codes, self.quads[quad])
    }

    fn choose<'a>(_: &'a [Biased], signed: &'a [Signed]) -> &'a [Self] {
        signed
    }

    #[inline(always)]
    fn terms<S: Simd, B: Block, const P: usize, const T: usize>(
        s: S,
        weights: &[impl Run<S>; P],
        inputs: &[Self; T],
    ) -> [[S::F; P]; T] {
        let (mut sums, mut terms) = ([[s.splat_word(0); P]; T], [[s.splat(0.0); P]; T]);
        for t in 0..T {
            sums[t] = [s.splat_word(inputs[t].start); P];
        }
        add_products::<S, B, _, _, P, T>(s, weights, inputs, 0, &mut sums);
        for p in 0..P {
            let scale = weights[p].scale(s, 0);
            for t in 0..T {
                terms[t][p] = scale_anchored(s, sums[t][p], scale);
            }
        }
        terms
    }
}

/// The product of `scale` with a sum that was added to the bits of [`ANCHOR`]. That spares the conversion to f32, and
/// gives the same number, since a block's scale times the anchor is exact.
#[inline(always)]
fn scale_anchored<S: Simd>(s: S, anchored: S::I, scale: S::F) -> S::F {
    s.fma(s.reinterpret(anchored), scale, s.mul(scale, s.splat(-ANCHOR)))
}

/// Adds the integer products of one part of a run, for a whole tile.
#[inline(always)]
fn add_products<S: Simd, B: Block, R: Run<S>, I: Input, const P: usize, const T: usize>(
    s: S,
    weights: &[R; P],
    inputs: &[I; T],
    part: usize,
    sums: &mut [[S::I; P]; T],
) {
    let (first, len) = (part * 8 / B::SCALES, 8 / B::SCALES);
    if const { R::IS_ARRANGED } {
        let (mut codes, mut quads) = ([[s.splat_word(0); P]; 8], [&[][..]; T]);
        for quad in 0..len {
            for p in 0..P {
                codes[quad][p] = weights[p].codes(s, first + quad);
            }
        }
        for t in 0..T {
            quads[t] = &inputs[t].quads()[first..][..len];
        }
        return s.matrix_dot(sums, &codes[..len], quads);
    }
    unrolled!(for quad in 0..8 / B::SCALES => {
        for t in 0..T {
            for p in 0..P {
                sums[t][p] = inputs[t].dot::<S, B>(s, sums[t][p], &weights[p], first + quad);
            }
        }
    });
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
