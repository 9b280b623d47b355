//! A head for multi-token prediction: one more layer like the model's last attention layer, and what leads into it.

use std::collections::BTreeMap;
use std::path::Path;

use super::DraftHead;
use crate::families::qwen4_exp;
use crate::hf::shards::Shards;
use crate::settings::Settings;
use crate::tensor_map::layout::Layouts;
use crate::tensor_map::{Source, TensorMap};
use crate::{Config, Error, Family, Tensor};

/// Where a folder keeps its head.
#[derive(Clone, Copy)]
enum Place {
    /// Under a root of its own, as in Qwen's.
    Apart,
    /// As the layer after the last, as in DeepSeek's and GLM's.
    AfterLayers,
}

/// The head among a folder's tensors, and how GGUF stores it.
pub(crate) fn of_folder(
    shards: &Shards,
    family: &'static Family,
    settings: &Settings,
    model: &Config,
) -> Option<Result<(DraftHead, Layouts), Error>> {
    let (root, layers) = (family.names.root(shards), family.names.layers);
    let is_apart = |root: &&str| shards.contains(&format!("{root}pre_fc_norm_hidden.weight"));
    let (place, root) = match ["mtp.", "model.mtp."].into_iter().find(is_apart) {
        Some(root) => (Place::Apart, root),
        None if shards.contains(&format!("{root}{layers}.{}.hnorm.weight", model.layers.len())) => {
            (Place::AfterLayers, root)
        }
        None => return None,
    };
    Some(read(Source::Folder { shards, root, layers, settings }, place, family, model))
}

/// The head in the `blocks` of the file at `path` that follow the model's layers. Of several, the first serves all drafts.
pub(crate) fn of_gguf(
    mut blocks: BTreeMap<String, Tensor>,
    path: &Path,
    family: &'static Family,
    model: &Config,
) -> Result<DraftHead, Error> {
    let own = format!("blk.{}.", model.layers.len());
    // These repeat the model's own.
    let is_copy = |name: &str| {
        name.contains(".nextn.embed_tokens.") || name.contains(".nextn.shared_head_head.")
    };
    blocks.retain(|name, _| name.starts_with(&own) && !is_copy(name));
    let (head, _) = read(Source::Gguf(&mut blocks), Place::AfterLayers, family, model)?;
    blocks
        .keys()
        .next()
        .map_or(Ok(head), |name| Err(Error::unsupported(path, format!("the extra tensor {name}"))))
}

fn read(
    source: Source,
    place: Place,
    family: &'static Family,
    model: &Config,
) -> Result<(DraftHead, Layouts), Error> {
    let layer = model
        .layers
        .iter()
        .rfind(|layer| layer.mixer.attention().is_some_and(|it| it.kv_from.is_none()));
    let config = Config {
        layers: Vec::from_iter(layer.cloned()),
        ngrams: None,
        per_layer_size: 0,
        ..model.clone()
    };
    let (mut map, number) =
        (TensorMap::new(source, &config, family.adds_one_to_norms), model.layers.len());
    let names = match place {
        Place::Apart => {
            ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"].map(String::from)
        }
        Place::AfterLayers => {
            map.first_in_folder = number;
            ["enorm", "hnorm", "eh_proj", "shared_head.norm"]
                .map(|name| format!("layers.{number}.{name}"))
        }
    };
    (map.first_in_gguf, map.layouts) = (number, Some(Layouts::new()));
    family.name_layers(&mut map)?;

    let ([embed_norm, hidden_norm, join, norm], gguf) =
        (names, |name| format!("blk.{number}.nextn.{name}"));
    map.norm("head.embed_norm", &embed_norm, &gguf("enorm"))?;
    map.norm_of(config.streams_width(), "head.hidden_norm", &hidden_norm, &gguf("hnorm"))?;
    if config.streams.is_some() {
        join_for_streams(&mut map, &gguf("eh_proj.weight"))?;
        qwen4_exp::mixture(&mut map, "out_mixture", "hyper_connection_mixer", &gguf("hc_head"))?;
    } else {
        map.weight("head.join", &join, &gguf("eh_proj"))?;
        map.norm("norm", &norm, &gguf("shared_head_norm"))?;
    }
    let (tensors, layouts) = (map.tensors, map.layouts.unwrap_or_default());
    Ok((DraftHead { is_assistant: false, family, config, tensors }, layouts))
}

/// Each stream takes the same embedding, so the join is two matrices. GGUF stores them side by side.
fn join_for_streams(map: &mut TensorMap, gguf: &str) -> Result<(), Error> {
    let size = map.config.hidden_size;
    let halves = match map.is_gguf() {
        true => map
            .take(gguf)?
            .expect_shape(&[size, 2 * size])?
            .as_matrix(2 * size)?
            .alternate(size, 1)?,
        false => [map.take("fc_embedding.weight")?, map.take("fc_hidden.weight")?],
    };
    map.gguf_stores_side_by_side(gguf, &halves)?;
    for (half, name) in halves.into_iter().zip(["head.embed.weight", "head.hidden.weight"]) {
        map.put(name, half);
    }
    Ok(())
}
