//! The tokens that a model's files forbid it to generate.

use std::sync::Arc;

use crate::Tokenizer;

/// Both lists are sorted.
#[derive(Clone, Debug, Default)]
pub struct Suppression {
    always: Arc<[u32]>,
    /// These are forbidden only as a stream's first token.
    first: Arc<[u32]>,
}

impl Suppression {
    pub fn of(tokenizer: &Tokenizer) -> Self {
        Self {
            always: tokenizer.suppressed_tokens().into(),
            first: tokenizer.suppressed_first_tokens().into(),
        }
    }

    pub fn contains(&self, token: u32, is_first: bool) -> bool {
        self.lists(is_first).iter().any(|list| list.binary_search(&token).is_ok())
    }

    pub fn apply(&self, logits: &mut [f32], is_first: bool) {
        for &token in self.lists(is_first).into_iter().flatten() {
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }

    /// A device that samples knows only the tokens that are always forbidden.
    pub fn needs_host(&self, is_first: bool) -> bool {
        is_first && !self.first.is_empty()
    }

    fn lists(&self, is_first: bool) -> [&[u32]; 2] {
        [&self.always, if is_first { &self.first } else { &[] }]
    }
}
