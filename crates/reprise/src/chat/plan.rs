//! From a chat request to the tokens, options and parser that answer it.

use std::sync::Arc;

use super::budget::Budget;
use super::encoded::Encoded;
use super::parse::Parser;
use super::prompt::{Opening, Prompt};
use super::rules::Rules;
use super::{ChatReply, ChatRequest};
use crate::cache::Input;
use crate::grammar::MAX_BYTES;
use crate::{Engine, Error, GenerateOptions, Model, Request, Result, Tokenizer};

impl Model {
    /// The tokens that a chat's answer continues. Those of a picture are the model's placeholder, so they serve for
    /// counting, but only [`Context::chat`](crate::Context::chat) and [`Engine::chat`] show it the picture.
    pub fn encode_chat(&self, request: &ChatRequest) -> Result<Vec<u32>> {
        Ok(self.encode(self.prompt(request)?, request, usize::MAX)?.tokens)
    }

    /// Their text, for display. A picture shows as the template's marker for one.
    pub fn render_chat(&self, request: &ChatRequest) -> Result<String> {
        let Prompt { rendered, places, .. } = self.prompt(request)?;
        let (mut text, marker) =
            (rendered.text().to_owned(), self.sight().map(|it| it.files.marker()));
        for (place, _) in places.into_iter().rev() {
            text.replace_range(place, marker.unwrap_or_default());
        }
        Ok(text)
    }

    /// The options that generate a chat's answer on a [`Context`](crate::Context) that holds
    /// [`encode_chat`](Self::encode_chat)'s tokens. The text is the model's own, with its reasoning unparsed.
    /// A chat with pictures is refused.
    pub fn chat_options(&self, request: &ChatRequest) -> Result<GenerateOptions> {
        let (prompt, options, _) = self.plan(request, usize::MAX)?;
        let remedy = "given to Context::chat or Engine::chat, since tokens alone do not hold them";
        Error::check("the chat", "one with pictures", !prompt.has_pictures(), remedy)?;
        Ok(options)
    }

    fn encode(&self, prompt: Prompt, request: &ChatRequest, limit: usize) -> Result<Encoded> {
        let tokenizer = self.tokenizer_for(request).within(limit);
        Encoded::new(prompt, self, &tokenizer, &request.preceding)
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
            self.sight(),
        )
    }

    /// A chat's prompt, which must fit a context of `limit` tokens, with the options and the parser for its answer.
    pub(super) fn plan(
        &self,
        request: &ChatRequest,
        limit: usize,
    ) -> Result<(Encoded, GenerateOptions, Parser)> {
        let is_unset = request.options.grammar.is_none();
        Error::check("a chat's options.grammar", "set", is_unset, "given as its format")?;
        let (dialect, tokenizer) = (self.dialect(!request.tools.is_empty()), self.tokenizer());
        let prompt = self.prompt(request)?;
        let (new_text, known_opening) = (!prompt.is_continued(), prompt.opening);
        let encoded = self.encode(prompt, request, limit)?;
        let tokens = &encoded.tokens;
        Error::check_length(tokens.len(), limit)?;
        let end = &tokens[tokens.len().saturating_sub(64)..];
        let opening = known_opening.unwrap_or_else(|| dialect.opening(&tokenizer.decode(end)));

        let grammar = Rules { model: self, request, dialect, opening }.grammar()?;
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
        Ok((encoded, options, parser))
    }
}

impl Engine {
    /// Encodes a chat and queues it.
    pub fn chat(&self, request: &ChatRequest) -> Result<ChatReply> {
        self.model().check_chats()?;
        let (mut prompt, options, parser) = self.model().plan(request, self.limit())?;
        let (outline, pictures) =
            (std::mem::take(&mut prompt.outline), prompt.for_receipt(request));
        let Input { tokens: prompt, spans } = prompt.with_pictures(self.model(), request)?;
        let (choices, scope, adapter) = (request.choices, request.scope, request.adapter.clone());
        let reply = self.submit(Request {
            choices,
            scope,
            is_transient: request.is_transient,
            adapter,
            spans,
            pictures,
            ..Request::new(prompt.clone(), options)
        })?;
        Ok(ChatReply::new(reply, prompt, outline, parser, request))
    }
}
