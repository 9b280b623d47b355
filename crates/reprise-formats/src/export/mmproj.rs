//! A vision encoder as the contents of an mmproj file.

use std::path::Path;

use serde_json::Value;

use super::{ExportTensor, copied, encode_header};
use crate::file::ON_DISK;
use crate::gguf::read::split;
use crate::gguf::spec::extras::{CURRENT_VERSION, VERSION};
use crate::gguf::write::extras;
use crate::gguf::write::keys::Keys;
use crate::tensor_map::EMBED;
use crate::tensor_map::layout::Layout;
use crate::vision::{Origin, ROW_BREAK};
use crate::{Activation, Checkpoint, DType, Error, Vision, VisionConfig, Vocabulary};

/// llama.cpp's number for a file whose matrices are Q8_0.
const FILE_TYPE: u32 = 7;

/// An encoder, ready to be written as a model's [`Export`](super::Export) is.
pub struct MmprojExport {
    projector: &'static str,
    keys: Keys,
    tensors: Vec<ExportTensor>,
}

impl MmprojExport {
    /// Of the encoder that was opened for `model`. An mmproj file keeps all that it has, also its encoder of sound.
    pub fn new(vision: Vision, model: &Checkpoint) -> Result<Self, Error> {
        let projector = vision.family.projector;
        if matches!(vision.origin, Origin::Mmproj) {
            let (mut keys, tensors) = copied(&split::first_part(&vision.path, ON_DISK)?)?;
            keys.set(VERSION, CURRENT_VERSION);
            return Ok(Self { projector, keys, tensors });
        }
        let (keys, mut layouts) = (keys(&vision), vision.layouts);
        if layouts.values().flat_map(|it| &it.parts).any(|part| part.scales().is_some()) {
            return Err(Error::NotForGguf { what: "a vision encoder in FP8".into() });
        }
        // llama.cpp puts this token among a picture's embeddings itself.
        if let Some(token) = vision.family.row_break {
            let missing = || Error::NotForGguf {
                what: format!("a vision encoder whose model has no {token}"),
            };
            let id = special_token(&model.text.vocabulary, token).ok_or_else(missing)?;
            let (count, width) = (model.config.vocab_size, model.config.hidden_size);
            let row = model.tensor(EMBED, &[count, width])?.row(id)?.reshaped(&[width])?;
            layouts.insert(ROW_BREAK.into(), Layout::of(row));
        }
        let tensors = layouts.into_iter().map(|(name, layout)| ExportTensor::new(name, layout));
        Ok(Self { projector, keys, tensors: tensors.collect::<Result<_, _>>()? })
    }

    /// Whether reprise wrote the file at `path`.
    pub fn wrote(path: &Path) -> bool {
        split::first_part(path, ON_DISK).is_ok_and(|it| it.metadata.value(VERSION).is_some())
    }

    /// The file's `clip.projector_type`.
    pub fn projector(&self) -> &str {
        self.projector
    }

    /// In the file's order.
    pub fn tensors(&self) -> &[ExportTensor] {
        &self.tensors
    }

    /// See [`Export::header`](super::Export::header).
    pub fn header(&self, types: &[DType]) -> Vec<u8> {
        encode_header(&self.keys, &self.tensors, types, FILE_TYPE)
    }
}

fn keys(vision: &Vision) -> Keys {
    let VisionConfig {
        output_size,
        patch,
        hidden_size,
        mlp_size,
        layers,
        heads,
        norm_eps,
        mean,
        std,
        activation,
        ..
    } = vision.config;
    let mut own = Keys::default();
    own.set("projection_dim", output_size);
    own.set("patch_size", patch);
    own.set("embedding_length", hidden_size);
    own.set("feed_forward_length", mlp_size);
    own.set("block_count", layers);
    own.set("attention.head_count", heads);
    own.set("attention.layer_norm_epsilon", norm_eps);
    own.set("image_mean", mean.to_vec());
    own.set("image_std", std.to_vec());
    (vision.family.to_gguf)(vision, &mut own);

    let mut keys = Keys::default();
    keys.set("general.architecture", "clip");
    keys.set("general.type", "mmproj");
    keys.set("clip.has_vision_encoder", true);
    keys.set("clip.projector_type", vision.family.projector);
    keys.set(if activation == Activation::Silu { "clip.use_silu" } else { "clip.use_gelu" }, true);
    keys.nest("clip.vision", own);
    keys.set(VERSION, CURRENT_VERSION);
    if let Origin::Folder { config, processor } = &vision.origin {
        extras::write_vision(config, processor, &mut keys);
    }
    keys
}

fn special_token(vocabulary: &Vocabulary, spelling: &str) -> Option<usize> {
    match vocabulary {
        Vocabulary::Gguf(lists) => lists.tokens.iter().position(|token| token == spelling),
        Vocabulary::Json { tokenizer, .. } => {
            let file: Value = serde_json::from_str(tokenizer).ok()?;
            let token =
                file["added_tokens"].as_array()?.iter().find(|it| it["content"] == spelling);
            usize::try_from(token?["id"].as_u64()?).ok()
        }
    }
}
