//! From the fields of a chat completion to the library's request.

use reprise::{ChatRequest, Tool};
use reprise_surface::options::{Group, LogprobOptions};
use serde::Deserialize;
use serde_json::Value;

use crate::chat::tools::{self, Call, Function};
use crate::chat::{self, Content, Origin, Role, Text, Transcript, UnknownFields};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::openai::{read_choices, tool_choice};
use crate::served::Served;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("audio", "null"),
    ("function_call", r#""none""#),
    ("functions", "[]"),
    ("include_reasoning", "true"),
    ("modalities", r#"["text"]"#),
    ("web_search_options", "null"),
];

#[derive(Deserialize)]
struct Message {
    role: Role,
    content: Option<Content>,
    refusal: Option<Content>,
    name: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
    function_call: Option<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Deserialize)]
struct Definition {
    function: Option<Function>,
}

pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    // A prediction changes only the speed, and stored chats are for OpenAI's dashboard.
    fields.skip(&["prediction", "store"]);
    fields.refuse(UNSUPPORTED)?;
    let messages: Vec<Message> = fields.require("messages")?;
    if messages.iter().any(|message| message.function_call.is_some()) {
        return Err(Error::Unsupported { field: "function_call", remedy: "send tool_calls" });
    }
    let mut request =
        chat::read(served, fields, transcript(messages)?.into_request(served, "messages")?)?;
    request.choices = read_choices(fields)?;
    if let Some(verbosity) = fields.take::<String>("verbosity")? {
        request.variables.insert("verbosity".into(), verbosity.into());
    }
    request.options.logprobs = read_logprobs(fields)?;

    let definitions: Vec<Definition> = fields.take("tools")?.unwrap_or_default();
    let tools = definitions.into_iter().map(|tool| tool.function.map(Tool::from));
    let mut tools = tools.collect::<Option<_>>().ok_or_else(|| {
        Error::invalid("tools", "must each have a function; /v1/responses takes other kinds")
    })?;
    let choice = tool_choice::read(fields, &mut tools, |_, name| name.into())?;
    tools::offer(&mut request, tools, choice)?;
    Ok(request)
}

/// In this protocol `logprobs` is a switch, and `top_logprobs` counts the alternatives. A number is the
/// shared option.
fn read_logprobs(fields: &mut Fields<'_>) -> Result<Option<usize>> {
    let alternatives = fields.take::<usize>("top_logprobs")?.unwrap_or(0);
    let is_switch = fields.peek::<bool>("logprobs").is_ok();
    if is_switch && fields.take("logprobs")? == Some(true) {
        return Ok(Some(alternatives));
    } else if alternatives > 0 {
        return Err(Error::invalid("top_logprobs", "needs logprobs to be true"));
    }
    Ok(LogprobOptions::read(fields)?.alternatives())
}

fn transcript(messages: Vec<Message>) -> Result<Transcript> {
    let mut transcript = Transcript::default();
    for (index, message) in messages.into_iter().enumerate() {
        message.unknown.refuse_text(message.role, message.content.as_ref(), ("messages", index))?;
        transcript.origin = Origin::Item("messages", index);
        let parts = message.content.into_iter().chain(message.refusal).flat_map(|list| list.0);
        let turn = transcript.say(message.role, message.unknown.before(Text::from_iter(parts)));
        (turn.name, turn.call_id) = (message.name, message.tool_call_id);
        let reasoning = message.reasoning_content.filter(|text| !text.is_empty());
        turn.reason(reasoning.or(message.reasoning).unwrap_or_default());
        for Call { id, function } in message.tool_calls.into_iter().flatten() {
            turn.call(id, function.name, function.arguments);
        }
    }
    Ok(transcript)
}
