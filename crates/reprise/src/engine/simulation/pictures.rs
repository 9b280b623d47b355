//! The simulation's pictures. Its sequences are lists of numbers, in which each token of each tile has one of its own.

use std::sync::Arc;

use reprise_image::{Pixels, Size};

use crate::Model;
use crate::cache::{Input, Span};
use crate::support::Random;
use crate::vision::Tile;

/// The number of a tile's token is this times one more than the tile's, plus the token's.
const BASE: u32 = 1000;
/// The tokens across and down each tile. Two differ only in their pixels, and two only in their shape.
const GRIDS: [[usize; 2]; 5] = [[3, 2], [3, 2], [2, 3], [1, 1], [7, 5]];

/// It is empty for a model that does not see.
#[derive(Default)]
pub struct Gallery {
    /// With their numbers of tokens.
    tiles: Vec<(Arc<Tile>, u32)>,
    placeholder: u32,
    /// The most tokens in a span. Mistral 3 has one for each row of a tile.
    span_len: usize,
}

impl Gallery {
    pub fn new(model: &Model) -> Self {
        let Ok(sight) = model.sight() else { return Self::default() };
        let (side, mut random) = (sight.config().patch * sight.config().merge, Random(0));
        let tiles = GRIDS.map(|[across, down]| {
            let size = Size { width: across * side, height: down * side };
            let bytes =
                (0..3 * size.width * size.height).map(|_| random.below(256) as u8).collect();
            let tile = model
                .vision_encoder()
                .unwrap()
                .catalogue
                .tile(Pixels::from_rgb(size, bytes).unwrap());
            (tile.unwrap(), (across * down) as u32)
        });
        let span_len = if model.info().architecture == "mistral" { 4 } else { BASE as usize };
        Self { tiles: tiles.into(), placeholder: sight.placeholder, span_len }
    }

    /// Often appends a picture, and now and then placeholders that are only text.
    pub fn maybe_add(&self, sequence: &mut Vec<u32>, random: &mut Random) {
        if self.tiles.is_empty() {
            return;
        }
        let index = random.below(2 * self.tiles.len());
        if let Some((_, len)) = self.tiles.get(index) {
            sequence.extend((0..*len).map(|token| BASE * (index as u32 + 1) + token));
        } else if index == self.tiles.len() {
            sequence.extend([self.placeholder; 6]);
        }
    }

    /// Drops a picture at the end that is not whole.
    pub fn drop_cut_picture(&self, sequence: &mut Vec<u32>) {
        if let Some(&last @ BASE..) = sequence.last()
            && last % BASE + 1 < self.tiles[(last / BASE - 1) as usize].1
        {
            sequence.truncate(sequence.len() - (last % BASE) as usize - 1);
        }
    }

    pub fn input(&self, sequence: &[u32]) -> Input {
        let starts = sequence.iter().enumerate().filter(|(_, it)| **it >= BASE && *it % BASE == 0);
        let spans = starts.flat_map(|(start, number)| {
            let (tile, len) = self.tiles[(number / BASE - 1) as usize].clone();
            (0..len as usize).step_by(self.span_len).map(move |first| {
                let end = start + (first + self.span_len).min(len as usize);
                Span { positions: start + first..end, tile: Arc::clone(&tile), first }
            })
        });
        let tokens = sequence.iter().map(|&it| if it < BASE { it } else { self.placeholder });
        Input { tokens: tokens.collect(), spans: spans.collect() }
    }
}
