//! How a model writes calls and reasoning: found by rendering small chats.

use serde_json::json;

use crate::{Chat, Message, Tokenizer};

/// The form of a model's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Hermes' form, taught in the system text, for a template that has none of the others.
    Generic,
    Hermes,
    Xml,
    Llama,
    MistralList,
    MistralNamed,
    Gemma,
    Harmony,
}

impl Format {
    /// Recognises a rendered call of `probe`.
    fn of(text: &str) -> Self {
        let signs: [(Self, &[&str]); 7] = [
            (Self::Harmony, &["to=functions.probe", "<|channel|>"]),
            (Self::Gemma, &["<|tool_call>call:probe{"]),
            (Self::Xml, &["<tool_call>\n<function=probe>", "<parameter=key>"]),
            (Self::MistralNamed, &["[TOOL_CALLS]probe", "[ARGS]"]),
            (Self::MistralList, &["[TOOL_CALLS]", r#"[{"name": "probe""#]),
            (Self::Hermes, &["<tool_call>\n{\"name\": \"probe\""]),
            (Self::Llama, &["<|start_header_id|>", r#"{"name": "probe", "parameters""#]),
        ];
        let found = signs.iter().find(|(_, signs)| signs.iter().all(|sign| text.contains(sign)));
        found.map_or(Self::Generic, |found| found.0)
    }

    /// Whether the template knows no calls, so that they must be written as text.
    pub fn is_generic(self) -> bool {
        self == Self::Generic
    }

    /// The markers of its calls. The first opens one.
    pub fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Generic | Self::Hermes => &["<tool_call>", "</tool_call>"],
            Self::Xml => &[
                "<tool_call>",
                "</tool_call>",
                "<function=",
                "</function>",
                "<parameter=",
                "</parameter>",
            ],
            Self::Llama => &["<|python_tag|>"],
            Self::MistralList | Self::MistralNamed => &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
            Self::Gemma => &["<|tool_call>", "<tool_call|>", "<|\"|>"],
            Self::Harmony => {
                &["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|call|>"]
            }
        }
    }
}

/// What encloses reasoning: each side is a marker, with any further markers and text.
#[derive(Clone, Copy, Debug)]
pub struct Thought {
    pub open: &'static [&'static str],
    pub close: &'static [&'static str],
}

const THINK: Thought = Thought { open: &["<think>"], close: &["</think>"] };
const MISTRAL: Thought = Thought { open: &["[THINK]"], close: &["[/THINK]"] };
const GEMMA: Thought = Thought { open: &["<|channel>", "thought\n"], close: &["<channel|>"] };
const HARMONY: Thought = Thought {
    open: &["<|channel|>", "analysis", "<|message|>"],
    close: &["<|end|>", "<|start|>", "assistant"],
};

#[derive(Debug)]
pub struct Dialect {
    pub format: Format,
    pub thought: Thought,
    /// Whether the template shows that the model reasons.
    pub reasons: bool,
    /// The markers that are special tokens. The others are text.
    special: Vec<(&'static str, u32)>,
}

impl Dialect {
    pub fn probe(tokenizer: &Tokenizer, has_tools: bool) -> Self {
        let parameters = json!({ "type": "object", "properties": { "key": { "type": "string" } } });
        let function =
            json!({ "name": "probe", "description": "described", "parameters": parameters });
        let tool = json!({ "type": "function", "function": function });
        let render = |messages: Vec<Message>, tool: &serde_json::Value| {
            tokenizer.render_chat(&Chat::new(messages).tools(has_tools.then(|| tool.clone()))).ok()
        };

        let function = json!({ "name": "probe", "arguments": { "key": "value" } });
        let calls = json!([{ "id": "a1b2c3d4e", "type": "function", "function": function }]);
        let result = Message::new("tool", "done").with_field("tool_call_id", "a1b2c3d4e");
        let exchange = vec![
            Message::user("?"),
            Message::assistant("").with_field("tool_calls", calls),
            result.with_field("name", "probe"),
        ];
        let text = render(exchange, &tool).filter(|text| !has_tools || text.contains("described"));
        let format = text.map_or(Format::Generic, |text| Format::of(&text));

        let source = tokenizer.chat_template(has_tools).unwrap_or_default();
        let known = [GEMMA, MISTRAL, THINK]
            .into_iter()
            .find(|thought| source.contains(thought.open[0]) || source.contains(thought.close[0]));
        let known = if format == Format::Harmony { Some(HARMONY) } else { known };
        let thought = known.unwrap_or(THINK);

        // The generic form is taught as a client's text, which is never a special token.
        let markers = if format == Format::Generic { &[] } else { format.markers() };
        let special = |&marker: &&'static str| match tokenizer.encode_fragment(marker).as_deref() {
            Ok(&[id]) if tokenizer.is_special(id) => Some((marker, id)),
            _ => None,
        };
        Self {
            format,
            thought,
            reasons: known.is_some(),
            special: [thought.open, thought.close, markers]
                .concat()
                .iter()
                .filter_map(special)
                .collect(),
        }
    }

    /// Whether an answer is a series of Harmony's messages, each with a header.
    pub fn is_harmony(&self) -> bool {
        self.format == Format::Harmony
    }

    /// The special token that a marker is, unless it is text.
    pub fn token(&self, marker: &str) -> Option<u32> {
        self.special.iter().find(|special| special.0 == marker).map(|special| special.1)
    }
}
