//! A chat on a context.

use super::events::EventQueue;
use crate::{ChatEvent, ChatRequest, Context, Error, Generation, Misses, Result, Usage};

impl Context {
    /// Replaces the tokens with a chat's prompt, and answers it with the events that
    /// [`Engine::chat`](crate::Engine::chat) would give. Only what the cache lacks is computed, so send the
    /// whole conversation each time.
    ///
    /// A context holds one sequence and has one cache, so the request must have one choice and no scope. If it
    /// names an adapter, that holds until the next chat or [`set_adapter`](Self::set_adapter).
    pub fn chat(&mut self, request: &ChatRequest) -> Result<ChatGeneration<'_>> {
        let ChatRequest { choices, scope, .. } = *request;
        Error::check("choices", choices, choices == 1, "1 on a context; an engine gives several")?;
        Error::check("scope", scope, scope == 0, "0 on a context; give each scope its own")?;
        let adapter = self.model().adapter(request.adapter.as_deref())?.or(self.adapter);
        let (prompt, options, parser) = self.model().plan(request, self.limit())?;
        let pictures = prompt.for_receipt(request);
        let prompt = prompt.with_pictures(self.model(), request)?;

        // Options are checked when a generation starts, and a call that fails must leave the tokens as
        // they were. So a trial comes first, which computes nothing.
        let earlier = self.input();
        let trial =
            self.replace(&prompt).and_then(|()| self.start(&options, pictures.clone()).map(drop));
        if let Err(error) = trial {
            self.replace(&earlier)?;
            return Err(error);
        }
        self.run_with(adapter)?;
        let mut generation = self.start(&options, pictures)?;
        let events = EventQueue::new(parser, request, std::mem::take(&mut generation.receipts));
        Ok(ChatGeneration { generation, prompt: prompt.tokens, events, has_begun: false })
    }
}

/// The events that [`Context::chat`] gives. After an error there are no more.
///
/// It may be dropped at any time. The context then holds the prompt, and the tokens whose events were given.
#[must_use = "nothing is generated until the iterator is advanced"]
pub struct ChatGeneration<'a> {
    generation: Generation<'a>,
    prompt: Vec<u32>,
    events: EventQueue,
    /// Whether the prompt's event was given.
    has_begun: bool,
}

impl ChatGeneration<'_> {
    /// The seed in use, which repeats this answer.
    pub fn seed(&self) -> u64 {
        self.generation.seed()
    }

    /// The tokens that the chat was encoded as.
    pub fn prompt(&self) -> &[u32] {
        &self.prompt
    }

    /// Runs one step unless an event is ready, and says whether [`next`](Iterator::next) will now return at
    /// once. Call it in a loop to show progress through a long prompt, or to give up on it.
    pub fn advance(&mut self) -> bool {
        !self.events.needs_tokens() || self.generation.advance()
    }

    /// The context's counts so far.
    pub fn usage(&self) -> Usage {
        self.generation.usage()
    }
}

impl Iterator for ChatGeneration<'_> {
    type Item = Result<ChatEvent>;

    fn next(&mut self) -> Option<Result<ChatEvent>> {
        while !self.advance() {}
        if !std::mem::replace(&mut self.has_begun, true) {
            self.events.push_prompt(self.usage().reused.min(self.prompt.len()), Misses::default());
        } else if self.events.needs_tokens() {
            match self.generation.next() {
                Some(Ok(token)) => self.events.push_token(0, token),
                Some(Err(error)) => return Some(Err(error)),
                None => self.events.push_finish(0, self.generation.finish()?),
            }
        }
        self.events.pop().map(Ok)
    }
}
