//! A receipt's pictures: their files as they were sent, and where their tokens lie.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use reprise_formats::Part;
use serde::{Deserialize, Serialize};

use super::unusable;
use crate::cache::Span;
use crate::chat::{MAX_PICTURES, MAX_PIXELS};
use crate::{Error, Model, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Picture {
    /// The file, in base64.
    data: String,
    /// The most tokens that it was allowed.
    max_tokens: usize,
    /// The start and the end of each run of its tokens in the prompt.
    spans: Vec<(usize, usize)>,
}

impl Picture {
    pub fn new(file: &[u8], max_tokens: usize, spans: Vec<(usize, usize)>) -> Self {
        Self { data: BASE64.encode(file), max_tokens, spans }
    }
}

/// Decodes and cuts the pictures of a `prompt`, for a model that sees.
pub fn spans(pictures: &[Picture], prompt: &[u32], model: &Model, scope: u64) -> Result<Vec<Span>> {
    let Some(sight) = model.sight().ok().filter(|_| !pictures.is_empty()) else {
        return Ok(Vec::new());
    };
    let all = || pictures.iter().flat_map(|picture| &picture.spans);
    let is_in_order =
        all().flat_map(|&(start, end)| [start, end]).chain([prompt.len()]).is_sorted();
    let has_placeholders = |&(start, end): &(usize, usize)| {
        prompt[start..end].iter().all(|&it| it == sight.placeholder)
    };
    if pictures.len() > MAX_PICTURES || !is_in_order || !all().all(has_placeholders) {
        return Err(unusable("has pictures that do not fit its prompt"));
    }
    let (mut spans, mut pixels) = (Vec::new(), 0);
    for (number, picture) in (1..).zip(pictures) {
        let refuse = |problem: String| Error::Picture {
            picture: format!("picture {number} of the receipt"),
            problem,
        };
        let file = BASE64
            .decode(&picture.data)
            .map_err(|_| unusable("has a picture that is not base64"))?;
        let size = reprise_image::size_of_file(&file).map_err(|cause| refuse(cause.to_string()))?;
        pixels += size.width * size.height;
        if pixels > MAX_PIXELS {
            return Err(unusable("has more pixels than a chat may have"));
        }
        let tiling = sight.config().tiling(size, picture.max_tokens.min(sight.cap));
        let runs =
            Vec::from_iter(sight.files.layout(&tiling).into_iter().filter_map(|part| match part {
                Part::Tokens { tile, tokens } => Some((tile, tokens)),
                Part::Markup(_) => None,
            }));
        let lengths = picture.spans.iter().map(|(start, end)| end - start);
        if !lengths.eq(runs.iter().map(|(_, tokens)| tokens.len())) {
            let remedy = "load the model with the --image-tokens that made the receipt";
            return Err(refuse(format!(
                "comes to other tokens than the prompt has for it; {remedy}"
            )));
        }
        let catalogue = &model.vision_encoder()?.catalogue;
        let tiles = catalogue.tiles(scope, &file, &tiling, |cause| refuse(cause.to_string()))?;
        spans.extend(picture.spans.iter().zip(runs).map(|(&(start, end), (tile, tokens))| Span {
            positions: start..end,
            tile: tiles[tile].clone(),
            first: tokens.start,
        }));
    }
    Ok(spans)
}
