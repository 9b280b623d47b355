//! Convolutions, Gated DeltaNet and Mamba2, one token after another. Each has this one form, so chunk sizes change no number.

use super::rows::{sum_of_squares, times_sigmoid};
use crate::simd::{Floats, Kernel, Simd};

/// Runs one head of one token through the causal convolution, in place.
pub struct Convolve<'a> {
    pub x: &'a mut [Floats],
    /// The earlier inputs, `[taps - 1][x.len()]`, the oldest first. It takes in `x`.
    pub history: &'a mut [Floats],
    /// From this head's channels in the oldest tap.
    pub weights: &'a [Floats],
    /// Vectors from one tap's weights to the next.
    pub stride: usize,
    /// From this head's channels.
    pub bias: Option<&'a [Floats]>,
    pub has_silu: bool,
    /// The head is then scaled to this length, if there is one.
    pub length: Option<f32>,
}

impl Kernel for Convolve<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (len, earlier) = (self.x.len(), self.history.len() / self.x.len());
        for i in 0..len {
            let (mut sum, mut newer) = (s.splat(0.0), s.load(&self.x[i]));
            for tap in (0..earlier).rev() {
                sum = s.fma(newer, s.load(&self.weights[(tap + 1) * self.stride + i]), sum);
                let older = &mut self.history[tap * len + i];
                newer = s.load(&std::mem::replace(older, s.floats(newer)));
            }
            sum = s.fma(newer, s.load(&self.weights[i]), sum);
            if let Some(bias) = self.bias {
                sum = s.add(sum, s.load(&bias[i]));
            }
            self.x[i] = s.floats(if self.has_silu { times_sigmoid(s, sum, sum) } else { sum });
        }
        if let Some(length) = self.length {
            let squares = s.floats(s.sum_lanes(sum_of_squares(s, self.x)))[0];
            let scale = s.splat(length / (squares + 1e-6).sqrt());
            for x in self.x {
                *x = s.floats(s.mul(s.load(x), scale));
            }
        }
    }
}

/// What one token gives a strip.
pub struct Token<'a> {
    pub query: &'a [f32],
    pub key: &'a [f32],
    pub value: &'a Floats,
    /// The share of the state that is kept.
    pub kept: f32,
    /// The share that is learnt: of the value's surprise, or in a scan of the value.
    pub learnt: f32,
}

/// Takes tokens into a strip: the state's 16 columns that belong to 16 of a head's values.
pub struct DeltaRule<'a, T, O> {
    /// A row for each of a key's values.
    pub strip: &'a mut [Floats],
    pub rows: std::ops::Range<usize>,
    pub token: T,
    /// Is given each row, and what its query reads.
    pub out: O,
}

impl<'a, T: Fn(usize) -> Token<'a>, O: FnMut(usize, Floats)> Kernel for DeltaRule<'_, T, O> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let (len, mut recalled) = (self.strip.len(), s.splat(0.0));
        let ahead = self.strip.as_ptr_range().end;
        for (state, &key) in self.strip.iter().zip((self.token)(self.rows.start).key) {
            recalled = s.fma(s.load(state), s.splat(key), recalled);
        }
        // One pass updates the state, answers the query and recalls the next key's value.
        for row in self.rows.clone() {
            let token = (self.token)(row);
            let next_key = &(self.token)((row + 1).min(self.rows.end - 1)).key[..len];
            let (query, key, kept) = (&token.query[..len], &token.key[..len], s.splat(token.kept));
            let surprise = s.sub(s.load(token.value), s.mul(recalled, kept));
            let (change, mut read) = (s.mul(surprise, s.splat(token.learnt)), s.splat(0.0));
            recalled = s.splat(0.0);
            for i in 0..len {
                s.prefetch(ahead.wrapping_add(i).cast());
                let state = s.fma(s.splat(key[i]), change, s.mul(s.load(&self.strip[i]), kept));
                self.strip[i] = s.floats(state);
                read = s.fma(state, s.splat(query[i]), read);
                recalled = s.fma(state, s.splat(next_key[i]), recalled);
            }
            (self.out)(row, s.floats(read));
        }
    }
}

/// The same for Mamba2, which adds each value to the state without first recalling what that holds.
pub struct Scan<'a, T, O> {
    pub strip: &'a mut [Floats],
    pub rows: std::ops::Range<usize>,
    pub token: T,
    /// The share of the value that is added to what the query reads.
    pub skip: f32,
    pub out: O,
}

impl<'a, T: Fn(usize) -> Token<'a>, O: FnMut(usize, Floats)> Kernel for Scan<'_, T, O> {
    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        // Two sums, so that neither waits for the latency of the other's additions.
        let (ahead, pairs) = (self.strip.as_ptr_range().end, self.strip.as_chunks_mut::<2>().0);
        for row in self.rows {
            let token = (self.token)(row);
            let [query, key] =
                [token.query, token.key].map(|it| &it.as_chunks::<2>().0[..pairs.len()]);
            let (value, kept) = (s.load(token.value), s.splat(token.kept));
            let (change, mut read) = (s.mul(value, s.splat(token.learnt)), [s.splat(0.0); 2]);
            for i in 0..pairs.len() {
                for j in 0..2 {
                    s.prefetch(ahead.wrapping_add(2 * i + j).cast());
                    let state =
                        s.fma(s.splat(key[i][j]), change, s.mul(s.load(&pairs[i][j]), kept));
                    pairs[i][j] = s.floats(state);
                    read[j] = s.fma(state, s.splat(query[i][j]), read[j]);
                }
            }
            (self.out)(row, s.floats(s.fma(value, s.splat(self.skip), s.add(read[0], read[1]))));
        }
    }
}
