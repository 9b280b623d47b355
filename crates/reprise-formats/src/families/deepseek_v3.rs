//! DeepSeek-V3 and R1, and GLM-4.7-Flash: GLM-4.5's experts, after latent attention.

use serde_json::json;

use super::blocks;
use super::family::Family;
use super::glm4_moe::{self, GLM4_MOE};
use crate::config::inverse_root;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::rope::RopeKeys;
use crate::rope::yarn_magnitude;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Config, Error, Latent, Layer, Rope};

/// A tenth of transformers' `mscale_all_dim`.
const YARN_WEIGHT: &str = "rope.scaling.yarn_log_multiplier";

/// GGUF has one architecture for both generations, so their vocabularies tell them apart.
const V2_VOCAB_SIZE: usize = 102_400;
const V3_VOCAB_SIZE: usize = 129_280;

pub(super) const DEEPSEEK_V3: Family = Family {
    name: "deepseek_v3",
    model_types: &["deepseek_v3"],
    gguf_architectures: &["deepseek2"],
    exported_as: "deepseek2",
    defaults: r#"{"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
        "num_attention_heads": 128, "max_position_embeddings": 4096, "kv_lora_rank": 512, "q_lora_rank": 1536,
        "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "rope_interleave": true,
        "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_shared_experts": 1,
        "first_k_dense_replace": 3, "norm_topk_prob": true, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4}"#,
    from_json,
    // The converter left out the groups until late in 2025.
    correct_gguf: |m| {
        if m.keys.values.get("vocab_size").is_some_and(|size| size == V3_VOCAB_SIZE) {
            m.keys.fill(r#"{"expert_group_count": 8, "expert_group_used_count": 4}"#);
        }
    },
    from_gguf,
    to_gguf,
    layer_tensors,
    ..GLM4_MOE
};

pub(super) const GLM4_MOE_LITE: Family = Family {
    model_types: &["glm4_moe_lite"],
    defaults: r#"{"vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47,
        "num_attention_heads": 20, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "kv_lora_rank": 512,
        "q_lora_rank": 768, "qk_rope_head_dim": 64, "qk_nope_head_dim": 192, "v_head_dim": 256, "rope_interleave": true,
        "n_routed_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536, "n_shared_experts": 1,
        "first_k_dense_replace": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.8}"#,
    ..DEEPSEEK_V3
};

/// YaRN's correction, by `yarn_weight`, goes into the scale, and so also reaches what RoPE does not turn.
fn attention(heads: usize, rank: usize, rope: Rope, yarn_weight: f64, latent: Latent) -> Attention {
    let correction = yarn_magnitude(rope.stretch(), yarn_weight) as f32;
    let scale = inverse_root(latent.key_dim as f64 + rope.dims as f64) * correction * correction;
    Attention {
        scale,
        latent: Some(latent),
        ..Attention::new(heads, 1, rank.saturating_add(rope.dims), rope)
    }
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    let (heads, keys) = (s.require("num_attention_heads")?, RopeKeys::of(s)?);
    s.refuse_unless("num_key_value_heads", &[json!(heads)])?;
    let latent = Latent {
        query_rank: s.get("q_lora_rank")?,
        key_dim: s.require("qk_nope_head_dim")?,
        value_dim: s.require("v_head_dim")?,
        is_interleaved: s.get("rope_interleave")? == Some(true),
    };
    let (rope, weight) =
        (keys.rope(s.require("qk_rope_head_dim")?)?, keys.keys.get("mscale_all_dim")?);
    glm4_moe::from_json(
        s,
        &attention(heads, s.require("kv_lora_rank")?, rope, weight.unwrap_or(0.0), latent),
    )
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let keys = &m.keys;
    if keys.get("vocab_size")? == Some(V2_VOCAB_SIZE) {
        return Err(Error::unsupported(&keys.path, "the softmax routing of DeepSeek-V2"));
    }
    if keys.value("attention.key_length_mla").is_none() {
        return Err(Error::unsupported(
            &keys.path,
            "latent attention as it was converted before April 2025",
        ));
    }
    // These follow from the others.
    ["attention.key_length", "attention.value_length", "attention.head_count_kv"]
        .iter()
        .for_each(|it| keys.accept(it));
    let mut rope = m.rope(keys.require("rope.dimension_count")?)?;
    let weight = keys.get::<f32>(YARN_WEIGHT)?.map_or(0.0, |tenth| f64::from(10.0 * tenth));
    rope.attention_factor /= yarn_magnitude(rope.stretch(), f64::from(weight != 0.0)) as f32;
    let latent = Latent {
        query_rank: keys.get("attention.q_lora_rank")?.filter(|&rank| rank > 0),
        key_dim: keys.require::<usize>("attention.key_length_mla")?.saturating_sub(rope.dims),
        value_dim: keys.require("attention.value_length_mla")?,
        is_interleaved: true,
    };
    let (heads, rank) =
        (keys.require("attention.head_count")?, keys.require("attention.kv_lora_rank")?);
    glm4_moe::from_gguf(m, &attention(heads, rank, rope, weight, latent))
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    let Attention {
        head_dim,
        latent: Some(latent @ Latent { is_interleaved: true, .. }),
        rope: Some(rope),
        ..
    } = writer.attention(false)?
    else {
        return Err(Error::NotForGguf {
            what: "latent attention whose RoPE is not interleaved".into(),
        });
    };
    let keys = &mut writer.keys;
    keys.set_some("attention.q_lora_rank", latent.query_rank);
    keys.set("attention.kv_lora_rank", head_dim - rope.dims);
    keys.set("attention.value_length", head_dim - rope.dims);
    keys.set("attention.key_length_mla", latent.key_dim + rope.dims);
    keys.set("attention.value_length_mla", latent.value_dim);
    if let Some(weight) =
        RopeKeys::of(writer.settings)?.keys.get::<f64>("mscale_all_dim")?.filter(|&it| it != 0.0)
    {
        keys.set(YARN_WEIGHT, (0.1 * weight) as f32);
        keys.remove("rope.scaling.attn_factor");
        keys.set_some(
            "rope.scaling.attn_factor",
            Some(rope.attention_factor).filter(|&it| it != 1.0),
        );
    }
    glm4_moe::to_gguf(writer)
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    const BIAS: Bias = Bias::If("attention_bias");
    if let Some(Attention { heads, head_dim, latent: Some(latent), rope: Some(rope), .. }) =
        layer.mixer.attention()
        && !map.is_adapter()
    {
        if let Some(rank) = latent.query_rank {
            map.linear("attn.q_down", "self_attn.q_a_proj", "attn_q_a", BIAS)?;
            map.norm_of(rank, "attn.q_norm", "self_attn.q_a_layernorm", "attn_q_a_norm")?;
            map.weight("attn.q", "self_attn.q_b_proj", "attn_q_b")?;
        } else {
            map.weight("attn.q", "self_attn.q_proj", "attn_q")?;
        }
        let rank = head_dim - rope.dims;
        let stored = ["self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"];
        blocks::fused(map, ["attn.latent", "attn.k_rotated"], [rank, rope.dims], stored, BIAS)?;
        map.norm_of(rank, "attn.latent_norm", "self_attn.kv_a_layernorm", "attn_kv_a_norm")?;
        head_matrices(map, *heads, *latent)?;
        map.linear("attn.out", "self_attn.o_proj", "attn_output", BIAS)?;
    }
    blocks::mlp_norm(map)?;
    glm4_moe::feed_forward(map, layer)
}

/// transformers makes each head's key and value of the latent vector. The keys' matrix, transposed, takes a query there instead.
fn head_matrices(
    map: &mut TensorMap,
    heads: usize,
    Latent { key_dim, value_dim, .. }: Latent,
) -> Result<(), Error> {
    let (keys, values) = if map.is_gguf() {
        (map.take("attn_k_b.weight")?.unstack(heads)?, map.take("attn_v_b.weight")?.unstack(heads)?)
    } else {
        let both = map.take("self_attn.kv_b_proj.weight")?;
        if both.scales().is_some() {
            let problem = "latent attention cannot use it in FP8; use a GGUF file of this model, or its weights in bf16";
            return Err(both.invalid(problem.into()));
        }
        let parts = both.split(&[key_dim, value_dim].repeat(heads))?;
        let keys = parts.iter().step_by(2).map(|it| it.transposed()).collect::<Result<_, _>>()?;
        (keys, parts.into_iter().skip(1).step_by(2).collect())
    };
    for (side, matrices) in [("k", keys), ("v", values)] {
        for (head, matrix) in matrices.into_iter().enumerate() {
            map.gguf_stacks(&format!("attn_{side}_b.weight"), &matrix);
            map.put(&format!("attn.{side}.{head}.weight"), matrix);
        }
    }
    Ok(())
}
