//! The tokens of a long text that a grammar forces, at a cost that does not grow with its length.
//!
//! To find one forced token, llguidance tokenises the previous token and all the forced text that is left. Its
//! answer cannot just be kept for the tokens after that one, since a text that starts later may split into other
//! words: digits, for example, are grouped from the left. But such changes are local. So the answer is kept,
//! and only its first few tokens are tokenised again at each step, by llguidance's rule.

use std::collections::VecDeque;

use llguidance::toktrie::{TokTrie, TokenizerEnv};

use super::vocabulary::Vocabulary;

/// Tokens that are tokenised again at each step. A text with no more than these is left to llguidance, which
/// also knows how its end may join what follows.
pub const WINDOW: usize = 64;

#[derive(Clone, Default)]
pub struct ForcedText {
    tokens: VecDeque<u32>,
    /// Each token is the longest that fits, because the tokenizer would alter a later part of the text.
    /// Such tokens do not depend on where the text starts.
    is_greedy: bool,
}

impl ForcedText {
    /// `tokens` are llguidance's for the forced `bytes`, in which a marker comes before each special token.
    pub fn new(vocabulary: &Vocabulary, mut tokens: Vec<u32>, bytes: &[u8]) -> Self {
        let is_altered = |text: &[u8]| vocabulary.encode(text).is_none();
        let mut texts = bytes.split(|&byte| byte == TokTrie::SPECIAL_TOKEN_MARKER);
        let first = texts.clone().next().unwrap_or_default();
        if !texts.any(is_altered) {
            return Self { tokens: tokens.into(), is_greedy: false };
        }
        // Keep only the tokens that are found in the same way as the first. Then llguidance is asked again.
        let mut rests = Vec::new();
        let mut rest = first;
        for &token in &tokens {
            let Some(after) = rest.strip_prefix(vocabulary.tok_trie().token(token)) else { break };
            rests.push(std::mem::replace(&mut rest, after));
        }
        let greedy = rests.partition_point(|rest| is_altered(rest));
        tokens.truncate(if greedy > 0 { greedy } else { rests.len() });
        Self { tokens: tokens.into(), is_greedy: greedy > 0 }
    }

    /// The next token, or `None` if llguidance must be asked.
    pub fn next(&self) -> Option<u32> {
        self.tokens.front().copied().filter(|_| self.is_greedy || self.tokens.len() > WINDOW)
    }

    pub fn advance(&mut self, vocabulary: &Vocabulary, token: u32) {
        if self.tokens.pop_front() != Some(token) || self.next().is_none() {
            *self = Self::default();
        } else if !self.is_greedy {
            let window = Vec::from_iter([token].into_iter().chain(self.tokens.drain(..WINDOW)));
            for &token in tokenize_again(vocabulary, &window).iter().rev() {
                self.tokens.push_front(token);
            }
        }
    }
}

/// The text of all `tokens` but the first, tokenised after the first if that stays whole, and otherwise alone.
fn tokenize_again(vocabulary: &Vocabulary, tokens: &[u32]) -> Vec<u32> {
    let again =
        |tokens| vocabulary.tokenize_bytes_marker(&vocabulary.tok_trie().decode_raw(tokens)).0;
    let (previous, rest) = tokens.split_at(1);
    again(tokens).strip_prefix(previous).map_or_else(|| again(rest), Vec::from)
}
