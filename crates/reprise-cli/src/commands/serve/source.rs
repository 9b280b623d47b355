//! From a model's flags to its engine.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, ensure};
use reprise::{ContextOptions, Engine, EngineOptions, Loader, Model, Share};
use reprise_server::{Cause, Defaults, Description, Loaded, Offer, Source, parse_keep_alive};
use reprise_surface::options::{Limit, StopOptions};

use super::config::Entry;
use crate::flags::{Adapter, Flags, Hardware, Runtime, SamplingFlags};

/// Ollama's default.
const KEEP_ALIVE: Duration = Duration::from_secs(5 * 60);

/// The flags that each model may have its own values of.
#[derive(clap::Args)]
#[command(mut_arg("max_tokens", |flag| flag.help("The most tokens in an answer, whatever a request asks for")))]
pub struct Settings {
    /// How long an idle model stays in memory, such as 30m, or -1 for ever [default: 5m; for one MODEL, for ever]
    #[arg(long, value_name = "TIME", value_parser = keep_alive, allow_hyphen_values = true)]
    keep_alive: Option<Duration>,
    /// Serve a LoRA adapter of the one MODEL as the model NAME. PATH is a PEFT folder, a hub id or a .gguf file. May be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = Adapter::named)]
    pub lora: Vec<Adapter>,
    /// The system message of chats that bring none
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    #[command(flatten)]
    pub hardware: Hardware,
    #[command(flatten)]
    pub runtime: Runtime,
    #[command(flatten)]
    stopping: Flags<StopOptions>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

fn keep_alive(text: &str) -> Result<Duration, &'static str> {
    parse_keep_alive(text).ok_or("must be seconds or a time like 30m, or -1 for ever")
}

/// What the models have in common.
#[derive(Clone)]
pub struct Resources {
    pub budget: Option<u64>,
    /// A budget may be larger.
    pub memory_at_start: u64,
    pub disk_cache: Option<(PathBuf, u64)>,
    /// Whether it is a mistake if a model has no use for the disk cache.
    pub needs_disk_cache: bool,
    /// Whether the flags are for several models, of which some may have no use for them.
    pub is_shared: bool,
}

impl Resources {
    pub fn source(&self, entry: &Entry) -> Configured {
        let (model, settings) = (entry.model.clone(), Arc::clone(&entry.settings));
        Configured { model, settings, resources: self.clone() }
    }

    pub fn offer(&self, entry: &Entry) -> Offer {
        self.offer_from(entry, self.source(entry))
    }

    pub fn offer_from(&self, entry: &Entry, source: impl Source + 'static) -> Offer {
        let mut offer = Offer::new(entry.name.clone(), source);
        offer.aliases = entry.aliases.clone();
        offer.adapters = entry.settings.lora.iter().map(|adapter| adapter.name.clone()).collect();
        let usual = if self.is_shared { KEEP_ALIVE } else { Duration::MAX };
        offer.keep_alive = entry.settings.keep_alive.unwrap_or(usual);
        offer
    }
}

/// A model with its flags.
pub struct Configured {
    model: PathBuf,
    settings: Arc<Settings>,
    resources: Resources,
}

impl Configured {
    /// The model as `finish` gives it, and its limits.
    fn open(
        &self,
        finish: impl Fn(Loader<'static>) -> reprise::Result<Model>,
    ) -> Result<(Model, ContextOptions)> {
        let Settings { hardware, runtime, lora, .. } = &*self.settings;
        let Resources { budget, memory_at_start, .. } = self.resources;
        let budget = budget.map(|bytes| {
            bytes.min(memory_at_start).saturating_sub(runtime.cache_size().unwrap_or(0))
        });
        let within_budget = |loader| finish(budget.into_iter().fold(loader, Loader::memory_budget));
        Ok(runtime.open(hardware, &self.model, lora, within_budget)?)
    }

    /// The model's part of the budget.
    fn share(&self, model: &Model, limits: &ContextOptions, budget: u64) -> Result<Share> {
        let mut limits = limits.clone();
        if self.resources.is_shared {
            limits.context = limits.context.map(|context| context.min(model.info().max_context));
        }
        Ok(model.share_of(budget, &limits)?)
    }

    fn defaults(&self, model: &Model) -> Result<Defaults> {
        let Settings { sampling, stopping, system, .. } = &*self.settings;
        if !model.info().generates {
            let is_used = stopping.0 != StopOptions::default() || system.is_some();
            ensure!(
                self.resources.is_shared || !is_used,
                "this model does not generate text; leave out --system and the flags for stopping"
            );
            if self.resources.is_shared {
                return Ok(Defaults::default());
            }
        }
        let mut generation = model.options();
        generation.sampling = Some(sampling.over(model)?);
        StopOptions { max_tokens: None, ..stopping.0.clone() }.apply(&mut generation);
        let cap = stopping.0.max_tokens.and_then(|Limit(most)| most);
        Ok(Defaults { generation, cap, system: system.clone() })
    }

    pub fn preview(&self) -> Result<Description> {
        let (model, limits) = self.open(Loader::preview)?;
        let budget = self.resources.budget.unwrap_or_else(reprise::memory_at_hand);
        let share = self.share(&model, &limits, budget)?;
        Ok(Description::new(&model, share.context, share.bytes, self.defaults(&model)?))
    }

    pub fn sees(&self) -> bool {
        self.open(Loader::preview).is_ok_and(|(model, _)| model.info().vision_encoder.is_some())
    }

    pub fn start(&self, cancel: &Arc<AtomicBool>) -> Result<Loaded> {
        let (model, limits) = self.open(|loader| loader.cancel_on(Arc::clone(cancel)).load())?;
        let share =
            self.resources.budget.map(|budget| self.share(&model, &limits, budget)).transpose()?;
        let mut options = EngineOptions::default();
        options.context = limits;
        share.inspect(|share| share.apply(&mut options.context));
        let has_use_for_disk = model.info().generates || self.resources.needs_disk_cache;
        options.disk_cache = self.resources.disk_cache.clone().filter(|_| has_use_for_disk);
        let defaults = self.defaults(&model)?;
        Ok(Loaded::new(
            Arc::new(Engine::new(&model, &options)?),
            defaults,
            share.map(|share| share.bytes),
        ))
    }
}

impl Source for Configured {
    fn describe(&self) -> Result<Description, Cause> {
        Ok(self.preview()?)
    }

    fn load(&self, cancel: Arc<AtomicBool>) -> Result<Loaded, Cause> {
        Ok(self.start(&cancel)?)
    }
}
