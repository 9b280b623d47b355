//! Internal to reprise: model families, as operations on any back end.

mod blocks;
mod llama;
mod loader;

use reprise_backend::{Backend, Batch, Buffer, Executor, Height, KvType, Linear, Plan};
use reprise_formats::Checkpoint;

use crate::loader::Loader;

type Load = fn(&mut Loader<'_>) -> Result<Box<dyn Family>, Error>;

/// Every family, by its normalised architecture name.
const FAMILIES: &[(&str, Load)] = &[("llama", llama::load)];

/// Why a checkpoint cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No family has this name.
    #[error(
        "the architecture {0:?} is not supported; choose a model of one of these families: {known}",
        known = FAMILIES.iter().map(|family| family.0).collect::<Vec<_>>().join(", ")
    )]
    Architecture(String),
    /// A tensor is missing or unreadable.
    #[error(transparent)]
    File(#[from] reprise_formats::Error),
    /// The back end cannot take the weights.
    #[error(transparent)]
    Backend(#[from] reprise_backend::Error),
}

/// The part of a model that differs between families: from tokens to final hidden vectors.
trait Family: Send + Sync {
    /// Stores every row's state, and returns the buffer with the output rows' final hidden vectors.
    fn forward(&self, ops: &mut dyn Executor, batch: &Batch) -> Buffer;
}

/// A model whose weights are on a back end.
pub struct Network {
    family: Box<dyn Family>,
    plan: Plan,
    head: Linear,
    head_input: Buffer,
    logits: Buffer,
    decode_bytes: u64,
}

impl Network {
    /// Loads the checkpoint's weights onto `backend`.
    pub fn load(
        checkpoint: &Checkpoint,
        backend: &mut dyn Backend,
        kv: KvType,
    ) -> Result<Self, Error> {
        let mut loader = Loader::new(checkpoint, backend);
        let family = family(checkpoint)?(&mut loader)?;
        let head = loader.head()?;
        let Loader { mut plan, config, decode_bytes, .. } = loader;
        plan.kv = kv;
        let head_input = plan.buffer(Height::Logits, config.hidden_size);
        let logits = plan.buffer(Height::Logits, config.vocab_size);
        Ok(Self { family, plan, head, head_input, logits, decode_bytes })
    }

    /// What an executor must hold.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Bytes of the matrices that are read for each token.
    pub fn decode_bytes(&self) -> u64 {
        self.decode_bytes
    }

    /// Stores every row's state, and returns the buffer with the output rows' final hidden vectors.
    pub fn forward(&self, ops: &mut dyn Executor, batch: &Batch) -> Buffer {
        self.family.forward(ops, batch)
    }

    /// Returns the buffer with the logits of up to [`reprise_backend::LOGIT_ROWS`] hidden vectors.
    pub fn logits(&self, ops: &mut dyn Executor, hidden: &[f32]) -> Buffer {
        ops.write(self.head_input, hidden);
        ops.linear(self.head_input, &[(self.head, self.logits)]);
        self.logits
    }
}

fn family(checkpoint: &Checkpoint) -> Result<Load, Error> {
    let name = &checkpoint.config.architecture;
    let found = FAMILIES.iter().find(|family| family.0 == name);
    found.map(|family| family.1).ok_or_else(|| Error::Architecture(name.clone()))
}
