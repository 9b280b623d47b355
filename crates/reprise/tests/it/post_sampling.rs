//! Log-probabilities after the grammar and the sampling stages.

use reprise::{GenerateOptions, Grammar, Model, Sampling, Token};

use crate::support::*;

fn first_token(model: &Model, sampling: Sampling, pattern: &str) -> Token {
    let options = with(GenerateOptions::new(sampling).max_tokens(1), |options| {
        (options.logprobs, options.post_sampling_probs) = (Some(20), true);
        options.grammar = Some(Grammar::regex(pattern));
    });
    let token = generate(&mut fresh(model, &tokens(0, 20)), &options).remove(0);
    let plain = with(options, |options| options.post_sampling_probs = false);
    assert_eq!(token.id(), generate(&mut fresh(model, &tokens(0, 20)), &plain)[0].id());
    token
}

#[test]
fn they_are_the_softmax_over_what_can_be_drawn() {
    for model in [load("llama"), on_gpu("llama")] {
        let logits = logits(&mut fresh(&model, &tokens(0, 20)));
        let mut labels =
            ["A", "B", "C", "D"].map(|it| model.tokenizer().encode_fragment(it).unwrap()[0]);
        labels.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
        for (temperature, top_k, kept) in [(1.0, 0, 4), (0.5, 0, 4), (2.0, 2, 2), (0.0, 2, 4)] {
            let sampling = with(seeded(3), |it| (it.temperature, it.top_k) = (temperature, top_k));
            let token = first_token(&model, sampling, "[A-D]");
            let heated =
                |&id: &u32| logits[id as usize] / if temperature > 0.0 { temperature } else { 1.0 };
            let expected = log_softmax(&Vec::from_iter(labels[..kept].iter().map(heated)));
            assert_eq!(
                Vec::from_iter(token.alternatives().iter().map(|it| it.token)),
                labels[..kept]
            );
            for (found, expected) in token.alternatives().iter().zip(expected) {
                assert!(
                    (f64::from(found.logprob) - expected).abs() < 1e-5,
                    "{found:?}, not {expected}"
                );
            }
            assert!(
                token
                    .alternatives()
                    .iter()
                    .any(|it| (it.token, Some(it.logprob)) == (token.id(), token.logprob()))
            );
        }
        let forced = first_token(&model, seeded(3), "A");
        assert_eq!((forced.logprob(), forced.alternatives().len()), (Some(0.0), 1));
    }
}

#[test]
fn they_need_logprobs() {
    let options = with(GenerateOptions::default(), |options| options.post_sampling_probs = true);
    assert_refused(
        fresh(&load("llama"), &[5]).generate(&options).map(drop),
        &["post_sampling_probs", "logprobs"],
    );
}
