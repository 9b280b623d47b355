//! Prefixes that outlive an engine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use reprise::{Engine, EngineOptions, Model, Request, Result};
use tempfile::TempDir;

use crate::support::*;

pub const ROOMY: u64 = 1 << 24;
/// Room for ten of the tiny model's pages.
pub const TEN_PAGES: u64 = 130_000;

pub fn start(model: &Model, folder: &Path, budget: u64) -> Result<Engine> {
    let disk_cache = Some((folder.into(), budget));
    Engine::new(model, &with(EngineOptions::default(), |options| options.disk_cache = disk_cache))
}

/// Starts an engine for one request, checks the answer, and returns the tokens that were cached.
#[track_caller]
fn visit(model: &Model, folder: &TempDir, budget: u64, prompt: &[u32]) -> usize {
    let options = exactly(1, seeded(1));
    let answer = ask(&start(model, folder.path(), budget).unwrap(), prompt, &options);
    assert_eq!(answer.choices, [generate(&mut fresh(model, prompt), &options)]);
    answer.cached
}

pub fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with(".journal")).collect()
}

pub fn bytes(folder: &TempDir) -> u64 {
    files(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn prompts_and_answers_outlive_the_engine() {
    let (model, folder, prompt) = (load("llama"), TempDir::new().unwrap(), tokens(0, 100));
    let engine = start(&model, folder.path(), ROOMY).unwrap();
    let answer = ask(&engine, &prompt, &exactly(30, seeded(1)));
    drop(engine);
    assert_eq!((answer.cached, visit(&model, &folder, ROOMY, &prompt)), (0, 100));
    let next_turn = [&prompt[..], &ids(&answer.choices[0]), &[3; 9]].concat();
    assert_eq!(visit(&model, &folder, ROOMY, &next_turn), 129);
    // A page is found by all its tokens, so an edit loses the page that it falls in.
    assert_eq!(visit(&model, &folder, ROOMY, &[&prompt[..70], &[3; 9]].concat()), 64);
}

#[test]
fn a_prompt_of_more_bytes_than_one_step_moves_is_saved_and_restored() {
    let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let (folder, prompt, options) =
        (TempDir::new().unwrap(), tokens(0, 1500), exactly(2, seeded(1)));
    let [first, second] =
        [(); 2].map(|()| ask(&start(&model, folder.path(), 1 << 30).unwrap(), &prompt, &options));
    assert!(bytes(&folder) > 32 << 20);
    assert_eq!((second.cached, second.choices), (1500, first.choices));
}

#[test]
fn a_burst_of_requests_is_saved_whole_and_evicted_from_the_ends() {
    let (model, options) = (load("llama"), exactly(1, seeded(1)));
    for (budget, expected) in [(4 * ROOMY, 1200..=1200), (10 * TEN_PAGES, 90..=110)] {
        let folder = TempDir::new().unwrap();
        let engine = start(&model, folder.path(), budget).unwrap();
        let prompt = |seed| tokens(seed, 48);
        let submit = |seed| engine.submit(Request::new(prompt(seed), options.clone())).unwrap();
        (0..400).map(submit).collect::<Vec<_>>().into_iter().for_each(|reply| _ = collect(reply));
        drop(engine);
        let saved = files(&folder).len();
        assert!(expected.contains(&saved), "{saved}");
        // Every file can be reached, so none has lost a page before it.
        let engine = start(&model, folder.path(), 4 * ROOMY).unwrap();
        let cached: usize =
            (0..400).map(|seed| ask(&engine, &prompt(seed), &options).cached / 16).sum();
        assert_eq!(cached, saved);
    }
}

#[test]
fn scopes_share_nothing_in_memory_or_on_disk() {
    for model in ["llama", "qwen3_5"].map(load) {
        let (folder, request) =
            (TempDir::new().unwrap(), Request::new(tokens(0, 40), exactly(1, seeded(1))));
        let cached = |scopes: [u64; 3]| {
            let engine = start(&model, folder.path(), ROOMY).unwrap();
            let replies = scopes
                .map(|scope| engine.submit(with(request.clone(), |r| r.scope = scope)).unwrap());
            replies.map(|reply| collect(reply).cached)
        };
        assert_eq!([cached([0, 7, 7]), cached([8, 7, 0])], [[0, 0, 40], [0, 40, 40]]);
    }
}

#[test]
fn replaced_weights_reuse_nothing() {
    let (files, folder, prompt) =
        (Folder::copy_of("llama"), TempDir::new().unwrap(), tokens(0, 40));
    assert_eq!(visit(&files.load().unwrap(), &folder, ROOMY, &prompt), 0);
    assert_eq!(visit(&files.load().unwrap(), &folder, ROOMY, &prompt), 40);
    replace_weights(&files);
    assert_eq!(visit(&files.load().unwrap(), &folder, ROOMY, &prompt), 0);
}

#[test]
fn the_budget_holds_and_the_least_recently_used_goes_first() {
    let (model, folder) = (load("llama"), TempDir::new().unwrap());
    let visit = |seed, len, budget| {
        let cached = visit(&model, &folder, budget, &tokens(seed, len));
        assert!(bytes(&folder) <= budget);
        cached
    };
    for (seed, cached) in [(0, 0), (1, 0), (0, 64), (2, 0), (0, 64), (1, 32)] {
        assert_eq!(visit(seed, 64, TEN_PAGES), cached, "prompt {seed}");
    }
    // What is too long keeps its start, also when the budget shrinks.
    assert_eq!([visit(3, 400, TEN_PAGES), visit(3, 400, TEN_PAGES)], [0, 160]);
    assert_eq!(visit(3, 400, TEN_PAGES / 2), 80);
    assert_refused(start(&model, folder.path(), 100).map(drop), &["disk cache's size", "at least"]);
    assert_eq!(files(&folder).len(), 5);
}

#[test]
fn files_from_the_future_give_way_to_new_ones() {
    let (model, folder) = (load("llama"), TempDir::new().unwrap());
    visit(&model, &folder, TEN_PAGES, &tokens(0, 160));
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    for file in files(&folder) {
        File::options().write(true).open(file).unwrap().set_modified(tomorrow).unwrap();
    }
    assert_eq!([(); 2].map(|()| visit(&model, &folder, TEN_PAGES, &tokens(1, 160))), [0, 160]);
}

#[test]
fn a_damaged_missing_or_misplaced_page_is_computed_and_written_again() {
    let (model, folder, prompt) = (load("llama"), TempDir::new().unwrap(), tokens(0, 60));
    visit(&model, &folder, ROOMY, &prompt);
    let pages = files(&folder);
    let contents: Vec<_> = pages.iter().map(|page| fs::read(page).unwrap()).collect();
    let flip = |bytes: &[u8], at: usize| Some(with(bytes.to_vec(), |bytes| bytes[at] ^= 1));
    for kind in 0..6 {
        let mut cached = Vec::new();
        for (index, (page, whole)) in pages.iter().zip(&contents).enumerate() {
            let damaged = match kind {
                0 => flip(whole, 30),
                1 => flip(whole, 5000),
                2 => Some(whole[..5000].to_vec()),
                3 => Some(Vec::new()),
                4 => Some(contents[(index + 1) % pages.len()].clone()),
                _ => None,
            };
            damaged.map_or_else(|| fs::remove_file(page), |bytes| fs::write(page, bytes)).unwrap();
            cached.push(visit(&model, &folder, ROOMY, &prompt));
            assert!(fs::read(page).unwrap() == *whole);
        }
        cached.sort_unstable();
        assert_eq!(cached, [0, 16, 32, 48], "damage {kind}");
    }
}

#[test]
fn abandoned_partial_files_go_and_other_files_stay() {
    let (model, folder) = (load("llama"), TempDir::new().unwrap());
    let hour = Duration::from_secs(3600);
    let paths =
        [(".reprise-partial-a", hour), (".reprise-partial-b", Duration::ZERO), ("x.page", hour)]
            .map(|(name, age)| {
                let path = folder.path().join(name);
                File::create(&path).unwrap().set_modified(SystemTime::now() - age).unwrap();
                path
            });
    assert_eq!(visit(&model, &folder, ROOMY, &tokens(0, 20)), 0);
    assert_eq!(paths.each_ref().map(|path| path.exists()), [false, true, true]);
    assert_refused(start(&model, &paths[2], ROOMY).map(drop), &["x.page", "another folder"]);
}

#[test]
#[cfg(unix)]
fn the_folder_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;

    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("pages");
    ask(&start(&load("llama"), &folder, ROOMY).unwrap(), &tokens(0, 20), &exactly(1, seeded(1)));
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&folder), 0o700);
    assert_eq!(files(&folder).iter().map(mode).collect::<Vec<_>>(), [0o600; 2]);
}

#[test]
#[cfg(unix)]
fn a_full_disk_costs_only_the_saving() {
    on_a_full_disk(|| {
        let (model, folder) = (load("llama"), TempDir::new().unwrap());
        assert_eq!([(); 2].map(|()| visit(&model, &folder, ROOMY, &tokens(0, 100))), [0, 0]);
        assert_eq!(files(&folder).len(), 0);
    });
}

#[test]
#[cfg(unix)]
fn a_lack_of_descriptors_deletes_nothing() {
    under_ulimit("-n 64", || {
        let (model, folder, prompt) = (load("llama"), TempDir::new().unwrap(), tokens(0, 100));
        visit(&model, &folder, ROOMY, &prompt);
        let engine = start(&model, folder.path(), ROOMY).unwrap();
        let all_descriptors: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_eq!(ask(&engine, &prompt, &exactly(1, seeded(1))).cached, 0);
        drop(engine);
        drop(all_descriptors);
        assert_eq!(visit(&model, &folder, ROOMY, &prompt), 100);
    });
}

#[test]
fn a_folder_that_is_removed_is_made_again_and_a_chat_is_saved_whole_again() {
    for model in ["llama", "qwen3_5"].map(load) {
        let (folder, chat) = (TempDir::new().unwrap(), tokens(0, 160));
        visit(&model, &folder, ROOMY, &chat[..64]);
        let engine = start(&model, folder.path(), ROOMY).unwrap();
        let turn = |len: usize| ask(&engine, &chat[..len], &exactly(1, seeded(1))).cached;
        assert_eq!(turn(64), 64);
        fs::remove_dir_all(folder.path()).unwrap();
        turn(96);
        // The writer finds out at its next file.
        while !folder.path().exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
        turn(160);
        drop(engine);
        assert_eq!(visit(&model, &folder, ROOMY, &chat), 160);
    }
}

#[test]
fn a_later_turn_keeps_the_whole_chat_recent_for_the_next_process() {
    let (model, folder, chat) = (load("llama"), TempDir::new().unwrap(), tokens(0, 80));
    let engine = start(&model, folder.path(), ROOMY).unwrap();
    for prompt in [&chat[..64], &tokens(1, 80), &chat] {
        ask(&engine, prompt, &exactly(1, seeded(1)));
    }
    drop(engine);
    assert_eq!(visit(&model, &folder, TEN_PAGES / 2, &chat), 80);
}
