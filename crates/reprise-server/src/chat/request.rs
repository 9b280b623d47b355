//! The fields that every chat protocol takes.

use reprise::{ChatRequest, Message, Thinking};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::sampling;
use crate::service::Service;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] =
    &[("chat_template", "null"), ("documents", "[]"), ("echo", "false"), ("moderation", "null")];

/// Fields for a hosted service's accounts and caches.
const WITHOUT_BEARING: &[&str] = &[
    "metadata",
    "model",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
];

/// Reads all but the tools, the choices and the log-probabilities.
pub fn read(
    service: &Service,
    fields: &mut Fields<'_>,
    messages: Vec<Message>,
) -> Result<ChatRequest> {
    fields.skip(WITHOUT_BEARING);
    fields.refuse(UNSUPPORTED)?;
    let is_continued = messages.last().is_some_and(|message| message.role() == "assistant");
    for (field, implied) in
        [("continue_final_message", is_continued), ("add_generation_prompt", !is_continued)]
    {
        if fields.take::<bool>(field)?.is_some_and(|given| given != implied) {
            let remedy = "leave it out: a last assistant message is continued, and others answered";
            return Err(Error::Unsupported { field, remedy });
        }
    }

    let mut request = ChatRequest::new(messages);
    request.options = sampling::read(fields, &service.sampling, service.tokenizer())?;
    request.format = request.options.grammar.take();
    let caps = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];
    request.options.max_tokens = fields.take_limit(&caps)?.flatten();
    let caching: Option<serde_json::Value> = fields.take("prompt_cache_options")?;
    if caching.is_some_and(|options| options["prewarm"] == true) {
        request.options.max_tokens = Some(0);
    }
    fields.set(&["parallel_tool_calls"], &mut request.parallel_tool_calls)?;
    fields.set(&["chat_template_kwargs"], &mut request.variables)?;
    request.thinking = read_thinking(fields)?;
    if let Some(is_enabled) = request.variables.get("enable_thinking").and_then(Value::as_bool) {
        request.thinking.enabled = Some(is_enabled);
    }
    Ok(request)
}

fn read_thinking(fields: &mut Fields<'_>) -> Result<Thinking> {
    /// The Responses route's, with OpenRouter's additions.
    #[derive(Default, Deserialize)]
    struct Reasoning {
        effort: Option<String>,
        enabled: Option<bool>,
        max_tokens: Option<usize>,
    }
    /// Anthropic's.
    #[derive(Deserialize)]
    struct Switch {
        r#type: String,
        budget_tokens: Option<usize>,
    }
    let reasoning: Reasoning = fields.take("reasoning")?.unwrap_or_default();
    let switch: Option<Switch> = fields.take("thinking")?;
    let effort = fields.take("reasoning_effort")?.or(reasoning.effort);
    let budgets = ["thinking_budget_tokens", "thinking_token_budget", "reasoning_budget_tokens"];

    let mut thinking = Thinking::default();
    thinking.enabled = (switch.as_ref().map(|switch| switch.r#type != "disabled"))
        .or(reasoning.enabled)
        .or(effort.as_ref().map(|effort| effort != "none"));
    thinking.effort = effort.filter(|effort| effort != "none");
    thinking.budget = (fields.take_limit(&budgets)?.flatten())
        .or(switch.and_then(|switch| switch.budget_tokens))
        .or(reasoning.max_tokens);
    Ok(thinking)
}
