//! What to generate, under the names that the server uses. The engine checks the ranges.

use std::collections::BTreeMap;

use reprise::{Dry, GenerateOptions, Grammar, Guidance, Mirostat, Model, Sampling, Xtc};
use serde::Deserialize;

use crate::{Error, Options, Result};

#[derive(Deserialize)]
#[serde(untagged, expecting = "give a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give each token id a number, or false for a ban")]
enum Bias {
    Amount(f32),
    IsAllowed(bool),
}

impl Options {
    /// Takes the sampling settings, when to stop, log-probabilities, guidance and a format.
    pub fn generation(&mut self, model: &Model) -> Result<GenerateOptions> {
        let mut options = GenerateOptions::new(self.sampling(model)?);
        options.max_tokens = self.take("max_tokens")?;
        options.stop = match self.take("stop")? {
            Some(Stop::One(text)) => vec![text],
            Some(Stop::Several(texts)) => texts,
            None => Vec::new(),
        };
        self.set("stop_token_ids", &mut options.stop_tokens)?;
        self.set("ignore_eos", &mut options.ignore_eos)?;
        options.logprobs = self.take("logprobs")?;
        let negative = self.take::<String>("negative_prompt")?;
        options.guidance = match (negative, self.take("guidance_scale")?) {
            (Some(text), Some(by)) => Some(Guidance::new(model.tokenizer().encode(&text)?, by)),
            (None, None) => None,
            _ => return Err(Error::invalid("give negative_prompt and guidance_scale together")),
        };
        options.grammar = self.format()?;
        Ok(options)
    }

    /// Takes the sampling settings alone, over the model's own.
    pub fn sampling(&mut self, model: &Model) -> Result<Sampling> {
        let mut sampling = model.sampling();
        self.set("temperature", &mut sampling.temperature)?;
        self.set("top_k", &mut sampling.top_k)?;
        self.set("top_p", &mut sampling.top_p)?;
        self.set("min_p", &mut sampling.min_p)?;
        self.set("typical_p", &mut sampling.typical_p)?;
        self.set("top_n_sigma", &mut sampling.top_n_sigma)?;
        self.set("repetition_penalty", &mut sampling.repetition_penalty)?;
        self.set("frequency_penalty", &mut sampling.frequency_penalty)?;
        self.set("presence_penalty", &mut sampling.presence_penalty)?;
        sampling.penalty_window = self.take("repeat_last_n")?;
        sampling.seed = self.take("seed")?;
        sampling.logit_bias = self.logit_bias()?;
        sampling.dry = self.dry()?;
        sampling.xtc = self.xtc()?;
        sampling.mirostat = self.mirostat()?;
        Ok(sampling)
    }

    fn logit_bias(&mut self) -> Result<Vec<(u32, f32)>> {
        let biases: BTreeMap<u32, Bias> = self.take("logit_bias")?.unwrap_or_default();
        let amounts = biases.into_iter().map(|(token, bias)| match bias {
            Bias::Amount(amount) => Ok((token, amount)),
            Bias::IsAllowed(false) => Ok((token, f32::NEG_INFINITY)),
            Bias::IsAllowed(true) => Err(Error::invalid("logit_bias takes numbers, or false")),
        });
        amounts.collect()
    }

    fn dry(&mut self) -> Result<Option<Dry>> {
        let mut dry = Dry::default();
        let is_given = self.set("dry_multiplier", &mut dry.multiplier)?;
        let is_tuned = self.set("dry_base", &mut dry.base)?
            | self.set("dry_allowed_length", &mut dry.allowed_length)?
            | self.set("dry_sequence_breakers", &mut dry.breakers)?;
        check_switch("dry_multiplier", is_given, is_tuned)?;
        Ok((is_given && dry.multiplier != 0.0).then_some(dry))
    }

    fn xtc(&mut self) -> Result<Option<Xtc>> {
        let mut xtc = Xtc::default();
        let is_given = self.set("xtc_probability", &mut xtc.probability)?;
        check_switch("xtc_probability", is_given, self.set("xtc_threshold", &mut xtc.threshold)?)?;
        Ok((is_given && xtc.probability != 0.0).then_some(xtc))
    }

    fn mirostat(&mut self) -> Result<Option<Mirostat>> {
        let (mode, mut mirostat) = (self.take::<u8>("mirostat")?, Mirostat::default());
        let is_tuned = self.set("mirostat_tau", &mut mirostat.tau)?
            | self.set("mirostat_eta", &mut mirostat.eta)?;
        check_switch("mirostat", mode.is_some(), is_tuned)?;
        match mode {
            None | Some(0) => Ok(None),
            Some(2) => Ok(Some(mirostat)),
            Some(_) => Err(Error::invalid("mirostat must be 0 for off, or 2 for Mirostat 2")),
        }
    }

    fn format(&mut self) -> Result<Option<Grammar>> {
        let formats = [
            self.take("schema")?.map(Grammar::json_schema),
            self.take::<String>("regex")?.map(Grammar::regex),
            self.take("grammar")?.map(gbnf_or_lark),
        ];
        let mut given = formats.into_iter().flatten();
        match (given.next(), given.next()) {
            (format, None) => Ok(format),
            _ => Err(Error::invalid("give only one of schema, regex and grammar")),
        }
    }
}

/// A stage's settings would do nothing without the option that turns it on.
fn check_switch(switch: &str, is_given: bool, is_tuned: bool) -> Result<()> {
    if is_tuned && !is_given {
        return Err(Error::invalid(format!("the stage's other settings need {switch}; add it")));
    }
    Ok(())
}

/// The first rule tells them apart.
fn gbnf_or_lark(text: String) -> Grammar {
    let is_rule = |line: &&str| line.contains(':') && !line.trim_start().starts_with('#');
    match text.lines().find(is_rule).and_then(|rule| rule.split_once(':')) {
        Some((_, body)) if body.starts_with(":=") => Grammar::gbnf(text),
        _ => Grammar::lark(text),
    }
}
