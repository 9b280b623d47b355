//! A vector for each text.

use reprise_formats::Task;
use reprise_text::InputEncoder;

use super::{InputUsage, Inputs, Pending, prepared};
use crate::{Engine, Error, Result};

/// Something to embed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// It gets the prompt, and the tokens that the model wants around a text.
    Text(String),
    /// Ids of this model's vocabulary. Nothing is added to them.
    Tokens(Vec<u32>),
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u32>> for Input {
    fn from(tokens: Vec<u32>) -> Self {
        Self::Tokens(tokens)
    }
}

/// What to ask of [`Engine::embed`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EmbedRequest {
    /// At least one, and none of them empty.
    pub input: Vec<Input>,
    /// Which of the model's prompts goes before each text, such as `query`. The default is the model's own.
    pub prompt_name: Option<String>,
    /// Keeps only so many values of each vector, and normalises them again if the model normalises.
    pub dimensions: Option<usize>,
    /// Cuts an input that is longer than [`Engine::limit`], where otherwise that is an error.
    pub truncate: bool,
    /// Requests share cached work only within a scope.
    pub scope: u64,
    /// A lower limit than the engine's, for this request.
    #[doc(hidden)]
    pub limit: Option<usize>,
}

impl EmbedRequest {
    /// A request for these texts, or lists of token ids.
    pub fn new(input: impl IntoIterator<Item = impl Into<Input>>) -> Self {
        let input = input.into_iter().map(Into::into).collect();
        Self { input, prompt_name: None, dimensions: None, truncate: false, scope: 0, limit: None }
    }
}

/// The result of [`Engine::embed`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One for each input, in order.
    pub vectors: Vec<Vec<f32>>,
    /// What the inputs came to.
    pub usage: InputUsage,
}

impl Engine {
    /// Checks and tokenises the inputs, and queues them. On the CPU, a vector has the same bits whatever else the engine is
    /// given, and on any machine.
    pub fn embed(&self, request: &EmbedRequest) -> Result<Pending<Embeddings>> {
        let model = self.model().clone();
        let pooler = model.pooler_for(Task::Embed)?;
        let (settings, width) = (&pooler.settings, pooler.width());
        let dimensions = request.dimensions.unwrap_or(width);
        let range = format_args!("from 1 to this model's {width}");
        Error::check("dimensions", dimensions, (1..=width).contains(&dimensions), range)?;
        let prompt = prompt(settings, request)?;

        let limit = self.limit().min(request.limit.unwrap_or(usize::MAX));
        let encoder = InputEncoder::new(model.tokenizer(), limit, request.truncate);
        let unpooled = match settings.pools_prompt || prompt.is_empty() {
            true => 0,
            false => encoder.prompt_len(&prepared(settings, prompt, ""))?,
        };
        let mut inputs = Inputs::new("input", request.input.len(), request.scope)?;
        for input in &request.input {
            match input {
                Input::Text(text) if text.is_empty() => return Err(inputs.empty()),
                Input::Text(text) => {
                    inputs.push(encoder.single(&prepared(settings, prompt, text)), unpooled)?
                }
                Input::Tokens(tokens) => {
                    Error::check_tokens(tokens, model.info().vocab_size)?;
                    inputs.push(encoder.given(tokens), 0)?;
                }
            }
        }
        inputs.submit(self, move |vectors, usage| {
            let vectors =
                vectors.into_iter().map(|it| model.pooler().shorten(it, dimensions)).collect();
            Embeddings { vectors, usage }
        })
    }
}

fn prompt<'a>(settings: &'a reprise_formats::Pooler, request: &EmbedRequest) -> Result<&'a str> {
    let Some(name) = &request.prompt_name else {
        return Ok(settings.default_prompt.as_deref().unwrap_or_default());
    };
    let has_tokens = request.input.iter().any(|input| matches!(input, Input::Tokens(_)));
    Error::check(
        "prompt_name",
        format_args!("'{name:.64}'"),
        !has_tokens,
        "left out with token ids",
    )?;
    let expected = match Vec::from_iter(settings.prompts.keys().map(String::as_str)).join(", ") {
        names if names.is_empty() => {
            "left out, since this model's files have no prompts; put yours in the text".into()
        }
        names => format!("one of this model's: {names}"),
    };
    let prompt = settings.prompts.get(name);
    Error::check("prompt_name", format_args!("'{name:.64}'"), prompt.is_some(), expected)?;
    Ok(prompt.map_or("", String::as_str))
}
