//! Mutated vocabularies give errors or usable tokenizers: no panic, not even a contained one.

use std::cell::Cell;
use std::sync::Once;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use reprise_formats::TokenKind;
use serde_json::json;

use super::*;

thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });

/// Loads and uses a tokenizer. Returns whether all of that succeeded.
fn exercise(assets: TextAssets) -> bool {
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    PANICS.set(0);
    let text = " The heron's 42 <pad> tide<think><|stop|>é 🦉\n<s";
    let works = Tokenizer::new(assets, None).is_ok_and(|tokenizer| {
        let chat = tokenizer.encode_chat(&Chat::new([Message::user(text)]));
        let results = [tokenizer.encode(text), tokenizer.encode_plain(text), chat];
        for ids in results.iter().flatten() {
            assert!(ids.iter().all(|&id| (id as usize) < tokenizer.vocab_size()));
            tokenizer.decode(ids);
        }
        results.iter().all(Result::is_ok)
    });
    assert_eq!(PANICS.get(), 0);
    works
}

/// Follows `path` down the tree, so that small sections are hit as often as the vocabulary.
fn descend<'a>(value: &'a mut Value, path: &[Index]) -> &'a mut Value {
    let len = value.as_array().map(Vec::len).or(value.as_object().map(|map| map.len()));
    match (path.split_first(), len, value) {
        (Some((at, rest)), Some(1..), Value::Array(items)) => descend(at.get_mut(items), rest),
        (Some((at, rest)), Some(len @ 1..), Value::Object(map)) => {
            descend(map.values_mut().nth(at.index(len)).unwrap(), rest)
        }
        (.., value) => value,
    }
}

fn odd_value() -> impl Strategy<Value = Value> {
    let values = json!([
        null,
        true,
        false,
        0,
        1,
        -1,
        700,
        4294967295u32,
        1e300,
        "",
        " ",
        "é",
        "(",
        "a*",
        "<s>",
        "a b",
        "Unigram",
        "BPE",
        "Sequence",
        "Precompiled",
        "Strip",
        "Metaspace",
        [],
        {},
        ["é", "é"],
    ]);
    select(typed::<Vec<Value>>(&values))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn mutated_json(
        name in select(&["split", "spaced", "prepend", "unigram"][..]),
        edits in prop::collection::vec((prop::collection::vec(any::<Index>(), 2..6), odd_value()), 1..3),
    ) {
        exercise(edited_json(name, |file| {
            edits.into_iter().for_each(|(path, value)| *descend(file, &path) = value);
        }));
    }

    #[test]
    fn mutated_config(path in prop::collection::vec(any::<Index>(), 0..4), value in odd_value()) {
        let mut assets = assets("llama");
        let Vocabulary::Json { config, .. } = &mut assets.vocabulary else { unreachable!() };
        *descend(config, &path) = value;
        exercise(assets);
    }

    #[test]
    fn mutated_gguf(
        name in select(&["bpe.gguf", "spm.gguf"][..]),
        edits in prop::collection::vec((0..9, any::<Index>(), "[ é▁<s>a]{0,3}", any::<u32>()), 1..6),
    ) {
        use TokenKind::{Byte, Control, Normal, Unknown, Unused, UserDefined};
        let kinds = [Normal, Unknown, Control, UserDefined, Unused, Byte];
        exercise(edited_gguf(name, |file| {
            for (field, at, text, number) in edits {
                match field {
                    0 => *at.get_mut(&mut file.tokens) = text,
                    1 => *at.get_mut(&mut file.kinds) = kinds[number as usize % kinds.len()],
                    2 => file.merges.insert(at.index(file.merges.len() + 1), text),
                    3 => file.scores = (0..700).map(|i| f32::from_bits(number.wrapping_mul(i))).collect(),
                    4 => file.bos = Some(number % 1000),
                    5 => file.unknown = Some(number % 1000),
                    6 => file.model = ["gpt2", "llama"][at.index(2)].into(),
                    7 => file.kinds.fill(kinds[at.index(kinds.len())]),
                    _ => {
                        file.tokens.truncate(1 + at.index(file.tokens.len()));
                        file.kinds.truncate(file.tokens.len());
                    }
                }
            }
        }));
    }
}

#[test]
fn steps_that_would_exhaust_memory_or_panic_are_refused() {
    let replace =
        |from, to: &str| json!({"type": "Replace", "pattern": {"Regex": from}, "content": to});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
    for (section, step) in [
        ("normalizer", json!({"type": "Sequence", "normalizers": vec![replace(".", "xxxx"); 30]})),
        ("normalizer", replace(".", &"x".repeat(999))),
        ("normalizer", replace("q*", "x")),
        ("normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "?"})),
        ("pre_tokenizer", json!({"type": "Sequence", "pretokenizers": vec![bytes; 30]})),
        ("pre_tokenizer", json!({"type": "FixedLength", "length": 0})),
        ("model", json!({"vocab": {"a": u32::MAX}, "merges": []})),
    ] {
        assert!(!exercise(edited_json("digits", |file| file[section] = step.clone())), "{step}");
    }
    assert!(exercise(assets("digits")));
}
