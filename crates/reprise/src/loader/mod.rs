//! Loading a model.

mod cancel;
mod files;
mod progress;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reprise_backend::{Backend, KvType};
use reprise_cpu::Cpu;
use reprise_formats::{Checkpoint, TextAssets};
use reprise_models::Network;

use self::cancel::{Cancel, Cancellable};
use self::files::Files;
pub use self::progress::{Activity, Progress};
use crate::{Error, Model, Result, Tokenizer};

const MAX_THREADS: usize = 1024;

/// Options for loading a [`Model`].
#[must_use]
pub struct Loader<'a> {
    files: Files<'a>,
    threads: Option<usize>,
    isa: Option<String>,
    kv: KvType,
    chat_template: Option<String>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(model: &Path) -> Self {
        let files = Files::new(model);
        Self { files, threads: None, isa: None, kv: KvType::default(), chat_template: None }
    }

    /// Threads that compute. The default is one for each CPU that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The instruction set: `scalar`, `avx2`, `avxvnni`, `avx512` or `neon`. The default is `REPRISE_ISA`, or
    /// else the fastest.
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

    /// Downloads the model if it must, and loads it.
    pub fn load(mut self) -> Result<Model> {
        let threads = self.thread_count()?;
        let from_environment = std::env::var_os("REPRISE_ISA").filter(|name| !name.is_empty());
        let isa = self.isa.take().or(from_environment.map(|name| name.to_string_lossy().into()));
        let cpu = Cpu::checked(isa.as_deref(), threads).map_err(Error::backend)?;
        self.load_onto(cpu)
    }

    /// Loads the tokenizer alone, which needs no weights where they are in files of their own.
    pub fn load_tokenizer(mut self) -> Result<Tokenizer> {
        let assets = TextAssets::open(&self.files.text()?).map_err(Error::model)?;
        self.tokenizer(assets, None)
    }

    fn thread_count(&self) -> Result<usize> {
        let all = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or_else(all);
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

    fn load_onto(mut self, backend: impl Backend + 'static) -> Result<Model> {
        let path = self.files.model()?;
        let checkpoint = Checkpoint::open(&path).map_err(Error::model)?;
        // The tokenizer goes first, so that the weights take the place of its temporary memory.
        let tokenizer =
            self.tokenizer(checkpoint.text.clone(), Some(checkpoint.config.vocab_size))?;
        let cancel = &self.files.cancel;
        let mut loading = Cancellable { inner: Arc::new(backend), cancel };
        let network = Network::load(&checkpoint, &mut loading, self.kv);
        cancel.check()?;
        let network = network.map_err(|error| match error {
            reprise_models::Error::Backend(error) => Error::backend(error),
            other => Error::model(other),
        })?;
        Ok(Model::new(path, &checkpoint, tokenizer, network, loading.inner, self.kv))
    }
}
