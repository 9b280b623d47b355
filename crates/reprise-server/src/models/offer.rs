//! What the server is told about a model: its names, and how to describe and load it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use reprise::{Chat, Engine, GenerateOptions, Message, Model, ModelInfo, Progress};

use crate::token_names::TokenNames;

/// Why a model cannot be described, loaded, fetched or removed.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Models that come and go. Its methods may block.
pub trait Library: Send + Sync {
    /// The models as they are now. One whose files have not changed is the same `Arc` each time.
    fn offers(&self) -> Vec<Arc<Offer>>;

    /// Downloads a model. `name` is a client's, and must not be read as a path.
    fn pull(
        &self,
        name: &str,
        cancel: Arc<AtomicBool>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<(), Cause>;

    /// Removes the files of one of its offers.
    fn delete(&self, offer: &Offer) -> Result<(), Cause>;
}

/// One model's files and settings.
pub trait Source: Send + Sync {
    /// Whether its library should be looked at again. This must be quick.
    fn has_changed(&self) -> bool {
        false
    }

    /// Finds all that can be known without reading the weights. It refuses a model that exceeds the budget.
    fn describe(&self) -> Result<Description, Cause>;

    /// Loads the model. It gives up once `cancel` is set.
    fn load(&self, cancel: Arc<AtomicBool>) -> Result<Loaded, Cause>;
}

/// A model that requests may name.
pub struct Offer {
    /// What it is listed as.
    pub name: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// Each of its adapters is listed as a model too.
    pub adapters: Vec<String>,
    /// How long it stays in memory while it is idle.
    pub keep_alive: Duration,
    /// When its files were written, if that is known without its description.
    pub modified: Option<SystemTime>,
    /// A SHA-256 that changes with its files, if one is known.
    pub digest: Option<String>,
    /// False for a model that cannot run, and is only there so that a request learns why.
    pub is_listed: bool,
    pub(super) source: Box<dyn Source>,
    description: OnceLock<Arc<Description>>,
}

impl Offer {
    /// A model with one name, which stays in memory once it is loaded.
    pub fn new(name: String, source: impl Source + 'static) -> Self {
        Self {
            name,
            aliases: Vec::new(),
            adapters: Vec::new(),
            keep_alive: Duration::MAX,
            modified: None,
            digest: None,
            is_listed: true,
            source: Box::new(source),
            description: OnceLock::new(),
        }
    }

    /// When its files were written.
    pub(crate) fn date(&self) -> Timestamp {
        let modified = self.modified.or_else(|| self.description.get()?.modified);
        modified.and_then(|time| time.try_into().ok()).unwrap_or_default()
    }

    pub(super) fn known_description(&self) -> Option<Arc<Description>> {
        self.description.get().cloned()
    }

    /// Keeps its description, so that its files are not read for that again.
    pub fn remember(&self, description: Description) -> Arc<Description> {
        Arc::clone(self.description.get_or_init(|| Arc::new(description)))
    }
}

/// What holds where a request says nothing.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    /// Sampling, and when to stop.
    pub generation: GenerateOptions,
    /// The most tokens in an answer, whatever a request asks for.
    pub cap: Option<usize>,
    /// The system message of a chat that has none.
    pub system: Option<String>,
}

/// A model in memory.
#[derive(Clone)]
pub struct Loaded {
    pub(crate) engine: Arc<Engine>,
    pub(crate) defaults: Defaults,
    pub(crate) bytes: u64,
    token_names: OnceLock<Arc<TokenNames>>,
}

impl Loaded {
    /// A model that comes to take so many `bytes` at most. Without a budget, its weights and its cache count.
    pub fn new(engine: Arc<Engine>, defaults: Defaults, bytes: Option<u64>) -> Self {
        let weights = engine.model().info().resident_bytes;
        let bytes = bytes.unwrap_or(weights + engine.stats().cache_size);
        Self { engine, defaults, bytes, token_names: OnceLock::new() }
    }

    pub(crate) fn token_names(&self) -> Arc<TokenNames> {
        let new = || Arc::new(TokenNames::new(self.engine.model().tokenizer()));
        Arc::clone(self.token_names.get_or_init(new))
    }

    pub(super) fn description(&self) -> Description {
        Description::new(
            self.engine.model(),
            self.engine.limit(),
            self.bytes,
            self.defaults.clone(),
        )
    }
}

/// For a model that its caller keeps in memory.
impl Source for Loaded {
    fn describe(&self) -> Result<Description, Cause> {
        Ok(self.description())
    }

    fn load(&self, _: Arc<AtomicBool>) -> Result<Loaded, Cause> {
        Ok(self.clone())
    }
}

/// What clients can learn about a model, whether or not it is in memory.
pub struct Description {
    /// The most memory that it comes to take.
    pub bytes: u64,
    pub(crate) info: ModelInfo,
    pub(crate) context: usize,
    pub(crate) defaults: Defaults,
    /// Its chat template, if it chats.
    pub(crate) template: Option<String>,
    pub(crate) reasons: bool,
    pub(crate) infills: bool,
    pub(crate) licence: String,
    modified: Option<SystemTime>,
}

impl Description {
    /// Describes a model that would run with this `context` limit, in so many `bytes`.
    pub fn new(model: &Model, context: usize, bytes: u64, mut defaults: Defaults) -> Self {
        let (info, tokenizer) = (model.info().clone(), model.tokenizer());
        let continues = info.generates && info.embedding_size.is_none();
        // A template may be there only to say why the model cannot chat.
        let chats = || tokenizer.render_chat(&Chat::new([Message::user("?")])).is_ok();
        let template =
            tokenizer.chat_template(false).filter(|_| continues && chats()).map(str::to_owned);
        let reasons = template.is_some() && model.reasons();
        let infills = continues && tokenizer.has_infill();
        let modelfile = tokenizer.modelfile();
        let licence = modelfile.map_or(String::new(), |modelfile| modelfile.licenses.join("\n"));
        defaults.system = defaults.system.or_else(|| modelfile?.system.clone());
        let modified = info.path.metadata().and_then(|metadata| metadata.modified()).ok();
        Self { bytes, info, context, defaults, template, reasons, infills, licence, modified }
    }

    /// Whether its chats may have pictures.
    pub(crate) fn sees(&self) -> bool {
        self.template.is_some() && self.info.vision_encoder.is_some()
    }

    /// What the model is mainly for.
    pub fn task(&self) -> &'static str {
        match &self.info {
            info if info.embedding_size.is_some() => "embed",
            info if info.reranks => "rerank",
            _ if self.template.is_some() => "chat",
            _ => "complete",
        }
    }
}
