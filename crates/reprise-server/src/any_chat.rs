//! A chat in any of the protocols, for the routes that only show or count its prompt.

use reprise::ChatRequest;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::Result;
use crate::fields::Fields;
use crate::served::Served;
use crate::{anthropic, ollama, openai};

/// Fields that only one protocol has.
const OF_RESPONSES: [&str; 2] = ["input", "previous_response_id"];
const OF_ANTHROPIC: [&str; 4] = ["system", "stop_sequences", "output_config", "context_management"];
const OF_OLLAMA: [&str; 4] = ["options", "think", "keep_alive", "format"];
/// Types of content that only Anthropic has.
const BLOCKS: [&str; 5] =
    ["tool_use", "tool_result", "redacted_thinking", "search_result", "document"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Openai,
    Responses,
    Anthropic,
    Ollama,
}

pub fn is_given(fields: &Fields<'_>) -> bool {
    let is_text = fields.has("prompt") || fields.has("content");
    fields.has("messages") || (!is_text && OF_RESPONSES.iter().any(|name| fields.has(name)))
}

pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    // A body is sent here as it would be to its own route.
    fields.skip(&["stream", "stream_options", "return_token_ids"]);
    match fields.take("protocol")?.unwrap_or_else(|| recognise(fields)) {
        Protocol::Openai => openai::chat::read(served, fields),
        Protocol::Responses => openai::responses::read(served, fields),
        Protocol::Anthropic => anthropic::request::read(served, fields),
        Protocol::Ollama => ollama::chat::read(served, fields),
    }
}

/// A body that shows no sign of another protocol is a chat completion's.
fn recognise(fields: &Fields<'_>) -> Protocol {
    let has_any = |names: &[&str]| names.iter().any(|name| fields.has(name));
    if !fields.has("messages") && has_any(&OF_RESPONSES) {
        return Protocol::Responses;
    }
    // What cannot be read is left to the protocol's own refusal.
    let list = |name| fields.peek::<Vec<Signs>>(name).ok().flatten().unwrap_or_default();
    let (messages, tools) = (list("messages"), list("tools"));
    if has_any(&OF_ANTHROPIC)
        || tools.iter().any(|it| it.input_schema.is_some())
        || messages.iter().any(Signs::has_blocks)
    {
        Protocol::Anthropic
    } else if has_any(&OF_OLLAMA)
        || messages.iter().any(|it| it.thinking.or(it.tool_name).is_some())
    {
        Protocol::Ollama
    } else {
        Protocol::Openai
    }
}

/// The parts of a message or of a tool that tell protocols apart.
#[derive(Deserialize)]
struct Signs {
    content: Option<Box<serde_json::value::RawValue>>,
    thinking: Option<IgnoredAny>,
    tool_name: Option<IgnoredAny>,
    input_schema: Option<IgnoredAny>,
}

impl Signs {
    fn has_blocks(&self) -> bool {
        #[derive(Deserialize)]
        struct Block {
            r#type: Option<String>,
            source: Option<IgnoredAny>,
            signature: Option<IgnoredAny>,
        }
        let blocks = self
            .content
            .as_ref()
            .and_then(|json| serde_json::from_str::<Vec<Block>>(json.get()).ok());
        blocks.into_iter().flatten().any(|block| {
            block.source.or(block.signature).is_some()
                || block.r#type.is_some_and(|it| BLOCKS.contains(&&*it))
        })
    }
}
