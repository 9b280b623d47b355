//! RoPE against transformers (tools/rope_fixtures.py).

use reprise_formats::Rope;
use serde_json::{Value, json};

use crate::gguf_writer::Gguf;
use crate::support::{Folder, assert_close, assert_refused, fixture, open, rope, weights};

/// Two units in the last place: PyTorch's `pow` is not correctly rounded.
const TOLERANCE: f32 = 2.0 * f32::EPSILON;

fn cases() -> Vec<Value> {
    let text = std::fs::read_to_string(fixture("rope.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn assert_matches(rope: &Rope, case: &Value) {
    let expected: Vec<f32> = serde_json::from_value(case["inverse_frequencies"].clone()).unwrap();
    assert_close(&rope.inverse_frequencies(false), &expected, TOLERANCE, &case["name"]);
    let long: Option<Vec<f32>> = serde_json::from_value(case["long_frequencies"].clone()).unwrap();
    assert_eq!(rope.long_above().is_some(), long.is_some());
    assert_close(
        &rope.inverse_frequencies(true),
        &long.unwrap_or(expected),
        TOLERANCE,
        &case["name"],
    );
    assert_eq!(
        rope.attention_factor(),
        case["attention_factor"].as_f64().unwrap() as f32,
        "{}",
        case["name"]
    );
}

fn with_rope(keys: Value) -> Folder {
    let folder = Folder::copy_of("llama");
    folder.edit("config.json", |config| {
        drop(config.as_object_mut().unwrap().remove("rope_parameters"))
    });
    folder.set("config.json", keys);
    folder
}

#[test]
fn config_json_gives_transformers_frequencies() {
    assert_eq!(cases().len(), 27);
    for case in cases() {
        assert_matches(rope(&with_rope(case["config"].clone()).open().unwrap().config), &case);
    }
}

#[test]
fn gguf_keys_give_transformers_frequencies() {
    let yarn = |more: Value| {
        let mut keys = json!({"scaling.type": "yarn", "scaling.factor": 4.0, "scaling.original_context_length": 32768});
        keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        keys
    };
    let spellings = [
        ("no settings", json!({})),
        ("no settings", json!({"scaling.type": "none", "scaling.factor": 4.0})),
        ("linear", json!({"freq_base": 1e5, "scaling.type": "linear", "scaling.factor": 3.0})),
        ("linear", json!({"freq_base": 1e5, "scale_linear": 3.0})),
        ("linear, partial", json!({"scaling.factor": 2.0, "dimension_count": 24})),
        ("yarn, implied context", json!({"scaling.type": "yarn", "scaling.factor": 2.0})),
        ("yarn, attention factor", yarn(json!({"scaling.yarn_attn_factor": 0.9}))),
        (
            "yarn, betas",
            yarn(
                json!({"dimension_count": 24, "scaling.yarn_beta_fast": 64.0, "scaling.yarn_beta_slow": 8.0}),
            ),
        ),
        (
            "yarn, untruncated",
            yarn(
                json!({"freq_base": 1.5e5, "scaling.yarn_truncate": false, "scaling.original_context_length": 4096}),
            ),
        ),
    ];
    for (name, keys) in spellings {
        let keys = keys
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (format!("llama.rope.{key}"), value.clone()));
        let config = Gguf::llama().set(keys.collect()).open().unwrap().config;
        assert_matches(rope(&config), cases().iter().find(|case| case["name"] == name).unwrap());
    }
}

#[test]
fn long_frequencies_start_above_the_original_context() {
    assert_eq!(rope(&open("phi3").config).long_above(), Some(256));
}

#[test]
fn every_spelling_gives_the_same_model() {
    let plain = open("llama");
    let scaling = |key: &str| json!({key: "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64.0});
    let spellings = [
        json!({"rope_theta": 500000, "rope_scaling": scaling("type"), "dtype": null, "torch_dtype": "bfloat16"}),
        json!({"rope_theta": 5e5, "rope_scaling": scaling("rope_type")}),
        json!({"rope_theta": 5e5, "rope_scaling": null, "rope_parameters": scaling("rope_type")}),
    ];
    for keys in spellings {
        let folder = with_rope(keys);
        assert_eq!(folder.open().unwrap().config, plain.config);

        folder.edit("config.json", |config| {
            *config = json!({"model_type": "llava", "text_config": config.take()})
        });
        let nested = folder.open().unwrap();
        assert_eq!(nested.config, plain.config);
        assert!(weights(&nested) == weights(&plain));
    }
}

#[test]
fn unknown_kinds_and_impossible_values_are_refused() {
    let cases = [
        (json!({"rope_type": "spiral"}), "`rope_scaling.rope_type` = \"spiral\""),
        (json!({"type": "dynamic", "factor": 2}), "dynamic"),
        (json!({"full_attention": {"rope_type": "default"}}), "full_attention"),
        (json!({"type": "linear"}), "no `rope_scaling.factor`"),
        (json!({"type": "linear", "factor": 0}), "not finite"),
        (json!({"type": "linear", "factor": 2, "partial_rotary_factor": 1e30}), "cannot rotate"),
        (json!({"rope_theta": 0}), "not finite"),
    ];
    for (scaling, word) in cases {
        assert_refused(with_rope(json!({"rope_scaling": scaling})).open(), &[word]);
    }
    assert_refused(
        Gguf::llama().set(json!({"llama.rope.scaling.type": "longrope"})).open(),
        &["rope_factors_short"],
    );
    assert_refused(
        Gguf::llama().with_tensor("rope_freqs.weight", &[8]).open(),
        &["rope_freqs", "[16]"],
    );
    assert_refused(Gguf::llama().with_tensor("rope_freqs.weight", &[16]).open(), &["not finite"]);
}
