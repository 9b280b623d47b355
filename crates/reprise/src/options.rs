//! The limits of a context or an engine.

mod share;

use std::ops::RangeInclusive;

pub use self::share::Share;
use crate::cache::Geometry;
use crate::error::DeviceError;
use crate::runtime::HeadDrafter;
use crate::{Error, Model, Result, memory};

const DEFAULT_BATCH: usize = 288;
/// The steps that are tried where memory is short.
const SHRINKING_BATCHES: [usize; 5] = [DEFAULT_BATCH, 144, 72, 36, 18];
/// Where memory is short, a context below this is of no use unless it was asked for.
const LEAST_CONTEXT: usize = 256;
const MAX_BATCH: usize = 8192;
/// Each sequence reserves address space for a whole context, whatever length a model's files claim.
const MAX_CONTEXT: usize = 1 << 21;
const MAX_PAGES: u64 = 1 << 24;
/// A GPU's cache takes its memory at once, and how much is free there cannot be asked. So the default is modest.
const DEVICE_CONTEXTS: u64 = 4;
const DEVICE_BYTES: u64 = 2000 << 20;
/// An encoder takes a text in one piece, and reserves address space for the longest.
const MAX_ENCODED: usize = 1 << 16;
/// The default for pooled vectors, which holds about 130,000 of MiniLM's.
const VECTOR_BYTES: u64 = 256 << 20;

/// The embeddings of pictures may take a quarter as much again as the cache, up to this.
const EMBEDDING_BYTES: u64 = 1 << 30;

/// How a [`Context`](crate::Context) or an [`Engine`](crate::Engine) uses the machine. No option here
/// changes a number or a token, though the context limit may end a stream, and chooses Phi-3's RoPE factors.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The most tokens in a sequence. The default is the model's limit, or as many as the cache holds.
    /// No context is longer than 2,097,152. For an embedder or a cross-encoder it is the most tokens in an input, and
    /// the default is the length that the model's files advise.
    pub context: Option<usize>,
    /// The most bytes of K, V and recurrent state, for live and cached sequences together; memory is touched as it is used.
    /// The default is a quarter of the memory at hand, or up to three quarters if one context needs that,
    /// and never more than is left beside a step's working memory. A size that is given is kept, with a warning if it does not fit.
    /// A GPU takes it at once, and its default is four contexts, up to 2,000 MiB.
    ///
    /// An encoder keeps pooled vectors instead, by default 256 MiB of them. A decoder that embeds or reranks gives those
    /// half of what is left beside one context. A model that sees keeps what its vision encoder has made beside the cache,
    /// in a quarter of this size, up to 1 GiB.
    pub cache_size: Option<u64>,
    /// The most tokens in one step. The default is 288, or fewer where memory is short. A picture whose tokens all see each
    /// other takes one step whatever this is.
    pub batch_size: Option<usize>,
    /// Where drafts of the next tokens come from.
    pub speculation: Speculation,
}

/// Drafts are checked in the same step as the token before them, and so can save steps.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Speculation {
    /// No drafts.
    Off,
    /// What followed the same tokens earlier in the context, or in any cached text of the same scope. Where nothing did,
    /// what the model's [draft head](crate::ModelInfo::draft_head) guesses, if it has one.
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
    /// For pooled vectors.
    pub vector_bytes: u64,
}

/// The same for an encoder.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EncoderLimits {
    pub context: usize,
    pub batch: usize,
    pub cache_size: u64,
}

/// The tokens in a step, and those in a context of at most `longest`, before memory has its say.
fn lengths(model: &Model, options: &ContextOptions, longest: usize) -> Result<(usize, usize)> {
    let batch = options.batch_size.unwrap_or(DEFAULT_BATCH);
    Error::check("batch_size", batch, (1..=MAX_BATCH).contains(&batch), "from 1 to 8192")?;
    let longest = model.info().max_context.min(longest);
    let wanted = options.context.unwrap_or(longest.min(model.advised_length().unwrap_or(longest)));
    let range = format_args!("from 1 to this model's {longest}");
    Error::check("context", wanted, (1..=longest).contains(&wanted), range)?;
    if let Speculation::Draft(draft) = &options.speculation {
        model.check_generates().and(draft.check_generates())?;
    }
    Ok((batch, wanted))
}

impl EncoderLimits {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let (batch, context) = lengths(model, options, MAX_ENCODED)?;
        let at_hand = memory::at_hand();
        let needed = memory::activations(model.encoder().plan(), batch + context) + memory::RESERVE;
        if needed > at_hand && options.cache_size.is_none() {
            let [needed, at_hand] = [needed, at_hand].map(|it| memory::Size(it as f64));
            return Err(DeviceError::ContextTooLarge { context, needed, at_hand }.into());
        }
        let cache_size =
            options.cache_size.unwrap_or(VECTOR_BYTES.min(at_hand.saturating_sub(needed) / 4));
        Ok(Self { context, batch, cache_size })
    }
}

impl Limits {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        // A cache of experts takes its memory only as it fills.
        let promised = model.backend().expert_counts().map_or(0, |counts| counts.unused_bytes);
        Self::within(model, options, memory::measured().map(|bytes| bytes.saturating_sub(promised)))
    }

    /// `at_hand` is the memory that the process can still use, if that is known.
    fn within(model: &Model, options: &ContextOptions, at_hand: Option<u64>) -> Result<Self> {
        let sizing = Sizing::new(model, options)?;
        let (wanted, page_bytes) = (sizing.wanted, sizing.page_bytes());
        let whole = sizing.bytes_for(wanted);
        let usual = match model.backend().most_pages(model.network().plan()) {
            Some(most) => whole
                .saturating_mul(DEVICE_CONTEXTS)
                .min(DEVICE_BYTES)
                .min((most as u64).saturating_mul(page_bytes)),
            None => {
                let at_hand = at_hand.unwrap_or(memory::ASSUMED_BYTES);
                // Of an embedder's texts, little but a prompt is ever seen again.
                let spare = if model.is_for_retrieval() { 2 * VECTOR_BYTES } else { u64::MAX };
                (at_hand / 4).min(whole.saturating_add(spare)).max(whole.min(at_hand / 4 * 3))
            }
        };
        let mut limits = sizing.with_cache(usual)?;
        if let Some(at_hand) = at_hand.filter(|&at_hand| sizing.footprint(limits) > at_hand) {
            limits = sizing.shrink(limits, at_hand)?;
        }
        if model.info().reranks || model.info().embedding_size.is_some() {
            // A vector spares as much work as all the pages of its text, in a thousandth of their room.
            let spare = limits
                .pages
                .saturating_sub(sizing.geometry.pages_for(limits.context, limits.batch));
            limits = Self {
                pages: limits.pages - spare / 2,
                vector_bytes: (spare / 2) as u64 * page_bytes,
                ..limits
            };
        }
        if limits.context < wanted {
            let context = limits.context;
            tracing::info!("the cache holds {context} tokens, so that is the context limit");
        }
        Ok(limits)
    }

    /// The most rows in a step, whose last span may go beyond the batch.
    pub fn rows(self, model: &Model) -> usize {
        self.batch + model.network().plan().longest_span
    }

    /// For the embeddings of pictures.
    pub fn embedding_bytes(self, model: &Model) -> u64 {
        let cache = self.pages as u64 * model.network().plan().page_bytes() as u64;
        model.sight().map_or(0, |_| EMBEDDING_BYTES.min(cache / 4))
    }

    /// The draft's cache holds as many tokens as the model's, and a few recurrent states.
    pub fn for_draft(self, model: &Model, draft: &Model) -> Self {
        let [theirs, own] = [model, draft].map(|model| Geometry::new(model.network().plan()));
        let context = self.context.min(draft.info().max_context);
        let pages = self.pages / theirs.windows.len() * own.windows.len() + 8 * own.state_pages;
        Self { context, pages: pages.max(own.pages_for(context, self.batch)), ..self }
    }
}

/// Fits a context's limits to the memory at hand.
struct Sizing<'a> {
    model: &'a Model,
    options: &'a ContextOptions,
    geometry: Geometry,
    /// The longest context that is of use.
    wanted: usize,
    /// The tokens in a step, where memory is not short.
    batch: usize,
    /// Whether memory is reserved out of a budget, so that a GPU's counts, and what only pictures would take. Otherwise
    /// a GPU refuses at once what it lacks.
    is_reserved: bool,
}

impl<'a> Sizing<'a> {
    fn new(model: &'a Model, options: &'a ContextOptions) -> Result<Self> {
        let (batch, wanted) = lengths(model, options, MAX_CONTEXT)?;
        let geometry = Geometry::new(model.network().plan());
        Ok(Self { model, options, geometry, wanted, batch, is_reserved: false })
    }

    fn page_bytes(&self) -> u64 {
        self.model.network().plan().page_bytes() as u64
    }

    /// The cache that a context of `len` tokens needs.
    fn bytes_for(&self, len: usize) -> u64 {
        (self.geometry.pages_for(len, self.batch) as u64).saturating_mul(self.page_bytes())
    }

    /// The limits with the cache size that the options give, or else with the `usual` one.
    fn with_cache(&self, usual: u64) -> Result<Limits> {
        let least = self.bytes_for(self.options.context.unwrap_or(1));
        let bytes = self.options.cache_size.unwrap_or(usual.max(least));
        let remedy = format_args!("at least {least} bytes, or the context shorter");
        Error::check("cache_size", bytes, bytes >= least, remedy)?;
        Ok(self.limits((bytes / self.page_bytes()).min(MAX_PAGES) as usize, self.batch))
    }

    /// These sizes, with the longest context that they hold.
    fn limits(&self, pages: usize, batch: usize) -> Limits {
        let holds = |len| self.geometry.pages_for(len, batch) <= pages;
        Limits {
            context: largest(1..=self.wanted, holds).unwrap_or(0),
            pages,
            batch,
            vector_bytes: 0,
        }
    }

    /// All that the process may come to need within `limits`, beside what it has now.
    fn footprint(&self, limits: Limits) -> u64 {
        let is_on_host =
            |model: &Model| model.backend().most_pages(model.network().plan()).is_none();
        let footprint = |model: &Model, limits| {
            if is_on_host(model) || self.is_reserved { memory::footprint(model, limits) } else { 0 }
        };
        let pictures = if self.is_reserved { limits.embedding_bytes(self.model) } else { 0 };
        let own = footprint(self.model, limits).saturating_add(pictures);
        let draft = match &self.options.speculation {
            Speculation::Draft(draft) => footprint(draft, limits.for_draft(self.model, draft)),
            Speculation::Context if is_on_host(self.model) => {
                HeadDrafter::footprint(self.model.network(), limits.context)
            }
            // A GPU takes all of the head's pages at once.
            Speculation::Context if self.is_reserved => {
                HeadDrafter::footprint(self.model.network(), usize::MAX)
            }
            Speculation::Context | Speculation::Off => 0,
        };
        match own.saturating_add(draft) {
            // All of it is on a GPU.
            0 => 0,
            bytes => bytes.saturating_add(memory::RESERVE),
        }
    }

    /// Lowers the sizes that the options leave open, until all fits in `at_hand` bytes. If nothing does, the error has the
    /// smallest limits.
    fn fit(&self, usual: Limits, at_hand: u64) -> Result<Limits, Limits> {
        let ContextOptions { cache_size, batch_size, .. } = self.options;
        let batches = batch_size.as_ref().map_or(&SHRINKING_BATCHES[..], std::slice::from_ref);
        let least_pages = |batch| match cache_size {
            Some(_) => usual.pages,
            None => self.geometry.pages_for(self.shortest(), batch),
        };
        let most_that_fits = |&batch: &usize| {
            let fits = |pages| self.footprint(self.limits(pages, batch)) <= at_hand;
            let pages = largest(least_pages(batch)..=usual.pages.max(least_pages(batch)), fits)?;
            Some(self.limits(pages, batch))
        };
        let fitting: Vec<_> = batches.iter().filter_map(most_that_fits).collect();
        // Smaller steps are slower, so they have to buy a context that is clearly longer.
        let longest = fitting.iter().map(|limits| limits.context).max().unwrap_or(0);
        let best = fitting.into_iter().find(|it| it.context >= longest - longest / 8);
        let batch = batches[batches.len() - 1];
        best.ok_or_else(|| self.limits(least_pages(batch), batch))
    }

    /// The shortest context that is of use.
    fn shortest(&self) -> usize {
        self.options.context.unwrap_or(self.wanted.min(LEAST_CONTEXT))
    }

    /// The same, for the memory that the process has. A cache size that was given is kept even if it does not fit.
    fn shrink(&self, usual: Limits, at_hand: u64) -> Result<Limits> {
        let least = match self.fit(usual, at_hand) {
            Ok(limits) => {
                if limits.batch < usual.batch {
                    tracing::info!(
                        "memory is short, so a step takes {} tokens at most",
                        limits.batch
                    );
                }
                return Ok(limits);
            }
            Err(least) => least,
        };
        let [needed, at_hand] = [self.footprint(least), at_hand].map(|it| memory::Size(it as f64));
        if self.options.cache_size.is_some() {
            tracing::warn!(
                "a full cache and the working memory take {needed}, but only {at_hand} is at hand, so \
                 the system may end this process; lower the cache size, or leave it out"
            );
            return Ok(usual);
        }
        Err(DeviceError::ContextTooLarge { context: self.shortest(), needed, at_hand }.into())
    }
}

/// The last number in `range` for which `holds` is true. It must be true up to some point, and false after.
fn largest(range: RangeInclusive<usize>, holds: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut low, mut high) = range.into_inner();
    while low < high {
        let middle = high - (high - low) / 2;
        if holds(middle) { low = middle } else { high = middle - 1 }
    }
    holds(low).then_some(low)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::*;

    const MIB: u64 = 1 << 20;

    fn within(model: &Model, options: &ContextOptions, at_hand: u64) -> Result<Limits> {
        Limits::within(model, options, Some(at_hand))
    }

    #[test]
    fn the_defaults_shrink_with_the_memory_until_the_least_is_refused() {
        let (model, options) = (load("llama"), ContextOptions::default());
        let ample = within(&model, &options, 1200 * MIB).unwrap();
        assert_eq!((ample.context, ample.pages, ample.batch), (2048, 25_600, DEFAULT_BATCH));

        let sizes = (0..320).map(|step| step * MIB / 16);
        let started: Vec<_> =
            sizes.filter_map(|size| Some((size, within(&model, &options, size).ok()?))).collect();
        for &(size, limits) in &started {
            assert!(memory::footprint(&model, limits) + memory::RESERVE <= size, "{limits:?}");
            assert!(limits.context >= LEAST_CONTEXT, "{limits:?}");
        }
        let (least_size, least) = started[0];
        assert!(least.context < 2048 && least.batch < DEFAULT_BATCH, "{least:?}");
        let words = ["256 tokens", "working memory", "at hand", "allow more memory"];
        assert_refused(within(&model, &options, least_size - MIB / 16), &words);
    }

    #[test]
    fn what_the_options_state_is_never_shrunk() {
        let (model, tight) = (load("llama"), 10 * MIB);
        let stating = |change: fn(&mut ContextOptions)| {
            within(&model, &with(ContextOptions::default(), change), tight)
        };
        assert_refused(stating(|options| options.context = Some(2048)), &["2048 tokens"]);
        assert_refused(stating(|options| options.batch_size = Some(8192)), &["working memory"]);
        assert_eq!(stating(|options| options.batch_size = Some(7)).unwrap().batch, 7);
        assert_eq!(stating(|options| options.cache_size = Some(12 * MIB)).unwrap().pages, 1024);
    }

    #[test]
    fn a_draft_takes_its_share() {
        let (model, size) = (load("llama"), 16 * MIB);
        let options = speculating(Speculation::Draft(model.clone()));
        let limits = within(&model, &options, size).unwrap();
        assert!(2 * memory::footprint(&model, limits) + memory::RESERVE <= size, "{limits:?}");
    }

    /// Other tests would add to the process's memory, so this one runs itself again in a process of its own.
    #[cfg(target_os = "linux")]
    #[test]
    fn a_busy_engine_stays_within_its_footprint() {
        const FIXTURE: &str = "REPRISE_TEST_FOOTPRINT_OF";
        let Ok(name) = std::env::var(FIXTURE) else {
            // The second one's pages are padded to twice their size.
            for name in ["llama", "qwen3_5"] {
                let mut test = std::process::Command::new(std::env::current_exe().unwrap());
                test.arg("a_busy_engine_stays_within_its_footprint").env(FIXTURE, name);
                let output = String::from_utf8(test.output().unwrap().stdout).unwrap();
                assert!(output.contains("ok. 1 passed"), "{output}");
            }
            return;
        };
        let anonymous_bytes = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
            1024 * words.nth(1).unwrap().parse::<u64>().unwrap()
        };
        let model = load(&name);
        let options = with(ContextOptions::default(), |options| {
            (options.cache_size, options.batch_size) = (Some(6 * MIB), Some(2048));
        });
        let (limits, before) = (Limits::new(&model, &options).unwrap(), anonymous_bytes());
        let engine = engine(&model, options);
        let ask = |seed, len, choices| {
            let request = crate::Request::new(tokens(seed, len), exactly(2, seeded(seed)));
            collect(
                engine.submit(crate::Request { choices, score_prompt: true, ..request }).unwrap(),
            )
        };
        ask(0, 2040, 1);
        (1..200).for_each(|seed| _ = ask(seed, 120, if seed % 50 == 0 { 64 } else { 1 }));
        assert!(engine.stats().cache_bytes > 4 * MIB, "{:?}", engine.stats());
        let (grown, footprint) = (anonymous_bytes() - before, memory::footprint(&model, limits));
        assert!((footprint / 2..=footprint).contains(&grown), "{grown} of {footprint} bytes");
    }
}
