//! Damaged files give an error or a usable model, never a panic.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use reprise_formats::{Checkpoint, Error, Mixer, Vocabulary};
use serde_json::{Value, json};

use crate::gguf_writer::Gguf;
use crate::support::{FAMILIES, Folder};

/// Runs `open` on seeded cases. Both outcomes must occur, or the damage tests nothing.
fn survive<S: Strategy>(
    cases: u32,
    strategy: S,
    open: impl Fn(S::Value) -> Result<Checkpoint, Error>,
) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let opened = Cell::new(0);
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        match open(case) {
            Ok(model) => {
                assert_usable(&model);
                opened.set(opened.get() + 1);
            }
            Err(error) => assert!(!error.to_string().is_empty()),
        }
        Ok(())
    });
    outcome.unwrap();
    assert!((1..cases).contains(&opened.get()), "{} of {cases} opened", opened.get());
}

fn assert_usable(model: &Checkpoint) {
    for tensor in model.tensors() {
        tensor.read_rows(0..tensor.rows(), &mut vec![0; tensor.byte_len()]).unwrap();
    }
    for layer in &model.config.layers {
        let Mixer::Attention(attention) = &layer.mixer else { continue };
        let Some(rope) = &attention.rope else { continue };
        for frequencies in [false, true].map(|is_long| rope.inverse_frequencies(is_long)) {
            assert!(
                2 * frequencies.len() <= attention.head_dim
                    && frequencies.iter().all(|f| f.is_finite())
            );
        }
    }
    assert!(model.text.end_tokens.iter().all(|&id| (id as usize) < model.config.vocab_size));
    if let Vocabulary::Gguf(vocabulary) = &model.text.vocabulary {
        assert_eq!(vocabulary.kinds.len(), vocabulary.tokens.len());
    }
}

/// Overwrites bytes among the first `header_len`, and sometimes cuts the file off.
fn damage_bytes(folder: &Folder, name: &str, header_len: usize, cases: u32) {
    let original = folder.read(name);
    let patch = prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        (0..40u8).prop_map(|byte| vec![byte]),
        (b'0'..=b'9').prop_map(|digit| vec![digit]),
        select(vec![0, 1, 1 << 31, u32::MAX.into(), 1 << 62, u64::MAX])
            .prop_map(|size| size.to_le_bytes().into()),
    ];
    let damage = (
        prop::collection::vec((0..header_len, patch), 0..3),
        prop::option::weighted(0.1, any::<Index>()),
    );
    survive(cases, damage, |(patches, cut)| {
        let mut bytes = original.clone();
        for (at, patch) in patches {
            bytes.iter_mut().skip(at).zip(patch).for_each(|(byte, new)| *byte = new);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(original.len())));
        folder.write(name, bytes).open()
    });
    folder.write(name, original);
}

fn extreme_value() -> impl Strategy<Value = Value> {
    let values = json!([
        0,
        1,
        2,
        3,
        -1,
        31,
        4096,
        i32::MAX,
        i64::MAX,
        0.5,
        1e-300,
        1e300,
        true,
        "",
        "yarn",
        [1],
        ["a"]
    ]);
    select(values.as_array().unwrap().clone())
}

#[test]
fn damaged_gguf_bytes() {
    damage_bytes(
        Folder::empty().write("model.gguf", Gguf::llama().bytes()),
        "model.gguf",
        1100,
        2000,
    );
    damage_bytes(&Folder::with_files_of("llama", ".gguf"), "model.gguf", 8000, 500);
    let split = Folder::with_files_of("llama-yarn", ".gguf");
    damage_bytes(&split, "model-00001-of-00003.gguf", 8000, 500);
    damage_bytes(&split, "model-00002-of-00003.gguf", 800, 500);
}

#[test]
fn damaged_safetensors_bytes() {
    damage_bytes(&Folder::copy_of("llama"), "model.safetensors", 2200, 500);
}

#[test]
fn damaged_files_of_each_family() {
    for family in FAMILIES {
        let folder = Folder::copy_of(family);
        let header_len =
            u64::from_le_bytes(*folder.read("model.safetensors").first_chunk().unwrap());
        damage_bytes(&folder, "model.safetensors", header_len as usize, 60);
        // The settings come first, and the list of tensors ends soon after its last name.
        let folder = Folder::with_files_of(family, ".gguf");
        let names_end =
            folder.read("model.gguf").windows(4).rposition(|window| window == b"blk.").unwrap();
        damage_bytes(&folder, "model.gguf", 1600, 200);
        damage_bytes(&folder, "model.gguf", names_end + 100, 100);
    }
}

#[test]
fn damaged_json_bytes() {
    let folder = Folder::copy_of("llama-yarn");
    for name in [
        "config.json",
        "generation_config.json",
        "tokenizer_config.json",
        "model.safetensors.index.json",
    ] {
        damage_bytes(&folder, name, folder.read(name).len(), 200);
    }
}

/// A pointer to every value inside the one at `path`, and to the first item of each list.
fn places(value: &Value, path: &str) -> Vec<String> {
    let inner: Vec<(&str, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, value)| (key.as_str(), value)).collect(),
        Value::Array(items) => items.first().map(|item| ("0", item)).into_iter().collect(),
        _ => Vec::new(),
    };
    let with_inner = |(key, value)| {
        let path = format!("{path}/{key}");
        [places(value, &path), vec![path]].concat()
    };
    inner.into_iter().flat_map(with_inner).collect()
}

#[test]
fn extreme_config_values() {
    for fixture in ["llama", "llama-yarn"].into_iter().chain(FAMILIES) {
        let folder = Folder::copy_of(fixture);
        let original: Value = serde_json::from_slice(&folder.read("config.json")).unwrap();
        let places = places(&original, "");
        survive(500, prop::collection::vec((select(places), extreme_value()), 1..4), |changes| {
            let mut config = original.clone();
            for (place, value) in changes {
                if let Some(old) = config.pointer_mut(&place) {
                    *old = value;
                }
            }
            folder.write("config.json", config.to_string()).open()
        });
    }
}

#[test]
fn extreme_gguf_values() {
    let model = || {
        Gguf::llama().with_tensor("blk.0.attn_q.bias", &[32]).set(json!({
            "llama.attention.key_length": 32,
            "llama.rope.dimension_count": 32,
            "llama.rope.freq_base": 1e4,
            "llama.rope.scaling.type": "yarn",
            "llama.rope.scaling.factor": 2.0,
            "tokenizer.ggml.eos_token_id": 2,
            "split.no": 0,
            "split.count": 1,
        }))
    };
    let keys: Vec<String> = model().keys.keys().cloned().collect();
    survive(1000, prop::collection::vec((select(keys), extreme_value()), 1..3), |changes| {
        model().set(changes.into_iter().collect()).open()
    });
}
