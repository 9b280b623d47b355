//! The engine's own work does not grow with the cache or the context. It is counted as visits to the prefix
//! tree's nodes and to the disk cache's index, so nothing here depends on a clock.

use serde_json::json;

use super::tests::Bench;
use crate::storage::DiskCache;
use crate::support::*;
use crate::{ContextOptions, Model, Speculation};

/// A model whose layers all have windows, so that a token's arithmetic is the same at any depth.
fn windowed() -> Model {
    let folder = Folder::copy_of("mistral");
    folder.set("config.json", json!({ "max_position_embeddings": 16384 }));
    folder.load().unwrap()
}

fn bench(model: &Model, pages: usize) -> Bench {
    let cache_size = Some((pages * model.network().plan().page_bytes()) as u64);
    let options = ContextOptions { cache_size, ..speculating(Speculation::Off) };
    let mut bench = Bench::new(model, &options);
    // The audit looks at every node.
    bench.runtime.audited_steps = None;
    bench
}

/// Answers the prompts together, and returns the visits to nodes that this took.
fn visits(bench: &mut Bench, prompts: impl IntoIterator<Item = Vec<u32>>, tokens: usize) -> usize {
    let before = bench.runtime.cache.node_visits();
    let _replies: Vec<_> =
        prompts.into_iter().map(|prompt| bench.submit(&prompt, tokens)).collect();
    bench.finish();
    bench.runtime.cache.node_visits() - before
}

fn prompts(seeds: std::ops::Range<u64>, len: usize) -> impl Iterator<Item = Vec<u32>> {
    seeds.map(move |seed| tokens(seed, len))
}

#[track_caller]
fn assert_level(usual: usize, large: usize) {
    assert!(usual > 0 && 2 * large <= 3 * usual, "{large} visits against {usual}");
}

#[test]
fn a_token_costs_the_same_with_many_prompts_cached() {
    let mut bench = bench(&load("llama"), 4000);
    let [few, many] = [0..100, 100..2500].map(|seeds| {
        let new = 10_000 + seeds.end;
        visits(&mut bench, prompts(seeds, 4), 0);
        visits(&mut bench, prompts(new..new + 4, 4), 50)
    });
    assert_level(few, many);
}

#[test]
fn eviction_costs_the_same_in_a_large_cache() {
    let [small, large] = [100, 2000].map(|pages| {
        let mut bench = bench(&load("llama"), pages);
        visits(&mut bench, prompts(0..pages as u64, 4), 0);
        assert_eq!(bench.runtime.cache.used(), pages);
        visits(&mut bench, prompts(10_000..10_004, 256), 1)
    });
    assert_level(small, large);
}

#[test]
fn a_snapshot_costs_the_same_among_many() {
    let model = load("qwen3_5");
    let per_snapshot = model.network().plan().state_pages();
    let [few, many] = [20, 400].map(|snapshots| {
        let mut bench = bench(&model, 2 * snapshots * per_snapshot);
        for seed in 0..snapshots as u64 + 5 {
            visits(&mut bench, [tokens(seed, 4)], 0);
        }
        prompts(10_000..10_010, 4).map(|prompt| visits(&mut bench, [prompt], 0)).sum()
    });
    assert_level(few, many);
}

#[test]
fn a_token_costs_the_same_at_any_depth() {
    let model = windowed();
    let [shallow, deep] = [256, 8192].map(|depth| {
        let mut bench = bench(&model, 200);
        let _reply = bench.submit(&tokens(0, depth), 500);
        while bench.step().generated_tokens == 0 {}
        let before = bench.runtime.cache.node_visits();
        while bench.step().generated_tokens < 400 {}
        bench.runtime.cache.node_visits() - before
    });
    assert_level(shallow, deep);
}

#[test]
fn prompts_on_one_prefix_cost_no_more_together_than_in_turn() {
    for model in [load("llama"), windowed()] {
        let prompts = || prompts(1..17, 8).map(|own| [tokens(0, 2000), own].concat());
        let [mut serial, mut parallel] = [(); 2].map(|()| bench(&model, 2000));
        let in_turn = prompts().map(|prompt| visits(&mut serial, [prompt], 1)).sum();
        assert_level(in_turn, visits(&mut parallel, prompts(), 1));
        assert!(parallel.core.stats.computed_tokens <= 2000 + 16 * 8);
    }
}

#[test]
fn saving_a_turn_costs_the_same_after_any_history() {
    let model = windowed();
    let [short, long] = [256, 4096].map(|len| {
        let (mut bench, folder) = (bench(&model, 200), tempfile::tempdir().unwrap());
        bench.core.disk = Some(DiskCache::open(folder.path(), 1 << 30, &model).unwrap());
        let lookups = |bench: &Bench| bench.core.disk.as_ref().unwrap().lookups();
        visits(&mut bench, [tokens(0, len)], 1);
        let before = lookups(&bench);
        for turn in prompts(1..11, 5) {
            visits(&mut bench, [[tokens(0, len), turn].concat()], 1);
        }
        lookups(&bench) - before
    });
    assert_level(short, long);
}
