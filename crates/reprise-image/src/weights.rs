//! The fixed-point weights that resample one side of a picture, by PyTorch's rule.
//!
//! The order of the floating-point operations is part of that rule, because it decides how a weight is rounded.

use std::f64::consts::PI;

/// With more, a sum of bytes times weights could overflow 32 bits.
const MAX_PRECISION: u32 = 22;

/// How neighbouring pixels are weighed in resizing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Keys' cubic with a = -0.5.
    Bicubic,
    /// A windowed sinc with three lobes.
    Lanczos,
}

impl Filter {
    /// The distance from which the filter is zero.
    fn support(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, x: f64) -> f64 {
        let x = x.abs();
        match self {
            _ if x >= self.support() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The sine is libm's, because the system's differs from one machine to the next.
fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { libm::sin(x * PI) / (x * PI) }
}

/// The run of input pixels that makes one output pixel.
pub struct Window<T> {
    pub start: usize,
    pub weights: Vec<T>,
}

impl<T> Window<T> {
    pub fn end(&self) -> usize {
        self.start + self.weights.len()
    }
}

pub struct Weights {
    /// One for each output pixel. Neither their starts nor their ends ever go back.
    pub windows: Vec<Window<i16>>,
    /// The number of bits after the point.
    precision: u32,
}

impl Weights {
    /// The weights that take a side of `from` pixels to one of `to`.
    pub fn new(from: usize, to: usize, filter: Filter) -> Self {
        let scale = from as f64 / to as f64;
        let exact: Vec<_> = (0..to)
            .map(|index| window(scale * (index as f64 + 0.5), scale, from, filter))
            .collect();

        // All windows share the highest precision at which the largest weight still fits in 16 bits.
        let largest = exact.iter().flat_map(|window| &window.weights).copied().fold(0.0, f64::max);
        let fits = |precision: &u32| fixed(largest, *precision) <= i16::MAX.into();
        let precision = (1..=MAX_PRECISION).take_while(fits).last().unwrap_or(0);

        let windows = exact.into_iter().map(|Window { start, weights }| Window {
            start,
            weights: weights.iter().map(|&weight| fixed(weight, precision) as i16).collect(),
        });
        Self { windows: windows.collect(), precision }
    }

    /// Rounds a sum of bytes times weights to the nearest byte.
    pub fn byte(&self, sum: i32) -> u8 {
        (sum.wrapping_add((1 << self.precision) >> 1) >> self.precision).clamp(0, 255) as u8
    }
}

/// The window around `centre` in a side of `length` pixels. Its weights add up to one, even where an edge cuts it.
fn window(centre: f64, scale: f64, length: usize, filter: Filter) -> Window<f64> {
    // Stretching the filter when the picture shrinks is what antialiases.
    let stretch = scale.max(1.0);
    let support = filter.support() * stretch;
    let start = (centre - support + 0.5) as usize;
    let end = ((centre + support + 0.5) as usize).min(length);
    let mut weights: Vec<_> =
        (start..end).map(|it| filter.at((it as f64 - centre + 0.5) * (1.0 / stretch))).collect();
    let total: f64 = weights.iter().sum();
    weights.iter_mut().for_each(|weight| *weight /= total);
    Window { start, weights }
}

/// Halves are rounded away from zero.
fn fixed(weight: f64, precision: u32) -> i32 {
    (weight * f64::from(1 << precision) + 0.5_f64.copysign(weight)) as i32
}
