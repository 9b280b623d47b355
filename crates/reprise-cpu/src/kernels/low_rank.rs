//! The two products of an adapter's update. As in Punica and vLLM, *shrink* takes a row to as many values as the rank,
//! and *expand* takes those to the outputs.

use bytemuck::cast_slice;
use reprise_formats::DType;

use super::dense::{BF16, Column, F16, F32, TILE, accumulate};
use super::{PREFETCH_DISTANCE, with_constant, with_panels};
use crate::simd::{Floats, Kernel, MAX_PANELS, Simd};

/// Evaluates `$body` with `$column` as the packed form of `$dtype`.
macro_rules! with_column {
    ($column:ident = $dtype:expr, $body:expr) => {
        with_column!(@ $column, $dtype, $body, F32 F16 BF16)
    };
    (@ $column:ident, $dtype:expr, $body:expr, $($name:ident)*) => {
        match $dtype {
            $(DType::$name => { type $column = $name; $body })*
            _ => unreachable!("an update has a floating-point type"),
        }
    };
}

/// One panel of A times up to [`TILE`] rows.
pub struct Shrink<'a> {
    pub dtype: DType,
    pub panel: &'a [u8],
    pub inputs: &'a [&'a [f32]],
    /// A vector for each row.
    pub out: &'a mut [Floats; TILE],
}

impl Kernel for Shrink<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        with_column!(C = self.dtype, {
            with_constant!(R = self.inputs.len(), [1, 2, 3, 4, 5, 6], self.multiply::<S, C, R>(s))
        });
    }
}

impl Shrink<'_> {
    #[inline(always)]
    fn multiply<S: Simd, C: Column, const R: usize>(self, s: S) {
        let inputs = *self.inputs.first_chunk::<R>().expect("R is their number");
        let ahead = [self.panel.as_ptr().wrapping_add(PREFETCH_DISTANCE)];
        let mut sums = [[s.splat(0.0)]; R];
        accumulate(s, [cast_slice::<_, C>(self.panel)], inputs, &mut sums, ahead, size_of::<C>());
        for r in 0..R {
            self.out[r] = s.floats(sums[r][0]);
        }
    }
}

/// Some panels of B, and the rows that meet them.
pub struct Term<'a> {
    pub dtype: DType,
    /// The first [`Simd::PANELS`] count.
    pub panels: [&'a [u8]; MAX_PANELS],
    pub scale: f32,
    /// Up to [`TILE`] tokens of the slab.
    pub tokens: &'a [u8],
    /// What [`Shrink`] gave for them, `stride` apart.
    pub inputs: &'a [f32],
    pub stride: usize,
}

/// Adds each term to its tokens' results.
pub struct Expand<'a, I> {
    pub terms: I,
    /// `[token][panel]`.
    pub out: &'a mut [Floats],
}

impl<'a, I: Iterator<Item = Term<'a>>> Kernel for Expand<'_, I> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for term in self.terms {
            with_column!(C = term.dtype, {
                with_constant!(R = term.tokens.len(), [1, 2, 3, 4, 5, 6], {
                    with_panels!(P of S, term.add::<S, C, P, R>(s, self.out))
                })
            });
        }
    }
}

impl Term<'_> {
    #[inline(always)]
    fn add<S: Simd, C: Column, const P: usize, const R: usize>(&self, s: S, out: &mut [Floats]) {
        let (mut panels, mut ahead): ([&[C]; P], _) = ([&[]; P], [std::ptr::null(); P]);
        for p in 0..P {
            panels[p] = cast_slice(self.panels[p]);
            // The next panels arrive while the base weights are multiplied.
            ahead[p] = self.panels[p].as_ptr().wrapping_add(P * self.panels[p].len());
        }
        let (mut inputs, mut sums) = ([self.inputs; R], [[s.splat(0.0); P]; R]);
        for r in 0..R {
            inputs[r] = &self.inputs[r * self.stride..];
        }
        accumulate(s, panels, inputs, &mut sums, ahead, size_of::<C>());
        for r in 0..R {
            for p in 0..P {
                let out = &mut out[usize::from(self.tokens[r]) * P + p];
                *out = s.floats(s.fma(sums[r][p], s.splat(self.scale), s.load(out)));
            }
        }
    }
}
