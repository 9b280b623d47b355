//! ModernBERT: an encoder with RoPE, windows in most layers, and a gated GELU.

use super::bert::{self, BERT};
use super::blocks;
use super::classifier::{Classifier, LOGITS, Part};
use super::family::Family;
use crate::gguf::read::metadata::Metadata;
use crate::gguf::spec;
use crate::gguf::write::metadata::MetadataWriter;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Activation, Attention, Config, Error, Graph, Layer, Pooling, Rope, Stage};

pub(super) const MODERN_BERT: Family = Family {
    name: "modernbert",
    graph: Graph::ModernBert,
    model_types: &["modernbert"],
    gguf_architectures: &["modern-bert"],
    exported_as: "modern-bert",
    defaults: r#"{"vocab_size": 50368, "hidden_size": 768, "intermediate_size": 1152, "num_hidden_layers": 22,
        "num_attention_heads": 12, "max_position_embeddings": 8192, "norm_eps": 1e-5, "local_attention": 128,
        "global_rope_theta": 160000, "local_rope_theta": 10000, "classifier_pooling": "cls"}"#,
    from_json,
    from_gguf,
    to_gguf,
    names: Names { embed: "embeddings.tok_embeddings", layers: "layers" },
    layer_tensors,
    other_tensors: |map| {
        map.layer_norm("embed_norm", "embeddings.norm", "token_embd_norm")?;
        map.layer_norm("norm", "final_norm", "output_norm")
    },
    classifier: Some(classifier),
    ..BERT
};

/// The first of every so many layers has no window.
const PERIOD: usize = 3;

fn from_json(s: &Settings) -> Result<Config, Error> {
    let attention = |layer_type, base_key| {
        json::attention_with(s, &RopeKeys::of_layer_type(s, layer_type, base_key)?)
    };
    let global = attention("full_attention", "global_rope_theta")?;
    let local = attention("sliding_attention", "local_rope_theta")?
        .with_window(Some(s.require("local_attention")?));
    let period = s.get("global_attn_every_n_layers")?.unwrap_or(PERIOD);
    let is_local = json::layers_of_type(s, "sliding_attention", |n| !n.is_multiple_of(period))?;
    let config = json::config(s, |n| {
        let attention = if is_local[n] { &local } else { &global };
        Ok(Layer::dense(attention.clone(), s.require("intermediate_size")?))
    })?;
    let activation = Activation::of_mlp(s, "hidden_activation", Activation::Gelu)?;
    Ok(Config { norm_eps: s.require("norm_eps")?, ..config.into_encoder(activation) })
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let global = m.attention()?;
    let rope = Rope::new(m.keys.get("rope.freq_base_swa")?.unwrap_or(1e4), global.head_dim);
    let local = Attention { rope: Some(rope), ..global.with_window(m.window()?) };
    let windows = m.windows_with_global_first(PERIOD)?;
    let activation = Activation::of_mlp(&m.keys, "hidden_activation", Activation::Gelu)?;
    m.encoder_config(activation, |n| {
        let attention = if windows[n].is_some() { &local } else { &global };
        Ok(Layer::dense(attention.clone(), m.keys.require("feed_forward_length")?))
    })
}

fn to_gguf(writer: &mut MetadataWriter) -> Result<(), Error> {
    writer.keys.set_some("hidden_activation", writer.settings.get::<&str>("hidden_activation")?);
    let activation = writer.settings.get::<&str>("classifier_activation")?;
    writer.keys.set_some("classifier.activation", activation);
    bert::to_gguf(writer)?;
    super::gemma3::to_gguf(writer)
}

fn layer_tensors(map: &mut TensorMap, layer: &Layer) -> Result<(), Error> {
    // The first layer reads the embedding, which has just been normalised.
    if map.layer != Some(0) {
        map.layer_norm("attn_norm", "attn_norm", "attn_norm")?;
    }
    blocks::fused_qkv(map, "attn.Wqkv", Bias::If("attention_bias"))?;
    map.linear("attn.out", "attn.Wo", "attn_output", Bias::If("attention_bias"))?;
    map.layer_norm("mlp_norm", "mlp_norm", "ffn_norm")?;
    blocks::fused_gate_and_up(map, layer, "mlp.Wi", Bias::If("mlp_bias"))?;
    map.linear("mlp.down", "mlp.Wo", "ffn_down", Bias::If("mlp_bias"))
}

/// `settings` are those of config.json, or GGUF's keys.
fn classifier(settings: &Settings) -> Result<Classifier, Error> {
    let (pooling, activation, eps) = match settings.get("classifier_pooling")? {
        Some(name) => {
            let pooling = match name {
                "cls" => Pooling::First,
                "mean" => Pooling::Mean,
                _ => return Err(settings.unsupported("classifier_pooling")),
            };
            (pooling, "classifier_activation", "norm_eps")
        }
        // Published rerankers pool in either way, so a file must say which.
        None => {
            const KEY: &str = "classifier.pooling_type";
            let problem =
                "it does not say how its head pools, as safetensors and newer GGUF files do";
            let number =
                settings.get(KEY)?.ok_or_else(|| Error::malformed(&settings.path, problem))?;
            let pooling = spec::pooling(number);
            let pooling = pooling.ok_or_else(|| settings.unsupported(KEY))?;
            (pooling, "classifier.activation", "attention.layer_norm_rms_epsilon")
        }
    };
    let inner = Stage::dense("cls", Activation::read(settings, activation, Activation::Gelu)?);
    let norm = Stage::LayerNorm { name: "cls.norm".into(), eps: settings.require(eps)? };
    let last = Stage::dense(LOGITS, Activation::Identity);
    let parts = vec![
        Part { stage: inner, module: "head.dense", needs_bias: false },
        Part { stage: norm, module: "head.norm", needs_bias: false },
        Part { stage: last, module: "classifier", needs_bias: true },
    ];
    Ok(Classifier { pooling, parts })
}
