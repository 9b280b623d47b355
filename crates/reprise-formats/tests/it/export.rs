//! Exported files against those of llama.cpp's converter, and against the folders that they came from.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use reprise_formats::export::{ALIGNMENT, Export, ExportTensor};
use reprise_formats::{Checkpoint, DType, Mixer, TextAssets, TokenKind, Vocabulary};
use serde_json::{Value, json};

use crate::gguf_writer::{Gguf, read_keys};
use crate::support::{FAMILIES, Folder, assert_refused, fixture, open, weights};

const OUT: &str = "out.gguf";

/// Each fixture's name, and the file that the converter made of it.
fn fixtures() -> impl Iterator<Item = (&'static str, std::path::PathBuf)> {
    let whole = FAMILIES.into_iter().chain(["llama", "llama-linear"]).map(|it| (it, "model.gguf"));
    let all = whole.chain([("llama-yarn", "model-00001-of-00003.gguf")]);
    all.map(|(name, file)| (name, fixture(name).join(file)))
}

fn row_bytes(tensor: &ExportTensor) -> usize {
    tensor.cols() / tensor.dtype().block_len() * tensor.dtype().block_bytes()
}

/// Reads seven rows at a time, which cuts through heads and experts.
fn written(path: &Path) -> Vec<u8> {
    let export = Export::open(path).unwrap();
    let types: Vec<_> = export.tensors().iter().map(ExportTensor::dtype).collect();
    let mut file = export.header(&types, 1);
    for tensor in export.tensors() {
        let mut bytes = vec![0; tensor.rows() * row_bytes(tensor)];
        for (n, part) in bytes.chunks_mut(7 * row_bytes(tensor)).enumerate() {
            tensor.read_bytes(7 * n..tensor.rows().min(7 * n + 7), part).unwrap();
        }
        let mut decoded = values(tensor);
        tensor.dtype().decode(&bytes, &mut decoded);
        assert_eq!(decoded, values(tensor), "{}", tensor.name());
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    }
    file
}

fn values(tensor: &ExportTensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.rows() * tensor.cols()];
    tensor.read_f32(0..tensor.rows(), &mut values).unwrap();
    values
}

/// The checkpoint in these bytes, and its weights.
fn read_back(file: Vec<u8>) -> (Checkpoint, BTreeMap<String, Vec<f32>>) {
    let folder = Folder::empty();
    let checkpoint = folder.write(OUT, file).open().unwrap();
    let weights = weights(&checkpoint);
    (checkpoint, weights)
}

/// What llama.cpp sees.
fn without_our_keys(mut file: Vec<u8>) -> Vec<u8> {
    for key in ["reprise.config", "reprise.text"] {
        let at = file.windows(key.len()).position(|it| it == key.as_bytes()).unwrap();
        file[at] = b'_';
    }
    file
}

/// bf16 and f16 differ below f16's smallest step, and two `exp`s or divisions in the last places.
fn is_close(ours: &[f32], theirs: &[f32]) -> bool {
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 2f32.powi(-25) + 3e-7 * a.abs();
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(close)
}

#[test]
fn a_folder_gives_the_converters_tensors() {
    // These were converted with tensors fused.
    let differently_named = ["qwen3", "qwen3_5", "qwen3_5_moe", "qwen4_exp", "gemma4_moe"];
    for (name, converted) in fixtures() {
        let [ours, theirs] = [&fixture(name), &converted].map(|it| Export::open(it).unwrap());
        assert_eq!(ours.architecture(), theirs.architecture());
        let mut matched = 0;
        for tensor in ours.tensors() {
            let label = format!("{name}: {}", tensor.name());
            let Some(other) = theirs.tensors().iter().find(|it| it.name() == tensor.name()) else {
                assert!(differently_named.contains(&name), "{label}");
                continue;
            };
            matched += 1;
            assert_eq!(tensor.shape(), other.shape(), "{label}");
            assert!(is_close(&values(tensor), &values(other)), "{label}");
            // Those two were converted to Q8_0 and to F32.
            if !name.starts_with("llama-") {
                let [ours, theirs] = [tensor, other].map(|it| it.dtype().block_bytes());
                assert_eq!(ours, theirs, "{label}");
            }
        }
        // The converter keeps the unused keys and values of Gemma 4's sharing layers.
        let is_whole = differently_named.contains(&name) || name == "gemma4";
        assert!(is_whole || matched == theirs.tensors().len(), "{name}");

        let (_, ours) = read_back(without_our_keys(written(&fixture(name))));
        let theirs = weights(&Checkpoint::open(&converted).unwrap());
        assert!(ours.keys().eq(theirs.keys()), "{name}");
        ours.iter().for_each(|(it, values)| assert!(is_close(values, &theirs[it]), "{name}: {it}"));
    }
}

#[test]
fn a_folder_gives_the_converters_metadata() {
    for (name, converted) in fixtures() {
        let file = written(&fixture(name));
        let ours = read_keys(&file);
        for (key, theirs) in read_keys(&fs::read(&converted).unwrap()) {
            let is_ignored = match key.split_once('.').unwrap() {
                ("general" | "split", _) => true,
                // These have no RoPE.
                (
                    "granitehybrid" | "nemotron_h" | "nemotron_h_moe",
                    "rope.dimension_count" | "rope.freq_base",
                ) => true,
                // It writes 4 although the layers alternate.
                ("qwen35moe" | "qwen3next" | "qwen4exp", "full_attention_interval") => {
                    assert_eq!(ours[&key], [4, 0, 0, 0, 2, 0, 0, 0]);
                    true
                }
                // No layer uses the first, and the second is zero for none.
                ("qwen3moe" | "qwen3next" | "qwen4exp", "feed_forward_length")
                | ("phi3", "attention.sliding_window") => true,
                // The folder names no such token; transformers' config class has a default.
                (_, key) => key == "ggml.padding_token_id",
            };
            assert!(is_ignored || ours.get(&key) == Some(&theirs), "{name}: {key}");
        }
        let ours = read_back(without_our_keys(file)).0;
        let theirs = Checkpoint::open(&converted).unwrap();
        assert_eq!(ours.family.name, theirs.family.name, "{name}");
        // Llama 3's divisors are compared as a tensor.
        assert!(ours.config == theirs.config || name == "llama", "{name}: {:?}", ours.config);
    }
}

/// With tokenizer.json parsed, and its merges as pairs.
fn comparable(mut text: TextAssets) -> (TextAssets, Value) {
    let Vocabulary::Json { tokenizer, config } = &mut text.vocabulary else { panic!("not JSON") };
    let mut file: Value = serde_json::from_str(&std::mem::take(tokenizer)).unwrap();
    config.as_object_mut().unwrap().remove("chat_template");
    for merge in file["model"].get_mut("merges").and_then(Value::as_array_mut).into_iter().flatten()
    {
        if let Some(line) = merge.as_str() {
            *merge = line.split(' ').collect();
        }
    }
    (text, file)
}

#[track_caller]
fn assert_reads_back(folder: &Path) {
    let (mut expected, (found, _)) =
        (Checkpoint::open(folder).unwrap(), read_back(written(folder)));
    for layer in &mut expected.config.layers {
        if let Mixer::Delta(delta) = &mut layer.mixer
            && expected.family.name != "qwen3_next"
        {
            delta.is_tiled = true;
        }
    }
    assert_eq!(found.family.name, expected.family.name, "{folder:?}");
    assert_eq!(found.config, expected.config, "{folder:?}");
    assert_eq!(found.sampling, expected.sampling, "{folder:?}");
    assert!(comparable(found.text) == comparable(expected.text), "{folder:?}");
}

#[test]
fn a_folder_reads_back_as_itself() {
    for (name, _) in fixtures() {
        assert_reads_back(&fixture(name));
        // A DeltaNet's heads are in the converter's order.
        if !name.starts_with("qwen3_5") && name != "qwen4_exp" {
            assert!(read_back(written(&fixture(name))).1 == weights(&open(name)), "{name}");
        }
    }
}

#[test]
fn what_llama_cpps_keys_cannot_say_reads_back_too() {
    let cases = [
        ("qwen3_moe", json!({"norm_topk_prob": false})),
        ("gpt_oss", json!({"swiglu_limit": 3.5})),
        (
            "qwen2",
            json!({"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 9}),
        ),
    ];
    for (name, settings) in cases {
        let folder = Folder::copy_of(name);
        folder
            .set("config.json", settings)
            .set("config.json", json!({"_name_or_path": "/home/me"}));
        let generation = json!({"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.1, "typical_p": 0.9,
            "repetition_penalty": 1.05, "eos_token_id": [0, 1, 2, 7, 9], "suppress_tokens": [11, 300],
            "begin_suppress_tokens": [5]});
        folder.set("generation_config.json", generation);
        folder.write("additional_chat_templates/tool_use.jinja", "{{ tools }}");
        assert_ne!(folder.open().unwrap().config, open(name).config);
        assert_reads_back(&folder.path(""));
        // llama.cpp takes an array (9) of signed 32-bit numbers (5), and nothing else.
        let expected = [9, 5, 2, 0, 11, 300].map(u32::to_le_bytes).concat();
        assert_eq!(
            read_keys(&written(&folder.path("")))["tokenizer.ggml.suppress_tokens"],
            expected
        );
        assert!(!written(&folder.path("")).windows(8).any(|it| it == b"/home/me"));
    }
}

/// A model with one of the tokenizers of tools/make_text_fixtures.py, and room for its tokens.
fn with_tokenizer(name: &str) -> Folder {
    let folder = Folder::copy_of("qwen3");
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        folder.write(file, fs::read(fixture("text").join(name).join(file)).unwrap());
    }
    folder.set("config.json", json!({"vocab_size": 1000}));
    folder.edit_tensors("model.safetensors", |stored| {
        let (_, shape, bytes) = stored.get_mut("model.embed_tokens.weight").unwrap();
        bytes.resize(bytes.len() / shape[0] * 1000, 0);
        shape[0] = 1000;
    });
    folder
}

#[test]
fn each_kind_of_tokenizer_is_named_and_reads_back() {
    let cases = [
        ("digits", "gpt2", "smollm", false, None),
        ("llama", "llama", "default", true, Some(true)),
        ("llama-legacy", "llama", "default", true, Some(true)),
        ("llama-unspaced", "llama", "default", true, Some(false)),
        ("prepend", "llama", "default", true, Some(true)),
        ("unigram", "llama", "default", true, Some(true)),
    ];
    for (name, model, pre, add_bos, add_space) in cases {
        let folder = with_tokenizer(name);
        assert_reads_back(&folder.path(""));
        let text = read_back(without_our_keys(written(&folder.path("")))).0.text;
        let Vocabulary::Gguf(it) = text.vocabulary else { panic!("not GGUF") };
        let found = (&*it.model, it.pre.as_deref(), it.add_bos, it.add_space_prefix);
        assert_eq!(found, (model, Some(pre), Some(add_bos), add_space), "{name}");
        assert_eq!([it.bos, it.eos].map(|id| &it.tokens[id.unwrap() as usize]), ["<s>", "</s>"]);
        assert_eq!((it.tokens.len(), it.kinds[999]), (1000, TokenKind::Unused));
    }
}

#[test]
fn merges_give_sentence_pieces_order_of_scores() {
    let ours = read_back(without_our_keys(written(&with_tokenizer("llama").path("")))).0.text;
    let theirs = TextAssets::open(&fixture("text/spm.gguf")).unwrap();
    let [ours, theirs] = [ours, theirs].map(|text| {
        let Vocabulary::Gguf(it) = text.vocabulary else { panic!("not GGUF") };
        let is_merged =
            |&id: &usize| it.kinds[id] == TokenKind::Normal && it.tokens[id].chars().count() > 1;
        let mut ids: Vec<_> = (0..it.tokens.len()).filter(is_merged).collect();
        ids.sort_by(|&a, &b| it.scores[b].total_cmp(&it.scores[a]));
        (ids, it.kinds.iter().filter(|&&kind| kind == TokenKind::Byte).count())
    });
    assert_eq!(ours.0.len(), 90);
    assert_eq!(ours, theirs);
}

#[test]
fn published_patterns_get_llama_cpps_names() {
    let pattern = |digits: &str| {
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|".to_owned()
            + digits
            + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    };
    let cases = [
        ("qwen2", r"\p{N}", "Isolated", json!({"type": "NFC"}), false),
        ("llama-bpe", r"\p{N}{1,3}", "Isolated", Value::Null, true),
        ("dbrx", r"\p{N}{1,3}", "Removed", Value::Null, false),
    ];
    for (name, digits, behavior, normalizer, whole_words) in cases {
        let folder = with_tokenizer("split");
        folder.edit("tokenizer.json", |file| {
            file["pre_tokenizer"]["pretokenizers"][0] = json!({"type": "Split", "behavior": behavior,
                "pattern": {"Regex": pattern(digits)}, "invert": behavior == "Removed"});
            file["normalizer"] = normalizer;
            file["model"]["ignore_merges"] = whole_words.into();
        });
        assert!(
            read_keys(&written(&folder.path("")))["tokenizer.ggml.pre"].ends_with(name.as_bytes())
        );
    }
}

#[test]
fn a_gguf_file_passes_through() {
    for (name, converted) in fixtures() {
        let file = written(&converted);
        let mut expected = read_keys(&fs::read(&converted).unwrap());
        expected.retain(|key, _| !key.starts_with("split."));
        expected.insert("general.file_type".into(), vec![4, 0, 0, 0, 1, 0, 0, 0]);
        assert!(read_keys(&file) == expected, "{name}");
        assert!(read_back(file).1 == weights(&Checkpoint::open(&converted).unwrap()), "{name}");
    }
    let wide = Gguf::llama().set(json!({"general.alignment": 256}));
    let folder = Folder::empty();
    let file = written(&folder.write(OUT, wide.bytes()).path(OUT));
    assert_eq!(read_back(file).1, weights(&folder.open().unwrap()));
}

#[test]
fn what_cannot_be_written_or_read_is_refused() {
    let export = |folder: &Folder| Export::open(&folder.path(""));
    for name in ["split", "spaced"] {
        assert_refused(export(&with_tokenizer(name)), &["pre_tokenizer", "without quantising"]);
    }
    let folder = Folder::copy_of("llama");
    folder.set("tokenizer.json", json!({"normalizer": {"type": "Lowercase"}}));
    assert_refused(export(&folder), &["normalizer", "Lowercase"]);
    folder.edit("tokenizer.json", |file| file["model"]["vocab"]["far"] = 320.into());
    assert_refused(export(&folder), &["tokenizer.json", "320"]);
    let folder = Folder::copy_of("llama");
    assert_refused(
        export(folder.set("config.json", json!({"num_attention_heads": 3}))),
        &["shape"],
    );

    let export = Export::open(&fixture("llama")).unwrap();
    let norm = export.tensors().iter().find(|it| it.name() == "output_norm.weight").unwrap();
    assert_eq!(norm.dtype(), DType::F32);
    assert_refused(norm.read_f32(0..2, &mut [0.0; 192]), &["output_norm", "0..2"]);
    assert_refused(norm.read_bytes(0..1, &mut [0; 96]), &["output_norm", "96"]);

    assert_refused(Gguf::llama().set(json!({"reprise.version": 2})).open(), &["reprise.version"]);
    for (key, value) in [("reprise.config", "["), ("reprise.text", "{}")] {
        assert_refused(Gguf::llama().set(json!({key: value})).open(), &[key]);
    }
}
