//! Scheduling, one step at a time, so that nothing depends on a clock.

use std::task::{Poll, Waker};

use tempfile::TempDir;

use super::admission::Submission;
use super::core::EngineCore;
use crate::cache::Partition;
use crate::runtime::Runtime;
use crate::storage::DiskCache;
use crate::support::*;
use crate::{
    ContextOptions, Error, Event, GenerateOptions, Guidance, Model, Reply, Request, Sampling,
    Speculation, Stats, Token,
};

/// An engine without its thread.
pub struct Bench {
    pub model: Model,
    pub runtime: Runtime,
    pub core: EngineCore,
}

impl Bench {
    pub fn new(model: &Model, options: &ContextOptions) -> Self {
        let mut runtime = Runtime::new(model, options).unwrap();
        runtime.audited_steps = Some(20_000);
        Self { model: model.clone(), runtime, core: EngineCore::default() }
    }

    pub fn send(&mut self, request: Request) -> Reply {
        let limit = self.runtime.limits.context;
        let (submission, reply) = Submission::new(&self.model, limit, request).unwrap();
        self.core.submit(submission);
        reply
    }

    pub fn submit(&mut self, prompt: &[u32], count: usize) -> Reply {
        self.send(Request::new(prompt.to_vec(), exactly(count, seeded(1))))
    }

    pub fn step(&mut self) -> Stats {
        self.core.step(&mut self.runtime);
        self.core.stats
    }

    pub fn finish(&mut self) -> Stats {
        while !self.core.is_idle() || self.core.is_waiting_for_disk() {
            self.step();
        }
        self.core.stats
    }

    /// What [`Self::submit`] must give.
    pub fn alone(&self, prompt: &[u32], count: usize) -> Vec<Token> {
        generate(&mut fresh(&self.model, prompt), &exactly(count, seeded(1)))
    }
}

pub fn bench(tokens: usize) -> Bench {
    let model = load("llama");
    Bench::new(&model, &pool(&model, tokens))
}

/// The events that are there now.
pub fn arrived(reply: &mut Reply) -> Vec<Event> {
    let mut cx = std::task::Context::from_waker(Waker::noop());
    let next = || match reply.poll_next(&mut cx) {
        Poll::Ready(event) => event.map(Result::unwrap),
        Poll::Pending => None,
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn requests_that_arrive_together_compute_their_prefix_once() {
    let mut bench = bench(2048);
    let prompts: Vec<_> =
        (3..9).map(|own| [tokens(0, 500), vec![own], tokens(own.into(), 9)].concat()).collect();
    let replies: Vec<_> = prompts.iter().map(|prompt| bench.submit(prompt, 5)).collect();
    let stats = bench.finish();
    assert_eq!((stats.computed_tokens, stats.cached_tokens), (500 + 6 * (10 + 4), 5 * 500));
    assert_eq!((stats.prompt_tokens, stats.generated_tokens), (6 * 510, 6 * 5));
    for (prompt, reply) in prompts.iter().zip(replies) {
        assert_eq!(collect(reply).choices, [bench.alone(prompt, 5)]);
    }
}

#[test]
fn three_choices_share_one_prefill() {
    let mut bench = bench(2048);
    let request = Request { choices: 3, ..Request::new(tokens(0, 100), exactly(10, seeded(1))) };
    let reply = bench.send(request.clone());
    assert_eq!(bench.finish().computed_tokens, 100 + 3 * 9);
    let choices = collect(reply).choices;
    assert!(choices[0] != choices[1] && choices[1] != choices[2] && choices[0] != choices[2]);
    assert_eq!(choices[0], bench.alone(&request.prompt, 10));
    let again = bench.send(request);
    bench.finish();
    assert_eq!(collect(again).choices, choices);
}

#[test]
fn four_scored_continuations_compute_their_question_once() {
    let whole = |own: u32| [tokens(0, 1000), vec![own; 5]].concat();
    for are_together in [true, false] {
        let (mut bench, mut replies) = (bench(2048), Vec::new());
        for own in 3..7 {
            let request = Request::new(whole(own), GenerateOptions::default().max_tokens(0));
            replies.push(bench.send(Request { score_prompt: true, ..request }));
            if !are_together {
                bench.finish();
            }
        }
        // The question's last row runs again for each first token that has no score yet.
        assert_eq!(bench.finish().computed_tokens, 1000 + 4 * 5 + 3);
        let alone = fresh(&bench.model, &whole(6)[..1]).score_tokens(&whole(6)[1..]).unwrap();
        assert_eq!(collect(replies.remove(3)).scores, alone);
    }
}

#[test]
fn a_prompt_with_one_uncached_token_is_not_drafted_from() {
    let model = load("llama");
    let mut bench = Bench::new(&model, &ContextOptions::default());
    let prompt = tokens(0, 4).repeat(6);
    let _first = bench.submit(&prompt[..23], 0);
    bench.finish();
    let second = bench.submit(&prompt, 3);
    bench.finish();
    let answer = collect(second);
    assert_eq!((answer.cached, answer.choices), (23, vec![bench.alone(&prompt, 3)]));
}

#[test]
fn a_request_cancelled_in_the_queue_costs_nothing() {
    let mut bench = bench(2048);
    let all_places = Request { choices: 64, ..Request::new(tokens(0, 8), exactly(3, seeded(1))) };
    let _first = bench.send(all_places);
    let queued = bench.submit(&tokens(1, 300), 5);
    assert_eq!(bench.step().waiting, 1);
    drop(queued);
    assert_eq!(bench.step().waiting, 0);
    assert_eq!(bench.finish().computed_tokens, 8 + 64 * 2);
}

#[test]
fn many_choices_do_not_wait_for_a_long_stream() {
    let mut bench = bench(4096);
    let _stream = bench.submit(&tokens(0, 8), 500);
    let request = Request { choices: 64, ..Request::new(tokens(1, 8), exactly(3, seeded(1))) };
    let (_many, mut last) = (bench.send(request), bench.submit(&tokens(2, 8), 1));
    (0..8).for_each(|_| _ = bench.step());
    assert_eq!(arrived(&mut last).len(), 3);
}

#[test]
fn a_request_cancelled_in_prefill_stops_and_keeps_its_work() {
    let (mut bench, prompt) = (bench(2048), tokens(0, 1000));
    let reply = bench.submit(&prompt, 5);
    bench.step();
    let computed = bench.step().computed_tokens;
    assert!((1..1000).contains(&computed));
    drop(reply);
    let stats = bench.step();
    assert_eq!((stats.running, stats.computed_tokens), (0, computed));

    let retry = bench.submit(&prompt, 5);
    assert_eq!(bench.finish().computed_tokens, 1000 + 4);
    let answer = collect(retry);
    assert_eq!((answer.cached as u64, answer.choices), (computed, vec![bench.alone(&prompt, 5)]));
}

#[test]
fn a_request_cancelled_in_decode_stops_and_keeps_its_work() {
    let (mut bench, prompt) = (bench(2048), tokens(0, 24));
    let reply = bench.submit(&prompt, 100);
    while bench.step().generated_tokens < 24 {}
    drop(reply);
    let stats = bench.step();
    assert_eq!((stats.running, stats.generated_tokens, stats.computed_tokens), (0, 24, 47));

    let next = [prompt.clone(), ids(&bench.alone(&prompt, 24)), tokens(1, 20)].concat();
    let reply = bench.submit(&next, 24);
    assert_eq!(bench.finish().computed_tokens, 91);
    let answer = collect(reply);
    assert_eq!((answer.cached, answer.choices), (47, vec![bench.alone(&next, 24)]));
}

#[test]
fn a_stream_gets_a_token_in_every_step_of_a_long_prefill() {
    let folder = Folder::copy_of("llama");
    folder.set("config.json", serde_json::json!({ "max_position_embeddings": 8192 }));
    let model = folder.load().unwrap();
    let mut bench = Bench::new(&model, &pool(&model, 8704));
    let _stream = bench.submit(&tokens(0, 10), 500);
    while bench.step().generated_tokens == 0 {}

    let mut long = bench.submit(&tokens(1, 8000), 1);
    let mut before = bench.core.stats;
    while arrived(&mut long).is_empty() {
        let stats = bench.step();
        assert_eq!(stats.generated_tokens, before.generated_tokens + 1);
        assert!((2..=73).contains(&(stats.computed_tokens - before.computed_tokens)));
        before = stats;
    }
}

#[test]
fn a_short_prompt_does_not_wait_for_a_long_one() {
    let mut bench = bench(4096);
    let mut long = bench.submit(&tokens(0, 2000), 1);
    let mut short = bench.submit(&tokens(1, 20), 1);
    (0..2).for_each(|_| _ = bench.step());
    assert_eq!((arrived(&mut long).len(), arrived(&mut short).len()), (0, 3));
}

#[test]
fn a_flood_of_short_requests_starves_neither_a_long_prompt_nor_many_choices() {
    for (prompt, choices) in [(400, 1), (20, 64)] {
        let mut bench = bench(416);
        let mut flood: Vec<_> = (1..9).map(|seed| bench.submit(&tokens(seed, 30), 8)).collect();
        let request = Request::new(tokens(0, prompt), exactly(4, seeded(1)));
        let mut reply = bench.send(Request { choices, ..request });
        let mut events = 0;
        while events < 1 + choices * 5 {
            assert!(flood.len() < 150, "{choices} choices of {prompt} tokens starve");
            flood.extend([0, 1000].map(|n| bench.submit(&tokens(n + flood.len() as u64, 30), 8)));
            bench.step();
            events += arrived(&mut reply).len();
        }
    }
}

#[test]
fn requests_that_outgrow_the_pool_give_unchanged_output() {
    let model = load("llama");
    for batch in [1, 2, 7, 288] {
        let options = ContextOptions { batch_size: Some(batch), ..pool(&model, 96) };
        let mut bench = Bench::new(&model, &options);
        let replies: Vec<_> = (0..4).map(|seed| bench.submit(&tokens(seed, 20), 70)).collect();
        let computed = bench.finish().computed_tokens;
        assert!((4 * 89 + 1..8 * 89).contains(&computed), "{computed} in batches of {batch}");
        for (seed, reply) in (0..).zip(replies) {
            assert_eq!(collect(reply).choices, [bench.alone(&tokens(seed, 20), 70)]);
        }
    }
}

#[test]
fn a_prompt_that_does_not_fit_beside_older_ones_waits_without_being_computed_twice() {
    for model in ["qwen3", "qwen3_5", "gpt_oss"].map(load) {
        let plan = model.network().plan();
        let pages = crate::cache::Geometry::new(plan).pages_for(1000, 288) + plan.state_pages();
        let cache_size = Some((pages * plan.page_bytes()) as u64);
        let mut bench =
            Bench::new(&model, &ContextOptions { cache_size, ..speculating(Speculation::Off) });
        let _replies = [bench.submit(&tokens(0, 300), 200), bench.submit(&tokens(1, 950), 5)];
        assert_eq!(bench.finish().computed_tokens, 499 + 954, "{model:?}");
    }
}

#[test]
fn a_guided_request_runs_in_a_pool_that_holds_one_of_its_sequences() {
    let (mut bench, prompt) = (bench(64), tokens(0, 50));
    let guidance = Some(Guidance::new(tokens(1, 54), 2.0));
    let options = GenerateOptions { guidance, ..exactly(10, seeded(1)) };
    let reply = bench.send(Request::new(prompt.clone(), options.clone()));
    bench.finish();
    assert_eq!(collect(reply).choices, [generate(&mut fresh(&bench.model, &prompt), &options)]);
}

#[test]
fn a_prompt_and_its_negative_come_from_disk_into_a_pool_that_holds_one() {
    let (mut roomy, folder) = (bench(1024), tempfile::tempdir().unwrap());
    let guidance = Some(Guidance::new(tokens(1, 120), 2.0));
    let request =
        Request::new(tokens(0, 120), GenerateOptions { guidance, ..exactly(2, seeded(1)) });
    let expected = roomy.send(request.clone());
    roomy.finish();
    let open = |bench: &Bench| DiskCache::open(folder.path(), 1 << 20, &bench.model);
    let mut disk = open(&roomy).unwrap();
    for seed in 0..2 {
        let slot = roomy.runtime.cache.open(Partition::base(0), &tokens(seed, 120));
        disk.remember(&mut roomy.runtime.cache, slot, &[]);
    }
    while disk.has_unsaved() {
        disk.save_some(&mut roomy.runtime);
    }
    drop(disk);

    let mut tight = bench(128);
    tight.core.disk = Some(open(&tight).unwrap());
    let reply = tight.send(request);
    assert_eq!(tight.step().waiting, 1);
    tight.finish();
    assert_eq!(collect(reply).choices, collect(expected).choices);
}

#[test]
fn prompts_that_are_read_back_together_do_not_evict_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let computed = |pool| {
        let mut bench = bench(pool);
        let mut disk = DiskCache::open(folder.path(), 1 << 20, &bench.model).unwrap();
        let _replies: Vec<_> = (0..4).map(|seed| bench.submit(&tokens(seed, 96), 1)).collect();
        bench.core.disk = Some(disk);
        let computed = bench.finish().computed_tokens;
        disk = bench.core.disk.take().unwrap();
        while disk.has_unsaved() {
            disk.save_some(&mut bench.runtime);
        }
        computed
    };
    assert_eq!([computed(1024), computed(128)], [4 * 96, 0]);
}

fn with_disk(mut bench: Bench, folder: &TempDir) -> Bench {
    bench.core.disk = Some(DiskCache::open(folder.path(), 1 << 20, &bench.model).unwrap());
    bench
}

/// A disk cache that holds this prompt.
fn saved(prompt: &[u32]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut bench = with_disk(bench(1024), &folder);
    let _reply = bench.submit(prompt, 1);
    bench.finish();
    folder
}

#[test]
fn a_request_does_not_overtake_a_restore_whose_pages_it_would_take() {
    let prompt = tokens(0, 320);
    let folder = saved(&prompt);
    let mut bench = with_disk(bench(400), &folder);
    let (mut restored, mut new) = (bench.submit(&prompt, 1), bench.submit(&tokens(1, 120), 50));
    while arrived(&mut restored).is_empty() {
        assert!(arrived(&mut new).is_empty());
        bench.step();
    }
    assert_eq!(bench.finish().computed_tokens, 120 + 49);
}

#[test]
fn a_prompt_that_is_evicted_and_computed_again_before_its_turn_is_saved() {
    let (folder, prompt) = (TempDir::new().unwrap(), tokens(0, 64));
    let mut bench = bench(1024);
    let mut disk = DiskCache::open(folder.path(), 1 << 20, &bench.model).unwrap();
    for _ in 0..2 {
        while bench.runtime.cache.evict() {}
        let _reply = bench.submit(&prompt, 1);
        bench.finish();
        let slot = bench.runtime.cache.open(Partition::base(0), &prompt);
        disk.remember(&mut bench.runtime.cache, slot, &[]);
        bench.runtime.cache.close(slot);
    }
    bench.core.disk = Some(disk);
    bench.finish();
    drop(bench);
    let files =
        folder.path().read_dir().unwrap().filter(|it| it.as_ref().unwrap().path().is_file());
    assert_eq!(files.count(), 4);
}

#[test]
fn a_request_that_needs_no_disk_overtakes_one_that_is_read_back() {
    // Twenty pages take ten slices at least.
    let prompt = tokens(0, 320);
    let folder = saved(&prompt);
    let mut second = with_disk(bench(1024), &folder);
    let restored = [(); 2].map(|()| second.submit(&prompt, 1));
    let guidance = Some(Guidance::new(tokens(2, 10), 2.0));
    let options = GenerateOptions { guidance, ..exactly(1, seeded(1)) };
    let mut new = second.send(Request::new(tokens(1, 20), options));
    (0..2).for_each(|_| _ = second.step());
    assert_eq!((arrived(&mut new).len(), second.core.stats.waiting), (3, 2));
    assert_eq!(second.finish().computed_tokens, 30);
    for reply in restored {
        assert_eq!(collect(reply).choices, [second.alone(&prompt, 1)]);
    }
}

#[test]
fn a_failing_stage_ends_its_own_request_alone() {
    let model = load("llama");
    let mut bench = Bench::new(&model, &speculating(Speculation::Context));
    let mut sampling = Sampling::greedy();
    sampling.stages.push(std::sync::Arc::new(|_: &mut [f32], history: &[u32]| {
        assert!(history.len() < 12);
    }));
    let failing = bench.send(Request::new(tokens(0, 10), exactly(8, sampling)));
    let sound = bench.submit(&tokens(1, 10), 8);
    bench.finish();
    let events: Vec<_> = failing.collect();
    assert!(matches!(events[..], [Ok(_), Ok(_), Ok(_), Err(Error::StagePanicked)]), "{events:?}");
    assert_eq!(collect(sound).choices, [bench.alone(&tokens(1, 10), 8)]);
}
