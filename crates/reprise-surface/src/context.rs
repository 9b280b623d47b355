//! A raw prompt or a chat on a context, behind one interface.

use reprise::{ChatGeneration, ChatRequest, Context, GenerateOptions, Generation, Result, Usage};

use crate::answer::{Answer, Update};

/// What a context is asked to do.
#[derive(Clone, Debug)]
pub enum ContextRequest {
    /// Continue the tokens that it holds.
    Continue(Box<GenerateOptions>),
    /// Replace them with a chat's prompt, and answer that.
    Chat(Box<ChatRequest>),
}

/// The updates of an answer that a context is generating. After an error there are no more.
pub enum Updates<'a> {
    /// Of a raw prompt.
    Raw(RawUpdates<'a>),
    /// Of a chat.
    Chat(ChatGeneration<'a>),
}

impl<'a> Updates<'a> {
    /// Checks the request, and computes nothing yet.
    pub fn start(context: &'a mut Context, request: &ContextRequest) -> Result<Self> {
        Ok(match request {
            ContextRequest::Chat(request) => Self::Chat(context.chat(request)?),
            ContextRequest::Continue(options) => Self::Raw(RawUpdates {
                prompt: context.tokens(),
                phase: Phase::Prefill { before: context.usage() },
                generation: context.generate(options)?,
            }),
        })
    }

    /// The tokens that the answer continues.
    pub fn prompt(&self) -> &[u32] {
        match self {
            Self::Raw(raw) => &raw.prompt,
            Self::Chat(chat) => chat.prompt(),
        }
    }

    /// An answer to record the updates in.
    pub fn empty_answer(&self) -> Answer {
        let seed = match self {
            Self::Raw(raw) => raw.generation.seed(),
            Self::Chat(chat) => chat.seed(),
        };
        Answer::new(self.prompt().len(), 1, seed)
    }

    /// Runs one step unless an update is ready, and says whether `next` will now return at once.
    pub fn advance(&mut self) -> bool {
        match self {
            Self::Raw(raw) => raw.generation.advance(),
            Self::Chat(chat) => chat.advance(),
        }
    }

    /// The context's counts so far.
    pub fn usage(&self) -> Usage {
        match self {
            Self::Raw(raw) => raw.generation.usage(),
            Self::Chat(chat) => chat.usage(),
        }
    }
}

impl Iterator for Updates<'_> {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Result<Update>> {
        match self {
            Self::Raw(raw) => raw.next_update(),
            Self::Chat(chat) => Some(chat.next()?.map(Update::Chat)),
        }
    }
}

/// A generation's tokens, with an update for the prompt before them and one for the end after them.
pub struct RawUpdates<'a> {
    generation: Generation<'a>,
    prompt: Vec<u32>,
    phase: Phase,
}

enum Phase {
    Prefill { before: Usage },
    Decode,
    Over,
}

impl RawUpdates<'_> {
    fn next_update(&mut self) -> Option<Result<Update>> {
        match self.phase {
            Phase::Prefill { before } => {
                while !self.generation.advance() {}
                self.phase = Phase::Decode;
                // What the context had processed earlier counts as cached, beside what the cache gave it.
                let found = self.generation.usage().reused.saturating_sub(before.reused);
                Some(Ok(Update::Prompt { cached: (before.processed + found).min(before.recorded) }))
            }
            Phase::Decode => match self.generation.next() {
                Some(token) => Some(token.map(Update::Token)),
                None => {
                    self.phase = Phase::Over;
                    Some(Ok(Update::Finished(self.generation.finish()?, self.generation.receipt())))
                }
            },
            Phase::Over => None,
        }
    }
}
