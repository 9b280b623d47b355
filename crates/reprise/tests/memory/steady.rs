//! A steady step allocates nothing, on any thread. Each check crosses several pages.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use reprise::{
    Dry, GenerateOptions, Guidance, Mirostat, Model, Request, Sampler, Sampling, Speculation, Xtc,
};

use crate::allocator;
use crate::support::*;

const WARM_UP: usize = 8;
const STEPS: usize = 100;

fn model(name: &str) -> Model {
    let model = Model::loader(fixture(name)).threads(3).load().unwrap();
    // A thread allocates as it starts, and the pool does not wait for its workers to do so.
    std::thread::sleep(Duration::from_millis(200));
    model
}

fn every_stage() -> Sampling {
    with(seeded(1), |s| {
        (s.logit_bias, s.penalty_window) = (vec![(5, 1.0), (6, f32::NEG_INFINITY)], Some(64));
        (s.repetition_penalty, s.frequency_penalty, s.presence_penalty) = (1.1, 0.1, 0.1);
        (s.top_n_sigma, s.top_k, s.typical_p, s.top_p, s.min_p) = (3.0, 60, 0.95, 0.95, 0.01);
        (s.dry, s.xtc) = (Some(Dry::default()), Some(Xtc::default()));
        (s.temperature, s.mirostat) = (0.9, Some(Mirostat::default()));
        s.stages.push(Arc::new(|logits: &mut [f32], _: &[u32]| logits[7] += 0.5));
    })
}

fn every_option(count: usize, sampling: Sampling, is_guided: bool) -> GenerateOptions {
    with(exactly(count, sampling), |options| {
        (options.stop, options.logprobs) = (vec!["e never".into(), " the end".into()], Some(20));
        options.guidance = is_guided.then(|| Guidance::new(tokens(99, 9), 1.5));
    })
}

#[track_caller]
fn assert_steady(mut step: impl FnMut()) {
    let start = allocator::calls();
    (0..WARM_UP).for_each(|_| step());
    let warm = allocator::calls();
    (0..STEPS).for_each(|_| step());
    assert_eq!(allocator::calls() - warm, 0);
    assert!(warm > start, "the counter does not count");
}

pub fn sampling_allocates_nothing() {
    let hybrids = ["qwen3_5_moe", "nemotron_h_moe", "lfm3", "deepseek_v3"];
    for model in ["llama", "llama-linear/model.gguf", "gemma4", "gpt_oss"]
        .into_iter()
        .chain(hybrids)
        .map(model)
    {
        let mut sampler = Sampler::new(&model, &every_stage()).unwrap();
        let mut context = context_with(&model, &Default::default(), &tokens(0, 60));
        assert_steady(|| _ = context.sample(&mut sampler).unwrap());
    }
}

pub fn generating_allocates_nothing() {
    let [model, draft, hybrid] = ["llama-linear", "llama-linear/model.gguf", "qwen3_5"].map(model);
    let [with_mtp, with_assistant] = ["heads/glm4_moe", "heads/gemma4"].map(self::model);
    // The shared random numbers then decide, so even an untrained head is often right.
    let noisy = with(seeded(0), |s| s.temperature = 3.0);
    // Drafts from the context are right five times in six.
    let script: Vec<_> = (10..200).flat_map(|new| [8, 9, 10, 11, 12, new]).collect();
    let repeating = with(every_stage(), |s| s.stages.extend(scripted(60, &script).stages));
    // With fewer right drafts, the hybrid stays short of its next snapshot.
    let script: Vec<_> =
        (20..200).step_by(3).flat_map(|new| [8, 9, 10, 11, new, new + 1, new + 2]).collect();
    let halting = with(every_stage(), |s| s.stages.extend(scripted(60, &script).stages));
    for (model, speculation, sampling, is_guided) in [
        (&model, Speculation::Off, every_stage(), true),
        (&model, Speculation::Context, repeating, false),
        (&model, Speculation::Draft(draft), every_stage(), false),
        (&hybrid, Speculation::Context, halting, false),
        (&with_mtp, Speculation::Context, noisy.clone(), false),
        (&with_assistant, Speculation::Context, noisy, false),
    ] {
        let mut context = context_with(model, &speculating(speculation), &tokens(0, 60));
        let mut generation = context.generate(&every_option(1000, sampling, is_guided)).unwrap();
        let mut tokens = 0;
        assert_steady(|| {
            let computed = generation.usage().computed;
            while generation.usage().computed == computed {
                generation.next().unwrap().unwrap();
                tokens += 1;
            }
        });
        assert_eq!(tokens > WARM_UP + STEPS + 20, !is_guided, "{tokens} tokens");
    }
}

pub fn an_engine_with_eight_sequences_allocates_nothing() {
    // A reply's queue has room for all of these, so no reader needs to keep up.
    const TOKENS: usize = WARM_UP + STEPS + 10;
    let (with_adapters, plain) = (adapted("llama", 3), model("llama"));
    for (model, is_guided, must_evict) in [
        (&plain, false, false),
        (&plain, false, true),
        (&plain, true, true),
        (&with_adapters, false, true),
    ] {
        let options = with(pool(model, 1600), |options| options.speculation = Speculation::Context);
        let engine = engine(model, options);
        if must_evict {
            (0..16).for_each(|seed| _ = ask(&engine, &tokens(seed, 100), &exactly(1, seeded(1))));
            assert_eq!(engine.stats().cache_bytes, engine.stats().cache_size);
        }

        // The first request's stage holds the engine until all are submitted, and reads the counter.
        let gate = Arc::new(Mutex::new(Vec::with_capacity(TOKENS)));
        let (readings, closed) = (Arc::clone(&gate), gate.lock().unwrap());
        let mut noting = every_stage();
        noting.stages.push(Arc::new(move |_: &mut [f32], _: &[u32]| {
            readings.lock().unwrap().push(allocator::calls());
        }));
        let submit = |seed: u64| {
            let sampling = if seed == 0 { noting.clone() } else { every_stage() };
            let options = every_option(TOKENS, sampling, is_guided);
            let adapter = model.info().adapters.get(seed as usize % 3).cloned();
            let request = Request::new(tokens(20 + seed, 10), options);
            engine.submit(with(request, |request| request.adapter = adapter)).unwrap()
        };
        // A guided request is two sequences.
        let replies: Vec<_> = (0..if is_guided { 4 } else { 8 }).map(submit).collect();
        drop(closed);
        for reply in replies {
            assert_eq!(reply.map(Result::unwrap).count(), TOKENS + 2);
        }
        let readings = gate.lock().unwrap();
        assert_eq!(readings[WARM_UP + STEPS] - readings[WARM_UP], 0);
    }
}
