//! Internal to reprise: the operations that a back end provides.
//!
//! A [`Backend`] holds weights, which any number of [`Executor`]s share. An executor holds activations
//! and KV pages, and runs operations on them. Models name all of these by handle, so they know no back end.

mod batch;
mod blocks;
pub mod conformance;
mod driver;
mod encoder;
mod extras;
mod pipeline;
mod plan;
pub mod random;

use std::sync::Arc;

pub use batch::{Batch, Chunk, Embeddings, PageList, PictureRows, Placed, Rows};
pub use blocks::{
    Activation, Adapter, Blocks, Convolution, DeltaInputs, DeltaLayer, Experts, Glu, HeadProducts,
    Heads, KvLayer, Linear, Matrix, Norm, ScanInputs, ScanLayer, SigmoidRouting, Vector,
};
pub use driver::{DriverChecks, Steps, Trial};
pub use encoder::{EncoderOps, LayerNorm, Lookup};
pub use extras::ExtraOps;
pub use pipeline::{Draw, Drawn, LAUNCHED, Pipeline};
pub use plan::{
    Buffer, BufferShape, Capacity, Height, KvGroup, KvType, Pieces, Plan, Recurrent,
    SideConvolution,
};
pub use reprise_formats::MAX_EXPERTS;
use reprise_formats::{LowRank, Tensor};

/// Positions in one KV page.
pub const PAGE_TOKENS: usize = 16;

/// The most rows of logits that exist at a time on any back end. So a full engine reads the head once in a step.
pub const LOGIT_ROWS: usize = 64;

/// The same on a device that samples, where logits share one binding of limited size with all other buffers.
pub const PIPELINED_ROWS: usize = 32;

/// The most drafted tokens in a step.
pub const DRAFT_ROWS: usize = 7;

/// The most projections in one call of [`Executor::linear`].
pub const MAX_PROJECTIONS: usize = 4;

/// A page: K and V for [`PAGE_TOKENS`] positions of one group of layers, or part of a recurrent state.
pub type PageId = u32;

/// Stands in a page list for a page that a window has left behind.
pub const NO_PAGE: PageId = PageId::MAX;

/// Why a back end cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Weights could not be read.
    #[error(transparent)]
    File(#[from] reprise_formats::Error),
    /// The system refused memory.
    #[error(
        "cannot reserve {} MiB of memory ({cause}); choose a shorter context or a smaller model",
        bytes >> 20
    )]
    Memory {
        /// The size asked for.
        bytes: usize,
        /// The system's answer.
        cause: std::io::Error,
    },
    /// The system refused threads.
    #[error("cannot start {count} threads ({cause}); ask for fewer")]
    Threads {
        /// The number asked for.
        count: usize,
        /// The system's answer.
        cause: std::io::Error,
    },
    /// This machine lacks the GPU or the instruction set that was asked for, or its driver is unfit.
    #[error("{0}")]
    Unavailable(String),
    /// The device has no kernel for one of the model's shapes.
    #[error("{0}")]
    Unsupported(String),
    /// The weights, the cache or a step exceed what the device can hold.
    #[error("{0}")]
    TooLarge(String),
    /// The device has failed, and nothing more will run on it.
    #[error("{0}")]
    Lost(String),
    /// An operation gave a wrong number in the conformance suite.
    #[error("{0}")]
    WrongResult(String),
    /// The caller gave up while the weights were being loaded.
    #[error("loading was cancelled")]
    Cancelled,
}

/// Takes a model's weights.
pub trait WeightStore {
    /// Loads a two-dimensional tensor without changing its values.
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error>;

    /// Loads a matrix of a routed expert, which may [stay on disk](Backend::stream_experts).
    fn load_expert(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        self.load_matrix(tensor)
    }

    /// Says which experts a router chooses among. Layers are told in their order.
    fn add_routed_layer(&mut self, _router: Linear, _experts: &Experts) {}

    /// Takes a table for [`ExtraOps::look_up`], which reads its rows from the file as they are needed.
    fn load_table(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        self.load_matrix(tensor)
    }

    /// Loads a vector.
    fn load_vector(&mut self, values: &[f32]) -> Vector;

    /// Loads what an adapter adds to the products of `target`, which is not an expert's. It is no part of
    /// [`Backend::fingerprint`].
    fn load_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        update: &LowRank,
    ) -> Result<(), Error>;

    /// The rows of logits to plan for: [`LOGIT_ROWS`] or [`PIPELINED_ROWS`].
    fn logit_rows(&self) -> usize {
        LOGIT_ROWS
    }

    /// Says that nothing more comes.
    fn complete(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// What a matrix adds to [`Backend::fingerprint`]: its type, its shape, and the `digest` of its bytes.
pub fn matrix_identity(tensor: &Tensor, digest: u128) -> String {
    let shape: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    format!("{} [{}] {digest}", tensor.dtype(), shape.join(", "))
}

/// How a cache of experts has fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExpertCounts {
    /// Times that a step needed an expert, and it was in memory.
    pub hits: u64,
    /// Times that it had to be read.
    pub misses: u64,
    /// The cache's bytes that hold no expert yet, and so take no memory.
    pub unused_bytes: u64,
}

/// A device, and the weights loaded onto it.
pub trait Backend: WeightStore + Send + Sync {
    /// The device and its kernels, for people to read.
    fn describe(&self) -> String;

    /// Whether its memory is apart from the host's.
    fn has_own_memory(&self) -> bool {
        false
    }

    /// Present if a driver compiles its kernels.
    fn driver_checks(&self) -> Option<&dyn DriverChecks> {
        None
    }

    /// The kernels that its executors have handed to a device so far, if it has a queue.
    fn dispatches(&self) -> Option<u64> {
        None
    }

    /// Names all but the weights that decides its numbers, for a receipt.
    fn arithmetic(&self) -> String;

    /// Identifies the loaded weights and the arithmetic: equal fingerprints give equal numbers.
    fn fingerprint(&self) -> u128;

    /// Whether it has [`Self::stream_experts`].
    fn streams_experts(&self) -> bool {
        false
    }

    /// Leaves the experts that are loaded from now on in their files. It keeps so many `bytes` of them in memory, and one at least.
    fn stream_experts(&mut self, _bytes: usize) {}

    /// Present if it streams experts.
    fn expert_counts(&self) -> Option<ExpertCounts> {
        None
    }

    /// Bytes a second that the device reads from its memory, measured now.
    fn measure_bandwidth(&self) -> Result<f64, Error>;

    /// The host threads that [`Backend::share_out`] uses.
    fn threads(&self) -> usize {
        1
    }

    /// Calls `work` `count` times, side by side. It is given a number that no concurrent call has.
    fn share_out(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(|_| work(0));
    }

    /// Another back end on the same device and threads, with no weights yet. A vision encoder is loaded onto it when the
    /// first picture comes.
    fn sibling(&self) -> Box<dyn Backend>;

    /// The largest pool, if pages lie in the device's own memory, which they take at once.
    fn most_pages(&self, _plan: &Plan) -> Option<usize> {
        None
    }

    /// Reserves all the memory that steps of this plan will need.
    fn executor(
        self: Arc<Self>,
        plan: &Plan,
        capacity: Capacity,
    ) -> Result<Box<dyn Executor>, Error>;
}

/// Runs operations in order, in memory that it has from the start. Only the calls that can fail wait for them.
///
/// An operation gives its output as many rows as its input has, and each output row depends on its own
/// input row (and on what is stored for its sequence) alone.
pub trait Executor: EncoderOps + ExtraOps + Send + Sync {
    /// Looks up each token's row of `table`.
    fn embed(&mut self, batch: &Batch, table: Matrix, out: Buffer);

    /// Normalises `x` into `out`, which may be `x`.
    fn rms_norm(&mut self, x: Buffer, norm: Norm, out: Buffer);

    /// The same into another buffer, which only products read, and only while `x` stays as it is. So a device may leave
    /// the work to them.
    fn norm_for_products(&mut self, x: Buffer, norm: Norm, out: Buffer) {
        self.rms_norm(x, norm, out);
    }

    /// `out += norm(x)`. It may overwrite `x`.
    fn add_normed(&mut self, x: Buffer, norm: Norm, out: Buffer) {
        self.rms_norm(x, norm, x);
        self.add(x, out);
    }

    /// Says that the inputs of the next projections are these `rows` of the batch. Each row's adapter then adds its
    /// update to the result, after the bias.
    fn set_adapters(&mut self, batch: &Batch, rows: Rows);

    /// Applies up to [`MAX_PROJECTIONS`] projections to the same input.
    fn linear(&mut self, x: Buffer, projections: &[(Linear, Buffer)]);

    /// `out += projection(x)`.
    fn linear_add(&mut self, x: Buffer, projection: Linear, out: Buffer);

    /// `out = glu(x)`.
    fn glu(&mut self, x: Buffer, glu: Glu, out: Buffer);

    /// The weighted sum of each row's experts, added from the highest of its `scores` down.
    fn experts(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer);

    /// `out += x`.
    fn add(&mut self, x: Buffer, out: Buffer);

    /// `x = activation(gates, x)`. One gate may also serve a whole row, or a head of a multiple of 16 values.
    fn gate(&mut self, x: Buffer, activation: Activation, gates: Buffer);

    /// `x *= factor`.
    fn scale(&mut self, x: Buffer, factor: f32);

    /// `x = cap * tanh(x / cap)`.
    fn soft_cap(&mut self, x: Buffer, cap: f32);

    /// Writes the cosines of each row's [angles](Batch::coordinate), then their sines, times `factor`.
    fn rotations(&mut self, batch: &Batch, frequencies: Vector, factor: f32, out: Buffer);

    /// In each head, turns the pairs `(i, i + n)` by the `n` angles in `rotations`.
    fn rotate(&mut self, x: Buffer, head_dim: usize, rotations: Buffer);

    /// Rounds K and V to the plan's type and writes them to each row's slot.
    fn store_kv(&mut self, batch: &Batch, layer: KvLayer, k: Buffer, v: Buffer);

    /// Attention of the queries, which are the batch's `rows`, over the stored K and V up to their [horizons](Batch::horizon).
    fn attend(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Buffer, out: Buffer);

    /// Like [`Self::store_kv`], for heads that are yet to be prepared. It may overwrite their buffers.
    fn store_heads(&mut self, batch: &Batch, layer: KvLayer, [k, v]: [Heads; 2]) {
        // V may be made from K's projection, so it goes first.
        let [v, k] = [v, k].map(|heads| heads.prepare(self));
        self.store_kv(batch, layer, k, v);
    }

    /// Like [`Self::attend`], on the same terms.
    fn attend_heads(&mut self, batch: &Batch, rows: Rows, layer: KvLayer, q: Heads, out: Buffer) {
        let q = q.prepare(self);
        self.attend(batch, rows, layer, q, out);
    }

    /// Takes the batch's rows into their sequences' recurrent states, and writes what each row's queries read
    /// from the state after it. Tentative rows work on a copy, or without `out` are skipped.
    fn delta_rule(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    );

    /// Copies some `rows` of `x`, which holds them all, from `column` on.
    fn select(&mut self, batch: &Batch, rows: Rows, x: Buffer, column: usize, out: Buffer);

    /// Keeps only the batch's output rows.
    fn keep_outputs(&mut self, batch: &Batch, x: Buffer);

    /// Replaces a buffer's rows with `values`, row after row.
    fn write(&mut self, out: Buffer, values: &[f32]);

    /// Waits for the operations so far, and makes the `wanted` buffers readable.
    fn finish(&mut self, wanted: &[Buffer]) -> Result<(), Error>;

    /// One row of a buffer that was wanted.
    fn row(&self, x: Buffer, row: usize) -> &[f32];

    /// The device's sampler, if it has one. Then every token that needs no stage of the host's is drawn there.
    fn pipeline(&mut self) -> Option<&mut dyn Pipeline> {
        None
    }

    /// Copies a whole page.
    fn copy_page(&mut self, from: PageId, to: PageId);

    /// Writes a page of `group` as [`Plan::page_bytes`] bytes, with zeros after its first `tokens` positions.
    fn export_page(
        &mut self,
        page: PageId,
        group: usize,
        tokens: usize,
        out: &mut [u8],
    ) -> Result<(), Error>;

    /// Writes page `index` of a recurrent state in the same way, with zeros where it is unused.
    fn export_state(&mut self, page: PageId, index: usize, out: &mut [u8]) -> Result<(), Error>;

    /// Fills a page with what was exported.
    fn import_page(&mut self, page: PageId, bytes: &[u8]);
}
