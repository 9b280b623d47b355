//! The model's own log-probabilities, before any bias or sampling.

use arrayvec::ArrayVec;

use super::math::LogSoftmax;

/// The most alternatives that a generated token can list.
pub const MAX_ALTERNATIVES: usize = 20;

/// A token and its natural-log probability.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token.
    pub token: u32,
    /// Its log-probability.
    pub logprob: f32,
}

/// How likely a given token was.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The token's log-probability.
    pub logprob: f32,
    /// The likeliest token in its place, which may be itself.
    pub best: Logprob,
}

impl Score {
    pub(crate) fn new(logits: &[f32], token: u32) -> Self {
        let Logprobs { own, best } = Logprobs::new(logits, token, 1);
        Self {
            logprob: own,
            best: best.first().copied().unwrap_or(Logprob { token, logprob: own }),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Logprobs {
    pub own: f32,
    /// The likeliest first, and the lower id first among equals.
    pub best: ArrayVec<Logprob, MAX_ALTERNATIVES>,
}

impl Logprobs {
    pub fn new(logits: &[f32], token: u32, alternatives: usize) -> Self {
        let softmax = LogSoftmax::of(logits);
        let mut best = ArrayVec::<Logprob, MAX_ALTERNATIVES>::new();
        let mut floor = if alternatives == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
        for (token, &logit) in (0..).zip(logits) {
            if logit > floor {
                best.truncate(alternatives - 1);
                let place = best.partition_point(|other| other.logprob >= logit);
                best.insert(place, Logprob { token, logprob: logit });
                floor = best.get(alternatives - 1).map_or(floor, |last| last.logprob);
            }
        }
        best.iter_mut().for_each(|entry| entry.logprob = softmax.apply(entry.logprob));
        Self { own: softmax.apply(logits[token as usize]), best }
    }
}
