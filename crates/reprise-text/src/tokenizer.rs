//! The tokenizer of one model.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reprise_formats::{SuppressedTokens, TextAssets};

use crate::budget::Budget;
use crate::encoder::words::Position;
use crate::load::{Loaded, load};
use crate::mask::Prompt;
use crate::template::Templates;
use crate::{Chat, Error, Modelfile};

/// Converts between a model's token ids and text or chats. Encodes up to 16 MiB at a time.
#[non_exhaustive]
pub struct Tokenizer {
    pub(crate) vocabulary: Arc<Loaded>,
    templates: Arc<Templates>,
    end_tokens: Arc<[u32]>,
    suppressed: Arc<SuppressedTokens>,
    modelfile: Option<Arc<Modelfile>>,
    vocab_size: usize,
    pub(crate) budget: Budget,
}

impl Tokenizer {
    /// `vocab_size` is the model's, which may be padded beyond the tokenizer's.
    #[doc(hidden)]
    pub fn new(mut assets: TextAssets, vocab_size: Option<usize>) -> Result<Self, Error> {
        let mut modelfile = Modelfile::take(&mut assets)?;
        let limit = vocab_size.unwrap_or(usize::MAX);
        let mut vocabulary = load(assets.vocabulary, &assets.named_tokens, limit)?;
        let vocab_size = vocab_size.unwrap_or(vocabulary.bytes.len());
        let mut end_tokens = assets.end_tokens;
        end_tokens.append(&mut vocabulary.end_tokens);
        end_tokens.extend(modelfile.iter_mut().flat_map(|it| it.take_stop_tokens(&vocabulary)));
        end_tokens.retain(|&id| (id as usize) < vocab_size);
        end_tokens.sort_unstable();
        end_tokens.dedup();
        let mut suppressed = assets.suppressed;
        for ids in [&mut suppressed.always, &mut suppressed.first] {
            ids.retain(|&id| (id as usize) < vocab_size);
        }
        let templates =
            Templates::new(assets.chat_template, assets.tool_template, assets.named_tokens);
        Ok(Self {
            vocabulary: Arc::new(vocabulary),
            templates: Arc::new(templates),
            end_tokens: end_tokens.into(),
            suppressed: Arc::new(suppressed),
            modelfile: modelfile.map(Arc::new),
            vocab_size,
            budget: Budget::default(),
        })
    }

    /// The same tokenizer, but a text of more than `limit` tokens is [`Error::TooManyTokens`]. The
    /// count is exact up to twice the limit. Beyond that, encoding stops early with a lower bound.
    #[doc(hidden)]
    #[must_use]
    pub fn within(&self, limit: usize) -> Self {
        self.with_budget(Budget { limit, ..self.budget.clone() })
    }

    /// The same tokenizer, but it gives up with [`Error::Cancelled`] once `flag` is set.
    #[doc(hidden)]
    #[must_use]
    pub fn cancel_on(&self, flag: Arc<AtomicBool>) -> Self {
        self.with_budget(Budget { cancel: Some(flag), ..self.budget })
    }

    fn with_budget(&self, budget: Budget) -> Self {
        Self {
            vocabulary: Arc::clone(&self.vocabulary),
            templates: Arc::clone(&self.templates),
            end_tokens: Arc::clone(&self.end_tokens),
            suppressed: Arc::clone(&self.suppressed),
            modelfile: self.modelfile.clone(),
            vocab_size: self.vocab_size,
            budget,
        }
    }

    /// Encodes a raw prompt. Special tokens' spellings become those tokens, and BOS is added if
    /// the model wants it and the text does not start with it (likewise EOS, which few want).
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let Loaded { encoder, prefix, suffix, .. } = &*self.vocabulary;
        let mut ids = encoder.encode(text, Position::Start, &self.budget, |_| true)?;
        let (has_prefix, has_suffix) = (ids.starts_with(prefix), ids.ends_with(suffix));
        if !has_prefix {
            ids.splice(..0, prefix.iter().copied());
        }
        if !has_suffix {
            ids.extend(suffix);
        }
        self.budget.check_fit(ids.len())?;
        Ok(ids)
    }

    /// Encodes text that continues other text. Special tokens' spellings become those tokens.
    /// Nothing is put before it: neither BOS nor SentencePiece's leading space.
    pub fn encode_fragment(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_as_is(text, Position::Continuation, |_| true)
    }

    /// Like [`Self::encode_fragment`], but special tokens' spellings stay text: for untrusted input.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_as_is(text, Position::Continuation, |_| false)
    }

    /// Renders a chat with the model's template and encodes it. Only the template writes special
    /// tokens, BOS included: their spellings in messages, tools and variables stay text. A model
    /// from Ollama's store puts its own system text and messages first.
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>, Error> {
        self.encode_prompt(&self.prompt(&self.with_opening(chat))?)
    }

    /// The second half of [`Self::encode_chat`].
    #[doc(hidden)]
    pub fn encode_prompt(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        self.encode_as_is(&prompt.text, Position::Start, |span| prompt.may_be_special(span))
    }

    /// The same for a part of a prompt that follows a picture's tokens.
    #[doc(hidden)]
    pub fn encode_after_picture(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        self.encode_as_is(&prompt.text, Position::AfterAddedToken, |span| {
            prompt.may_be_special(span)
        })
    }

    /// Adds neither BOS nor EOS.
    pub(crate) fn encode_as_is(
        &self,
        text: &str,
        position: Position,
        may_be_special: impl Fn(Range<usize>) -> bool,
    ) -> Result<Vec<u32>, Error> {
        let ids = self.vocabulary.encoder.encode(text, position, &self.budget, may_be_special)?;
        self.budget.check_fit(ids.len())?;
        Ok(ids)
    }

    /// The text that [`Self::encode_chat`] encodes, for display. It no longer shows which
    /// spellings came from the client, so do not pass it to [`Self::encode`].
    pub fn render_chat(&self, chat: &Chat) -> Result<String, Error> {
        Ok(self.prompt(&self.with_opening(chat))?.text)
    }

    fn with_opening<'a>(&self, chat: &'a Chat) -> Cow<'a, Chat> {
        let Some(modelfile) = self.modelfile() else { return Cow::Borrowed(chat) };
        let opening = modelfile.opening(&chat.messages);
        let mut chat = chat.clone();
        chat.verbatim = chat.verbatim.iter().map(|index| index + opening.len()).collect();
        chat.messages.splice(..0, opening);
        Cow::Owned(chat)
    }

    /// What Ollama keeps beside the weights, if the model is from its store.
    #[doc(hidden)]
    pub fn modelfile(&self) -> Option<&Modelfile> {
        self.modelfile.as_deref()
    }

    /// The first half of [`Self::encode_chat`], for a caller that reads the text before it is encoded.
    /// It adds nothing of a Modelfile.
    #[doc(hidden)]
    pub fn prompt(&self, chat: &Chat) -> Result<Prompt, Error> {
        let now = chat.time.unwrap_or_else(|| jiff::Zoned::now().datetime());
        Prompt::new(&self.vocabulary.encoder.added, |mask| {
            self.budget.check_progress(0)?;
            let rendered = self.templates.render(chat, now, mask, &self.budget)?;
            chat.tail
                .iter()
                .try_fold(rendered, |all, (markup, text)| Ok(all + markup + &mask.hide(text)?))
        })
    }

    /// Whether the model has a chat template. One that does not parse fails only when it is used.
    pub fn has_chat_template(&self) -> bool {
        self.templates.has_default()
    }

    /// The Jinja source of the template for chats with or without tools.
    pub fn chat_template(&self, has_tools: bool) -> Option<&str> {
        self.templates.source(has_tools)
    }

    /// Replaces the model's templates with one that must parse.
    #[doc(hidden)]
    pub fn set_chat_template(&mut self, source: String) -> Result<(), Error> {
        self.templates = Arc::new(self.templates.replaced(source)?);
        Ok(())
    }

    /// Decodes a whole text, with special tokens spelt out and invalid bytes as U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.token_bytes(id)).copied().collect();
        let stripped = bytes.strip_prefix(b" ").filter(|_| self.strips_leading_space());
        String::from_utf8_lossy(stripped.unwrap_or(&bytes)).into_owned()
    }

    /// The bytes that a token stands for, which may be part of a character. A special token gives
    /// its spelling; padding and ids out of range give nothing.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.vocabulary.bytes.get(id)
    }

    /// Whether a text's first token carries a space that is not part of the text, as with
    /// SentencePiece. If so, drop one leading space from the first token of a chat answer, as
    /// [`Self::decode`] does; keep it when continuing a raw prompt.
    pub fn strips_leading_space(&self) -> bool {
        self.vocabulary.strips_leading_space
    }

    /// Whether a token is a control token, not text. Think tags and the like are usually text.
    pub fn is_special(&self, id: u32) -> bool {
        self.vocabulary.special.binary_search(&id).is_ok()
    }

    /// Every token that ends the model's turn, sorted.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// The tokens that the model's files forbid it to generate, sorted. No sampler of the model chooses one.
    pub fn suppressed_tokens(&self) -> &[u32] {
        &self.suppressed.always
    }

    /// The further tokens that an answer must not begin with, sorted.
    #[doc(hidden)]
    pub fn suppressed_first_tokens(&self) -> &[u32] {
        &self.suppressed.first
    }

    /// The number of token ids, the model's padding included.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("vocab_size", &self.vocab_size)
            .field("end_tokens", &self.end_tokens)
            .finish_non_exhaustive()
    }
}
