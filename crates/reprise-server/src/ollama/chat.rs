//! `POST /api/chat`.

use axum::response::Response;
use reprise::{ChatRequest, Tool, ToolChoice};
use serde::Deserialize;

use super::Failure;
use super::reply::Route;
use super::request::{self, Settings};
use crate::chat::tools::{self, Call, Function};
use crate::chat::{
    Content, Origin, Picture, Role, RunningChat, Text, Transcript, UnknownFields,
    check_picture_count,
};
use crate::error::Result;
use crate::fields::{self, Fields};
use crate::incoming::Incoming;
use crate::served::Served;

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Option<Content>,
    thinking: Option<String>,
    images: Option<Vec<String>>,
    tool_calls: Option<Vec<Call>>,
    tool_name: Option<String>,
    tool_call_id: Option<String>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Deserialize)]
struct Definition {
    function: Function,
}

pub async fn answer(request: Incoming) -> Result<Response, Failure> {
    Ok(request::answer(request, Route::Chat, start).await?)
}

fn start(served: &Served, fields: &mut Fields<'_>, settings: Settings) -> Result<RunningChat> {
    settings.chat(served, read_messages(served, fields)?, false)
}

/// The chat that a body asks for, as far as its prompt goes.
pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    fields.skip(&["keep_alive"]);
    let (settings, mut request) = (Settings::read(served, fields)?, read_messages(served, fields)?);
    settings.shape_prompt(served, &mut request);
    Ok(request)
}

fn read_messages(served: &Served, fields: &mut Fields<'_>) -> Result<ChatRequest> {
    let mut request = transcript(fields.require("messages")?)?.into_request(served, "messages")?;
    let definitions: Vec<Definition> = fields.take("tools")?.unwrap_or_default();
    let offered = definitions.into_iter().map(|tool| Tool::from(tool.function)).collect();
    tools::offer(&mut request, offered, ToolChoice::Auto)?;
    Ok(request)
}

fn transcript(messages: Vec<Message>) -> Result<Transcript> {
    check_picture_count("messages", messages.iter().flat_map(|it| &it.images).map(Vec::len).sum())?;
    let mut transcript = Transcript::default();
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    for (index, message) in messages.into_iter().enumerate() {
        let role: Role = fields::convert("messages", message.role.to_lowercase().into())?;
        message.unknown.refuse_text(role, message.content.as_ref(), ("messages", index))?;
        transcript.origin = Origin::Item("messages", index);
        let pictures = message.images.into_iter().flatten().map(Picture::from);
        let turn = transcript.say(role, Text::from_iter(pictures));
        turn.text.push(message.content);
        (turn.name, turn.call_id) = (given(message.tool_name), given(message.tool_call_id));
        turn.reason(message.thinking.unwrap_or_default());
        for Call { id, function } in message.tool_calls.into_iter().flatten() {
            turn.call(given(id), function.name, function.arguments);
        }
    }
    Ok(transcript)
}
