//! What an answer cost.

use std::time::{Duration, Instant};

use reprise::Token;

/// Counts and times a request's tokens, over all its choices.
#[derive(Clone, Debug)]
pub struct Meter {
    /// Tokens in the prompt.
    pub prompt: usize,
    /// Those of them that came from the cache.
    pub cached: usize,
    /// Tokens generated.
    pub generated: usize,
    /// Those of them that were reasoning.
    pub reasoning: usize,
    /// Drafts that the model has checked.
    pub drafted: usize,
    /// Those of them that were right.
    pub accepted: usize,
    /// The time until the prompt was processed.
    pub prompt_time: Duration,
    choices: usize,
    start: Instant,
    total_time: Duration,
}

impl Meter {
    /// Starts the clock, for a prompt of so many tokens.
    pub fn start(prompt: usize, choices: usize) -> Self {
        Self {
            prompt,
            cached: 0,
            generated: 0,
            reasoning: 0,
            drafted: 0,
            accepted: 0,
            prompt_time: Duration::ZERO,
            choices,
            start: Instant::now(),
            total_time: Duration::ZERO,
        }
    }

    /// A prompt has been processed, and so many of its tokens were cached.
    pub fn count_prompt(&mut self, cached: usize) {
        self.cached += cached;
        self.prompt_time = self.start.elapsed();
    }

    /// A token has been generated.
    pub fn count_token(&mut self, token: &Token, is_reasoning: bool) {
        self.drafted += usize::from(token.drafts().drafted);
        self.accepted += usize::from(token.drafts().is_accepted);
        self.generated += 1;
        self.reasoning += usize::from(is_reasoning);
        self.total_time = self.start.elapsed();
    }

    /// Tokens of the prompt that were computed.
    pub fn fresh(&self) -> usize {
        self.prompt - self.cached
    }

    /// The time from the end of the prompt to the latest token.
    pub fn decode_time(&self) -> Duration {
        self.total_time.saturating_sub(self.prompt_time)
    }

    /// Tokens of the prompt that were computed each second, if any were.
    pub fn prefill_rate(&self) -> Option<f64> {
        rate(self.fresh(), self.prompt_time)
    }

    /// Tokens generated each second. Each choice's first token is left out, since it comes with the prompt.
    pub fn decode_rate(&self) -> Option<f64> {
        rate(self.generated.saturating_sub(self.choices), self.decode_time())
    }
}

fn rate(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}
