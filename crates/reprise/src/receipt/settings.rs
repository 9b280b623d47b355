//! A receipt's settings and grammar. They are spelt out apart from the options, since the format must not change with those.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::unusable;
use crate::chat::Budget;
use crate::generation::Stream;
use crate::grammar::Source;
use crate::sampling::infill;
use crate::{
    Dry, Error, GenerateOptions, Grammar, Guidance, Mirostat, Model, Result, Sampling, Stage, Xtc,
};

/// No request has more than one.
const MAX_STAGES: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `None` bans the token.
    logit_bias: Vec<(u32, Option<f32>)>,
    penalty_window: Option<usize>,
    repetition_penalty: f32,
    frequency_penalty: f32,
    presence_penalty: f32,
    dry: Option<DrySettings>,
    stages: Vec<BuiltInStage>,
    top_n_sigma: f32,
    top_k: usize,
    typical_p: f32,
    top_p: f32,
    min_p: f32,
    xtc: Option<XtcSettings>,
    temperature: f32,
    mirostat: Option<MirostatSettings>,
    guidance: Option<GuidanceSettings>,
    /// The lower of the request's cap and the room in the context.
    pub max_tokens: usize,
    stop: Vec<String>,
    stop_tokens: Vec<u32>,
    ignore_eos: bool,
    new_text: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DrySettings {
    multiplier: f32,
    base: f32,
    allowed_length: usize,
    breakers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct XtcSettings {
    probability: f32,
    threshold: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MirostatSettings {
    tau: f32,
    eta: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GuidanceSettings {
    negative_prompt: Vec<u32>,
    scale: f32,
}

/// A stage of sampling that reprise adds itself, and so can make again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum BuiltInStage {
    /// Closes reasoning after so many `tokens`.
    ReasoningBudget {
        tokens: usize,
        open: String,
        close: String,
        forced: Vec<u32>,
        banned: Option<u32>,
    },
    /// Ends a suggestion with one of the `ends` once the model is unsure.
    Infill { ends: Vec<u32>, top_k: usize, top_p: f32 },
}

impl BuiltInStage {
    /// Checks it, and makes the stage for an answer that follows `prompt` tokens.
    pub fn build(self, model: &Model, prompt: usize) -> Result<Arc<dyn Stage>> {
        Ok(match self {
            // A receipt's own `forced` could be any text, so the stage is made again from the model's template.
            Self::ReasoningBudget { tokens, ref open, .. } => {
                let budget = |has_tools| {
                    Budget::new(model, model.dialect(has_tools), prompt, tokens, open.is_empty())
                };
                let mut own =
                    [false, true].into_iter().filter_map(|has_tools| budget(has_tools).ok());
                Arc::new(own.find(|budget| budget.built_in().as_ref() == Some(&self)).ok_or_else(|| {
                    let problem = "the receipt closes reasoning in another way than this model's chat template; use the template that made it";
                    Error::Receipt(problem.into())
                })?)
            }
            Self::Infill { ends, top_k, top_p } => {
                Arc::new(infill::Infill::new(model, ends, top_k, top_p)?)
            }
        })
    }
}

impl Settings {
    /// Both structs are taken apart without `..`, so a new option does not compile until it is recorded or left out here.
    pub fn of(options: &GenerateOptions, stream: &Stream) -> Result<Self> {
        let GenerateOptions {
            // The stream has these as they are in effect.
            sampling: _,
            max_tokens: _,
            guidance: _,
            // These change no token.
            logprobs: _,
            post_sampling_probs: _,
            return_receipt: _,
            grammar: _,
            stop,
            stop_tokens,
            ignore_eos,
            new_text,
        } = options.clone();
        let Sampling {
            logit_bias,
            penalty_window,
            repetition_penalty,
            frequency_penalty,
            presence_penalty,
            dry,
            stages,
            top_n_sigma,
            top_k,
            typical_p,
            top_p,
            min_p,
            xtc,
            temperature,
            mirostat,
            seed: _,
        } = stream.sampler.settings().clone();
        let stages: Option<_> = stages.iter().map(|stage| stage.built_in()).collect();
        let remedy = "left out, since no receipt can hold a sampling stage of your own";
        Error::check("return_receipt", true, stages.is_some(), remedy)?;
        let finite = |(token, bias): (u32, f32)| (token, bias.is_finite().then_some(bias));
        Ok(Self {
            logit_bias: logit_bias.into_iter().map(finite).collect(),
            penalty_window,
            repetition_penalty,
            frequency_penalty,
            presence_penalty,
            dry: dry.map(|Dry { multiplier, base, allowed_length, breakers }| DrySettings {
                multiplier,
                base,
                allowed_length,
                breakers,
            }),
            stages: stages.unwrap_or_default(),
            top_n_sigma,
            top_k,
            typical_p,
            top_p,
            min_p,
            xtc: xtc.map(|Xtc { probability, threshold }| XtcSettings { probability, threshold }),
            temperature,
            mirostat: mirostat.map(|Mirostat { tau, eta }| MirostatSettings { tau, eta }),
            guidance: stream.guidance.clone().map(|Guidance { negative_prompt, scale }| {
                GuidanceSettings { negative_prompt, scale }
            }),
            max_tokens: stream.remaining,
            stop,
            stop_tokens,
            ignore_eos,
            new_text,
        })
    }

    /// The options of an answer that follows `prompt` tokens. Their ranges are checked when its stream is made.
    pub fn options(mut self, model: &Model, prompt: usize, seed: u64) -> Result<GenerateOptions> {
        if self.stages.len() > MAX_STAGES {
            return Err(unusable(format!("has more than {MAX_STAGES} stages")));
        }
        // They are searched at each token.
        self.stop_tokens.sort_unstable();
        self.stop_tokens.dedup();
        let bias = |(token, bias): (u32, Option<f32>)| (token, bias.unwrap_or(f32::NEG_INFINITY));
        let sampling = Sampling {
            logit_bias: self.logit_bias.into_iter().map(bias).collect(),
            penalty_window: self.penalty_window,
            repetition_penalty: self.repetition_penalty,
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            dry: self.dry.map(|DrySettings { multiplier, base, allowed_length, breakers }| Dry {
                multiplier,
                base,
                allowed_length,
                breakers,
            }),
            stages: self
                .stages
                .into_iter()
                .map(|it| it.build(model, prompt))
                .collect::<Result<_>>()?,
            top_n_sigma: self.top_n_sigma,
            top_k: self.top_k,
            typical_p: self.typical_p,
            top_p: self.top_p,
            min_p: self.min_p,
            xtc: self.xtc.map(|it| Xtc { probability: it.probability, threshold: it.threshold }),
            temperature: self.temperature,
            mirostat: self.mirostat.map(|it| Mirostat { tau: it.tau, eta: it.eta }),
            seed: Some(seed),
        };
        Ok(GenerateOptions {
            max_tokens: Some(self.max_tokens),
            stop: self.stop,
            stop_tokens: self.stop_tokens,
            ignore_eos: self.ignore_eos,
            new_text: self.new_text,
            guidance: self.guidance.map(|it| Guidance::new(it.negative_prompt, it.scale)),
            ..GenerateOptions::new(sampling)
        })
    }
}

/// A schema is text too, since the order of its properties counts, and tools that copy JSON may sort them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrammarText {
    JsonSchema(String),
    Regex(String),
    Lark(String),
    Gbnf(String),
}

impl GrammarText {
    pub fn of(grammar: &Grammar) -> Self {
        match grammar.source() {
            Source::Schema(schema) => Self::JsonSchema(schema.to_string()),
            Source::Regex(text) => Self::Regex(text.clone()),
            Source::Lark(text) => Self::Lark(text.clone()),
            Source::Gbnf(text) => Self::Gbnf(text.clone()),
        }
    }

    pub fn grammar(&self) -> Result<Grammar> {
        Ok(match self {
            Self::JsonSchema(text) => {
                Grammar::json_schema(serde_json::from_str(text).map_err(|cause| {
                    unusable(format!("has a schema that is not JSON ({cause})"))
                })?)
            }
            Self::Regex(text) => Grammar::regex(text),
            Self::Lark(text) => Grammar::lark(text),
            Self::Gbnf(text) => Grammar::gbnf(text),
        })
    }
}
