//! Random work on one small pool, which contexts and an engine's core share. Every output must equal a fresh
//! run's, and pages must be conserved after every step.
//!
//! `REPRISE_SIMULATION_OPS` sets the number of operations.

mod pictures;

use std::sync::{Arc, Mutex, MutexGuard};

use tempfile::TempDir;

use self::pictures::Gallery;
use super::admission::Submission;
use super::core::EngineCore;
use super::tests::arrived;
use crate::cache::{Geometry, Input};
use crate::generation::Stream;
use crate::runtime::{Job, Runtime};
use crate::storage::DiskCache;
use crate::support::*;
use crate::{
    Context, ContextOptions, Event, GenerateOptions, Guidance, KvType, Mirostat, Model, Reply,
    Request, Sampler, Sampling, Scratch, Speculation, Token,
};

const DEFAULT_OPS: usize = 6000;
/// After so many, a new world begins, with other options.
const OPS_PER_WORLD: usize = 250;
const LIMIT: usize = 80;
/// Far more than any operation needs.
const STEPS_PER_OP: usize = 50_000;
const DIFFERS: &str = "differs from a fresh run";

/// A context, and the tokens that it must hold. Here and below, those of a picture are the [`Gallery`]'s.
struct Talk {
    context: Context,
    tokens: Vec<u32>,
    adapter: Option<String>,
}

/// A request, and what has come of it.
struct Call {
    request: Request,
    reply: Reply,
    events: Vec<Event>,
}

struct World {
    model: Model,
    gallery: Gallery,
    random: Random,
    runtime: Arc<Mutex<Runtime>>,
    core: EngineCore,
    talks: Vec<Talk>,
    calls: Vec<Call>,
    /// Earlier sequences, whose prefixes new ones start with.
    history: Vec<Vec<u32>>,
    /// The tokens in the state file.
    saved: Option<Vec<u32>>,
    folder: TempDir,
}

impl World {
    fn new(models: [&Model; 2], seed: u64) -> Self {
        let (model, mut random) = (models[0], Random(seed));
        let (plan, batch) = (model.network().plan(), [1, 2, 5, 16, 37, 288][random.below(6)]);
        let least = Geometry::new(plan).pages_for(LIMIT, batch);
        let pages = least + least * [0, 1, 4, 12, 40][random.below(5)] / 5;
        let options = ContextOptions {
            context: Some(LIMIT),
            cache_size: Some((pages * plan.page_bytes()) as u64),
            batch_size: Some(batch),
            speculation: match seed % 4 {
                0 => Speculation::Context,
                1 => Speculation::Off,
                draft => Speculation::Draft(models[draft as usize - 2].clone()),
            },
        };
        let context = Context::new(model, &options).unwrap();
        let mut world = Self {
            model: model.clone(),
            gallery: Gallery::new(model),
            random,
            runtime: Arc::clone(&context.runtime),
            core: EngineCore::default(),
            talks: vec![Talk { context, tokens: Vec::new(), adapter: None }],
            calls: Vec::new(),
            history: vec![Vec::new()],
            saved: None,
            folder: TempDir::new().unwrap(),
        };
        world.reopen_disk();
        world
    }

    fn runtime(&self) -> MutexGuard<'_, Runtime> {
        self.runtime.lock().unwrap()
    }

    fn operate(&mut self) {
        self.runtime().audited_steps = Some(STEPS_PER_OP);
        let talk = self.random.below(self.talks.len());
        if !self.model.info().adapters.is_empty() && self.random.below(8) == 0 {
            self.set_adapter(talk);
        }
        match self.random.below(32) {
            0..4 => self.submit(),
            4..10 => (0..=self.random.below(12)).for_each(|_| self.step()),
            10 => self.cancel(),
            11 => (0..=self.random.below(8)).for_each(|_| _ = self.runtime().cache.evict()),
            12 => self.preempt(),
            13 => self.reopen_disk(),
            14..17 => self.append(talk),
            17..19 => self.reset(talk),
            19 => self.rewind(talk),
            20..22 => self.fork_or_drop(talk),
            22 => self.process(),
            23 => self.save(talk),
            24 => self.load(talk),
            _ if self.talks[talk].tokens.is_empty() => self.reset(talk),
            25..27 => self.sample(talk),
            27 => self.score(talk),
            _ => self.generate(talk),
        }
        self.runtime().cache.assert_conserved();
        for Talk { context, tokens, .. } in &self.talks {
            assert_eq!(context.tokens(), self.gallery.input(tokens).tokens);
        }
    }

    /// Up to `most` tokens of so few kinds that prefixes and drafts often match. One is special.
    fn words(&mut self, most: usize) -> Vec<u32> {
        (0..self.random.below(most + 1))
            .map(|_| [3, 3, 3, 4, 4, 4, 5, 5, 2][self.random.below(9)])
            .collect()
    }

    fn prompt(&mut self) -> Vec<u32> {
        let recent = self.random.below(self.history.len().min(12));
        let mut prompt = self.history[self.history.len() - 1 - recent].clone();
        if self.random.below(2) == 0 {
            prompt.truncate(self.random.below(prompt.len() + 1));
        }
        self.gallery.drop_cut_picture(&mut prompt);
        self.gallery.maybe_add(&mut prompt, &mut self.random);
        let most = [0, 1, 30][self.random.below(3)];
        prompt.extend(self.words(most));
        prompt.truncate(LIMIT);
        self.gallery.drop_cut_picture(&mut prompt);
        prompt.resize(prompt.len().max(1), 3);
        self.history.push(prompt.clone());
        prompt
    }

    fn text_prompt(&mut self) -> Vec<u32> {
        let prompt = self.prompt();
        self.gallery.input(&prompt).tokens
    }

    fn sampling(&mut self) -> Sampling {
        let plain = seeded(self.random.below(3) as u64);
        match self.random.below(5) {
            0 => Sampling::greedy(),
            3 => Sampling { top_k: 3, top_p: 0.9, ..plain },
            1 => Sampling { logit_bias: vec![(3, 12.0), (4, 11.0), (0, 8.0)], ..plain },
            2 => Sampling { mirostat: Some(Mirostat::default()), frequency_penalty: 0.3, ..plain },
            _ => plain,
        }
    }

    fn options(&mut self) -> GenerateOptions {
        GenerateOptions {
            logprobs: (self.random.below(4) > 0).then_some(1),
            // A tenth of the vocabulary, so that streams often end unforeseen.
            stop_tokens: (0..self.random.below(2) as u32 * 32).map(|index| 6 + 9 * index).collect(),
            guidance: (self.random.below(6) == 0).then(|| Guidance::new(self.text_prompt(), 1.5)),
            ..GenerateOptions::new(self.sampling()).max_tokens(self.random.below(24))
        }
    }

    /// One of the model's adapters, or none.
    fn adapter(&mut self) -> Option<String> {
        let names = &self.model.info().adapters;
        if names.is_empty() { None } else { names.get(self.random.below(names.len() + 1)).cloned() }
    }

    fn fresh(&self, prompt: &[u32], adapter: Option<&str>) -> Context {
        let context = context_with(
            &self.model,
            &ContextOptions {
                cache_size: Some(1 << 20),
                context: Some(2 * LIMIT),
                ..speculating(Speculation::Off)
            },
            &[],
        );
        with(context, |context| {
            context.replace(&self.gallery.input(prompt)).unwrap();
            context.set_adapter(adapter).unwrap();
        })
    }

    fn fresh_talk(&self, talk: usize) -> Context {
        self.fresh(&self.talks[talk].tokens, self.talks[talk].adapter.as_deref())
    }

    /// What a fresh `context` generates as the choice with this index.
    fn fresh_choice(
        &self,
        context: &Context,
        options: &GenerateOptions,
        index: usize,
    ) -> Vec<Token> {
        let prompt = context.tokens();
        let mut runtime = context.runtime.lock().unwrap();
        let streams = Stream::choices(&self.model, options, prompt.len(), LIMIT, index + 1, 0);
        let stream = streams.unwrap().remove(index);
        let mut jobs = [Job::generate(context.slot, stream, &mut runtime.cache)];
        runtime.complete(&mut jobs).unwrap();
        std::iter::from_fn(|| jobs[0].take_token()).collect()
    }

    fn submit(&mut self) {
        let mut request = Request {
            choices: [1, 1, 2, 3][self.random.below(4)],
            scope: self.random.below(5) as u64 / 4,
            adapter: self.adapter(),
            score_prompt: self.random.below(4) == 0,
            ..Request::new(self.prompt(), self.options())
        };
        let Input { tokens: prompt, spans } = self.gallery.input(&request.prompt);
        // Only chats have pictures, and their prompts are not scored.
        request.score_prompt &= spans.is_empty();
        let sent = Request { prompt, spans, ..request.clone() };
        let (submission, reply) = Submission::new(&self.model, LIMIT, sent).unwrap();
        self.core.submit(submission);
        self.calls.push(Call { request, reply, events: Vec::new() });
    }

    fn step(&mut self) {
        step(&mut self.core, &self.runtime);
        for mut call in std::mem::take(&mut self.calls) {
            call.events.extend(arrived(&mut call.reply));
            let ended = call.events.iter().filter(|event| matches!(event, Event::Finished { .. }));
            if ended.count() == call.request.choices {
                self.check(call, true);
            } else {
                self.calls.push(call);
            }
        }
    }

    fn cancel(&mut self) {
        if !self.calls.is_empty() {
            let call = self.calls.remove(self.random.below(self.calls.len()));
            self.check(call, false);
        }
    }

    fn check(&mut self, Call { request, events, .. }: Call, is_whole: bool) {
        let Request { prompt, options, choices, score_prompt, adapter, .. } = request;
        let adapter = adapter.as_deref();
        let Some(first) = events.first() else { return };
        let Event::Prompt { scores, .. } = first else { panic!("{first:?} came first") };
        let scored = if score_prompt { &prompt[1..] } else { &[] };
        assert!(
            *scores
                == self
                    .fresh(&prompt[..score_prompt.into()], adapter)
                    .score_tokens(scored)
                    .unwrap(),
            "{DIFFERS}"
        );
        for index in 0..choices {
            let own = events.iter().filter_map(|event| match event {
                Event::Token { choice, token } if *choice == index => Some(token.clone()),
                _ => None,
            });
            let (own, alone): (Vec<_>, _) =
                (own.collect(), self.fresh_choice(&self.fresh(&prompt, adapter), &options, index));
            assert!(if is_whole { own == alone } else { alone.starts_with(&own) }, "{DIFFERS}");
            self.history.push([&prompt[..], &ids(&own)].concat());
        }
    }

    fn preempt(&mut self) {
        let resident: Vec<_> = self.runtime().cache.resident().collect();
        if !resident.is_empty() {
            let slot = resident[self.random.below(resident.len())];
            self.runtime().cache.preempt(slot);
        }
    }

    /// Drops the disk cache, and mostly opens it again, as a restart would.
    fn reopen_disk(&mut self) {
        self.core.disk = None;
        let snapshot = self.model.info().snapshot_bytes as u64;
        let budget = [0, 60_000 + 2 * snapshot, 4 << 20][self.random.below(3)];
        let folder = self.folder.path().join("pages");
        let open = || DiskCache::open(&folder, budget, &self.model).unwrap();
        self.core.disk = (budget > 0).then(open);
    }

    fn set_adapter(&mut self, talk: usize) {
        self.talks[talk].adapter = self.adapter();
        let Talk { context, adapter, .. } = &mut self.talks[talk];
        context.set_adapter(adapter.as_deref()).unwrap();
    }

    fn append(&mut self, talk: usize) {
        let words = self.words(20);
        let Talk { context, tokens, .. } = &mut self.talks[talk];
        let fits = tokens.len() + words.len() <= LIMIT;
        assert_eq!(context.append(&words).is_ok(), fits);
        tokens.extend(words.iter().filter(|_| fits));
    }

    fn reset(&mut self, talk: usize) {
        let prompt = self.prompt();
        let Talk { context, tokens, .. } = &mut self.talks[talk];
        context.replace(&self.gallery.input(&prompt)).unwrap();
        *tokens = prompt;
    }

    fn rewind(&mut self, talk: usize) {
        let Talk { context, tokens, .. } = &mut self.talks[talk];
        let len = self.random.below(tokens.len() + 1);
        tokens.truncate(len);
        self.gallery.drop_cut_picture(tokens);
        assert!(tokens.len() == len || context.rewind(len).is_err());
        context.rewind(tokens.len()).unwrap();
    }

    fn fork_or_drop(&mut self, talk: usize) {
        if self.talks.len() > 1 + self.random.below(4) {
            self.talks.remove(talk);
        } else {
            let Talk { context, tokens, adapter } = &self.talks[talk];
            self.talks.push(Talk {
                context: context.fork().unwrap(),
                tokens: tokens.clone(),
                adapter: adapter.clone(),
            });
        }
    }

    fn process(&mut self) {
        Context::process_all(self.talks.iter_mut().map(|talk| &mut talk.context)).unwrap();
    }

    fn save(&mut self, talk: usize) {
        self.talks[talk].context.save(self.folder.path().join("state")).unwrap();
        self.saved = Some(self.talks[talk].tokens.clone());
    }

    fn load(&mut self, talk: usize) {
        if let Some(saved) = &self.saved {
            self.talks[talk].context.load(self.folder.path().join("state")).unwrap();
            self.talks[talk].tokens.clone_from(saved);
        }
    }

    fn sample(&mut self, talk: usize) {
        let alone = logits(&mut self.fresh_talk(talk));
        let Talk { context, tokens, .. } = &mut self.talks[talk];
        assert!(logits(context) == alone, "{DIFFERS}");
        if tokens.len() < LIMIT {
            let mut sampler = Sampler::new(&self.model, &seeded(0)).unwrap();
            let token =
                sampler.clone().sample(&alone, &context.tokens(), &mut Scratch::default()).unwrap();
            assert!(context.sample(&mut sampler).unwrap() == token, "{DIFFERS}");
            tokens.push(token);
        }
    }

    fn score(&mut self, talk: usize) {
        let words = self.words(20.min(LIMIT - self.talks[talk].tokens.len()));
        let alone = self.fresh_talk(talk).score_tokens(&words).unwrap();
        assert!(self.talks[talk].context.score_tokens(&words).unwrap() == alone, "{DIFFERS}");
    }

    /// The engine steps in between, and the iterator may be dropped early, even within the prompt.
    fn generate(&mut self, talk: usize) {
        let options = self.options();
        let alone = self.fresh_choice(&self.fresh_talk(talk), &options, 0);
        let Talk { context, tokens, .. } = &mut self.talks[talk];
        let mut generation = context.generate(&options).unwrap();
        generation.advance();
        for index in 0..self.random.below(30) {
            if self.random.below(4) == 0 {
                step(&mut self.core, &self.runtime);
            }
            let token = generation.next().map(Result::unwrap);
            assert!(token.as_ref() == alone.get(index), "{DIFFERS}");
            tokens.extend(token.map(|token| token.id()));
        }
        self.history.push(tokens.clone());
    }

    /// Every request ends, and then every page can be freed.
    fn end(mut self) {
        self.runtime().audited_steps = Some(STEPS_PER_OP);
        while !self.calls.is_empty() || !self.core.is_idle() {
            self.step();
        }
        self.talks.clear();
        let cache = &mut self.runtime().cache;
        while cache.evict() {}
        assert_eq!((cache.used(), cache.nodes()), (0, 0));
    }
}

fn step(core: &mut EngineCore, runtime: &Mutex<Runtime>) {
    core.step(&mut runtime.lock().unwrap());
}

fn simulate(models: &[Model], ops: usize, overreaches: bool) {
    simulate_worlds(models, 0.., [ops, OPS_PER_WORLD], overreaches);
}

fn simulate_worlds(
    models: &[Model],
    seeds: impl Iterator<Item = u64>,
    [ops, per_world]: [usize; 2],
    overreaches: bool,
) {
    let drafts = ["llama-yarn", "qwen3_5_moe", "gpt_oss"].map(load);
    for (seed, start) in seeds.zip((0..ops).step_by(per_world)) {
        println!("world {seed}");
        let round = seed as usize / 4;
        let model = &models[round % models.len()];
        // A model that sees has further tokens, so none of these can draft for it.
        let draft = if model.sight().is_ok() { model } else { &drafts[round / 2 % drafts.len()] };
        let mut world = World::new([model, draft], seed);
        world.runtime().cache.overreaches = overreaches;
        (start..ops).take(per_world).for_each(|_| world.operate());
        world.end();
    }
}

fn ops() -> usize {
    std::env::var("REPRISE_SIMULATION_OPS")
        .map_or(DEFAULT_OPS, |ops| ops.parse().expect("a number"))
}

#[test]
fn every_output_equals_a_fresh_run() {
    let eight_bits = Model::loader(fixture("llama")).kv(KvType::Q8_0).threads(1).load().unwrap();
    simulate(&[load("llama-linear/model.gguf"), eight_bits], ops(), false);
}

#[test]
fn so_it_does_with_windows() {
    simulate(&["gpt_oss", "gemma4", "mistral"].map(load), ops(), false);
}

#[test]
fn so_it_does_with_recurrent_state() {
    simulate(&["qwen3_5", "qwen3_5_moe/model.gguf"].map(load), ops(), false);
}

#[test]
fn so_it_does_with_convolutions_mamba_and_latent_attention() {
    simulate(
        &["lfm3", "nemotron_h_moe", "deepseek_v3", "lfm2/model.gguf", "granite_hybrid"].map(load),
        ops(),
        false,
    );
}

#[test]
fn so_it_does_with_streams_an_indexer_and_ngrams() {
    simulate(&["qwen4_exp", "qwen4_exp/model.gguf"].map(load), ops() / 2, false);
}

/// Only every fourth world drafts from the context, and so with the head.
#[test]
fn so_it_does_with_draft_heads() {
    simulate_worlds(&HEADS.map(load), (0..).step_by(4), [ops() / 2, OPS_PER_WORLD], false);
}

#[test]
fn so_it_does_with_experts_from_disk() {
    simulate(
        &["gpt_oss", "nemotron_h_moe/model.gguf"].map(|name| streamed(fixture(name), 1)),
        ops() / 3,
        false,
    );
}

#[test]
fn so_it_does_with_adapters() {
    simulate(&["llama", "gemma4", "qwen3_5/model.gguf"].map(|name| adapted(name, 1)), ops(), false);
}

#[test]
fn so_it_does_with_pictures() {
    let names = ["qwen3_5", "gemma3/model.gguf", "qwen3_vl", "gemma4_both_ways", "mistral3"];
    simulate(&names.map(|name| load(&format!("vision/{name}"))), ops(), false);
}

/// A software driver is slow, so it gets fewer and shorter worlds: first without a draft, which stops pipelining.
#[test]
fn so_it_does_on_a_gpu() {
    let names = ["llama-linear/model.gguf", "gpt_oss", "qwen3_5", "nemotron_h_moe", "qwen4_exp"];
    let others =
        [adapted_on(crate::Device::Gpu(0), "llama", 1), on_gpu("vision/qwen3_5"), on_gpu(HEADS[4])];
    let models = Vec::from_iter(names.map(on_gpu).into_iter().chain(others));
    simulate_worlds(
        &models,
        [1, 4, 9, 13].into_iter().chain(14..),
        [ops() / 16, OPS_PER_WORLD / 2],
        false,
    );
}

#[test]
#[should_panic = "differs from a fresh run"]
fn an_off_by_one_in_the_prefix_clamp_is_caught() {
    simulate(&[load("llama-linear/model.gguf")], OPS_PER_WORLD, true);
}
