//! From the fields of a request to a running completion.

use reprise::Request;
use reprise_surface::options::{Group, LogprobOptions};

use super::reply::{Completion, Shape, Source};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::openai::{Streaming, read_choices};
use crate::prompt::Prompt;
use crate::served::Served;
use crate::{generation, infill};

const DEFAULT_MAX_TOKENS: usize = 16;
const MAX_CHOICES: usize = 256;
/// Prompt tokens that one reply repeats, in all its choices. Cached ones cost no work, but still memory.
const MAX_ECHOED_TOKENS: usize = 1 << 20;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[("prompt_embeds", "null"), ("top_logprobs", "0")];

pub fn start(served: &Served, fields: &mut Fields<'_>) -> Result<Completion> {
    fields.skip(&["user"]);
    fields.refuse(UNSUPPORTED)?;
    let streaming = Streaming::read(fields)?;
    let has_ids = fields.take("return_token_ids")?.unwrap_or(false);
    let expected = "a string, a list of token ids, or a list of either";
    let prompts = fields.take_with("prompt", expected, Prompt::read_many)?;
    let prompts = prompts.ok_or_else(|| Error::invalid("prompt", "is required"))?;
    let choices = read_choices(fields)?;
    if prompts.len() * choices > MAX_CHOICES {
        let count = prompts.len();
        let problem =
            format!("has {count} entries, but entries times n must be {MAX_CHOICES} at most");
        return Err(Error::invalid("prompt", problem));
    }

    let tokenizer = served.tokenizer();
    let mut options = generation::read(served, fields, Some(DEFAULT_MAX_TOKENS))?;
    options.logprobs = LogprobOptions::read(fields)?.alternatives();
    let is_echoed = fields.take("echo")?.unwrap_or(false);
    if is_echoed && options.logprobs > Some(1) {
        let problem = "must be 0 or 1 with echo, since a prompt token has one alternative";
        return Err(Error::invalid("logprobs", problem));
    }
    if is_echoed && options.post_sampling_probs {
        return Err(Error::invalid(
            "post_sampling_probs",
            "must be false with echo, since a prompt is not sampled",
        ));
    }

    let suffix = fields.take::<String>("suffix")?.filter(|suffix| !suffix.is_empty());
    if suffix.is_some() {
        options.stop_tokens.extend(tokenizer.infill_end_tokens());
    }

    let mut sources = Vec::new();
    for prompt in prompts {
        let tokens = match (&prompt, &suffix) {
            (_, None) => prompt.encode(tokenizer)?,
            (Prompt::Text(prefix), Some(suffix)) if !is_echoed => {
                infill::encode(served, "suffix", prefix, suffix, &[])?
            }
            _ => return Err(Error::invalid("suffix", "needs a prompt that is text, and no echo")),
        };
        sources.push(Source { tokens, echo: is_echoed.then(|| prompt.into_text(tokenizer)) });
    }
    let echoed = choices * sources.iter().map(|source| source.tokens.len()).sum::<usize>();
    if (is_echoed || has_ids) && echoed > MAX_ECHOED_TOKENS {
        let problem =
            format!("would repeat {echoed} tokens, over the limit of {MAX_ECHOED_TOKENS}");
        return Err(Error::invalid(if is_echoed { "echo" } else { "return_token_ids" }, problem));
    }

    let logprobs = options.logprobs;
    let mut request = Request::new(Vec::new(), options);
    request.choices = choices;
    request.score_prompt = is_echoed && logprobs.is_some();
    let prompts: Vec<_> = sources.iter().map(|source| &source.tokens[..]).collect();
    let submitted = served.submit(&request, &prompts)?;
    let shape = Shape { per_prompt: choices, logprobs, has_ids, streaming };
    Ok(Completion::new(served, submitted, sources, shape))
}
