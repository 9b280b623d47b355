//! Loading a model.

mod adapters;
mod admission;
mod cancel;
mod draft_head;
mod encoder;
mod files;
mod fit;
mod gpu;
#[cfg(all(test, feature = "gpu"))]
mod gpu_faults;
mod name;
mod new_file;
mod preview;
mod progress;
mod save;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reprise_backend::{Backend, KvType};
use reprise_cpu::{Cpu, Isa};
use reprise_formats::{Checkpoint, TextAssets};
use reprise_models::{Body, Pooler};

use self::adapters::Sources;
use self::cancel::{Cancel, Cancellable};
use self::draft_head::{HeadChoice, Search};
use self::files::Files;
pub(crate) use self::files::Purpose;
use self::fit::{Residency, WeightSize};
pub(crate) use self::gpu::adapters;
pub(crate) use self::name::schemes;
pub use self::progress::{Activity, Progress};
use crate::memory::Size;
use crate::model::{Loading, Parts};
use crate::vision::{self, LanguageModel, Sight};
use crate::{Device, Error, Model, Result, Tokenizer};

const MAX_THREADS: usize = 1024;

/// Options for loading a [`Model`].
#[must_use]
pub struct Loader<'a> {
    files: Files<'a>,
    threads: Option<usize>,
    device: Option<Device>,
    isa: Option<String>,
    kv: KvType,
    chat_template: Option<String>,
    adapters: Sources,
    image_tokens: Option<usize>,
    memory_budget: Option<u64>,
    expert_cache: Option<u64>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(model: &Path) -> Self {
        let files = Files::new(model);
        Self {
            files,
            threads: None,
            device: None,
            isa: None,
            kv: KvType::default(),
            chat_template: None,
            adapters: Sources::default(),
            image_tokens: None,
            memory_budget: None,
            expert_cache: None,
        }
    }

    /// Threads that compute and quantise. The default is one for each physical core that the process may use.
    /// On Linux, efficiency cores are left out.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// What the model runs on. The default is `REPRISE_DEVICE`, or else the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The CPU's instruction set: `scalar`, `avx2`, `avxvnni`, `avx512bw`, `avx512` (with VNNI), `amx`, `neon` or `i8mm`.
    /// The default is `REPRISE_ISA`, or else the fastest.
    pub fn isa(self, name: impl Into<String>) -> Self {
        Self { isa: Some(name.into()), ..self }
    }

    /// How all of the model's contexts and engines store K and V.
    pub fn kv(self, kv: KvType) -> Self {
        Self { kv, ..self }
    }

    /// Jinja source that takes the place of the model's chat templates. Loading fails if it does not parse.
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into()), ..self }
    }

    /// Adds a LoRA adapter: a PEFT folder, a `.gguf` adapter or a hub id. A [`Request`](crate::Request) or a
    /// [`Context`](crate::Context) then picks it by `name`, and gets the base model if it picks none. Call this once
    /// for each adapter. Loading fails if a name is empty or repeated.
    pub fn adapter(mut self, name: impl Into<String>, source: impl AsRef<Path>) -> Self {
        self.adapters.0.push((name.into(), source.as_ref().into()));
        self
    }

    /// The GGUF file with the model's vision encoder. By default that is among the model's own weights, or is the
    /// mmproj file beside them that fits.
    pub fn mmproj(mut self, path: impl AsRef<Path>) -> Self {
        self.files.encoder = vision::Source::Named(path.as_ref().into());
        self
    }

    /// Reads only text, and neither looks for, downloads nor quantises a vision encoder.
    pub fn no_mmproj(mut self) -> Self {
        self.files.encoder = vision::Source::Off;
        self
    }

    /// The most tokens that a picture may come to. A larger one is scaled down. The default is the model's own limit, up
    /// to 4,096. Gemma 4's is 280, which this raises up to 1,120. Loading fails if the model reads no pictures, or needs more for one. A vision encoder that the cache
    /// lacks is downloaded.
    pub fn image_tokens(self, most: usize) -> Self {
        Self { image_tokens: Some(most), ..self.wants_encoder(true) }
    }

    /// Whether a vision encoder that the cache lacks is downloaded. By default it comes only with its model.
    #[doc(hidden)]
    pub fn wants_encoder(mut self, is_wanted: bool) -> Self {
        self.files.wants_encoder = Some(is_wanted);
        self
    }

    /// The folder, GGUF file or hub id of the model's draft head: one for multi-token prediction, or Gemma 4's assistant.
    /// Loading fails if it does not fit. By default the head is among the model's own weights or is named after the model,
    /// and is skipped with a warning if it does not fit.
    pub fn draft_head(mut self, source: impl AsRef<Path>) -> Self {
        self.files.draft_head.choice = HeadChoice::Named(source.as_ref().into());
        self
    }

    /// Neither looks for, downloads nor loads a draft head.
    pub fn no_draft_head(mut self) -> Self {
        self.files.draft_head.choice = HeadChoice::Off;
        self
    }

    /// The bytes that several models share. They stand for the memory at hand in the choice of what stays on disk.
    #[doc(hidden)]
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Leaves any experts on disk, with a cache of so many bytes, whatever the memory.
    #[doc(hidden)]
    pub fn expert_cache(self, bytes: u64) -> Self {
        Self { expert_cache: Some(bytes), ..self }
    }

    /// Is called, on the caller's thread, as files are downloaded or quantised.
    pub fn on_progress(mut self, progress: impl FnMut(Progress<'_>) + 'a) -> Self {
        self.files.progress = Box::new(progress);
        self
    }

    /// Gives up with [`Error::Cancelled`] once `flag` is set, from any thread. A download resumes
    /// the next time. A connection that has gone silent is first left to time out.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.files.cancel = Cancel(flag);
        self
    }

    /// Downloads and quantises the model if it must, and loads it.
    ///
    /// A model on the hub is judged by its headers, and is not downloaded if it cannot run. Weights that
    /// exceed the memory at hand are refused with [`Error::Device`]. A size in `REPRISE_MAX_WEIGHTS`, like `64G`, replaces that limit.
    /// On the CPU, routed experts that exceed it stay on disk, and are read as they are needed.
    pub fn load(self) -> Result<Model> {
        let threads = self.thread_count()?;
        let from_environment = std::env::var_os("REPRISE_ISA").filter(|name| !name.is_empty());
        let isa = self.isa.clone().or(from_environment.map(|name| name.to_string_lossy().into()));
        if let Device::Gpu(index) = self.device.map_or_else(Device::from_environment, Ok)? {
            // The variable may be meant for other models, but not be wrong.
            isa.as_deref().map(Isa::named).transpose().map_err(Error::backend)?;
            Error::check("isa", isa.unwrap_or_default(), self.isa.is_none(), "left out on a GPU")?;
            return self.load_onto_gpu(index, threads);
        }
        let cpu = Cpu::checked(isa.as_deref(), threads).map_err(Error::backend)?;
        self.load_onto(cpu, Purpose::Load)
    }

    /// Downloads and quantises the model if it must, and gives its folder or file. It loads
    /// nothing, so the model need not fit in memory. Its vision encoder, its draft head and its adapters are downloaded too.
    pub fn fetch(mut self) -> Result<PathBuf> {
        self.adapters.check_names()?;
        (self.files.wants_encoder, self.files.draft_head.is_wanted) = (Some(true), true);
        let path = self.files.model(Purpose::Keep, self.thread_count()?)?;
        let checkpoint = self.adapters.open_base(&path, &self.files.name)?;
        self.adapters.fit(&checkpoint, &mut self.files)?;
        Ok(path)
    }

    /// Writes the model, whose name must have a suffix like `:Q4_K_M`, as the GGUF file `path`,
    /// and keeps no other copy. A file that is there is replaced once the new one is whole, unless
    /// it is one of the model's own.
    ///
    /// The vision encoder of a model that sees is written beside it, with `mmproj-for-` before the name. A file of that
    /// name must be one that was written with the model that is replaced. It is replaced too, or removed.
    ///
    /// ```no_run
    /// reprise::Model::loader("HuggingFaceTB/SmolLM2-360M-Instruct:Q4_K_M").save("smol.gguf")?;
    /// # Ok::<(), reprise::Error>(())
    /// ```
    pub fn save(mut self, path: impl AsRef<Path>) -> Result<()> {
        self.adapters
            .check(false, "left out when a model is saved, since adapters are never merged")?;
        self.files.draft_head.choice = HeadChoice::Off;
        self.files.save(path.as_ref(), self.thread_count()?)
    }

    /// Loads the tokenizer alone, which needs no weights where they are in files of their own.
    pub fn load_tokenizer(mut self) -> Result<Tokenizer> {
        let assets = TextAssets::open(&self.files.text()?).map_err(Error::model)?;
        self.tokenizer(assets, None)
    }

    fn thread_count(&self) -> Result<usize> {
        let threads = self.threads.unwrap_or_else(reprise_cpu::default_threads);
        Error::check("threads", threads, (1..=MAX_THREADS).contains(&threads), "from 1 to 1024")?;
        Ok(threads)
    }

    fn tokenizer(&mut self, assets: TextAssets, vocab_size: Option<usize>) -> Result<Tokenizer> {
        let mut tokenizer = Tokenizer::new(assets, vocab_size)?;
        if let Some(source) = self.chat_template.take() {
            tokenizer.set_chat_template(source)?;
        }
        Ok(tokenizer)
    }

    /// Only with [`Purpose::Load`] must the weights fit in the host's memory.
    pub(crate) fn load_onto(
        mut self,
        mut backend: impl Backend + 'static,
        purpose: Purpose,
    ) -> Result<Model> {
        self.adapters.check_names()?;
        self.files.can_stream = backend.streams_experts();
        let path = self.files.model(purpose, self.thread_count()?)?;
        let checkpoint = self.adapters.open_base(&path, &self.files.name)?;
        let has_use_for_kv = checkpoint.config.encoder.is_none() || self.kv == KvType::default();
        Error::check(
            "kv",
            self.kv.name(),
            has_use_for_kv,
            "left out for an encoder, which keeps no K and V",
        )?;
        let adapters = self.adapters.fit(&checkpoint, &mut self.files)?;
        let mut residency = self.residency(&checkpoint, adapters.stored_bytes(), purpose)?;
        if fit::is_unlimited(&backend) && self.memory_budget.is_none() {
            (residency.spare, residency.for_contexts) = (u64::MAX, u64::MAX);
        }
        residency.expert_cache.inspect(|&bytes| backend.stream_experts(bytes as usize));
        let draft_head = match self.files.draft_head.search(&path, &checkpoint, residency)? {
            Search::Fits(head) => Some(head),
            Search::PassedOver(problem) if purpose == Purpose::Load || backend.has_own_memory() => {
                tracing::warn!("{} runs without its draft head: {problem}", self.files.name);
                None
            }
            Search::PassedOver(_) | Search::Nothing => None,
        };
        // The tokenizer goes first, so that the weights take the place of its temporary memory.
        let tokenizer =
            self.tokenizer(checkpoint.text.clone(), Some(checkpoint.config.vocab_size))?;
        let model = LanguageModel {
            path: &path,
            checkpoint: &checkpoint,
            tokenizer: &tokenizer,
            problem: self.files.encoder_problem.as_deref(),
        };
        let sight = Sight::open(&model, &self.files.encoder, self.image_tokens)?;
        Body::admit(&checkpoint, &backend, self.kv).map_err(Error::network)?;
        let cancel = &self.files.cancel;
        let mut loading = Cancellable { inner: &mut backend, cancel };
        let body = Body::load(&checkpoint, &mut loading, self.kv);
        cancel.check()?;
        let mut body = body.map_err(Error::network)?;
        let pooler = Pooler::load(&checkpoint).map_err(Error::network)?;
        if let (Body::Decoder(network), Ok(sight)) = (&mut body, &sight) {
            network.plan_for_spans(sight.longest_span());
        }
        let adapters = adapters.load(&body, &mut backend, cancel)?;
        // A draft head changes no number, so it is no part of what saved state is known by.
        let without_head = draft_head.as_ref().map(|_| backend.fingerprint());
        if let Some(head) = &draft_head {
            let loaded =
                head.load(&checkpoint, &mut body, &mut Cancellable { inner: &mut backend, cancel });
            cancel.check().and(loaded)?;
        }
        backend.complete().map_err(Error::backend)?;
        let backend: Arc<dyn Backend> = Arc::new(backend);
        body.try_out(&backend, checkpoint.config.vocab_size, adapters.digests.len())
            .map_err(Error::network)?;
        let loading = Loading {
            path,
            kv: self.kv,
            weights: without_head.unwrap_or_else(|| backend.fingerprint()),
            resident_bytes: residency.bytes + draft_head.as_ref().map_or(0, |head| head.bytes),
            expert_cache_bytes: residency.expert_cache,
            draft_head: draft_head.map(|head| head.path),
        };
        let parts = Parts { body, pooler, adapters, sight };
        Ok(Model::new(loading, &checkpoint, tokenizer, parts, backend))
    }

    /// Decides what stays on disk, and refuses a model of which the rest does not fit.
    fn residency(
        &self,
        checkpoint: &Checkpoint,
        adapter_bytes: usize,
        purpose: Purpose,
    ) -> Result<Residency> {
        let Files { name, can_stream, .. } = &self.files;
        let residency = match self.expert_cache.filter(|_| *can_stream) {
            Some(bytes) => Residency::streaming(checkpoint, bytes),
            None => Residency::plan(checkpoint, adapter_bytes, *can_stream, self.memory_budget)?,
        };
        if purpose == Purpose::Load {
            WeightSize::of(checkpoint, residency.expert_cache.is_some())
                .with_adapters(adapter_bytes)
                .check(name, None)?;
            if let Some(cached) = residency.expert_cache {
                let all: usize =
                    checkpoint.tensors().filter(|it| it.is_expert()).map(|it| it.byte_len()).sum();
                let [all, cached] = [all as f64, cached as f64].map(Size);
                tracing::warn!(
                    "{name} does not fit in memory, so its {all} of experts stream from disk through a cache of {cached}; \
                     answers are the same, but slower"
                );
            }
        }
        Ok(residency)
    }
}
