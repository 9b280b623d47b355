//! Files as other converters, and older ones, wrote them.

use reprise_formats::{Checkpoint, GgufVocabulary, Mixer, Rope, Stage, TextAssets, Vocabulary};
use serde_json::{Value, json};

use crate::gguf_writer::{Gguf, edited};
use crate::support::{Folder, assert_refused, open, weights};

fn vocabulary(text: TextAssets) -> GgufVocabulary {
    let Vocabulary::Gguf(vocabulary) = text.vocabulary else { panic!("not GGUF") };
    vocabulary
}

#[track_caller]
fn assert_same_model(family: &str, keys: Value, renames: &[(&str, &str)]) {
    let (expected, folder) = (open(&format!("{family}/model.gguf")), edited(family, keys, renames));
    let found = folder.open().unwrap();
    assert_eq!((&found.config, &found.pooler), (&expected.config, &expected.pooler));
    assert!(weights(&found) == weights(&expected));
}

#[test]
fn ollamas_names_give_the_same_model() {
    let bases = json!({"gemma3.rope.freq_base": null, "gemma3.rope.global.freq_base": 1e6,
        "gemma3.rope.freq_base_swa": null, "gemma3.rope.local.freq_base": 1e4});
    assert_same_model("gemma3", bases, &[]);
    let heads = json!({"llama.attention.head_dim": 32, "llama.rope.dimension_count": 16});
    assert_eq!(
        Gguf::llama().set(heads).open().unwrap().config,
        Gguf::llama().open().unwrap().config
    );
    let yarn =
        json!({"gpt-oss.rope.scaling.type": null, "gpt-oss.rope.scaling.yarn_beta_slow": 0.0});
    assert_same_model("gpt_oss", yarn, &[]);
    let hybrid = json!({"qwen35moe.attention.head_count_kv": [0, 1], "qwen35moe.ssm.v_head_reordered": true,
        "qwen35moe.norm_top_k_prob": true, "qwen35moe.feed_forward_length": 0, "qwen35moe.mrope_sections": [2, 1, 1],
        "qwen35moe.rope.mrope_interleaved": true, "qwen35moe.rope.scaling.type": ""});
    assert_same_model("qwen3_5_moe", hybrid, &[("ssm_dt.bias", "ssm_dt")]);
    assert_same_model(
        "gemma4_moe",
        json!({}),
        &[("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")],
    );
}

#[test]
fn ollamas_names_are_read_and_not_merely_accepted() {
    let config = |family, keys| edited(family, keys, &[]).open().unwrap().config;
    for (family, usual, ollamas, value) in [
        ("gemma3", "gemma3.rope.freq_base", "gemma3.rope.global.freq_base", json!(700.0)),
        ("gemma3", "gemma3.rope.freq_base_swa", "gemma3.rope.local.freq_base", json!(700.0)),
        (
            "gpt_oss",
            "gpt-oss.rope.scaling.yarn_beta_fast",
            "gpt-oss.rope.scaling.beta_fast",
            json!(8.0),
        ),
        ("qwen3_moe", "qwen3moe.expert_weights_norm", "qwen3moe.norm_top_k_prob", json!(false)),
    ] {
        let expected = config(family, json!({usual: value}));
        assert_ne!(expected, config(family, json!({})), "{usual}");
        assert_eq!(config(family, json!({usual: null, ollamas: value})), expected, "{ollamas}");
    }
    let disagreeing = edited("gemma3", json!({"gemma3.rope.global.freq_base": 700.0}), &[]);
    assert_refused(disagreeing.open(), &["gemma3.rope.global.freq_base", "700"]);
}

/// Gemma 3 with neither an epsilon nor a base, and with the first part of an image encoder.
fn ollamas_gemma3(layers: usize) -> Gguf {
    let mut gguf = Gguf::llama().with_tensor("v.patch_embedding.weight", &[32]).set(json!({
        "general.architecture": "gemma3", "gemma3.block_count": layers, "gemma3.context_length": 8192,
        "gemma3.embedding_length": 32, "gemma3.feed_forward_length": 32, "gemma3.attention.head_count": 1,
        "gemma3.attention.sliding_window": 512, "gemma3.mm.tokens_per_image": 256,
    }));
    for n in 0..layers {
        for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        {
            gguf = gguf.with_tensor(&format!("blk.{n}.{name}.weight"), &[32, 32]);
        }
        for name in ["attn", "attn_q", "attn_k", "post_attention", "ffn", "post_ffw"] {
            gguf = gguf.with_tensor(&format!("blk.{n}.{name}_norm.weight"), &[32]);
        }
    }
    gguf
}

#[test]
fn ollamas_gemma_3_gets_the_published_settings() {
    let first_frequency = |model: &Checkpoint, layer: usize| {
        let Mixer::Attention(attention) = &model.config.layers[layer].mixer else {
            panic!("no attention")
        };
        attention.rope.as_ref().unwrap().inverse_frequencies(false)[1]
    };
    let plain = |base| Rope::new(base, 32).inverse_frequencies(false)[1];
    let capped = json!({"gemma3.final_logit_softcapping": 30.0});
    let (small, large) = (
        ollamas_gemma3(26).set(capped.clone()).open().unwrap(),
        ollamas_gemma3(34).open().unwrap(),
    );
    assert_eq!((small.config.logit_cap, small.config.norm_eps), (None, 1e-6));
    assert_eq!([0, 5].map(|n| first_frequency(&small, n)), [plain(1e4), plain(1e6)]);
    assert_eq!([0, 5].map(|n| first_frequency(&large, n)), [plain(1e4), plain(1e6) / 8.0]);

    // llama.cpp's converter always writes the epsilon, and means what it says.
    let converted = |layers| {
        ollamas_gemma3(layers).set(json!({"gemma3.attention.layer_norm_rms_epsilon": 1e-6}))
    };
    assert_eq!(converted(26).set(capped).open().unwrap().config.logit_cap, Some(30.0));
    assert_eq!(first_frequency(&converted(34).open().unwrap(), 5), plain(1e6));
}

#[test]
fn only_gemma_3s_token_for_pictures_may_lack_an_embedding() {
    let with_last = |last: &str| {
        let mut gguf = ollamas_gemma3(1);
        gguf.keys["tokenizer.ggml.tokens"].as_array_mut().unwrap().push(last.into());
        gguf.open()
    };
    let vocabulary = vocabulary(with_last("<image_soft_token>").unwrap().text);
    assert_eq!((vocabulary.tokens.len(), vocabulary.kinds.len()), (7, 7));
    assert_refused(with_last("word"), &["shape"]);
}

#[test]
fn ollamas_embeddinggemma_is_the_same_model() {
    let keys = json!({"general.architecture": "gemma3", "gemma3.attention.causal": true,
        "gemma3.dense_2_feat_in": null, "gemma3.dense_2_feat_out": null});
    let renames = [
        ("dense_2.weight", "dense.0.weight"),
        ("dense_3.weight", "dense.1.weight"),
        ("output_norm.weight", "norm.weight"),
    ];
    assert_same_model("retrieval/embeddinggemma", keys, &renames);
}

#[test]
fn ollamas_embedders_say_whether_to_normalise() {
    for normalises in [true, false] {
        let folder =
            edited("retrieval/bert", json!({"bert.normalize_embeddings": normalises}), &[]);
        let stages = folder.open().unwrap().pooler.unwrap().stages;
        assert_eq!(stages.contains(&Stage::Normalize), normalises);
    }
}

#[test]
fn ollamas_tokenizer_keys_are_mended() {
    let letters = json!({"tokenizer.ggml.precompiled_charsmap": ["A", "P", "8", "="]});
    assert_eq!(vocabulary(Gguf::llama().set(letters).open().unwrap().text).charsmap, [0, 255]);
    assert_eq!(vocabulary(ollamas_gemma3(1).open().unwrap().text).add_space_prefix, Some(false));
}

#[test]
fn ollamas_empty_factors_are_none_and_its_first_mxfp4_is_named() {
    let empty = Gguf::llama().with_tensor("rope_factors_long.weight", &[0]);
    assert_eq!(empty.open().unwrap().config, Gguf::llama().open().unwrap().config);
    let name = "blk.0.ffn_down_exps.weight";
    let first = Gguf::llama().with_tensor(name, &[32]).edit_tensor(name, |it| it.type_id = 4);
    assert_refused(first.open(), &["MXFP4 in Ollama's first layout"]);
}

#[test]
fn infill_tokens_have_two_sets_of_keys() {
    let keys = json!({"tokenizer.ggml.fim_pre_token_id": 4, "tokenizer.ggml.suffix_token_id": 5,
        "tokenizer.ggml.middle_token_id": 6});
    let named = Gguf::llama().set(keys).open().unwrap().text.named_tokens;
    let found = ["pre", "suf", "mid"].map(|role| &*named[&format!("fim_{role}_token")]);
    assert_eq!(found, ["▁a", "<think>", "[PAD]"]);
}

#[test]
fn a_size_may_be_listed_for_each_layer() {
    let lists = json!({"qwen3moe.attention.head_count": [4, 4], "qwen3moe.attention.head_count_kv": [2, 2],
        "qwen3moe.expert_used_count": [2, 2], "qwen3moe.expert_feed_forward_length": [32, 32]});
    assert_same_model("qwen3_moe", lists, &[]);
    let uneven = edited("qwen3_moe", json!({"qwen3moe.expert_used_count": [2, 1]}), &[]);
    assert_refused(uneven.open(), &["qwen3moe.expert_used_count", "[2,1]"]);
    let short = edited("smollm3", json!({"smollm3.attention.rope_pattern": [false]}), &[]);
    assert_refused(short.open(), &["smollm3.attention.rope_pattern"]);
}

#[test]
fn scores_may_be_whole_numbers_and_lists_may_be_too_long() {
    let lists = json!({"tokenizer.ggml.scores": [0, 0, 0, 0, -3, 0, 0, 9], "tokenizer.ggml.token_type": vec![1; 9]});
    let vocabulary = vocabulary(Gguf::llama().set(lists).open().unwrap().text);
    assert_eq!(
        (vocabulary.scores, vocabulary.kinds.len()),
        (vec![0.0, 0.0, 0.0, 0.0, -3.0, 0.0, 0.0], 7)
    );
}

#[test]
fn a_list_may_have_numbers_of_any_width() {
    let items: [(u32, &[u8]); 5] =
        [(0, &[5]), (1, &[5]), (2, &[5, 0]), (3, &[5, 0]), (11, &5i64.to_le_bytes())];
    for (kind, item) in items {
        let key = "tokenizer.ggml.suppress_tokens";
        let mut gguf = Gguf::llama().set(json!({key: [1]}));
        gguf.tensors.clear();
        let mut bytes = gguf.bytes();
        let array =
            bytes.windows(key.len()).position(|it| it == key.as_bytes()).unwrap() + key.len() + 4;
        bytes.splice(
            array..array + 16,
            [&kind.to_le_bytes()[..], &1u64.to_le_bytes(), item].concat(),
        );
        let text =
            TextAssets::open(&Folder::empty().write("v.gguf", bytes).path("v.gguf")).unwrap();
        assert_eq!(text.suppressed.always, [5], "type {kind}");
    }
}

#[test]
fn end_tokens_may_be_listed_or_named_for_code() {
    let keys =
        json!({"tokenizer.ggml.eos_token_ids": [2, 5, -1], "tokenizer.ggml.fim_sep_token_id": 6});
    assert_eq!(Gguf::llama().set(keys).open().unwrap().text.end_tokens, [2, 5, 6]);
}

#[test]
fn a_yarn_factor_that_transformers_ignores_is_ignored_in_gguf_too() {
    let yarn = || {
        Gguf::llama()
            .set(json!({"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}))
    };
    let cancelling = json!({"llama.rope.scaling.yarn_attn_factor": 1.0 / (1.0 + 0.1 * 4f64.ln())});
    assert_eq!(yarn().set(cancelling).open().unwrap().config, yarn().open().unwrap().config);
}

#[test]
fn pythons_nan_and_infinity_matter_only_where_they_are_read() {
    let folder = Folder::copy_of("llama");
    folder.remove("chat_template.jinja");
    let config =
        r#"{"chat_template": "é \" NaN \\", "model_max_length": Infinity, "a": [-Infinity,NaN]}"#;
    let model = folder.write("tokenizer_config.json", config).open().unwrap();
    assert_eq!(model.text.chat_template.unwrap(), r#"é " NaN \"#);
    folder.write("generation_config.json", r#"{"temperature": NaN}"#);
    assert_refused(folder.open(), &["`temperature` must be a number", "NaN"]);
}
