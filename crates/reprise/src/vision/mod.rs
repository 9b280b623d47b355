//! A model's sight: which encoder it has, and that encoder once a picture has needed it.
//!
//! A picture is cut into *tiles*, which are encoded apart. In a prompt, a tile's tokens lie in one or more *spans*.

mod tile;

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use reprise_backend::{Backend, Embeddings};
use reprise_formats::{BothWays, Checkpoint, Vision, VisionConfig};
use reprise_models::{Encoding, VisionEncoder};

use self::tile::Catalogue;
pub use self::tile::{FIRST_KEY, Tile};
use crate::error::DeviceError;
use crate::memory::{self, Size};
use crate::model::vision_fingerprint;
use crate::{Error, Result, Tokenizer};

/// The most tokens of a picture, unless the user says otherwise. Qwen's own limit is four times that, which on a CPU takes
/// the better part of an hour.
const USUAL_TOKENS: usize = 4096;

/// Where a model's encoder comes from.
#[derive(Default)]
pub enum Source {
    /// Its own weights, or an mmproj file beside them.
    #[default]
    Found,
    Named(std::path::PathBuf),
    Off,
}

/// What a model needs to read pictures.
pub struct Sight {
    pub files: Vision,
    /// The most tokens of a picture.
    pub cap: usize,
    /// The token that stands in a prompt for each of a picture's rows.
    pub placeholder: u32,
    encoder: Mutex<Option<Arc<Encoder>>>,
}

/// An encoder in memory.
pub struct Encoder {
    network: VisionEncoder,
    backend: Arc<dyn Backend>,
    pub catalogue: Catalogue,
}

/// The model that an encoder is looked for, as it is being loaded.
pub struct LanguageModel<'a> {
    pub path: &'a Path,
    pub checkpoint: &'a Checkpoint,
    pub tokenizer: &'a Tokenizer,
    /// Why no encoder will be found, if the loader knows.
    pub problem: Option<&'a str>,
}

impl Sight {
    /// Reads headers only. The inner error says why the model cannot see, which is no fault unless an encoder was named.
    pub fn open(
        model: &LanguageModel<'_>,
        source: &Source,
        cap: Option<usize>,
    ) -> Result<Result<Self, String>> {
        let found = match source {
            Source::Off => Err("was loaded without its vision encoder".into()),
            Source::Found => {
                Self::find(model, None).map_err(|own| model.problem.map_or(own, Into::into))
            }
            Source::Named(file) => Ok(Self::find(model, Some(file))
                .map_err(|problem| Error::Model(format!("the model {problem}").into()))?),
        };
        let Some(cap) = cap else { return Ok(found) };
        let mut sight = found.map_err(|problem| Error::Setting {
            name: "image_tokens",
            value: cap.to_string(),
            expected: format!("left out, since this model {problem}"),
        })?;
        let least = sight.config().least_tokens();
        Error::check(
            "image_tokens",
            cap,
            cap >= least,
            format_args!("{least} or more for this model"),
        )?;
        sight.files.config.raise_budget(cap);
        Ok(Ok(Self { cap, ..sight }))
    }

    fn find(model: &LanguageModel<'_>, mmproj: Option<&Path>) -> Result<Self, String> {
        let files = Vision::open(model.path, model.checkpoint, mmproj)
            .map_err(|cause| format!("cannot use its vision encoder: {cause}"))?;
        let files = files.ok_or_else(|| match model.checkpoint.format() {
            "GGUF" if let Some(file) = Vision::passed_over(model.path, model.checkpoint) => format!(
                "reads only text; {} was passed over for its name, so if that is its encoder, name it with --mmproj",
                file.display()
            ),
            "GGUF" => "reads only text; if it was made to see, put its mmproj file beside it, or name that with --mmproj; \
                       for a model from the hub, `reprise pull` of its name, and of its source if it was quantised, gets that file".into(),
            _ => "reads only text".into(),
        })?;
        // A GGUF file of Gemma 3 ends its vocabulary before the placeholder.
        let token = |spelling| match model.tokenizer.encode_fragment(spelling).as_deref() {
            Ok(&[token]) => Some(token),
            _ => None,
        };
        let placeholder =
            token(files.placeholder()).or_else(|| token(files.marker())).ok_or_else(|| {
                let (token, file) = (files.placeholder(), files.path.display());
                format!("has no token {token}, so {file} is another model's encoder; use its own")
            })?;
        Ok(Self { files, cap: USUAL_TOKENS, placeholder, encoder: Mutex::default() })
    }

    pub fn config(&self) -> &VisionConfig {
        &self.files.config
    }

    /// The most rows that must share a step.
    pub fn longest_span(&self) -> usize {
        match self.config().both_ways {
            BothWays::Never => 0,
            BothWays::InWindows | BothWays::Always => self.config().most_tile_tokens(),
        }
    }

    /// The most memory that the encoder takes, with a tile under way.
    pub fn bytes(&self) -> u64 {
        let tokens = self.config().most_tile_tokens().min(self.cap);
        self.files.bytes() + Encoding::bytes(self.config(), tokens)
    }

    /// Loads the encoder beside the weights of `backend`, the first time. Text never needs it.
    pub fn encoder(&self, backend: &dyn Backend) -> Result<Arc<Encoder>> {
        let mut loaded = self.encoder.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(encoder) = &*loaded {
            return Ok(Arc::clone(encoder));
        }
        let is_short = |&at_hand: &u64| at_hand < self.files.bytes() && !backend.has_own_memory();
        if let Some(at_hand) = memory::measured().filter(is_short) {
            let [needed, at_hand] = [self.files.bytes(), at_hand].map(|it| Size(it as f64));
            return Err(DeviceError::EncoderTooLarge { needed, at_hand }.into());
        }
        let mut backend = backend.sibling();
        let network = VisionEncoder::load(&self.files, &mut *backend);
        self.files.check_unchanged().map_err(Error::model)?;
        let network = network.map_err(Error::network)?;
        backend.complete().map_err(Error::backend)?;
        let fingerprint =
            vision_fingerprint(self.config(), [backend.fingerprint(), network.host_digest()]);
        let encoder =
            Encoder { network, backend: backend.into(), catalogue: Catalogue::new(fingerprint) };
        Ok(Arc::clone(loaded.insert(Arc::new(encoder))))
    }
}

impl Encoder {
    /// It takes over the memory of an `earlier` encoding, if that fits.
    pub fn begin(&self, tile: &Tile, earlier: Option<Encoding>) -> Result<Encoding> {
        if let Some(encoding) = earlier.and_then(|it| it.restarted(&self.network, tile.size)) {
            return Ok(encoding);
        }
        Encoding::new(&self.network, Arc::clone(&self.backend), tile.size).map_err(Error::network)
    }

    /// Computes one more piece, and after the last gives the embeddings.
    pub fn advance(&self, encoding: &mut Encoding, tile: &Tile) -> Result<Option<Embeddings>> {
        encoding.advance(&self.network, tile.pixels()).map_err(Error::network)
    }
}
