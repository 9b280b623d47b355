//! Closes reasoning that has used up its budget.

use super::dialect::Dialect;
use super::dialect::markup::{common_prefix, first_atom, is_tag};
use crate::{BuiltInStage, Model, Result, Stage};

/// Room for an opening marker spelt byte by byte, and whitespace before it.
const OPENING_TOKENS: usize = 48;

pub struct Budget {
    model: Model,
    prompt: usize,
    tokens: usize,
    /// What begins the reasoning. Empty if the prompt has done so.
    open: String,
    /// What shows that the model ended it by itself.
    close: String,
    forced: Vec<u32>,
    /// The token that would reopen it after those.
    banned: Option<u32>,
}

impl Budget {
    pub fn new(
        model: &Model,
        dialect: &Dialect,
        prompt: usize,
        tokens: usize,
        is_open: bool,
    ) -> Result<Self> {
        let (tokenizer, thought) = (model.tokenizer(), &dialect.thought);
        let (mut forced, mut banned) = (tokenizer.encode_fragment(&thought.close)?, None);
        if dialect.has_channels() {
            // The next header is written up to where it names its channel, which may not be the same again.
            let shared = common_prefix(&thought.open, &dialect.text.open);
            forced.extend(tokenizer.encode_fragment(shared)?);
            banned = tokenizer.encode_fragment(&thought.open[shared.len()..])?.first().copied();
        }
        let open = if is_open { "" } else { thought.open.trim_start() }.into();
        Ok(Self {
            model: model.clone(),
            prompt,
            tokens,
            open,
            close: Some(first_atom(&thought.close))
                .filter(|atom| is_tag(atom))
                .unwrap_or(&thought.close)
                .into(),
            forced,
            banned,
        })
    }

    fn bytes(&self, tokens: &[u32]) -> Vec<u8> {
        tokens.iter().flat_map(|&id| self.model.tokenizer().token_bytes(id)).copied().collect()
    }

    /// How many tokens have come since the reasoning was cut, while that matters.
    fn overdue(&self, answer: &[u32]) -> Option<usize> {
        let start = (0..=answer.len().min(OPENING_TOKENS)).find(|&len| {
            self.bytes(&answer[..len]).trim_ascii_start().starts_with(self.open.as_bytes())
        })?;
        // A character is finished first, since a grammar would accept nothing else.
        let cut = (start.saturating_add(self.tokens)..=answer.len()).find(|&len| {
            let end = self.bytes(&answer[len.saturating_sub(3)..len]);
            let rest = end.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
            !str::from_utf8(rest).is_err_and(|error| error.error_len().is_none())
        })?;
        let is_open =
            || !String::from_utf8_lossy(&self.bytes(&answer[..cut])).contains(&self.close);
        Some(answer.len() - cut).filter(|&late| late <= self.forced.len() && is_open())
    }
}

impl Stage for Budget {
    fn built_in(&self) -> Option<BuiltInStage> {
        let (open, close, forced) = (self.open.clone(), self.close.clone(), self.forced.clone());
        Some(BuiltInStage::ReasoningBudget {
            tokens: self.tokens,
            open,
            close,
            forced,
            banned: self.banned,
        })
    }

    fn apply(&self, logits: &mut [f32], history: &[u32]) {
        let Some(late) = history.get(self.prompt..).and_then(|answer| self.overdue(answer)) else {
            return;
        };
        if let Some(&token) = self.forced.get(late) {
            logits.fill(f32::NEG_INFINITY);
            logits[token as usize] = 0.0;
        } else if let Some(token) = self.banned {
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }
}
