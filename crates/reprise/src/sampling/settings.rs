//! What users set.

use std::fmt;
use std::sync::Arc;

use reprise_formats::SamplingDefaults;

use crate::{BuiltInStage, Error, Result};

/// The most sequence breakers that [`Dry`] takes. Each is looked for in the whole vocabulary.
const MAX_BREAKERS: usize = 32;

/// How the next token is chosen. The fields stand in the order in which they act.
///
/// [`Model::sampling`](crate::Model::sampling) gives the model's own defaults, and [`Default`] the
/// settings that change nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampling {
    /// Added to these tokens' logits. Negative infinity bans a token.
    pub logit_bias: Vec<(u32, f32)>,
    /// How many of the latest tokens the penalties and DRY look at. `None` is all.
    pub penalty_window: Option<usize>,
    /// Divides positive and multiplies negative logits of tokens in the context. 1 is off.
    pub repetition_penalty: f32,
    /// Subtracted for each time that a token was generated.
    pub frequency_penalty: f32,
    /// Subtracted if a token was generated at all.
    pub presence_penalty: f32,
    /// Penalises tokens that would continue a repeated run.
    pub dry: Option<Dry>,
    /// Your own stages.
    pub stages: Vec<Arc<dyn Stage>>,
    /// Keeps logits within so many standard deviations of the highest. 0 is off.
    pub top_n_sigma: f32,
    /// Keeps so many of the likeliest tokens. 0 is off.
    pub top_k: usize,
    /// Keeps the most typical tokens, up to this probability. 1 is off.
    pub typical_p: f32,
    /// Keeps the likeliest tokens, up to this probability. 1 is off.
    pub top_p: f32,
    /// Keeps tokens that are at least this share as likely as the best. 0 is off.
    pub min_p: f32,
    /// Sometimes removes the likeliest tokens.
    pub xtc: Option<Xtc>,
    /// Divides the logits that remain. 0 takes the best of them.
    pub temperature: f32,
    /// Steers the tokens' surprise toward a target.
    pub mirostat: Option<Mirostat>,
    /// With the choice and the position, decides the random numbers. `None` takes a new one each time.
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            logit_bias: Vec::new(),
            penalty_window: None,
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            dry: None,
            stages: Vec::new(),
            top_n_sigma: 0.0,
            top_k: 0,
            typical_p: 1.0,
            top_p: 1.0,
            min_p: 0.0,
            xtc: None,
            temperature: 1.0,
            mirostat: None,
            seed: None,
        }
    }
}

impl Sampling {
    /// Always the likeliest token.
    pub fn greedy() -> Self {
        Self { temperature: 0.0, ..Self::default() }
    }

    /// A model that says nothing gets a mild temperature and no far tail.
    pub(crate) fn for_model(own: &SamplingDefaults) -> Self {
        let is_silent = own.temperature.or(own.top_p).or(own.min_p).or(own.typical_p).is_none()
            && own.top_k.is_none();
        let share = |p: Option<f32>| p.filter(|p| (0.0..=1.0).contains(p));
        Self {
            repetition_penalty: own.repetition_penalty.filter(|&p| p > 0.0).unwrap_or(1.0),
            top_k: own.top_k.unwrap_or(0),
            typical_p: share(own.typical_p).unwrap_or(1.0),
            top_p: share(own.top_p).unwrap_or(1.0),
            min_p: share(own.min_p).unwrap_or(if is_silent { 0.05 } else { 0.0 }),
            temperature: own.temperature.unwrap_or(if is_silent { 0.8 } else { 1.0 }),
            frequency_penalty: own.frequency_penalty.unwrap_or(0.0),
            presence_penalty: own.presence_penalty.unwrap_or(0.0),
            penalty_window: own.penalty_window,
            seed: own.seed,
            ..Self::default()
        }
    }

    /// Whether any stage changes logits.
    pub(super) fn edits(&self) -> bool {
        !self.logit_bias.is_empty()
            || self.repetition_penalty != 1.0
            || self.frequency_penalty != 0.0
            || self.presence_penalty != 0.0
            || self.dry.as_ref().is_some_and(|dry| dry.multiplier > 0.0)
            || !self.stages.is_empty()
    }

    /// Whether only top-k, top-p and min-p remove tokens.
    pub(super) fn narrows_plainly(&self) -> bool {
        self.top_n_sigma == 0.0
            && self.typical_p == 1.0
            && self.xtc.as_ref().is_none_or(|xtc| xtc.probability == 0.0)
            && self.mirostat.is_none()
    }

    /// Whether every token that is not banned can be drawn.
    pub(super) fn keeps_every_token(&self) -> bool {
        let is_unlimited = self.top_k == 0 && self.top_p == 1.0 && self.min_p == 0.0;
        self.narrows_plainly() && is_unlimited && self.temperature > 0.0
    }

    pub(crate) fn validate(&self, vocab_size: usize) -> Result<()> {
        for &(token, _) in &self.logit_bias {
            Error::check_tokens(&[token], vocab_size)?;
        }
        self.check()
    }

    /// Refuses a setting that is out of range. Generating does so too, but this needs no model, so it can
    /// find a mistake before one is loaded.
    pub fn check(&self) -> Result<()> {
        let any = |name, x: f32| Error::check(name, x, x.is_finite(), "a finite number");
        let least = |name, x: f32| Error::check(name, x, x.is_finite() && x >= 0.0, "0 or more");
        let share = |name, x: f32| Error::check(name, x, (0.0..=1.0).contains(&x), "from 0 to 1");
        for &(_, bias) in &self.logit_bias {
            Error::check("logit_bias", bias, bias < f32::INFINITY, "a number below infinity")?;
        }
        let penalty = self.repetition_penalty;
        Error::check(
            "repetition_penalty",
            penalty,
            penalty.is_finite() && penalty > 0.0,
            "above 0",
        )?;
        any("frequency_penalty", self.frequency_penalty)?;
        any("presence_penalty", self.presence_penalty)?;
        least("top_n_sigma", self.top_n_sigma)?;
        share("typical_p", self.typical_p)?;
        share("top_p", self.top_p)?;
        share("min_p", self.min_p)?;
        least("temperature", self.temperature)?;
        if let Some(Dry { multiplier, base, allowed_length: length, breakers }) = &self.dry {
            least("dry_multiplier", *multiplier)?;
            Error::check("dry_base", base, base.is_finite() && *base >= 1.0, "1 or more")?;
            Error::check(
                "dry_allowed_length",
                length,
                (1..=256).contains(length),
                "from 1 to 256",
            )?;
            let count = breakers.len();
            let shown = format_args!("a list of {count}");
            Error::check("dry_sequence_breakers", shown, count <= MAX_BREAKERS, "32 at most")?;
        }
        if let Some(xtc) = &self.xtc {
            share("xtc_probability", xtc.probability)?;
            share("xtc_threshold", xtc.threshold)?;
        }
        if let Some(mirostat) = &self.mirostat {
            least("mirostat_tau", mirostat.tau)?;
            least("mirostat_eta", mirostat.eta)?;
        }
        Ok(())
    }
}

/// A stage of your own, which edits the logits in place. Any such closure is one.
///
/// It should depend on its arguments alone: an engine calls it for many sequences, and a draft model calls
/// it for tokens that may never be used.
pub trait Stage: Send + Sync {
    /// Edits the logits of the token that follows `history`.
    fn apply(&self, logits: &mut [f32], history: &[u32]);

    /// How a receipt records it.
    #[doc(hidden)]
    fn built_in(&self) -> Option<BuiltInStage> {
        None
    }
}

impl<F: Fn(&mut [f32], &[u32]) + Send + Sync> Stage for F {
    fn apply(&self, logits: &mut [f32], history: &[u32]) {
        self(logits, history);
    }
}

impl fmt::Debug for dyn Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stage")
    }
}

/// "Don't repeat yourself": a token that would continue a repeat of `n` tokens loses
/// `multiplier * base^(n - allowed_length)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dry {
    /// The penalty for the shortest repeat.
    pub multiplier: f32,
    /// Its growth with each further token.
    pub base: f32,
    /// The shortest repeat that counts.
    pub allowed_length: usize,
    /// No repeat runs through a token whose text holds one of these.
    pub breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(String::from).to_vec();
        Self { multiplier: 0.8, base: 1.75, allowed_length: 2, breakers }
    }
}

/// "Exclude top choices": of the tokens that reach a probability, only the least likely stays.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Xtc {
    /// The chance that it acts on a token.
    pub probability: f32,
    /// The probability that makes a top choice.
    pub threshold: f32,
}

impl Default for Xtc {
    fn default() -> Self {
        Self { probability: 0.5, threshold: 0.1 }
    }
}

/// Mirostat 2.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mirostat {
    /// The target surprise, in bits.
    pub tau: f32,
    /// How fast the limit on surprise adapts.
    pub eta: f32,
}

impl Default for Mirostat {
    fn default() -> Self {
        Self { tau: 5.0, eta: 0.1 }
    }
}
