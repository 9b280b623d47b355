//! Chat templates, run as transformers runs them, within a budget.
//!
//! Fuel pays for every instruction and for every 64 bytes that a template makes, so it bounds time
//! and memory together. The engine does not charge in full for every built-in: a template written
//! to compare huge self-sharing lists, for one, can still run for long.
//!
//! Many real templates scan the whole chat for each message. So a long chat gets fuel for each pair
//! of messages too, but only once its start has shown that the template does not run away. That
//! fuel is 64 times the usual at most, so it guards against a template's mistakes but not its malice.

mod amendments;
mod context;
mod early_exit;
mod environment;
mod json;
mod source;

use std::collections::BTreeMap;
use std::io;
use std::sync::OnceLock;

use jiff::civil::DateTime;
use minijinja::{Environment, ErrorKind, Value};

use crate::budget::Budget;
use crate::error::contain_panic;
use crate::mask::Mask;
use crate::{Chat, Error, MAX_TEXT_BYTES};
use context::Context;
use environment::Refusal;

/// A short chat takes a few thousand; this much allows 256 MiB.
const BASE_FUEL: u64 = 4 << 20;
const FUEL_PER_INPUT_BYTE: u64 = 4;
/// Allows 1 GiB.
const MAX_FUEL: u64 = 16 << 20;

/// The usual fuel is enough for so many messages, even if the work on them is quadratic.
const SHORT_CHAT: usize = 256;
const FUEL_PER_PAIR_OF_MESSAGES: u64 = 16;
/// Some templates copy all that they have written, several times for each message.
const COPIED_BYTES_PER_FUEL: u64 = 8;
const MAX_QUADRATIC_FUEL: u64 = 1 << 30;

/// The engine recurses over syntax trees and values, whose depth only the template's size bounds.
/// This is address space: an ordinary template touches a few pages of it.
const STACK_BYTES: usize = 256 << 20;

const NAME: &str = "template";

pub(crate) struct Templates {
    default: Option<Template>,
    for_tools: Option<Template>,
    named_tokens: BTreeMap<String, String>,
}

impl Templates {
    pub fn new(
        default: Option<String>,
        for_tools: Option<String>,
        named_tokens: BTreeMap<String, String>,
    ) -> Self {
        let template = |source| Template { source, compiled: OnceLock::new() };
        let for_tools = for_tools.or_else(|| amendments::for_tools(default.as_deref()?));
        Self { default: default.map(template), for_tools: for_tools.map(template), named_tokens }
    }

    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// Templates that use `source` for every chat, if it parses.
    pub fn replaced(&self, source: String) -> Result<Self, Error> {
        let templates = Self::new(Some(source), None, self.named_tokens.clone());
        on_deep_stack(|| {
            templates.default.iter().try_for_each(|template| template.environment().map(drop))
        })?;
        Ok(templates)
    }

    pub fn source(&self, has_tools: bool) -> Option<&str> {
        self.choose(has_tools).map(|template| template.source.as_str())
    }

    fn choose(&self, has_tools: bool) -> Option<&Template> {
        self.for_tools.as_ref().filter(|_| has_tools).or(self.default.as_ref())
    }

    pub fn render(
        &self,
        chat: &Chat,
        now: DateTime,
        mask: &mut Mask,
        budget: &Budget,
    ) -> Result<String, Error> {
        let template = self.choose(!chat.tools.is_empty()).ok_or(Error::NoChatTemplate)?;
        let context = Context::new(chat, &self.named_tokens, now, mask)?;
        let (count, bytes) = (context.messages.len() as u64, context.bytes as u64);
        let mut fuel = (BASE_FUEL + FUEL_PER_INPUT_BYTE * bytes).min(MAX_FUEL);
        on_deep_stack(|| {
            if context.messages.len() > SHORT_CHAT {
                // Any other failure may come of the cut.
                let trial = template.render(context.shortened(SHORT_CHAT), fuel, budget);
                if trial == Err(Error::TemplateBudget) {
                    return trial;
                }
                let each = FUEL_PER_PAIR_OF_MESSAGES * count + bytes / COPIED_BYTES_PER_FUEL;
                fuel += each.saturating_mul(count).min(MAX_QUADRATIC_FUEL);
            }
            template.render(context.variables, fuel, budget)
        })
    }
}

fn on_deep_stack<T: Send>(run: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || contain_panic(Error::Template, run));
        let thread = thread.map_err(|cause| Error::Template(format!("no thread: {cause}")))?;
        thread.join().expect("panics are contained")
    })
}

struct Template {
    source: String,
    compiled: OnceLock<Result<Environment<'static>, Error>>,
}

impl Template {
    fn environment(&self) -> Result<Environment<'static>, Error> {
        let compiled = self.compiled.get_or_init(|| {
            let mut environment = environment::new();
            let source = source::prepare(&self.source, environment.syntax())?;
            environment.add_template_owned(NAME, source).map_err(explain)?;
            Ok(environment)
        });
        compiled.clone()
    }

    fn render(&self, variables: Value, fuel: u64, budget: &Budget) -> Result<String, Error> {
        let mut environment = self.environment()?;
        environment.set_fuel(Some(fuel));
        let mut output = Output { text: Vec::new(), budget };
        let template = environment.get_template(NAME).map_err(explain)?;
        let rendered = template.render_captured_to(variables, &mut output);
        budget.check_progress(0)?;
        rendered.map_err(explain)?;
        String::from_utf8(output.text).map_err(|cause| Error::Template(cause.to_string()))
    }
}

/// A buffer that refuses to pass the limit on text, or to go on once nobody waits for it.
struct Output<'a> {
    text: Vec<u8>,
    budget: &'a Budget,
}

impl io::Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() + bytes.len() > MAX_TEXT_BYTES || self.budget.is_cancelled() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn explain(error: minijinja::Error) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    for cause in std::iter::successors(Some(first), |cause| cause.source()) {
        if let Some(Refusal(message)) = cause.downcast_ref() {
            return Error::ChatRefused(message.clone());
        }
        match cause.downcast_ref().map(minijinja::Error::kind) {
            Some(ErrorKind::OutOfFuel) => return Error::TemplateBudget,
            Some(ErrorKind::WriteFailure) => return Error::TextTooLong { limit: MAX_TEXT_BYTES },
            _ => {}
        }
    }
    Error::Template(error.to_string())
}
