//! Products of quantised weights with inputs rounded to 8 bits.

use super::blocks::{Block, Tuning};
use super::inputs::{Input, RUN};
use super::runs::{Packed, Run, Unpacked};
use super::{PREFETCH_DISTANCE, with_constant, with_panels};
use crate::simd::{Floats, Isa, Kernel, MAX_PANELS, Simd, unrolled};

/// The most tokens that have a loop of their own.
const FEW: usize = 4;
/// In place of [`PREFETCH_DISTANCE`] for the sets that take two panels. They are faster, and their memory is further away.
const FAR_DISTANCE: usize = 6144;

/// Some panels times some tokens.
pub struct Product<'a, B: Block> {
    /// The first [`Simd::PANELS`] count.
    pub panels: [&'a [B]; MAX_PANELS],
    /// `[run][token]`.
    pub inputs: &'a [B::Input],
    /// `[token][panel]`.
    pub out: &'a mut [Floats],
}

impl<B: Block> Kernel for Product<'_, B> {
    const USES_DOTS: bool = true;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        if const { S::TOKENS == 1 } {
            self.many::<S, 1>(s);
        } else if const { S::PANELS == 1 && matches!(B::TUNING, Tuning::Full) } {
            match self.out.len() {
                tokens @ ..=FEW => {
                    with_constant!(T = tokens, [1, 2, 3, 4], self.few::<S, 1, T>(s))
                }
                _ => self.many::<S, 1>(s),
            }
        } else {
            // Here `many` serves from two tokens on: two panels pay for unpacking sooner, and rare types get less code.
            with_panels!(P of S, match self.out.len() / P {
                1 => self.few::<S, P, 1>(s),
                _ => self.many::<S, P>(s),
            });
        }
    }
}

impl<'a, B: Block> Product<'a, B> {
    /// Runs on the matrix unit if there is one and that pays, and else on the vector units.
    pub fn multiply(self, isa: Isa) {
        #[cfg(target_arch = "x86_64")]
        if const { super::amx::suits::<B>() }
            && let Some(amx) = isa.amx()
            && self.out.len() / MAX_PANELS >= super::amx::MIN_TOKENS
        {
            return super::amx::multiply(amx, self);
        }
        isa.run(self);
    }

    /// Unpacks as it goes, with the totals in registers.
    #[inline(always)]
    fn few<S: Simd, const P: usize, const T: usize>(self, s: S) {
        let mut totals = [[s.splat(0.0); P]; T];
        let inputs = self.inputs.as_chunks::<T>().0.chunks_exact(B::RUNS);
        let len = size_of_val(self.panels[0]);
        for (index, (blocks, inputs)) in self.blocks::<P>().zip(inputs).enumerate() {
            // What follows one of two panels is the one after the next.
            let skipped = if index * size_of::<B>() + FAR_DISTANCE < len { 0 } else { len };
            let distance = if P == 1 { PREFETCH_DISTANCE } else { FAR_DISTANCE + skipped };
            if const { T == 1 && !matches!(B::TUNING, Tuning::Compact) } {
                unrolled!(for run in 0..B::RUNS => {
                    add_run(s, fetch(s, blocks, run, distance), &inputs[run], &mut totals);
                });
            } else {
                for run in 0..B::RUNS {
                    add_run(s, fetch(s, blocks, run, distance), &inputs[run], &mut totals);
                }
            }
        }
        for t in 0..T {
            for p in 0..P {
                self.out[t * P + p] = s.floats(totals[t][p]);
            }
        }
    }

    /// Unpacks each run once for all the tokens.
    #[inline(always)]
    fn many<S: Simd, const P: usize>(self, s: S) {
        let all_blocks = self.blocks::<P>();
        let distance = if P == 1 { PREFETCH_DISTANCE } else { P * size_of_val(self.panels[0]) };
        self.out.fill([0.0; 16]);
        let (mut inputs, out) = (self.inputs, self.out.as_chunks_mut::<P>().0);
        for blocks in all_blocks {
            for run in 0..B::RUNS {
                let own;
                (own, inputs) = inputs.split_at(out.len());
                let packed = fetch(s, blocks, run, distance);
                if const { P == 1 && Packed::<B>::is_ready::<S>() } {
                    add_tiles::<S, B, P>(s, &packed, own, out);
                    continue;
                }
                let mut weights = [Unpacked::new(s, packed[0]); P];
                for p in 1..P {
                    weights[p] = Unpacked::new(s, packed[p]);
                }
                // Unless the registers hold both, the weights must stay in memory to leave room for the sums.
                let weights =
                    if P == 1 || S::TOKENS > 4 { std::hint::black_box(&weights) } else { &weights };
                add_tiles::<S, B, P>(s, weights, own, out);
            }
        }
    }

    /// The panels' blocks, side by side.
    #[inline(always)]
    fn blocks<const P: usize>(&self) -> impl Iterator<Item = [&'a B; P]> + use<'a, B, P> {
        let [first, second] = self.panels;
        first.iter().zip(if P == 1 { first } else { second }).map(|(first, second)| {
            let mut blocks = [second; P];
            blocks[0] = first;
            blocks
        })
    }
}

#[inline(always)]
fn add_tiles<S: Simd, B: Block, const P: usize>(
    s: S,
    weights: &[impl Run<S>; P],
    inputs: &[B::Input],
    out: &mut [[Floats; P]],
) {
    let mut rest = (inputs, out);
    if const { S::TOKENS == 6 } {
        rest = add_whole_tiles::<S, B, P, 6>(s, weights, rest);
    } else if const { S::TOKENS == 4 } {
        rest = add_whole_tiles::<S, B, P, 4>(s, weights, rest);
    }
    // Single tokens are slow, and fill only half of a matrix instruction.
    if const { S::TOKENS == 6 || S::HAS_MATRIX_DOT } {
        rest = add_whole_tiles::<S, B, P, 2>(s, weights, rest);
    }
    add_whole_tiles::<S, B, P, 1>(s, weights, rest);
}

/// Some tokens' inputs, and their totals.
type Tokens<'a, I, const P: usize> = (&'a [I], &'a mut [[Floats; P]]);

/// Returns the tokens that fill no tile.
#[inline(always)]
fn add_whole_tiles<'a, S: Simd, B: Block, const P: usize, const T: usize>(
    s: S,
    weights: &[impl Run<S>; P],
    (inputs, out): Tokens<'a, B::Input, P>,
) -> Tokens<'a, B::Input, P> {
    let ((input_tiles, input_rest), (tiles, rest)) = (inputs.as_chunks(), out.as_chunks_mut());
    for (inputs, out) in input_tiles.iter().zip(tiles) {
        add_terms::<S, B, P, T>(s, weights, inputs, out);
    }
    (input_rest, rest)
}

#[inline(always)]
fn add_run<S: Simd, B: Block, const P: usize, const T: usize>(
    s: S,
    weights: [Packed<'_, B>; P],
    inputs: &[B::Input; T],
    totals: &mut [[S::F; P]; T],
) {
    let terms = B::Input::terms::<S, B, P, T>(s, &weights, inputs);
    for t in 0..T {
        for p in 0..P {
            totals[t][p] = s.fma(terms[t][p], s.splat(inputs[t].scale()), totals[t][p]);
        }
    }
}

#[inline(always)]
fn add_terms<S: Simd, B: Block, const P: usize, const T: usize>(
    s: S,
    weights: &[impl Run<S>; P],
    inputs: &[B::Input; T],
    out: &mut [[Floats; P]; T],
) {
    let terms = B::Input::terms::<S, B, P, T>(s, weights, inputs);
    for t in 0..T {
        let scale = s.splat(inputs[t].scale());
        for p in 0..P {
            out[t][p] = s.floats(s.fma(terms[t][p], scale, s.load(&out[t][p])));
        }
    }
}

/// Gives one run of each block, and prefetches as much from `distance` bytes further on.
#[inline(always)]
fn fetch<'a, S: Simd, B: Block, const P: usize>(
    s: S,
    blocks: [&'a B; P],
    run: usize,
    distance: usize,
) -> [Packed<'a, B>; P] {
    let (mut packed, bytes) = ([Packed { block: blocks[0], run }; P], size_of::<B>() / B::RUNS);
    for p in 0..P {
        packed[p].block = blocks[p];
        let start = std::ptr::from_ref(blocks[p]).cast::<u8>().wrapping_add(run * bytes);
        for line in 0..bytes.div_ceil(64) {
            s.prefetch(start.wrapping_add(distance + 64 * line));
        }
    }
    packed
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
            let (block, run) = (&self.panel[index / B::RUNS], index % B::RUNS);
            for quad in 0..8 {
                let min = s.floats(block.min(s, run, quad * B::SCALES / 8))[self.lane];
                let scale = s.floats(block.scale(s, run, quad * B::SCALES / 8))[self.lane];
                let codes = s.words(block.codes(s, run, quad))[self.lane].to_le_bytes();
                for i in 0..4 {
                    let code = i16::from(codes[i] as i8) - B::BIAS;
                    out[4 * quad + i] = f32::from(code) * scale + min;
                }
            }
        }
    }
}
