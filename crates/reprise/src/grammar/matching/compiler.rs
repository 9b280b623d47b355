//! Compiles grammars for one vocabulary.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::TokEnv;
use llguidance::{ParserFactory, TokenParser};

use super::constraint::Constraint;
use super::cursor::Cursor;
use super::vocabulary::Vocabulary;
use crate::grammar::{Grammar, MAX_BYTES, Source, failure, gbnf, on_large_stack};
use crate::{Result, Tokenizer};

/// llguidance recurses along chains of rules and references.
const MAX_LINKS: usize = 20_000;
/// Compiled grammars that are kept, since an agent sends the same tools in every turn.
const KEPT: usize = 16;
/// What the parser may hold at one place in the text, and make for one mask. These are twice llguidance's own
/// limits, so that the most optional properties fit. They also bound the time that an ambiguous grammar takes.
const MAX_ITEMS_IN_ROW: usize = 4000;
const MAX_ITEMS_IN_STEP: usize = 100_000;
/// The lexer's work for compiling, and for one mask. llguidance's own limits are too low for a password's pattern
/// on a real vocabulary.
const INITIAL_LEXER_FUEL: u64 = 4_000_000;
const STEP_LEXER_FUEL: u64 = 1_000_000;

pub struct Compiler {
    factory: ParserFactory,
    vocabulary: Arc<Vocabulary>,
    /// The latest first.
    kept: Mutex<VecDeque<Kept>>,
}

struct Kept {
    scope: u64,
    identity: (Discriminant<Source>, String),
    /// It is only ever copied, so no request depends on an earlier one.
    parser: Arc<TokenParser>,
}

impl Compiler {
    pub fn new(tokenizer: &Arc<Tokenizer>) -> Result<Self, String> {
        let vocabulary = Arc::new(Vocabulary::new(tokenizer)?);
        let mut factory = ParserFactory::new_simple(&(Arc::clone(&vocabulary) as TokEnv))
            .map_err(|cause| cause.to_string())?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        limits.max_items_in_row = MAX_ITEMS_IN_ROW;
        limits.step_max_items = MAX_ITEMS_IN_STEP;
        limits.initial_lexer_fuel = INITIAL_LEXER_FUEL;
        limits.step_lexer_fuel = STEP_LEXER_FUEL;
        Ok(Self { factory, vocabulary, kept: Mutex::default() })
    }

    /// Sets the lexer's limit of work in a step, for grammars that are compiled from now on.
    #[cfg(test)]
    pub(super) fn with_step_fuel(mut self, fuel: u64) -> Self {
        self.factory.limits_mut().step_lexer_fuel = fuel;
        Self { kept: Mutex::default(), ..self }
    }

    pub fn check(&self, grammar: &Grammar) -> Result<()> {
        self.compile(grammar).map(drop)
    }

    fn to_lark(&self, grammar: &Grammar) -> Result<String> {
        let tokenizer = self.vocabulary.tokenizer();
        let lark = match &grammar.0 {
            Source::Lark(grammar) => grammar.clone(),
            Source::Gbnf(grammar) => gbnf::to_lark(grammar, tokenizer)?,
            Source::Schema(_) | Source::Regex(_) => {
                format!("start: {}", grammar.embedded(tokenizer)?)
            }
        };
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
        let identity = identity(grammar);
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) =
            kept().iter().find(|kept| kept.scope == scope && kept.identity == identity)
        {
            return Ok(Arc::clone(&known.parser));
        }
        let parser = Arc::new(self.compile(grammar)?);
        let mut kept = kept();
        kept.truncate(KEPT - 1);
        kept.push_front(Kept { scope, identity, parser: Arc::clone(&parser) });
        Ok(parser)
    }

    fn compile(&self, grammar: &Grammar) -> Result<TokenParser> {
        let lark = TopLevelGrammar::from_lark(self.to_lark(grammar)?);
        let compile = AssertUnwindSafe(|| self.factory.create_parser(lark));
        on_large_stack(|| catch_unwind(compile).map_err(|cause| cause.to_string())).map_err(failure)
    }
}

/// Equal for grammars that are the same, down to the order of a schema's properties.
fn identity(grammar: &Grammar) -> (Discriminant<Source>, String) {
    let text = match &grammar.0 {
        Source::Schema(schema) => schema.to_string(),
        Source::Regex(text) | Source::Lark(text) | Source::Gbnf(text) => text.clone(),
    };
    (discriminant(&grammar.0), text)
}
