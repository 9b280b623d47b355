//! Log-probabilities in the shape of the chat and Responses routes: an object for each token.

use reprise::Token;
use serde::{Serialize, Serializer};

use crate::token_names::TokenNames;

pub struct Scores<'a>(pub &'a TokenNames, pub &'a [Token]);

#[derive(Serialize)]
struct Entry<'a> {
    token: String,
    /// Widened, so that a reader of doubles gets the very `f32`.
    logprob: f64,
    bytes: &'a [u8],
    #[serde(skip_serializing_if = "Option::is_none")]
    top_logprobs: Option<Vec<Entry<'a>>>,
    /// llama.cpp's clients look for these two after `post_sampling_probs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    prob: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_probs: Option<Vec<Entry<'a>>>,
}

impl Serialize for Scores<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(names, tokens) = self;
        serializer.collect_seq(tokens.iter().filter_map(|token| {
            let entry = |id, logprob: f32| Entry {
                token: names.name(id),
                logprob: logprob.into(),
                bytes: names.tokenizer().token_bytes(id),
                top_logprobs: None,
                prob: token.is_post_sampling().then(|| libm::exp(logprob.into())),
                top_probs: None,
            };
            let top =
                || token.alternatives().iter().map(|top| entry(top.token, top.logprob)).collect();
            Some(Entry {
                top_logprobs: Some(top()),
                top_probs: token.is_post_sampling().then(top),
                ..entry(token.id(), token.logprob()?)
            })
        }))
    }
}
