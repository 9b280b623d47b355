//! Vocabularies, templates and special tokens.

use reprise_formats::{GgufVocabulary, TextAssets, TokenKind, Vocabulary};
use serde_json::json;

use crate::gguf_writer::Gguf;
use crate::support::{Folder, assert_refused, fixture, open};

fn text_of(folder: &Folder) -> TextAssets {
    TextAssets::open(&folder.path("")).unwrap()
}

#[test]
fn both_formats_give_the_same_tokens_and_template() {
    let (hf, gguf) = (open("llama").text, open("llama/model.gguf").text);
    let (Vocabulary::Json { tokenizer, config }, Vocabulary::Gguf(converted)) =
        (&hf.vocabulary, &gguf.vocabulary)
    else {
        panic!("wrong kinds of vocabulary")
    };
    assert_eq!(config["tokenizer_class"], "TokenizersBackend");
    let model = &serde_json::from_str::<serde_json::Value>(tokenizer).unwrap()["model"];
    assert_eq!(
        (converted.tokens.len(), converted.merges.len()),
        (320, model["merges"].as_array().unwrap().len())
    );
    assert!(converted.tokens.iter().enumerate().all(|(id, token)| model["vocab"][token] == id));
    assert_eq!((converted.model.as_str(), converted.pre.as_deref()), ("gpt2", Some("gpt-2")));
    assert_eq!(converted.kinds[2..4], [TokenKind::Control, TokenKind::Normal]);
    for text in [&hf, &gguf] {
        assert_eq!(
            text.chat_template,
            std::fs::read_to_string(fixture("llama/chat_template.jinja")).ok()
        );
        assert_eq!(
            (text.named_tokens["eos_token"].as_str(), &text.end_tokens[..]),
            ("<|endoftext|>", &[0][..])
        );
    }
}

#[test]
fn templates_are_found_in_order_of_precedence() {
    let folder = Folder::copy_of("llama");
    let expect = |folder: &Folder, default: Option<&str>, tools: Option<&str>| {
        let text = folder.open().unwrap().text;
        assert_eq!(
            (text.chat_template.as_deref(), text.tool_template.as_deref()),
            (default, tools)
        );
    };
    expect(folder.remove("chat_template.jinja"), None, None);
    expect(
        folder.set("tokenizer_config.json", json!({"chat_template": "config"})),
        Some("config"),
        None,
    );
    let named =
        json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "list"}]);
    expect(
        folder.set("tokenizer_config.json", json!({"chat_template": named})),
        Some("list"),
        Some("tools"),
    );
    expect(folder.write("chat_template.json", r#"{"chat_template": "json"}"#), Some("json"), None);
    expect(folder.write("chat_template.jinja", "jinja"), Some("jinja"), None);
    expect(
        folder.write("additional_chat_templates/tool_use.jinja", "file"),
        Some("jinja"),
        Some("file"),
    );
}

#[test]
fn end_tokens_are_gathered_from_every_config() {
    let folder = Folder::copy_of("llama");
    folder.set("config.json", json!({"eos_token_id": 7}));
    folder.set("generation_config.json", json!({"eos_token_id": [2, 7, -1, 1, 320]}));
    assert_eq!(folder.open().unwrap().text.end_tokens, [1, 2, 7]);
    assert_refused(
        folder.set("config.json", json!({"eos_token_id": "</s>"})).open(),
        &["eos_token_id"],
    );
}

#[test]
fn suppressed_tokens_are_found_where_transformers_finds_them() {
    let folder = Folder::copy_of("llama");
    let lists = |folder: &Folder| {
        let suppressed = folder.open().unwrap().text.suppressed;
        [suppressed.always, suppressed.first]
    };
    folder.set("config.json", json!({"suppress_tokens": [8], "begin_suppress_tokens": null}));
    assert_eq!(lists(&folder), [[0; 0]; 2]);
    // 0 is the end token.
    let rules = json!({"suppress_tokens": [9, 4, 9, -1], "bad_words_ids": [[6], [0]], "begin_suppress_tokens": [0]});
    assert_eq!(lists(folder.set("generation_config.json", rules)), [vec![4, 6, 9], vec![0]]);
    assert_eq!(lists(folder.remove("generation_config.json")), [vec![8], vec![]]);

    let key = "tokenizer.ggml.suppress_tokens";
    assert_eq!(
        Gguf::llama().set(json!({key: [5, -1, 3]})).open().unwrap().text.suppressed.always,
        [3, 5]
    );
    assert_refused(Gguf::llama().set(json!({key: 5})).open(), &[key, "list of token ids"]);
}

#[test]
fn other_rules_about_tokens_are_refused() {
    let cases = [
        ("suppress_tokens", json!("4")),
        ("bad_words_ids", json!([[4, 5]])),
        ("bad_words_ids", json!([4])),
        ("sequence_bias", json!([[[4], -2.0]])),
        ("force_words_ids", json!([[4]])),
    ];
    for (key, value) in cases {
        let folder = Folder::copy_of("llama");
        let result = folder.set("generation_config.json", json!({key: value})).open();
        assert_refused(result, &["generation_config.json", key]);
    }
}

#[test]
fn named_tokens_are_read_in_old_and_new_spellings() {
    let folder = Folder::copy_of("llama");
    let named = |folder: &Folder| json!(text_of(folder).named_tokens);
    let config = json!({"bos_token": {"content": "<s>"}, "eos_token": "old", "pad_token": null, "add_bos_token": true});
    folder.write("tokenizer_config.json", config.to_string());
    folder.write("special_tokens_map.json", r#"{"eos_token": {"content": "</s>"}}"#);
    assert_eq!(named(&folder), json!({"bos_token": "<s>", "eos_token": "</s>"}));
    folder.set(
        "tokenizer_config.json",
        json!({"added_tokens_decoder": {}, "extra_special_tokens": {"eot": "<e>"}}),
    );
    assert_eq!(named(&folder), json!({"bos_token": "<s>", "eos_token": "old", "eot": "<e>"}));
}

#[test]
fn a_folder_needs_only_its_tokenizer() {
    let text = text_of(&Folder::with_files_of("llama", "tokenizer.json"));
    assert!(matches!(text.vocabulary, Vocabulary::Json { config: serde_json::Value::Null, .. }));
}

#[test]
fn a_gguf_vocabulary_needs_no_weights_and_no_known_architecture() {
    let mut gguf = Gguf::llama().set(json!({
        "general.architecture": "other",
        "tokenizer.ggml.scores": [0.0, 0.0, 0.0, 0.0, -1.5, 0.0, 0.0],
        "tokenizer.ggml.token_type": [2, 3, 3, 6, 1, 4, 5],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.eot_token_id": 6,
        "tokenizer.ggml.eom_token_id": 5,
        "tokenizer.ggml.padding_token_id": -1,
        "tokenizer.ggml.mask_token_id": 7,
        "tokenizer.ggml.add_bos_token": true,
        "tokenizer.ggml.add_space_prefix": false,
        "tokenizer.chat_template.tool_use": "tools",
    }));
    gguf.tensors.clear();
    let text = text_of(Folder::empty().write("vocabulary.gguf", gguf.bytes()));
    assert_eq!(
        json!(text.named_tokens),
        json!({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})
    );
    assert_eq!(
        (text.end_tokens, text.chat_template, text.tool_template),
        (vec![2, 5, 6], None, Some("tools".into()))
    );
    use TokenKind::*;
    let expected = GgufVocabulary {
        model: "llama".into(),
        tokens: serde_json::from_value(gguf.keys["tokenizer.ggml.tokens"].clone()).unwrap(),
        scores: vec![0.0, 0.0, 0.0, 0.0, -1.5, 0.0, 0.0],
        kinds: vec![Unknown, Control, Control, Byte, Normal, UserDefined, Unused],
        bos: Some(1),
        eos: Some(2),
        unknown: Some(0),
        add_bos: Some(true),
        add_space_prefix: Some(false),
        ..Default::default()
    };
    assert_eq!(text.vocabulary, Vocabulary::Gguf(expected));
}

#[test]
fn a_vocabulary_larger_than_one_read_is_whole() {
    let tokens: Vec<String> = (0..150_000).map(|id| format!("t{id}")).collect();
    let gguf = Gguf::llama().set(
        json!({"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": vec![1; 150_000]}),
    );
    let text = text_of(Folder::empty().write("vocabulary.gguf", gguf.bytes()));
    assert!(matches!(text.vocabulary, Vocabulary::Gguf(vocabulary) if vocabulary.tokens == tokens));
}

#[test]
fn lists_that_do_not_fit_the_vocabulary_are_refused() {
    let cases = [
        ("tokenizer.ggml.scores", json!([0.5])),
        ("tokenizer.ggml.token_type", json!([1])),
        ("tokenizer.ggml.token_type", json!(vec![9; 7])),
        ("tokenizer.ggml.merges", json!([1])),
    ];
    for (key, value) in cases {
        assert_refused(Gguf::llama().set(json!({key: value})).open(), &[key]);
    }
}
