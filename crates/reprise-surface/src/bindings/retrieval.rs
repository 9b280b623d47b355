//! Requests to embed and to rerank, and their results.

use reprise::{EmbedRequest, Input, InputUsage, Ranking, RerankRequest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, Keys, Result};
use crate::options::{EmbedOptions, Group, RerankOptions};

impl Keys {
    /// Takes `input`, which is a text or a list of texts and of lists of token ids, and the options for embedding it.
    pub fn embedding(&mut self) -> Result<EmbedRequest> {
        let items = match self.require("input")? {
            Value::Array(items) => items,
            one => vec![one],
        };
        let read = |(index, item)| match item {
            Value::String(text) => Ok(Input::Text(text)),
            other => Vec::deserialize(other).map(Input::Tokens).map_err(|_| {
                Error::invalid(format!("`input[{index}]` must be a text or a list of token ids"))
            }),
        };
        let input: Vec<_> = items.into_iter().enumerate().map(read).collect::<Result<_>>()?;
        Ok(EmbedOptions::read(self)?.request(input))
    }

    /// Takes `query`, `documents`, and the options for reranking them.
    pub fn reranking(&mut self) -> Result<RerankRequest> {
        let (query, documents) = (self.require("query")?, self.require("documents")?);
        Ok(RerankOptions::read(self)?.request(query, documents))
    }
}

/// The tokens of a request's inputs, and which of the inputs were cut.
pub fn usage_json(usage: &InputUsage) -> Value {
    json!({ "prompt_tokens": usage.tokens, "cached_tokens": usage.cached, "truncated": usage.truncated })
}

/// The documents' indices and scores, the best first, and the usage.
pub fn ranking_json(Ranking { results, usage, .. }: &Ranking) -> Value {
    let results = results.iter().map(|it| json!({ "index": it.index, "score": it.score }));
    json!({ "results": Vec::from_iter(results), "usage": usage_json(usage) })
}
