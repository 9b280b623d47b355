//! One generated answer, with its counts and timings.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::Result;
use reprise::{Context, Finish, GenerateOptions, Token};

use crate::progress;

pub struct Answer {
    pub tokens: Vec<Token>,
    /// `None` if it was interrupted.
    pub finish: Option<Finish>,
    pub seed: u64,
    /// Tokens of the prompt that came from the cache.
    pub reused: usize,
    /// Those that were computed.
    pub computed: usize,
    /// Until the first token.
    pub prefill: Duration,
    /// From the first token to the last.
    pub decode: Duration,
    filled_context: bool,
}

impl Answer {
    /// Continues the context and passes on the text as it comes, until the end or `interrupt`.
    pub fn generate(
        context: &mut Context,
        options: &GenerateOptions,
        interrupt: &AtomicBool,
        mut on_text: impl FnMut(&str) -> io::Result<()>,
    ) -> Result<Self> {
        let is_wanted = || !interrupt.load(Ordering::Relaxed);
        let (prompt, start) = (context.usage().recorded, Instant::now());
        let mut generation = context.generate(options)?;
        let mut show_progress = progress::prefill(prompt);
        while is_wanted() && !generation.advance() {
            show_progress(generation.usage().processed);
        }
        drop(show_progress);
        let (usage, prefill) = (generation.usage(), start.elapsed());

        let mut tokens = Vec::new();
        while is_wanted()
            && let Some(token) = generation.next().transpose()?
        {
            on_text(token.text())?;
            tokens.push(token);
        }
        let finish = generation.finish();
        Ok(Self {
            filled_context: finish == Some(Finish::Length)
                && options.max_tokens != Some(tokens.len()),
            tokens,
            finish,
            seed: generation.seed(),
            reused: usage.reused,
            computed: usage.processed - usage.reused,
            prefill,
            decode: start.elapsed() - prefill,
        })
    }

    pub fn text(&self) -> String {
        self.tokens.iter().map(Token::text).collect()
    }

    /// Tokens a second, if any were computed.
    pub fn prefill_rate(&self) -> Option<f64> {
        rate(self.computed, self.prefill)
    }

    /// The same after the first token, which comes from the prefill.
    pub fn decode_rate(&self) -> Option<f64> {
        rate(self.tokens.len().saturating_sub(1), self.decode)
    }
}

fn rate(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}

/// The statistics, in one line.
impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let speed = |rate: Option<f64>| rate.map_or(String::new(), |r| format!(" at {r:.1} tok/s"));
        let (prefill, decode) = (speed(self.prefill_rate()), speed(self.decode_rate()));
        let ending = match self.finish {
            None => ", interrupted",
            Some(Finish::Length) if self.filled_context => ", cut short: the context is full",
            Some(Finish::Length) => ", cut short by --max-tokens",
            Some(_) => "",
        };
        let (Self { reused, computed, seed, .. }, count) = (self, self.tokens.len());
        write!(f, "[prompt: {reused} reused, {computed} computed{prefill} | ")?;
        write!(f, "answer: {count} generated{decode}{ending} | seed {seed}]")
    }
}
