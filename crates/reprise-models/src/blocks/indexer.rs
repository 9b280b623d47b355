//! Chooses the blocks of positions that an attention layer sees. Each position keeps its own key as V, and as K the
//! finished key of its block so far.

use reprise_backend::{Blocks, Buffer, KvLayer, Linear, Norm};
use reprise_formats as formats;

use crate::Error;
use crate::layer::Step;
use crate::layout::Place;
use crate::loader::Loader;
use crate::rope::Rope;

pub struct Indexer {
    /// Of the queries and of the key.
    projections: [(Linear, Buffer); 2],
    norms: [Norm; 2],
    rope: Rope,
    block_rotations: Buffer,
    block_key: Buffer,
    head_dim: usize,
    layer: KvLayer,
    blocks: Blocks,
}

impl Indexer {
    pub fn load(loader: &mut Loader<'_>, shape: formats::Indexer) -> Result<Self, Error> {
        let formats::Indexer { heads, head_dim, block, blocks } = shape;
        let (rope, Place { group, index }) =
            (loader.attention()?.rope.as_ref().ok_or(Error::Layers)?, loader.indexer_place());
        Ok(Self {
            projections: [
                loader.projection("indexer.q", heads * head_dim)?,
                loader.projection("indexer.k", head_dim)?,
            ],
            norms: [
                loader.norm_of("indexer.q_norm", head_dim)?,
                loader.norm_of("indexer.k_norm", head_dim)?,
            ],
            rope: loader.rope(rope),
            block_rotations: loader.buffer("block rotations", rope.dims()),
            block_key: loader.buffer("block key", head_dim),
            head_dim,
            layer: KvLayer { group, index, scale: 1.0, cap: None, sinks: None },
            blocks: Blocks {
                len: block,
                count: blocks,
                chosen: loader.buffer("chosen", Blocks::width(blocks)),
            },
        })
    }

    /// Stores every row's keys from `normed`, and gives the buffer with its queries.
    pub fn store(&self, step: &mut Step<'_>) -> Buffer {
        let [q, key] = self.projections.map(|it| it.1);
        let Self { layer, block_key, head_dim, .. } = *self;
        let (batch, len) = (step.batch, self.blocks.len);
        step.ops.linear(step.normed, &self.projections);
        step.ops.rms_norm(q, self.norms[0], q);
        step.ops.rotate(q, head_dim, self.rope.rotations);

        // The mean is taken of stored keys alone, so it is the same however a block's rows are cut into steps.
        step.ops.store_kv(batch, layer, key, key);
        step.ops.block_means(batch, layer, len, block_key);
        step.ops.rms_norm(block_key, self.norms[1], block_key);
        self.rope.prepare_for_blocks(step.ops, batch, len, self.block_rotations);
        step.ops.rotate(block_key, head_dim, self.block_rotations);
        step.ops.store_kv(batch, layer, block_key, key);
        q
    }

    /// Attends in `layer` over the blocks that each row's queries choose.
    pub fn attend(&self, step: &mut Step<'_>, layer: KvLayer, q: Buffer, out: Buffer) {
        let (batch, rows) = (step.batch, step.rows);
        step.ops.choose_blocks(batch, rows, self.layer, self.projections[0].1, self.blocks);
        step.ops.attend_blocks(batch, rows, layer, q, self.blocks, out);
    }
}
