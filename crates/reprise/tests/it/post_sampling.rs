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

/// It closes in on a top-p at which the token changes. The host's sampler would change it at another.
#[test]
fn they_change_no_token_on_a_gpu_where_rounding_decides() {
    let model = on_gpu("llama");
    let mut context = context_with(&model, &pool(&model, 64), &[5, 6, 7]);
    let mut token = |top_p, is_post_sampling| {
        let options = with(
            exactly(1, with(seeded(1), |it| (it.temperature, it.top_p) = (1.0, top_p))),
            |it| {
                (it.logprobs, it.post_sampling_probs) = (Some(1), is_post_sampling);
            },
        );
        context.rewind(3).unwrap();
        generate(&mut context, &options).remove(0)
    };
    let (mut bounds, best) = ([0.0_f32, 1.0], token(0.0, true));
    assert_eq!(best.logprob(), Some(0.0));
    assert_ne!(token(1.0, false).id(), best.id());
    while bounds[0].next_up() < bounds[1] {
        let top_p = bounds[0].midpoint(bounds[1]);
        let [plain, reported] = [false, true].map(|it| token(top_p, it).id());
        assert_eq!(plain, reported, "{top_p}");
        bounds[usize::from(plain != best.id())] = top_p;
    }
}
