//! What is taken for an adapter, and what is refused.

use std::fs;

use reprise::{Model, Result};
use serde_json::json;

use super::{fresh_with, load_with};
use crate::support::*;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

fn edited(change: impl FnOnce(&Folder)) -> Result<Model> {
    let folder = Folder::copy_of("adapters/llama");
    change(&folder);
    load_with("llama", folder.path(""))
}

/// Replaces the first `old` in a file's header with a text of the same length.
fn replace(folder: &Folder, file: &str, old: &str, new: &str) {
    folder.edit_bytes(file, |bytes| {
        let start = bytes.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
        bytes[start..][..old.len()].copy_from_slice(new.as_bytes());
    });
}

/// Adds a tensor of zeros.
fn add_tensor(folder: &Folder, name: &str) {
    folder.edit_bytes(WEIGHTS, |bytes| {
        let mut tensors = safetensors::SafeTensors::deserialize(bytes).unwrap().tensors();
        let zeros =
            safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![4], &[0; 16]);
        tensors.push((format!("base_model.model.{name}"), zeros.unwrap()));
        *bytes = safetensors::serialize(tensors, None).unwrap();
    });
}

#[test]
fn settings_that_are_not_implemented_are_refused_by_name() {
    for (key, value, word) in [
        ("use_dora", json!(true), "DoRA"),
        ("peft_type", json!("IA3"), "other than LoRA"),
        ("alora_invocation_tokens", json!([4, 5]), "aLoRA"),
        ("bias", json!("all"), "biases"),
        ("lora_bias", json!(true), "biases"),
        ("modules_to_save", json!(["lm_head"]), "lm_head"),
        ("target_parameters", json!(["mlp.experts.down_proj"]), "experts"),
        ("init_lora_weights", json!("pissa"), "base weights"),
        ("layer_replication", json!([[0, 2]]), "[[0,2]]"),
        ("from_the_future", json!(0.5), "0.5"),
    ] {
        assert_refused(edited(|it| _ = it.set(CONFIG, json!({key: value}))), &[key, word, "merge"]);
    }
}

#[test]
fn a_config_must_agree_with_its_tensors() {
    let huge: serde_json::Value =
        (0..4000).map(|index| (format!(r"\w{{900}}{index}"), 1)).collect();
    for (keys, word) in [
        (json!({"r": 4}), "rank 4"),
        (json!({"r": "3"}), "`r` must be"),
        (json!({"lora_alpha": 1e38}), "too large"),
        (json!({"alpha_pattern": huge}), "size limit"),
        (json!({"rank_pattern": {"(?=q).*": 1}}), "look-around"),
        (json!({"exclude_modules": "(?:(?=.).*)*(?:.*)*(?=x)"}), "too long"),
        (json!({"rank_pattern": {"up_proj": 1}}), "up_proj the rank 1"),
        (json!({"alpha_pattern": {"(": 1}}), "regular expression"),
        (json!({"layers_to_transform": 0}), "`layers_to_transform` leaves out model.layers.1"),
        (json!({"target_modules": ["proj"]}), "`target_modules` leaves out"),
        (json!({"exclude_modules": ".*k_proj"}), "`exclude_modules` leaves out"),
    ] {
        assert_refused(edited(|it| _ = it.set(CONFIG, keys)), &[CONFIG, word]);
    }
}

#[test]
fn no_tensor_is_passed_over() {
    for (name, word) in [
        ("model.layers.0.self_attn.q_proj.lora_magnitude_vector", "beside LoRA's A and B"),
        ("model.layers.0.input_layernorm.weight", "beside LoRA's A and B"),
        ("model.embed_tokens.lora_embedding_A", "embedding"),
        ("lm_head.lora_A.weight", "output head"),
        ("model.layers.0.mlp.experts.3.up_proj.lora_A.weight", "experts"),
        ("model.vision_tower.layers.0.q_proj.lora_A.weight", "images"),
        ("model.layers.2.mlp.up_proj.lora_A.weight", "without model.layers.2.mlp.up_proj.lora_B"),
    ] {
        assert_refused(edited(|it| add_tensor(it, name)), &[name, word]);
    }
    let deeper =
        |it: &Folder| (0..2).for_each(|_| replace(it, WEIGHTS, "1.mlp.up_proj", "7.mlp.up_proj"));
    assert_refused(edited(deeper), &["has no model.layers.7.mlp.up_proj", "trained on"]);
}

#[test]
fn an_adapter_must_fit_its_model() {
    for (model, adapter, word) in [
        ("llama-yarn", "llama", "is for a matrix of"),
        ("qwen3", "phi3", "does not fit"),
        ("qwen3_5", "smollm3", "does not fit"),
        ("llama/model.gguf", "llama-yarn/adapter.gguf", "does not fit"),
        ("llama", "qwen3/adapter.gguf", "it is for qwen3, and the model is llama"),
    ] {
        assert_refused(load_with(model, fixture("adapters").join(adapter)), &[word, "trained on"]);
    }
}

#[test]
fn missing_and_damaged_files_are_named() {
    let pickled = |it: &Folder| fs::rename(it.path(WEIGHTS), it.path("adapter_model.bin")).unwrap();
    assert_refused(edited(pickled), &["pickled", "save it again"]);
    assert_refused(edited(|it| fs::remove_file(it.path(CONFIG)).unwrap()), &[CONFIG, "missing"]);
    assert_refused(edited(|it| _ = it.edit_bytes(WEIGHTS, |bytes| _ = bytes.pop())), &["cut off"]);
    let spoil = |bytes: &mut Vec<u8>| *bytes.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
    assert_refused(edited(|it| _ = it.edit_bytes(WEIGHTS, spoil)), &["v_proj", "not finite"]);
    for path in ["llama", "llama/model.gguf", "llama/model.safetensors"] {
        assert_refused(load_with("llama", fixture(path)), &["is not an adapter"]);
    }
    assert_refused(load_with("llama", fixture("nowhere")), &["nowhere", "PEFT folder"]);

    let folder = Folder::copy_of("adapters/llama");
    replace(&folder, "adapter.gguf", "adapter.lora.alpha", "adapter.alora.what");
    assert_refused(load_with("llama", folder.path("adapter.gguf")), &["aLoRA"]);
}

#[test]
fn no_change_to_a_header_causes_a_panic() {
    let (folder, mut random) = (Folder::copy_of("adapters/qwen3_5"), Random(1));
    for (file, source) in [(CONFIG, ""), (WEIGHTS, ""), ("adapter.gguf", "adapter.gguf")] {
        let (whole, mut refused) = (fs::read(folder.path(file)).unwrap(), 0);
        for _ in 0..100 {
            let mut bytes = whole.clone();
            bytes[random.below(whole.len().min(4000))] ^= 1 << random.below(3);
            fs::write(folder.path(file), bytes).unwrap();
            match load_with("qwen3_5/model.gguf", folder.path(source)) {
                Ok(model) => _ = logits(&mut fresh_with(&model, Some("one"), &[3])),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 10, "{file}");
        fs::write(folder.path(file), whole).unwrap();
    }
}

#[test]
fn the_same_adapter_is_found_however_it_was_saved_or_named() {
    let numbers =
        |model: Result<Model>| logits(&mut fresh_with(&model.unwrap(), Some("one"), &tokens(0, 9)));
    let expected = numbers(edited(|_| ()));
    let as_on_windows = |bytes: &mut Vec<u8>| {
        *bytes = format!("\u{feff}{}", String::from_utf8_lossy(bytes).replace('\n', "\r\n")).into();
    };
    assert!(numbers(edited(|it| _ = it.edit_bytes(CONFIG, as_on_windows))) == expected);
    let neutral = json!({"from_the_future": false, "modules_to_save": [], "lora_dropout": 0.1});
    assert!(numbers(edited(|it| _ = it.set(CONFIG, neutral))) == expected);
    let only_gguf = |it: &Folder| {
        [CONFIG, WEIGHTS].into_iter().for_each(|name| fs::remove_file(it.path(name)).unwrap())
    };
    assert!(numbers(edited(only_gguf)) == expected);
    assert!(numbers(load_with("llama", fixture("adapters/llama").join(WEIGHTS))) == expected);
}

#[test]
fn values_that_fit_16_bits_take_no_more() {
    // Two layers of rank 2, with inputs of 64 and outputs of 64 and 32.
    let model = load_with("qwen2", fixture("adapters/qwen2/adapter.gguf")).unwrap();
    assert_eq!(model.info().adapter_bytes, 2 * 2 * (64 + 64 + 64 + 32) * 2);
}

#[test]
fn the_loader_refuses_what_it_cannot_honour() {
    let (own, loader) = (fixture("adapters/llama"), || Model::loader(fixture("llama")).threads(1));
    assert_refused(loader().adapter("", &own).load(), &["name", "empty"]);
    assert_refused(
        loader().adapter("a", &own).adapter("a", &own).load(),
        &["\"a\"", "another adapter's"],
    );
    assert_refused(loader().adapter("a", &own).save("never.gguf"), &["adapter", "never merged"]);
    assert_refused(loader().adapter("a", fixture("adapters/phi3")).fetch(), &["does not fit"]);
    assert_refused(load_with("retrieval/bert", &own), &["adapter", "embeds"]);
}

#[test]
fn an_adapter_is_no_model_but_may_lie_beside_one() {
    for path in ["adapters/llama", "adapters/llama/adapter.gguf", "adapters/llama.patterns"] {
        assert_refused(try_load(fixture(path)), &["LoRA adapter", "--lora"]);
    }
    let folder = Folder::copy_of("llama");
    for name in [CONFIG, WEIGHTS] {
        fs::copy(fixture("adapters/llama").join(name), folder.path(name)).unwrap();
    }
    let numbers = |model: Model, adapter| logits(&mut fresh_with(&model, adapter, &tokens(0, 9)));
    assert!(numbers(folder.load().unwrap(), None) == numbers(load("llama"), None));
    let both = load_with(folder.path("").to_str().unwrap(), folder.path("")).unwrap();
    assert!(numbers(both, Some("one")) == numbers(adapted("llama", 1), Some("one")));
}
