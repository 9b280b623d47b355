//! `POST /v1/embeddings`.

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use reprise::{Embeddings, Input};
use reprise_surface::options::{EmbedOptions, Group};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Failure;
use crate::body;
use crate::error::Error;
use crate::incoming::Incoming;
use crate::prompt::Prompt;
use crate::retrieval::{self, Size, Started};

/// Fields of other servers that would change the vectors, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("add_special_tokens", "true"),
    ("input_type", "null"),
    ("normalize", "null"),
    ("task", "null"),
];

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    #[default]
    Float,
    /// Of the values as little-endian f32.
    Base64,
}

pub async fn create(request: Incoming) -> Result<Response, Failure> {
    let answer = retrieval::answer(request, move |served, fields| {
        fields.skip(&["user"]);
        fields.refuse(UNSUPPORTED)?;
        let format: Format = fields.take("encoding_format")?.unwrap_or_default();
        let expected = "a string, a list of token ids, or a list of either";
        let input = fields.take_with("input", expected, Prompt::read_many)?;
        let mut input = input.ok_or_else(|| Error::invalid("input", "is required"))?;
        // An empty list has been read as one input without tokens.
        if matches!(&input[..], [Prompt::Tokens(tokens)] if tokens.is_empty()) {
            input.clear();
        }
        let (inputs, mut bytes) = (input.len(), 0);
        let mut request =
            EmbedOptions::read(fields)?.request(input.into_iter().map(|prompt| match prompt {
                Prompt::Text(text) => {
                    bytes += text.len();
                    Input::Text(text)
                }
                Prompt::Tokens(tokens) => {
                    bytes += size_of_val(&tokens[..]);
                    Input::Tokens(tokens)
                }
            }));
        request.truncate |= retrieval::asks_for_truncation(served, fields)?;
        request.scope = served.caching.scope;
        let places = Size { field: "input", inputs, bytes }.places()?;
        let result = served
            .queue(places, |engine| engine.embed(&request), |it| &it.usage)
            .map_err(explain)?;
        let model = served.name.clone();
        Ok(Started { result, inputs, write: move |embeddings| reply(&embeddings, format, &model) })
    });
    Ok(answer.await?)
}

/// Such ids are nearly always those of OpenAI's tokenizer.
fn explain(error: Error) -> Error {
    let Error::Engine(reprise::Error::UnknownToken { token, vocab_size, .. }) = error else {
        return error;
    };
    let problem = format!(
        "has the token {token}, which is not in the vocabulary of {vocab_size}; send text, as LangChain does with \
         check_embedding_ctx_length=False"
    );
    Error::invalid("input", problem)
}

/// A tree of JSON values would take ten times the room, and widen each f32 to seventeen digits.
fn reply(Embeddings { vectors, usage, .. }: &Embeddings, format: Format, model: &str) -> String {
    #[derive(Serialize)]
    struct List<'a> {
        object: &'static str,
        data: Vec<Item<'a>>,
        model: &'a str,
        usage: Value,
        truncated: &'a [usize],
    }
    #[derive(Serialize)]
    struct Item<'a> {
        object: &'static str,
        index: usize,
        embedding: Encoded<'a>,
    }
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Encoded<'a> {
        Float(&'a [f32]),
        Base64(String),
    }
    let data = vectors.iter().enumerate().map(|(index, vector)| {
        let bytes = || Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
        let embedding = match format {
            Format::Float => Encoded::Float(vector),
            Format::Base64 => Encoded::Base64(BASE64_STANDARD.encode(bytes())),
        };
        Item { object: "embedding", index, embedding }
    });
    let (data, truncated) = (data.collect(), &usage.truncated);
    body::json_text(&List {
        object: "list",
        data,
        model,
        usage: retrieval::usage(usage),
        truncated,
    })
}
