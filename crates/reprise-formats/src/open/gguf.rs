//! A checkpoint from a GGUF file.

use std::collections::BTreeMap;
use std::path::Path;

use super::folder::LanguageModel;
use super::{companion, pooler};
use crate::draft_head::mtp;
use crate::families::{qwen3, qwen3_next};
use crate::file::{ON_DISK, Remote};
use crate::gguf::read::metadata::Metadata;
use crate::gguf::read::tensors::take;
use crate::gguf::read::{extras, ollama, split, text};
use crate::gguf::spec;
use crate::tensor_map::{EMBED, OUTPUT, Source};
use crate::{
    Checkpoint, Config, Error, Family, Mixer, Pooler, SamplingDefaults, Tensor, TextAssets,
    Vocabulary, families,
};

pub(super) fn open(path: &Path, remote: Remote<'_>) -> Result<Checkpoint, Error> {
    let mut first = split::first_part(path, remote)?;
    companion::refuse(&first)?;
    let architecture = first.metadata.require("general.architecture")?;
    let family = families::of_gguf(architecture, &first.metadata)?;
    // Such weights expect their inputs rotated.
    first.metadata.refuse_unless("prism.hadamard.version", &[])?;
    let mut stored = split::tensors_of_all_parts(&first, remote)?;
    let holds_vision_encoder = stored.keys().any(|name| ollama::is_for_pictures(name));
    let mut metadata = Metadata::new(&first, architecture, &mut stored)?;
    let (family, config) = match extras::folder_config(&first.metadata)? {
        Some(config_json) => {
            let LanguageModel { family, config, .. } = LanguageModel::read(&config_json)?;
            (
                family,
                if family.name == qwen3_next::NAME { config } else { with_tiled_heads(config) },
            )
        }
        None => {
            (family.correct_gguf)(&mut metadata);
            let config = (family.from_gguf)(&metadata)?;
            metadata.refuse_unread(config.max_context)?;
            (family, config.validated(&first.file.path)?)
        }
    };
    let tensors = tensors(&mut stored, family, &config)?;
    let mut text = text::take(&mut first)?;
    text::truncate(&mut text, config.vocab_size);
    let blocks = Some(std::mem::take(&mut metadata.draft_blocks)).filter(|it| !it.is_empty());
    let head = blocks.map(|blocks| mtp::of_gguf(blocks, &first.file.path, family, &config));
    let mut checkpoint = Checkpoint {
        draft_head: head.map(|head| head.map_err(|error| error.to_string())),
        tensors,
        sampling: SamplingDefaults::from_gguf(&first.metadata)?,
        text,
        pooler: None,
        pooler_problem: None,
        format: "GGUF",
        holds_vision_encoder,
        family,
        config,
    };
    let (path, left) = (&first.file.path, stored.len());
    let found = pooler::of_gguf(&checkpoint, &first.metadata, &metadata.keys, &mut stored);
    match found {
        // A head of its own may have taken the place of the language model's.
        Ok(Some((Pooler { generates: false, .. }, _))) | Err(_) if stored.len() < left => {
            pooler::attach_as_only_head(&mut checkpoint, path, found)?;
        }
        _ => pooler::attach(&mut checkpoint, path, found)?,
    }
    // Converters keep only what the model computes with, so running without a tensor would be wrong.
    if let Some(name) = stored.keys().next() {
        return Err(Error::unsupported(path, format!("the extra tensor {name}")));
    }
    assume_end_tokens(&mut checkpoint);
    Ok(checkpoint)
}

/// Encoders and embedders were trained with a token at the end of each text, which some files do not say.
fn assume_end_tokens(Checkpoint { text, config, pooler, family, .. }: &mut Checkpoint) {
    let Vocabulary::Gguf(vocabulary) = &mut text.vocabulary else { return };
    if config.encoder.is_some() {
        vocabulary.add_bos.get_or_insert(true);
    }
    if vocabulary.add_eos.is_some() || pooler.as_ref().is_none_or(|it| it.question.is_some()) {
        return;
    }
    vocabulary.add_eos = Some(true);
    if family.name == qwen3::QWEN3.name {
        let end = vocabulary.tokens.iter().position(|token| token == qwen3::END_OF_TEXT);
        vocabulary.eos = end.map(|id| id as u32).or(vocabulary.eos);
    }
}

pub(super) fn open_text(path: &Path) -> Result<TextAssets, Error> {
    text::take(&mut split::first_part(path, ON_DISK)?)
}

/// A folder's config knows nothing of the order that DeltaNet's value heads have in GGUF.
fn with_tiled_heads(mut config: Config) -> Config {
    for layer in &mut config.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer {
            delta.is_tiled = delta.key_heads != delta.value_heads;
        }
    }
    config
}

/// Takes the network's tensors out of `stored`, and gives them their normalised names and row order.
fn tensors(
    stored: &mut BTreeMap<String, Tensor>,
    family: &Family,
    config: &Config,
) -> Result<BTreeMap<String, Tensor>, Error> {
    let embed = stored.remove(spec::EMBED);
    let embed = embed.ok_or_else(|| Error::MissingTensor { name: spec::EMBED.into() })?;
    let mut tensors = family.tensors(Source::Gguf(stored), config)?;
    tensors.insert(EMBED.into(), embed.renamed(EMBED.into()));
    if stored.contains_key(spec::OUTPUT) {
        tensors.insert(OUTPUT.into(), take(stored, spec::OUTPUT)?);
    }
    Ok(tensors)
}
