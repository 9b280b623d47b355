//! BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in their first position and their classifier.

use serde_json::json;

use super::classifier::Classifier;
use super::family::Family;
use super::llama::LLAMA;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Activation, Attention, Config, Error, Graph, Layer};

pub(super) const BERT: Family = Family {
    name: "bert",
    graph: Graph::Bert,
    model_types: &["bert"],
    gguf_architectures: &["bert"],
    exported_as: "bert",
    defaults: r#"{"vocab_size": 30522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "max_position_embeddings": 512, "layer_norm_eps": 1e-12}"#,
    from_json,
    correct_gguf,
    from_gguf,
    to_gguf,
    names: Names { embed: "embeddings.word_embeddings", layers: "encoder.layer" },
    has_rms_norms: false,
    layer_tensors,
    other_tensors,
    classifier: Some(|_| Ok(Classifier::like_bert(["pooler.dense", "classifier"]))),
    ..LLAMA
};

/// GGUF files call it `bert`, and leave out the positions that it does not use.
pub(super) const ROBERTA: Family = Family {
    name: "roberta",
    model_types: &["roberta", "xlm-roberta", "camembert"],
    gguf_architectures: &[],
    from_json: |s| {
        let (config, padding) = (from_json(s)?, s.get::<usize>("pad_token_id")?.unwrap_or(1));
        // Positions are counted from after the padding token's id.
        let max_context = config.max_context.saturating_sub(padding).saturating_sub(1);
        Ok(Config { max_context, ..config })
    },
    classifier: Some(|_| Ok(Classifier::like_bert(["classifier.dense", "classifier.out_proj"]))),
    ..BERT
};

fn from_json(s: &Settings) -> Result<Config, Error> {
    s.refuse_unless("position_embedding_type", &[json!("absolute")])?;
    s.refuse_unless("is_decoder", &[json!(false)])?;
    let config = json::dense(s, &Attention { rope: None, ..json::attention(s)? })?;
    let activation = Activation::of_mlp(s, "hidden_act", Activation::Gelu)?;
    Ok(Config { norm_eps: s.require("layer_norm_eps")?, ..config.into_encoder(activation) })
}

/// All families read the epsilon under the name that it has for RMS norms.
pub(super) fn correct_gguf(Metadata { keys, .. }: &mut Metadata) {
    if let Some(eps) = keys.values.get("attention.layer_norm_epsilon").cloned() {
        keys.values.insert("attention.layer_norm_rms_epsilon".into(), eps);
    }
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let attention = Attention { rope: None, ..m.attention()? };
    let layer = Layer::dense(attention, m.keys.require("feed_forward_length")?);
    m.encoder_config(Activation::Gelu, |_| Ok(layer.clone()))
}

pub(super) fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    writer.keys.set("attention.layer_norm_epsilon", writer.config.norm_eps);
    Ok(())
}

fn layer_tensors(map: &mut TensorMap, _: &Layer) -> Result<(), Error> {
    if map.is_gguf() && map.has("attn_qkv.weight") {
        super::blocks::fused_qkv(map, "attn_qkv", Bias::Always)?;
    } else {
        map.linear("attn.q", "attention.self.query", "attn_q", Bias::Always)?;
        map.linear("attn.k", "attention.self.key", "attn_k", Bias::Always)?;
        map.linear("attn.v", "attention.self.value", "attn_v", Bias::Always)?;
    }
    map.linear("attn.out", "attention.output.dense", "attn_output", Bias::Always)?;
    map.layer_norm("attn_post_norm", "attention.output.LayerNorm", "attn_output_norm")?;
    map.linear("mlp.up", "intermediate.dense", "ffn_up", Bias::Always)?;
    map.linear("mlp.down", "output.dense", "ffn_down", Bias::Always)?;
    map.layer_norm("mlp_post_norm", "output.LayerNorm", "layer_output_norm")
}

fn other_tensors(map: &mut TensorMap) -> Result<(), Error> {
    const POSITIONS: &str = "position_embd.weight";
    let stored = map.take(map.by_format("embeddings.position_embeddings.weight", POSITIONS))?;
    let used = map.config.max_context;
    let positions = match stored.rows().saturating_sub(used) {
        0 => stored,
        unused => {
            let rows: usize = map.setting("max_position_embeddings")?.unwrap_or(used);
            stored.expect_shape(&[rows, map.config.hidden_size])?;
            stored.split(&[unused, used])?.remove(1)
        }
    };
    map.put_weight("positions", POSITIONS, positions);
    token_types(map)?;
    map.layer_norm("embed_norm", "embeddings.LayerNorm", "token_embd_norm")
}

pub(super) fn token_types(map: &mut TensorMap) -> Result<(), Error> {
    map.weight("token_types", "embeddings.token_type_embeddings", "token_types")
}
