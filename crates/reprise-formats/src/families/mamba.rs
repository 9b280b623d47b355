//! How the families with Mamba2 layers store them.

use serde_json::Value;

use super::blocks;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Error, Mamba, Mixer};

/// transformers cuts each step's length to this range, which in published models is all positive numbers.
pub(super) fn refuse_step_limit(s: &Settings) -> Result<(), Error> {
    for key in ["time_step_limit", "mamba_dt_limit"] {
        let Some(Value::Array(range)) = s.value(key) else { continue };
        // JSON has no infinity, so each program spells it in its own way.
        if !matches!(&range[..], [least, most] if least.as_f64() == Some(0.0) && !most.is_number())
        {
            return Err(s.unsupported(key));
        }
    }
    Ok(())
}

pub(super) fn from_gguf(Metadata { keys, .. }: &Metadata) -> Result<Mamba, Error> {
    let heads = keys.require("ssm.time_step_rank")?;
    Ok(Mamba {
        heads,
        head_dim: keys.require::<usize>("ssm.inner_size")?.checked_div(heads).unwrap_or(0),
        groups: keys.require("ssm.group_count")?,
        state_size: keys.require("ssm.state_size")?,
        taps: keys.require("ssm.conv_kernel")?,
    })
}

pub(super) fn to_gguf(writer: &mut MetadataWriter) {
    writer.kv_heads_by_layer();
    for layer in &writer.config.layers {
        if let Mixer::Mamba(Mamba { heads, head_dim, groups, state_size, taps }) = layer.mixer {
            writer.keys.set("ssm.conv_kernel", taps);
            writer.keys.set("ssm.state_size", state_size);
            writer.keys.set("ssm.group_count", groups);
            writer.keys.set("ssm.inner_size", heads.saturating_mul(head_dim));
            writer.keys.set("ssm.time_step_rank", heads);
        }
    }
}

/// The tensors that transformers keeps in `module`. `bias` is that of the two projections.
pub(super) fn tensors(
    map: &mut TensorMap,
    mamba: Mamba,
    module: &str,
    bias: Bias,
) -> Result<(), Error> {
    if map.is_adapter() {
        return Ok(());
    }
    let Mamba { heads, head_dim, groups, state_size, taps } = mamba;
    let (width, channels) = (heads * head_dim, heads * head_dim + 2 * groups * state_size);
    let name = |map: &TensorMap, hf: &str, gguf: &str| {
        map.by_format(&format!("{module}.{hf}"), gguf).to_owned()
    };
    let (ours, rows) = (["mamba.z", "mamba.xbc", "mamba.dt"], [width, channels, heads]);
    blocks::fused(map, ours, rows, [&format!("{module}.in_proj"), "ssm_in"], bias)?;
    map.linear("mamba.out", &format!("{module}.out_proj"), "ssm_out", bias)?;
    let convolution = map.take(&name(map, "conv1d.weight", "ssm_conv1d.weight"))?;
    map.put_weight("mamba.taps", "ssm_conv1d.weight", convolution.reshaped(&[channels, taps])?);
    let is_biased =
        map.setting("use_conv_bias")?.or(map.setting("mamba_conv_bias")?) != Some(false);
    if is_biased && map.has(&name(map, "conv1d.bias", "ssm_conv1d.bias")) {
        map.parameter("mamba.bias", &format!("{module}.conv1d.bias"), "ssm_conv1d.bias")?;
    }
    map.parameter("mamba.step", &format!("{module}.dt_bias"), "ssm_dt.bias")?;

    // GGUF gives these vectors a row for each head or group.
    let vectors = [
        ("decay", "A_log", "ssm_a", [heads, 1]),
        ("skip", "D", "ssm_d", [heads, 1]),
        ("norm", "norm.weight", "ssm_norm.weight", [groups, width / groups]),
    ];
    for (ours, hf, gguf, shape) in vectors {
        let len = shape[0] * shape[1];
        let mut vector = map.take(&name(map, hf, gguf))?.as_matrix(1)?.reshaped(&[len])?;
        if ours == "decay" && !map.is_gguf() {
            vector = vector.mapped(len, |log| -libm::expf(log))?;
        }
        map.gguf_stores(gguf, &vector.as_matrix(shape[0])?);
        map.put(&format!("mamba.{ours}.weight"), vector);
    }
    Ok(())
}
