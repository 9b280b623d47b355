//! The pictures in a chat's messages. Each is taken out, and leaves a *mark* in its message's text, which every mend then
//! carries along.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use data_url::DataUrl;
use reprise_formats::Tiling;
use serde_json::{Value, json};

use crate::vision::Sight;
use crate::{ChatRequest, Error, Message, Result};

pub const MAX_PICTURES: usize = 500;
/// In all of a chat's pictures, which bounds the time to decode them.
pub const MAX_PIXELS: usize = 1 << 30;
const NUMBER_DIGITS: usize = 4;
const LEFT_OUT: &str = "[an image was left out: this model reads only text]";
const NOT_SENT: &str = "[an image was left out: only its address was sent]";

/// A file whose header has been checked.
pub struct Picture {
    pub file: Vec<u8>,
    /// The most tokens that it may come to.
    pub cap: usize,
    pub tiling: Tiling,
    /// What an error calls it.
    pub name: String,
}

/// A chat's pictures, in the order of its messages.
pub struct Pictures {
    pub all: Vec<Picture>,
    /// What each mark starts with. It is random, so that no client can spell it, and of letters and digits, which no
    /// template escapes.
    stem: String,
    pixels: usize,
}

impl Picture {
    pub fn error(&self, problem: impl ToString) -> Error {
        Error::Picture { picture: self.name.clone(), problem: problem.to_string() }
    }
}

fn is_picture(part: &Value) -> bool {
    matches!(part["type"].as_str(), Some("image_url" | "input_image" | "image"))
}

fn url(part: &Value) -> Option<&str> {
    part["image_url"]["url"].as_str().or(part["image_url"].as_str())
}

fn parts(message: &Message) -> &[Value] {
    message.field("content").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl Pictures {
    /// Also gives the messages, with marks in the pictures' places. For a model without `sight`, a picture in the question
    /// is an error, and any other leaves a note, so that an old chat can go on. So does an answered picture that has no data.
    pub fn take<'a>(
        request: &'a ChatRequest,
        sight: Result<&Sight, &str>,
    ) -> Result<(Self, Cow<'a, [Message]>)> {
        let stem = format!("picture{:016x}", RandomState::new().hash_one(()));
        let (mut pictures, messages) =
            (Self { all: Vec::new(), stem, pixels: 0 }, &request.messages);
        if !messages.iter().flat_map(parts).any(is_picture) {
            return Ok((pictures, messages.into()));
        }
        let (answered, mut marked) = (answered(messages), Vec::new());
        let question = (answered..messages.len()).rfind(|&index| messages[index].role() == "user");
        for (index, message) in messages.iter().enumerate() {
            let mut count = 0;
            let content = with_marks(parts(message), sight.is_ok(), |part| {
                count += 1;
                let name = format!("picture {count} of {}", request.name_of(index));
                match sight {
                    Ok(_)
                        if index < answered
                            && url(part).is_none_or(|it| DataUrl::process(it).is_err()) =>
                    {
                        Ok(NOT_SENT.into())
                    }
                    Ok(sight) => pictures.add(part, sight, name),
                    Err(problem) if question == Some(index) => Err(Error::Picture {
                        picture: name,
                        problem: format!("cannot be read, since this model {problem}"),
                    }),
                    Err(_) => Ok(LEFT_OUT.into()),
                }
            })?;
            marked.push(match count {
                0 => message.clone(),
                _ => message.clone().with_field("content", content),
            });
        }
        Ok((pictures, marked.into()))
    }

    /// Returns its mark.
    fn add(&mut self, part: &Value, sight: &Sight, name: String) -> Result<String> {
        let refuse = |problem: String| Error::Picture { picture: name.clone(), problem };
        if self.all.len() == MAX_PICTURES {
            return Err(refuse(format!(
                "is one too many: a chat may have {MAX_PICTURES}; remove some"
            )));
        }
        let (file, cap) = read(part, sight).map_err(refuse)?;
        let size = reprise_image::size_of_file(&file).map_err(|cause| refuse(cause.to_string()))?;
        self.pixels += size.width * size.height;
        if self.pixels > MAX_PIXELS {
            let most = MAX_PIXELS / 1_000_000;
            return Err(refuse(format!(
                "takes the chat past {most} megapixels; scale some down, or remove them"
            )));
        }
        self.all.push(Picture { file, cap, tiling: sight.config().tiling(size, cap), name });
        Ok(format!("{}{:0NUMBER_DIGITS$}", self.stem, self.all.len() - 1))
    }

    /// Where each mark in `text` lies, and its picture's number.
    pub fn marks<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, usize)> {
        let text = if self.all.is_empty() { "" } else { text };
        text.match_indices(&self.stem).filter_map(|(start, stem)| {
            let digits = start + stem.len()..start + stem.len() + NUMBER_DIGITS;
            let number =
                text.get(digits.clone())?.parse().ok().filter(|&it| it < self.all.len())?;
            Some((start..digits.end, number))
        })
    }

    /// The texts before, between and after the marks.
    pub fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (mark, _) in self.marks(text) {
            pieces.push(&text[start..mark.start]);
            start = mark.end;
        }
        pieces.push(&text[start..]);
        pieces
    }

    /// A text with marks as a list of parts, as transformers gives it to a template.
    pub fn as_parts(&self, text: &str) -> Value {
        let parts = self.split(text).into_iter().flat_map(|piece| {
            [
                Some(json!({ "type": "image" })),
                (!piece.is_empty()).then(|| json!({ "type": "text", "text": piece })),
            ]
        });
        parts.skip(1).flatten().collect()
    }
}

/// How many of the messages are history. A last message of the assistant's is yet to be continued.
fn answered(messages: &[Message]) -> usize {
    let before_last = &messages[..messages.len().saturating_sub(1)];
    before_last.iter().rposition(|message| message.role() == "assistant").map_or(0, |it| it + 1)
}

/// The parts, with a `mark` for each picture. If the model `sees`, that is joined to the texts on both sides of it. Notes
/// and other texts are later joined by new lines.
fn with_marks(
    parts: &[Value],
    sees: bool,
    mut mark: impl FnMut(&Value) -> Result<String>,
) -> Result<Vec<Value>> {
    let (mut joined, mut follows_picture) = (Vec::<Value>::new(), false);
    for part in parts {
        let text = if is_picture(part) {
            Some(mark(part)?)
        } else {
            part["text"].as_str().map(Into::into)
        };
        match (text, joined.last_mut().and_then(|last| last.get_mut("text"))) {
            (Some(text), Some(Value::String(last)))
                if sees && (follows_picture || is_picture(part)) =>
            {
                *last += &text
            }
            (Some(text), _) => joined.push(json!({ "text": text })),
            (None, _) => joined.push(part.clone()),
        }
        follows_picture = is_picture(part);
    }
    Ok(joined)
}

/// A part's file, and the most tokens that it may come to.
fn read(part: &Value, sight: &Sight) -> Result<(Vec<u8>, usize), String> {
    const AS_DATA: &str = "send the file itself, as data:image/png;base64,...";
    let url = url(part)
        .ok_or_else(|| format!("has no data, and no uploaded files are kept; {AS_DATA}"))?;
    let data = DataUrl::process(url).map_err(|_| match url.split_once(':') {
        Some(("http" | "https", _)) => format!("is a URL, and nothing is fetched; {AS_DATA}"),
        Some(("data", _)) => format!("is a data URL without a comma; {AS_DATA}"),
        _ => format!("is a path or other text, and no file is opened; {AS_DATA}"),
    })?;
    let (file, _) = data.decode_to_vec().map_err(|_| "is not valid base64; encode it again")?;
    let cap = match part["image_url"].get("detail").unwrap_or(&part["detail"]) {
        Value::Null => sight.cap,
        detail => match detail.as_str() {
            Some("auto" | "high" | "original") => sight.cap,
            Some("low") => sight.cap.min(sight.config().low_detail_tokens()),
            _ => {
                return Err(format!(
                    "has the detail {:.32}; use low, high or auto",
                    detail.to_string()
                ));
            }
        },
    };
    Ok((file, cap))
}
