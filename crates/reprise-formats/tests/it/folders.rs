//! Hugging Face folders.

use reprise_formats::{Checkpoint, SamplingDefaults};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{Folder, Stored, assert_refused, fixture, open, weights};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const EMBED: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

fn shard_of(folder: &Folder, tensor: &str) -> String {
    serde_json::from_slice::<Value>(&folder.read(INDEX)).unwrap()["weight_map"][tensor]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn the_index_decides_over_stray_files_and_copies() {
    let folder = Folder::copy_of("llama-yarn");
    let stray = std::fs::read(fixture("llama/model.safetensors")).unwrap();
    folder.write(WEIGHTS, &stray).write("consolidated.safetensors", &stray);
    let (first, last) = (shard_of(&folder, EMBED), shard_of(&folder, "model.norm.weight"));
    assert_ne!(first, last);
    for (shard, name, shape) in
        [(first, "model.norm.weight", vec![64]), (last, EMBED, vec![320, 64])]
    {
        let zeros = vec![0; 2 * shape.iter().product::<usize>()];
        folder.edit_tensors(&shard, |stored| {
            drop(stored.insert(name.into(), (Dtype::F16, shape, zeros)))
        });
    }
    assert!(weights(&folder.open().unwrap()) == weights(&open("llama-yarn")));
}

#[test]
fn a_missing_shard_or_tensor_is_named() {
    let folder = Folder::copy_of("llama-yarn");
    let shard = shard_of(&folder, "model.norm.weight");
    folder.edit_tensors(&shard, |stored| drop(stored.remove("model.norm.weight")));
    assert_refused(folder.open(), &[&shard, "lacks model.norm.weight"]);
    assert_refused(folder.remove(&shard).open(), &[&shard, "is missing", "download"]);
}

#[test]
fn shards_may_not_leave_the_folder() {
    let (folder, other) = (Folder::copy_of("llama-yarn"), Folder::copy_of("llama-yarn"));
    let absolute = other.path(&shard_of(&other, EMBED));
    let relative =
        std::path::Path::new("..").join(absolute.strip_prefix(std::env::temp_dir()).unwrap());
    for path in [absolute, relative] {
        folder.edit(INDEX, |index| index["weight_map"][EMBED] = json!(path));
        assert_refused(folder.open(), &["inside the model's folder"]);
    }
}

#[cfg(unix)]
#[test]
fn files_may_be_links_as_in_the_hub_cache() {
    let (blobs, snapshot) = (Folder::empty(), Folder::empty());
    for (i, entry) in
        std::fs::read_dir(fixture("llama-yarn")).unwrap().map(Result::unwrap).enumerate()
    {
        let blob = blobs.path(&i.to_string());
        std::fs::copy(entry.path(), &blob).unwrap();
        std::os::unix::fs::symlink(blob, snapshot.path(entry.file_name().to_str().unwrap()))
            .unwrap();
    }
    let expected = weights(&open("llama-yarn"));
    assert!(weights(&snapshot.open().unwrap()) == expected);
    assert!(
        weights(&Checkpoint::open(&snapshot.path("model-00002-of-00003.gguf")).unwrap())
            == expected
    );
}

#[test]
fn tied_embeddings_follow_transformers() {
    let untied = weights(&open("llama"));
    let tied = |change: fn(&mut Stored)| {
        let folder = Folder::copy_of("llama");
        folder
            .set("config.json", json!({"tie_word_embeddings": true}))
            .edit_tensors(WEIGHTS, change);
        let mut weights = weights(&folder.open().unwrap());
        (weights.remove("embed.weight").unwrap(), weights.remove("output.weight"))
    };
    let (embed, output) = (untied["embed.weight"].clone(), untied["output.weight"].clone());
    assert!(tied(|stored| drop(stored.remove(HEAD))) == (embed.clone(), None));
    assert!(
        tied(|stored| drop(stored.insert(HEAD.into(), stored[EMBED].clone())))
            == (embed.clone(), None)
    );
    assert!(tied(|stored| drop(stored.remove(EMBED))) == (output.clone(), None));
    assert!(tied(|_| ()) == (embed, Some(output)));
    assert_refused(
        Folder::copy_of("llama").edit_tensors(WEIGHTS, |stored| drop(stored.remove(HEAD))).open(),
        &[HEAD],
    );
}

#[test]
fn the_config_and_the_tensors_must_agree_on_biases() {
    assert!(open("llama-yarn").optional_tensor("layers.0.mlp.up.bias", &[72]).unwrap().is_some());
    assert_refused(
        Folder::copy_of("llama-yarn").set("config.json", json!({"mlp_bias": false})).open(),
        &["extra tensor", "layers.0.mlp.down_proj.bias"],
    );
    assert_refused(
        Folder::copy_of("llama").set("config.json", json!({"attention_bias": true})).open(),
        &["q_proj.bias"],
    );
}

#[test]
fn a_nested_language_model_is_found() {
    for (root, head) in [
        ("language_model.model.", "language_model.lm_head."),
        ("model.language_model.", "lm_head."),
    ] {
        let folder = Folder::copy_of("llama");
        folder.edit_tensors(WEIGHTS, |stored| {
            let renamed = |(name, tensor): (String, _)| {
                (name.replace("model.", root).replace("lm_head.", head), tensor)
            };
            *stored = std::mem::take(stored).into_iter().map(renamed).collect();
            stored.insert("vision_tower.position_ids".into(), (Dtype::I64, vec![1], vec![0; 8]));
        });
        assert!(weights(&folder.open().unwrap()) == weights(&open("llama")));
    }
}

#[test]
fn settings_that_cannot_be_honoured_are_named() {
    let cases = [
        (
            json!({"model_type": "mamba", "quantization_config": {}, "head_dim": "?"}),
            "architecture `mamba`",
        ),
        (json!({"text_config": {"model_type": "gemma3n_text"}}), "architecture `gemma3n_text`"),
        (json!({"model_type": null}), "no `model_type`"),
        (json!({"hidden_act": "gelu"}), "`hidden_act` = \"gelu\""),
        (json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        (json!({"num_local_experts": 8}), "num_local_experts"),
        (json!({"sliding_window": 128}), "sliding_window"),
        (json!({"layer_types": ["full_attention", "sliding_attention"]}), "layer_types"),
        (json!({"is_causal": false}), "is_causal"),
        (json!({"hidden_size": "96"}), "`hidden_size` must be a whole number"),
        (json!({"num_attention_heads": 0}), "number of heads is 0"),
        (json!({"num_key_value_heads": 4}), "6 heads cannot share 4"),
        (json!({"head_dim": 31}), "odd"),
        (json!({"rms_norm_eps": -1}), "rms_norm_eps"),
        (json!({"num_hidden_layers": 1_000_000_000}), "between 1 and 4096"),
        (json!({"num_hidden_layers": 3}), "no tensor model.layers.2."),
        (json!({"vocab_size": 1_000_000}), "[1000000, 96]"),
    ];
    for (keys, word) in cases {
        assert_refused(Folder::copy_of("llama").set("config.json", keys).open(), &[word]);
    }
    let harmless = json!({"sliding_window": 128, "use_sliding_window": false, "quantization_config": null, "new": 1});
    assert_eq!(
        Folder::copy_of("llama").set("config.json", harmless).open().unwrap().config,
        open("llama").config
    );
}

#[test]
fn an_unknown_tensor_type_is_named() {
    let folder = Folder::copy_of("llama");
    folder.edit_tensors(WEIGHTS, |stored| {
        drop(stored.insert(HEAD.into(), (Dtype::F8_E5M2, vec![1], vec![0])))
    });
    assert_refused(folder.open(), &[HEAD, "F8_E5M2"]);
}

#[test]
fn broken_downloads_are_named() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0000\nsize 457784\n";
    for name in [WEIGHTS, "tokenizer.json", "config.json"] {
        let folder = Folder::copy_of("llama");
        assert_refused(
            folder.write(name, pointer).open(),
            &[name, "Git LFS pointer", "git lfs pull"],
        );
        assert_refused(folder.remove("model.gguf").remove(name).open(), &[name, "is missing"]);
    }
    let folder = Folder::copy_of("llama");
    let bytes = folder.read(WEIGHTS);
    for len in [0, 8, 100, 10_000, bytes.len() - 1] {
        assert_refused(
            folder.write(WEIGHTS, &bytes[..len]).open(),
            &[WEIGHTS, "cut off", "download it again"],
        );
    }
    assert_refused(
        folder.write(WEIGHTS, b"\xff\xff\xff\xff\xff\xff\xff\xff{}").open(),
        &["cut off"],
    );
    assert_refused(folder.write(WEIGHTS, "<!DOCTYPE html>").open(), &["like a safetensors file"]);
    assert_refused(
        folder.write("config.json", "{\"model_type\": ").open(),
        &["config.json", "line 1"],
    );
}

#[test]
fn overlapping_tensors_are_refused() {
    let entry = json!({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]});
    let header = json!({"a": entry, "b": entry}).to_string();
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat();
    assert_refused(Folder::copy_of("llama").write(WEIGHTS, file).open(), &["invalid offset"]);
}

#[test]
fn a_path_without_a_model_says_what_is_needed() {
    assert_refused(Folder::empty().open(), &["not a model", ".gguf"]);
    assert_refused(
        Checkpoint::open(&fixture("llama/model.safetensors")),
        &["not a model", "folder"],
    );
    assert_refused(Checkpoint::open(&fixture("absent")), &["cannot read", "absent"]);
    let folder = Folder::copy_of("llama");
    assert_refused(
        folder.remove(WEIGHTS).write("model.safetensors/file", "").open(),
        &["not a regular file"],
    );
}

#[test]
fn sampling_defaults_come_from_the_generation_config() {
    let folder = Folder::copy_of("llama");
    let set = |keys| folder.set("generation_config.json", keys).open().map(|model| model.sampling);
    assert_eq!(set(json!({})).unwrap(), SamplingDefaults::default());
    let all = SamplingDefaults {
        temperature: Some(0.6),
        top_k: Some(20),
        top_p: Some(0.9),
        min_p: Some(0.05),
        typical_p: Some(0.8),
        repetition_penalty: Some(1.1),
        ..SamplingDefaults::default()
    };
    let keys = json!({"temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05, "typical_p": 0.8, "repetition_penalty": 1.1});
    assert_eq!(set(keys).unwrap(), all);
    let greedy = SamplingDefaults { temperature: Some(0.0), top_k: Some(0), ..all };
    assert_eq!(set(json!({"do_sample": false, "top_k": -1})).unwrap(), greedy);
    assert_refused(set(json!({"top_p": "high"})), &["generation_config.json", "top_p"]);
    assert_eq!(
        folder.remove("generation_config.json").open().unwrap().sampling,
        SamplingDefaults::default()
    );
}
