//! What a grammar allows one stream to do next.

use std::sync::Arc;

use llguidance::toktrie::TokenizerEnv;

use super::cursor::Cursor;
use super::forced::{ForcedText, WINDOW};
use super::vocabulary::Vocabulary;
use crate::Result;

/// One stream's place in its grammar. Nothing that a clone does can change its results.
#[derive(Clone)]
pub struct Constraint {
    cursor: Cursor,
    forced: ForcedText,
    vocabulary: Arc<Vocabulary>,
}

impl Constraint {
    pub(super) fn new(cursor: Cursor, vocabulary: Arc<Vocabulary>) -> Self {
        Self { cursor, forced: ForcedText::default(), vocabulary }
    }

    /// The next token, if the grammar leaves no choice.
    pub fn forced(&mut self) -> Option<u32> {
        if self.cursor.is_complete() {
            return Some(self.vocabulary.eos_token());
        }
        if let Some(token) = self.forced.next() {
            return Some(token);
        }
        let tokens = self.cursor.forced_tokens();
        let first = tokens.first().copied();
        if tokens.len() > WINDOW {
            self.forced = ForcedText::new(&self.vocabulary, tokens, &self.cursor.forced_bytes());
        }
        first
    }

    /// Bans the tokens that cannot come next.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.cursor.mask()?;
        for (logits, &bits) in logits.chunks_mut(32).zip(allowed.as_slice()) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if bits >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        Ok(())
    }

    /// Moves past a token that did not end the stream.
    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.cursor.advance(token)?;
        self.forced.advance(&self.vocabulary, token);
        Ok(())
    }
}
