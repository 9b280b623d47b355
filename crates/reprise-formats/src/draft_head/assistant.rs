//! Gemma 4's assistant: a few narrow layers of Gemma 4 that attend to the model's own keys and values.

use std::path::Path;

use super::DraftHead;
use crate::families::gemma4::GEMMA4;
use crate::tensor_map::{OUTPUT, Source, TensorMap};
use crate::{Config, Error, Mixer, Tensor};

/// `config` is the assistant's, read as if its layers had keys and values of their own. `output` gives its logits.
pub(crate) fn read(
    source: Source,
    mut config: Config,
    output: Tensor,
    path: &Path,
    model: &Config,
) -> Result<DraftHead, Error> {
    for layer in &mut config.layers {
        let Mixer::Attention(own) = &mut layer.mixer else { continue };
        // It reads the last layer of its kind that has any.
        let mut theirs =
            model.layers.iter().enumerate().filter_map(|(n, it)| Some((n, it.mixer.attention()?)));
        let (from, _) = theirs
            .rfind(|(_, it)| it.kv_from.is_none() && it.window.is_some() == own.window.is_some())
            .filter(|(_, it)| {
                (it.kv_heads, it.head_dim) == (own.kv_heads, own.head_dim) && it.window != Some(1)
            })
            .ok_or_else(|| {
                Error::unsupported(path, "an assistant for a model with other keys and values")
            })?;
        own.kv_from = Some(from);
    }
    let mut map = TensorMap::new(source, &config, false);
    GEMMA4.name_layers(&mut map)?;
    map.norm("norm", "norm", "output_norm")?;
    for (ours, name) in
        [("head.join.weight", "pre_projection"), ("head.back.weight", "post_projection")]
    {
        let tensor =
            map.take_outside(&format!("{name}.weight"), &format!("nextn.{name}.weight"))?;
        map.put(ours, tensor);
    }
    map.put(OUTPUT, output);
    let tensors = map.tensors;
    Ok(DraftHead { is_assistant: true, family: &GEMMA4, config, tensors })
}
