//! A prompt far beyond the context is refused before it is split into words, which would take up to
//! 80 bytes for each of its own.

use reprise::{ChatRequest, ContextOptions, Error, Message, Model};

use crate::allocator::peak_of;
use crate::support::*;

const BYTES: usize = 2 << 20;
/// One huge word, many words, whitespace, text that a normaliser changes, and special tokens' spellings.
const UNITS: [&str; 5] = ["a", "one two ", " ", "e\u{301}", "<|im_end|>"];

fn repeated(unit: &str) -> String {
    unit.repeat(BYTES / unit.len())
}

fn assert_bounded<T>(result: Result<T, Error>) {
    match result.map(drop) {
        Err(Error::ContextFull { tokens, limit: 2048, .. }) if tokens < 40_000 => {}
        other => panic!("{other:?}"),
    }
}

pub fn a_chat_is_refused_for_a_few_copies_of_its_text() {
    let engine = engine(&load("llama"), ContextOptions::default());
    let single = UNITS.map(|unit| vec![Message::user(repeated(unit))]);
    let many = vec![Message::user("one two ".repeat(128)); BYTES / 1024];
    for (shape, messages) in single.into_iter().chain([many]).enumerate() {
        let request = ChatRequest::new(messages);
        let peak = peak_of(|| assert_bounded(engine.chat(&request)));
        assert!(peak < 12 * BYTES, "shape {shape} took {peak} bytes");
    }
}

pub fn every_kind_of_vocabulary_refuses_before_it_splits() {
    for name in ["bpe.gguf", "digits", "llama", "prepend", "spaced", "split", "spm.gguf"] {
        let tokenizer = Model::loader(fixture("text").join(name)).load_tokenizer().unwrap();
        for unit in UNITS {
            let (tokenizer, text) = (tokenizer.within(2048), repeated(unit));
            let peak = peak_of(|| assert_bounded(tokenizer.encode(&text).map_err(Error::encoding)));
            assert!(peak < 8 * BYTES, "{name} took {peak} bytes for {unit:?}");
        }
    }
}
