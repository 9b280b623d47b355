//! GGUF vocabularies, against llama.cpp, sentencepiece and transformers.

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

/// A small vocabulary, labelled as llama.cpp's converter labels the family's real one.
fn family(name: &str) -> Tokenizer {
    let marked = ["gemma3", "gemma4", "mistral", "phi3"].contains(&name);
    let assets = edited_gguf(if marked { "spm.gguf" } else { "bpe.gguf" }, |vocabulary| {
        vocabulary.add_bos = Some(false);
        match name {
            "gemma3" => vocabulary.add_space_prefix = Some(false),
            "gemma4" => {
                let file = read_json(&fixture("llama/tokenizer.json"));
                let merges: Vec<[String; 2]> = typed(&file["model"]["merges"]);
                vocabulary.merges = merges.iter().map(|pair| pair.join(" ")).collect();
                vocabulary.model = name.into();
            }
            "phi3" => {
                vocabulary.tokens.extend(["<|assistant|>", "<|placeholder6|>"].map(String::from));
                vocabulary.kinds.extend([TokenKind::Control; 2]);
            }
            _ => vocabulary.pre = Some(name.into()),
        }
    });
    Tokenizer::new(assets, None).unwrap()
}

#[test]
fn every_family_equals_its_own_tokenizer() {
    for case in EXPECTED["families"].as_array().unwrap() {
        let [name, text] = ["name", "text"].map(|key| case[key].as_str().unwrap());
        let ids: Vec<u32> = typed(&case["ids"]);
        assert_eq!(family(name).encode(text).unwrap(), ids, "{name}: {text:?}");
    }
}

#[test]
fn all_of_gemma_4s_markers_are_special() {
    for (name, special) in [("gemma3", false), ("gemma4", true)] {
        let tokenizer = family(name);
        assert_eq!(tokenizer.is_special(id(&tokenizer, "<think>")), special);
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
