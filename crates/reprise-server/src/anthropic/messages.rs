//! Messages of content blocks, and the turns that they make.

use serde::Deserialize;
use serde_json::Value;

use super::reply::SIGNATURE;
use crate::chat::{Content, Part, Role, Text, Transcript};

#[derive(Deserialize)]
pub struct Message {
    role: Role,
    content: Option<Content<Block>>,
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
    },
    SearchResult {
        title: String,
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
    ToolUse {
        id: String,
        name: String,
        input: Option<Value>,
    },
    ToolResult {
        tool_use_id: String,
        content: Option<Content<Block>>,
        is_error: Option<bool>,
    },
    #[serde(other)]
    Other,
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

impl From<Block> for Part {
    fn from(block: Block) -> Self {
        match block {
            Block::Text { text } | Block::ToolReference { tool_name: text } => text.into(),
            Block::Image => Self::Image,
            Block::Document { source } if source["type"] == "text" => {
                source["data"].as_str().map_or(Self::Other, |text| text.to_owned().into())
            }
            Block::Document { source } if source["type"] == "content" => {
                text_of(&source["content"]).map_or(Self::Other, Self::from)
            }
            Block::SearchResult { title, content } => {
                text_of(&content).map_or(Self::Other, |text| format!("{title}\n{text}").into())
            }
            _ => Self::Other,
        }
    }
}

/// A string, or blocks that are all text.
fn text_of(content: &Value) -> Option<String> {
    let Some(blocks) = content.as_array() else { return content.as_str().map(str::to_owned) };
    Some(blocks.iter().map(|block| block["text"].as_str()).collect::<Option<Vec<_>>>()?.join("\n"))
}

pub fn transcript(messages: Vec<Message>) -> Transcript {
    let mut transcript = Transcript::default();
    for Message { role, content } in messages {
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
                part => {
                    if std::mem::take(&mut is_new) {
                        transcript.say(role, Text::default());
                    }
                    transcript.resume(role).text.push(part.into());
                }
            }
        }
    }
    transcript
}
