//! What every reply says about itself: what it cost, and what it takes to repeat it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::service::Service;

/// Counts and times a request's tokens.
pub struct Meter {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
    pub reasoning: usize,
    choices: usize,
    start: Instant,
    prompt_time: Duration,
    total_time: Duration,
}

impl Meter {
    pub fn start(prompt: usize, choices: usize) -> Self {
        Self {
            prompt,
            cached: 0,
            generated: 0,
            reasoning: 0,
            choices,
            start: Instant::now(),
            prompt_time: Duration::ZERO,
            total_time: Duration::ZERO,
        }
    }

    pub fn count_prompt(&mut self, cached: usize) {
        self.cached += cached;
        self.prompt_time = self.start.elapsed();
    }

    pub fn count_token(&mut self, is_reasoning: bool) {
        self.generated += 1;
        self.reasoning += usize::from(is_reasoning);
        self.total_time = self.start.elapsed();
    }

    /// Tokens of the prompt that were computed.
    pub fn fresh(&self) -> usize {
        self.prompt - self.cached
    }

    /// In llama.cpp's spelling.
    pub fn timings(&self) -> Value {
        let milliseconds = |time: Duration| time.as_micros() as f64 / 1e3;
        let rate = |tokens: usize, time: Duration| {
            if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
        };
        let decode_time = self.total_time.saturating_sub(self.prompt_time);
        // Each choice's first token comes with the prompt.
        let decoded = self.generated.saturating_sub(self.choices);
        json!({
            "cache_n": self.cached,
            "prompt_n": self.fresh(),
            "prompt_ms": milliseconds(self.prompt_time),
            "prompt_per_second": rate(self.fresh(), self.prompt_time),
            "predicted_n": self.generated,
            "predicted_ms": milliseconds(decode_time),
            "predicted_per_second": rate(decoded, decode_time),
        })
    }
}

pub fn fingerprint(service: &Service) -> String {
    format!("fp_{:032x}", service.engine().fingerprint())
}

/// The prefix, and 128 bits that no client can guess.
pub fn new_id(prefix: &str) -> String {
    let state = RandomState::new();
    format!("{prefix}{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
