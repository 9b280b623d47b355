//! The disk cache on a store that is like a bucket, and that hangs, fails or is full.

use std::io::ErrorKind;
use std::sync::Arc;

use super::tests::{Bench, bench};
use crate::storage::{DiskCache, Link, TestStore};
use crate::support::*;

const ROOMY: u64 = 1 << 26;

fn replica(store: &TestStore, budget: u64) -> Bench {
    let link = || Ok(Arc::new(Link::new(Box::new(store.clone()), budget).unwrap()));
    with(bench(1024), |it| {
        it.runtime.audited_steps = None;
        it.core.disk = Some(DiskCache::with(&it.model, budget, link).unwrap());
    })
}

/// Checks the answer, and returns the tokens that were cached.
#[track_caller]
fn visit(replica: &mut Bench, prompt: &[u32]) -> usize {
    let reply = replica.submit(prompt, 1);
    while !replica.core.is_idle() {
        replica.step();
    }
    let answer = collect(reply);
    assert_eq!(answer.choices, [replica.alone(prompt, 1)]);
    answer.cached
}

fn saving(store: &TestStore, budget: u64, prompts: &[&[u32]]) {
    let mut replica = replica(store, budget);
    for prompt in prompts {
        visit(&mut replica, prompt);
        replica.finish();
    }
}

#[test]
fn a_new_process_evicts_in_the_order_of_use_although_the_store_keeps_no_times() {
    let (store, [old, newer, newest]) =
        (TestStore::default(), [0, 1, 2].map(|seed| tokens(seed, 64)));
    saving(&store, ROOMY, &[&old, &newer, &old]);
    store
        .state()
        .files
        .retain(|name, _| !name.starts_with(".journal") || name.ends_with("all.json"));
    let budget = store.sizes().iter().sum::<u64>() * 10 / 8 + 1000;
    saving(&store, budget, &[&newest]);
    let mut last = replica(&store, ROOMY);
    assert_eq!([&old, &newer, &newest].map(|prompt| visit(&mut last, prompt)), [64, 32, 64]);
}

#[test]
fn a_store_that_hangs_is_given_up_on_while_streams_go_on() {
    let (store, prompt) = (TestStore::default(), tokens(0, 96));
    saving(&store, ROOMY, &[&prompt, &tokens(1, 96)]);
    let mut replica = replica(&store, ROOMY);
    store.state().hangs_for = Some(".page");
    let (waiting, running) = (replica.submit(&prompt, 1), replica.submit(&tokens(2, 10), 5));
    (0..8).for_each(|_| _ = replica.step());
    assert_eq!((replica.core.stats.waiting, collect(running).choices[0].len()), (1, 5));
    replica.finish();
    assert_eq!(collect(waiting).choices, [replica.alone(&prompt, 1)]);
    // More prompts than may wait to be saved.
    (10..600).for_each(|seed| _ = visit(&mut replica, &tokens(seed, 17)));
    drop(replica);
    store.state().hangs_for = None;
}

#[test]
fn a_store_that_fails_or_is_full_costs_only_the_reuse_and_is_used_again_when_it_is_back() {
    for failure in [ErrorKind::ConnectionRefused, ErrorKind::StorageFull, ErrorKind::NotFound] {
        let (store, [before, during]) = (TestStore::default(), [0, 1].map(|seed| tokens(seed, 64)));
        saving(&store, ROOMY, &[&before]);
        let mut first = replica(&store, ROOMY);
        store.state().failure = Some(failure);
        assert_eq!([&before, &during].map(|prompt| visit(&mut first, prompt)), [0, 0]);
        assert_eq!(visit(&mut replica(&store, ROOMY), &before), 0);
        first.finish();
        first.core.disk.as_ref().unwrap().lookups();
        store.state().failure = None;
        assert_eq!(visit(&mut first, &during), 64);
        first.finish();
        drop(first);
        assert_eq!(visit(&mut replica(&store, ROOMY), &during), 64, "{failure}");
    }
}

#[test]
fn a_full_disk_keeps_room_for_the_notes() {
    let store = TestStore::default();
    store.state().room = Some(40);
    let mut first = replica(&store, ROOMY);
    for seed in 0..12 {
        visit(&mut first, &tokens(seed, 64));
        first.finish();
    }
    first.core.disk.as_ref().unwrap().lookups();
    let has_untold = || first.core.disk.as_ref().unwrap().link.files().index().has_untold();
    assert!((0..6000).any(|_| !has_untold() || {
        std::thread::sleep(std::time::Duration::from_millis(10));
        false
    }));
}
