//! A vision encoder: patches, layers in which each sees all the others, and a projector to the language model's width.
//!
//! The families differ only in their config and in the tensors that they have.

mod embedder;
mod encoding;
mod layer;
mod loader;
mod projector;

use reprise_backend::{Backend, Buffer, KvGroup, Plan, WeightStore};
use reprise_formats::{Vision, VisionConfig};

use self::embedder::Embedder;
pub use self::encoding::Encoding;
use self::layer::Layer;
use self::loader::Loader;
use self::projector::Projector;
use crate::Error;
use crate::checks::admit;
use crate::rope::Rope;

/// A vision encoder whose weights are on a back end.
pub struct VisionEncoder {
    config: VisionConfig,
    embedder: Embedder,
    rope: Option<Rope>,
    layers: Vec<Layer>,
    /// One for each level of the embeddings, with the number of layers that it follows.
    projectors: Vec<(usize, Projector)>,
    /// The residual stream of a piece.
    x: Buffer,
    plan: Plan,
    host_digest: u128,
}

impl VisionEncoder {
    /// Loads the encoder's weights onto `backend`.
    pub fn load(vision: &Vision, backend: &mut dyn Backend) -> Result<Self, Error> {
        admit(backend, |store| Ok(Self::load_onto(vision, store)?.plan))?;
        Self::load_onto(vision, backend)
    }

    fn load_onto(vision: &Vision, backend: &mut dyn WeightStore) -> Result<Self, Error> {
        let (config, mut loader) = (&vision.config, Loader::new(vision, backend));
        if config.layers > 0 {
            // A piece stores the next layer's K and V while other pieces still need this one's.
            let (heads, head_dim) = (config.heads, config.head_dim());
            loader.plan.group(KvGroup {
                layers: 2,
                heads,
                kv_heads: heads,
                head_dim,
                window: None,
            });
        }
        let rope = config.frequencies().map(|it| Rope::load(it, loader.backend, &mut loader.plan));
        let layers = (0..config.layers).map(|index| Layer::load(&mut loader, index, rope));
        let layers = layers.collect::<Result<_, _>>()?;
        let mut projectors = vec![(config.layers, Projector::load(&mut loader, "projector")?)];
        for &layer in &config.deepstack {
            projectors
                .push((layer + 1, Projector::load(&mut loader, &format!("deepstack.{layer}"))?));
        }
        Ok(Self {
            config: config.clone(),
            embedder: Embedder::load(&mut loader)?,
            rope,
            layers,
            projectors,
            x: loader.stream(),
            host_digest: loader.digest.digest128(),
            plan: loader.plan,
        })
    }

    /// Identifies the weights that are not on the back end, such as the tables of places.
    pub fn host_digest(&self) -> u128 {
        self.host_digest
    }
}
