//! Operations on one row of activations.

use crate::simd::{Floats, Kernel, Simd};

/// The rows are padded with zeros from `width` on.
pub struct RmsNorm<'a> {
    pub x: &'a [Floats],
    pub weight: &'a [Floats],
    pub width: usize,
    pub eps: f32,
    pub out: &'a mut [Floats],
}

impl Kernel for RmsNorm<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let mut squares = s.splat(0.0);
        for x in self.x {
            squares = s.fma(s.load(x), s.load(x), squares);
        }
        let mean = s.floats(s.sum_lanes(squares))[0] / self.width as f32;
        let scale = s.splat(1.0 / (mean + self.eps).sqrt());
        for ((out, x), weight) in self.out.iter_mut().zip(self.x).zip(self.weight) {
            *out = s.floats(s.mul(s.mul(s.load(x), scale), s.load(weight)));
        }
    }
}

/// `up *= silu(gate)`.
pub struct SwiGlu<'a> {
    pub gate: &'a [Floats],
    pub up: &'a mut [Floats],
}

impl Kernel for SwiGlu<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (up, gate) in self.up.iter_mut().zip(self.gate) {
            let gate = s.load(gate);
            let silu = s.div(gate, s.add(s.splat(1.0), s.exp(s.sub(s.splat(0.0), gate))));
            *up = s.floats(s.mul(silu, s.load(up)));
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
