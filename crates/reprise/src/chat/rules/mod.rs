//! The grammar of a whole answer: free reasoning, then text or calls as the request demands.

mod calls;
mod lark;
mod values;

use serde_json::{Value, json};

use self::lark::{Lark, quoted, without};
use super::dialect::{Dialect, Format};
use super::prompt::Opening;
use crate::{ChatRequest, Error, Grammar, Model, Result, Tool, ToolChoice};

static ANY_SCHEMA: Value = Value::Bool(true);
/// More than a grammar may have.
const MAX_BYTES: usize = 2 << 20;
/// Room for SentencePiece's space, or the line breaks after reasoning.
const GAP: &str = r"/[ \n]{1,2}/?";

pub struct Rules<'a> {
    pub model: &'a Model,
    pub request: &'a ChatRequest,
    pub dialect: &'a Dialect,
    pub opening: Opening,
}

impl Rules<'_> {
    /// The grammar, if the request needs one.
    pub fn grammar(&self) -> Result<Option<Grammar>> {
        let ChatRequest { tools, tool_choice, format, .. } = self.request;
        let callable = Vec::from_iter(tools.iter().filter(|tool| match tool_choice {
            ToolChoice::None => false,
            ToolChoice::Named(name) => tool.name == *name,
            _ => true,
        }));
        let (is_met, shown) =
            (!self.must_call() || !callable.is_empty(), format!("{tool_choice:?}"));
        Error::check("tool_choice", shown, is_met, "met by one of the request's tools")?;
        let is_bound = self.must_call() || format.is_some();
        Error::check(
            "the last message",
            "the assistant's",
            !is_bound || self.opening != Opening::Continued,
            "another's when the answer has a format or must be a call",
        )?;
        let forbids = callable.is_empty() && !tools.is_empty();
        if !is_bound && !forbids && !callable.iter().any(|tool| tool.strict) {
            return Ok(None);
        }
        let is_bare = self.opening == Opening::Answer && self.dialect.format != Format::Harmony;
        if format.is_some() && callable.is_empty() && is_bare {
            return Ok(format.clone());
        }

        let mut tools =
            Vec::from_iter(callable.into_iter().map(|tool| (tool, calls::schema(tool))));
        if let Ok(grammar) = self.whole(&tools)
            && self.model.constraint(&grammar, self.request.scope).is_ok()
        {
            return Ok(Some(grammar));
        }
        // Only now is each part compiled alone, to find the one at fault.
        format.iter().try_for_each(|format| self.model.check_grammar(format))?;
        for (tool, schema) in &mut tools {
            match self.check(tool, schema) {
                Err(Error::Grammar(cause)) if tool.strict => return Err(in_tool(tool, &cause)),
                Err(_) => *schema = json!({ "type": "object" }),
                Ok(()) => {}
            }
        }
        self.whole(&tools).map(Some)
    }

    fn must_call(&self) -> bool {
        matches!(self.request.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    fn check(&self, tool: &Tool, schema: &Value) -> Result<()> {
        let mut lark = Lark::new(self.dialect);
        let call = calls::call(&mut lark, tool, schema).map_err(Error::Grammar)?;
        lark.define("start", &call);
        self.model.check_grammar(&Grammar::lark(lark.text)).map_err(|error| {
            // A schema on its own gives the better message, which names the place.
            self.model.check_grammar(&Grammar::json_schema(schema.clone())).err().unwrap_or(error)
        })
    }

    fn whole(&self, tools: &[(&Tool, Value)]) -> Result<Grammar> {
        let mut lark = Lark::new(self.dialect);
        let mut each = Vec::new();
        for (tool, schema) in tools {
            each.push(calls::call(&mut lark, tool, schema).map_err(|cause| in_tool(tool, &cause))?);
        }
        let is_named = matches!(self.request.tool_choice, ToolChoice::Named(_));
        let calls = (!each.is_empty()).then(|| {
            let call = lark.rule(&each.join(" | "));
            lark.rule(&calls::list(&lark, &call, self.request.parallel_tool_calls && !is_named))
        });
        let format = self.request.format.as_ref().map(Grammar::embedded).transpose()?;
        let format = format.map(|body| lark.rule(&body));
        let answers = match self.dialect.format {
            Format::Harmony => self.channels(&lark, calls, format),
            _ => self.answers(&mut lark, calls, format),
        };
        let thought = self.thought(&mut lark);
        lark.define("start", &format!("{thought} ({})", answers.join(" | ")));
        Ok(Grammar::lark(lark.text))
    }

    fn thought(&self, lark: &mut Lark) -> String {
        let (open, close) = (self.dialect.thought.open, self.dialect.thought.close);
        let mut rest = || {
            // Free text and calls allow for the line breaks themselves.
            let has_gap = self.request.format.is_some() && !self.must_call() && close.len() == 1;
            let gap = if has_gap { r"/\n{1,2}/?" } else { "" };
            format!("{} {} {gap}", lark.until("ANY", close[0]), lark.pieces(&close[1..]))
        };
        match self.opening {
            Opening::Reasoning => rest(),
            Opening::Free if self.request.thinking.limit() != Some(0) => {
                let rest = rest();
                format!("({} {rest})?", lark.pieces(open))
            }
            _ => String::new(),
        }
    }

    /// The alternatives after the reasoning.
    fn answers(
        &self,
        lark: &mut Lark,
        calls: Option<String>,
        format: Option<String>,
    ) -> Vec<String> {
        let is_llama = self.dialect.format == Format::Llama;
        let marker = self.dialect.format.markers()[0];
        let opener = lark.pieces(&[marker]);
        if self.must_call() {
            // Only the marker tells Llama's call from an answer in a format.
            let optional = if is_llama && format.is_none() { "?" } else { "" };
            return Vec::from_iter(calls.map(|calls| format!("{GAP} {opener}{optional} {calls}")));
        }
        if let Some(format) = format {
            return calls
                .map(|calls| format!("{opener} {calls}"))
                .into_iter()
                .chain([format])
                .collect();
        }

        // Free text is all that the parser would not take for reasoning or a call.
        let mut text = vec!["ANY".to_owned()];
        let mut never_starts = |start: &str| text.push(format!(r"~(/[ \n\r\t]*/ {start} ANY)"));
        if self.dialect.token(self.dialect.thought.open[0]).is_none() {
            never_starts(&quoted(self.dialect.thought.open[0]));
        }
        if is_llama {
            never_starts(if calls.is_some() { r#""{""# } else { r#"/\{\s*"name"/"# });
        }
        if self.dialect.token(marker).is_none() {
            text.push(without(marker));
        }
        if self.dialect.format == Format::Xml {
            text.push(without("<function="));
        }
        let text = lark.terminal(&text.join(" & "));
        let mut answers = vec![text.clone()];
        if let Some(calls) = calls {
            answers.push(format!("{} {calls}", lark.until(&text, marker)));
            answers.extend(is_llama.then_some(calls));
        }
        answers
    }

    /// The same in Harmony, where each has a header.
    fn channels(&self, lark: &Lark, calls: Option<String>, format: Option<String>) -> Vec<String> {
        if self.opening == Opening::Continued {
            return vec!["ANY".into()];
        }
        let text = format!(
            r#"{} (" " {} "json")? {} {}"#,
            lark.pieces(&["<|channel|>", "final"]),
            lark.pieces(&["<|constrain|>"]),
            lark.pieces(&["<|message|>"]),
            format.as_deref().unwrap_or("ANY"),
        );
        calls.into_iter().chain((!self.must_call()).then_some(text)).collect()
    }
}

fn in_tool(tool: &Tool, cause: &str) -> Error {
    Error::Grammar(format!("in the parameters of the tool `{}`: {cause}", tool.name))
}

/// The body of a rule for JSON that is spaced as templates write it, so that its replay is found in the cache.
fn spaced_json(mut schema: Value) -> String {
    schema["x-guidance"] =
        json!({ "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": " });
    format!("%json {schema}")
}
