//! A chat's messages, and the file that keeps them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context as _, Result, bail, ensure};
use reprise::{ChatRequest, Context, GenerateOptions, Message, Model};
use reprise_surface::context::ContextRequest;

use crate::output;
use crate::picture::{self, Picture};
use crate::turn::{Echo, Turn};

/// The field of a message that holds its reasoning, apart from its content.
const REASONING: &str = "reasoning_content";

/// The messages are the truth. The context is filled from them anew for each turn, and its cache
/// finds what is unchanged. A call that fails leaves the messages as they were.
pub struct Conversation {
    context: Context,
    options: GenerateOptions,
    messages: Vec<Message>,
    /// The pictures that go with the next question.
    attached: Vec<Picture>,
    state: Option<PathBuf>,
    retries: u64,
}

impl Conversation {
    pub fn new(context: Context, options: GenerateOptions) -> Self {
        Self {
            context,
            options,
            messages: Vec::new(),
            attached: Vec::new(),
            state: None,
            retries: 0,
        }
    }

    pub fn model(&self) -> &Model {
        self.context.model()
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
            let (messages, pictures) = (self.messages.len(), picture::count_in(&self.messages));
            output::note(match pictures {
                0 => format!("[messages loaded: {messages}]"),
                _ => format!("[messages loaded: {messages}, with pictures: {pictures}]"),
            });
            if let Some(why) = self.model().why_blind().filter(|_| pictures > 0) {
                tracing::warn!("the chat's pictures are kept but not seen, since this model {why}");
            }
        }
        // Saving replaces the file, which would cut a link to it.
        self.state = Some(path.canonicalize().unwrap_or_else(|_| path.into()));
        Ok(())
    }

    /// Sets the instructions that open the chat, in place of any earlier ones.
    pub fn set_system(&mut self, system: String) {
        self.messages.splice(..self.system_len(), [Message::system(system)]);
    }

    /// Adds all of these pictures to the next question, or none. Returns their tokens.
    pub fn attach(&mut self, paths: &[PathBuf]) -> Result<usize> {
        let pictures = paths.iter().map(|path| Picture::open(path)).collect::<Result<Vec<_>>>()?;
        let tokens = pictures.iter().map(|it| it.tokens(self.model())).sum::<Result<_>>()?;
        self.attached.extend(pictures);
        Ok(tokens)
    }

    /// How many pictures wait for a question.
    pub fn attached(&self) -> usize {
        self.attached.len()
    }

    pub fn detach(&mut self) {
        self.attached.clear();
    }

    pub fn ask(&mut self, question: &str, interrupt: &AtomicBool) -> Result<Turn> {
        picture::warn_if_only_named(question, &self.attached, "attach it with /image");
        let mut messages = self.messages.clone();
        messages.push(picture::question(question, &self.attached));
        let turn = self.answer(&messages, &self.options.clone(), interrupt)?;
        messages.push(message(&turn));
        self.messages = messages;
        self.detach();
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
        self.detach();
    }

    /// Writes the state file, if there is one.
    pub fn save(&mut self) -> Result<()> {
        let Some(path) = self.state.clone() else { return Ok(()) };
        // The tokens only spare work, so the messages are saved even if a template refuses them
        // or the closing marks do not fit.
        let mut tokens = self.start_of_next_turn().unwrap_or_default();
        tokens.truncate(self.context.limit());
        self.context.reset()?;
        match picture::count_in(&self.messages) {
            0 => self.context.append(&tokens)?,
            _ => self.fill_with_pictures(&tokens)?,
        }
        Ok(self.context.save_chat(path, &self.messages)?)
    }

    /// Tokens alone do not hold pictures, so the context is given a chat, and goes back to where that parts from `tokens`.
    /// If no further question fits, the last one did.
    fn fill_with_pictures(&mut self, tokens: &[u32]) -> Result<()> {
        let asked = &self.messages[..self.last_question().map_or(0, |index| index + 1)];
        for request in [self.with_question("a"), ChatRequest::new(asked.to_vec())] {
            if self.context.chat(&request).is_ok() {
                let held = self.context.tokens();
                let shared = held.iter().zip(tokens).take_while(|(one, other)| one == other);
                return Ok(self
                    .context
                    .rewind(shared.count())
                    .or_else(|_| self.context.reset())?);
            }
        }
        Ok(())
    }

    fn with_question(&self, question: &str) -> ChatRequest {
        ChatRequest::new(self.messages.iter().cloned().chain([Message::user(question)]))
    }

    /// The tokens that the next turn will start with, whatever its question is.
    fn start_of_next_turn(&self) -> reprise::Result<Vec<u32>> {
        if self.messages.is_empty() {
            return Ok(Vec::new());
        }
        let encode = |question| self.model().encode_chat(&self.with_question(question));
        let pairs = encode("a")?.into_iter().zip(encode("b")?);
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
            let smaller = match picture::count_in(messages) {
                0 => "",
                _ => ", or start with a lower --image-tokens",
            };
            bail!(
                "the context is full: {tokens} tokens leave no room for an answer within {limit}; \
                 the chat is as it was, so shorten the message, /undo or /reset{smaller}"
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
