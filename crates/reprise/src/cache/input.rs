//! What a sequence is made of: tokens, of which some stand for pictures.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::vision::Tile;

/// Tokens, and the pictures among them.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// A picture's positions have the model's placeholder.
    pub tokens: Vec<u32>,
    /// In order. A tile's spans follow each other, and have all its tokens.
    pub spans: Vec<Span>,
}

/// Consecutive positions that stand for tokens of one tile.
#[derive(Clone, Debug)]
pub struct Span {
    pub positions: Range<usize>,
    pub tile: Arc<Tile>,
    /// The tile's token at the first position.
    pub first: usize,
}

impl From<&[u32]> for Input {
    fn from(tokens: &[u32]) -> Self {
        Self { tokens: tokens.into(), spans: Vec::new() }
    }
}

/// Those of the `spans` that have some of these positions.
pub fn overlapping(spans: &[Span], positions: Range<usize>) -> &[Span] {
    let spans = &spans[spans.partition_point(|span| span.positions.end <= positions.start)..];
    &spans[..spans.partition_point(|span| span.positions.start < positions.end)]
}

/// What the pictures at these positions add to a key on disk. It is 0 where there are none, so text keeps its keys.
pub fn salt(spans: &[Span], positions: Range<usize>) -> u128 {
    let hash = |Span { positions: own, tile, first }: &Span| {
        let numbers = [own.start, own.end, *first].map(|it| (it as u64).to_le_bytes());
        xxh3_128(&[&tile.digest, numbers.as_flattened()].concat())
    };
    overlapping(spans, positions).iter().map(hash).fold(0, |all, hash| all ^ hash)
}

/// The spans of each tile in turn.
pub fn by_tile(spans: &[Span]) -> impl Iterator<Item = &[Span]> {
    spans.chunk_by(|_, next| next.first > 0)
}

/// The positions from a tile's first token to its last, if a sequence of `len` tokens would end among them.
pub fn cut_tile(spans: &[Span], len: usize) -> Option<Range<usize>> {
    by_tile(spans).find_map(|own| {
        let whole = own[0].positions.start..own[own.len() - 1].positions.end;
        (whole.start < len && len < whole.end).then_some(whole)
    })
}
