//! What would change the numbers and is not read is refused by name, and what would not is left alone.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::gguf_writer::{Gguf, edited};
use crate::support::{Folder, assert_refused, open, weights};

const WEIGHTS: &str = "model.safetensors";

fn entries(object: Value) -> impl Iterator<Item = (String, Value)> {
    object.as_object().unwrap().clone().into_iter()
}

#[test]
fn a_gguf_key_that_is_not_read_is_refused() {
    let keys = json!({
        "a_key_of_next_year": 0.5,
        "a_list_of_next_year": [1, 2],
        "attention.max_alibi_bias": 8.0,
        "attention.key_length_swa": 16,
        "attention.output_scale": 0.5,
        "attention.rope_pattern": [false],
        "embedding_scale": 12.0,
        "num_loops": 2,
        "rope.freq_base_swa": 500.0,
        "rope.scaling.extrapolation_factor": 0.0,
        "rope.scaling.mscale_all_dim": 1.0,
        "rope.scaling_beta": 0.1,
        "ssm.v_head_reordered": false,
        "swiglu_clamp_exp": [7.0],
        "uses_a_trick_of_next_year": true,
    });
    for (key, value) in entries(keys) {
        let key = format!("llama.{key}");
        assert_refused(Gguf::llama().set(json!({&key: value})).open(), &["not supported", &key]);
    }
    for (family, key) in
        [("gemma3", "gemma3.attn_logit_softcapping"), ("gpt_oss", "gpt-oss.rope.freq_base_swa")]
    {
        assert_refused(edited(family, json!({key: 50.0}), &[]).open(), &[key, "50"]);
    }
}

#[test]
fn a_gguf_key_that_changes_nothing_is_left_alone() {
    let keys = json!({
        "a_key_of_next_year": 0,
        "attention.causal": true,
        "attention.layer_norm_epsilon": 1e-5,
        "embedding_length_out": 32,
        "expert_used_count": 2,
        "expert_weights_scale": 1.0,
        "image_token_id": 5,
        "pooling_type": 3,
        "rope.dimension_sections": [0, 0, 0, 0],
        "rope.scaling.finetuned": true,
        "rope.scaling.yarn_beta_fast": 32.0,
        "rope.scaling.yarn_ext_factor": -1.0,
        "swiglu_clamp_exp": [0.0],
        "tensor_data_layout": "Meta AI original pth",
        "use_parallel_residual": true,
        "uses_a_trick_of_next_year": false,
        "vision.block_count": 27,
    });
    let keys = entries(keys).map(|(key, value)| (format!("llama.{key}"), value));
    let gguf = Gguf::llama().set(keys.collect()).set(json!({"quantize.imatrix.file": "mine.dat"}));
    assert_eq!(gguf.open().unwrap().config, Gguf::llama().open().unwrap().config);
}

#[test]
fn a_tokenizer_key_that_is_not_read_is_refused() {
    let bpe = || {
        Gguf::llama().set(json!({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.merges": ["a b"]}))
    };
    for (key, value) in
        entries(json!({"normalizer.lowercase": true, "metaspace.prepend_scheme": "first"}))
    {
        let key = format!("tokenizer.ggml.{key}");
        assert_refused(bpe().set(json!({&key: value})).open(), &[&key]);
    }
    let without_merges = Gguf::llama().set(json!({"tokenizer.ggml.model": "gpt2"}));
    assert_refused(without_merges.open(), &["tokenizer.ggml.merges"]);
}

#[test]
fn a_setting_that_is_not_read_is_refused() {
    let cases = [
        (
            "llama",
            json!({"logit_scale": 0.25, "embedding_multiplier": 12, "clip_qkv": 8, "alibi": true}),
        ),
        (
            "qwen3",
            json!({"attention_chunk_size": 64, "no_rope_layers": [1, 0], "query_pre_attn_scalar": 7}),
        ),
        (
            "qwen2",
            json!({"use_bidirectional_attention": true, "hidden_activation": "relu", "attention_multiplier": 1}),
        ),
        ("mixtral", json!({"norm_topk_prob": false, "scoring_func": "sigmoid", "swiglu_limit": 7})),
        ("qwen3_moe", json!({"routed_scaling_factor": 2.5, "n_group": 2})),
    ];
    for (family, settings) in cases {
        for (key, value) in entries(settings) {
            assert_refused(
                Folder::copy_of(family).set("config.json", json!({&key: value})).open(),
                &[&key],
            );
        }
    }
    for (key, value) in
        entries(json!({"long_mscale": 1.2, "extrapolation_factor": 0, "apply_yarn_scaling": false}))
    {
        let folder = Folder::copy_of("llama-yarn");
        folder.set(
            "config.json",
            json!({"rope_scaling": {"type": "yarn", "factor": 4, &key: value}}),
        );
        assert_refused(folder.open(), &[&format!("rope_scaling.{key}")]);
    }
}

#[test]
fn notes_and_settings_that_change_nothing_are_left_alone() {
    let folder = Folder::copy_of("llama");
    let notes = json!({
        "unsloth_fixed": true, "transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}}, "use_cache": false,
        "pretraining_tp": 2, "attention_dropout": 0.1, "neftune_noise_alpha": 5, "mtp_num_hidden_layers": 1,
        "vision_config": {"hidden_act": "gelu", "logit_scale": 2}, "auto_map": {"AutoConfig": "own.Config"},
        "logit_scale": 1.0, "clip_qkv": null, "alibi": false, "norm_topk_prob": false, "no_rope_layers": [1, 1],
    });
    folder.set("config.json", notes).edit("config.json", |config| {
        config["rope_parameters"]["finetuned"] = true.into();
        config["rope_parameters"]["mrope_section"] = json!([4, 6, 6]);
    });
    assert_eq!(folder.open().unwrap().config, open("llama").config);
}

#[test]
fn rope_parameters_may_be_repeated_under_their_older_name() {
    let rope = json!({
        "full_attention": {"rope_type": "linear", "factor": 4, "rope_theta": 700},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300},
    });
    for family in ["gemma3", "gemma4"] {
        let with_repeat = |repeat: &Value| {
            let folder = Folder::copy_of(family);
            folder.edit("config.json", |outer| {
                let is_nested = outer["text_config"].is_object();
                let config = if is_nested { &mut outer["text_config"] } else { outer };
                config["rope_parameters"] = rope.clone();
                config["rope_scaling"] = repeat.clone();
            });
            folder.open().unwrap().config
        };
        assert_eq!(with_repeat(&rope), with_repeat(&Value::Null), "{family}");
    }
}

#[test]
fn the_context_ends_where_attention_in_chunks_would_begin() {
    let chunks = json!({"dual_chunk_attention_config": {"chunk_size": 512, "local_size": 16}});
    assert_eq!(
        Folder::copy_of("qwen2").set("config.json", chunks).open().unwrap().config.max_context,
        512
    );
}

pub fn with_tensor(family: &str, name: &str, value: f32) -> Folder {
    let folder = Folder::copy_of(family);
    let tensor = (Dtype::F32, vec![1], value.to_le_bytes().into());
    folder.edit_tensors(WEIGHTS, |stored| drop(stored.insert(name.into(), tensor)));
    folder
}

#[test]
fn a_folders_tensor_that_is_not_read_is_refused() {
    for name in [
        "model.layers.1.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.0.mlp.up_proj.weight_scale",
        "model.layers.0.mlp.up_proj.lora_A.weight",
        "model.norm.bias",
        "lm_head.bias",
    ] {
        assert_refused(with_tensor("llama", name, 0.5).open(), &["extra tensor", name]);
    }
}

#[test]
fn a_folders_tensor_that_changes_nothing_is_left_alone() {
    let expected = weights(&open("llama"));
    for (name, value) in [
        ("model.layers.0.self_attn.rotary_emb.inv_freq", 0.5),
        ("model.layers.0.self_attn.o_proj.bias", 0.0),
        ("model.layers.2.eh_proj.weight", 0.5),
        ("model.vision_tower.layers.0.weight", 0.5),
        ("mtp.layers.0.mlp.up_proj.weight", 0.5),
        ("v_head.summary.bias", 0.5),
    ] {
        assert!(weights(&with_tensor("llama", name, value).open().unwrap()) == expected, "{name}");
    }
}

#[test]
fn layers_that_share_keys_and_values_may_store_their_own() {
    let folder = Folder::copy_of("gemma4");
    folder.edit_tensors(WEIGHTS, |stored| {
        for part in ["k_proj", "v_proj", "k_norm"] {
            let ending = format!("layers.0.self_attn.{part}.weight");
            let (name, tensor) = stored.iter().find(|(name, _)| name.ends_with(&ending)).unwrap();
            stored.insert(name.replace("layers.0", "layers.2"), tensor.clone());
        }
    });
    assert!(weights(&folder.open().unwrap()) == weights(&open("gemma4")));
}
