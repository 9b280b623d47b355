//! nomic-bert: BERT with RoPE, a SwiGLU, and no biases in its matrices.

use serde_json::json;

use super::bert::{self, BERT};
use super::blocks;
use super::family::Family;
use crate::gguf::read::metadata::Metadata;
use crate::hf::config as json;
use crate::hf::rope::RopeKeys;
use crate::hf::tensors::Names;
use crate::settings::Settings;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Activation, Config, Error, Layer};

pub(super) const NOMIC_BERT: Family = Family {
    name: "nomic_bert",
    model_types: &["nomic_bert"],
    gguf_architectures: &["nomic-bert"],
    exported_as: "nomic-bert",
    defaults: r#"{"vocab_size": 30528, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "max_position_embeddings": 2048, "layer_norm_eps": 1e-12, "rope_theta": 1000}"#,
    from_json,
    from_gguf,
    names: Names { layers: "encoder.layers", ..BERT.names },
    layer_tensors,
    other_tensors: |map| {
        bert::token_types(map)?;
        map.layer_norm("embed_norm", "emb_ln", "token_embd_norm")
    },
    ..BERT
};

/// The names that Nomic's own code gives the settings, and transformers' names.
const SPELLINGS: [(&str, &str); 7] = [
    ("n_embd", "hidden_size"),
    ("n_inner", "intermediate_size"),
    ("n_layer", "num_hidden_layers"),
    ("n_head", "num_attention_heads"),
    ("layer_norm_epsilon", "layer_norm_eps"),
    ("rotary_emb_base", "rope_theta"),
    ("max_trained_positions", "max_position_embeddings"),
];

fn from_json(given: &Settings) -> Result<Config, Error> {
    for key in ["causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"] {
        given.refuse_unless(key, &[json!(false)])?;
    }
    given.refuse_unless("moe_every_n_layers", &[json!(0)])?;
    given.refuse_unless("rotary_emb_fraction", &[json!(1)])?;
    given.refuse_unless("rotary_emb_scale_base", &[])?;
    given.refuse_unless("activation_function", &[json!("swiglu")])?;
    given.accept("rope_scaling");
    let mut s = given.clone();
    for (nomics, usual) in SPELLINGS {
        s.values.extend(given.value(nomics).map(|value| (usual.into(), value.clone())));
    }
    let mut rope = RopeKeys::of(&s)?;
    // Such scaling begins only beyond the positions that the model was trained on.
    if rope.kind()? == "dynamic" {
        rope.keys.values.insert("rope_type".into(), "default".into());
    }
    let config = json::dense(&s, &json::attention_with(&s, &rope)?)?;
    let activation = Activation::of_mlp(given, "hidden_act", Activation::Silu)?;
    Ok(Config { norm_eps: s.require("layer_norm_eps")?, ..config.into_encoder(activation) })
}

fn from_gguf(m: &Metadata) -> Result<Config, Error> {
    let layer = Layer::dense(m.attention()?, m.keys.require("feed_forward_length")?);
    m.encoder_config(Activation::Silu, |_| Ok(layer.clone()))
}

fn layer_tensors(map: &mut TensorMap, _: &Layer) -> Result<(), Error> {
    blocks::fused_qkv(map, "attn.Wqkv", Bias::Never)?;
    map.weight("attn.out", "attn.out_proj", "attn_output")?;
    map.layer_norm("attn_post_norm", "norm1", "attn_output_norm")?;
    map.weight("mlp.gate", "mlp.fc12", "ffn_gate")?;
    map.weight("mlp.up", "mlp.fc11", "ffn_up")?;
    map.weight("mlp.down", "mlp.fc2", "ffn_down")?;
    map.layer_norm("mlp_post_norm", "norm2", "layer_output_norm")
}
