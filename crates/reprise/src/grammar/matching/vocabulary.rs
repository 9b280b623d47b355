//! A model's tokenizer, as llguidance sees it.

use std::sync::Arc;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};

use crate::Tokenizer;

pub struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl Vocabulary {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Result<Self, String> {
        let ends = tokenizer.end_tokens();
        let &end_token = ends.first().ok_or("the model names no end token")?;
        let word = |id: u32| {
            let is_control = tokenizer.is_special(id) || ends.contains(&id);
            // Without such a token, forced text is spelt in others. A single byte has no other spelling.
            let is_suppressed = tokenizer.suppressed_tokens().binary_search(&id).is_ok();
            if is_suppressed && !is_control && tokenizer.token_bytes(id).len() > 1 {
                return Vec::new();
            }
            let marker = is_control.then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            marker.into_iter().chain(tokenizer.token_bytes(id).iter().copied()).collect()
        };
        let words: Vec<_> = (0..tokenizer.vocab_size() as u32).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end_token), &words);
        Ok(Self { trie: trie.with_eos_tokens(ends), tokenizer: Arc::clone(tokenizer) })
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The tokenizer's own tokens for `bytes`, unless they spell something else, as when it normalises.
    pub fn encode(&self, bytes: &[u8]) -> Option<Vec<u32>> {
        #[cfg(test)]
        super::tests::ENCODED_BYTES.with(|count| count.update(|count| count + bytes.len()));
        let encode = |text: &str| self.tokenizer.encode_plain(text).unwrap_or_default();
        let tokens = self.trie.tokenize_with_greedy_fallback(bytes, encode);
        (self.trie.decode_raw(&tokens) == bytes).then_some(tokens)
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        // The grammar means these very bytes, so the longest tokens that spell them are the fallback.
        self.encode(bytes).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}
