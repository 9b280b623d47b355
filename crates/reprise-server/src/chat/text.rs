//! What a turn says: words, pictures, and what no model here can read.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Content, Part, Picture};

/// How OpenAI's encrypted texts begin: they are Fernet tokens.
const CIPHER_PREFIX: &str = "gAAAAA";

/// Words that follow each other are one piece, with a new line between them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Text(Vec<Piece>);

/// A question is refused for a piece that its model cannot read, unless that piece is optional.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Piece {
    Words(String),
    Picture {
        #[serde(with = "StoredPicture")]
        picture: Picture,
        is_optional: bool,
    },
    Unreadable {
        what: Cow<'static, str>,
        is_optional: bool,
    },
}

/// A picture field by field, where its own reading would take any of a client's spellings.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Picture")]
struct StoredPicture {
    url: Option<Arc<String>>,
    detail: Option<String>,
    forbids_resizing: bool,
}

impl Text {
    pub fn push(&mut self, more: impl Into<Self>) {
        for piece in more.into().0 {
            match (self.0.last_mut(), piece) {
                (Some(Piece::Words(last)), Piece::Words(words)) => last.extend(["\n", &words]),
                (_, piece) => self.0.push(piece),
            }
        }
    }

    /// Lets a placeholder stand for whatever the model cannot read, even in a question.
    pub fn optional(mut self) -> Self {
        for piece in &mut self.0 {
            if let Piece::Picture { is_optional, .. } | Piece::Unreadable { is_optional, .. } =
                piece
            {
                *is_optional = true;
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pictures(&self) -> impl Iterator<Item = &Picture> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Picture { picture, .. } => Some(picture),
            _ => None,
        })
    }

    /// What keeps it from being a question. The library decides that for pictures.
    pub fn unreadable(&self) -> Option<&str> {
        self.0.iter().find_map(|piece| match piece {
            Piece::Unreadable { what, is_optional: false } => Some(&**what),
            _ => None,
        })
    }

    pub fn word_bytes(&self) -> usize {
        self.0
            .iter()
            .map(|piece| if let Piece::Words(words) = piece { words.len() } else { 0 })
            .sum()
    }

    /// The memory that it takes beside its words and its pictures' files.
    pub fn other_bytes(&self) -> usize {
        let details = self.pictures().flat_map(|it| &it.detail).map(String::len);
        self.0.capacity() * size_of::<Piece>() + details.sum::<usize>()
    }

    /// Drops the first line if it begins so, and says whether it did.
    pub fn drop_line(&mut self, start: &str) -> bool {
        let Some(Piece::Words(words)) = self.0.first_mut() else { return false };
        if !words.starts_with(start) {
            return false;
        }
        *words =
            words.split_once('\n').map_or("", |(_, rest)| rest.trim_start_matches('\n')).into();
        if words.is_empty() {
            self.0.remove(0);
        }
        true
    }

    /// Its words, with a placeholder for all else.
    pub fn into_string(self, sees: bool) -> String {
        let mut lines = self.0.into_iter().map(|piece| piece.into_string(sees));
        let first = lines.next().unwrap_or_default();
        lines.fold(first, |all, line| all + "\n" + &line)
    }

    /// The content of a message of the library's, which sees each picture, leaves a note or refuses it.
    pub fn into_content(self, sees: bool) -> Value {
        if self.pictures().next().is_none() {
            return self.into_string(sees).into();
        }
        let part = |piece| match piece {
            Piece::Picture { picture, .. } if sees => picture.into_part(),
            // The data would be copied for nothing.
            Piece::Picture { is_optional: false, .. } => Picture::default().into_part(),
            other => json!({ "type": "text", "text": other.into_string(sees) }),
        };
        self.0.into_iter().map(part).collect()
    }
}

impl Piece {
    fn into_string(self, sees: bool) -> String {
        let what = match self {
            Self::Words(words) => return words,
            Self::Picture { .. } => "an image".into(),
            Self::Unreadable { what, .. } => what,
        };
        format!("[{what} was left out: this model reads {}]", readable(sees))
    }
}

/// Continues "this model reads".
pub fn readable(sees: bool) -> &'static str {
    if sees { "only text and pictures" } else { "only text" }
}

impl From<String> for Text {
    fn from(words: String) -> Self {
        Self(Vec::from_iter((!words.is_empty()).then_some(Piece::Words(words))))
    }
}

impl From<Picture> for Text {
    fn from(picture: Picture) -> Self {
        Self(vec![Piece::Picture { picture, is_optional: false }])
    }
}

impl From<Part> for Text {
    fn from(part: Part) -> Self {
        let unreadable = |what: &'static str| {
            Self(vec![Piece::Unreadable { what: what.into(), is_optional: false }])
        };
        match part {
            Part::EncryptedContent { encrypted_content: text }
                if text.starts_with(CIPHER_PREFIX) =>
            {
                unreadable("encrypted content")
            }
            Part::Text { text } | Part::EncryptedContent { encrypted_content: text } => text.into(),
            Part::Image(picture) => picture.into(),
            Part::Other => unreadable("an attachment"),
        }
    }
}

impl<T: Into<Self>> From<Option<Content<T>>> for Text {
    fn from(content: Option<Content<T>>) -> Self {
        content.into_iter().flat_map(|content| content.0).collect()
    }
}

impl<T: Into<Self>> FromIterator<T> for Text {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        let mut text = Self::default();
        parts.into_iter().for_each(|part| text.push(part));
        text
    }
}
