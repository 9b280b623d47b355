//! The sections of a saved context that hold its pictures: a list of the tiles, and then each one's pixels.

use std::io;
use std::ops::Range;

use reprise_formats::{Axes, BothWays, VisionConfig};
use reprise_image::{Pixels, Size};
use serde::{Deserialize, Serialize};

use super::record::{Reader, damaged};
use crate::cache::{Span, by_tile};
use crate::{Model, Result};

#[derive(Serialize, Deserialize)]
struct Listed {
    width: usize,
    height: usize,
    /// The positions of its tokens, in order.
    spans: Vec<Range<usize>>,
}

/// A tile that has been read, for whichever model.
pub struct SavedTile {
    pixels: Pixels,
    spans: Vec<Range<usize>>,
}

pub fn sections(spans: &[Span]) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let listed = by_tile(spans).map(|own| {
        let Size { width, height } = own[0].tile.size;
        Listed { width, height, spans: own.iter().map(|span| span.positions.clone()).collect() }
    });
    let list = (!spans.is_empty()).then(|| Ok(serde_json::to_vec(&Vec::from_iter(listed))?));
    list.into_iter().chain(by_tile(spans).map(|own| Ok(own[0].tile.pixels().bytes().into())))
}

/// Reads the tiles of a sequence of `len` tokens.
pub fn read(reader: &mut Reader, len: usize) -> io::Result<Vec<SavedTile>> {
    let listed: Vec<Listed> = serde_json::from_slice(&reader.section()?)?;
    let spans = || listed.iter().flat_map(|tile| &tile.spans);
    let edges = spans().flat_map(|span| [span.start, span.end]).chain([len]);
    if !edges.is_sorted() || spans().any(Range::is_empty) {
        return Err(damaged());
    }
    let read = |Listed { width, height, spans }| {
        let pixels = Pixels::from_rgb(Size { width, height }, reader.section()?);
        Ok(SavedTile { pixels: pixels.ok_or_else(damaged)?, spans })
    };
    listed.into_iter().map(read).collect()
}

/// The tiles' spans, unless the model reads no pictures, or would cut them in another way.
pub fn spans(tiles: Vec<SavedTile>, model: &Model) -> Result<Option<Vec<Span>>> {
    let mut all = Vec::new();
    for SavedTile { pixels, spans } in tiles {
        if !model.sight().is_ok_and(|sight| fits(sight.config(), pixels.size(), &spans)) {
            return Ok(None);
        }
        let (tile, mut first) = (model.vision_encoder()?.catalogue.tile(pixels)?, 0);
        for positions in spans {
            let len = positions.len();
            all.push(Span { positions, tile: tile.clone(), first });
            first += len;
        }
    }
    Ok(Some(all))
}

fn fits(config: &VisionConfig, size: Size, spans: &[Range<usize>]) -> bool {
    let tokens = config.tokens(size);
    let may_be_cut = config.axes == Axes::Time && config.both_ways == BothWays::Never;
    (1..=config.most_tile_tokens()).contains(&tokens)
        && spans.iter().map(Range::len).sum::<usize>() == tokens
        && (spans.len() == 1 || may_be_cut)
}
