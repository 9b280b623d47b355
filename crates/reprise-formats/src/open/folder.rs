//! A checkpoint from a Hugging Face folder.

use std::path::Path;

use super::{companion, pooler};
use crate::draft_head::mtp;
use crate::file::Remote;
use crate::hf::shards::Shards;
use crate::hf::{self, CONFIG, GENERATION_CONFIG};
use crate::settings::Settings;
use crate::tensor_map::{EMBED, OUTPUT, Source};
use crate::{Checkpoint, Config, Error, Family, SamplingDefaults, TextAssets, families, file};

/// What a config.json says about its language model.
pub(crate) struct LanguageModel {
    pub family: &'static Family,
    /// With the family's defaults filled in.
    pub settings: Settings,
    pub config: Config,
}

impl LanguageModel {
    pub fn read(config_json: &Settings) -> Result<Self, Error> {
        let mut settings = hf::config::of_language_model(config_json)?;
        let family = families::of_config(&settings)?;
        settings.fill(family.defaults);
        settings.fill(hf::config::DEFAULTS);
        let config = (family.from_json)(&settings)?;
        hf::unread::refuse(&settings, &config)?;
        Ok(Self { family, config: config.validated(&settings.path)?, settings })
    }
}

pub(super) fn open(folder: &Path, remote: Remote<'_>) -> Result<Checkpoint, Error> {
    file::require(&folder.join(CONFIG), "download it into the folder of the weights")?;
    let outer = Settings::read(&folder.join(CONFIG))?;
    companion::refuse_folder(folder, &outer)?;
    let LanguageModel { family, settings, config } = LanguageModel::read(&outer)?;
    let generation = Settings::read(&folder.join(GENERATION_CONFIG))?;
    hf::suppression::refuse_other_rules(hf::suppression::source(&generation, &outer))?;

    let shards = Shards::open(folder, remote)?;
    let (embed, output, missing_head) = match hf::tensors::embedding_and_output(
        &shards,
        if config.encoder.is_some() { hf::tensors::Names::USUAL } else { family.names },
        &settings,
    ) {
        Ok((embed, output)) => (embed, output, None),
        // Only a model that generates needs its head.
        Err(error) => (shards.tensor(&family.names.embedding(&shards))?, None, Some(error)),
    };
    let mut tensors = family.tensors(Source::folder(&shards, family.names, &settings), &config)?;
    tensors.insert(EMBED.into(), embed.renamed(EMBED.into()));
    tensors.extend(output.map(|output| (OUTPUT.into(), output.renamed(OUTPUT.into()))));
    hf::tensors::refuse_unread(&shards, family.names, config.layers.len(), folder)?;

    let head = mtp::of_folder(&shards, family, &settings, &config);
    let mut checkpoint = Checkpoint {
        draft_head: head.map(|head| head.map(|(head, _)| head).map_err(|error| error.to_string())),
        sampling: SamplingDefaults::from_generation_config(&generation)?,
        text: hf::text::read(folder, &[&outer, &settings, &generation])?,
        pooler: None,
        pooler_problem: None,
        format: "safetensors",
        holds_vision_encoder: false,
        family,
        config,
        tensors,
    };
    let weights = (&shards, family.names.root(&shards));
    let found = pooler::of_folder(&checkpoint, folder, remote, &settings, weights);
    match (found, missing_head) {
        (found, None) => pooler::attach(&mut checkpoint, folder, found)?,
        (Ok(None), Some(error)) => return Err(error),
        (found, Some(_)) => pooler::attach_as_only_head(&mut checkpoint, folder, found)?,
    }
    Ok(checkpoint)
}

pub(super) fn open_text(folder: &Path) -> Result<TextAssets, Error> {
    let outer = Settings::read(&folder.join(CONFIG))?;
    let generation = Settings::read(&folder.join(GENERATION_CONFIG))?;
    hf::text::read(folder, &[&outer, &hf::config::of_language_model(&outer)?, &generation])
}
