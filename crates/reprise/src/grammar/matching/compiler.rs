//! Compiles grammars for one vocabulary.

use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::TokEnv;
use llguidance::{ParserFactory, TokenParser};
use serde_json::Value;

use super::constraint::Constraint;
use super::cursor::Cursor;
use super::vocabulary::Vocabulary;
use crate::grammar::{Grammar, MAX_BYTES, Source, failure, gbnf};
use crate::{Error, Result, Tokenizer};

/// llguidance recurses along chains of rules, references and properties, so it gets a stack for the longest.
/// Little of that is touched.
const STACK_BYTES: usize = 512 << 20;
const MAX_LINKS: usize = 20_000;
/// Compiled grammars that are kept, since an agent sends the same tools in every turn.
const KEPT: usize = 16;
/// Patterns that are compiled alone, to find the bad one.
const MAX_TRIALS: usize = 8;

pub struct Compiler {
    factory: ParserFactory,
    vocabulary: Arc<Vocabulary>,
    /// The latest first.
    kept: Mutex<VecDeque<Kept>>,
}

struct Kept {
    scope: u64,
    lark: String,
    /// It is only ever copied, so no request depends on an earlier one.
    parser: Arc<TokenParser>,
}

impl Compiler {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Result<Self, String> {
        let vocabulary = Arc::new(Vocabulary::new(tokenizer)?);
        let mut factory = ParserFactory::new_simple(&(Arc::clone(&vocabulary) as TokEnv))
            .map_err(|cause| cause.to_string())?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, vocabulary, kept: Mutex::default() })
    }

    /// Sets the lexer's limit of work in a step, for grammars that are compiled from now on.
    #[cfg(test)]
    pub(super) fn with_step_fuel(mut self, fuel: u64) -> Self {
        self.factory.limits_mut().step_lexer_fuel = fuel;
        Self { kept: Mutex::default(), ..self }
    }

    pub fn check(&self, grammar: &Grammar) -> Result<()> {
        self.compile(&Self::source(grammar)?).map(drop).map_err(|cause| self.locate(grammar, cause))
    }

    fn source(grammar: &Grammar) -> Result<String> {
        let lark = to_lark(grammar)?;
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
        let parser = self.parser(grammar, scope)?;
        Ok(Constraint::new(Cursor::new(parser), Arc::clone(&self.vocabulary)))
    }

    pub(super) fn parser(&self, grammar: &Grammar, scope: u64) -> Result<Arc<TokenParser>> {
        let lark = Self::source(grammar)?;
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kept().iter().find(|kept| kept.scope == scope && kept.lark == lark) {
            return Ok(Arc::clone(&known.parser));
        }
        let parser = Arc::new(self.compile(&lark).map_err(|cause| self.locate(grammar, cause))?);
        let mut kept = kept();
        kept.truncate(KEPT - 1);
        kept.push_front(Kept { scope, lark, parser: Arc::clone(&parser) });
        Ok(parser)
    }

    fn compile(&self, lark: &str) -> Result<TokenParser, String> {
        let compile = || self.factory.create_parser(TopLevelGrammar::from_lark(lark.into()));
        std::thread::scope(|scope| {
            let compile =
                || catch_unwind(AssertUnwindSafe(compile)).map_err(|cause| cause.to_string());
            let thread =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile);
            thread
                .map_err(|cause| cause.to_string())?
                .join()
                .map_err(|_| "its compiler failed".to_owned())?
        })
    }

    /// llguidance quotes a schema's bad pattern, but does not say where it is.
    fn locate(&self, grammar: &Grammar, cause: String) -> Error {
        let Source::Schema(schema) = &grammar.0 else { return failure(cause) };
        let (mut trials, mut place) = (0..MAX_TRIALS, Vec::new());
        let mut check = |pattern: &str| {
            cause.contains(pattern).then(|| trials.next())??;
            self.compile(&to_lark(&Grammar::regex(pattern)).ok()?).err()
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

fn to_lark(grammar: &Grammar) -> Result<String> {
    match &grammar.0 {
        Source::Lark(grammar) => Ok(grammar.clone()),
        Source::Gbnf(grammar) => gbnf::to_lark(grammar),
        Source::Schema(_) | Source::Regex(_) => Ok(format!("start: {}", grammar.embedded()?)),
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
