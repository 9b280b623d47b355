//! One chat request and one stream of events, for every model's format and every protocol.

mod reply;
mod request;

pub use self::reply::{ChatEvent, ChatFinish, ChatReply, Delta};
pub use self::request::{ChatRequest, Thinking, Tool, ToolChoice};
use crate::{Chat, Engine, GenerateOptions, Model, Request, Result};

impl Model {
    /// The tokens that a chat's answer continues.
    pub fn encode_chat(&self, request: &ChatRequest) -> Result<Vec<u32>> {
        Ok(self.tokenizer().encode_chat(&Chat::new(request.messages.clone()))?)
    }

    /// Their text, for display.
    pub fn render_chat(&self, request: &ChatRequest) -> Result<String> {
        Ok(self.tokenizer().render_chat(&Chat::new(request.messages.clone()))?)
    }

    /// The options that generate its answer on a [`Context`](crate::Context), with the grammar that it needs.
    pub fn chat_options(&self, request: &ChatRequest) -> Result<GenerateOptions> {
        let grammar = request.format.clone();
        Ok(GenerateOptions { new_text: true, grammar, ..request.options.clone() })
    }
}

impl Engine {
    /// Encodes a chat and queues it.
    pub fn chat(&self, request: &ChatRequest) -> Result<ChatReply> {
        let prompt = self.model().encode_chat(request)?;
        let options = self.model().chat_options(request)?;
        let (choices, scope) = (request.choices, request.scope);
        let reply =
            self.submit(Request { choices, scope, ..Request::new(prompt.clone(), options) })?;
        Ok(ChatReply { reply, prompt, ready: Default::default() })
    }
}
