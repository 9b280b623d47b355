//! Which model to load, and how it uses the machine.

use std::path::{Path, PathBuf};

use reprise::{Context, ContextOptions, Device, KvType, Loader, Model, Result, Speculation};
use reprise_surface::options::OptionValue;

use super::adapter::{Adapter, Lora};
use super::disk::DiskCache;
use super::parse::{self, MAX_TOKENS};
use super::vision::Vision;
use crate::progress;

#[derive(Clone, clap::Args)]
pub struct Threads {
    /// Threads that compute [default: one for each physical core; on Linux, each performance core]
    #[arg(short, long, value_name = "N", value_parser = parse::count(1..=1024))]
    #[arg(help_heading = "Resources")]
    pub threads: Option<usize>,
}

impl Threads {
    /// A loader on these threads, which shows its progress.
    pub fn loader<'a>(&self, model: &Path) -> Loader<'a> {
        let loader = Model::loader(model).on_progress(progress::files());
        match self.threads {
            Some(threads) => loader.threads(threads),
            None => loader,
        }
    }
}

// The group lets `info` do without them all.
#[derive(Clone, clap::Args)]
#[group(args = ["model", "threads", "device", "kv"])]
pub struct ModelFlags {
    /// A hub id (owner/repo) or URL, a name in Ollama's store, a folder or a .gguf file. A suffix like :Q4_K_M picks or makes that quantisation
    pub model: PathBuf,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Clone, clap::Args)]
pub struct Hardware {
    #[command(flatten)]
    pub threads: Threads,
    /// What the model runs on: cpu, gpu or gpu:N, as `reprise info` lists them [default: REPRISE_DEVICE, or cpu]
    #[arg(long, help_heading = "Resources")]
    device: Option<Device>,
    /// How K and V are stored: f16, or q8_0 for about half the memory at a little less accuracy
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = kv_type)]
    #[arg(help_heading = "Resources")]
    kv: KvType,
}

fn kv_type(name: &str) -> std::result::Result<KvType, String> {
    KvType::from_words(&[name]).ok_or_else(|| format!("must be {}", KvType::EXPECTED))
}

impl ModelFlags {
    /// For a command that drafts no tokens.
    pub fn load(&self) -> Result<Model> {
        self.load_other(&self.model)
    }

    /// For a command that takes no pictures, and so downloads no vision encoder.
    pub fn loader(&self) -> Loader<'static> {
        self.hardware.loader(&self.model).wants_encoder(false)
    }

    /// A second model, with the same flags.
    pub fn load_other(&self, model: &Path) -> Result<Model> {
        self.hardware.loader(model).wants_encoder(false).no_draft_head().load()
    }
}

impl Hardware {
    fn loader(&self, model: &Path) -> Loader<'static> {
        let loader = self.threads.loader(model).kv(self.kv);
        self.device.into_iter().fold(loader, Loader::device)
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct Limits {
    /// The most tokens in a prompt and its answer [default: the model's limit, or what the cache holds]
    #[arg(short, long, value_name = "N", value_parser = parse::count(1..=MAX_TOKENS))]
    context: Option<usize>,
    /// The most memory for K and V, such as 64MiB or 2G [default: a share of the memory at hand; on a GPU, four contexts up to 2000MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    cache_size: Option<u64>,
    /// The most tokens in one step
    #[arg(long, value_name = "N", value_parser = parse::count(1..=8192))]
    batch_size: Option<usize>,
}

impl Limits {
    pub fn options(&self, speculation: Speculation) -> ContextOptions {
        let mut options = ContextOptions::default();
        options.context = self.context;
        options.cache_size = self.cache_size;
        options.batch_size = self.batch_size;
        options.speculation = speculation;
        options
    }
}

#[derive(Clone, clap::Args)]
pub struct Template {
    /// Use the Jinja template in this file in place of the model's chat template
    #[arg(long, value_name = "FILE", value_parser = parse::source_file(), help_heading = None)]
    chat_template: Option<String>,
}

impl Template {
    pub fn apply<'a>(&self, loader: Loader<'a>) -> Loader<'a> {
        match &self.chat_template {
            Some(source) => loader.chat_template(source),
            None => loader,
        }
    }
}

/// The template, the limits, speculation and pictures.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Resources")]
pub struct Runtime {
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    limits: Limits,
    /// Draft tokens with a smaller model of the same vocabulary. The output stays the same
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
    /// The model's MTP head or assistant: a folder, a .gguf file or a hub id [default: its own, or the one named after it]
    #[arg(long, value_name = "HEAD", conflicts_with = "draft")]
    draft_head: Option<PathBuf>,
    /// Draft no tokens, from the context or with a head. The output stays the same
    #[arg(long, conflicts_with_all = ["draft", "draft_head"])]
    no_speculation: bool,
    #[command(flatten)]
    pub vision: Vision,
}

impl Runtime {
    pub fn load(&self, flags: &ModelFlags) -> Result<(Model, ContextOptions)> {
        self.open(&flags.hardware, &flags.model, &[], Loader::load)
    }

    /// Loads a model, and gives it an empty context that answers with the adapter, if there is one.
    pub fn context(
        &self,
        flags: &ModelFlags,
        Lora { lora }: &Lora,
        disk_cache: &DiskCache,
    ) -> anyhow::Result<Context> {
        let disk_cache = disk_cache.place()?;
        let (model, limits) =
            self.open(&flags.hardware, &flags.model, lora.as_slice(), Loader::load)?;
        let mut context = Context::new(&model, &limits)?;
        if let Some(adapter) = lora {
            context.set_adapter(Some(&adapter.name))?;
        }
        if let Some((folder, budget)) = disk_cache {
            context.use_disk_cache(&folder, budget)?;
        }
        Ok(context)
    }

    /// Takes back the flags that suit only one model, and gives the names of those that were set.
    pub fn clear_own_flags(&mut self) -> Vec<&'static str> {
        let flags = [
            ("--chat-template", self.template.chat_template.take().is_some()),
            ("--draft", self.draft.take().is_some()),
            ("--draft-head", self.draft_head.take().is_some()),
            ("--mmproj", self.vision.encoder.mmproj.take().is_some()),
        ];
        self.vision.is_cap_shared = true;
        flags.into_iter().filter_map(|(name, was_set)| was_set.then_some(name)).collect()
    }

    pub fn cache_size(&self) -> Option<u64> {
        self.limits.cache_size
    }

    pub fn clear_context_above(&mut self, most: usize) -> Option<usize> {
        self.limits.context.take_if(|context| *context > most)
    }

    /// Has `finish` load the model and its draft.
    pub fn open(
        &self,
        hardware: &Hardware,
        model: &Path,
        adapters: &[Adapter],
        finish: impl Fn(Loader<'static>) -> Result<Model>,
    ) -> Result<(Model, ContextOptions)> {
        // The draft goes first, so that a mistake in its name shows before the longer download.
        let speculation = match &self.draft {
            Some(draft) => {
                Speculation::Draft(finish(hardware.loader(draft).no_mmproj().no_draft_head())?)
            }
            None if self.no_speculation => Speculation::Off,
            None => Speculation::Context,
        };
        let loader = || {
            let loader = self.template.apply(hardware.loader(model));
            let loader = match (&self.draft_head, &speculation) {
                (Some(head), _) => loader.draft_head(head),
                (None, Speculation::Context) => loader,
                (None, _) => loader.no_draft_head(),
            };
            adapters.iter().fold(loader, |loader, it| loader.adapter(&it.name, &it.source))
        };
        let model = self.vision.load(loader, finish)?;
        Ok((model, self.limits.options(speculation)))
    }
}
