//! A raw prompt, as a client sends it.

use reprise::Tokenizer;

use crate::error::Result;
use crate::fields::Untyped;

pub enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

impl Prompt {
    pub fn read(value: Untyped<'_>) -> Option<Self> {
        value.to().map(Self::Text).or_else(|| value.to().map(Self::Tokens))
    }

    /// One prompt, or a list of them. It is never empty.
    pub fn read_many(value: Untyped<'_>) -> Option<Vec<Self>> {
        let texts = || Some(value.to::<Vec<_>>()?.into_iter().map(Self::Text).collect());
        let tokens = || Some(value.to::<Vec<_>>()?.into_iter().map(Self::Tokens).collect());
        Self::read(value).map(|one| vec![one]).or_else(texts).or_else(tokens)
    }

    /// With [`Served::tokenizer`](crate::served::Served::tokenizer), text must fit the context.
    pub fn encode(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        match self {
            Self::Text(text) => Ok(tokenizer.encode(text).map_err(reprise::Error::encoding)?),
            Self::Tokens(tokens) => Ok(tokens.clone()),
        }
    }

    pub fn into_text(self, tokenizer: &Tokenizer) -> String {
        match self {
            Self::Text(text) => text,
            Self::Tokens(tokens) => tokenizer.decode(&tokens),
        }
    }
}
