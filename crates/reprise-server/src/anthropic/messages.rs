//! Messages of content blocks, and the turns that they make.

use serde::Deserialize;
use serde_json::Value;

use super::reply::SIGNATURE;
use crate::chat::{Blank, Content, Origin, Part, Role, Text, Transcript, UnknownFields};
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
    Image,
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

impl From<Block> for Part {
    fn from(block: Block) -> Self {
        match block {
            Block::Text { text } | Block::ToolReference { tool_name: text } => text.into(),
            Block::Compaction { content } => content.unwrap_or_default().into(),
            Block::Image => Self::Image,
            Block::Document { source, title, context } => {
                let text = match source["type"].as_str() {
                    Some("text") => text_of(&source["data"]),
                    Some("content") => text_of(&source["content"]),
                    _ => None,
                };
                let heading = title.into_iter().chain(context);
                text.map_or(Self::Other, |text| {
                    Vec::from_iter(heading.chain([text])).join("\n").into()
                })
            }
            Block::SearchResult { title, source, content } => {
                let source = source.map(|source| source + "\n").unwrap_or_default();
                text_of(&content)
                    .map_or(Self::Other, |text| format!("{title}\n{source}{text}").into())
            }
            _ => Self::Other,
        }
    }
}

/// A string, or blocks of which some are text. The others become placeholders.
fn text_of(content: &Value) -> Option<String> {
    let parts = Content::<Part>::deserialize(content).ok()?;
    let has_text = parts.0.iter().any(|part| matches!(part, Part::Text { .. }));
    (has_text || parts.0.is_empty()).then(|| Text::from(Some(parts)).string)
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
        transcript.origin = Origin::Item("messages", index);
        // Each question is a turn of its own, so that an image in an earlier one counts as history.
        let mut is_new = role != Role::Assistant;
        for block in content.into_iter().flat_map(|content| content.0) {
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
                        text.push(String::from("The tool failed:").into());
                    }
                    content
                        .into_iter()
                        .flat_map(|list| list.0)
                        .for_each(|part| text.push(part.into()));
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
                    transcript.resume(role).text.push(part.into());
                }
            }
        }
    }
    Ok(transcript)
}
