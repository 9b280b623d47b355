//! The fields that every chat protocol takes.

use reprise::ChatRequest;
use reprise_surface::options::{ChatOptions, Group, Limit, Source};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::generation;
use crate::served::Served;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] =
    &[("chat_template", "null"), ("documents", "[]"), ("echo", "false"), ("moderation", "null")];

/// Fields for a hosted service's accounts and caches.
const WITHOUT_BEARING: &[&str] = &[
    "metadata",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
];

/// Adds to a request's messages all but the tools, the choices and the log-probabilities.
pub fn read(
    served: &Served,
    fields: &mut Fields<'_>,
    mut request: ChatRequest,
) -> Result<ChatRequest> {
    fields.skip(WITHOUT_BEARING);
    fields.refuse(UNSUPPORTED)?;
    served.add_system(&mut request);
    let is_continued = request.messages.last().is_some_and(|message| message.role() == "assistant");
    for (field, implied) in
        [("continue_final_message", is_continued), ("add_generation_prompt", !is_continued)]
    {
        if fields.take::<bool>(field)?.is_some_and(|given| given != implied) {
            let remedy = "leave it out: a last assistant message is continued, and others answered";
            return Err(Error::Unsupported { field, remedy });
        }
    }

    // The Responses protocol's name for `max_tokens`.
    let cap = fields.value("max_output_tokens", &[])?.map(|Limit(count)| count);
    request.options = generation::read(served, fields, cap.flatten())?;
    if cap.is_some_and(|cap| cap != request.options.max_tokens) {
        return Err(Error::invalid("max_output_tokens", "differs from max_tokens; send one"));
    }
    request.format = request.options.grammar.take();
    let caching: Option<serde_json::Value> = fields.take("prompt_cache_options")?;
    if caching.is_some_and(|options| options["prewarm"] == true) {
        request.options.max_tokens = Some(0);
    }
    ChatOptions::read(fields)?.apply(&mut request);
    read_reasoning(fields, &mut request)?;
    Ok(request)
}

/// Adds the protocols' other ways to steer reasoning to what the shared options have set.
fn read_reasoning(fields: &mut Fields<'_>, request: &mut ChatRequest) -> Result<()> {
    /// The Responses route's, with OpenRouter's additions.
    #[derive(Default, Deserialize)]
    struct Reasoning {
        effort: Option<String>,
        enabled: Option<bool>,
        max_tokens: Option<usize>,
    }
    let reasoning: Reasoning = fields.take("reasoning")?.unwrap_or_default();
    let thinking = &mut request.thinking;
    let effort = thinking.effort.take().or(reasoning.effort);
    thinking.enabled = (request.variables.get("enable_thinking").and_then(Value::as_bool))
        .or(thinking.enabled)
        .or(reasoning.enabled)
        .or(effort.as_ref().map(|effort| effort != "none"));
    thinking.effort = effort.filter(|effort| effort != "none");
    thinking.budget = thinking.budget.or(reasoning.max_tokens);
    Ok(())
}
