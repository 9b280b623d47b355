//! A vision encoder in a GGUF file of its own, as llama.cpp's converter writes it.

use std::path::Path;

use super::config::Sizes;
use super::tensor_map::{Source, VisionMap};
use super::{Vision, families};
use crate::families::qwen3_vl;
use crate::file::ON_DISK;
use crate::gguf::read::header::{Array, Header};
use crate::gguf::read::split;
use crate::open::location::Location;
use crate::settings::Settings;
use crate::{Activation, Checkpoint, Config, Error, hf};

const PREFIX: &str = "clip.vision.";
/// The tensors that are for sound, and a copy of one of the language model's embeddings.
const UNUSED: [&str; 3] = ["a.", "mm.a.", "v.token_embd.img_break"];

/// What an mmproj file says about its encoder.
pub(super) struct Mmproj<'a> {
    /// Those under `clip.vision.`.
    pub keys: Settings,
    pub model: &'a Config,
    header: &'a Header,
    /// The language model's.
    location: &'a Location,
}

pub(super) fn open(path: &Path, model: &Checkpoint, location: &Location) -> Result<Vision, Error> {
    let header = split::first_part(path, ON_DISK)?;
    let (all, keys) = (&header.metadata, header.metadata.with_prefix(PREFIX));
    if all.get("general.architecture")? != Some("clip") || keys.value("patch_size").is_none() {
        return Err(Error::NotAnEncoder { path: path.into() });
    }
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
    let mmproj = Mmproj { keys, model: &model.config, header: &header, location };
    let config = (family.from_gguf)(&mmproj)?.validated(path, &model.config)?;

    let mut stored = split::tensors_of_all_parts(&header, ON_DISK)?;
    let mut map = VisionMap::new(Source::Mmproj(&mut stored), &config);
    (family.tensors)(&mut map)?;
    let tensors = map.tensors;
    match stored.keys().find(|name| !UNUSED.iter().any(|prefix| name.starts_with(prefix))) {
        Some(name) => Err(Error::unsupported(path, format!("the extra tensor {name}"))),
        None => Ok(Vision { config, path: path.into(), family, tensors }),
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

    /// The items of a list under `clip.vision.`, which has none if it is absent.
    pub fn integers(&self, key: &str) -> &[i32] {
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
                let all = integers(&header, &format!("{architecture}.{}", qwen3_vl::SECTIONS));
                Ok(all.iter().map(|&it| it.max(0) as usize).collect())
            }
        }
    }
}

fn integers<'a>(header: &'a Header, key: &str) -> &'a [i32] {
    match header.arrays.get(key) {
        Some(Array::Integers(all)) => all,
        _ => &[],
    }
}
