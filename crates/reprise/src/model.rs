//! A loaded model.

mod adapters;
mod fingerprint;
mod task;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use reprise_backend::{Backend, ExpertCounts, KvType, PAGE_TOKENS};
use reprise_formats::{Checkpoint, Task};
use reprise_models::{Body, Encoder, Network, Pooler};
use xxhash_rust::xxh3::Xxh3;

pub(crate) use self::adapters::Adapters;
use self::fingerprint::fingerprint;
pub(crate) use self::fingerprint::{FingerprintParts, vision_fingerprint};
use crate::cache::Geometry;
use crate::chat::{Demands, Dialect};
use crate::grammar::{Compiler, Constraint};
use crate::vision::{self, Sight};
use crate::{
    Chat, Context, ContextOptions, Error, GenerateOptions, Grammar, Loader, Message, Result,
    Sampling, Tokenizer,
};

/// Weights, a tokenizer and a pool of threads. Clones share them, and so do all contexts and engines.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    backend: Arc<dyn Backend>,
    body: Body,
    adapters: Adapters,
    /// Or why it cannot read pictures.
    sight: Result<Sight, String>,
    pooler: Option<Pooler>,
    /// Why a decoder has no pooler although its files describe one.
    pooler_problem: Option<String>,
    tokenizer: Arc<Tokenizer>,
    /// Made on first use, since it reads the whole vocabulary.
    grammars: OnceLock<Result<Compiler, String>>,
    /// Of the templates for chats without and with tools.
    dialects: [OnceLock<Dialect>; 2],
    demands: [OnceLock<Demands>; 2],
    sampling: Sampling,
    info: ModelInfo,
    fingerprint: u128,
    /// What the fingerprint is made of: a hash of the family and its settings, the back end's own, and the type of K and V.
    architecture: u128,
    weights: u128,
    kv: KvType,
    vocabulary_digest: OnceLock<u128>,
    delimiters: Vec<u32>,
}

/// What a model computes with.
pub(crate) struct Parts {
    pub body: Body,
    pub pooler: Option<Pooler>,
    pub adapters: Adapters,
    pub sight: Result<Sight, String>,
}

/// How a model was loaded.
pub(crate) struct Loading {
    pub path: PathBuf,
    pub kv: KvType,
    /// The back end's fingerprint of the weights that decide the numbers.
    pub weights: u128,
    pub resident_bytes: u64,
    pub expert_cache_bytes: Option<u64>,
    pub draft_head: Option<PathBuf>,
}

impl Model {
    /// Loads a hub id (`owner/repo`) or URL, a folder or a `.gguf` file.
    ///
    /// A suffix, as in `owner/repo:Q4_K_M`, picks that GGUF file of a repository. Without such a file,
    /// `:Q8_0`, `:Q6_K`, `:Q5_K_M`, `:Q4_K_M` and `:Q4_0` quantise the model once, into `REPRISE_HOME`.
    pub fn load(model: impl AsRef<Path>) -> Result<Self> {
        Self::loader(model).load()
    }

    /// The same, with options.
    pub fn loader<'a>(model: impl AsRef<Path>) -> Loader<'a> {
        Loader::new(model.as_ref())
    }

    pub(crate) fn new(
        loading: Loading,
        checkpoint: &Checkpoint,
        tokenizer: Tokenizer,
        Parts { body, pooler, adapters, sight }: Parts,
        backend: Arc<dyn Backend>,
    ) -> Self {
        let needs_snapshots =
            !body.plan().is_encoder && Geometry::new(body.plan()).needs_snapshots();
        Self(Arc::new(Loaded {
            fingerprint: fingerprint(
                checkpoint.family.name,
                &checkpoint.config,
                loading.kv,
                loading.weights,
            ),
            architecture: fingerprint(checkpoint.family.name, &checkpoint.config, KvType::F16, 0),
            weights: loading.weights,
            kv: loading.kv,
            info: ModelInfo {
                vision_encoder: sight.as_ref().ok().map(|sight| sight.files.path.clone()),
                ..ModelInfo::new(loading, checkpoint, &body, pooler.as_ref(), &adapters, &*backend)
            },
            sampling: Sampling::for_model(&checkpoint.sampling),
            delimiters: if needs_snapshots { delimiters(&tokenizer) } else { Vec::new() },
            backend,
            body,
            adapters,
            sight,
            pooler,
            pooler_problem: checkpoint.pooler_problem.clone(),
            tokenizer: Arc::new(tokenizer),
            grammars: OnceLock::new(),
            dialects: Default::default(),
            demands: Default::default(),
            vocabulary_digest: OnceLock::new(),
        }))
    }

    /// A new, empty context with the default options.
    pub fn context(&self) -> Result<Context> {
        Context::new(self, &ContextOptions::default())
    }

    /// The model's tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The sampling settings that the model's files recommend.
    pub fn sampling(&self) -> Sampling {
        self.0.sampling.clone()
    }

    /// The same, with the stop strings and the limit on tokens that a model from Ollama's store may have.
    pub fn options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::new(self.sampling());
        if let Some(modelfile) = self.tokenizer().modelfile() {
            (options.stop, options.max_tokens) = (modelfile.stop.clone(), modelfile.max_tokens);
        }
        options
    }

    /// Whether its chat template shows that it reasons.
    #[doc(hidden)]
    pub fn reasons(&self) -> bool {
        self.dialect(false).reasons
    }

    /// Its sizes and number types.
    pub fn info(&self) -> &ModelInfo {
        &self.0.info
    }

    /// Measures how many bytes a second the model's threads can read from memory. Takes 1 GiB for a second.
    pub fn measure_bandwidth(&self) -> Result<f64> {
        self.0.backend.measure_bandwidth().map_err(Error::backend)
    }

    /// On a GPU, the kernels that have been dispatched for it so far.
    #[doc(hidden)]
    pub fn dispatches(&self) -> Option<u64> {
        self.0.backend.dispatches()
    }

    /// If its experts stream from disk, the share of those needed so far that were in memory.
    #[doc(hidden)]
    pub fn expert_hit_rate(&self) -> Option<f64> {
        let ExpertCounts { hits, misses, .. } = self.0.backend.expert_counts()?;
        Some(hits as f64 / (hits + misses).max(1) as f64)
    }

    /// The start of a stream in `grammar`.
    pub(crate) fn constraint(&self, grammar: &Grammar, scope: u64) -> Result<Constraint> {
        self.compiler()?.start(grammar, scope)
    }

    /// Compiles a grammar without keeping it.
    pub(crate) fn check_grammar(&self, grammar: &Grammar) -> Result<()> {
        self.compiler()?.check(grammar)
    }

    fn compiler(&self) -> Result<&Compiler> {
        let compiler = self.0.grammars.get_or_init(|| Compiler::new(&self.0.tokenizer));
        compiler.as_ref().map_err(|cause| Error::Grammar(cause.clone()))
    }

    pub(crate) fn dialect(&self, has_tools: bool) -> &Dialect {
        self.0.dialects[usize::from(has_tools)]
            .get_or_init(|| Dialect::probe(self.tokenizer(), has_tools))
    }

    pub(crate) fn demands(&self, has_tools: bool) -> &Demands {
        let is_generic = self.dialect(has_tools).format.is_generic();
        self.0.demands[usize::from(has_tools)]
            .get_or_init(|| Demands::probe(self.tokenizer(), has_tools, is_generic))
    }

    pub(crate) fn backend(&self) -> Arc<dyn Backend> {
        Arc::clone(&self.0.backend)
    }

    /// Why it reads no pictures, if it does not. The text continues "this model".
    #[doc(hidden)]
    pub fn why_blind(&self) -> Option<&str> {
        self.sight().err()
    }

    /// What it reads pictures with. The error continues "this model".
    pub(crate) fn sight(&self) -> Result<&Sight, &str> {
        self.0.sight.as_ref().map_err(String::as_str)
    }

    /// Only for a model that has sight, as that of every tile has.
    pub(crate) fn vision_encoder(&self) -> Result<Arc<vision::Encoder>> {
        self.sight().expect("only a model that sees is given pictures").encoder(&*self.0.backend)
    }

    pub(crate) fn is_encoder(&self) -> bool {
        matches!(self.0.body, Body::Encoder(_))
    }

    /// Only for a decoder, as the model of every `Runtime` is.
    pub(crate) fn network(&self) -> &Network {
        let Body::Decoder(network) = &self.0.body else {
            unreachable!("an encoder gets no runtime")
        };
        network
    }

    /// Only for an encoder.
    pub(crate) fn encoder(&self) -> &Encoder {
        let Body::Encoder(encoder) = &self.0.body else { unreachable!("a decoder gets a runtime") };
        encoder
    }

    /// The special tokens that the template puts between messages, if the model needs snapshots there.
    pub(crate) fn delimiters(&self) -> &[u32] {
        &self.0.delimiters
    }

    /// Two models with the same fingerprint compute the same numbers, so each can use the other's saved state.
    pub(crate) fn fingerprint(&self) -> u128 {
        self.0.fingerprint
    }

    /// Identifies what the token ids mean.
    pub(crate) fn vocabulary_digest(&self) -> u128 {
        *self.0.vocabulary_digest.get_or_init(|| {
            let mut digest = Xxh3::new();
            for token in 0..self.info().vocab_size as u32 {
                // Models of one family pad their vocabularies differently.
                let bytes = self.tokenizer().token_bytes(token);
                if !bytes.is_empty() {
                    digest.update(&token.to_le_bytes());
                    digest.update(bytes);
                }
            }
            digest.digest128()
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.info().path).finish()
    }
}

fn delimiters(tokenizer: &Tokenizer) -> Vec<u32> {
    let mut delimiters =
        tokenizer.encode_chat(&Chat::new([Message::user("?")])).unwrap_or_default();
    delimiters.retain(|&token| tokenizer.is_special(token));
    delimiters.extend(tokenizer.end_tokens());
    delimiters.sort_unstable();
    delimiters.dedup();
    delimiters
}

/// Facts about a loaded model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its folder or file on this machine.
    pub path: PathBuf,
    /// `GGUF` or `safetensors`.
    pub format: &'static str,
    /// Its family, such as `llama`.
    pub architecture: String,
    /// Whether it continues texts and chats.
    pub generates: bool,
    /// The values in its embeddings, if it gives any.
    pub embedding_size: Option<usize>,
    /// Whether it scores documents for a query.
    pub reranks: bool,
    /// If it reads pictures, the folder or mmproj file with its vision encoder. No figure here counts that, which is
    /// loaded when the first picture comes.
    pub vision_encoder: Option<PathBuf>,
    /// Values in its tensors.
    pub parameters: u64,
    /// Bytes of tensors in each number type.
    pub tensor_bytes: BTreeMap<&'static str, u64>,
    /// The most bytes that its weights take in memory. That counts its draft head, and leaves out what stays on disk.
    pub resident_bytes: u64,
    /// If its experts stream from disk, the part of those bytes that caches them.
    pub expert_cache_bytes: Option<u64>,
    /// If a draft head is loaded, the folder or file that it came from.
    pub draft_head: Option<PathBuf>,
    /// The names of its LoRA adapters, in the order in which [`Loader::adapter`] was given them.
    pub adapters: Vec<String>,
    /// The most bytes that all their weights take in memory. No other figure here counts them.
    pub adapter_bytes: u64,
    /// Bytes of weights that are read for each generated token.
    pub decode_bytes: u64,
    /// Bytes of K and V for each token of context, in the layers that see all positions.
    pub cache_bytes_per_token: usize,
    /// The most bytes of a sequence's other state: the layers with a window, and the recurrent ones.
    pub snapshot_bytes: usize,
    /// Logits in a row.
    pub vocab_size: usize,
    /// The longest context that it was made for.
    pub max_context: usize,
    /// Transformer layers.
    pub layers: usize,
    /// Width of the residual stream.
    pub hidden_size: usize,
    /// Query heads. Where layers differ, this and `kv_heads` are of those that see all positions.
    pub heads: usize,
    /// Heads of K and V.
    pub kv_heads: usize,
    /// What it runs on, for people to read.
    pub device: String,
}

impl ModelInfo {
    fn new(
        Loading { path, resident_bytes, expert_cache_bytes, draft_head, .. }: Loading,
        checkpoint: &Checkpoint,
        body: &Body,
        pooler: Option<&Pooler>,
        adapters: &Adapters,
        backend: &dyn Backend,
    ) -> Self {
        let (config, plan) = (&checkpoint.config, body.plan());
        // An encoder keeps no pages, and generates no token.
        let (page_bytes, decode_bytes) = match body {
            Body::Decoder(network) => (plan.page_bytes(), network.decode_bytes()),
            Body::Encoder(_) => (0, 0),
        };
        let pooler_for = |task| pooler.filter(|pooler| pooler.settings.task == task);
        let geometry = Geometry::new(plan);
        let window_pages: usize =
            geometry.windows.iter().flatten().map(|window| window.div_ceil(PAGE_TOKENS) + 1).sum();
        let (mut parameters, mut tensor_bytes) = (0, BTreeMap::new());
        for tensor in checkpoint.tensors() {
            parameters += (tensor.rows() * tensor.cols()) as u64;
            *tensor_bytes.entry(tensor.dtype().name()).or_default() += tensor.byte_len() as u64;
        }
        Self {
            path,
            format: checkpoint.format(),
            architecture: checkpoint.family.name.into(),
            generates: pooler.is_none_or(|pooler| pooler.settings.generates),
            embedding_size: pooler_for(Task::Embed).map(Pooler::width),
            reranks: pooler_for(Task::Rerank).is_some(),
            vision_encoder: None,
            parameters,
            tensor_bytes,
            resident_bytes,
            expert_cache_bytes,
            draft_head,
            adapters: adapters.names.iter().map(|(name, _)| name.clone()).collect(),
            adapter_bytes: adapters.bytes,
            decode_bytes,
            cache_bytes_per_token: geometry.full_groups * page_bytes / PAGE_TOKENS,
            snapshot_bytes: (geometry.state_pages + window_pages) * page_bytes,
            vocab_size: config.vocab_size,
            max_context: config.max_context,
            layers: config.layers.len(),
            hidden_size: config.hidden_size,
            heads: plan.groups[0].heads,
            kv_heads: plan.groups[0].kv_heads,
            device: backend.describe(),
        }
    }
}
