//! What the options mean: each group, turned into the engine's own types.

use std::path::Path;

use reprise::{
    ChatRequest, ContextOptions, Dry, EmbedRequest, GenerateOptions, Grammar, Guidance, Input,
    Loader, Model, RerankRequest, Sampling, Speculation, Xtc,
};

use super::schema::*;
use super::values::*;
use super::{Group, Invalid, Source};

/// Reads the sampling settings, when to stop, guidance, a format and what to report. What is not given stays as in `defaults`.
/// `encode` gives the tokens of a negative prompt's text.
pub fn read_generation<E: From<Invalid>>(
    source: &mut impl Source,
    defaults: GenerateOptions,
    encode: impl FnOnce(String) -> Result<Vec<u32>, E>,
) -> Result<GenerateOptions, E> {
    let mut options = defaults;
    let sampling = options.sampling.take().unwrap_or_default();
    options.sampling = Some(SamplingOptions::read(source)?.over(sampling)?);
    StopOptions::read(source)?.apply(&mut options);
    options.guidance = GuidanceOptions::read(source)?.guidance(encode)?;
    FormatOptions::read(source)?.apply(&mut options.grammar)?;
    ReportOptions::read(source)?.apply(&mut options);
    Ok(options)
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

impl SamplingOptions {
    /// The settings for an answer: these options over `defaults`, checked. A stage that is off is left
    /// out, so its other options are not judged.
    pub fn over(&self, defaults: Sampling) -> Result<Sampling, Invalid> {
        let mut sampling = self.merged_with(defaults)?;
        let has_window = sampling.penalty_window != Some(0);
        sampling.dry = sampling.dry.filter(|dry| dry.multiplier != 0.0 && has_window);
        sampling.xtc = sampling.xtc.filter(|xtc| xtc.probability != 0.0);
        sampling.check().map_err(out_of_range)?;
        Ok(sampling)
    }

    /// These options over `defaults`, as the defaults of later requests. DRY and XTC keep their settings
    /// while they are off, since a request may turn them on.
    pub fn merged_with(&self, defaults: Sampling) -> Result<Sampling, Invalid> {
        let mut sampling = defaults;
        set(&mut sampling.temperature, self.temperature);
        set(&mut sampling.seed, self.seed.map(|Seed(seed)| seed));
        set(&mut sampling.top_k, self.top_k.map(|Limit(count)| count.unwrap_or(0)));
        set(&mut sampling.top_p, self.top_p);
        set(&mut sampling.min_p, self.min_p);
        set(&mut sampling.typical_p, self.typical_p);
        set(&mut sampling.top_n_sigma, self.top_n_sigma.map(|n| if n == -1.0 { 0.0 } else { n }));
        set(&mut sampling.logit_bias, self.logit_bias.clone().map(|Biases(biases)| biases));
        set(&mut sampling.repetition_penalty, self.repetition_penalty);
        set(&mut sampling.frequency_penalty, self.frequency_penalty);
        set(&mut sampling.presence_penalty, self.presence_penalty);
        set(&mut sampling.penalty_window, self.repeat_last_n.map(|Limit(window)| window));
        self.merge_dry(&mut sampling)?;
        self.merge_xtc(&mut sampling);
        self.merge_mirostat(&mut sampling);
        Ok(sampling)
    }

    fn merge_dry(&self, sampling: &mut Sampling) -> Result<(), Invalid> {
        let dry = match (&mut sampling.dry, self.dry_multiplier) {
            (None, None) => return Ok(()),
            (dry, _) => dry.get_or_insert_with(Dry::default),
        };
        set(&mut dry.multiplier, self.dry_multiplier);
        set(&mut dry.base, self.dry_base);
        set(&mut dry.allowed_length, self.dry_allowed_length);
        set(&mut dry.breakers, self.dry_sequence_breakers.clone());

        // The engine has one window for DRY and the other penalties.
        match self.dry_penalty_last_n {
            Some(Limit(Some(0))) => dry.multiplier = 0.0,
            Some(Limit(window)) if dry.multiplier != 0.0 && window != sampling.penalty_window => {
                if has_plain_penalty(sampling) {
                    let problem =
                        "must equal `repeat_last_n` while DRY and another penalty are both on";
                    return Err(Invalid::new("dry_penalty_last_n", problem));
                }
                sampling.penalty_window = window;
            }
            _ => {}
        }
        Ok(())
    }

    fn merge_xtc(&self, sampling: &mut Sampling) {
        let xtc = match (&mut sampling.xtc, self.xtc_probability) {
            (None, None) => return,
            (xtc, _) => xtc.get_or_insert_with(Xtc::default),
        };
        set(&mut xtc.probability, self.xtc_probability);
        set(&mut xtc.threshold, self.xtc_threshold);
    }

    fn merge_mirostat(&self, sampling: &mut Sampling) {
        match self.mirostat {
            Some(MirostatMode::Off) => sampling.mirostat = None,
            Some(MirostatMode::Second) => _ = sampling.mirostat.get_or_insert_default(),
            None => {}
        }
        if let Some(mirostat) = &mut sampling.mirostat {
            set(&mut mirostat.tau, self.mirostat_tau);
            set(&mut mirostat.eta, self.mirostat_eta);
        }
    }
}

/// Whether a penalty other than DRY is on.
pub fn has_plain_penalty(sampling: &Sampling) -> bool {
    sampling.repetition_penalty != 1.0
        || sampling.frequency_penalty != 0.0
        || sampling.presence_penalty != 0.0
}

/// The engine's refusal of a sampling setting, under the name of its option.
fn out_of_range(error: reprise::Error) -> Invalid {
    match error {
        reprise::Error::Setting { name, value, expected, .. } => {
            Invalid::new(name, format!("is {value}, but must be {expected}"))
        }
        other => Invalid::new("sampling", format!("cannot be used: {other}")),
    }
}

impl StopOptions {
    /// Writes what was given into `options`.
    pub fn apply(self, options: &mut GenerateOptions) {
        set(&mut options.max_tokens, self.max_tokens.map(|Limit(count)| count));
        set(&mut options.stop, self.stop.map(|StopStrings(texts)| texts));
        options.stop.retain(|text| !text.is_empty());
        set(&mut options.stop_tokens, self.stop_token_ids);
        // Each choice gets a copy of these, and searches it for each token.
        options.stop_tokens.sort_unstable();
        options.stop_tokens.dedup();
        set(&mut options.ignore_eos, self.ignore_eos);
    }
}

impl GuidanceOptions {
    /// Refuses either option without the other, unless it asks for nothing.
    pub fn check(&self) -> Result<(), Invalid> {
        match (&self.negative_prompt, self.guidance_scale) {
            (None, None) | (Some(_), Some(_)) | (None, Some(1.0)) => Ok(()),
            (Some(NegativePrompt::Text(text)), None) if text.is_empty() => Ok(()),
            (Some(_), None) => {
                Err(Invalid::new("negative_prompt", "needs `guidance_scale`; add it"))
            }
            (None, Some(_)) => {
                Err(Invalid::new("guidance_scale", "needs `negative_prompt`; add it"))
            }
        }
    }

    /// The guidance, if any was asked for. `encode` gives the tokens of a negative prompt's text.
    pub fn guidance<E: From<Invalid>>(
        self,
        encode: impl FnOnce(String) -> Result<Vec<u32>, E>,
    ) -> Result<Option<Guidance>, E> {
        self.check()?;
        let scale = self.guidance_scale.filter(|&scale| scale != 1.0);
        let (Some(prompt), Some(scale)) = (self.negative_prompt, scale) else { return Ok(None) };
        let tokens = match prompt {
            NegativePrompt::Tokens(tokens) => tokens,
            NegativePrompt::Text(text) => encode(text)?,
        };
        Ok(Some(Guidance::new(tokens, scale)))
    }
}

impl FormatOptions {
    /// Writes the format that was given into `format`.
    pub fn apply(self, format: &mut Option<Grammar>) -> Result<(), Invalid> {
        if let Some(schema) = self.schema {
            set_format(format, "schema", schema.grammar("schema")?)?;
        }
        set_format(format, "regex", self.regex.map(Grammar::regex))?;
        set_format(format, "grammar", self.grammar.and_then(GrammarText::grammar))
    }
}

/// Makes what the option `name` gave the request's format, and refuses a second one.
pub fn set_format(
    format: &mut Option<Grammar>,
    name: &'static str,
    given: Option<Grammar>,
) -> Result<(), Invalid> {
    match given.and_then(|grammar| format.replace(grammar)) {
        Some(_) => Err(Invalid::new(name, "is a second format for the answer; give only one")),
        None => Ok(()),
    }
}

impl ChoiceOptions {
    /// The number of answers.
    pub fn count(self) -> usize {
        self.n.map_or(1, |ChoiceCount(count)| count)
    }
}

impl LogprobOptions {
    /// The number of alternatives, if log-probabilities were asked for.
    pub fn alternatives(self) -> Option<usize> {
        self.logprobs.map(|AlternativeCount(count)| count)
    }
}

impl ReportOptions {
    /// Writes what was given into `options`.
    pub fn apply(self, options: &mut GenerateOptions) {
        set(&mut options.post_sampling_probs, self.post_sampling_probs);
        set(&mut options.return_receipt, self.return_receipt);
    }
}

impl ChatOptions {
    /// Writes what was given into `request`.
    pub fn apply(self, request: &mut ChatRequest) {
        set(&mut request.parallel_tool_calls, self.parallel_tool_calls);
        set(&mut request.variables, self.chat_template_kwargs);
        request.thinking.enabled = self.thinking.map(|switch| switch.is_on);
        request.thinking.effort = self.reasoning_effort;
        let budget = self.thinking_budget_tokens.and_then(|Limit(budget)| budget);
        request.thinking.budget = budget.or(self.thinking.and_then(|switch| switch.budget));
    }
}

impl LoadOptions {
    /// A loader for `model`.
    pub fn loader<'a>(self, model: impl AsRef<Path>) -> reprise::Result<Loader<'a>> {
        let mut loader = Model::loader(model);
        if let Some(name) = self.device {
            loader = loader.device(name.parse()?);
        }
        if let Some(threads) = self.threads {
            loader = loader.threads(threads);
        }
        if let Some(kv) = self.kv {
            loader = loader.kv(kv);
        }
        if let Some(source) = self.chat_template {
            loader = loader.chat_template(source);
        }
        if let Some(most) = self.image_tokens {
            loader = loader.image_tokens(most);
        }
        loader = match self.mmproj {
            Some(PathOrFalse(Some(path))) => loader.mmproj(path),
            Some(PathOrFalse(None)) => loader.no_mmproj(),
            None => loader,
        };
        Ok(match self.draft_head {
            Some(PathOrFalse(Some(source))) => loader.draft_head(source),
            Some(PathOrFalse(None)) => loader.no_draft_head(),
            None => loader,
        })
    }
}

impl From<LimitOptions> for ContextOptions {
    fn from(limits: LimitOptions) -> Self {
        let mut options = Self::default();
        options.context = limits.context;
        options.cache_size = limits.cache_size;
        options.batch_size = limits.batch_size;
        if limits.speculation == Some(false) {
            options.speculation = Speculation::Off;
        }
        options
    }
}

impl EmbedOptions {
    /// A request to embed `input` in this way.
    pub fn request(self, input: impl IntoIterator<Item = impl Into<Input>>) -> EmbedRequest {
        let mut request = EmbedRequest::new(input);
        (request.prompt_name, request.dimensions) = (self.prompt_name, self.dimensions);
        request.truncate = self.truncate.unwrap_or(false);
        request
    }
}

impl RerankOptions {
    /// A request to rerank `documents` in this way.
    pub fn request(self, query: String, documents: Vec<String>) -> RerankRequest {
        let mut request = RerankRequest::new(query, documents);
        (request.top_n, request.instruction) = (self.top_n, self.instruction);
        request.truncate = self.truncate.unwrap_or(false);
        request.max_tokens_per_doc = self.max_tokens_per_doc;
        request
    }
}
