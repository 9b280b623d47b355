//! From the fields of a request to a running completion.

use reprise::Request;
use serde::Deserialize;

use super::reply::{Completion, Source};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::prompt::Prompt;
use crate::sampling;
use crate::service::Service;

const DEFAULT_MAX_TOKENS: usize = 16;
const MAX_CHOICES_PER_PROMPT: usize = 64;
const MAX_CHOICES: usize = 256;
/// Prompt tokens that one reply repeats, in all its choices. Cached ones cost no work, but still memory.
const MAX_ECHOED_TOKENS: usize = 1 << 20;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("n_probs", "0"),
    ("post_sampling_probs", "false"),
    ("prompt_embeds", "null"),
    ("prompt_logprobs", "null"),
    ("return_token_ids", "false"),
    ("return_tokens_as_token_ids", "false"),
    ("suffix", r#""""#),
    ("top_logprobs", "0"),
];

pub enum Delivery {
    Whole,
    Stream { has_usage: bool },
}

pub fn start(service: &Service, fields: &mut Fields<'_>) -> Result<(Completion, Delivery)> {
    fields.skip(&["model", "user"]);
    fields.refuse(UNSUPPORTED)?;
    let delivery = read_delivery(fields)?;
    let expected = "a string, a list of token ids, or a list of either";
    let prompts = fields.take_with("prompt", expected, Prompt::read_many)?;
    let prompts = prompts.ok_or_else(|| Error::invalid("prompt", "is required"))?;
    let choices = read_choices(fields, prompts.len())?;

    let tokenizer = service.tokenizer();
    let mut options = sampling::read(fields, &service.sampling, tokenizer)?;
    let cap = fields.take_limit(&["max_tokens", "max_completion_tokens", "n_predict"])?;
    options.max_tokens = cap.unwrap_or(Some(DEFAULT_MAX_TOKENS));
    options.logprobs = fields.take("logprobs")?;
    let is_echoed = fields.take("echo")?.unwrap_or(false);
    if is_echoed && options.logprobs > Some(1) {
        let problem = "must be 0 or 1 with echo, since a prompt token has one alternative";
        return Err(Error::invalid("logprobs", problem));
    }

    let mut sources = Vec::new();
    for prompt in prompts {
        let tokens = prompt.encode(tokenizer)?;
        sources.push(Source { tokens, echo: is_echoed.then(|| prompt.into_text(tokenizer)) });
    }
    let echoed = choices * sources.iter().map(|source| source.tokens.len()).sum::<usize>();
    if is_echoed && echoed > MAX_ECHOED_TOKENS {
        let problem =
            format!("would repeat {echoed} tokens, over the limit of {MAX_ECHOED_TOKENS}");
        return Err(Error::invalid("echo", problem));
    }

    let logprobs = options.logprobs;
    let mut request = Request::new(Vec::new(), options);
    request.choices = choices;
    request.score_prompt = is_echoed && logprobs.is_some();
    let prompts: Vec<_> = sources.iter().map(|source| &source.tokens[..]).collect();
    let submitted = service.submit(&request, &prompts)?;
    Ok((Completion::new(service, submitted, sources, choices, logprobs), delivery))
}

fn read_delivery(fields: &mut Fields<'_>) -> Result<Delivery> {
    #[derive(Deserialize)]
    struct StreamOptions {
        include_usage: Option<bool>,
    }
    let options = fields.take::<StreamOptions>("stream_options")?;
    let has_usage = options.is_some_and(|options| options.include_usage == Some(true));
    let is_streamed = fields.take("stream")?.unwrap_or(false);
    Ok(if is_streamed { Delivery::Stream { has_usage } } else { Delivery::Whole })
}

/// The number of choices for each prompt.
fn read_choices(fields: &mut Fields<'_>, prompts: usize) -> Result<usize> {
    let choices = fields.take_any(&["n", "n_cmpl"])?.unwrap_or(1);
    if !(1..=MAX_CHOICES_PER_PROMPT).contains(&choices) {
        return Err(Error::invalid("n", format!("must be from 1 to {MAX_CHOICES_PER_PROMPT}")));
    }
    // Some clients send OpenAI's default of 1 whatever `n` is.
    if fields.take::<usize>("best_of")?.is_some_and(|best_of| best_of > choices) {
        let remedy = "leave it out, or keep it at or below n";
        return Err(Error::Unsupported { field: "best_of", remedy });
    }
    if prompts * choices > MAX_CHOICES {
        let problem =
            format!("has {prompts} entries, but entries times n must be {MAX_CHOICES} at most");
        return Err(Error::invalid("prompt", problem));
    }
    Ok(choices)
}
