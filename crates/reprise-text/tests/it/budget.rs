//! Encoding against a limit: what fits is never refused, and what is far too long is not counted to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise_text::Error;
use serde_json::json;

use super::*;

#[rustfmt::skip]
const VOCABULARIES: [&str; 11] = [
    "bpe.gguf", "digits", "llama", "llama-legacy", "llama-unspaced", "prepend", "spaced", "split",
    "spm.gguf", "unigram", "unknown",
];

/// Every text is counted exactly up to this many tokens, however small the limit.
const ALWAYS_COUNTED: usize = 1 << 15;

/// The count that a refusal gives.
fn refused(result: Result<Vec<u32>, Error>) -> usize {
    match result.map(|ids| ids.len()) {
        Err(Error::TooManyTokens { tokens, .. }) => tokens,
        other => panic!("{other:?}"),
    }
}

/// Repeats `unit` until it has about `count` tokens, or else is much longer than that in bytes.
fn about(tokenizer: &Tokenizer, unit: &str, count: usize) -> String {
    let per_thousand = tokenizer.encode(&unit.repeat(1000)).unwrap().len();
    unit.repeat((count * 1000 / per_thousand).min(8 * count / unit.len()))
}

#[test]
fn the_bound_never_passes_the_real_count() {
    for name in VOCABULARIES {
        let tokenizer = tokenizer(name);
        // Runs of the longest token are where the bound comes closest.
        let ordinary = (0..tokenizer.vocab_size() as u32).filter(|&id| !tokenizer.is_special(id));
        let longest = ordinary.max_by_key(|&id| tokenizer.token_bytes(id).len()).unwrap();
        let longest = String::from_utf8_lossy(tokenizer.token_bytes(longest));
        for unit in [&*longest, " ", " the", "e\u{301}", "鱻", "t\u{4}h鱻e"] {
            // Just short of where counting may stop, so a bound that is too high shows as a wrong count.
            let text = about(&tokenizer, unit, ALWAYS_COUNTED - 200);
            let count = tokenizer.encode(&text).unwrap().len();
            assert!(count <= ALWAYS_COUNTED, "{name}: {unit:?}");
            assert_eq!(refused(tokenizer.within(0).encode(&text)), count, "{name}: {unit:?}");
        }
    }
}

#[test]
fn the_count_is_exact_up_to_twice_the_limit_and_a_lower_bound_beyond() {
    for name in ["split", "spm.gguf", "unigram"] {
        let (tokenizer, text) = (tokenizer(name), "one, two ".repeat(ALWAYS_COUNTED));
        let ids = tokenizer.encode(&text).unwrap();
        assert!(tokenizer.within(ids.len()).encode(&text).unwrap() == ids);
        assert_eq!(refused(tokenizer.within(ids.len().div_ceil(2)).encode(&text)), ids.len());
        let bound = refused(tokenizer.within(100).encode(&text));
        assert!((ALWAYS_COUNTED..ALWAYS_COUNTED + 10).contains(&bound), "{name}: {bound}");
    }
}

#[test]
fn text_that_vanishes_is_not_counted() {
    let spaces = format!("a{}b", " ".repeat(200_000));
    let edited = |key: &str, step: Value| {
        Tokenizer::new(edited_json("digits", |file| file[key] = step), None).unwrap()
    };
    let squeeze = json!({ "type": "Replace", "pattern": { "Regex": " +" }, "content": " " });
    let remove = json!({ "type": "Replace", "pattern": { "String": " " }, "content": "" });
    for (tokenizer, text) in [
        (edited("normalizer", squeeze), &spaces),
        (edited("normalizer", remove), &spaces),
        (edited("pre_tokenizer", json!({ "type": "WhitespaceSplit" })), &spaces),
        (tokenizer("unknown"), &"鱻".repeat(200_000)),
    ] {
        assert_eq!(tokenizer.within(4).encode(text).unwrap(), tokenizer.encode(text).unwrap());
    }

    let tokenizer = with_template("digits", "{{ messages[-1].content | trim }}");
    let padded = format!("a{}", " ".repeat(1 << 20));
    let chat = Chat::new([Message::user("dropped ".repeat(1 << 17)), Message::user(padded)]);
    assert_eq!(tokenizer.within(1).encode_chat(&chat).unwrap(), [id(&tokenizer, "a")]);
}

#[test]
fn a_cancelled_tokenizer_gives_up() {
    let flag = Arc::new(AtomicBool::new(false));
    let plain = with_template("digits", "{{ messages[0].content }}");
    let tokenizer = plain.cancel_on(Arc::clone(&flag)).within(100);
    assert_eq!(tokenizer.encode("one two"), plain.encode("one two"));
    flag.store(true, Ordering::Relaxed);
    assert_eq!(tokenizer.encode("one two"), Err(Error::Cancelled));
    assert_eq!(tokenizer.render_chat(&Chat::new([Message::user("one")])), Err(Error::Cancelled));
    assert!(plain.encode("one two").is_ok());
}
