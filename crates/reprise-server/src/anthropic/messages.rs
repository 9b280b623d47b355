//! Messages of content blocks, and the turns that they make.

use serde::Deserialize;
use serde_json::Value;

use super::reply::SIGNATURE;
use crate::chat::{Blank, Content, Origin, Part, Picture, Role, Text, Transcript, UnknownFields};
use crate::error::Result;

#[derive(Deserialize)]
pub struct Message {
    role: Role,
    content: Option<Content<Block>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Image(Picture),
    Document {
        source: Value,
        title: Option<String>,
        context: Option<String>,
    },
    SearchResult {
        title: String,
        source: Option<String>,
        content: Value,
    },
    ToolReference {
        tool_name: String,
    },
    Thinking {
        thinking: String,
        signature: Option<String>,
    },
    RedactedThinking,
    /// A summary of the turns that Anthropic's service has dropped.
    Compaction {
        content: Option<String>,
    },
    #[serde(alias = "server_tool_use", alias = "mcp_tool_use")]
    ToolUse {
        id: String,
        name: String,
        input: Option<Value>,
    },
    #[serde(alias = "mcp_tool_result")]
    ToolResult {
        tool_use_id: String,
        content: Option<Content<Block>>,
        is_error: Option<bool>,
    },
    /// What a hosted tool found, in a chat that began with another model.
    #[serde(rename = "web_search_tool_result", alias = "web_fetch_tool_result")]
    #[serde(alias = "code_execution_tool_result", alias = "bash_code_execution_tool_result")]
    #[serde(alias = "text_editor_code_execution_tool_result", alias = "tool_search_tool_result")]
    HostedResult {
        tool_use_id: String,
        content: Value,
    },
    #[serde(other)]
    Other,
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

impl Blank for Block {
    fn is_blank(&self) -> bool {
        matches!(self, Self::Text { text } if text.is_empty())
    }
}

impl From<Block> for Text {
    fn from(block: Block) -> Self {
        match block {
            Block::Text { text } | Block::ToolReference { tool_name: text } => text.into(),
            Block::Compaction { content } => content.unwrap_or_default().into(),
            Block::Image(picture) => picture.into(),
            Block::Document { mut source, title, context } => {
                let content = match source["type"].as_str() {
                    Some("text") => source["data"].take(),
                    Some("content") => source["content"].take(),
                    _ => Value::Null,
                };
                with_heading([title, context], content)
            }
            Block::SearchResult { title, source, content } => {
                with_heading([Some(title), source], content)
            }
            _ => Part::Other.into(),
        }
    }
}

/// `content` is a string or blocks. If some are text, a model can do without those that it cannot read.
fn with_heading(heading: [Option<String>; 2], content: Value) -> Text {
    let Ok(Content(parts)) = Content::<Part>::deserialize(content) else {
        return Part::Other.into();
    };
    let has_text = parts.iter().any(|part| matches!(part, Part::Text { .. }));
    let text = Text::from_iter(heading.into_iter().flatten().map(Part::from).chain(parts));
    if has_text { text.optional() } else { text }
}

/// Takes out of a hosted tool's result what is encrypted, and the bytes of files.
fn drop_unreadable(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unreadable),
        Value::Object(fields) => {
            fields
                .retain(|name, inner| !name.starts_with("encrypted_") && inner["type"] != "base64");
            fields.values_mut().for_each(drop_unreadable);
        }
        _ => {}
    }
}

pub fn transcript(messages: Vec<Message>) -> Result<Transcript> {
    let mut transcript = Transcript::default();
    for (index, Message { role, content, unknown }) in messages.into_iter().enumerate() {
        unknown.refuse_text(role, content.as_ref(), ("messages", index))?;
        // Each question is a turn of its own, so that an image in an earlier one counts as history.
        let mut is_new = role != Role::Assistant;
        let mut blocks = content.map_or(Vec::new(), |content| content.0);
        // Results must follow their calls directly.
        let last_result = blocks.iter().rposition(|it| matches!(it, Block::ToolResult { .. }));
        let start = last_result.map_or(0, |it| it + 1);
        blocks.splice(start..start, unknown.into_pictures().map(Block::Image));
        for (place, block) in blocks.into_iter().enumerate() {
            transcript.origin = Origin::Item("messages", index);
            match block {
                Block::Thinking { thinking, signature } => {
                    let hidden = signature.as_ref().and_then(|text| text.strip_prefix(SIGNATURE));
                    let text =
                        hidden.filter(|text| !text.is_empty()).map_or(thinking, str::to_owned);
                    transcript.resume(role).reason(text);
                }
                Block::RedactedThinking => {}
                Block::ToolUse { id, name, input } => {
                    transcript.resume(role).call(Some(id), name, input);
                }
                Block::ToolResult { tool_use_id, content, is_error } => {
                    let mut text = Text::default();
                    if is_error == Some(true) {
                        text.push(String::from("The tool failed:"));
                    }
                    text.push(content);
                    // Pictures are counted within a turn, and a message may hold several results.
                    if text.pictures().next().is_some() {
                        transcript.origin = Origin::Block(index, place);
                    }
                    transcript.say(Role::Tool, text).call_id = Some(tool_use_id);
                }
                Block::HostedResult { tool_use_id, mut content } => {
                    drop_unreadable(&mut content);
                    transcript.say(Role::Tool, content.to_string()).call_id = Some(tool_use_id);
                }
                part => {
                    if std::mem::take(&mut is_new) {
                        transcript.say(role, Text::default());
                    }
                    transcript.resume(role).text.push(part);
                }
            }
        }
    }
    Ok(transcript)
}
