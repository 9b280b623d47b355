//! A vision encoder among the weights of a Hugging Face folder.

use std::path::{Path, PathBuf};

use reprise_image::Filter;
use serde_json::json;

use super::config::Sizes;
use super::families::VisionFamily;
use super::tensor_map::{Source, VisionMap};
use super::{Origin, Vision, VisionConfig, families};
use crate::file::{self, ON_DISK};
use crate::hf::shards::Shards;
use crate::settings::Settings;
use crate::{Activation, Checkpoint, Config, Error, hf};

/// Where transformers 4 keeps the image processor's settings. Version 5 nests them in the second.
const PREPROCESSOR: &str = "preprocessor_config.json";
const PROCESSOR: &str = "processor_config.json";
const VISION_CONFIG: &str = "vision_config";

/// What a folder says about its encoder, with the family's defaults filled in.
pub(crate) struct Folder<'a> {
    /// All of config.json.
    pub outer: Settings,
    pub vision: Settings,
    /// The image processor's.
    pub processor: Settings,
    pub model: &'a Config,
}

pub(super) fn open(folder: &Path, model: &Checkpoint) -> Result<Option<Vision>, Error> {
    let outer = Settings::read(&folder.join(hf::CONFIG))?;
    if outer.object(VISION_CONFIG)?.is_none() {
        return Ok(None);
    }
    let model_type = outer.require("model_type")?;
    let family =
        families::of_model_type(model_type).ok_or_else(|| outer.unsupported("model_type"))?;
    let processor = match Settings::read(&folder.join(PROCESSOR))?.object("image_processor")? {
        Some(nested) => nested,
        None => {
            file::require(
                &folder.join(PREPROCESSOR),
                "download it into the folder of the weights, as `reprise pull` does for a model from the hub",
            )?;
            Settings::read(&folder.join(PREPROCESSOR))?
        }
    };
    let origin =
        Origin::Folder { config: outer.values.clone(), processor: processor.values.clone() };
    let config = config(family, outer, processor, &model.config)?;

    let shards = Shards::open(folder, ON_DISK)?;
    let mut map = VisionMap::new(Source::Folder(&shards), &config);
    (family.tensors)(&mut map)?;
    let VisionMap { tensors, layouts, .. } = map;
    Ok(Some(Vision { config, path: folder.into(), family, origin, layouts, tensors }))
}

/// Those that may hold the image processor's settings, if the folder's config has an encoder.
pub(super) fn processor_files(folder: &Path) -> Vec<PathBuf> {
    let config = Settings::read(&folder.join(hf::CONFIG));
    let has_encoder = config.is_ok_and(|config| config.value(VISION_CONFIG).is_some());
    [PREPROCESSOR, PROCESSOR].iter().filter(|_| has_encoder).map(|it| folder.join(it)).collect()
}

/// From all of config.json and the image processor's settings, which an mmproj file may have kept.
pub(super) fn config(
    family: &VisionFamily,
    outer: Settings,
    mut processor: Settings,
    model: &Config,
) -> Result<VisionConfig, Error> {
    let vision = outer.object(VISION_CONFIG)?;
    let mut vision = vision.ok_or_else(|| outer.expected(VISION_CONFIG, "an object"))?;
    vision.fill(family.vision_defaults);
    processor.fill(family.processor_defaults);
    Folder { outer, vision, processor, model }.config(family.from_json)
}

impl Folder<'_> {
    fn config(
        &self,
        read: fn(&Folder) -> Result<VisionConfig, Error>,
    ) -> Result<VisionConfig, Error> {
        let processor = &self.processor;
        processor.refuse_unless("do_resize", &[json!(true)])?;
        processor.refuse_unless("do_rescale", &[json!(true)])?;
        processor.refuse_unless("rescale_factor", &[json!(1.0 / 255.0)])?;
        processor.refuse_unless("do_pan_and_scan", &[json!(false)])?;
        let mut config = read(self)?;
        // These are Pillow's numbers for its filters.
        config.filter = match processor.get::<usize>("resample")? {
            None => config.filter,
            Some(1) => Filter::Lanczos,
            Some(2) => Filter::Bilinear,
            Some(3) => Filter::Bicubic,
            Some(_) => return Err(processor.unsupported("resample")),
        };
        config.validated(&self.outer.path, self.model)
    }

    /// Each size is looked for under all the names that the families have for it.
    pub fn sizes(&self) -> Result<Sizes, Error> {
        let vision = &self.vision;
        let key = |keys: [&'static str; 2]| keys[usize::from(vision.value(keys[0]).is_none())];
        let heads = vision.require(key(["num_heads", "num_attention_heads"]))?;
        vision.refuse_unless("num_key_value_heads", &[json!(heads)])?;
        let activation = key(["hidden_activation", "hidden_act"]);
        Ok(Sizes {
            hidden_size: vision.require(key(["mm_embed_dim", "hidden_size"]))?,
            mlp_size: vision.require("intermediate_size")?,
            layers: vision.require(key(["depth", "num_hidden_layers"]))?,
            heads,
            patch: vision.require("patch_size")?,
            norm_eps: vision.require(key(["rms_norm_eps", "layer_norm_eps"]))?,
            activation: Activation::of_mlp(vision, activation, Activation::GeluTanh)?,
            mean: self.colours("image_mean", 0.0)?,
            std: self.colours("image_std", 1.0)?,
        })
    }

    fn colours(&self, key: &str, neutral: f32) -> Result<[f32; 3], Error> {
        if self.processor.get("do_normalize")? == Some(false) {
            return Ok([neutral; 3]);
        }
        let all = self.processor.list(key)?.unwrap_or_default();
        all.try_into().map_err(|_| self.processor.expected(key, "three numbers"))
    }

    /// A number within one of the image processor's objects, such as `size`.
    pub fn size(&self, object: &str, key: &str) -> Result<usize, Error> {
        let sizes = self.processor.object(object)?;
        sizes.ok_or_else(|| self.processor.expected(object, "an object"))?.require(key)
    }

    /// The base of the encoder's RoPE.
    pub fn rope_base(&self, usual: f64) -> Result<f64, Error> {
        let parameters = self.vision.object("rope_parameters")?;
        Ok(parameters.as_ref().unwrap_or(&self.vision).get("rope_theta")?.unwrap_or(usual))
    }

    /// The language model's part of config.json.
    pub fn text(&self) -> Result<Settings, Error> {
        hf::config::of_language_model(&self.outer)
    }
}
