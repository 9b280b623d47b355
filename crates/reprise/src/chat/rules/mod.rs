//! The grammar of a whole answer: free reasoning, then text or calls as the request demands.

mod calls;
mod lark;
mod lists;
mod strings;
mod values;

use serde_json::{Value, json};

use self::calls::{Callable, in_tool};
use self::lark::{Lark, quoted, without};
use super::dialect::markup::atoms;
use super::dialect::{Dialect, Lead, habits};
use super::prompt::Opening;
use crate::{ChatRequest, Error, Grammar, Model, Result, ToolChoice};

/// Room for SentencePiece's space, or the line breaks after reasoning.
const GAP: &str = r"/[ \n]{1,3}/?";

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
        let is_bare = self.opening == Opening::Answer && !self.dialect.has_channels();
        if format.is_some() && callable.is_empty() && is_bare {
            return Ok(format.clone());
        }

        let mut tools = callable.into_iter().map(Callable::new).collect::<Result<Vec<_>>>()?;
        if let Ok(grammar) = self.whole(&tools)
            && self.model.constraint(&grammar, self.request.scope).is_ok()
        {
            return Ok(Some(grammar));
        }
        // Only now is each part compiled alone, to find the one at fault.
        format.iter().try_for_each(|format| self.model.check_grammar(format))?;
        for Callable { tool, schema } in &mut tools {
            match self.check(schema) {
                Err(error) if tool.strict => return Err(in_tool(tool, error)),
                Err(error) => {
                    tracing::warn!("the tool `{}` takes any arguments, because {error}", tool.name);
                    *schema = json!({ "type": "object" });
                }
                Ok(()) => {}
            }
        }
        self.whole(&tools).map(Some)
    }

    fn must_call(&self) -> bool {
        matches!(self.request.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    fn check(&self, schema: &Value) -> Result<()> {
        let mut lark = Lark::new(self.dialect);
        let arguments = values::arguments(&mut lark, schema)?;
        lark.define("start", &arguments);
        self.model.check_grammar(&Grammar::lark(lark.text)).map_err(|error| {
            // A schema on its own gives the better message, which names the place.
            self.model.check_grammar(&Grammar::json_schema(schema.clone())).err().unwrap_or(error)
        })
    }

    fn whole(&self, tools: &[Callable]) -> Result<Grammar> {
        let mut lark = Lark::new(self.dialect);
        let is_named = matches!(self.request.tool_choice, ToolChoice::Named(_));
        let calls = match tools {
            [] => Vec::new(),
            _ => calls::list(&mut lark, tools, self.request.parallel_tool_calls && !is_named)?,
        };
        let embedded = |format: &Grammar| format.embedded(self.model.tokenizer());
        let format = self.request.format.as_ref().map(embedded).transpose()?;
        let mut answers = self.calls_alone(&mut lark, &calls);
        match format {
            _ if self.must_call() => {}
            Some(format) => answers.push(self.formatted(&mut lark, &format)),
            None => answers.extend(self.free_text(&mut lark, calls.first())),
        }
        let thought = self.thought(&mut lark);
        lark.define("start", &format!("{thought} ({})", answers.join(" | ")));
        Ok(Grammar::lark(lark.text))
    }

    fn thought(&self, lark: &mut Lark) -> String {
        let (thought, has_channels) = (&self.dialect.thought, self.dialect.has_channels());
        // Free text and calls allow for the line breaks themselves.
        let has_gap = self.request.format.is_some() && !self.must_call() && !has_channels;
        let gap = if has_gap { r"/\n{1,2}/?" } else { "" };
        match self.opening {
            Opening::Reasoning => format!("{} {gap}", lark.until("ANY", &thought.close)),
            Opening::Free if self.request.thinking.limit() != Some(0) => {
                // Where free text may begin too, the marker must be one terminal, or the text would win.
                let is_text_free = self.request.format.is_none() && !self.must_call();
                let open = match is_text_free && !has_channels {
                    true => lark.whole_marker(&thought.open),
                    false => lark.markup(&thought.open),
                };
                format!("({open} {} {gap})?", lark.until("ANY", &thought.close))
            }
            _ => String::new(),
        }
    }

    /// The answers that are calls with no text before them, and that `free_text` does not cover.
    fn calls_alone(&self, lark: &mut Lark, calls: &[String]) -> Vec<String> {
        let (format, has_channels) = (&self.dialect.format, self.dialect.has_channels());
        let is_formatted = self.request.format.is_some();
        let is_covered =
            !has_channels && format.marker.is_none() && !is_formatted && !self.must_call();
        if is_covered || has_channels && self.opening == Opening::Continued {
            return Vec::new();
        }
        let gap = if self.must_call() && !has_channels { GAP } else { "" };
        let before = match (&format.marker, &format.preamble) {
            _ if format.is_generic() => lark.markup(&self.dialect.text.open),
            // A template may write the text's frame even if it is empty.
            (_, Some(frame)) => lark.markup(&format!("⟦{}{}⟧", frame.open, frame.close)),
            // Only the marker tells such a call from an answer in a format.
            (Some(marker), _) if is_formatted => lark.markup(marker),
            (Some(marker), _) if self.must_call() => format!("{}?", lark.markup(marker)),
            _ => String::new(),
        };
        let answer = |(lead, calls): (&Lead, &String)| {
            let open = if has_channels { &lead.open } else { lead.open.trim_start() };
            format!("{gap} {before} {} {calls}", lark.markup(open))
        };
        format.leads.iter().zip(calls).map(answer).collect()
    }

    fn formatted(&self, lark: &mut Lark, format: &str) -> String {
        let close = lark.markup(&self.dialect.text.close);
        let close = if close.is_empty() { close } else { close + "?" };
        format!("{} {} {close}", self.text_header(lark, &self.dialect.text.open), lark.rule(format))
    }

    /// The answers that are free text, with or without calls after it.
    fn free_text(&self, lark: &mut Lark, calls: Option<&String>) -> Vec<String> {
        let Dialect { format, text: frame, .. } = self.dialect;
        let text = self.text_terminal(lark, calls.is_some());
        let header = self.text_header(lark, &frame.open);
        let mut answers = vec![format!("{header} {text}")];
        if !frame.close.is_empty() {
            answers.push(format!("{header} {}", lark.until(&text, &frame.close)));
        }
        let Some(calls) = calls else { return answers };
        let open = &format.leads[0].open;
        if let Some(preamble) = &format.preamble {
            let header = self.text_header(lark, &preamble.open);
            answers.push(format!(
                "{header} {} {calls}",
                lark.until(&text, &[&*preamble.close, open].concat())
            ));
        } else if !self.dialect.has_channels() {
            let open = [format.marker.as_deref().unwrap_or_default(), open.trim_start()].concat();
            answers.push(format!("{} {calls}", lark.until(&text, &open)));
        }
        answers
    }

    fn text_header(&self, lark: &mut Lark, header: &str) -> String {
        match self.opening {
            Opening::Continued => String::new(),
            _ if self.dialect.is_harmony() => {
                lark.markup(&header.replace(habits::MESSAGE, habits::HEADER_END))
            }
            _ => lark.markup(header),
        }
    }

    /// All text that the parser would not take for reasoning or a call.
    fn text_terminal(&self, lark: &mut Lark, may_call: bool) -> String {
        let (format, has_channels) = (&self.dialect.format, self.dialect.has_channels());
        let mut starts = Vec::new();
        if !has_channels {
            starts.extend(lark.marker(&self.dialect.thought.open).as_deref().map(quoted));
        }
        if format.marker.is_some() {
            // A grammar of calls takes over at the first character. Without one, other JSON is welcome.
            let lead = &format.leads[0].open;
            let signs = atoms(lead).into_iter().filter(|atom| !atom.trim().is_empty()).map(quoted);
            let signs = Vec::from_iter(signs.take(if may_call { 1 } else { 4 }));
            starts.extend((!signs.is_empty()).then(|| signs.join(r" /\s*/ ")));
        }
        let mut text = vec!["ANY".to_owned()];
        text.extend(starts.iter().map(|start| format!(r"~(/[ \n\r\t]*/ {start} ANY)")));
        let within = format.starts_within_text(has_channels);
        text.extend(
            within.iter().filter_map(|start| lark.marker(start)).map(|marker| without(&marker)),
        );
        text.dedup();
        lark.terminal(&text.join(" & "))
    }
}
