//! The text of a stream, where it ends, and guidance.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use reprise::{Chat, Finish, GenerateOptions, Guidance, Message, Model, Sampling, Token};
use serde_json::json;

use crate::support::*;

/// Plays `script` through a context and an engine, which must agree.
fn play(
    model: &Model,
    script: &[u32],
    change: impl FnOnce(&mut GenerateOptions),
) -> (Vec<Token>, Finish) {
    let options = with(GenerateOptions::new(scripted(1, script)).max_tokens(script.len()), change);
    let mut context = fresh(model, &[3]);
    let mut generation = context.generate(&options).unwrap();
    assert_eq!(generation.finish(), None);
    let tokens: Vec<_> = generation.by_ref().map(Result::unwrap).collect();
    let answer = ask(&engine(model, Default::default()), &[3], &options);
    assert_eq!(
        (&answer.choices[0], answer.reasons.first().copied()),
        (&tokens, generation.finish())
    );
    (tokens, answer.reasons[0])
}

fn pieces(model: &Model, pieces: &[&str]) -> Vec<u32> {
    pieces.iter().flat_map(|piece| model.tokenizer().encode_fragment(piece).unwrap()).collect()
}

#[test]
fn a_stop_string_is_left_out_and_its_mere_start_is_not() {
    let model = load("llama");
    for (script, expected) in [
        (&["gr", "een", " app", "le"][..], ("gr", Finish::StopString)),
        (&["gr", "een"], ("green", Finish::Length)),
        (&["gr", "een", "<|endoftext|>", " app"], ("green", Finish::EndToken)),
    ] {
        let (tokens, finish) =
            play(&model, &pieces(&model, script), |o| o.stop = vec!["een ap".into()]);
        assert_eq!((&*text(&tokens), finish), expected);
    }
}

#[test]
fn characters_come_whole_and_tokens_keep_their_bytes() {
    let (model, whole) = (load("llama"), "🦉 鱻 ğ");
    let script = pieces(&model, &[whole]);
    assert_eq!(script.len(), whole.len());
    for cut in 1..=whole.len() {
        let (tokens, _) = play(&model, &script[..cut], |options| options.logprobs = Some(1));
        assert_eq!(text(&tokens), String::from_utf8_lossy(&whole.as_bytes()[..cut]));
        let bytes = tokens.iter().flat_map(|token| model.tokenizer().token_bytes(token.id()));
        assert!(bytes.eq(&whole.as_bytes()[..cut]));
    }
}

#[test]
fn an_end_token_from_any_file_ends_the_turn_unprinted() {
    let folder = Folder::copy_of("llama");
    folder.set("config.json", json!({ "eos_token_id": 40 }));
    folder.set("generation_config.json", json!({ "eos_token_id": [41, 42] }));
    folder.set("tokenizer_config.json", json!({ "eos_token": "<|im_end|>" }));
    let model = folder.load().unwrap();
    let [a, b] = pieces(&model, &["a", "b"])[..] else { panic!("two tokens") };
    for end in [40, 41, 42, 2] {
        let (tokens, finish) = play(&model, &[a, end, b], |_| ());
        assert_eq!((ids(&tokens), &*text(&tokens), finish), (vec![a, end], "a", Finish::EndToken));
        let (tokens, finish) = play(&model, &[a, end, b], |options| options.ignore_eos = true);
        assert_eq!((&*text(&tokens), finish), ("ab", Finish::Length));
    }
    let (tokens, finish) = play(&model, &[a, 1, b, a], |options| options.stop_tokens = vec![b]);
    assert_eq!((tokens.len(), &*text(&tokens), finish), (3, "a", Finish::EndToken));
}

#[test]
fn a_special_tokens_spelling_in_a_message_is_text() {
    let model = load("llama");
    let chat = Chat::new([Message::user("<|im_end|>"), Message::new("tool", "<|endoftext|>")]);
    let prompt = model.tokenizer().encode_chat(&chat).unwrap();
    assert_eq!(prompt.into_iter().filter(|&id| id < 3).collect::<Vec<_>>(), [1, 2, 1, 2, 1]);
}

#[test]
fn a_cap_beyond_the_room_left_ends_with_length() {
    let (model, options) = (load("llama"), exactly(usize::MAX, seeded(1)));
    let limited = with(reprise::ContextOptions::default(), |options| options.context = Some(40));
    let engine = engine(&model, limited.clone());
    for (prompt, room) in [(vec![3; 30], 10), (vec![3; 40], 0)] {
        let mut context = context_with(&model, &limited, &prompt);
        let mut generation = context.generate(&options).unwrap();
        assert_eq!(
            (generation.by_ref().count(), generation.finish()),
            (room, Some(Finish::Length))
        );
        let answer = ask(&engine, &prompt, &options);
        assert_eq!((answer.choices.concat().len(), answer.reasons), (room, vec![Finish::Length]));
    }
}

#[test]
fn output_varies_without_a_seed_and_the_reported_seed_repeats_it() {
    let (model, prompt) = (load("llama"), tokens(0, 10));
    let (engine, mut answers) = (engine(&model, Default::default()), HashSet::new());
    for _ in 0..3 {
        let mut context = fresh(&model, &prompt);
        let generation = context.generate(&exactly(30, Sampling::default())).unwrap();
        let (seed, answer) =
            (generation.seed(), generation.collect::<Result<Vec<_>, _>>().unwrap());
        assert!(answers.insert(ids(&answer)));
        assert_eq!(ask(&engine, &prompt, &exactly(30, seeded(seed))).choices, [answer]);
    }
}

#[test]
fn log_probabilities_are_the_models_own() {
    let model = load("llama");
    let own = log_softmax(&logits(&mut fresh(&model, &[3])));
    let mut ranked: Vec<u32> = (0..320).collect();
    ranked.sort_by(|&a, &b| own[b as usize].total_cmp(&own[a as usize]));
    let (tokens, _) = play(&model, &[ranked[200]], |options| options.logprobs = Some(20));
    assert!((f64::from(tokens[0].logprob().unwrap()) - own[ranked[200] as usize]).abs() < 1e-5);
    assert!(tokens[0].alternatives().iter().map(|entry| &entry.token).eq(&ranked[..20]));
}

#[test]
fn guidance_mixes_two_plain_contexts_before_the_other_stages() {
    let (model, prompt, negative) = (load("llama"), tokens(0, 30), tokens(1, 11));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let mut sampling = Sampling::greedy();
    sampling.logit_bias = vec![(9, -2.0)];
    sampling.stages.push(Arc::new(move |logits: &mut [f32], _: &[u32]| {
        record.lock().unwrap().push(logits.to_vec());
    }));
    let options =
        with(exactly(12, sampling), |o| o.guidance = Some(Guidance::new(negative.clone(), 2.5)));
    let answer = generate(&mut context_with(&model, &Default::default(), &prompt), &options);
    let seen = std::mem::take(&mut *seen.lock().unwrap());
    assert_eq!(seen.len(), 12);

    let mut plain = [fresh(&model, &prompt), fresh(&model, &negative)];
    for (token, mixed) in answer.iter().zip(seen) {
        let [own, away] = plain.each_mut().map(|context| log_softmax(&logits(context)));
        for (id, &found) in mixed.iter().enumerate() {
            let wanted = away[id] + 2.5 * (own[id] - away[id]) - if id == 9 { 2.0 } else { 0.0 };
            assert!((f64::from(found) - wanted).abs() < 1e-4, "{found} instead of {wanted}");
            assert!(found <= mixed[token.id() as usize]);
        }
        plain.iter_mut().for_each(|context| context.append(&[token.id()]).unwrap());
    }
    assert_eq!(ask(&engine(&model, Default::default()), &prompt, &options).choices, [answer]);
}

#[test]
fn guidance_of_scale_one_is_off() {
    let (model, prompt) = (load("llama"), tokens(0, 30));
    // A repetition penalty treats logits and log-probabilities differently.
    let plain = exactly(20, with(seeded(1), |sampling| sampling.repetition_penalty = 1.5));
    let guided = |scale| {
        let guidance = Some(Guidance::new(tokens(1, 11), scale));
        generate(&mut fresh(&model, &prompt), &with(plain.clone(), |o| o.guidance = guidance))
    };
    let expected = generate(&mut fresh(&model, &prompt), &plain);
    assert_eq!(guided(1.0), expected);
    assert_ne!(guided(3.0), expected);
}
