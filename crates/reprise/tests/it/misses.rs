//! Why prompts are not reused.

use reprise::MissCause::{self, *};
use reprise::{Engine, Request};
use tempfile::TempDir;

use crate::disk_cache::{ROOMY, files, start};
use crate::support::*;

/// Each miss's cause, start and length.
#[track_caller]
fn misses_of(
    engine: &Engine,
    prompt: &[u32],
    change: impl FnOnce(&mut Request),
) -> Vec<(MissCause, usize, usize)> {
    let request = with(Request::new(prompt.to_vec(), exactly(1, seeded(1))), change);
    let answer = collect(engine.submit(request).unwrap());
    let missed: usize = answer.misses.iter().map(|miss| miss.tokens).sum();
    assert_eq!(answer.cached + missed, prompt.len());
    answer.misses.iter().map(|miss| (miss.cause, miss.start, miss.tokens)).collect()
}

#[track_caller]
fn misses(engine: &Engine, prompt: &[u32]) -> Vec<(MissCause, usize, usize)> {
    misses_of(engine, prompt, |_| {})
}

fn edited(prompt: &[u32], position: usize) -> Vec<u32> {
    with(prompt.to_vec(), |prompt| prompt[position] = 2)
}

#[test]
fn new_text_is_told_from_an_edit() {
    let (model, prompt) = (load("llama"), tokens(0, 140));
    let engine = engine(&model, pool(&model, 2048));
    assert_eq!(misses(&engine, &prompt[..100]), [(New, 0, 100)]);
    assert_eq!(misses(&engine, &prompt[..100]), []);
    assert_eq!(misses(&engine, &prompt), [(New, 100, 40)]);
    for position in [0, 37, 48, 100, 139] {
        assert_eq!(
            misses(&engine, &edited(&prompt, position)),
            [(Differs, position, 140 - position)]
        );
    }
    assert_eq!(misses(&engine, &prompt[..21]), [(Logits, 20, 1)]);
    assert_eq!(misses_of(&engine, &prompt[..100], |it| it.score_prompt = true), [(Logits, 0, 100)]);
}

#[test]
fn what_was_evicted_is_told_to_the_token() {
    let (model, prompt) = (load("llama"), tokens(0, 130));
    let engine = engine(&model, pool(&model, 160));
    misses(&engine, &prompt[..100]);
    misses(&engine, &with(tokens(1, 96), |other| other[0] = 2));
    assert_eq!(misses(&engine, &prompt), [(Evicted, 64, 36), (New, 100, 30)]);
}

#[test]
fn a_recurrent_model_goes_back_to_a_snapshot_and_still_says_where_the_edit_is() {
    let (model, prompt) = (load("qwen3_5"), tokens(0, 140));
    let engine = engine(&model, pool(&model, 4096));
    misses(&engine, &prompt[..60]);
    misses(&engine, &prompt);
    assert_eq!(misses(&engine, &edited(&prompt, 90)), [(Snapshot, 60, 30), (Differs, 90, 50)]);
}

#[test]
fn another_adapter_is_named_and_another_scope_never_shows() {
    let (model, prompt) = (adapted("llama", 1), tokens(0, 100));
    let engine = engine(&model, pool(&model, 2048));
    misses(&engine, &prompt[..70]);
    let with_adapter = |it: &mut Request| it.adapter = Some("one".into());
    assert_eq!(misses_of(&engine, &prompt, with_adapter), [(Adapter, 0, 70), (New, 70, 30)]);
    assert_eq!(misses(&engine, &prompt), [(Adapter, 70, 30)]);
    assert_eq!(misses_of(&engine, &prompt, |it| it.scope = 1), [(New, 0, 100)]);
}

#[test]
fn a_transient_request_leaves_nothing_in_memory_or_on_disk() {
    for model in ["llama", "gemma3", "qwen3_5"].map(load) {
        let (folder, prompt) = (TempDir::new().unwrap(), tokens(0, 100));
        let engine = start(&model, folder.path(), ROOMY).unwrap();
        for _ in 0..2 {
            let transient = |it: &mut Request| {
                (it.is_transient, it.choices, it.options.max_tokens) = (true, 3, Some(20))
            };
            assert_eq!(misses_of(&engine, &prompt, transient), [(Disabled, 0, 100)]);
            while engine.stats().running > 0 {
                std::thread::yield_now();
            }
            assert_eq!(engine.stats().cache_bytes, 0);
        }
        drop(engine);
        assert_eq!(files(&folder).len(), 0);
    }
}
