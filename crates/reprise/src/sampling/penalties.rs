//! Stages that lower the logits of what has been said before.

use super::settings::{Dry, Sampling};

/// Longer repeats count as this long, which bounds the search.
const LONGEST_REPEAT: usize = 64;

/// Applies the repetition, frequency and presence penalties. Tokens from `first_sampled` on were generated.
/// `counts` has a zero for each token of the vocabulary, before and after.
pub fn penalise(
    logits: &mut [f32],
    settings: &Sampling,
    history: &[u32],
    first_sampled: usize,
    counts: &mut [u32],
) {
    let start = window_start(settings, history);
    if settings.repetition_penalty != 1.0 {
        history[start..].iter().for_each(|&token| counts[token as usize] = 1);
        drain(counts, &history[start..], |token, _| {
            let (logit, penalty) = (logits[token], settings.repetition_penalty);
            logits[token] = if logit > 0.0 { logit / penalty } else { logit * penalty };
        });
    }
    if settings.frequency_penalty != 0.0 || settings.presence_penalty != 0.0 {
        let sampled = &history[start.max(first_sampled)..];
        sampled.iter().for_each(|&token| counts[token as usize] += 1);
        drain(counts, sampled, |token, count| {
            logits[token] -= count as f32 * settings.frequency_penalty + settings.presence_penalty;
        });
    }
}

/// Lowers each token that would continue a repeat, by the length of that repeat. `breakers` is sorted.
pub fn dont_repeat(
    logits: &mut [f32],
    dry: &Dry,
    breakers: &[u32],
    window: &[u32],
    counts: &mut [u32],
) {
    let is_breaker = |token: &u32| breakers.binary_search(token).is_ok();
    let longest = LONGEST_REPEAT.max(dry.allowed_length);
    let ending = window.iter().rev().take(longest).take_while(|token| !is_breaker(token)).count();
    let ending = window[window.len() - ending..].iter().rev();
    for (at, next) in window.iter().enumerate() {
        let repeat =
            window[..at].iter().rev().zip(ending.clone()).take_while(|(a, b)| a == b).count();
        if repeat >= dry.allowed_length && !is_breaker(next) {
            counts[*next as usize] = counts[*next as usize].max(repeat as u32);
        }
    }
    drain(counts, window, |token, repeat| {
        let excess = (repeat as usize - dry.allowed_length) as f32;
        logits[token] -= (dry.multiplier * libm::powf(dry.base, excess)).min(1e30);
    });
}

pub fn window_start(settings: &Sampling, history: &[u32]) -> usize {
    settings.penalty_window.map_or(0, |window| history.len().saturating_sub(window))
}

/// Visits each of `tokens` whose count is not zero once, and clears the count.
fn drain(counts: &mut [u32], tokens: &[u32], mut visit: impl FnMut(usize, u32)) {
    for &token in tokens {
        let count = std::mem::take(&mut counts[token as usize]);
        if count > 0 {
            visit(token as usize, count);
        }
    }
}
