//! tokenizer.json, against transformers.

use super::*;

fn references() -> impl Iterator<Item = (&'static str, &'static Value)> {
    EXPECTED["transformers"].as_object().unwrap().iter().map(|(name, value)| (&**name, value))
}

#[test]
fn ids_equal_transformers() {
    let texts = [typed::<Vec<String>>(&EXPECTED["texts"]), typed(&EXPECTED["added"])].concat();
    for (name, expected) in references() {
        let tokenizer = tokenizer(name);
        assert_eq!(tokenizer.vocab_size(), expected["vocab_size"], "{name}");
        for (at, text) in texts.iter().enumerate() {
            let ids: Vec<u32> = typed(&expected["ids"][at]);
            assert_eq!(tokenizer.encode(text).unwrap(), ids, "{name}: {text:?}");
        }
    }
}

#[test]
fn some_families_keep_the_files_steps_whatever_the_class() {
    let mut assets = assets("llama");
    let Vocabulary::Json { config, .. } = &mut assets.vocabulary else { panic!("not JSON") };
    config["model_type"] = "phi3".into();
    let text = "<|start|>the";
    let ids = Tokenizer::new(assets, None).unwrap().encode(text).unwrap();
    assert_eq!(ids, tokenizer("prepend").encode(text).unwrap());
    assert_ne!(ids, tokenizer("llama").encode(text).unwrap());
}

#[test]
fn decoding_equals_transformers() {
    for (name, expected) in references() {
        let tokenizer = tokenizer(name);
        for (at, text) in typed::<Vec<String>>(&expected["decoded"]).iter().enumerate() {
            let mut ids: Vec<u32> = typed(&expected["ids"][at]);
            ids.retain(|&token| token != id(&tokenizer, "<s>"));
            assert_eq!(&tokenizer.decode(&ids), text, "{name}");
        }
    }
}

#[test]
fn chats_equal_transformers_whether_or_not_the_template_writes_bos() {
    for (name, expected) in references() {
        let template = assets(name).chat_template.unwrap();
        let mut ids = Vec::new();
        for bos in ["", "{{ bos_token }}"] {
            let tokenizer = with_template(name, &format!("{bos}{template}"));
            let chats = EXPECTED["chats"].as_array().unwrap().iter();
            ids.extend(chats.map(|messages| tokenizer.encode_chat(&chat(messages)).unwrap()));
        }
        assert_eq!(ids, typed::<Vec<Vec<u32>>>(&expected["chats"]), "{name}");
    }
}

#[test]
fn spans_around_a_spelt_special_token_equal_transformers_with_parsing_off() {
    let chat = Chat::new([Message::user(EXPECTED["spelt"].as_str().unwrap())]);
    for (name, expected) in references() {
        let ids: Vec<u32> = typed(&expected["spelt"]);
        assert_eq!(tokenizer(name).encode_chat(&chat).unwrap(), ids, "{name}");
    }
}

#[test]
fn a_raw_prompt_never_gets_a_second_bos() {
    for name in ["split", "llama", "spm.gguf"] {
        let tokenizer = tokenizer(name);
        let bos = id(&tokenizer, "<s>");
        for text in ["", "the", "<s>", "<s>the"] {
            let ids = tokenizer.encode(text).unwrap();
            assert!(ids[0] == bos && !ids[1..].contains(&bos), "{name}: {text:?} gave {ids:?}");
        }
    }
}

#[test]
fn a_fragments_tokens_spell_exactly_its_text() {
    for name in ["digits", "prepend", "unigram", "llama", "llama-legacy", "bpe.gguf", "spm.gguf"] {
        let tokenizer = tokenizer(name);
        for text in typed::<Vec<String>>(&EXPECTED["texts"]) {
            let ids = tokenizer.encode_fragment(&text).unwrap();
            let bytes: Vec<_> = ids.iter().map(|&id| tokenizer.token_bytes(id)).collect();
            assert_eq!(String::from_utf8(bytes.concat()).unwrap(), text, "{name}");
        }
    }
}

#[test]
fn end_tokens_are_the_union_of_all_that_are_named() {
    let mut assets = assets("digits");
    assets.end_tokens = vec![9, 7, 9, 1_000_000];
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    assert_eq!(tokenizer.end_tokens(), [7, 9, id(&tokenizer, "</s>")]);
}

#[test]
fn the_models_vocabulary_may_be_padded_or_lack_added_tokens() {
    let size = tokenizer("digits").vocab_size();
    let padded = Tokenizer::new(assets("digits"), Some(size + 5)).unwrap();
    assert_eq!(padded.vocab_size(), size + 5);
    assert_eq!(padded.token_bytes(size as u32 - 1), b"<extra>");
    assert_eq!(padded.decode(&[size as u32, u32::MAX]), "");

    let short = Tokenizer::new(assets("digits"), Some(size - 1)).unwrap();
    assert_eq!(short.encode("<extra>"), padded.encode_plain("<extra>"));
    let error = Tokenizer::new(assets("digits"), Some(100)).unwrap_err();
    assert!(error.to_string().contains("the model only 100"), "{error}");
}

#[test]
fn public_types_cross_threads() {
    fn shared<T: Send + Sync>(_: T) {}
    shared((tokenizer("digits"), Chat::new([]), reprise_text::TextStream::new(&[])));
}
