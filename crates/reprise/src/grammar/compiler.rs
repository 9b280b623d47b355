//! Compiles grammars for one vocabulary, and follows a stream through one.

use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::Value;

use super::{Grammar, Source};
use crate::{Error, Result, Tokenizer};

/// The longest grammar, as Lark. llguidance bounds the work within it.
pub const MAX_BYTES: usize = 1 << 20;
/// llguidance recurses along chains of rules, references and properties, so it gets a stack for the longest.
/// Little of that is touched.
const STACK_BYTES: usize = 512 << 20;
const MAX_LINKS: usize = 20_000;
/// Compiled grammars that are kept, since an agent sends the same tools in every turn.
const KEPT: usize = 16;
/// Patterns that are compiled alone, to find the bad one.
const MAX_TRIALS: usize = 8;
/// Errors quote the grammar, which may be long.
const MAX_MESSAGE: usize = 600;

pub struct Compiler {
    factory: ParserFactory,
    end_token: u32,
    /// By scope and source, the latest first. They are only ever copied, so no stream depends on another.
    kept: Mutex<VecDeque<((u64, String), Matcher)>>,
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
        let links = lark.matches('\n').count() + lark.matches("$ref").count();
        if links > MAX_LINKS {
            return Err(failure(format!(
                "it has {links} lines and references, and the limit is {MAX_LINKS}"
            )));
        }
        Ok(lark)
    }

    pub fn start(&self, grammar: &Grammar, scope: u64) -> Result<Constraint> {
        let key = (scope, Self::source(grammar)?);
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().iter().find(|known| known.0 == key).map(|known| known.1.deep_clone());
        let matcher = match known {
            Some(matcher) => matcher,
            None => {
                let matcher = self.compile(&key.1).map_err(|cause| self.locate(grammar, cause))?;
                let mut kept = kept();
                kept.truncate(KEPT - 1);
                kept.push_front((key, matcher.deep_clone()));
                matcher
            }
        };
        Ok(Constraint { matcher, end_token: self.end_token })
    }

    fn compile(&self, lark: &str) -> Result<Matcher, String> {
        let compile = || self.factory.create_parser(TopLevelGrammar::from_lark(lark.into()));
        let matcher = std::thread::scope(|scope| {
            let compile = || Matcher::new(catch_unwind(AssertUnwindSafe(compile)));
            let thread =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile);
            thread
                .map_err(|cause| cause.to_string())?
                .join()
                .map_err(|_| "its compiler failed".to_owned())
        })?;
        matcher.get_error().map_or(Ok(matcher), Err)
    }

    /// llguidance quotes a schema's bad pattern, but does not say where it is.
    fn locate(&self, grammar: &Grammar, cause: String) -> Error {
        let Source::Schema(schema) = &grammar.0 else { return failure(cause) };
        let (mut trials, mut place) = (0..MAX_TRIALS, Vec::new());
        let mut check = |pattern: &str| {
            cause.contains(pattern).then(|| trials.next())??;
            self.compile(&Grammar::regex(pattern).to_lark().ok()?).err()
        };
        match find_pattern(schema, &mut check, &mut place) {
            Some(cause) => failure(format!(
                "at {}/pattern: {cause}",
                String::from_iter(place.into_iter().rev())
            )),
            None => failure(cause),
        }
    }
}

/// What `check` says of the first pattern that it faults. `place` gets the way there, from its end.
fn find_pattern(
    schema: &Value,
    check: &mut impl FnMut(&str) -> Option<String>,
    place: &mut Vec<String>,
) -> Option<String> {
    let own = schema.get("pattern").and_then(Value::as_str).and_then(&mut *check);
    let mut enter = |step: &dyn Display, inner| {
        find_pattern(inner, check, place).inspect(|_| place.push(format!("/{step}")))
    };
    own.or_else(|| match schema {
        Value::Object(members) => members.iter().find_map(|(key, inner)| enter(key, inner)),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, inner)| enter(&index, inner))
        }
        _ => None,
    })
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
