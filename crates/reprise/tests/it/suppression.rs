//! The tokens that a model's files suppress are never generated, and nothing else changes.
//!
//! The oracle is the same model without the list, and with a bias of minus infinity in its place.

use std::sync::Arc;

use reprise::{
    Device, GenerateOptions, Grammar, Guidance, Mirostat, Model, Sampler, Sampling, Speculation,
    Xtc,
};
use serde_json::{Value, json};

use crate::support::*;

fn folder_with(rules: Value) -> Folder {
    with(Folder::copy_of("llama"), |folder| {
        folder.set("generation_config.json", rules);
    })
}

fn load_with(rules: Value, device: Device) -> Model {
    Model::loader(folder_with(rules).path("")).device(device).threads(1).load().unwrap()
}

/// Two tokens in three, so that every answer would have some. They start in the middle of the device's mask.
fn most_tokens() -> Vec<u32> {
    (70..300).filter(|token| token % 3 != 0).collect()
}

fn banning(tokens: &[u32], sampling: Sampling) -> Sampling {
    with(sampling, |s| s.logit_bias.extend(tokens.iter().map(|&it| (it, f32::NEG_INFINITY))))
}

fn samplings() -> [Sampling; 6] {
    [
        Sampling::greedy(),
        seeded(1),
        with(seeded(2), |s| (s.top_k, s.top_p, s.min_p) = (5, 0.9, 0.05)),
        with(seeded(3), |s| s.mirostat = Some(Mirostat::default())),
        with(seeded(4), |s| (s.typical_p, s.xtc) = (0.8, Some(Xtc::default()))),
        with(seeded(5), |s| (s.logit_bias, s.repetition_penalty) = (vec![(71, 100.0)], 1.2)),
    ]
}

/// Equal tokens have equal log-probabilities, so this shows too that those stay the model's own.
fn assert_samples_as_with_a_ban(device: Device, count: usize) {
    let (suppressed, prompt) = (most_tokens(), tokens(0, 9));
    let [plain, model] =
        [json!({}), json!({"suppress_tokens": suppressed})].map(|it| load_with(it, device));
    for sampling in samplings() {
        let answer =
            |model, sampling| generate(&mut fresh(model, &prompt), &exactly(count, sampling));
        let expected = answer(&plain, banning(&suppressed, sampling.clone()));
        assert_ne!(answer(&plain, sampling.clone()), expected, "the list changes nothing");
        assert_eq!(answer(&model, sampling.clone()), expected, "{sampling:?}");

        let (mut context, mut sampler) =
            (fresh(&model, &prompt), Sampler::new(&model, &sampling).unwrap());
        assert_eq!(context.sample(&mut sampler).unwrap(), expected[0].id());
    }
}

#[test]
fn every_sampler_leaves_them_out() {
    assert_samples_as_with_a_ban(Device::Cpu, 40);
}

#[test]
fn the_gpus_sampler_leaves_them_out() {
    assert_samples_as_with_a_ban(Device::Gpu(0), 8);
}

/// A stream that is dropped has one more step under way, which shows that it was pipelined.
#[test]
fn the_gpu_still_pipelines() {
    let rules = json!({"suppress_tokens": most_tokens(), "begin_suppress_tokens": [5]});
    let mut context = fresh(&load_with(rules, Device::Gpu(0)), &tokens(0, 9));
    assert_eq!(context.generate(&exactly(20, seeded(1))).unwrap().take(4).count(), 4);
    assert_eq!(context.usage().computed, 9 + 4);
}

#[test]
fn engines_drafts_and_guidance_leave_them_out() {
    let (suppressed, plain) = (most_tokens(), load("llama"));
    let model = load_with(json!({"suppress_tokens": suppressed}), Device::Cpu);
    // The prompt repeats itself, so drafts from it are full of suppressed tokens.
    let prompt = tokens(0, 8).repeat(4);
    let guidance = Guidance::new(tokens(1, 5), 1.5);
    for guidance in [None, Some(guidance)] {
        let options = |sampling| with(exactly(40, sampling), |o| o.guidance = guidance.clone());
        let expected =
            generate(&mut fresh(&plain, &prompt), &options(banning(&suppressed, seeded(1))));
        for speculation in [Speculation::Context, Speculation::Draft(plain.clone())] {
            let engine = engine(&model, speculating(speculation));
            assert_eq!(ask(&engine, &prompt, &options(seeded(1))).choices[0], expected);
        }
    }
}

#[test]
fn a_stage_of_ones_own_sees_the_ban_and_cannot_lift_it() {
    let model = load_with(json!({"suppress_tokens": [7, 9999]}), Device::Cpu);
    assert_eq!(model.tokenizer().suppressed_tokens(), [7]);
    let stage = |logits: &mut [f32], _: &[u32]| {
        assert_eq!(logits[7], f32::NEG_INFINITY);
        (logits[7], logits[8]) = (200.0, 100.0);
    };
    let sampling = with(Sampling::greedy(), |s| s.stages.push(Arc::new(stage)));
    assert_eq!(ids(&generate(&mut fresh(&model, &[3]), &exactly(2, sampling))), [8, 8]);
}

#[test]
fn some_are_suppressed_only_as_the_first_token() {
    for device in [Device::Cpu, Device::Gpu(0)] {
        let (plain, options) = (load_with(json!({}), device), exactly(6, Sampling::greedy()));
        let answer = |model, prompt: &[u32]| ids(&generate(&mut fresh(model, prompt), &options));
        let usual = answer(&plain, &[3])[0];
        let second_best = generate(&mut fresh(&plain, &[3]), &options)[0].alternatives()[1].token;
        let rest = answer(&plain, &[3, second_best]);
        let later = rest[..5].iter().filter(|&&token| token != second_best);
        let rules = json!({"begin_suppress_tokens": Vec::from_iter(later.chain([&usual]))});
        assert_eq!(answer(&load_with(rules, device), &[3]), [&[second_best], &rest[..5]].concat());
    }
}

#[test]
fn a_grammar_spells_its_text_without_them() {
    let (plain, sentence) = (load("llama"), "the cat and the other thing");
    let forced = |model: &Model, logprobs| {
        let options = with(GenerateOptions::new(Sampling::greedy()), |o| {
            (o.grammar, o.logprobs) = (Some(Grammar::regex(sentence)), logprobs);
        });
        fresh(model, &[3]).generate(&options).unwrap().collect::<reprise::Result<Vec<_>>>()
    };
    let usual = ids(&forced(&plain, None).unwrap());
    let is_word = |token: &&u32| plain.tokenizer().token_bytes(**token).len() > 1;
    let words = Vec::from_iter(usual[..usual.len() - 1].iter().filter(is_word).copied());
    assert!(!words.is_empty());
    let model = load_with(json!({"suppress_tokens": words}), Device::Cpu);
    for logprobs in [None, Some(0)] {
        let answer = forced(&model, logprobs).unwrap();
        assert_eq!(text(&answer), sentence);
        assert!(ids(&answer).iter().all(|token| !words.contains(token)));
    }

    let letters = (0..320).filter(|&token| plain.tokenizer().token_bytes(token).contains(&b'c'));
    let model = load_with(json!({"suppress_tokens": Vec::from_iter(letters)}), Device::Cpu);
    assert_refused(forced(&model, None), &["no token can be chosen", "suppress_tokens"]);
}

#[test]
fn logits_and_saved_state_do_not_depend_on_the_list() {
    let (folder, prompt) = (folder_with(json!({"suppress_tokens": most_tokens()})), tokens(0, 40));
    let (mut saved, mut loaded) =
        (fresh(&load("llama"), &prompt), fresh(&folder.load().unwrap(), &[]));
    saved.process().unwrap();
    saved.save(folder.path("state")).unwrap();
    loaded.load(folder.path("state")).unwrap();
    for context in [&mut saved, &mut loaded] {
        context.append(&[71]).unwrap();
    }
    assert!(logits(&mut saved) == logits(&mut loaded));
    assert_eq!(loaded.usage().computed, 1);
}

#[test]
fn a_quantised_file_keeps_the_lists() {
    let folder = folder_with(json!({"suppress_tokens": most_tokens()}));
    let mut source = folder.path("").into_os_string();
    source.push(":Q8_0");
    Model::loader(source).threads(1).save(folder.path("out.gguf")).unwrap();
    let model = try_load(folder.path("out.gguf")).unwrap();
    let answer = ids(&generate(&mut fresh(&model, &[3]), &exactly(40, seeded(1))));
    assert!(answer.iter().all(|token| !most_tokens().contains(token)), "{answer:?}");
}
