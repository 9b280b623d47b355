//! From a rendered chat to its tokens, with room for each picture's, and then to the tiles that fill that room.
//!
//! The first half needs only the pictures' headers. So counting tokens, or refusing too many, decodes nothing.

use std::ops::Range;
use std::sync::atomic::Ordering;

use reprise_formats::Part;

use super::picture::Picture;
use super::prompt::Prompt;
use super::{Outline, Place, Section};
use crate::cache::{Input, Span};
use crate::{ChatRequest, Error, Model, Result, TextError, Tokenizer, receipt};

pub struct Encoded {
    pub tokens: Vec<u32>,
    pub outline: Outline,
    pictures: Vec<Picture>,
    gaps: Vec<Gap>,
}

/// The placeholders for a span.
struct Gap {
    positions: Range<usize>,
    picture: usize,
    tile: usize,
    first: usize,
}

impl Encoded {
    /// `preceding` tokens go first, and then it needs no BOS.
    pub fn new(
        prompt: Prompt,
        model: &Model,
        tokenizer: &Tokenizer,
        preceding: &[u32],
    ) -> Result<Self> {
        let Prompt { rendered, pictures, places, sections, .. } = prompt;
        let mut encoded = Self {
            tokens: preceding.into(),
            outline: Outline::default(),
            pictures,
            gaps: Vec::new(),
        };
        // The text up to each span is encoded together with the markup around it, whose new lines may join its own.
        let (mut before, mut text_start) = (String::new(), 0);
        for (place, picture) in places {
            let sight = model.sight().expect("only a model that sees has pictures in its prompt");
            let (mut text, mut after) = (text_start..place.start, String::new());
            for part in sight.files.layout(&encoded.pictures[picture].tiling) {
                match part {
                    Part::Markup(markup) => after += &markup,
                    Part::Tokens { tile, tokens } => {
                        encoded.add_text(&rendered.between(&before, text, &after), tokenizer)?;
                        let positions = encoded.tokens.len()..encoded.tokens.len() + tokens.len();
                        encoded.tokens.resize(positions.end, sight.placeholder);
                        encoded.gaps.push(Gap { positions, picture, tile, first: tokens.start });
                        (before, text, after) = Default::default();
                    }
                }
            }
            (before, text_start) = (after, place.end);
        }
        match encoded.gaps.is_empty() {
            true => encoded.add_text(&rendered, tokenizer)?,
            false => encoded.add_text(
                &rendered.between(&before, text_start..rendered.text().len(), ""),
                tokenizer,
            )?,
        }
        let (tokens, pictures) = ((&encoded.tokens[..], preceding.len()), encoded.pictures.len());
        encoded.outline = Outline::new(sections, rendered.text(), tokens, pictures, tokenizer);
        let of_picture = |gaps: &[Gap]| Section {
            place: Place::Picture(encoded.pictures[gaps[0].picture].name.clone()),
            range: gaps[0].positions.start..gaps[gaps.len() - 1].positions.end,
        };
        encoded
            .outline
            .add_first(encoded.gaps.chunk_by(|a, b| a.picture == b.picture).map(of_picture));
        Ok(encoded)
    }

    fn add_text(&mut self, text: &reprise_text::Prompt, tokenizer: &Tokenizer) -> Result<()> {
        let is_first = self.gaps.is_empty();
        let tokens = if is_first {
            tokenizer.encode_prompt(text)
        } else {
            tokenizer.encode_after_picture(text)
        };
        let tokens = tokens.map_err(Error::encoding)?;
        let opening =
            if is_first && !self.tokens.is_empty() { tokenizer.encode("")? } else { Vec::new() };
        self.tokens.extend(tokens.strip_prefix(&opening[..]).unwrap_or(&tokens));
        Ok(())
    }

    pub fn has_pictures(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Its pictures as a receipt has them, if the request asks for one.
    pub fn for_receipt(&self, request: &ChatRequest) -> Vec<receipt::Picture> {
        let gaps = if request.options.return_receipt { &self.gaps[..] } else { &[] };
        let recorded = |gaps: &[Gap]| {
            let Picture { file, cap, .. } = &self.pictures[gaps[0].picture];
            let spans = gaps.iter().map(|gap| (gap.positions.start, gap.positions.end));
            receipt::Picture::new(file, *cap, spans.collect())
        };
        gaps.chunk_by(|a, b| a.picture == b.picture).map(recorded).collect()
    }

    /// Decodes and resizes the new pictures, one at a time, on the caller's thread.
    pub fn with_pictures(self, model: &Model, request: &ChatRequest) -> Result<Input> {
        let mut spans = Vec::new();
        for gaps in self.gaps.chunk_by(|a, b| a.picture == b.picture) {
            if request.cancel.load(Ordering::Relaxed) {
                return Err(TextError::Cancelled.into());
            }
            let picture = &self.pictures[gaps[0].picture];
            let (encoder, refuse) = (model.vision_encoder()?, |cause| picture.error(cause));
            let tiles =
                encoder.catalogue.tiles(request.scope, &picture.file, &picture.tiling, refuse)?;
            spans.extend(gaps.iter().map(|gap| Span {
                positions: gap.positions.clone(),
                tile: tiles[gap.tile].clone(),
                first: gap.first,
            }));
        }
        Ok(Input { tokens: self.tokens, spans })
    }
}
