//! How tokens are chosen.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use reprise::{Dry, Mirostat, Model, Sampler, Sampling, Xtc};

use super::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (over the model's defaults, which `reprise info` shows)")]
pub struct SamplingFlags {
    /// Divides the logits. 0 always takes the best token
    #[arg(long, visible_alias = "temp", value_name = "T", value_parser = parse::from_zero)]
    temperature: Option<f32>,
    /// Repeats an answer [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keep so many of the likeliest tokens. 0 is off
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Keep the likeliest tokens, up to this probability. 1 is off
    #[arg(long, value_name = "P", value_parser = parse::share)]
    top_p: Option<f32>,
    /// Keep tokens that are at least this share as likely as the best. 0 is off
    #[arg(long, value_name = "P", value_parser = parse::share)]
    min_p: Option<f32>,
    /// Keep the most typical tokens, up to this probability. 1 is off
    #[arg(long, value_name = "P", value_parser = parse::share)]
    typical_p: Option<f32>,
    /// Keep logits within so many standard deviations of the highest. 0 is off
    #[arg(long, value_name = "X", value_parser = parse::from_zero)]
    top_n_sigma: Option<f32>,
    /// Add to a token's logit; -inf bans it. May be repeated
    #[arg(long, value_name = "ID=BIAS", value_parser = parse::logit_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Weakens tokens that are in the context. 1 is off
    #[arg(long, value_name = "X", value_parser = parse::positive)]
    repetition_penalty: Option<f32>,
    /// Subtracted for each time that a token was generated
    #[arg(long, value_name = "X", value_parser = parse::finite)]
    frequency_penalty: Option<f32>,
    /// Subtracted if a token was generated at all
    #[arg(long, value_name = "X", value_parser = parse::finite)]
    presence_penalty: Option<f32>,
    /// How many of the latest tokens the penalties and DRY look at [default: all]
    #[arg(long, value_name = "N")]
    penalty_window: Option<usize>,
    /// Turns on DRY, which penalises repeated runs of tokens; try 0.8
    #[arg(long, value_name = "X", value_parser = parse::from_zero)]
    dry_multiplier: Option<f32>,
    /// The growth of DRY's penalty with each further token [default: 1.75]
    #[arg(long, value_name = "X", value_parser = parse::from_one, requires = "dry_multiplier")]
    dry_base: Option<f32>,
    /// The shortest repeat that DRY counts [default: 2]
    #[arg(long, value_name = "N", value_parser = parse::count(1..=256))]
    #[arg(requires = "dry_multiplier")]
    dry_allowed_length: Option<usize>,
    /// A text that no repeat runs through. May be repeated [default: newline, colon, quote, asterisk]
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    #[arg(requires = "dry_multiplier")]
    dry_breaker: Option<Vec<String>>,
    /// Turns on XTC, which removes the top choices with this probability; try 0.5
    #[arg(long, value_name = "P", value_parser = parse::share)]
    xtc_probability: Option<f32>,
    /// The probability that makes a top choice for XTC [default: 0.1]
    #[arg(long, value_name = "P", value_parser = parse::share, requires = "xtc_probability")]
    xtc_threshold: Option<f32>,
    /// Turns on Mirostat 2, with this target surprise in bits; try 5
    #[arg(long, value_name = "X", value_parser = parse::from_zero)]
    mirostat_tau: Option<f32>,
    /// How fast Mirostat adapts [default: 0.1]
    #[arg(long, value_name = "X", value_parser = parse::from_zero, requires = "mirostat_tau")]
    mirostat_eta: Option<f32>,
}

impl SamplingFlags {
    /// The model's defaults with these flags over them, checked.
    pub fn over(self, model: &Model) -> Result<Sampling> {
        let mut sampling = model.sampling();
        sampling.seed = self.seed;
        sampling.logit_bias = self.logit_bias;
        sampling.penalty_window = self.penalty_window;
        set(&mut sampling.temperature, self.temperature);
        set(&mut sampling.top_k, self.top_k);
        set(&mut sampling.top_p, self.top_p);
        set(&mut sampling.min_p, self.min_p);
        set(&mut sampling.typical_p, self.typical_p);
        set(&mut sampling.top_n_sigma, self.top_n_sigma);
        set(&mut sampling.repetition_penalty, self.repetition_penalty);
        set(&mut sampling.frequency_penalty, self.frequency_penalty);
        set(&mut sampling.presence_penalty, self.presence_penalty);
        if let Some(multiplier) = self.dry_multiplier {
            let dry = sampling.dry.get_or_insert_with(Dry::default);
            dry.multiplier = multiplier;
            set(&mut dry.base, self.dry_base);
            set(&mut dry.allowed_length, self.dry_allowed_length);
            set(&mut dry.breakers, self.dry_breaker);
        }
        if let Some(probability) = self.xtc_probability {
            let xtc = sampling.xtc.get_or_insert_with(Xtc::default);
            xtc.probability = probability;
            set(&mut xtc.threshold, self.xtc_threshold);
        }
        if let Some(tau) = self.mirostat_tau {
            let mirostat = sampling.mirostat.get_or_insert_with(Mirostat::default);
            mirostat.tau = tau;
            set(&mut mirostat.eta, self.mirostat_eta);
        }
        ensure!(
            sampling.penalty_window.is_none() || has_penalty(&sampling),
            "--penalty-window has nothing to act on; add a penalty, such as --repetition-penalty"
        );
        Sampler::new(model, &sampling)?;
        Ok(sampling)
    }
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

fn has_penalty(sampling: &Sampling) -> bool {
    sampling.repetition_penalty != 1.0
        || sampling.frequency_penalty != 0.0
        || sampling.presence_penalty != 0.0
        || sampling.dry.is_some()
}
