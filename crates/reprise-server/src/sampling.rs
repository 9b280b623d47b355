//! The fields that steer generation in every protocol, under the names that OpenAI, vLLM and llama.cpp use.

use std::collections::BTreeMap;

use reprise::{GenerateOptions, Guidance, Sampling, Tokenizer};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::fields::{Fields, Untyped};
use crate::prompt::Prompt;
use crate::structured;

const MAX_BREAKER_BYTES: usize = 1024;

/// Other servers' fields that would change the output, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("add_special_tokens", "true"),
    ("allowed_token_ids", "null"),
    ("bad_words", "[]"),
    ("dynatemp_range", "0"),
    ("include_stop_str_in_output", "false"),
    ("length_penalty", "1"),
    ("logits_processors", "[]"),
    ("lora", "[]"),
    ("min_keep", "0"),
    ("min_tokens", "0"),
    ("n_indent", "0"),
    ("n_probs", "0"),
    ("no_repeat_ngram_size", "0"),
    ("post_sampling_probs", "false"),
    ("prompt_logprobs", "null"),
    ("return_tokens_as_token_ids", "false"),
    ("samplers", "null"),
    ("skip_special_tokens", "true"),
    ("t_max_predict_ms", "0"),
    ("tfs_z", "1"),
    ("top_a", "0"),
    ("truncate_prompt_tokens", "null"),
    ("use_beam_search", "false"),
];

/// Reads all but the cap on tokens and the log-probabilities, which each protocol spells in its own way.
/// The engine checks the ranges.
pub fn read(
    fields: &mut Fields<'_>,
    defaults: &Sampling,
    tokenizer: &Tokenizer,
) -> Result<GenerateOptions> {
    fields.refuse(UNSUPPORTED)?;
    let mut sampling = defaults.clone();
    read_penalties(fields, &mut sampling)?;
    read_filters(fields, &mut sampling)?;
    read_mirostat(fields, &mut sampling)?;
    let expected = "an object from token ids to numbers, or to false for a ban";
    if let Some(logit_bias) = fields.take_with("logit_bias", expected, logit_bias)? {
        sampling.logit_bias = logit_bias;
    }
    if let Some(seed) = fields.take_with("seed", "a 64-bit integer", seed)? {
        sampling.seed = seed;
    }

    let mut options = GenerateOptions::new(sampling);
    let strings = |value: Untyped<'_>| value.to().or_else(|| Some(vec![value.to()?]));
    options.stop =
        fields.take_with("stop", "a string or a list of strings", strings)?.unwrap_or_default();
    options.stop.retain(|stop| !stop.is_empty());
    fields.set(&["stop_token_ids"], &mut options.stop_tokens)?;
    // Each choice gets a copy, and searches it for each token.
    options.stop_tokens.sort_unstable();
    options.stop_tokens.dedup();
    fields.set(&["ignore_eos"], &mut options.ignore_eos)?;
    options.guidance = read_guidance(fields, tokenizer)?;
    options.grammar = structured::read(fields)?;
    Ok(options)
}

fn read_penalties(fields: &mut Fields<'_>, sampling: &mut Sampling) -> Result<()> {
    fields.set(&["repetition_penalty", "repeat_penalty"], &mut sampling.repetition_penalty)?;
    fields.set(&["frequency_penalty"], &mut sampling.frequency_penalty)?;
    fields.set(&["presence_penalty"], &mut sampling.presence_penalty)?;
    if let Some(window) = fields.take_limit(&["repeat_last_n"])? {
        sampling.penalty_window = window;
    }

    let mut dry = sampling.dry.clone().unwrap_or_default();
    dry.multiplier = sampling.dry.as_ref().map_or(0.0, |dry| dry.multiplier);
    fields.set(&["dry_multiplier"], &mut dry.multiplier)?;
    fields.set(&["dry_base"], &mut dry.base)?;
    fields.set(&["dry_allowed_length"], &mut dry.allowed_length)?;
    fields.set(&["dry_sequence_breakers"], &mut dry.breakers)?;
    if dry.breakers.iter().any(|breaker| breaker.len() > MAX_BREAKER_BYTES) {
        let problem = format!("must have {MAX_BREAKER_BYTES} bytes each at most");
        return Err(Error::invalid("dry_sequence_breakers", problem));
    }
    let dry_window = fields.take_limit(&["dry_penalty_last_n"])?.unwrap_or(sampling.penalty_window);
    sampling.dry = (dry.multiplier != 0.0 && dry_window != Some(0)).then_some(dry);

    // The engine has one window for both.
    if sampling.dry.is_some() && dry_window != sampling.penalty_window {
        let Sampling { repetition_penalty, frequency_penalty, presence_penalty, .. } = *sampling;
        if (repetition_penalty, frequency_penalty, presence_penalty) != (1.0, 0.0, 0.0) {
            let problem = "must equal repeat_last_n while DRY and another penalty are both on";
            return Err(Error::invalid("dry_penalty_last_n", problem));
        }
        sampling.penalty_window = dry_window;
    }
    Ok(())
}

fn read_filters(fields: &mut Fields<'_>, sampling: &mut Sampling) -> Result<()> {
    fields.set(&["temperature"], &mut sampling.temperature)?;
    fields.set(&["top_p"], &mut sampling.top_p)?;
    fields.set(&["min_p"], &mut sampling.min_p)?;
    fields.set(&["typical_p", "typ_p"], &mut sampling.typical_p)?;
    if let Some(top_k) = fields.take_limit(&["top_k"])? {
        sampling.top_k = top_k.unwrap_or(0);
    }
    if let Some(sigmas) = fields.take("top_n_sigma")? {
        sampling.top_n_sigma = if sigmas == -1.0 { 0.0 } else { sigmas };
    }

    let mut xtc = sampling.xtc.clone().unwrap_or_default();
    xtc.probability = sampling.xtc.as_ref().map_or(0.0, |xtc| xtc.probability);
    fields.set(&["xtc_probability"], &mut xtc.probability)?;
    fields.set(&["xtc_threshold"], &mut xtc.threshold)?;
    sampling.xtc = (xtc.probability != 0.0).then_some(xtc);
    Ok(())
}

fn read_mirostat(fields: &mut Fields<'_>, sampling: &mut Sampling) -> Result<()> {
    let is_on = match fields.take_any::<i64>(&["mirostat", "mirostat_mode"])? {
        None => sampling.mirostat.is_some(),
        Some(0) => false,
        Some(2) => true,
        Some(_) => {
            return Err(Error::invalid("mirostat", "must be 0 for off, or 2 for Mirostat 2"));
        }
    };
    let mut mirostat = sampling.mirostat.take().unwrap_or_default();
    fields.set(&["mirostat_tau"], &mut mirostat.tau)?;
    fields.set(&["mirostat_eta"], &mut mirostat.eta)?;
    sampling.mirostat = is_on.then_some(mirostat);
    Ok(())
}

fn read_guidance(fields: &mut Fields<'_>, tokenizer: &Tokenizer) -> Result<Option<Guidance>> {
    let text =
        fields.take_with("negative_prompt", "a string or a list of token ids", Prompt::read)?;
    match (text, fields.take_any::<f32>(&["guidance_scale", "cfg_scale"])?) {
        (None, None) | (_, Some(1.0)) => Ok(None),
        (Some(Prompt::Text(text)), None) if text.is_empty() => Ok(None),
        (Some(text), Some(scale)) => Ok(Some(Guidance::new(text.encode(tokenizer)?, scale))),
        (Some(_), None) => Err(Error::invalid("negative_prompt", "needs a guidance_scale")),
        (None, Some(_)) => Err(Error::invalid("guidance_scale", "needs a negative_prompt")),
    }
}

/// OpenAI's object, or llama.cpp's list of pairs.
fn logit_bias(value: Untyped<'_>) -> Option<Vec<(u32, f32)>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Bias {
        Amount(f32),
        IsAllowed(bool),
    }
    let pairs = || value.to::<Vec<(u32, Bias)>>().map(BTreeMap::from_iter);
    let amounts = value.to().or_else(pairs)?.into_iter().map(|(token, bias)| match bias {
        Bias::Amount(amount) => Some((token, amount)),
        Bias::IsAllowed(is_allowed) => (!is_allowed).then_some((token, f32::NEG_INFINITY)),
    });
    amounts.collect()
}

/// Clients of llama.cpp send -1 for a new seed each time.
fn seed(value: Untyped<'_>) -> Option<Option<u64>> {
    match value.to::<i64>() {
        Some(-1) => Some(None),
        Some(seed) => Some(Some(seed.cast_unsigned())),
        None => value.to().map(Some),
    }
}
