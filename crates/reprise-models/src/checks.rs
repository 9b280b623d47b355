//! Checks of a model before its weights are loaded, and a trial of the device's kernels after.

use std::sync::Arc;

use reprise_backend::random::Random;
use reprise_backend::{
    Adapter, Backend, Batch, Capacity, Chunk, Error as BackendError, KvType, LOGIT_ROWS, Matrix,
    PAGE_TOKENS, PageId, Plan, Steps, Vector, WeightStore,
};
use reprise_formats::{Checkpoint, DType, LowRank, Tensor};

use crate::{Body, Encoder, Error, Network};

/// The tokens in a trial, or for an encoder the texts.
const TRIAL_LEN: usize = 3;
/// They follow so many stretches of random K and V, which a device shares out among its threads.
const STRETCHES: usize = 17;
/// A stretch is one page, listed so many times.
const STRETCH_PAGES: usize = 8;

impl Body {
    /// Finds all that [`Body::load`] would refuse, and reads no matrix.
    pub fn check(checkpoint: &Checkpoint) -> Result<(), Error> {
        Self::load(checkpoint, &mut NullStore::new(LOGIT_ROWS), KvType::default()).map(drop)
    }

    /// Finds what `backend` could not run of it, and reads no matrix.
    pub fn admit(checkpoint: &Checkpoint, backend: &dyn Backend, kv: KvType) -> Result<(), Error> {
        admit(backend, |store| Ok(Self::load(checkpoint, store, kv)?.plan().clone()))
    }

    /// Lets the `backend` that has its weights choose kernels whose results do not depend on the batch, with
    /// or without any of so many `adapters`.
    pub fn try_out(
        &self,
        backend: &Arc<dyn Backend>,
        vocab_size: usize,
        adapters: usize,
    ) -> Result<(), Error> {
        let Some(checks) = backend.driver_checks() else { return Ok(()) };
        let tokens = std::array::from_fn(|index| (vocab_size / (index + 2)) as u32);
        Ok(checks.choose_shapes(&|steps| {
            let (backend, len) =
                (Arc::clone(backend), if steps == Steps::Together { TRIAL_LEN } else { 1 });
            let results = match self {
                Self::Decoder(network) => decode(network, backend, tokens, len, adapters),
                Self::Encoder(encoder) => encode(encoder, backend, tokens, len),
            };
            Ok(results?.into_iter().map(f32::to_bits).collect())
        })?)
    }
}

/// `load` gives the plan of the model that it loads.
pub(crate) fn admit(
    backend: &dyn Backend,
    load: impl FnOnce(&mut dyn WeightStore) -> Result<Plan, Error>,
) -> Result<(), Error> {
    let Some(checks) = backend.driver_checks() else { return Ok(()) };
    let mut store = NullStore::new(backend.logit_rows());
    let plan = load(&mut store)?;
    Ok(checks.admit(&plan, &store.dtypes)?)
}

/// The logits after each of the tokens, which run in steps of `step_len`: in the base model, and then with each adapter.
fn decode(
    network: &Network,
    backend: Arc<dyn Backend>,
    tokens: [u32; TRIAL_LEN],
    step_len: usize,
    adapters: usize,
) -> Result<Vec<f32>, BackendError> {
    let (plan, mut random) = (network.plan(), Random(1));
    let own = STRETCHES..STRETCHES + plan.groups.len();
    let state = Vec::from_iter((own.end..own.end + plan.state_pages()).map(|it| it as PageId));
    let capacity = Capacity { tokens: TRIAL_LEN, pages: own.end + state.len() };
    let mut ops = backend.executor(plan, capacity)?;
    // Such bytes are small numbers in every type that a page holds.
    let byte = |_| (0x24 + random.below(20) + 0x80 * random.below(2)) as u8;
    let bytes = Vec::from_iter((0..plan.page_bytes() + STRETCHES).map(byte));
    for (page, bytes) in (0..STRETCHES).zip(bytes.windows(plan.page_bytes())) {
        ops.import_page(page as PageId, bytes);
    }
    let earlier = (0..STRETCHES * STRETCH_PAGES).map(|index| index / STRETCH_PAGES);
    let list = |own| earlier.clone().chain([own]).map(|it| it as PageId).collect();
    let (pages, mut results) = (Vec::from_iter(own.map(list)), Vec::new());

    let variants = [None].into_iter().chain((0..adapters).map(Adapter).map(Some));
    for (adapter, first) in
        variants.flat_map(|it| (0..TRIAL_LEN).step_by(step_len).map(move |first| (it, first)))
    {
        if first == 0 {
            state.iter().for_each(|&page| ops.copy_page(0, page));
        }
        let batch = Batch::of(Chunk {
            tokens: &tokens[first..first + step_len],
            start: earlier.len() * PAGE_TOKENS + first,
            earlier: &tokens[..first],
            outputs: step_len,
            pages: &pages,
            state: &state,
            adapter,
            ..Chunk::default()
        });
        let hidden = network.forward(&mut *ops, &batch);
        let logits = network.logits_of(&mut *ops, hidden);
        ops.finish(&[logits])?;
        results.extend((0..step_len).flat_map(|row| ops.row(logits, row)));
    }
    Ok(results)
}

/// The hidden vectors of each start of the tokens. A step has `step_len` of these texts.
fn encode(
    encoder: &Encoder,
    backend: Arc<dyn Backend>,
    tokens: [u32; TRIAL_LEN],
    step_len: usize,
) -> Result<Vec<f32>, BackendError> {
    let capacity = Capacity { tokens: TRIAL_LEN * TRIAL_LEN, pages: TRIAL_LEN };
    let (mut ops, mut results) = (backend.executor(encoder.plan(), capacity)?, Vec::new());
    for first in (0..TRIAL_LEN).step_by(step_len) {
        let mut batch = Batch::with_capacity(0, 0, 0);
        for last in first..first + step_len {
            batch.push(Chunk { tokens: &tokens[..=last], ..Chunk::default() });
        }
        let hidden = encoder.forward(&mut *ops, &batch, 0..encoder.depth());
        ops.finish(&[hidden])?;
        results.extend((0..batch.tokens().len()).flat_map(|row| ops.row(hidden, row)));
    }
    Ok(results)
}

/// Takes any weights, and reads none.
struct NullStore {
    logit_rows: usize,
    /// Those of the matrices, each once.
    dtypes: Vec<DType>,
}

impl NullStore {
    fn new(logit_rows: usize) -> Self {
        Self { logit_rows, dtypes: Vec::new() }
    }
}

impl WeightStore for NullStore {
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, BackendError> {
        if !self.dtypes.contains(&tensor.dtype()) {
            self.dtypes.push(tensor.dtype());
        }
        Ok(Matrix(0))
    }

    fn load_vector(&mut self, _: &[f32]) -> Vector {
        Vector(0)
    }

    fn load_update(&mut self, _: Matrix, _: Adapter, _: &LowRank) -> Result<(), BackendError> {
        Ok(())
    }

    fn logit_rows(&self) -> usize {
        self.logit_rows
    }
}
