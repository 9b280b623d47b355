//! Operations on one row of activations.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use reprise_backend::Activation;

use crate::simd::{Floats, Kernel, LANES, MAX_PANELS, Simd};

/// Normalises a run of values that is as long as `weight`, and writes those from `first` on, as far as `out` goes.
pub struct RmsNorm<'a> {
    /// `None` if `out` holds the run.
    pub x: Option<&'a [f32]>,
    pub first: usize,
    pub weight: &'a [f32],
    pub eps: f32,
    pub out: &'a mut [f32],
}

impl Kernel for RmsNorm<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (whole, rest) = self.x.unwrap_or(self.out).as_chunks::<LANES>();
        let mut squares = sum_of_squares(s, whole);
        if !rest.is_empty() {
            let mut padded = [0.0; LANES];
            padded[..rest.len()].copy_from_slice(rest);
            squares = s.fma(s.load(&padded), s.load(&padded), squares);
        }
        let mean = s.floats(s.sum_lanes(squares))[0] / self.weight.len() as f32;
        let scale = 1.0 / (mean + self.eps).sqrt();
        if let Some(x) = self.x {
            self.out.copy_from_slice(&x[self.first..][..self.out.len()]);
        }
        for (out, weight) in self.out.iter_mut().zip(&self.weight[self.first..]) {
            *out = *out * scale * weight;
        }
    }
}

/// In each lane.
#[inline(always)]
pub fn sum_of_squares<S: Simd>(s: S, values: &[Floats]) -> S::F {
    let mut squares = s.splat(0.0);
    for x in values {
        squares = s.fma(s.load(x), s.load(x), squares);
    }
    squares
}

/// `x * sigmoid(slope)`.
#[inline(always)]
pub fn times_sigmoid<S: Simd>(s: S, x: S::F, slope: S::F) -> S::F {
    s.div(x, s.add(s.splat(1.0), s.exp(s.sub(s.splat(0.0), slope))))
}

/// `values = activation(gates, values)`. One vector of gates may serve all the values.
pub struct Gate<'a> {
    pub activation: Activation,
    pub gates: &'a [Floats],
    pub values: &'a mut [Floats],
}

impl Kernel for Gate<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (index, value) in self.values.iter_mut().enumerate() {
            let (g, x) = (s.load(&self.gates[index.min(self.gates.len() - 1)]), s.load(value));
            *value = s.floats(gated(s, self.activation, g, x));
        }
    }
}

/// `values = activation(values, 1)`.
pub struct Activate<'a> {
    pub activation: Activation,
    pub values: &'a mut [Floats],
}

impl Kernel for Activate<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for value in self.values {
            *value = s.floats(gated(s, self.activation, s.load(value), s.splat(1.0)));
        }
    }
}

#[inline(always)]
fn gated<S: Simd>(s: S, activation: Activation, g: S::F, x: S::F) -> S::F {
    let (factor, slope, x) = match activation {
        Activation::Identity => return s.mul(g, x),
        Activation::SquaredRelu => {
            let positive = s.max(g, s.splat(0.0));
            return s.mul(s.mul(positive, positive), x);
        }
        Activation::Sigmoid => (s.splat(1.0), g, x),
        Activation::Silu => (g, g, x),
        Activation::Gelu => {
            let cubic = s.fma(s.mul(g, g), s.mul(g, s.splat(0.044_715)), g);
            (g, s.mul(cubic, s.splat(FRAC_2_SQRT_PI * SQRT_2)), x)
        }
        Activation::ExactGelu => return s.mul(exact_gelu(s, g), x),
        Activation::Clamped { limit, alpha } => {
            let g = s.min(g, s.splat(limit));
            let x = s.min(s.max(x, s.splat(-limit)), s.splat(limit));
            (g, s.mul(g, s.splat(alpha)), s.add(x, s.splat(1.0)))
        }
    };
    s.mul(times_sigmoid(s, factor, slope), x)
}

/// `x * Φ(x)`, which is `max(x, 0) - |x| * Φ(-|x|)`. The logarithm of that tail is smooth, so a short polynomial
/// gives it. Its coefficients, the highest first, minimise the largest error of the result, which is 7e-8.
#[inline(always)]
fn exact_gelu<S: Simd>(s: S, x: S::F) -> S::F {
    const LOG_TAIL: [f32; 7] = [
        2.202_360_5e-5,
        -5.246_441_6e-4,
        5.570_770_7e-3,
        -0.036_970_61,
        -0.318_039_77,
        -0.797_935_1,
        -0.693_144_6,
    ];
    let zero = s.splat(0.0);
    // The tail is a billionth from there on.
    let size = s.min(s.max(x, s.sub(zero, x)), s.splat(6.0));
    let mut log_tail = s.splat(LOG_TAIL[0]);
    for i in 1..LOG_TAIL.len() {
        log_tail = s.fma(log_tail, size, s.splat(LOG_TAIL[i]));
    }
    s.sub(s.max(zero, x), s.mul(size, s.exp_of_parts(s.exp_parts(log_tail))))
}

/// A layer norm of the first `width` values, in place.
pub struct Standardise<'a> {
    pub values: &'a mut [Floats],
    pub width: usize,
    pub weight: &'a [Floats],
    pub bias: &'a [Floats],
    pub eps: f32,
}

impl Kernel for Standardise<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { values, width, weight, bias, eps } = self;
        values.as_flattened_mut()[width..].fill(0.0);
        let mut sums = s.splat(0.0);
        for x in &*values {
            sums = s.add(sums, s.load(x));
        }
        let mean = s.splat(s.floats(s.sum_lanes(sums))[0] / width as f32);
        for x in &mut *values {
            *x = s.floats(s.sub(s.load(x), mean));
        }
        values.as_flattened_mut()[width..].fill(0.0);
        let variance = s.floats(s.sum_lanes(sum_of_squares(s, values)))[0] / width as f32;
        let scale = s.splat(1.0 / (variance + eps).sqrt());
        for (x, (weight, bias)) in values.iter_mut().zip(weight.iter().zip(bias)) {
            *x = s.floats(s.fma(s.mul(s.load(x), scale), s.load(weight), s.load(bias)));
        }
    }
}

/// `out += x * factor`.
pub struct AddScaled<'a> {
    pub x: &'a [Floats],
    pub factor: f32,
    pub out: &'a mut [Floats],
}

impl Kernel for AddScaled<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (out, x) in self.out.iter_mut().zip(self.x) {
            *out = s.floats(s.fma(s.load(x), s.splat(self.factor), s.load(out)));
        }
    }
}

/// `x = cap * tanh(x / cap)`.
pub struct SoftCap<'a> {
    pub x: &'a mut [Floats],
    pub cap: f32,
}

impl Kernel for SoftCap<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for x in self.x {
            let slope = s.mul(s.load(x), s.splat(2.0 / self.cap));
            let raised = times_sigmoid(s, s.splat(2.0 * self.cap), slope);
            *x = s.floats(s.sub(raised, s.splat(self.cap)));
        }
    }
}

/// Turns each head's pairs by the angles whose cosines, then sines, are in `rotations`.
pub struct Rotate<'a> {
    pub x: &'a mut [f32],
    pub head_dim: usize,
    pub rotations: &'a [f32],
}

impl Kernel for Rotate<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, _s: S) {
        let (cosines, sines) = self.rotations.split_at(self.rotations.len() / 2);
        for head in self.x.chunks_exact_mut(self.head_dim) {
            let (first, second) = head.split_at_mut(cosines.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines))
            {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    }
}

/// Reads memory as fast as it can be read.
pub struct Stream<'a>(pub &'a [Floats]);

impl Kernel for Stream<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        // Several streams keep more reads in flight than one.
        const STREAMS: usize = 4;
        let (mut seen, len) = (s.splat_word(0), self.0.len() / STREAMS);
        for index in 0..len {
            for stream in 0..STREAMS {
                let line = &self.0[stream * len + index];
                s.prefetch(line.as_ptr().cast::<u8>().wrapping_add(512));
                seen = s.or(seen, s.load_words(bytemuck::cast_ref(line)));
            }
        }
        std::hint::black_box(s.words(seen));
    }
}

/// Adds a product's results, which lie as `[token][panel]`, times a factor for each lane of each panel.
pub struct AddScaledLanes<'a> {
    pub x: &'a [Floats],
    pub factors: [Floats; MAX_PANELS],
    pub out: &'a mut [Floats],
}

impl Kernel for AddScaledLanes<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (index, (x, out)) in self.x.iter().zip(self.out).enumerate() {
            *out =
                s.floats(s.fma(s.load(x), s.load(&self.factors[index % S::PANELS]), s.load(out)));
        }
    }
}

/// Adds each panel's bias to a product's results.
pub struct AddBias<'a> {
    pub bias: [&'a Floats; MAX_PANELS],
    pub out: &'a mut [Floats],
}

impl Kernel for AddBias<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for out in self.out.chunks_exact_mut(S::PANELS) {
            for p in 0..S::PANELS {
                out[p] = s.floats(s.add(s.load(&out[p]), s.load(self.bias[p])));
            }
        }
    }
}

/// Writes a product's results to each token's row, or adds them to it.
pub struct Deliver<'a, R> {
    pub values: &'a [Floats],
    pub add: bool,
    pub rows: R,
}

impl<'a, R: Iterator<Item = &'a mut [Floats]>> Kernel for Deliver<'_, R> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (values, row) in self.values.chunks_exact(S::PANELS).zip(self.rows) {
            for (value, out) in values.iter().zip(row) {
                let value = s.load(value);
                *out = s.floats(if self.add { s.add(s.load(out), value) } else { value });
            }
        }
    }
}
