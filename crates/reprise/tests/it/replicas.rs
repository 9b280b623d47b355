//! Engines that share a disk cache, as processes on several machines would.

use std::time::Duration;

use reprise::{Engine, Model};
use tempfile::TempDir;

use crate::disk_cache::{ROOMY, TEN_PAGES, bytes, files, start};
use crate::support::*;

/// With another budget, an engine shares nothing with the process's others but the folder.
fn replicas(model: &Model, folder: &TempDir, budget: u64) -> [Engine; 2] {
    [0, 1].map(|index| start(model, folder.path(), budget + index).unwrap())
}

/// The bound only turns a hang into a failure.
fn wait_until(holds: impl Fn() -> bool) {
    assert!((0..12_000).any(|_| holds() || {
        std::thread::sleep(Duration::from_millis(5));
        false
    }));
}

#[test]
fn a_running_engine_finds_what_another_has_written() {
    for model in ["llama", "gemma3", "qwen3_5"].map(load) {
        let (folder, options) = (TempDir::new().unwrap(), exactly(20, seeded(1)));
        let [first, second] = replicas(&model, &folder, ROOMY);
        let prompt = tokens(0, 100);
        let next_turn =
            [&prompt[..], &ids(&ask(&first, &prompt, &options).choices[0]), &[3; 30]].concat();
        drop(first);
        let answer = ask(&second, &next_turn, &options);
        assert_eq!(answer.cached, 119);
        assert_eq!(answer.choices, [generate(&mut fresh(&model, &next_turn), &options)]);
    }
}

#[test]
fn files_are_found_while_their_writer_runs() {
    let (model, folder, options) = (load("llama"), TempDir::new().unwrap(), exactly(1, seeded(1)));
    let [first, second] = replicas(&model, &folder, ROOMY);
    ask(&first, &tokens(0, 96), &options);
    let told = || -> usize {
        let notes =
            std::fs::read_dir(folder.path().join(".journal")).into_iter().flatten().flatten();
        let notes = notes.filter(|note| note.path().extension().is_some_and(|it| it == "json"));
        let read = |note: std::fs::DirEntry| {
            std::fs::read_to_string(note.path()).unwrap().parse::<serde_json::Value>().unwrap()
        };
        let names = notes
            .flat_map(|note| read(note)["present"].as_array().unwrap().clone())
            .map(|it| it[0].to_string());
        names.collect::<std::collections::HashSet<_>>().len()
    };
    wait_until(|| told() == 6);
    assert_eq!(ask(&second, &tokens(0, 96), &options).cached, 96);
}

#[test]
fn the_budget_holds_for_all_engines_together_and_chains_keep_their_starts() {
    let (model, folder, options) = (load("llama"), TempDir::new().unwrap(), exactly(1, seeded(1)));
    let engines = replicas(&model, &folder, 2 * TEN_PAGES);
    for seed in 0..12 {
        ask(&engines[seed as usize % 2], &tokens(seed, 64), &options);
    }
    drop(engines);
    assert!(bytes(&folder) <= 2 * TEN_PAGES + 1);
    let (saved, engine) = (files(&folder).len(), start(&model, folder.path(), ROOMY).unwrap());
    let cached =
        Vec::from_iter((0..12).map(|seed| ask(&engine, &tokens(seed, 64), &options).cached / 16));
    assert_eq!((cached.iter().sum::<usize>(), cached[0], cached[11]), (saved, 0, 4));
}

#[test]
fn a_url_that_is_no_bucket_is_refused() {
    let model = load("llama");
    assert_refused(
        start(&model, "gs://bucket".as_ref(), ROOMY).map(drop),
        &["gs://bucket", "s3://BUCKET"],
    );
    assert_refused(
        start(&model, "s3://key:se/cret@bucket".as_ref(), ROOMY).map(drop),
        &["s3://...@bucket: cannot"],
    );
    assert_refused(start(&model, "s3://".as_ref(), ROOMY).map(drop), &["cannot hold a disk cache"]);
}

#[test]
fn an_engine_that_starts_later_does_not_evict_the_start_of_a_chat_that_goes_on() {
    let (model, folder, options) = (load("llama"), TempDir::new().unwrap(), exactly(1, seeded(1)));
    let (chat, budget) = (tokens(0, 192), 2 * TEN_PAGES);
    let first = start(&model, folder.path(), budget).unwrap();
    ask(&first, &chat[..160], &options);
    let notes = || {
        files(folder.path().join(".journal"))
            .into_iter()
            .filter(|it| it.extension().is_some_and(|it| it == "json"))
    };
    let tells =
        |words: &str| notes().any(|note| std::fs::read_to_string(note).unwrap().contains(words));
    wait_until(|| {
        files(&folder)
            .iter()
            .filter(|file| tells(file.file_stem().unwrap().to_str().unwrap()))
            .count()
            == 10
    });
    // As if their time had run out.
    notes().for_each(|note| std::fs::remove_file(note).unwrap());

    let second = start(&model, folder.path(), budget + 1).unwrap();
    wait_until(|| tells(r#""is_newcomer":true"#));
    ask(&second, &tokens(1, 128), &options);
    // A request counts as a use when it retires, which is after its reader has seen the end.
    wait_until(|| files(&folder).len() == 18 && second.stats().running == 0);
    ask(&first, &chat, &options);
    wait_until(|| {
        files(&folder)
            .iter()
            .filter(|file| tells(file.file_stem().unwrap().to_str().unwrap()))
            .count()
            == 20
    });
    ask(&second, &tokens(2, 96), &options);
    drop([second, first]);
    assert_eq!(ask(&start(&model, folder.path(), ROOMY).unwrap(), &chat, &options).cached, 192);
}

#[test]
fn a_folder_that_another_process_has_made_again_is_known_to_be_empty() {
    let (model, parent, options) = (load("llama"), TempDir::new().unwrap(), exactly(1, seeded(1)));
    let (chat, folder) = (tokens(0, 160), parent.path().join("kv"));
    ask(&start(&model, &folder, ROOMY).unwrap(), &chat[..96], &options);
    let engine = start(&model, &folder, ROOMY).unwrap();
    ask(&engine, &chat[..96], &options);
    std::fs::rename(&folder, parent.path().join("gone")).unwrap();
    std::fs::create_dir(&folder).unwrap();
    ask(&engine, &chat, &options);
    drop(engine);
    assert_eq!(ask(&start(&model, &folder, ROOMY).unwrap(), &chat, &options).cached, 160);
}
