//! A chat's model: how it is loaded, how it answers, and what of its work goes into a saved chat.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use reprise::{ChatRequest, Context, Loader, Message, Model};
use reprise_surface::context::ContextRequest;

use super::history::History;
use crate::flags::{AnswerFlags, DiskCache, Lora, ModelFlags, Runtime};
use crate::turn::{self, Echo, Turn};
use crate::{output, picture};

/// The flags that load a model.
#[derive(Clone)]
pub struct Recipe {
    pub model: ModelFlags,
    pub lora: Lora,
    pub runtime: Runtime,
    pub disk_cache: DiskCache,
    /// Set by Ctrl-C.
    pub interrupt: Arc<AtomicBool>,
}

impl Recipe {
    /// The same for another model, and the flags that do not carry over. It downloads the model, and finds what would
    /// keep it from chatting, without taking its memory.
    pub fn for_model(
        &self,
        model: &Path,
        flags: &AnswerFlags,
    ) -> Result<(Self, Vec<&'static str>)> {
        let mut other = self.clone();
        other.model.model = model.into();
        let mut dropped = other.runtime.clear_own_flags();
        dropped.extend(other.lora.lora.take().map(|_| "--lora"));
        let preview =
            |loader: Loader<'static>| loader.cancel_on(Arc::clone(&self.interrupt)).preview();
        match other.runtime.open(&other.model.hardware, model, &[], preview) {
            // Memory may be short only until the present model has gone.
            Err(reprise::Error::Device(_)) => {}
            result => {
                let (model, _) = result?;
                check_chats(&model)?;
                flags.request(&model)?;
                dropped.extend(
                    other
                        .runtime
                        .clear_context_above(model.info().max_context)
                        .map(|_| "--context"),
                );
            }
        }
        Ok((other, dropped))
    }

    pub fn load(&self, flags: &AnswerFlags) -> Result<Responder> {
        let context = self.runtime.context(&self.model, &self.lora, &self.disk_cache)?;
        check_chats(context.model())?;
        let (blank, interrupt) = (ChatRequest::new([]), Arc::clone(&self.interrupt));
        let mut responder = Responder { context, blank, echo: Echo::All, interrupt };
        responder.configure(flags)?;
        Ok(responder)
    }
}

fn check_chats(model: &Model) -> Result<()> {
    ensure!(
        model.tokenizer().has_chat_template(),
        "the model has no chat template; use its instruct version, --chat-template or `reprise run --raw`"
    );
    Ok(())
}

pub struct Responder {
    context: Context,
    /// What each request has beside its messages.
    blank: ChatRequest,
    echo: Echo,
    interrupt: Arc<AtomicBool>,
}

impl Responder {
    pub fn model(&self) -> &Model {
        self.context.model()
    }

    pub fn limit(&self) -> usize {
        self.context.limit()
    }

    pub fn configure(&mut self, flags: &AnswerFlags) -> Result<()> {
        (self.blank, self.echo) = (flags.request(self.model())?, flags.echo());
        flags.reasoning.warn_if_in_vain(self.model());
        Ok(())
    }

    pub fn request(&self, history: &History) -> ChatRequest {
        let mut request = self.blank.clone();
        request.messages.clone_from(&history.messages);
        request
    }

    pub fn encode(&self, history: &History) -> reprise::Result<Vec<u32>> {
        self.model().encode_chat(&self.request(history))
    }

    pub fn tokens(&self, history: &History) -> Result<usize> {
        Ok(self.encode(history)?.len())
    }

    /// The fewest old turns without which a chat that ends with a question takes half of the context, or else all
    /// before that question. Dropping any means computing the rest again, so it is best done seldom.
    pub fn turns_to_drop(&self, history: &History) -> usize {
        let is_too_long = |&turns: &usize| {
            self.tokens(&history.without_oldest(turns)).is_ok_and(|it| it > self.limit() / 2)
        };
        Vec::from_iter(0..history.turns().saturating_sub(1)).partition_point(is_too_long)
    }

    /// Shows the answer as it comes. Later requests may share prefixes of these lengths.
    pub fn answer(&mut self, request: ChatRequest, shared_prefixes: Vec<usize>) -> Result<Turn> {
        self.context.expect_shared_prefixes(shared_prefixes);
        let request = ContextRequest::Chat(Box::new(request));
        let turn = Turn::generate(&mut self.context, &request, &self.interrupt, self.echo);
        output::print("\n")?;
        turn
    }

    /// A saved chat's messages. What was computed for them goes into the cache.
    pub fn load(&mut self, path: &Path) -> Result<History> {
        let messages = self.context.load(path)?;
        ensure!(
            !messages.is_empty() || self.context.usage().recorded == 0,
            "{}: holds a context but no chat; name another file",
            path.display()
        );
        Ok(History { messages })
    }

    pub fn save(&mut self, path: &Path, history: &History) -> Result<()> {
        let mut tokens = match history.messages.is_empty() {
            true => Vec::new(),
            // They only spare work, so it is no failure if a template refuses the messages.
            false => turn::shared_start(|text| self.encode(&history.with(Message::user(text))))
                .unwrap_or_default(),
        };
        // The messages are saved even if the closing marks do not fit.
        tokens.truncate(self.limit());
        self.context.reset()?;
        match picture::count_in(&history.messages) {
            0 => self.context.append(&tokens)?,
            _ => self.fill_with_pictures(history, &tokens)?,
        }
        Ok(self.context.save_chat(path, &history.messages)?)
    }

    /// Tokens alone do not hold pictures, so the context is given a chat, and goes back to where that parts from `tokens`.
    /// If no further question fits, the last one did.
    fn fill_with_pictures(&mut self, history: &History, tokens: &[u32]) -> Result<()> {
        let chats = [Some(history.with(Message::user("a"))), history.up_to_last_question()];
        for chat in chats.into_iter().flatten() {
            if self.context.chat(&self.request(&chat)).is_ok() {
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
}
