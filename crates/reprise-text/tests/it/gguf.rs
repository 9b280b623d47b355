//! GGUF vocabularies, against llama.cpp and sentencepiece.

use reprise_formats::TokenKind;
use reprise_text::Error;

use super::*;

#[test]
fn every_pre_tokenizer_equals_llama_cpp() {
    let expected = &EXPECTED["llama.cpp"];
    let text = expected["text"].as_str().unwrap();
    for group in expected["bpe"].as_array().unwrap() {
        for name in typed::<Vec<String>>(&group["names"]) {
            let assets = edited_gguf("bpe.gguf", |vocabulary| vocabulary.pre = Some(name.clone()));
            let tokenizer = Tokenizer::new(assets, None).unwrap();
            let ids = tokenizer.encode(text).unwrap();
            assert_eq!(ids, typed::<Vec<u32>>(&group["ids"]), "{name}");
            assert_eq!(tokenizer.decode(&ids).trim_start_matches("<s>"), text);
        }
    }
}

#[test]
fn sentencepiece_equals_both_references() {
    let tokenizer = tokenizer("spm.gguf");
    let expected = &EXPECTED["llama.cpp"];
    let ids = tokenizer.encode(expected["text"].as_str().unwrap()).unwrap();
    assert_eq!(ids, typed::<Vec<u32>>(&expected["spm"]));

    let expected: Vec<Vec<u32>> = typed(&EXPECTED["sentencepiece"]);
    for (text, ids) in typed::<Vec<String>>(&EXPECTED["texts"]).iter().zip(&expected) {
        assert_eq!(&tokenizer.encode(text).unwrap(), ids, "{text:?}");
        assert_eq!(&tokenizer.decode(&ids[1..]), text);
    }
    assert_eq!(tokenizer.encode_plain(" a<s>b</s>").unwrap(), expected.last().unwrap()[1..]);
    assert!(tokenizer.strips_leading_space());
}

#[test]
fn the_files_settings_override_the_defaults() {
    let assets = edited_gguf("spm.gguf", |vocabulary| {
        vocabulary.add_bos = Some(false);
        vocabulary.add_eos = Some(true);
        vocabulary.add_space_prefix = Some(false);
    });
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    for text in ["the", " the"] {
        assert_eq!(tokenizer.decode(&tokenizer.encode(text).unwrap()), format!("{text}</s>"));
    }
}

#[test]
fn an_unknown_kind_is_refused_by_name() {
    for assets in [
        edited_gguf("bpe.gguf", |vocabulary| vocabulary.pre = Some("heron".into())),
        edited_gguf("bpe.gguf", |vocabulary| vocabulary.model = "heron".into()),
        edited_json("digits", |file| file["model"]["type"] = "heron".into()),
        edited_json("digits", |file| file["decoder"]["type"] = "heron".into()),
        edited_json("digits", |file| file["normalizer"]["type"] = "heron".into()),
    ] {
        let error = Tokenizer::new(assets, None).unwrap_err();
        assert!(matches!(&error, Error::UnsupportedTokenizer(s) if s.contains("heron")), "{error}");
    }
}

#[test]
fn end_of_turn_tokens_are_known_by_name() {
    let ends = |names: &[&str]| {
        let assets = edited_gguf("bpe.gguf", |vocabulary| {
            vocabulary.tokens.extend(names.iter().map(|&name| name.into()));
            vocabulary.kinds.extend(names.iter().map(|_| TokenKind::UserDefined));
        });
        let tokenizer = Tokenizer::new(assets, None).unwrap();
        assert!(tokenizer.end_tokens().iter().all(|&id| tokenizer.is_special(id)));
        tokenizer.decode(tokenizer.end_tokens())
    };
    assert_eq!(ends(&["<|im_start|>", "<|im_end|>", "<|end|>"]), "</s><|im_end|><|end|>");
    assert_eq!(ends(&["<|end|>", "<|call|>", "<|return|>"]), "</s><|call|><|return|>");
}
