//! One stream of generated tokens: its options, and when it ends.

use compact_str::CompactString;
use reprise_backend::{Draw, Pipeline};
use reprise_text::TextStream;

use crate::grammar::Constraint;
use crate::sampling::{Logprob, Logprobs, MAX_ALTERNATIVES};
use crate::{Error, Grammar, Model, Result, Sampler, Sampling, Scratch};

const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// What to generate, and when to stop.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// How tokens are chosen. `None` is [`Model::sampling`].
    pub sampling: Option<Sampling>,
    /// The most tokens to generate. The context limit ends a stream too.
    pub max_tokens: Option<usize>,
    /// Texts that end the stream and are left out of it: up to 64, of up to 1,024 bytes.
    pub stop: Vec<String>,
    /// Tokens that end the stream, beside the model's own end tokens. Their text is left out.
    pub stop_tokens: Vec<u32>,
    /// Goes on past the model's end tokens.
    pub ignore_eos: bool,
    /// Reports each token's log-probability, with so many of the likeliest alternatives (up to 20).
    pub logprobs: Option<usize>,
    /// Those are then of the distribution that each token was drawn from, after the grammar and all stages of sampling. At
    /// temperature 0 the stages that only remove tokens are left out.
    pub post_sampling_probs: bool,
    /// Gives each answer a [`Receipt`](crate::Receipt) when it ends.
    pub return_receipt: bool,
    /// The stream begins a text, as a chat answer does: SentencePiece's leading space is left out.
    pub new_text: bool,
    /// Steers away from a negative prompt.
    pub guidance: Option<Guidance>,
    /// Holds the text to a form. The stream ends when that is complete, whatever `ignore_eos` says.
    pub grammar: Option<Grammar>,
}

impl GenerateOptions {
    /// These sampling settings, and otherwise the defaults.
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling: Some(sampling), ..Self::default() }
    }

    /// Sets [`max_tokens`](field@Self::max_tokens).
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }
}

/// Classifier-free guidance: log-probabilities become `negative + scale * (own - negative)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Guidance {
    /// The prompt to steer away from. Generated tokens are added to it too.
    pub negative_prompt: Vec<u32>,
    /// 1 is off, and more is stronger.
    pub scale: f32,
}

impl Guidance {
    /// Guidance away from `negative_prompt`.
    pub fn new(negative_prompt: Vec<u32>, scale: f32) -> Self {
        Self { negative_prompt, scale }
    }
}

/// Why a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave an end token, or one of the stop tokens.
    EndToken,
    /// The text reached a stop string.
    StopString,
    /// `max_tokens` or the context limit was reached.
    Length,
}

/// A generated token.
#[derive(Clone, Debug)]
pub struct Token {
    id: u32,
    text: CompactString,
    logprobs: Option<Logprobs>,
    is_post_sampling: bool,
    /// Bytes of text that are held back after it.
    pub(crate) held: usize,
    /// The stop string that it completed.
    pub(crate) stop: Option<usize>,
    drafts: DraftCounts,
}

/// What a token adds to its stream's counts of drafts. The first of a step brings all that the step has run.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DraftCounts {
    pub drafted: u8,
    pub is_accepted: bool,
}

/// Drafts decide only how soon a token comes, so they do not count.
impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        let Self { id, text, logprobs, held, stop, is_post_sampling: _, drafts: _ } = self;
        (id, text, logprobs, held, stop)
            == (&other.id, &other.text, &other.logprobs, &other.held, &other.stop)
    }
}

impl Token {
    pub(crate) fn with_drafts(self, drafts: DraftCounts) -> Self {
        Self { drafts, ..self }
    }

    #[doc(hidden)]
    pub fn drafts(&self) -> DraftCounts {
        self.drafts
    }

    /// Whether its log-probabilities are [those that it was drawn with](GenerateOptions::post_sampling_probs).
    #[doc(hidden)]
    pub fn is_post_sampling(&self) -> bool {
        self.is_post_sampling
    }

    /// Its id.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The text that can be shown now. Part of a character, or what may begin a stop string, comes with a
    /// later token. Special tokens have none.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its log-probability, if that was asked for. It is the model's own, but for [`GenerateOptions::post_sampling_probs`].
    pub fn logprob(&self) -> Option<f32> {
        self.logprobs.as_ref().map(|logprobs| logprobs.own)
    }

    /// The likeliest tokens in its place, best first.
    pub fn alternatives(&self) -> &[Logprob] {
        self.logprobs.as_ref().map_or(&[], |logprobs| &logprobs.best)
    }
}

/// A stream's state, apart from its sequence.
pub(crate) struct Stream {
    pub sampler: Sampler,
    pub guidance: Option<Guidance>,
    /// Tokens that may still come.
    pub remaining: usize,
    pub finish: Option<Finish>,
    model: Model,
    end_tokens: Vec<u32>,
    logprobs: Option<usize>,
    is_post_sampling: bool,
    skips_space: bool,
    text: TextStream,
    constraint: Option<Constraint>,
}

impl Stream {
    /// Checks the options, and makes `count` streams that continue a prompt of `prompt` tokens.
    pub fn choices(
        model: &Model,
        options: &GenerateOptions,
        prompt: usize,
        limit: usize,
        count: usize,
        scope: u64,
    ) -> Result<Vec<Self>> {
        let vocab_size = model.info().vocab_size;
        let alternatives = options.logprobs.unwrap_or(0);
        Error::check("logprobs", alternatives, alternatives <= MAX_ALTERNATIVES, "20 at most")?;
        let is_reported = options.logprobs.is_some() || !options.post_sampling_probs;
        Error::check(
            "post_sampling_probs",
            true,
            is_reported,
            "left out unless logprobs are asked for",
        )?;
        let stops = options.stop.len();
        Error::check("the number of stop strings", stops, stops <= MAX_STOP_STRINGS, "64 at most")?;
        for len in options.stop.iter().map(String::len) {
            Error::check(
                "a stop string's length",
                len,
                (1..=MAX_STOP_BYTES).contains(&len),
                "from 1 to 1024 bytes",
            )?;
        }
        Error::check_tokens(&options.stop_tokens, vocab_size)?;
        let guidance = options.guidance.as_ref().filter(|guidance| guidance.scale != 1.0);
        let negative = guidance.map_or(prompt, |guidance| guidance.negative_prompt.len());
        if let Some(Guidance { negative_prompt, scale }) = guidance {
            Error::check("guidance_scale", scale, scale.is_finite(), "a finite number")?;
            Error::check("the negative prompt's length", negative, negative > 0, "1 or more")?;
            Error::check_tokens(negative_prompt, vocab_size)?;
        }
        if prompt == 0 {
            return Err(Error::EmptyPrompt);
        }
        Error::check_length(prompt.max(negative), limit)?;

        let mut sampler = match &options.sampling {
            Some(sampling) => Sampler::new(model, sampling)?,
            None => Sampler::new(model, &model.sampling())?,
        };
        sampler.begin(prompt);
        let constraint =
            options.grammar.as_ref().map(|grammar| model.constraint(grammar, scope)).transpose()?;
        let own_ends = if options.ignore_eos && constraint.is_none() {
            &[]
        } else {
            model.tokenizer().end_tokens()
        };
        let remaining = options.max_tokens.unwrap_or(usize::MAX).min(limit - prompt.max(negative));
        let stream = |choice| Self {
            sampler: sampler.for_choice(choice),
            guidance: guidance.cloned(),
            remaining,
            finish: (remaining == 0).then_some(Finish::Length),
            model: model.clone(),
            end_tokens: [own_ends, &options.stop_tokens].concat(),
            logprobs: options.logprobs,
            is_post_sampling: options.post_sampling_probs,
            skips_space: options.new_text
                && constraint.is_none()
                && model.tokenizer().strips_leading_space(),
            constraint: constraint.clone(),
            text: TextStream::new(&options.stop),
        };
        Ok((0..count).map(stream).collect())
    }

    /// How a device chooses the token at `position`, if that needs no logits on the host.
    pub fn draw(&self, position: usize) -> Option<Draw> {
        self.sampler.draw(position).filter(|_| self.constraint.is_none())
    }

    pub fn reports_logprobs(&self) -> bool {
        self.logprobs.is_some()
    }

    /// Chooses the token that follows `history`, from the logits in `scratch`.
    pub fn choose(
        &mut self,
        device: Option<&mut dyn Pipeline>,
        history: &[u32],
        scratch: &mut Scratch,
    ) -> Result<u32> {
        if let Some(constraint) = &mut self.constraint {
            match constraint.forced().filter(|&id| !self.sampler.suppresses(id, history.len())) {
                Some(token) => {
                    if self.is_post_sampling {
                        scratch.keep_certainty(token);
                    }
                    return Ok(token);
                }
                None => constraint.mask(scratch.logits())?,
            }
        }
        self.sampler.edit(history, scratch)?;
        if self.is_post_sampling {
            self.sampler.keep_distribution(history.len(), scratch);
        }
        let device = device.filter(|_| self.draw(history.len()).is_some());
        self.sampler.pick(device, history.len(), scratch)
    }

    /// Takes the place of [`Self::choose`] where a device has drawn the token from these `logits`.
    pub fn note_draw(&self, logits: &[f32], history: &[u32], scratch: &mut Scratch) -> Result<()> {
        if self.is_post_sampling {
            scratch.load(logits);
            self.sampler.edit(history, scratch)?;
            self.sampler.keep_distribution(history.len(), scratch);
        }
        Ok(())
    }

    /// What its log-probabilities are made from, after [`Self::choose`]: the `model`'s logits, or those that it chose from.
    pub fn reported<'a>(&self, model: &'a [f32], scratch: &'a Scratch) -> &'a [f32] {
        if self.is_post_sampling { scratch.distribution() } else { model }
    }

    /// The next token, if it needs no logits. It is never the stream's first.
    pub fn forced(&mut self) -> Option<u32> {
        let suppressed = self.model.tokenizer().suppressed_tokens();
        self.constraint
            .as_mut()
            .filter(|_| self.finish.is_none() && self.logprobs.is_none())?
            .forced()
            .filter(|id| suppressed.binary_search(id).is_err())
    }

    /// Takes the token that was chosen from `logits`.
    pub fn push(&mut self, id: u32, logits: &[f32]) -> Result<Token> {
        let tokenizer = self.model.tokenizer();
        let is_end = self.end_tokens.contains(&id);
        let is_hidden = is_end || tokenizer.is_special(id) || tokenizer.end_tokens().contains(&id);
        let mut bytes = if is_hidden { &[] } else { tokenizer.token_bytes(id) };
        if !bytes.is_empty() && std::mem::take(&mut self.skips_space) {
            bytes = bytes.strip_prefix(b" ").unwrap_or(bytes);
        }
        let mut text = CompactString::new(self.text.push(bytes));
        self.remaining -= 1;
        if self.text.stopped() {
            self.finish = Some(Finish::StopString);
        } else if is_end || self.remaining == 0 {
            text.push_str(self.text.finish());
            self.finish = Some(if is_end { Finish::EndToken } else { Finish::Length });
        }
        if let (Some(constraint), None) = (&mut self.constraint, self.finish) {
            constraint.advance(id)?;
        }
        Ok(Token {
            id,
            text,
            logprobs: self.logprobs.map(|count| Logprobs::new(logits, id, count)),
            is_post_sampling: self.is_post_sampling,
            held: self.text.held(),
            stop: self.text.stop(),
            drafts: DraftCounts::default(),
        })
    }
}
