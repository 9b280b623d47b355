//! The encoding of one tile, a piece at a time.
//!
//! A *piece* is some patches in one layer. The tile's stream lies on the host, and its K and V in pages, so no buffer grows
//! with the tile and no piece takes long. A patch's numbers do not depend on where the pieces are cut.

use std::ops::Range;
use std::sync::Arc;

use reprise_backend::{
    Backend, Batch, Buffer, Capacity, Chunk, Embeddings, Executor, PAGE_TOKENS, PageId,
};
use reprise_formats::{Axes, BothWays, VisionConfig};
use reprise_image::{Pixels, Size};

use super::VisionEncoder;
use super::embedder::Patches;
use crate::Error;

/// The patches in a piece, before they are rounded up to whole tokens.
const PIECE: usize = 288;

/// A tile on its way through a [`VisionEncoder`].
pub struct Encoding {
    ops: Box<dyn Executor>,
    batch: Batch,
    patches: Patches,
    pages: [Vec<PageId>; 1],
    /// A row for each patch.
    stream: Vec<f32>,
    levels: Vec<Vec<f32>>,
    /// The next piece takes the patches from `row` on through so many layers in all.
    depth: usize,
    row: usize,
}

fn piece_len(config: &VisionConfig) -> usize {
    PIECE.next_multiple_of(config.merge * config.merge)
}

impl Encoding {
    /// Reserves the memory for a tile of this size. `backend` has the encoder's weights.
    pub fn new(
        encoder: &VisionEncoder,
        backend: Arc<dyn Backend>,
        tile: Size,
    ) -> Result<Self, Error> {
        let (config, patches) = (&encoder.config, Patches::new(&encoder.config, tile));
        let (tokens, pages) = (piece_len(config), patches.count().div_ceil(PAGE_TOKENS));
        let mut batch = Batch::with_capacity(tokens, 1, pages);
        (batch.axes, batch.both_ways) = (Axes::Halves, BothWays::Always);
        Ok(Self {
            ops: backend.executor(&encoder.plan, Capacity { tokens, pages })?,
            batch,
            patches,
            pages: [(0..pages as PageId).collect()],
            stream: vec![0.0; patches.count() * config.hidden_size],
            levels: vec![Vec::new(); encoder.projectors.len()],
            depth: 0,
            row: 0,
        })
    }

    /// Starts again for another tile, if that has as many patches. Fresh memory would cost a few per cent of its time.
    pub fn restarted(self, encoder: &VisionEncoder, tile: Size) -> Option<Self> {
        let (patches, levels) =
            (Patches::new(&encoder.config, tile), vec![Vec::new(); encoder.projectors.len()]);
        (patches.count() == self.patches.count()).then_some(Self {
            patches,
            levels,
            depth: 0,
            row: 0,
            ..self
        })
    }

    /// About the most memory that a tile of so many `tokens` takes while it is encoded.
    pub fn bytes(config: &VisionConfig, tokens: usize) -> u64 {
        let VisionConfig { hidden_size, mlp_size, merge, patch, output_size, .. } = *config;
        // The stream in f32, and two layers' K and V in f16.
        let whole = tokens * merge * merge * hidden_size * (4 + 2 * 2 * 2);
        let embeddings = 4 * tokens * (1 + config.deepstack.len()) * output_size;
        let piece = 4 * piece_len(config) * (12 * hidden_size + 4 * mlp_size + 6 * patch * patch);
        (whole + embeddings + piece) as u64
    }

    /// Computes the next piece of `tile`, and after the last one gives the embeddings.
    pub fn advance(
        &mut self,
        encoder: &VisionEncoder,
        tile: &Pixels,
    ) -> Result<Option<Embeddings>, Error> {
        let VisionEncoder { config, embedder, rope, layers, projectors, x, .. } = encoder;
        embedder.check(self.patches, config.hidden_size)?;
        let rows = self.row..self.patches.count().min(self.row + piece_len(config));
        self.fill_batch(rows.clone());
        let Self { ops, batch, depth, .. } = self;
        let (ops, depth) = (&mut **ops, *depth);
        let stream =
            &mut self.stream[rows.start * config.hidden_size..rows.end * config.hidden_size];

        rope.inspect(|rope| rope.prepare(ops, batch));
        if depth == 0 {
            embedder.apply(ops, config, tile, rows.clone());
        } else {
            ops.write(*x, stream);
            layers[depth - 1].apply(ops, batch);
        }
        layers.get(depth).inspect(|next| next.store(ops, batch));
        read(ops, *x, stream)?;
        for ((after, projector), level) in projectors.iter().zip(&mut self.levels) {
            if *after == depth {
                projector.apply(ops, config, stream, level)?;
            }
        }

        self.row = rows.end % self.patches.count();
        self.depth += usize::from(self.row == 0);
        Ok((self.depth > layers.len()).then(|| std::mem::take(&mut self.levels).into()))
    }

    fn fill_batch(&mut self, rows: Range<usize>) {
        let (batch, count) = (&mut self.batch, self.patches.count());
        batch.clear();
        batch.push(Chunk {
            tokens: &vec![0; rows.len()],
            start: rows.start,
            ahead: count - rows.end,
            pages: &self.pages,
            ..Chunk::default()
        });
        batch.see_until(0..rows.len(), count);
        for (index, [row, column]) in rows.map(|patch| self.patches.place(patch)).enumerate() {
            batch.place(index, [0, row, column]);
        }
    }
}

/// Fills `out` with a buffer's first rows.
pub(super) fn read(ops: &mut dyn Executor, buffer: Buffer, out: &mut [f32]) -> Result<(), Error> {
    ops.finish(&[buffer])?;
    for (row, out) in out.chunks_mut(ops.row(buffer, 0).len()).enumerate() {
        out.copy_from_slice(ops.row(buffer, row));
    }
    Ok(())
}
