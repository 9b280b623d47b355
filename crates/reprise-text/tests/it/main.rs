//! The fixtures and their expected values come from tools/make_text_fixtures.py.

mod budget;
mod damaged;
mod gguf;
mod infill;
mod json;
mod reference;
mod special;
mod stream;
mod templates;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use proptest::test_runner::{Config, RngSeed};
use reprise_formats::{GgufVocabulary, TextAssets, Vocabulary};
use reprise_text::{Chat, Message, Tokenizer};
use serde::de::DeserializeOwned;
use serde_json::Value;

static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json(&fixture("expected.json")));

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/text").join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

fn assets(name: &str) -> TextAssets {
    TextAssets::open(&fixture(name)).unwrap()
}

fn tokenizer(name: &str) -> Tokenizer {
    Tokenizer::new(assets(name), None).unwrap()
}

fn with_template(name: &str, template: &str) -> Tokenizer {
    let mut assets = assets(name);
    assets.chat_template = Some(template.into());
    Tokenizer::new(assets, None).unwrap()
}

fn edited_gguf(name: &str, edit: impl FnOnce(&mut GgufVocabulary)) -> TextAssets {
    let mut assets = assets(name);
    let Vocabulary::Gguf(vocabulary) = &mut assets.vocabulary else { panic!("not GGUF") };
    edit(vocabulary);
    assets
}

fn edited_json(name: &str, edit: impl FnOnce(&mut Value)) -> TextAssets {
    let mut assets = assets(name);
    let Vocabulary::Json { tokenizer, .. } = &mut assets.vocabulary else { panic!("not JSON") };
    let mut file = serde_json::from_str(tokenizer).unwrap();
    edit(&mut file);
    *tokenizer = file.to_string();
    assets
}

fn chat(messages: &Value) -> Chat {
    Chat::new(typed::<Vec<Message>>(messages))
}

fn id(tokenizer: &Tokenizer, spelling: &str) -> u32 {
    let mut ids = 0..tokenizer.vocab_size() as u32;
    ids.find(|&id| tokenizer.token_bytes(id) == spelling.as_bytes()).unwrap()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
