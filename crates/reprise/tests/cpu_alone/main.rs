//! The crate without its optional features. tools/check_features runs this.

#![cfg(not(any(feature = "gpu", feature = "hub", feature = "grammars")))]

#[allow(dead_code)]
#[path = "../it/support.rs"]
mod support;

use std::fs;
use std::path::PathBuf;

use reprise::{
    ChatRequest, Device, Engine, GenerateOptions, Grammar, Message, Model, Sampling, Tool,
    ToolChoice,
};

use crate::support::*;

/// The script points these variables to empty folders, so that the user's own are left alone.
fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("run tools/check_features").into()
}

fn answer(model: &Model) -> Vec<u32> {
    ids(&generate(&mut fresh(model, &tokens(0, 5)), &exactly(4, Sampling::greedy())))
}

#[test]
fn a_folder_is_quantised_and_its_gguf_file_runs() {
    let (home, name) = (folder("REPRISE_HOME"), format!("{}:Q8_0", fixture("llama").display()));
    let quantised = try_load(&name).unwrap();
    assert!(quantised.info().path.starts_with(&home));
    let file = home.join("saved.gguf");
    Model::loader(&name).save(&file).unwrap();
    assert_eq!(answer(&try_load(file).unwrap()), answer(&quantised));
}

#[test]
fn a_chat_runs_unless_it_needs_a_grammar() {
    let engine = Engine::new(&load("llama"), &Default::default()).unwrap();
    let mut request = ChatRequest::new([Message::user("Hello")]);
    request.options = exactly(4, Sampling::greedy());
    request.tools.push(Tool::new("tide", serde_json::json!({ "type": "object" })));
    assert!(engine.chat(&request).unwrap().map(Result::unwrap).count() > 1);
    request.tool_choice = ToolChoice::Required;
    assert_refused(engine.chat(&request).map(drop), &["feature `grammars`"]);
}

#[test]
fn a_grammar_names_its_feature() {
    let options = with(GenerateOptions::default(), |it| it.grammar = Some(Grammar::regex("a")));
    assert_refused(
        fresh(&load("llama"), &[5]).generate(&options).map(drop),
        &["feature `grammars`"],
    );
}

#[test]
fn a_gpu_names_its_feature() {
    assert!(Device::gpus().is_empty());
    let loader = Model::loader(fixture("llama")).device(Device::Gpu(0));
    assert_refused(loader.load(), &["feature `gpu`"]);
}

#[test]
fn a_hub_id_names_its_feature_unless_the_model_is_cached() {
    let (repository, commit) = (folder("HF_HUB_CACHE").join("models--owner--tiny"), "0".repeat(40));
    assert_refused(try_load("owner/tiny"), &["owner/tiny", "feature `hub`"]);

    let snapshot = repository.join("snapshots").join(&commit);
    fs::create_dir_all(&snapshot).unwrap();
    for file in fixture("llama").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), snapshot.join(file.file_name())).unwrap();
    }
    fs::create_dir(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), commit).unwrap();
    assert_eq!(answer(&try_load("owner/tiny").unwrap()), answer(&load("llama")));
}
