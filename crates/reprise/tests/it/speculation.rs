//! Drafts save steps, and change nothing else.

use reprise::{
    Context, Dry, GenerateOptions, Mirostat, Model, Request, Sampling, Speculation, Token,
};

use crate::support::*;

struct Run {
    tokens: Vec<Token>,
    steps: usize,
    /// Rows beyond those that a run without drafts computes.
    wasted: usize,
}

fn run(model: &Model, speculation: Speculation, prompt: &[u32], options: &GenerateOptions) -> Run {
    run_on(&mut context_with(model, &speculating(speculation), prompt), options)
}

fn run_on(context: &mut Context, options: &GenerateOptions) -> Run {
    let prompt = &context.tokens()[..];
    let mut generation = context.generate(options).unwrap();
    let (mut tokens, mut steps, mut computed) = (Vec::new(), 0, 0);
    while let Some(token) = generation.next() {
        tokens.push(token.unwrap());
        let before = std::mem::replace(&mut computed, generation.usage().computed as usize);
        steps += usize::from(computed > before);
    }
    drop(generation);
    assert_eq!(context.tokens(), [prompt, &ids(&tokens)].concat());
    Run { wasted: computed - (prompt.len() + tokens.len() - 1), steps, tokens }
}

/// Three favoured tokens make the text repeat itself, but not always.
fn samplings() -> [Sampling; 3] {
    let biased = with(seeded(5), |s| s.logit_bias = vec![(7, 20.0), (8, 16.0), (9, 16.0)]);
    let penalised = with(biased.clone(), |s| {
        (s.temperature, s.repetition_penalty, s.frequency_penalty) = (0.8, 1.05, 0.02);
        s.dry = Some(with(Dry::default(), |dry| (dry.multiplier, dry.base) = (0.05, 1.05)));
    });
    let strict = with(Mirostat::default(), |mirostat| (mirostat.tau, mirostat.eta) = (0.05, 0.5));
    let mirostat = with(penalised.clone(), |s| s.mirostat = Some(strict));
    [with(biased, |s| s.temperature = 0.0), penalised, mirostat]
}

#[test]
fn accepted_drafts_save_steps_and_leave_the_output_alone() {
    let (model, prompt) = (load("llama-linear"), tokens(0, 30));
    let draft = Speculation::Draft(load("llama-linear/model.gguf"));
    let mut outputs = std::collections::HashSet::new();
    for sampling in samplings() {
        let options = exactly(200, sampling);
        let plain = run(&model, Speculation::Off, &prompt, &options);
        assert_eq!((plain.steps, plain.wasted), (200, 0));
        assert!(outputs.insert(ids(&plain.tokens)), "these settings change nothing");
        for (speculation, most) in [(Speculation::Context, 100), (draft.clone(), 50)] {
            let drafted = run(&model, speculation.clone(), &prompt, &options);
            assert_eq!(drafted.tokens, plain.tokens);
            assert!(drafted.steps < most, "{speculation:?} took {} steps", drafted.steps);
        }
        let engine = engine(&model, speculating(draft.clone()));
        assert_eq!(ask(&engine, &prompt, &options).choices, [plain.tokens]);
    }
}

#[test]
fn a_draft_that_is_sometimes_wrong_leaves_the_output_alone() {
    let (model, prompt) = (load("llama-linear"), tokens(0, 30));
    let draft = Speculation::Draft(load("llama-linear/model.gguf"));
    let mirostat =
        with(seeded(5), |s| (s.mirostat, s.presence_penalty) = (Some(Mirostat::default()), 0.5));
    for options in [Sampling::greedy(), mirostat].map(|sampling| exactly(300, sampling)) {
        let drafted = run(&model, draft.clone(), &prompt, &options);
        assert_eq!(drafted.tokens, run(&model, Speculation::Off, &prompt, &options).tokens);
        assert!(drafted.steps < 100 && drafted.wasted > 0, "{} steps", drafted.steps);
    }
}

#[test]
fn failing_drafts_back_off() {
    let model = load("llama");
    // The same four tokens come again and again, and never with the same one after them.
    let script: Vec<_> = (10..110).flat_map(|new| [3, 4, 5, 6, new]).collect();
    let tempting = exactly(500, scripted(1, &script));
    let drafted = run(&model, Speculation::Context, &[3], &tempting);
    assert_eq!(drafted.tokens, run(&model, Speculation::Off, &[3], &tempting).tokens);
    assert!((1..25).contains(&drafted.wasted), "{} rejected drafts", drafted.wasted);

    let (prompt, options) = (tokens(0, 30), exactly(500, with(seeded(1), |s| s.top_k = 5)));
    let plain = run(&model, Speculation::Off, &prompt, &options);
    for (speculation, most) in
        [(Speculation::Context, 20), (Speculation::Draft(load("llama-yarn")), 35)]
    {
        let drafted = run(&model, speculation.clone(), &prompt, &options);
        assert_eq!(drafted.tokens, plain.tokens);
        assert!(drafted.wasted < most, "{speculation:?} made {} rejected drafts", drafted.wasted);
    }
}

#[test]
fn a_stream_that_ends_or_is_dropped_among_drafts_keeps_only_its_own_tokens() {
    let (model, prompt) = (load("llama"), tokens(0, 12).repeat(3));
    let options = exactly(100, scripted(36, &tokens(0, 12).repeat(9)));
    for len in 1..12 {
        let stopping = with(options.clone(), |options| options.stop_tokens = vec![prompt[len - 1]]);
        for (options, taken) in [(&options, len), (&stopping, 100)] {
            let mut context = context_with(&model, &speculating(Speculation::Context), &prompt);
            assert_eq!(context.generate(options).unwrap().take(taken).count(), len);
            let whole = [&prompt, &prompt[..len]].concat();
            assert_eq!(context.tokens(), whole);
            assert!(logits(&mut context) == logits(&mut fresh(&model, &whole)));
        }
    }
}

#[test]
fn an_answer_to_another_prompt_is_drafted() {
    let answer = tokens(9, 200);
    let mut context = context_with(&load("llama"), &speculating(Speculation::Context), &[]);
    let steps = [tokens(1, 30), tokens(2, 45)].map(|prompt| {
        context.reset().unwrap();
        context.append(&prompt).unwrap();
        let run = run_on(&mut context, &exactly(200, scripted(prompt.len(), &answer)));
        assert_eq!(ids(&run.tokens), answer);
        run.steps
    });
    assert!(steps[0] > 190 && steps[1] < 50, "{steps:?}");
}

#[test]
fn no_draft_comes_from_another_scope() {
    let (model, text) = (load("llama"), Vec::from_iter(100..200));
    let engine = engine(&model, speculating(Speculation::Context));
    let computed = |prompt: u32, answer: &[u32], scope| {
        let before = engine.stats();
        let request = Request::new(vec![prompt], exactly(answer.len(), scripted(1, answer)));
        collect(engine.submit(with(request, |request| request.scope = scope)).unwrap());
        // The figures follow the answer.
        while engine.stats().generated_tokens < before.generated_tokens + 100
            || engine.stats().running > 0
        {
            std::thread::yield_now();
        }
        engine.stats().computed_tokens - before.computed_tokens
    };
    // It leaves the first answer halfway, so drafts from that one show as wasted rows.
    let other = Vec::from_iter((100..150).chain(250..300));
    assert_eq!(computed(5, &text, 1), 100);
    assert_eq!(computed(6, &other, 2), 100);
    assert!(computed(7, &other, 1) > 100);
}
