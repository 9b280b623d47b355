//! A message's content: a string, or a list of parts.

use std::fmt;
use std::marker::PhantomData;

use reprise::may_hold_text;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Picture, Role, Text};
use crate::error::{Error, Result};

const IMAGES: &str = "images";

/// A list, or a string that stands for one item.
pub struct Content<T = Part>(pub Vec<T>);

// An untagged enum would hide what is wrong with an item.
impl<'de, T: Deserialize<'de> + From<String>> Deserialize<'de> for Content<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + From<String>> Visitor<'de> for Reader<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![text.to_owned().into()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }
        deserializer.deserialize_any(Reader(PhantomData)).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    #[serde(alias = "input_text", alias = "output_text")]
    #[serde(alias = "reasoning_text", alias = "summary_text", alias = "refusal")]
    Text {
        #[serde(alias = "refusal")]
        text: String,
    },
    #[serde(alias = "image_url", alias = "input_image")]
    Image(Picture),
    /// Codex's agents put what they tell each other here. Only OpenAI's own models encrypt it.
    EncryptedContent { encrypted_content: String },
    #[serde(other)]
    Other,
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

/// The fields of a message that its protocol's reader does not know.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct UnknownFields(Map<String, Value>);

impl UnknownFields {
    /// Those in Ollama's field, which clients also send to other routes.
    pub fn into_pictures(mut self) -> impl Iterator<Item = Picture> {
        Picture::all_in(self.0.remove(IMAGES).unwrap_or_default())
    }

    /// All that the message says: those pictures, and then its `content`.
    pub fn before(self, content: impl Into<Text>) -> Text {
        let mut text = Text::from_iter(self.into_pictures());
        text.push(content);
        text
    }

    /// Refuses the message `list[index]` if what it says seems to be in these fields, and not in its `content`.
    pub fn refuse_text<T: Blank>(
        &self,
        role: Role,
        content: Option<&Content<T>>,
        (list, index): (&'static str, usize),
    ) -> Result<()> {
        let refuse = |problem: String| Err(Error::invalid_item(list, index, problem));
        if self.0.get("tool_calls").is_some_and(has_text) {
            return refuse(
                "has `tool_calls`; send them in this route's own form, or use /v1/chat/completions"
                    .into(),
            );
        }
        let is_blank = content.is_none_or(|content| content.0.iter().all(T::is_blank));
        let is_text_missing = role == Role::User && content.is_none();
        let holds_text = |(name, value): &(&String, &Value)| {
            let is_for_text = *name == "content" || may_hold_text(name, is_text_missing);
            is_for_text && *name != IMAGES && has_text(value)
        };
        match self.0.iter().find(holds_text).filter(|_| is_blank) {
            Some((name, _)) => refuse(format!(
                "has no content, but has `{name:.64}`, which this route does not read; move its text"
            )),
            None => Ok(()),
        }
    }
}

/// A part of a message's content.
pub trait Blank {
    /// Whether it is an empty text.
    fn is_blank(&self) -> bool;
}

impl Blank for Part {
    fn is_blank(&self) -> bool {
        matches!(self, Self::Text { text } if text.is_empty())
    }
}

fn has_text(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(fields) => fields.values().any(has_text),
        _ => false,
    }
}
