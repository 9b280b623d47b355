//! The tiny model of each family (tools/tiny_models.py).

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use reprise_formats::{Checkpoint, DType, Delta, Mixer};
use safetensors::Dtype;
use serde_json::json;

use crate::gguf_writer::{Gguf, edited};
use crate::support::{FAMILIES, Folder, assert_refused, attention, fixture, open, weights};

const WEIGHTS: &str = "model.safetensors";

/// Puts the value heads of a DeltaNet tensor in GGUF's order.
fn tiled(name: &str, values: Vec<f32>, delta: &Delta, hidden: usize) -> Vec<f32> {
    let Delta { key_heads, value_heads, key_dim, value_dim, taps, .. } = *delta;
    let keys = 2 * key_heads * key_dim;
    // How many values come before the heads, and how many each head has.
    let (before, head) = match name.rsplit('.').nth(1).unwrap() {
        "qkv" => (keys * hidden, value_dim * hidden),
        "conv" => (keys * taps, value_dim * taps),
        "z" => (0, value_dim * hidden),
        "a" | "b" => (0, hidden),
        "decay" | "step" => (0, 1),
        "out" => (0, value_dim),
        _ => return values,
    };
    let grouped = |v: usize| v % key_heads * (value_heads / key_heads) + v / key_heads;
    let rest = values[before..].chunks(value_heads * head);
    let heads =
        rest.flat_map(|all| (0..value_heads).flat_map(move |v| &all[grouped(v) * head..][..head]));
    values[..before].iter().chain(heads).copied().collect()
}

fn assert_same_model(folder: &Path) {
    let [hf, gguf] = ["", "model.gguf"].map(|name| Checkpoint::open(&folder.join(name)).unwrap());
    let (mut expected, mut delta) = (hf.config.clone(), None);
    for layer in &mut expected.layers {
        if let Mixer::Delta(it) = &mut layer.mixer
            && hf.family.name != "qwen3_next"
        {
            it.is_tiled = true;
            delta = Some(it.clone());
        }
    }
    let name = if hf.family.name == "mistral" && !folder.ends_with("ministral3") {
        "llama"
    } else {
        hf.family.name
    };
    assert_eq!(gguf.family.name, name, "{folder:?}");
    assert_eq!(gguf.family.graph, hf.family.graph, "{folder:?}");
    assert_eq!(gguf.config, expected, "{folder:?}");
    assert_eq!(gguf.tensors().count(), hf.tensors().count(), "{folder:?}");
    for tensor in hf.tensors() {
        let (name, mut values) = (tensor.name(), tensor.to_f32().unwrap());
        if let Some(delta) = delta.as_ref().filter(|_| name.contains(".delta.")) {
            values = tiled(name, values, delta, expected.hidden_size);
        }
        let converted = gguf.tensor(name, tensor.shape()).unwrap().to_f32().unwrap();
        // bf16 and f16 differ below f16's smallest step, and two `exp`s in the last place.
        let is_close =
            |(a, b): (&f32, f32)| (a - b).abs() <= 2f32.powi(-25) + f32::EPSILON * a.abs();
        assert!(values.iter().zip(converted).all(is_close), "{folder:?}: {tensor:?}");
    }
}

#[test]
fn both_formats_give_the_same_model() {
    FAMILIES.iter().for_each(|name| assert_same_model(&fixture(name)));
}

#[test]
#[ignore = "needs REPRISE_TINY_MODELS, a folder that tools/tiny_models.py wrote"]
fn both_formats_give_the_same_model_with_another_seed() {
    let root = PathBuf::from(std::env::var_os("REPRISE_TINY_MODELS").unwrap());
    let folders: Vec<_> =
        FAMILIES.iter().map(|name| root.join(name)).filter(|it| it.exists()).collect();
    assert!(!folders.is_empty());
    folders.iter().for_each(|folder| assert_same_model(folder));
}

#[test]
fn a_layer_has_exactly_the_tensors_that_it_uses() {
    let gemma = "attn.q_norm attn_post_norm mlp.gate mlp.up mlp.down mlp_post_norm scale";
    let expert = "router experts.0.gate experts.0.up experts.0.down";
    let cases = [
        ("phi3", 0, "attn.q attn.k attn.v attn.out mlp.gate mlp.up mlp.down".into(), ""),
        ("qwen2", 0, "attn.q attn.k attn.v attn.out mlp.gate mlp.up mlp.down".into(), "attn.q attn.k attn.v"),
        (
            "gpt_oss",
            0,
            format!("attn.q attn.k attn.v attn.out attn.sinks {expert}"),
            &format!("attn.q attn.k attn.v attn.out {expert}"),
        ),
        (
            "qwen3_5",
            3,
            "attn.q attn.gate attn.k attn.v attn.out attn.q_norm attn.k_norm mlp.gate mlp.up mlp.down".into(),
            "",
        ),
        (
            "qwen3_5_moe",
            0,
            format!(
                "delta.qkv delta.z delta.a delta.b delta.out delta.conv delta.decay delta.step delta.norm \
                 mlp.gate mlp.up mlp.down mlp.share {expert}"
            ),
            "",
        ),
        ("gemma4", 2, format!("attn.q attn.out {gemma} per_layer.gate per_layer.out per_layer.norm"), ""),
        (
            "gemma4_moe",
            1,
            format!(
                "attn.q attn.k attn.k_norm attn.out {gemma} {expert} router_norm expert_scale experts_norm \
                 experts_post_norm dense_post_norm"
            ),
            "",
        ),
    ];
    for (family, n, modules, biased) in cases {
        let modules =
            modules.split(' ').chain(["attn_norm", "mlp_norm"]).map(|it| format!("{it}.weight"));
        let expected: BTreeSet<_> =
            modules.chain(biased.split_whitespace().map(|it| format!("{it}.bias"))).collect();
        let found = weights(&open(family))
            .into_keys()
            .filter_map(|name| Some(name.strip_prefix(&format!("layers.{n}."))?.to_owned()))
            .filter(|name| !name.starts_with("experts.") || name.starts_with("experts.0."));
        assert_eq!(found.collect::<BTreeSet<_>>(), expected, "{family}");
    }
}

/// The rows of the whole tensor are checked against the converter's, so this covers their order too.
fn assert_ranges_agree(model: &Checkpoint, name: &str, shape: &[usize]) {
    let tensor = model.tensor(name, shape).unwrap();
    let read = |start: usize, end: usize| {
        let mut bytes = vec![0; (end - start) * tensor.row_bytes()];
        tensor.read_rows(start..end, &mut bytes).unwrap();
        bytes
    };
    let (all, size) = (read(0, tensor.rows()), tensor.row_bytes());
    for start in 0..=tensor.rows() {
        for end in start..=tensor.rows() {
            assert!(read(start, end) == all[start * size..end * size], "{name} {start}..{end}");
        }
    }
}

#[test]
fn every_range_of_a_view_is_part_of_the_whole() {
    assert_ranges_agree(&open("qwen3_5"), "layers.3.attn.gate.weight", &[64, 64]);
    assert_ranges_agree(&open("qwen3_5/model.gguf"), "layers.3.attn.q.weight", &[64, 64]);
    assert_ranges_agree(&open("gpt_oss"), "layers.1.experts.2.up.weight", &[64, 64]);
    assert_ranges_agree(&open("phi3"), "layers.1.attn.v.weight", &[32, 64]);
}

#[test]
fn gpt_oss_experts_may_be_unquantised() {
    let (model, folder) = (open("gpt_oss"), Folder::copy_of("gpt_oss"));
    assert_eq!(
        model.tensor("layers.0.experts.3.gate.weight", &[64, 64]).unwrap().dtype(),
        DType::MXFP4
    );
    let expected = weights(&model);
    folder.edit_tensors(WEIGHTS, |stored| {
        stored.retain(|name, _| !name.ends_with("_blocks") && !name.ends_with("_scales"));
        for n in 0..2 {
            for (name, parts) in [("gate_up_proj", &["gate", "up"][..]), ("down_proj", &["down"])] {
                let mut bytes = Vec::new();
                for (e, input, output) in (0..4 * 64 * 64).map(|i| (i / 4096, i / 64 % 64, i % 64))
                {
                    for part in parts {
                        let value = expected[&format!("layers.{n}.experts.{e}.{part}.weight")]
                            [output * 64 + input];
                        bytes.extend(&value.to_le_bytes()[2..]);
                    }
                }
                let shape = vec![4, 64, 64 * parts.len()];
                stored.insert(
                    format!("model.layers.{n}.mlp.experts.{name}"),
                    (Dtype::BF16, shape, bytes),
                );
            }
        }
    });
    let plain = folder.set("config.json", json!({"quantization_config": null})).open().unwrap();
    assert!(weights(&plain) == expected);
    assert_ranges_agree(&plain, "layers.0.experts.1.up.weight", &[64, 64]);
}

#[test]
fn mixtral_experts_may_be_fused() {
    let folder = Folder::copy_of("mixtral");
    folder.edit_tensors(WEIGHTS, |stored| {
        for n in 0..2 {
            let (old, new) =
                (format!("model.layers.{n}.block_sparse_moe"), format!("model.layers.{n}.mlp"));
            for (name, parts, shape) in
                [("gate_up_proj", &[1, 3][..], [4, 64, 64]), ("down_proj", &[2], [4, 64, 32])]
            {
                let names = (0..4)
                    .flat_map(|e| parts.iter().map(move |w| format!("experts.{e}.w{w}.weight")));
                let bytes = names
                    .flat_map(|name| stored.remove(&format!("{old}.{name}")).unwrap().2)
                    .collect();
                stored.insert(format!("{new}.experts.{name}"), (Dtype::BF16, shape.into(), bytes));
            }
            let router = stored.remove(&format!("{old}.gate.weight")).unwrap();
            stored.insert(format!("{new}.gate.weight"), router);
        }
    });
    assert!(weights(&folder.open().unwrap()) == weights(&open("mixtral")));
}

#[test]
fn early_mixtral_files_have_a_tensor_for_each_expert() {
    let mut gguf =
        Gguf::llama().set(json!({"llama.expert_count": 2, "llama.expert_used_count": 1}));
    for part in ["gate", "up", "down"] {
        let entry = gguf.tensors.remove(&format!("blk.0.ffn_{part}.weight")).unwrap();
        gguf.tensors
            .extend((0..2).map(|e| (format!("blk.0.ffn_{part}.{e}.weight"), entry.clone())));
    }
    let model = gguf.with_tensor("blk.0.ffn_gate_inp.weight", &[2, 32]).open().unwrap();
    assert_eq!(model.family.name, "mixtral");
    model.tensor("layers.0.experts.1.down.weight", &[32, 32]).unwrap();
}

#[test]
fn keys_that_older_converters_left_out_take_the_published_values() {
    let cases = [
        ("gpt_oss", "gpt-oss.rope.scaling.yarn_truncate"),
        ("gemma3", "gemma3.rope.freq_base"),
        ("gemma4", "gemma4.rope.freq_base_swa"),
        ("smollm3", "smollm3.attention.rope_pattern"),
        ("qwen3_5", "qwen35.full_attention_interval"),
    ];
    for (family, key) in cases {
        let [whole, without] = [json!({}), json!({key: null})].map(|it| edited(family, it, &[]));
        assert!(without.read("model.gguf").len() < whole.read("model.gguf").len(), "{key}");
        assert_eq!(without.open().unwrap().config, whole.open().unwrap().config, "{key}");
    }
}

#[test]
fn a_window_as_long_as_the_context_is_none() {
    let window = |size: usize| {
        let model =
            Folder::copy_of("mistral").set("config.json", json!({"sliding_window": size})).open();
        attention(&model.unwrap().config).window
    };
    assert_eq!([2047, 2048].map(window), [Some(2047), None]);
}

#[test]
fn settings_that_cannot_be_honoured_are_named() {
    let cases = [
        ("mistral", json!({"model_type": "mistral4"}), "architecture `mistral4`"),
        ("mistral", json!({"rope_scaling": {"llama_4_scaling_beta": 0.1}}), "llama_4_scaling_beta"),
        (
            "mistral",
            json!({"layer_types": ["chunked_attention", "full_attention"]}),
            "chunked_attention",
        ),
        ("mistral", json!({"layer_types": ["full_attention"]}), "a list of 2 layers"),
        ("mistral", json!({"sliding_window": 0}), "sliding window is 0"),
        ("mixtral", json!({"num_experts_per_tok": 5}), "for each token is 5"),
        ("mixtral", json!({"num_local_experts": 5}), "experts.4.w1"),
        (
            "mixtral",
            json!({"num_local_experts": 1024, "num_hidden_layers": 4096}),
            "experts in all layers",
        ),
        ("qwen2", json!({"final_logit_softcapping": 30}), "final_logit_softcapping"),
        ("qwen3", json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        ("phi3", json!({"intermediate_size": 32}), "gate_up_proj"),
        ("phi3", json!({"rope_scaling": {"type": "su", "short_factor": [1]}}), "short_factor"),
        ("smollm3", json!({"no_rope_layers": [1]}), "no_rope_layers"),
        ("qwen3_5", json!({"linear_key_head_dim": 24}), "multiple of 16"),
        ("qwen3_5", json!({"linear_num_key_heads": 3}), "cannot share 3"),
        ("qwen3_5", json!({"linear_conv_kernel_dim": 9}), "convolution is 9"),
        ("qwen3_5", json!({"output_gate_type": "sigmoid"}), "output_gate_type"),
        ("gpt_oss", json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        ("gpt_oss", json!({"num_local_experts": 3}), "[4, 128, 64]"),
        ("gemma3", json!({"attn_logit_softcapping": 50}), "attn_logit_softcapping"),
        ("gemma3", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("gemma3", json!({"hidden_activation": "relu"}), "hidden_activation"),
        ("gemma4", json!({"use_bidirectional_attention": "all"}), "use_bidirectional_attention"),
        ("gemma4", json!({"num_kv_shared_layers": 3}), "num_kv_shared_layers"),
        (
            "gemma4",
            json!({"per_layer_config": {"1": {"head_dim": 64}}}),
            "keys and values of layer 1",
        ),
        (
            "gemma4",
            json!({"per_layer_config": {"1": {"skip": ["mlp"]}}}),
            "per_layer_config.1.skip",
        ),
        ("gemma4", json!({"vocab_size_per_layer_input": 300}), "vocab_size_per_layer_input"),
        ("gemma4_moe", json!({"attention_k_eq_v": false}), "layers.1.self_attn.v_proj"),
    ];
    for (family, keys, word) in cases {
        let folder = Folder::copy_of(family);
        folder.edit("config.json", |config| {
            let text =
                if config["text_config"].is_object() { &mut config["text_config"] } else { config };
            text.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        });
        assert_refused(folder.open(), &[word]);
    }
}

#[test]
fn mxfp4_blocks_need_their_scales() {
    let (folder, scales) =
        (Folder::copy_of("gpt_oss"), "model.layers.1.mlp.experts.down_proj_scales");
    folder.edit_tensors(WEIGHTS, |stored| stored.get_mut(scales).unwrap().1 = vec![4, 128, 1]);
    assert_refused(folder.open(), &[scales, "not MXFP4"]);
    folder.edit_tensors(WEIGHTS, |stored| drop(stored.remove(scales)));
    assert_refused(folder.open(), &["no tensor", scales]);
}
