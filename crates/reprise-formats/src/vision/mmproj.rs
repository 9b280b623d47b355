//! A vision encoder in a GGUF file of its own, as llama.cpp's converter writes it.

use std::collections::BTreeMap;
use std::path::Path;

use super::config::Sizes;
use super::tensor_map::{Source, VisionMap};
use super::{Origin, Vision, VisionConfig, families, folder, ollama};
use crate::families::qwen3_vl;
use crate::file::{ON_DISK, Remote};
use crate::gguf::read::header::{Array, Header};
use crate::gguf::read::ollama::is_for_pictures;
use crate::gguf::read::{extras, split};
use crate::open::location::Location;
use crate::settings::Settings;
use crate::{Activation, Checkpoint, Config, Error, Tensor, hf};

pub(super) const PREFIX: &str = "clip.vision.";
/// A copy of one of the language model's embeddings.
pub(crate) const ROW_BREAK: &str = "v.token_embd.img_break";
/// That, and the tensors that are for sound.
const UNUSED: [&str; 3] = [ROW_BREAK, "a.", "mm.a."];

/// What an mmproj file says about its encoder.
pub(crate) struct Mmproj<'a> {
    /// Those under `clip.vision.`.
    pub keys: Settings,
    pub model: &'a Config,
    header: &'a Header,
    /// The language model's.
    location: &'a Location,
}

pub(super) fn open(
    path: &Path,
    remote: Remote<'_>,
    model: &Checkpoint,
    location: &Location,
) -> Result<Vision, Error> {
    let mut header = split::first_part(path, remote)?;
    let is_clip = header.metadata.get("general.architecture")? == Some("clip");
    if is_clip && header.metadata.value(&format!("{PREFIX}patch_size")).is_some() {
        let stored = split::tensors_of_all_parts(&header, remote)?;
        return read(&header, stored, Origin::Mmproj, model, location);
    }
    if is_clip || !header.tensors.iter().any(|tensor| is_for_pictures(&tensor.name)) {
        return Err(Error::NotAnEncoder { path: path.into() });
    }
    let stored = split::tensors_of_all_parts(&header, remote)?;
    let stored = ollama::translate(&mut header, stored);
    let vision = stored.and_then(|stored| read(&header, stored, Origin::Ollama, model, location));
    vision.map_err(|cause| Error::OllamasEncoder { cause: cause.into() })
}

fn read(
    header: &Header,
    mut stored: BTreeMap<String, Tensor>,
    origin: Origin,
    model: &Checkpoint,
    location: &Location,
) -> Result<Vision, Error> {
    let (path, all, keys) =
        (&header.file.path, &header.metadata, header.metadata.with_prefix(PREFIX));
    // A file that also has an encoder of sound names a type for each.
    let key = ["clip.vision.projector_type", "clip.projector_type"]
        .into_iter()
        .find(|it| all.value(it).is_some());
    let key = key.unwrap_or("clip.projector_type");
    let family = families::of_projector(all.require(key)?).ok_or_else(|| all.unsupported(key))?;
    let (width, own_width) = (keys.require::<usize>("projection_dim")?, model.config.hidden_size);
    if width != own_width || !family.language_models.contains(&model.family.name) {
        let (theirs, own) = (family.language_models[0], model.family.name);
        let problem =
            format!("it is for {theirs} with a width of {width}, not {own} with {own_width}");
        return Err(Error::OtherEncoder { path: path.into(), problem });
    }
    let config = match extras::vision_settings(all)? {
        // GGUF has a patch colour after colour, whatever the folder had.
        Some([outer, processor]) => VisionConfig {
            has_planar_patches: true,
            ..folder::config(family, outer, processor, &model.config)?
        },
        None => {
            let mmproj = Mmproj { keys, model: &model.config, header, location };
            (family.from_gguf)(&mmproj)?.validated(path, &model.config)?
        }
    };

    let mut map = VisionMap::new(Source::Mmproj(&mut stored), &config);
    map.is_ollamas = matches!(origin, Origin::Ollama);
    (family.tensors)(&mut map)?;
    let VisionMap { tensors, layouts, .. } = map;
    match stored.keys().find(|name| !UNUSED.iter().any(|prefix| name.starts_with(prefix))) {
        Some(name) => Err(Error::unsupported(path, format!("the extra tensor {name}"))),
        None => Ok(Vision { config, path: path.clone(), family, origin, layouts, tensors }),
    }
}

impl Mmproj<'_> {
    pub fn sizes(&self) -> Result<Sizes, Error> {
        let (keys, all) = (&self.keys, &self.header.metadata);
        let is_silu = all.get("clip.use_silu")? == Some(true);
        Ok(Sizes {
            hidden_size: keys.require("embedding_length")?,
            mlp_size: keys.require("feed_forward_length")?,
            layers: keys.require("block_count")?,
            heads: keys.require("attention.head_count")?,
            patch: keys.require("patch_size")?,
            norm_eps: keys.require("attention.layer_norm_epsilon")?,
            activation: if is_silu { Activation::Silu } else { Activation::GeluTanh },
            mean: self.colours("image_mean")?,
            std: self.colours("image_std")?,
        })
    }

    fn colours(&self, key: &str) -> Result<[f32; 3], Error> {
        match self.header.arrays.get(&format!("{PREFIX}{key}")) {
            Some(Array::Floats(all)) if all.len() == 3 => Ok([all[0], all[1], all[2]]),
            _ => Err(self.keys.expected(key, "three numbers")),
        }
    }

    /// The base of the encoder's RoPE, which only Ollama's converter writes.
    pub fn rope_base(&self, usual: f64) -> Result<f64, Error> {
        Ok(self.keys.get("rope.freq_base")?.unwrap_or(usual))
    }

    /// The items of a list under `clip.vision.`, which has none if it is absent.
    pub fn integers(&self, key: &str) -> &[i64] {
        integers(self.header, &format!("{PREFIX}{key}"))
    }

    /// Those of the language model's M-RoPE, which only its own files have.
    pub fn sections(&self) -> Result<Vec<usize>, Error> {
        match self.location {
            Location::Folder(folder) => qwen3_vl::sections(&hf::config::of_language_model(
                &Settings::read(&folder.join(hf::CONFIG))?,
            )?),
            Location::Gguf(file) => {
                let header = split::first_part(file, ON_DISK)?;
                let architecture: &str = header.metadata.require("general.architecture")?;
                // Ollama has other names for them, and in its first files of Qwen3-VL none.
                let keys = [qwen3_vl::SECTIONS, "mrope_sections", "rope.mrope_section"];
                let lists = keys.map(|key| integers(&header, &format!("{architecture}.{key}")));
                Ok(match lists.into_iter().find(|list| !list.is_empty()) {
                    Some(all) => all.iter().map(|&it| it.max(0) as usize).collect(),
                    None if architecture.starts_with("qwen3vl") => qwen3_vl::USUAL_SECTIONS.into(),
                    None => Vec::new(),
                })
            }
        }
    }
}

fn integers<'a>(header: &'a Header, key: &str) -> &'a [i64] {
    match header.arrays.get(key) {
        Some(Array::Integers(all)) => all,
        _ => &[],
    }
}
