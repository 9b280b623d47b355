//! The forms in which one run of a panel meets the inputs. Unpacking it ahead pays if it serves many tokens.

use super::blocks::Block;
use super::inputs::Input;
use crate::simd::{Signs, Simd, unrolled};

/// 32 weights of each of 16 rows.
pub trait Run<S: Simd> {
    /// Its codes are [arranged](Simd::arrange) for [`Simd::matrix_dot`].
    const IS_ARRANGED: bool = false;

    /// Signed ones are raised already, if the set has [`Signs::Raised`].
    fn codes(&self, s: S, quad: usize) -> S::I;
    fn scale(&self, s: S, part: usize) -> S::F;
    fn min(&self, s: S, part: usize) -> S::F;
}

/// A run that is unpacked as it is used.
#[derive(Clone, Copy)]
pub struct Packed<'a, B> {
    pub block: &'a B,
    pub run: usize,
}

impl<B: Block> Packed<'_, B> {
    /// Whether unpacking would only copy its codes.
    pub const fn is_ready<S: Simd>() -> bool {
        B::IS_UNPACKED && !S::HAS_MATRIX_DOT && !Self::is_raised::<S>()
    }

    const fn is_raised<S: Simd>() -> bool {
        B::Input::IS_SIGNED && matches!(S::SIGNS, Signs::Raised)
    }
}

impl<S: Simd, B: Block> Run<S> for Packed<'_, B> {
    #[inline(always)]
    fn codes(&self, s: S, quad: usize) -> S::I {
        let codes = self.block.codes(s, self.run, quad);
        if const { Self::is_raised::<S>() } {
            s.xor(codes, s.splat_word(0x8080_8080))
        } else {
            codes
        }
    }

    #[inline(always)]
    fn scale(&self, s: S, part: usize) -> S::F {
        self.block.scale(s, self.run, part)
    }

    #[inline(always)]
    fn min(&self, s: S, part: usize) -> S::F {
        self.block.min(s, self.run, part)
    }
}

/// A byte for each code, and f32 scales.
#[derive(Clone, Copy)]
pub struct Unpacked<S: Simd> {
    codes: [S::I; 8],
    scales: [S::F; 2],
    mins: [S::F; 2],
}

impl<S: Simd> Unpacked<S> {
    #[inline(always)]
    pub fn new<B: Block>(s: S, run: Packed<'_, B>) -> Self {
        let mut codes = [s.splat_word(0); 8];
        unrolled!(for quad in 0..8 => { codes[quad] = run.codes(s, quad) });
        Self {
            codes: s.arrange(codes),
            scales: [run.scale(s, 0), run.scale(s, B::SCALES - 1)],
            mins: [run.min(s, 0), run.min(s, B::SCALES - 1)],
        }
    }
}

impl<S: Simd> Run<S> for Unpacked<S> {
    const IS_ARRANGED: bool = S::HAS_MATRIX_DOT;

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
