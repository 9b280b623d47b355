//! GGUF files.

use reprise_formats::{Checkpoint, SamplingDefaults};
use serde_json::json;

use crate::gguf_writer::{Entry, Gguf};
use crate::support::{Folder, assert_refused, open, weights};

const PARTS: [&str; 3] =
    ["model-00001-of-00003.gguf", "model-00002-of-00003.gguf", "model-00003-of-00003.gguf"];

#[test]
fn any_part_or_the_folder_opens_a_split_model() {
    let (expected, folder) =
        (weights(&open("llama-yarn")), Folder::with_files_of("llama-yarn", ".gguf"));
    folder.write("mmproj-F16.gguf", "").write("._model.gguf", "").write("config.json", "{}");
    for name in PARTS.into_iter().chain([""]) {
        assert!(weights(&Checkpoint::open(&folder.path(name)).unwrap()) == expected, "{name}");
    }
    assert_refused(folder.write("other.gguf", "").open(), &["several", PARTS[0], "other.gguf"]);
}

#[test]
fn a_missing_misplaced_or_renamed_part_is_named() {
    let split = || Folder::with_files_of("llama-yarn", ".gguf");
    for (missing, given) in [(0, 1), (1, 0), (2, 1)] {
        let folder = split();
        let result = Checkpoint::open(&folder.remove(PARTS[missing]).path(PARTS[given]));
        assert_refused(result, &[PARTS[missing], "is missing", "download"]);
    }
    let folder = split();
    assert_refused(
        folder.write(PARTS[2], folder.read(PARTS[1])).open(),
        &[PARTS[2], "not part 3 of 3"],
    );
    folder.write("renamed.gguf", folder.read(PARTS[0]));
    assert_refused(Checkpoint::open(&folder.path("renamed.gguf")), &["NAME-00001-of-00003.gguf"]);
}

#[test]
fn versions_2_and_3_and_any_alignment_are_read() {
    let expected = weights(&Gguf::llama().open().unwrap());
    assert_eq!(expected["norm.weight"][..3], [0.0, 1.0, 2.0]);
    assert!(weights(&Gguf { version: 2, ..Gguf::llama() }.open().unwrap()) == expected);
    assert!(
        weights(&Gguf::llama().set(json!({"general.alignment": 4096})).open().unwrap()) == expected
    );
    for (version, word) in [(1, "version 1"), (4, "version 4"), (3 << 24, "big-endian")] {
        assert_refused(Gguf { version, ..Gguf::llama() }.open(), &[word]);
    }
}

#[test]
fn an_unknown_architecture_is_named_before_its_tensor_types() {
    let gguf = Gguf::llama().set(json!({"general.architecture": "mamba"}));
    assert_refused(
        gguf.edit_tensor("token_embd.weight", |entry| entry.type_id = 40).open(),
        &["`mamba`", "llama"],
    );
}

#[test]
fn settings_that_cannot_be_honoured_are_named() {
    let cases = [
        ("general.type", json!("tokenizer")),
        ("general.alignment", json!(0)),
        ("prism.hadamard.version", json!(1)),
        ("llama.attention.sliding_window_pattern", json!(2)),
        ("llama.attention.temperature_scale", json!(0.1)),
        ("llama.attention.causal", json!(false)),
        ("llama.attention.value_length", json!(16)),
        ("llama.attention.scale", json!(0.5)),
        ("llama.attention.head_count_kv", json!([1, 1])),
        ("llama.final_logit_softcapping", json!(30.0)),
        ("llama.rope.scaling.yarn_log_multiplier", json!(0.1)),
        ("llama.block_count", json!(-1)),
        ("llama.vocab_size", json!(3)),
    ];
    for (key, value) in cases {
        assert_refused(Gguf::llama().set(json!({key: value})).open(), &[key]);
    }
    let harmless = json!({"llama.expert_count": 0, "llama.attention.sliding_window": 131072, "llama.logit_scale": 1.0});
    assert_eq!(
        Gguf::llama().set(harmless).open().unwrap().config,
        Gguf::llama().open().unwrap().config
    );
}

#[test]
fn missing_and_extra_tensors_are_named() {
    assert_refused(
        Gguf::llama().set(json!({"llama.block_count": 2})).open(),
        &["no tensor blk.1."],
    );
    assert_refused(
        Gguf::llama().with_tensor("blk.0.attn_q_norm.weight", &[32]).open(),
        &["blk.0.attn_q_norm.weight"],
    );
    assert_refused(
        Gguf::llama().with_tensor("blk.0.attn_q.weight", &[33, 32]).open(),
        &["whole heads"],
    );
}

#[test]
fn broken_downloads_are_named() {
    let folder = Folder::with_files_of("llama", ".gguf");
    let bytes = folder.read("model.gguf");
    for len in [0, 6, 100, 3000, 100_000, bytes.len() - 1] {
        assert_refused(
            folder.write("model.gguf", &bytes[..len]).open(),
            &["model.gguf", "cut off", "download it again"],
        );
    }
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    assert_refused(
        folder.write("model.gguf", pointer).open(),
        &["Git LFS pointer", "git lfs pull"],
    );
}

#[test]
fn a_small_file_cannot_claim_much_memory() {
    let embed =
        |change: fn(&mut Entry)| Gguf::llama().edit_tensor("token_embd.weight", change).open();
    assert_refused(embed(|entry| entry.offset = Some(0)), &["overlaps"]);
    assert_refused(embed(|entry| entry.offset = Some(u64::MAX)), &["cut off"]);
    assert_refused(embed(|entry| entry.shape = vec![1 << 24, 32]), &["cut off"]);
    assert_refused(embed(|entry| entry.shape = vec![1 << 40, 1 << 40]), &["cannot be stored"]);

    let bytes = Gguf::llama().bytes();
    let first_token = bytes.windows(5).position(|window| window == b"<unk>").unwrap();
    for (at, word) in
        [(8, "tensors"), (16, "keys"), (first_token - 16, "cut off"), (first_token - 8, "cut off")]
    {
        let mut bytes = bytes.clone();
        bytes[at..at + 8].copy_from_slice(&(1u64 << 50).to_le_bytes());
        assert_refused(Folder::empty().write("model.gguf", bytes).open(), &[word]);
    }
}

#[test]
fn sampling_defaults_come_from_the_metadata() {
    let keys = json!({"general.sampling.temp": 0.7, "general.sampling.top_k": 40, "general.sampling.penalty_repeat": 1.1});
    let expected = SamplingDefaults {
        temperature: Some(0.7),
        top_k: Some(40),
        repetition_penalty: Some(1.1),
        ..Default::default()
    };
    assert_eq!(Gguf::llama().set(keys).open().unwrap().sampling, expected);
}
