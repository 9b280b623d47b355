//! The limits of a context or an engine.

use reprise_backend::PAGE_TOKENS;

use crate::cache::Geometry;
use crate::{Error, Model, Result, memory};

const DEFAULT_BATCH: usize = 288;
const MAX_BATCH: usize = 8192;
/// Each sequence reserves address space for a whole context, whatever length a model's files claim.
const MAX_CONTEXT: usize = 1 << 21;
const MAX_PAGES: u64 = 1 << 24;
/// A GPU's cache takes its memory at once, and how much is free there cannot be asked. So the default is modest.
const DEVICE_CONTEXTS: u64 = 4;
const DEVICE_BYTES: u64 = 2000 << 20;

/// How a [`Context`](crate::Context) or an [`Engine`](crate::Engine) uses the machine. No option here
/// changes a number or a token, though the context limit may end a stream, and chooses Phi-3's RoPE factors.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The most tokens in a sequence. The default is the model's limit, or as many as the cache holds.
    /// No context is longer than 2,097,152.
    pub context: Option<usize>,
    /// The most bytes of K, V and recurrent state, for live and cached sequences together; memory is touched as it is used.
    /// The default is a quarter of the memory at hand, or up to three quarters if one context needs that.
    /// A GPU takes it at once, and its default is four contexts, up to 2,000 MiB.
    pub cache_size: Option<u64>,
    /// The most tokens in one step.
    pub batch_size: Option<usize>,
    /// Where guesses at the next tokens come from.
    pub speculation: Speculation,
}

/// Guesses are checked in the same step as the token before them, and so can save steps.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Speculation {
    /// No guesses.
    Off,
    /// What followed the same tokens earlier in the context.
    #[default]
    Context,
    /// What a smaller model with the same vocabulary generates. It has a cache of its own, for as many
    /// tokens as the model's.
    Draft(Model),
}

/// [`ContextOptions`] with the defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub context: usize,
    pub pages: usize,
    pub batch: usize,
}

impl Limits {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let batch = options.batch_size.unwrap_or(DEFAULT_BATCH);
        Error::check("batch_size", batch, (1..=MAX_BATCH).contains(&batch), "from 1 to 8192")?;
        let longest = model.info().max_context.min(MAX_CONTEXT);
        let wanted = options.context.unwrap_or(longest);
        let range = format_args!("from 1 to this model's {longest}");
        Error::check("context", wanted, (1..=longest).contains(&wanted), range)?;

        let plan = model.network().plan();
        let (geometry, page_bytes) = (Geometry::new(plan), plan.page_bytes() as u64);
        let bytes_for = |len| (geometry.pages_for(len, batch) as u64).saturating_mul(page_bytes);
        let least = bytes_for(options.context.unwrap_or(1));
        let bytes = options.cache_size.unwrap_or_else(|| {
            if let Some(most) = model.backend().most_pages(plan) {
                let usual = bytes_for(wanted).saturating_mul(DEVICE_CONTEXTS).min(DEVICE_BYTES);
                return usual.min(most as u64 * page_bytes).max(least);
            }
            let at_hand = memory::at_hand();
            (at_hand / 4).max(bytes_for(wanted).min(at_hand / 4 * 3)).max(least)
        });
        let remedy = format_args!("at least {least} bytes, or the context shorter");
        Error::check("cache_size", bytes, bytes >= least, remedy)?;

        let pages = (bytes / page_bytes).min(MAX_PAGES) as usize;
        let lengths =
            (1..=wanted.div_ceil(PAGE_TOKENS)).map(|pages| wanted.min(pages * PAGE_TOKENS));
        let context =
            lengths.rev().find(|&len| geometry.pages_for(len, batch) <= pages).unwrap_or(0);
        if context < wanted {
            tracing::info!("the cache holds {context} tokens, so that is the context limit");
        }
        Ok(Self { context, pages, batch })
    }

    /// The draft's cache holds as many tokens as the model's, and a few recurrent states.
    pub fn for_draft(self, model: &Model, draft: &Model) -> Self {
        let [theirs, own] = [model, draft].map(|model| Geometry::new(model.network().plan()));
        let context = self.context.min(draft.info().max_context);
        let pages = self.pages / theirs.windows.len() * own.windows.len() + 8 * own.state_pages;
        Self { context, pages: pages.max(own.pages_for(context, self.batch)), ..self }
    }
}
