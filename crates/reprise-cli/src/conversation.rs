//! A chat's messages, and the file that keeps them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context as _, Result, bail, ensure};
use reprise::{ChatRequest, Context, GenerateOptions, Message};
use reprise_surface::context::ContextRequest;

use crate::output;
use crate::turn::{Echo, Turn};

/// The field of a message that holds its reasoning, apart from its content.
const REASONING: &str = "reasoning_content";

/// The messages are the truth. The context is filled from them anew for each turn, and its cache
/// finds what is unchanged. A call that fails leaves the messages as they were.
pub struct Conversation {
    context: Context,
    options: GenerateOptions,
    messages: Vec<Message>,
    state: Option<PathBuf>,
    retries: u64,
}

impl Conversation {
    pub fn new(context: Context, options: GenerateOptions) -> Self {
        Self { context, options, messages: Vec::new(), state: None, retries: 0 }
    }

    /// Goes on from the chat in `path`, if there is such a file, and saves there from now on.
    pub fn keep_in(&mut self, path: &Path) -> Result<()> {
        if !path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound) {
            self.messages = self.context.load(path)?;
            ensure!(
                !self.messages.is_empty() || self.context.usage().recorded == 0,
                "{}: holds a context but no chat; name another file",
                path.display()
            );
            output::note(format_args!("[messages loaded: {}]", self.messages.len()));
        }
        // Saving replaces the file, which would cut a link to it.
        self.state = Some(path.canonicalize().unwrap_or_else(|_| path.into()));
        Ok(())
    }

    /// Sets the instructions that open the chat, in place of any earlier ones.
    pub fn set_system(&mut self, system: String) {
        self.messages.splice(..self.system_len(), [Message::system(system)]);
    }

    pub fn ask(&mut self, question: &str, interrupt: &AtomicBool) -> Result<Turn> {
        let mut messages = self.messages.clone();
        messages.push(Message::user(question));
        let turn = self.answer(&messages, &self.options.clone(), interrupt)?;
        messages.push(message(&turn));
        self.messages = messages;
        Ok(turn)
    }

    /// Answers the last question again, with other random numbers.
    pub fn retry(&mut self, interrupt: &AtomicBool) -> Result<Turn> {
        let question = self.last_question().context("there is no answer to retry")?;
        let mut options = self.options.clone();
        self.retries += 1;
        if let Some(seed) = options.sampling.as_mut().and_then(|sampling| sampling.seed.as_mut()) {
            // The old answer goes in too: in a resumed chat it may itself be a first retry.
            let old = self.messages[question..].iter().flat_map(|m| [reasoning(m), m.content()]);
            let old = old.flat_map(str::bytes);
            let mix = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
            *seed = old.fold(seed.wrapping_add(self.retries), mix) & u64::from(u32::MAX);
        }
        let mut messages = self.messages[..=question].to_vec();
        let turn = self.answer(&messages, &options, interrupt)?;
        // A retry that was stopped before it began does not cost the old answer.
        if !turn.choice().ids.is_empty() {
            messages.push(message(&turn));
            self.messages = messages;
        }
        Ok(turn)
    }

    /// Takes back the last question and its answer.
    pub fn undo(&mut self) -> Result<()> {
        let question = self.last_question().context("there is nothing to undo")?;
        self.messages.truncate(question);
        Ok(())
    }

    /// Takes back all but the system message.
    pub fn reset(&mut self) {
        self.messages.truncate(self.system_len());
    }

    /// Writes the state file, if there is one.
    pub fn save(&mut self) -> Result<()> {
        let Some(path) = &self.state else { return Ok(()) };
        // The tokens only spare work, so the messages are saved even if a template refuses them
        // or the closing marks do not fit.
        let mut tokens = self.start_of_next_turn().unwrap_or_default();
        tokens.truncate(self.context.limit());
        self.context.reset()?;
        self.context.append(&tokens)?;
        Ok(self.context.save_chat(path, &self.messages)?)
    }

    /// The tokens that the next turn will start with, whatever its question is.
    fn start_of_next_turn(&self) -> reprise::Result<Vec<u32>> {
        if self.messages.is_empty() {
            return Ok(Vec::new());
        }
        let with_question = |question: &str| {
            let messages = self.messages.iter().cloned().chain([Message::user(question)]);
            self.context.model().encode_chat(&ChatRequest::new(messages.collect::<Vec<_>>()))
        };
        let pairs = with_question("a")?.into_iter().zip(with_question("b")?);
        Ok(pairs.map_while(|(one, other)| (one == other).then_some(one)).collect())
    }

    fn answer(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
        interrupt: &AtomicBool,
    ) -> Result<Turn> {
        let mut request = ChatRequest::new(messages.to_vec());
        request.options = options.clone();
        let (tokens, limit) =
            (self.context.model().encode_chat(&request)?.len(), self.context.limit());
        if tokens >= limit {
            bail!(
                "the context is full: {tokens} tokens leave no room for an answer within {limit}; \
                 the chat is as it was, so shorten the message, /undo or /reset"
            );
        }
        let request = ContextRequest::Chat(Box::new(request));
        let turn = Turn::generate(&mut self.context, &request, interrupt, Echo::On);
        output::print("\n")?;
        turn
    }

    fn last_question(&self) -> Option<usize> {
        self.messages.iter().rposition(|message| message.role() == "user")
    }

    fn system_len(&self) -> usize {
        self.messages.iter().take_while(|message| message.role() == "system").count()
    }
}

/// The assistant's message that a turn adds to the chat.
fn message(turn: &Turn) -> Message {
    let (message, reasoning) =
        (Message::assistant(turn.choice().text()), turn.choice().reasoning());
    if reasoning.is_empty() { message } else { message.with_field(REASONING, reasoning) }
}

fn reasoning(message: &Message) -> &str {
    message.field(REASONING).and_then(|text| text.as_str()).unwrap_or_default()
}
