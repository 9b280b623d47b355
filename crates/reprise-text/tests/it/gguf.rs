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

fn gemma4_merges() -> Vec<String> {
    let file = read_json(&fixture("llama/tokenizer.json"));
    let merges: Vec<[String; 2]> = typed(&file["model"]["merges"]);
    merges.iter().map(|pair| pair.join(" ")).collect()
}

/// A small vocabulary, labelled as llama.cpp's converter labels the family's real one.
fn family(name: &str) -> Tokenizer {
    let marked = ["gemma3", "gemma4", "mistral", "phi3"].contains(&name);
    let assets = edited_gguf(if marked { "spm.gguf" } else { "bpe.gguf" }, |vocabulary| {
        vocabulary.add_bos = Some(false);
        match name {
            "gemma3" => vocabulary.add_space_prefix = Some(false),
            "gemma4" => {
                vocabulary.merges = gemma4_merges();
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
        // Gemma 4 gets BOS whatever its file says, and the reference was made without.
        let bos = Vec::from_iter((name == "gemma4").then(|| id(&family(name), "<s>")));
        assert_eq!(family(name).encode(text).unwrap(), [bos, ids].concat(), "{name}: {text:?}");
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

#[test]
fn the_end_of_a_file_of_code_ends_an_answer() {
    let assets = edited_gguf("bpe.gguf", |vocabulary| {
        vocabulary.tokens.extend(["<|fim_prefix|>", "<|file_sep|>"].map(String::from));
        vocabulary.kinds.extend([TokenKind::UserDefined; 2]);
    });
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    assert_eq!(tokenizer.decode(tokenizer.end_tokens()), "</s><|file_sep|>");
}

#[test]
fn a_gap_marker_that_is_labelled_as_text_stays_one_token() {
    let assets = edited_gguf("bpe.gguf", |vocabulary| {
        vocabulary.tokens.push("<|fim_middle|>".into());
        vocabulary.kinds.push(TokenKind::Normal);
    });
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    let marker = tokenizer.vocab_size() as u32 - 1;
    assert_eq!(tokenizer.encode("x<|fim_middle|>").unwrap().last(), Some(&marker));
}

#[test]
fn ollamas_name_for_gemma_4s_tokenizer_is_known() {
    let assets = edited_gguf("spm.gguf", |vocabulary| {
        vocabulary.merges = gemma4_merges();
        (vocabulary.pre, vocabulary.add_bos) = (Some("gemma4".into()), Some(false));
        let bytes = vocabulary.kinds.iter_mut().filter(|kind| **kind == TokenKind::Byte);
        bytes.for_each(|kind| *kind = TokenKind::Normal);
    });
    let (ollamas, text) = (Tokenizer::new(assets, None).unwrap(), "the <think> heron 🦩");
    let ids = ollamas.encode(text).unwrap();
    assert_eq!(ids, family("gemma4").encode(text).unwrap());
    assert_eq!(ollamas.decode(&ids[1..]), text);
    assert!(ollamas.is_special(id(&ollamas, "<think>")));
}

#[test]
fn a_vocabulary_without_a_pre_tokenizer_is_known_by_its_tokens() {
    is_known_by("llama-bpe", 128_009, "<|eot_id|>");
    is_known_by("gpt-4o", 200_020, "<|end|>");
    is_known_by("smollm", 16, "<empty_output>");
}

fn is_known_by(name: &str, id: usize, mark: &str) {
    let ids = |pre: Option<&str>| {
        let assets = edited_gguf("bpe.gguf", |vocabulary| {
            let padding = (vocabulary.tokens.len()..=id).map(|id| format!("[PAD{id}]"));
            vocabulary.tokens.extend(padding);
            vocabulary.tokens[id] = mark.into();
            vocabulary.kinds.resize(vocabulary.tokens.len(), TokenKind::Unused);
            vocabulary.pre = pre.map(String::from);
        });
        Tokenizer::new(assets, None)
            .unwrap()
            .encode(EXPECTED["llama.cpp"]["text"].as_str().unwrap())
            .unwrap()
    };
    assert_eq!([ids(None), ids(Some("default"))], [ids(Some(name)), ids(Some(name))]);
    assert_ne!(ids(Some("falcon")), ids(None));
}

#[test]
fn an_empty_token_is_never_matched() {
    let assets = edited_gguf("bpe.gguf", |vocabulary| {
        vocabulary.tokens.extend([String::new(), String::new()]);
        vocabulary.kinds.extend([TokenKind::Control, TokenKind::UserDefined]);
    });
    let ids = Tokenizer::new(assets, None).unwrap().encode("a heron").unwrap();
    assert_eq!(ids, tokenizer("bpe.gguf").encode("a heron").unwrap());
}

#[test]
fn a_file_may_ask_for_composed_text() {
    let composing = Tokenizer::new(edited_gguf("bpe.gguf", |it| it.nfc = true), None).unwrap();
    let [composed, decomposed] =
        ["é", "e\u{301}"].map(|it| tokenizer("bpe.gguf").encode(it).unwrap());
    assert_ne!(composed, decomposed);
    assert_eq!(composing.encode("e\u{301}").unwrap(), composed);
}
