//! Qwen3.8-Flash-Next: Qwen3.5 with experts, on four residual streams, with an indexer and embeddings of n-grams.

use serde_json::json;

use super::family::Family;
use super::qwen3_5::{self, QWEN3_5};
use super::{ngrams, qwen3_vl};
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Config, Error, Experts, Graph, Indexer, Layer, Mixer, Streams};

const BLOCKS: &str = "attention.compress_ratios";

pub(super) const QWEN4_EXP: Family = Family {
    name: "qwen4_exp",
    graph: Graph::Qwen4,
    model_types: &["qwen4_exp_text", "qwen4_exp"],
    gguf_architectures: &["qwen4exp"],
    exported_as: "qwen4exp",
    defaults: r#"{"vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
        "head_dim": 256, "num_key_value_heads": 2, "max_position_embeddings": 32768, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true,
        "hc_count": 4, "hc_lowrank": 320, "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8,
        "ngram_vocab_size_base": 20000000, "seed": 1234}"#,
    from_json,
    from_gguf,
    to_gguf,
    has_rms_norms: false,
    layer_tensors,
    other_tensors: |map| {
        mixture(map, "out_mixture", "hyper_connection_mixer", "output_hc")
            .and_then(|()| ngrams::table(map))
    },
    ..QWEN3_5
};

/// `names` are those of its heads, their size, and the positions that it chooses.
fn indexer(keys: &Settings, block: usize, names: [&str; 3]) -> Result<Indexer, Error> {
    let [heads, head_dim, positions] = names.map(|name| keys.require::<usize>(name));
    match positions? {
        positions if block > 0 && positions.is_multiple_of(block) => {
            Ok(Indexer { heads: heads?, head_dim: head_dim?, block, blocks: positions / block })
        }
        _ => Err(keys.expected(names[2], &format!("whole blocks of {block}"))),
    }
}

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("output_gate_type", &[json!("silu"), json!("sigmoid")])?;
    s.refuse_unless("indexer_kv_heads", &[json!(1)])?;
    let names = ["indexer_n_heads", "indexer_head_dim", "indexer_budget"];
    let indexer = indexer(s, s.require("indexer_compress_ratio")?, names)?;
    let normalise = s.get("norm_topk_prob")? == Some(true);
    let experts = Experts { normalise, ..json::experts(s, "moe_intermediate_size")? };
    let mut config = qwen3_5::with_any_gate(s, "shared_expert_intermediate_size", Some(experts))?;
    for layer in &mut config.layers {
        if let Mixer::Attention(attention) = &mut layer.mixer {
            attention.indexer = Some(indexer);
        }
    }
    let streams = Streams { count: s.require("hc_count")?, rank: s.require("hc_lowrank")? };
    Ok(Config { streams: Some(streams), ngrams: ngrams::from_json(s)?, ..config })
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let (keys, experts) = (&m.keys, m.experts("expert_feed_forward_length")?);
    let mut config = qwen3_5::from_gguf(m, "expert_shared_feed_forward_length", Some(experts))?;
    let blocks = keys.per_layer(BLOCKS, m.layers)?.unwrap_or(vec![0; m.layers]);
    let names =
        ["attention.indexer.head_count", "attention.indexer.key_length", "attention.indexer.top_k"];
    for (layer, block) in config.layers.iter_mut().zip(blocks) {
        match &mut layer.mixer {
            Mixer::Attention(_) if block == 0 => return Err(keys.unsupported(BLOCKS)),
            Mixer::Attention(attention) => attention.indexer = Some(indexer(keys, block, names)?),
            Mixer::Delta(delta) => delta.has_sigmoid_gate = true,
            _ => {}
        }
    }
    let streams = Streams {
        count: keys.require("hyper_connection.count")?,
        rank: keys.require("hyper_connection.low_rank")?,
    };
    Ok(Config { streams: Some(streams), ngrams: ngrams::from_gguf(keys)?, ..config })
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    qwen3_5::write_hybrid(writer)?;
    qwen3_vl::write_sections(writer)?;
    let (config, indexer) = (writer.config, writer.attention(false)?.indexer);
    let block = |layer: &Layer| {
        layer.mixer.attention().and_then(|it| it.indexer).map_or(0, |it| it.block as i32)
    };
    let keys = &mut writer.keys;
    keys.set(BLOCKS, Vec::from_iter(config.layers.iter().map(block)));
    keys.set_some("attention.indexer.head_count", indexer.map(|it| it.heads));
    keys.set_some("attention.indexer.key_length", indexer.map(|it| it.head_dim));
    keys.set_some("attention.indexer.top_k", indexer.map(|it| it.blocks * it.block));
    keys.set_some("hyper_connection.count", config.streams.map(|it| it.count));
    keys.set_some("hyper_connection.low_rank", config.streams.map(|it| it.rank));
    config.ngrams.iter().for_each(|it| ngrams::to_gguf(it, keys));
    Ok(())
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    qwen3_5::without_norms(map, layer, qwen3_5::delta)?;
    if map.is_adapter() {
        return Ok(());
    }
    connection(map, "attn_mixture", "attn_hyper_connection", "hc_attn")?;
    connection(map, "mlp_mixture", "mlp_hyper_connection", "hc_ffn")?;
    if let Some(indexer) = layer.mixer.attention().and_then(|it| it.indexer) {
        indexer_tensors(map, indexer)?;
    }
    ngrams::layer_tensors(map)
}

fn indexer_tensors(
    map: &mut TensorMap,
    Indexer { heads, head_dim, .. }: Indexer,
) -> Result<(), Error> {
    let projections = match map.is_gguf() {
        true => vec![map.take("indexer.q_proj.weight")?, map.take("indexer.k_proj.weight")?],
        false => map
            .take("self_attn.indexer.index_qk_proj.weight")?
            .split(&[heads * head_dim, head_dim])?,
    };
    for (tensor, side) in projections.into_iter().zip(["q", "k"]) {
        map.put_weight(&format!("indexer.{side}"), &format!("indexer.{side}_proj.weight"), tensor);
        let norm = format!("indexer.{side}_norm");
        map.norm_of(head_dim, &norm, &format!("self_attn.indexer.{side}_layernorm"), &norm)?;
    }
    Ok(())
}

/// A block's mixture, and the shares in which the streams take its result. GGUF may merge two of the matrices.
fn connection(map: &mut TensorMap, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
    let (merged, shares) = (format!("{gguf}_down_inject.weight"), format!("{ours}.shares"));
    let Some(Streams { count, rank }) = map.config.streams.filter(|_| map.has(&merged)) else {
        map.weight(&shares, &format!("{hf}.block_inject_weight"), &format!("{gguf}_inject"))?;
        return mixture(map, ours, hf, gguf);
    };
    for (tensor, name) in
        map.take(&merged)?.split(&[rank, count])?.into_iter().zip([format!("{ours}.down"), shares])
    {
        map.put(&format!("{name}.weight"), tensor);
    }
    norm_and_up(map, ours, hf, gguf)
}

/// What makes one vector of the streams.
pub(crate) fn mixture(map: &mut TensorMap, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
    map.weight(
        &format!("{ours}.down"),
        &format!("{hf}.input_mix_weight_down"),
        &format!("{gguf}_down"),
    )?;
    norm_and_up(map, ours, hf, gguf)
}

fn norm_and_up(map: &mut TensorMap, ours: &str, hf: &str, gguf: &str) -> Result<(), Error> {
    map.norm_of(
        map.config.streams_width(),
        &format!("{ours}.norm"),
        &format!("{hf}.hc_norm"),
        &format!("{gguf}_norm"),
    )?;
    map.weight(&format!("{ours}.up"), &format!("{hf}.input_mix_weight_up"), &format!("{gguf}_up"))
}
