//! Renders the small chats from which a dialect is read. Their words are ones that no template holds.

use std::cell::Cell;

use serde_json::{Value, json};

use super::Frame;
use super::markup::{self, RESERVED, common_prefix, common_suffix};
use crate::{Chat, Message, Tokenizer};

pub const REASONING: &str = "Zreasoning";
pub const TEXT: &str = "Ztext";
pub const TOOL: &str = "ztool";
/// In the order of the alphabet.
pub const KEYS: [&str; 2] = ["zkeya", "zkeyb"];
pub const STRINGS: [&str; 2] = ["Zfirst", "Zsecond"];
const QUESTION: &str = "Zquestion";
const RESULT: &str = "Zresult";
const DESCRIPTION: &str = "Zdescription";
/// Mistral's templates take only nine letters and digits.
const IDS: [&str; 2] = ["zcallida1", "zcallidb2"];

/// Gives what a template writes after the user's question.
#[derive(Clone)]
pub struct Sampler<'a> {
    tokenizer: &'a Tokenizer,
    has_tools: bool,
    has_arguments_as_text: bool,
    /// Calls are replayed with their results, but only an end token shows where such a turn ends.
    has_results: bool,
    /// A template that has spent its whole budget once is not run again.
    has_run_away: Cell<bool>,
}

impl<'a> Sampler<'a> {
    pub fn new(tokenizer: &'a Tokenizer, has_tools: bool) -> Self {
        let has_run_away = Cell::new(false);
        Self {
            tokenizer,
            has_tools,
            has_arguments_as_text: false,
            has_results: false,
            has_run_away,
        }
    }

    pub fn source(&self) -> &str {
        self.tokenizer.chat_template(self.has_tools).unwrap_or_default()
    }

    /// The generation prompt.
    pub fn prompt(&self, thinks: bool) -> Option<String> {
        after_question(&self.render(Vec::new(), thinks)?)
    }

    /// The assistant's turn, with a call for each of `calls`, which are the arguments.
    pub fn answer(&self, reasoning: &str, text: &str, calls: &[Value]) -> Option<String> {
        let mut message = Message::assistant(text);
        if !calls.is_empty() {
            let calls = calls.iter().zip(IDS).map(|(arguments, id)| self.call(arguments, id));
            message = message.with_field("tool_calls", Vec::from_iter(calls));
        }
        let results = IDS.iter().take(if self.has_results { calls.len() } else { 0 }).map(|&id| {
            Message::new("tool", RESULT).with_field("tool_call_id", id).with_field("name", TOOL)
        });
        let render =
            |message| self.render([message].into_iter().chain(results.clone()).collect(), true);
        // Some templates demand the field, and others write markers for it even if it is empty.
        let plain = reasoning.is_empty().then(|| render(message.clone())).flatten();
        after_question(
            &plain.or_else(|| render(message.with_field("reasoning_content", reasoning)))?,
        )
    }

    /// Whether the model gets to see the tools, if there are any.
    fn shows_tools(&self) -> bool {
        !self.has_tools
            || self.render(Vec::new(), true).is_some_and(|all| all.contains(DESCRIPTION))
    }

    fn call(&self, arguments: &Value, id: &str) -> Value {
        let arguments = match self.has_arguments_as_text {
            // The samples' strings have no commas or colons.
            true => arguments.to_string().replace(',', ", ").replace(':', ": ").into(),
            false => arguments.clone(),
        };
        json!({ "id": id, "type": "function", "function": { "name": TOOL, "arguments": arguments } })
    }

    fn render(&self, later: Vec<Message>, thinks: bool) -> Option<String> {
        if self.has_run_away.get() {
            return None;
        }
        let properties = json!({ "key": { "type": "string", "description": "A key." } });
        let parameters = json!({ "type": "object", "properties": properties });
        let function =
            json!({ "name": TOOL, "description": DESCRIPTION, "parameters": parameters });
        let awaits_answer = later.is_empty();
        let chat = Chat::new([Message::user(QUESTION)].into_iter().chain(later))
            .tools(self.has_tools.then(|| json!({ "type": "function", "function": function })))
            .add_generation_prompt(awaits_answer)
            .variable("enable_thinking", thinks)
            .variable("thinking", thinks);
        let text = self.tokenizer.prompt(&chat).map(|prompt| prompt.text().to_owned());
        self.has_run_away.set(matches!(text, Err(reprise_text::Error::TemplateBudget)));
        text.ok()
    }

    /// Where the first token that ends a turn is spelt.
    pub fn find_end(&self, text: &str) -> Option<usize> {
        let spellings =
            self.tokenizer.end_tokens().iter().map(|&id| self.tokenizer.token_bytes(id));
        let spellings = spellings.filter_map(|bytes| str::from_utf8(bytes).ok());
        spellings.filter(|end| !end.is_empty()).filter_map(|end| text.find(end)).min()
    }
}

fn after_question(chat: &str) -> Option<String> {
    let (_, rest) = chat.rsplit_once(QUESTION)?;
    (!rest.contains(RESERVED)).then(|| rest.into())
}

/// Gives the part of an assistant's turn that the model writes after its reasoning.
#[derive(Clone)]
pub struct Turns<'a> {
    pub sampler: Sampler<'a>,
    thought: Frame,
    /// The generation prompt, without any markers of reasoning.
    header: String,
    /// What follows the text of a plain answer.
    closing: String,
}

impl<'a> Turns<'a> {
    pub fn new(sampler: Sampler<'a>, thought: &Frame) -> Option<Self> {
        let prompt = sampler.prompt(true)?;
        let without = |text: &str, markup: &str| {
            text.trim_end().strip_suffix(markup.trim()).map(str::to_owned)
        };
        let opened = without(&prompt, &thought.close);
        // A closing marker alone counts only as a tag. A longer one also ends other turns.
        let is_tag = markup::is_tag(&thought.close) && markup::atoms(&thought.close).len() == 1;
        let header = without(opened.as_ref().unwrap_or(&prompt), &thought.open)
            .or(opened.filter(|_| is_tag))
            .unwrap_or(prompt);
        let answer = sampler.answer("", TEXT, &[]).unwrap_or_default();
        let closing = answer.split_once(TEXT).unwrap_or_default().1.into();
        Some(Self { sampler, thought: thought.clone(), header, closing })
    }

    /// The ways to hand calls to the template, the usual one first.
    pub fn variants(&self) -> Vec<Self> {
        if !self.sampler.shows_tools() {
            return Vec::new();
        }
        let variant = |(has_arguments_as_text, has_results)| {
            let sampler = Sampler { has_arguments_as_text, has_results, ..self.sampler.clone() };
            Self { sampler, ..self.clone() }
        };
        [(false, true), (false, false), (true, true), (true, false)].map(variant).into()
    }

    /// A plain answer, and all that follows it.
    pub fn text(&self) -> Option<String> {
        Some(self.after_reasoning(&self.sampler.answer("", TEXT, &[])?)?.into())
    }

    /// Text and calls, up to the end of the turn.
    pub fn written(&self, text: &str, calls: &[Value]) -> Option<String> {
        let answer = self.sampler.answer("", text, calls)?;
        let own = self.after_reasoning(&answer)?;
        let len = match self.sampler.find_end(own) {
            Some(end) => end,
            None if self.sampler.has_results => return None,
            None => own.len() - common_suffix(own, &self.closing).len(),
        };
        (!own[..len].contains(RESULT)).then(|| own[..len].into())
    }

    /// The same, with slots for the calls' names, ids and numbers.
    pub fn calls(&self, text: &str, calls: &[Value]) -> Option<String> {
        let written = self.written(text, calls)?.replace(TOOL, markup::NAME);
        let written = IDS.iter().fold(written, |written, id| written.replace(id, markup::ID));
        let slot = |atom| if ["0", "1", "2"].contains(&atom) { markup::INDEX } else { atom };
        Some(markup::atoms(&written).into_iter().map(slot).collect())
    }

    fn after_reasoning<'t>(&self, answer: &'t str) -> Option<&'t str> {
        let first_word = [TEXT, TOOL].iter().filter_map(|word| answer.rfind(word)).min()?;
        let (header, last) = (self.header.trim_end(), markup::last_atom(&self.header));
        let start = if answer.starts_with(header) {
            common_prefix(answer, &self.header).len().max(header.len())
        } else {
            // The generation prompt holds more than an earlier turn's header does.
            let found = answer[..first_word].find(last).filter(|_| markup::is_tag(last));
            found.map_or(common_prefix(answer, header).len(), |at| at + last.len())
        };
        let own = &answer[start..];
        let lead = &own[..[TEXT, TOOL].iter().filter_map(|word| own.find(word)).min()?];
        let after = |markup: &str| lead.find(markup).map(|at| &own[at + markup.len()..]);
        Some(after(&self.thought.close).or(after(self.thought.open.trim())).unwrap_or(own))
    }
}
