//! Chat templates, run as transformers runs them, within a budget.
//!
//! Fuel pays for every instruction and for every 64 bytes that a template makes, so it bounds time
//! and memory together. The engine does not charge in full for every built-in: a template written
//! to compare huge self-sharing lists, for one, can still run for long.

mod context;
mod environment;
mod json;
mod source;

use std::collections::BTreeMap;
use std::io;
use std::sync::OnceLock;

use jiff::civil::DateTime;
use minijinja::{Environment, ErrorKind, Value};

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
        Self { default: default.map(template), for_tools: for_tools.map(template), named_tokens }
    }

    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// Templates that use `source` for every chat, if it parses.
    pub fn replaced(&self, source: String) -> Result<Self, Error> {
        let template = Template { source, compiled: OnceLock::new() };
        on_deep_stack(|| template.environment().map(drop))?;
        Ok(Self {
            default: Some(template),
            for_tools: None,
            named_tokens: self.named_tokens.clone(),
        })
    }

    pub fn source(&self, has_tools: bool) -> Option<&str> {
        self.choose(has_tools).map(|template| template.source.as_str())
    }

    fn choose(&self, has_tools: bool) -> Option<&Template> {
        self.for_tools.as_ref().filter(|_| has_tools).or(self.default.as_ref())
    }

    pub fn render(&self, chat: &Chat, now: DateTime, mask: &mut Mask) -> Result<String, Error> {
        let template = self.choose(!chat.tools.is_empty()).ok_or(Error::NoChatTemplate)?;
        let Context { variables, bytes } = Context::new(chat, &self.named_tokens, now, mask)?;
        let fuel = (BASE_FUEL + FUEL_PER_INPUT_BYTE * bytes as u64).min(MAX_FUEL);
        on_deep_stack(|| template.render(variables, fuel))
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

    fn render(&self, variables: Value, fuel: u64) -> Result<String, Error> {
        let mut environment = self.environment()?;
        environment.set_fuel(Some(fuel));
        let mut output = Output(Vec::new());
        let template = environment.get_template(NAME).map_err(explain)?;
        template.render_captured_to(variables, &mut output).map_err(explain)?;
        String::from_utf8(output.0).map_err(|cause| Error::Template(cause.to_string()))
    }
}

/// A buffer that refuses to pass the limit on text.
struct Output(Vec<u8>);

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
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
