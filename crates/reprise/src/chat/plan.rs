//! From a chat request to the tokens, options and parser that answer it.

use std::sync::Arc;

use super::budget::Budget;
use super::parse::Parser;
use super::prompt::{Opening, Prompt};
use super::rules::Rules;
use super::{ChatReply, ChatRequest};
use crate::grammar::MAX_BYTES;
use crate::{Engine, Error, GenerateOptions, Model, Request, Result, Tokenizer};

impl Model {
    /// The tokens that a chat's answer continues.
    pub fn encode_chat(&self, request: &ChatRequest) -> Result<Vec<u32>> {
        let tokens = self.tokenizer_for(request).encode_prompt(&self.prompt(request)?.rendered)?;
        self.after_preceding(request, tokens)
    }

    /// Their text, for display.
    pub fn render_chat(&self, request: &ChatRequest) -> Result<String> {
        Ok(self.prompt(request)?.rendered.text().to_owned())
    }

    /// The options that generate a chat's answer on a [`Context`](crate::Context) that holds
    /// [`encode_chat`](Self::encode_chat)'s tokens. The text is the model's own, with its reasoning unparsed.
    pub fn chat_options(&self, request: &ChatRequest) -> Result<GenerateOptions> {
        Ok(self.plan(request, usize::MAX)?.1)
    }

    /// Puts the earlier turns before a prompt's `tokens`, which then need no BOS of their own.
    fn after_preceding(&self, request: &ChatRequest, tokens: Vec<u32>) -> Result<Vec<u32>> {
        if request.preceding.is_empty() {
            return Ok(tokens);
        }
        let opening = self.tokenizer().encode("")?;
        Ok([&request.preceding, tokens.strip_prefix(&opening[..]).unwrap_or(&tokens)].concat())
    }

    fn tokenizer_for(&self, request: &ChatRequest) -> Tokenizer {
        self.tokenizer().cancel_on(Arc::clone(&request.cancel))
    }

    fn prompt(&self, request: &ChatRequest) -> Result<Prompt> {
        let bytes: usize = request.tools.iter().map(|tool| tool.parameters.to_string().len()).sum();
        Error::check("the size of the tools' schemas", bytes, bytes <= MAX_BYTES, "1 MiB at most")?;
        let has_tools = !request.tools.is_empty();
        Prompt::new(
            request,
            self.dialect(has_tools),
            self.demands(has_tools),
            &self.tokenizer_for(request),
        )
    }

    /// A chat's prompt, which must fit a context of `limit` tokens, with the options and the parser for its answer.
    pub(super) fn plan(
        &self,
        request: &ChatRequest,
        limit: usize,
    ) -> Result<(Vec<u32>, GenerateOptions, Parser)> {
        let is_unset = request.options.grammar.is_none();
        Error::check("a chat's options.grammar", "set", is_unset, "given as its format")?;
        let (dialect, tokenizer) = (self.dialect(!request.tools.is_empty()), self.tokenizer());
        let prompt = self.prompt(request)?;
        let encoded = self.tokenizer_for(request).within(limit).encode_prompt(&prompt.rendered);
        let tokens = self.after_preceding(request, encoded.map_err(Error::encoding)?)?;
        let opening = prompt.opening(&tokens, dialect, tokenizer);

        let grammar = Rules { model: self, request, dialect, opening }.grammar()?;
        let new_text = !prompt.is_continued();
        let mut parser = Parser::new(request, dialect, opening, !new_text);
        // Under a grammar the engine keeps the space. A format's text must stay as it was matched.
        parser.skips_space = new_text
            && grammar.is_some()
            && request.format.is_none()
            && tokenizer.strips_leading_space();
        let mut options = GenerateOptions { new_text, grammar, ..request.options.clone() };
        if let (Some(limit), Opening::Free | Opening::Reasoning) =
            (request.thinking.limit(), opening)
        {
            let budget =
                Budget::new(self, dialect, tokens.len(), limit, opening == Opening::Reasoning)?;
            options.sampling.get_or_insert_with(|| self.sampling()).stages.push(Arc::new(budget));
        }
        Ok((tokens, options, parser))
    }
}

impl Engine {
    /// Encodes a chat and queues it.
    pub fn chat(&self, request: &ChatRequest) -> Result<ChatReply> {
        self.model().check_chats()?;
        let (prompt, options, parser) = self.model().plan(request, self.limit())?;
        let (choices, scope, adapter) = (request.choices, request.scope, request.adapter.clone());
        let reply = self.submit(Request {
            choices,
            scope,
            adapter,
            ..Request::new(prompt.clone(), options)
        })?;
        Ok(ChatReply::new(reply, prompt, parser, request))
    }
}
