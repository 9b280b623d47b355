//! Embeddings of a token together with those before it. Each stream takes them in as far as it matches their key.

use reprise_backend::{Activation, Batch, Buffer, Convolution, Executor, Linear, Matrix, Rows};
use reprise_formats::Ngrams;

use super::GroupNorm;
use crate::Error;
use crate::layer::{Layer, Step};
use crate::loader::Loader;

pub struct NgramEmbedding {
    shape: Ngrams,
    table: (Matrix, Buffer),
    /// Of the keys and of the value.
    projections: [(Linear, Buffer); 2],
    /// Of the keys, the streams, and the convolution's input.
    norms: [GroupNorm; 3],
    convolution: Convolution,
    streams: Buffer,
    /// As wide as the streams.
    scratch: Buffer,
    matches: Buffer,
    tentative: Buffer,
}

impl NgramEmbedding {
    pub fn load(loader: &mut Loader<'_>, shape: &Ngrams) -> Result<Self, Error> {
        let (hidden, width) = (loader.config.hidden_size, loader.config.streams_width());
        let (size, longest) = (shape.heads.len() * shape.head_dim, shape.multipliers.len());
        let [key, query, conv] = ["key", "query", "conv"]
            .map(|it| GroupNorm::of_streams(loader, &format!("ngram.{it}_norm"), 1.0));
        let weights = loader.taps("ngram.taps", width, shape.taps, longest)?;
        Ok(Self {
            shape: shape.clone(),
            table: (loader.table_on_disk("ngram.table")?, loader.buffer("ngrams", size)),
            projections: [
                (loader.linear("ngram.key", width, size)?, loader.buffer("wide", width)),
                (loader.linear("ngram.value", hidden, size)?, loader.buffer("ngram.value", hidden)),
            ],
            norms: [key?, query?, conv?],
            convolution: Convolution { index: None, weights, bias: None, has_silu: true },
            streams: loader.buffer("streams", width),
            scratch: loader.buffer("normed streams", width),
            matches: loader.buffer("matches", width / hidden),
            tentative: loader.tentative_buffer(width),
        })
    }

    /// The row of the table that one head gives a row of the batch.
    fn id(&self, batch: &Batch, row: usize, head: usize) -> usize {
        let Ngrams { multipliers, heads, end_token, .. } = &self.shape;
        let (len, mut hash, mut has_ended) =
            (2 + head / (heads.len() / (multipliers.len() - 1)), 0, false);
        for (back, multiplier) in multipliers[..len].iter().enumerate() {
            let token = batch
                .earlier_token(row, back)
                .filter(|_| !has_ended)
                .map_or(*end_token, |it| it as usize);
            has_ended = back > 0 && token == *end_token;
            hash ^= multiplier.wrapping_mul(token as u64);
        }
        heads[head].start + (hash % heads[head].len() as u64) as usize
    }
}

impl Layer for NgramEmbedding {
    fn apply(&self, Step { ops, batch, .. }: &mut Step<'_>) {
        let (ops, batch, Self { streams, scratch, matches, .. }) = (&mut **ops, *batch, self);
        let ([keys, value], [key_norm, query_norm, conv_norm]) =
            (self.projections.map(|it| it.1), self.norms);
        let (table, looked_up) = self.table;
        ops.look_up(table, batch.tokens().len(), &|row, head| self.id(batch, row, head), looked_up);
        ops.linear(looked_up, &self.projections);
        key_norm.apply(ops, keys, keys);
        query_norm.apply(ops, *streams, *scratch);
        ops.match_parts([keys, *scratch], *matches);

        let gated = keys;
        ops.repeat(value, gated);
        ops.gate(gated, Activation::Sigmoid, *matches);
        conv_norm.apply(ops, gated, *scratch);
        ops.select(batch, Rows::Tentative, *scratch, 0, self.tentative);
        ops.convolve(batch, self.convolution, *scratch, false);
        ops.add(*scratch, gated);
        ops.add(gated, *streams);
    }

    fn replay(&self, ops: &mut dyn Executor, batch: &Batch) {
        ops.convolve(batch, self.convolution, self.tentative, true);
    }
}
