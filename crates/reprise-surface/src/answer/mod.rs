//! The one record of an answer. Every surface words both its stream and its whole result from it, so the
//! two agree.

mod choice;
mod meter;

use std::ops::Range;

use reprise::{ChatEvent, ChatFinish, Delta, Event, Finish, Receipt, Token};

pub use self::choice::{Block, Choice, Kind};
pub use self::meter::Meter;

/// A chat's answer or a prompt's continuation, so far.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The seed that repeats it.
    pub seed: u64,
    /// There is at least one.
    pub choices: Vec<Choice>,
    /// Its tokens, counted and timed.
    pub meter: Meter,
    /// Makes the id of each call. Without it ids are numbered, so that a run can be repeated.
    pub new_call_id: Option<fn() -> String>,
}

/// News of an answer, from wherever it is generated.
#[derive(Clone, Debug)]
pub enum Update {
    /// An event of a chat, on an engine or a context.
    Chat(ChatEvent),
    /// An event of a raw prompt on an engine.
    Engine(Event),
    /// A context has processed its raw prompt.
    Prompt {
        /// Tokens of the prompt that did not have to be computed.
        cached: usize,
    },
    /// A context has continued its raw prompt.
    Token(Token),
    /// That continuation has ended.
    Finished(Finish, Option<Receipt>),
}

impl Update {
    /// Whether it brings a new token.
    pub fn is_token(&self) -> bool {
        matches!(
            self,
            Self::Chat(ChatEvent::Token { .. })
                | Self::Engine(Event::Token { .. })
                | Self::Token(_)
        )
    }
}

/// What an update did to an answer, which is what a stream has to tell. A choice's blocks do not overlap.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Change {
    /// The prompt has been processed.
    Prompt,
    /// A block has begun, with no text yet.
    Open { choice: usize, block: usize },
    /// A block has gained `text`, from the tokens in `scored`.
    Grow { choice: usize, block: usize, text: String, scored: Range<usize> },
    /// A block is whole.
    Close { block: usize },
    /// A choice has ended. The tokens in `scored` added nothing to any block.
    Finish { choice: usize, scored: Range<usize> },
}

impl Answer {
    /// An empty answer to a prompt of so many tokens.
    pub fn new(prompt_tokens: usize, choices: usize, seed: u64) -> Self {
        let meter = Meter::start(prompt_tokens, choices);
        Self { seed, choices: vec![Choice::default(); choices], meter, new_call_id: None }
    }

    /// Whether every choice has ended.
    pub fn is_finished(&self) -> bool {
        self.choices.iter().all(|choice| choice.finish.is_some())
    }

    /// Takes an update, and says what it changed.
    pub fn record(&mut self, update: Update) -> Vec<Change> {
        let mut changes = Vec::new();
        match update {
            Update::Chat(ChatEvent::Prompt { cached, .. })
            | Update::Engine(Event::Prompt { cached, .. })
            | Update::Prompt { cached } => {
                self.meter.count_prompt(cached);
                changes.push(Change::Prompt);
            }
            Update::Chat(ChatEvent::Token { choice, token, is_reasoning, .. }) => {
                self.count(choice, token, is_reasoning);
            }
            Update::Chat(ChatEvent::Delta { choice, delta, .. }) => {
                self.add(choice, delta, &mut changes);
            }
            Update::Chat(ChatEvent::Finished { choice, reason, receipt, .. }) => {
                self.choices[choice].receipt = receipt;
                self.choices[choice].end(choice, reason, &mut changes);
            }
            Update::Engine(Event::Token { choice, token, .. }) => {
                self.add_raw(choice, token, &mut changes);
            }
            Update::Engine(Event::Finished { choice, reason, receipt, .. }) => {
                self.end_raw(choice, reason, receipt, &mut changes);
            }
            Update::Token(token) => self.add_raw(0, token, &mut changes),
            Update::Finished(reason, receipt) => self.end_raw(0, reason, receipt, &mut changes),
            Update::Chat(_) | Update::Engine(_) => {}
        }
        changes
    }

    fn count(&mut self, choice: usize, token: Token, is_reasoning: bool) {
        self.meter.count_token(&token, is_reasoning);
        let choice = &mut self.choices[choice];
        choice.reasoning_tokens += usize::from(is_reasoning);
        choice.ids.push(token.id());
        choice.scored.extend(token.logprob().map(|_| token));
    }

    fn add(&mut self, choice: usize, delta: Delta, changes: &mut Vec<Change>) {
        let (kind, text) = match delta {
            Delta::Reasoning(text) => (Some(Kind::Reasoning), Some(text)),
            Delta::Text(text) => (Some(Kind::Text), Some(text)),
            Delta::Call(name) => (Some(Kind::Call { id: self.call_id(choice), name }), None),
            Delta::Arguments(text) => (None, Some(text)),
            _ => return,
        };
        if let Some(kind) = kind {
            self.choices[choice].open(choice, kind, changes);
        }
        if let Some(text) = text {
            self.choices[choice].grow(choice, text, changes);
        }
    }

    /// Nothing parses a raw prompt's continuation, so all of it is text.
    fn add_raw(&mut self, choice: usize, token: Token, changes: &mut Vec<Change>) {
        let text = token.text().to_owned();
        self.count(choice, token, false);
        if !text.is_empty() {
            self.add(choice, Delta::Text(text), changes);
        }
    }

    /// The engine does not say which stop string a raw continuation reached, so that counts as its end.
    fn end_raw(
        &mut self,
        choice: usize,
        reason: Finish,
        receipt: Option<Receipt>,
        changes: &mut Vec<Change>,
    ) {
        self.choices[choice].receipt = receipt;
        let reason =
            if reason == Finish::Length { ChatFinish::Length } else { ChatFinish::EndOfTurn };
        self.choices[choice].end(choice, reason, changes);
    }

    fn call_id(&self, choice: usize) -> String {
        if let Some(new_id) = self.new_call_id {
            return new_id();
        }
        // A chat's prompt grows with each turn, so its length keeps the turns' ids apart.
        let blocks = &self.choices[choice].blocks;
        let calls = blocks.iter().filter(|block| matches!(block.kind, Kind::Call { .. })).count();
        format!("call_{}_{calls}", self.meter.prompt)
    }
}
