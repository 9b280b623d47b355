//! Infill prompts, against each family's published layout written out as a raw prompt.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use reprise_formats::TokenKind;
use reprise_text::Error;
use serde_json::json;

use super::*;

#[rustfmt::skip]
const QWEN: [&str; 7] = [
    "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>",
    "<|endoftext|>",
];
const PREFIX: &str = "def add(a, b):\n    ";
const SUFFIX: &str = "\n\nprint(add(1, 2))";
const FILES: [(&str, &str); 2] = [("a.py", "x = 1\n"), ("b.py", "y = 2")];

fn gguf_with(name: &str, markers: &[&str], add_bos: bool) -> TextAssets {
    edited_gguf(name, |vocabulary| {
        vocabulary.add_bos = Some(add_bos);
        vocabulary.tokens.extend(markers.iter().map(|&it| it.into()));
        vocabulary.kinds.resize(vocabulary.tokens.len(), TokenKind::Control);
    })
}

fn gguf(name: &str, markers: &[&str], add_bos: bool) -> Tokenizer {
    Tokenizer::new(gguf_with(name, markers, add_bos), None).unwrap()
}

/// Qwen's tokenizer.json adds its markers as tokens that are not special.
fn qwen_json(normalized: bool) -> Tokenizer {
    let assets = edited_json("split", |file| {
        let added = QWEN.map(|it| json!({ "content": it, "normalized": normalized }));
        file["added_tokens"].as_array_mut().unwrap().extend(added);
        file["post_processor"] = Value::Null;
    });
    Tokenizer::new(assets, None).unwrap()
}

#[test]
fn qwen_gets_its_repository_and_files_in_both_formats() {
    let raw = format!(
        "<|repo_name|>myproject\n<|file_sep|>a.py\nx = 1\n<|file_sep|>b.py\ny = 2<|file_sep|>filename\n\
         <|fim_prefix|>{PREFIX}<|fim_suffix|>{SUFFIX}<|fim_middle|>"
    );
    for tokenizer in [gguf("bpe.gguf", &QWEN, false), qwen_json(false)] {
        assert!(tokenizer.has_infill());
        assert_eq!(tokenizer.encode_infill(PREFIX, SUFFIX, &FILES), tokenizer.encode(&raw));
    }
}

#[test]
fn without_a_separator_files_are_snippets_before_bos() {
    let tokenizer = gguf("bpe.gguf", &["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"], true);
    let own = format!("<s><｜fim▁begin｜>{PREFIX}<｜fim▁hole｜>{SUFFIX}<｜fim▁end｜>");
    assert_eq!(tokenizer.encode_infill(PREFIX, SUFFIX, &[]), tokenizer.encode(&own));
    let ids = tokenizer.encode_infill(PREFIX, SUFFIX, &FILES[..1]).unwrap();
    assert_eq!(tokenizer.decode(&ids), format!("\n\n--- snippet ---\n\nx = 1\n{own}"));
}

#[test]
fn sentencepiece_puts_a_space_before_the_prefix_only_and_codestral_the_suffix_first() {
    for (markers, expected) in [
        (["▁<PRE>", "▁<SUF>", "▁<MID>"], "<s>▁<PRE> one▁<SUF>two▁<MID>"),
        (["[PREFIX]", "[SUFFIX]", "[MIDDLE]"], "<s>[SUFFIX]two[PREFIX] one"),
    ] {
        let tokenizer = gguf("spm.gguf", &markers, true);
        assert_eq!(
            tokenizer.decode(&tokenizer.encode_infill("one", "two", &[]).unwrap()),
            expected
        );
    }
}

#[test]
fn the_tokens_that_a_file_names_come_before_known_spellings() {
    let mut assets = gguf_with("bpe.gguf", &[&QWEN[..3], &["«p", "«s", "«m"]].concat(), false);
    for (role, spelling) in [("pre", "«p"), ("suf", "«s"), ("mid", "«m")] {
        assets.named_tokens.insert(format!("fim_{role}_token"), spelling.into());
    }
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    assert_eq!(tokenizer.encode_infill("a", "b", &[]), tokenizer.encode("«pa«sb«m"));
}

#[test]
fn markers_in_a_users_text_stay_text() {
    let text = format!("a{}</s>b", QWEN.concat());
    for tokenizer in [gguf("bpe.gguf", &QWEN, false), qwen_json(false), qwen_json(true)] {
        let special = QWEN.iter().chain(&["</s>"]).map(|it| id(&tokenizer, it)).collect::<Vec<_>>();
        let prompt = |text: &str| tokenizer.encode_infill(text, text, &[(text, text)]).unwrap();
        let markers =
            |text| Vec::from_iter(prompt(text).into_iter().filter(|it| special.contains(it)));
        assert_eq!(markers(&text), markers(""));
        assert_eq!(tokenizer.decode(&prompt(&text)).matches(&text).count(), 4);
    }
}

#[test]
fn markers_end_an_infill_and_nothing_else() {
    let tokenizer = qwen_json(false);
    assert_eq!(tokenizer.infill_end_tokens(), QWEN.map(|it| id(&tokenizer, it)));
    assert_eq!(tokenizer.end_tokens(), super::tokenizer("split").end_tokens());
}

#[test]
fn a_long_prompt_is_refused_whole() {
    let (tokenizer, text) = (qwen_json(false), "word ".repeat(100));
    let encode = |tokenizer: Tokenizer| tokenizer.encode_infill(&text, &text, &[("a", &text)]);
    let tokens = encode(tokenizer.within(usize::MAX)).unwrap().len();
    assert_eq!(encode(tokenizer.within(tokens)).unwrap().len(), tokens);
    let limit = tokens - 1;
    assert_eq!(encode(tokenizer.within(limit)), Err(Error::TooManyTokens { tokens, limit }));
    assert_eq!(encode(tokenizer.cancel_on(Arc::new(AtomicBool::new(true)))), Err(Error::Cancelled));
    let many = vec![("a", &*text); 1 << 16];
    assert!(matches!(tokenizer.encode_infill("", "", &many), Err(Error::TextTooLong { .. })));
}

#[test]
fn a_model_without_all_three_markers_says_so() {
    for tokenizer in [tokenizer("llama"), gguf("bpe.gguf", &QWEN[1..], false)] {
        assert!(!tokenizer.has_infill() && tokenizer.infill_end_tokens().is_empty());
        let error = tokenizer.encode_infill("a", "b", &[]).unwrap_err();
        assert!(error.to_string().contains("no tokens for infill"), "{error}");
    }
}
