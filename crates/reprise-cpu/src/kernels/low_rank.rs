//! The two products of an adapter's update. As in Punica and vLLM, *shrink* takes a row to as many values as the rank,
//! and *expand* takes those to the outputs.

use bytemuck::{cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};
use half::bf16;
use reprise_formats::DType;

use super::dense::{BF16, Column, F16, F32, I8, TILE, accumulate};
use super::{PREFETCH_DISTANCE, with_constant, with_panels};
use crate::simd::{Floats, Kernel, LANES, MAX_PANELS, Simd};

/// The type that stands for a panel of [`round_panel`].
pub const ROUNDED: DType = DType::Q8_0;

/// The bytes of a rounded panel: a scale for each row, and then the columns.
pub fn rounded_bytes(columns: usize) -> usize {
    size_of::<BF16>() + columns * size_of::<I8>()
}

/// Packs up to 16 rows in 8 bits, with one scale for each.
pub fn round_panel(values: &[f32], panel: &mut [u8]) {
    let (scales, columns) = panel.split_at_mut(size_of::<BF16>());
    let (scales, columns) = (from_bytes_mut::<BF16>(scales), cast_slice_mut::<_, I8>(columns));
    for (lane, row) in values.chunks(columns.len()).enumerate() {
        let least = row.iter().fold(0.0_f32, |most, value| most.max(value.abs())) / 127.0;
        // Rounded up, so that no code passes 127.
        let scale = bf16::from_bits(least.to_bits().div_ceil(1 << 16) as u16);
        scales.pack(lane, &scale.to_le_bytes());
        for (column, value) in columns.iter_mut().zip(row) {
            column.0[lane] = (value / scale.to_f32()).round() as i8;
        }
    }
}

/// A panel's columns, and what multiplies each row's sum.
#[inline(always)]
fn open<S: Simd, C: Column>(s: S, panel: &[u8]) -> (&[C], S::F) {
    if const { size_of::<C>() > LANES } {
        return (cast_slice(panel), s.splat(1.0));
    }
    let (scales, columns) = panel.split_at(size_of::<BF16>());
    (cast_slice(columns), from_bytes::<BF16>(scales).load(s))
}

/// Evaluates `$body` with `$column` as the packed form of `$dtype`.
macro_rules! with_column {
    ($column:ident = $dtype:expr, $body:expr) => {
        with_column!(@ $column, $dtype, $body, F32 F16 BF16)
    };
    (@ $column:ident, $dtype:expr, $body:expr, $($name:ident)*) => {
        match $dtype {
            $(DType::$name => { type $column = $name; $body })*
            ROUNDED => { type $column = I8; $body }
            _ => unreachable!("an update is rounded, or has a floating-point type"),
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
        let (columns, scales) = open::<S, C>(s, self.panel);
        accumulate(s, [columns], inputs, &mut sums, ahead, size_of::<C>());
        for r in 0..R {
            self.out[r] = s.floats(s.mul(sums[r][0], scales));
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
        let mut scales = [s.splat(self.scale); P];
        for p in 0..P {
            let (columns, own) = open(s, self.panels[p]);
            (panels[p], scales[p]) = (columns, s.mul(scales[p], own));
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
                *out = s.floats(s.fma(sums[r][p], scales[p], s.load(out)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use reprise_backend::random::Random;

    use super::*;

    #[test]
    fn a_rounded_value_is_within_half_a_step_whatever_its_rows_size() {
        let sizes = [0.0, 1e-30, 1e-3, 1.0, 3e38];
        let rows = sizes.map(|size| Random(1).values(50).iter().map(|it| it * size).collect());
        let (values, mut panel) = (<[Vec<f32>]>::concat(&rows), vec![0; rounded_bytes(50)]);
        round_panel(&values, &mut panel);
        let (scales, columns) = panel.split_at(size_of::<BF16>());
        for (index, value) in values.iter().enumerate() {
            let (lane, column) = (index / 50, index % 50);
            let scale = bf16::from_le_bytes([scales[2 * lane], scales[2 * lane + 1]]).to_f32();
            let rounded = f32::from(columns[column * LANES + lane] as i8) * scale;
            assert!((rounded - value).abs() <= sizes[lane] / 250.0, "{rounded} for {value}");
        }
    }
}
