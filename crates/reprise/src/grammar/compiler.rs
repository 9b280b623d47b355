//! Compiles grammars for one vocabulary, and follows a stream through one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use super::{Grammar, Source};
use crate::{Error, Result, Tokenizer};

/// The longest grammar, as Lark. llguidance bounds the work within it.
const MAX_BYTES: usize = 1 << 20;
/// Compiled grammars that are kept, since an agent sends the same tools in every turn.
const KEPT: usize = 16;
/// Errors quote the grammar, which may be long.
const MAX_MESSAGE: usize = 600;

pub struct Compiler {
    factory: ParserFactory,
    end_token: u32,
    /// The latest first. They are only ever copied, so no stream depends on another.
    kept: Mutex<VecDeque<(String, Matcher)>>,
}

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let encode = |text: &str| self.tokenizer.encode_plain(text).unwrap_or_default();
        let tokens = self.trie.tokenize_with_greedy_fallback(bytes, encode);
        // A tokenizer may normalise, but the grammar means these very bytes.
        if self.trie.decode_raw(&tokens) == bytes {
            tokens
        } else {
            self.trie.greedy_tokenize(bytes)
        }
    }
}

impl Compiler {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Result<Self, String> {
        let ends = tokenizer.end_tokens();
        let &end_token = ends.first().ok_or("the model names no end token")?;
        let word = |id: u32| {
            let is_control = tokenizer.is_special(id) || ends.contains(&id);
            let marker = is_control.then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            marker.into_iter().chain(tokenizer.token_bytes(id).iter().copied()).collect()
        };
        let words: Vec<_> = (0..tokenizer.vocab_size() as u32).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, end_token), &words);
        let vocabulary: TokEnv = Arc::new(Vocabulary {
            trie: trie.with_eos_tokens(ends),
            tokenizer: Arc::clone(tokenizer),
        });
        let mut factory =
            ParserFactory::new_simple(&vocabulary).map_err(|cause| cause.to_string())?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, end_token, kept: Mutex::default() })
    }

    pub fn check(&self, grammar: &Grammar) -> Result<()> {
        self.compile(&Self::source(grammar)?).map(drop).map_err(|cause| self.locate(grammar, cause))
    }

    fn source(grammar: &Grammar) -> Result<String> {
        let lark = grammar.to_lark()?;
        if lark.len() > MAX_BYTES {
            return Err(failure(format!(
                "it has {} bytes, and the limit is {MAX_BYTES}",
                lark.len()
            )));
        }
        Ok(lark)
    }

    pub fn start(&self, grammar: &Grammar) -> Result<Constraint> {
        let lark = Self::source(grammar)?;
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|known| known.0 == lark).map(|known| known.1.deep_clone());
        let matcher = match known {
            Some(matcher) => matcher,
            None => {
                let matcher = self.compile(&lark).map_err(|cause| self.locate(grammar, cause))?;
                let mut kept = kept();
                kept.truncate(KEPT - 1);
                kept.push_front((lark, matcher.deep_clone()));
                matcher
            }
        };
        Ok(Constraint { matcher, end_token: self.end_token })
    }

    fn compile(&self, lark: &str) -> Result<Matcher, String> {
        let compile = || self.factory.create_parser(TopLevelGrammar::from_lark(lark.into()));
        let parser = llguidance::panic_utils::catch_unwind(std::panic::AssertUnwindSafe(compile));
        let matcher = Matcher::new(parser);
        matcher.get_error().map_or(Ok(matcher), Err)
    }

    /// llguidance quotes a schema's bad pattern, but does not say where it is.
    fn locate(&self, grammar: &Grammar, cause: String) -> Error {
        let Source::Schema(schema) = &grammar.0 else { return failure(cause) };
        let mut open = vec![(String::new(), schema)];
        while let Some((place, value)) = open.pop() {
            if let Some(pattern) = value.get("pattern").and_then(Value::as_str)
                && cause.contains(pattern)
                && let Ok(Err(cause)) =
                    Grammar::regex(pattern).to_lark().map(|lark| self.compile(&lark))
            {
                return failure(format!("at {place}/pattern: {cause}"));
            }
            open.extend(
                value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, x)| (format!("{place}/{key}"), x)),
            );
            open.extend(
                (0..)
                    .zip(value.as_array().into_iter().flatten())
                    .map(|(i, x)| (format!("{place}/{i}"), x)),
            );
        }
        failure(cause)
    }
}

/// One stream's place in its grammar.
pub struct Constraint {
    matcher: Matcher,
    end_token: u32,
}

impl Constraint {
    /// The next token, if the grammar leaves no choice.
    pub fn forced(&mut self) -> Option<u32> {
        if self.matcher.is_stopped() {
            return (!self.matcher.is_error()).then_some(self.end_token);
        }
        self.matcher.compute_ff_tokens().first().copied()
    }

    /// Bans the tokens that cannot come next.
    pub fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        let allowed = self.matcher.compute_mask_or_eos().map_err(failure)?;
        for (logits, &bits) in logits.chunks_mut(32).zip(allowed.as_slice()) {
            for (bit, logit) in logits.iter_mut().enumerate() {
                *logit = if bits >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
            }
        }
        Ok(())
    }

    /// Moves past a token that did not end the stream.
    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.matcher.consume_token(token).map_err(failure)
    }
}

impl Clone for Constraint {
    fn clone(&self) -> Self {
        Self { matcher: self.matcher.deep_clone(), ..*self }
    }
}

pub(super) fn failure(cause: impl ToString) -> Error {
    Error::Grammar(cause.to_string().trim().chars().take(MAX_MESSAGE).collect())
}
