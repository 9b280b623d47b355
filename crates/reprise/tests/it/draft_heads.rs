//! A model's draft head is found and used, and changes nothing but the number of steps.

use std::fs;

use reprise::{Model, Request, Sampling, Speculation, Token};

use crate::support::*;

fn answer(model: &Model, speculation: Speculation, sampling: Sampling) -> Vec<Token> {
    generate(
        &mut context_with(model, &speculating(speculation), &tokens(3, 20)),
        &exactly(300, sampling),
    )
}

fn rejected(tokens: &[Token]) -> usize {
    let drafted: usize = tokens.iter().map(|token| usize::from(token.drafts().drafted)).sum();
    drafted - tokens.iter().filter(|token| token.drafts().is_accepted).count()
}

fn tokens_per_step(tokens: &[Token]) -> f64 {
    tokens.len() as f64 / tokens.iter().filter(|token| !token.drafts().is_accepted).count() as f64
}

fn without_head(name: &str) -> Model {
    Model::loader(fixture(name)).threads(1).no_draft_head().load().unwrap()
}

#[test]
fn a_trained_head_saves_steps_on_a_recurrent_model() {
    for name in ["heads/qwen3_5", "heads/qwen3_5/model.gguf"] {
        let model = load(name);
        let with_head = answer(&model, Speculation::Context, seeded(1));
        let looked_up = answer(&without_head(name), Speculation::Context, seeded(1));
        assert_eq!(with_head, answer(&model, Speculation::Off, seeded(1)));
        assert_eq!(with_head, looked_up);
        let rates = [&with_head, &looked_up].map(|tokens| tokens_per_step(tokens));
        assert!(rates[0] > 1.5 && rates[1] < 1.2, "{rates:?}");
    }
}

#[test]
fn each_of_an_engines_choices_is_drafted_for() {
    let model = load("heads/qwen3_5");
    let request =
        with(Request::new(tokens(3, 20), exactly(200, seeded(2))), |request| request.choices = 2);
    let [plain, found] = [Speculation::Off, Speculation::Context].map(|speculation| {
        collect(engine(&model, speculating(speculation)).submit(request.clone()).unwrap()).choices
    });
    assert_eq!(found, plain);
    assert!(found.iter().all(|choice| tokens_per_step(choice) > 1.5));
}

#[test]
fn a_head_goes_on_past_the_room_of_its_own_cache() {
    let folder = Folder::copy_of("heads/qwen3_5");
    let model = folder
        .set("config.json", serde_json::json!({ "max_position_embeddings": 4096 }))
        .load()
        .unwrap();
    let found = generate(
        &mut context_with(&model, &speculating(Speculation::Context), &tokens(3, 600)),
        &exactly(2200, seeded(1)),
    );
    let rates = Vec::from_iter(found.chunks(200).map(tokens_per_step));
    assert!(rates.iter().all(|&rate| rate > 1.5), "{rates:?}");
}

#[test]
fn a_head_that_misses_is_given_up() {
    for name in &HEADS[1..] {
        let model = load(name);
        // Untrained, it guesses only as well as the shared random numbers let it.
        let sampling = with(seeded(1), |sampling| sampling.top_k = 5);
        let found = answer(&model, Speculation::Context, sampling.clone());
        assert_eq!(found, answer(&model, Speculation::Off, sampling));
        assert!(
            (1..60).contains(&rejected(&found)),
            "{name} had {} drafts rejected",
            rejected(&found)
        );
    }
}

#[test]
fn a_head_is_no_part_of_saved_state() {
    let (folder, prompt) = (tempfile::tempdir().unwrap(), tokens(0, 40));
    let mut context = fresh(&without_head("heads/gemma4"), &prompt);
    let wanted = logits(&mut context);
    context.save(folder.path().join("state")).unwrap();
    let mut context = fresh(&load("heads/gemma4"), &[]);
    context.load(folder.path().join("state")).unwrap();
    assert!(logits(&mut context) == wanted && context.usage().computed == 0);
}

#[test]
fn a_head_is_found_in_the_model_or_beside_it() {
    for (name, head) in [
        ("heads/qwen3_5", "heads/qwen3_5"),
        ("heads/gemma4", "heads/gemma4-assistant"),
        ("heads/gemma4/model.gguf", "heads/gemma4/model-assistant.gguf"),
    ] {
        let (model, plain) = (load(name), without_head(name));
        let path = |path: &std::path::Path| path.canonicalize().unwrap();
        assert_eq!(model.info().draft_head.as_deref().map(path), Some(path(&fixture(head))));
        assert!(
            plain.info().draft_head.is_none()
                && plain.info().resident_bytes < model.info().resident_bytes
        );
    }
}

#[test]
fn a_head_that_does_not_fit_is_skipped_unless_it_was_named() {
    let folder = tempfile::tempdir().unwrap();
    let (model, head) = (folder.path().join("m-F16.gguf"), folder.path().join("mtp-m-F16.gguf"));
    fs::copy(fixture("qwen3_next/model.gguf"), &model).unwrap();
    for (bytes, words) in [
        (fs::read(fixture("heads/gemma4/model-assistant.gguf")).unwrap(), "draft head"),
        (
            fs::read(fixture("heads/qwen3_5/model.gguf")).unwrap()[..30_000].to_vec(),
            "mtp-m-F16.gguf",
        ),
        (Vec::new(), "mtp-m-F16.gguf"),
    ] {
        fs::write(&head, bytes).unwrap();
        assert!(try_load(&model).unwrap().info().draft_head.is_none());
        assert_refused(Model::loader(&model).draft_head(&head).load(), &[words]);
    }

    let bytes = without_head("heads/gemma4").info().resident_bytes;
    let cramped = || Model::loader(fixture("heads/gemma4")).memory_budget(bytes * 2);
    assert!(cramped().load().unwrap().info().draft_head.is_none());
    assert_refused(
        cramped().memory_budget(bytes).draft_head(fixture("heads/gemma4-assistant")).load(),
        &["the draft head takes", "allow more memory"],
    );
}

#[test]
fn a_head_drafts_on_a_gpu_too() {
    let model = on_gpu("heads/qwen3_5");
    let [drafted, plain] = [Speculation::Context, Speculation::Off].map(|speculation| {
        let mut context = context_with(&model, &speculating(speculation), &tokens(3, 20));
        generate(&mut context, &exactly(60, seeded(1)))
    });
    assert_eq!(drafted, plain);
    assert!(drafted.iter().any(|token| token.drafts().is_accepted));
}

#[test]
fn a_folder_with_one_gguf_model_has_the_head_beside_that() {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in
        [("g-Q8_0.gguf", "model.gguf"), ("mtp-g-F16.gguf", "model-assistant.gguf")]
    {
        fs::copy(fixture("heads/gemma4").join(source), folder.path().join(name)).unwrap();
    }
    assert!(try_load(folder.path()).unwrap().info().draft_head.is_some());
}

#[test]
fn a_head_is_quantised_with_its_model_unless_it_is_damaged() {
    let folder = Folder::copy_of("heads/qwen3_5");
    let has_head = || {
        Model::loader(format!("{}:Q8_0", folder.path("").display()))
            .save(folder.path("q.gguf"))
            .unwrap();
        try_load(folder.path("q.gguf")).unwrap().info().draft_head.is_some()
    };
    assert!(has_head());
    // The head's tensors come last, and this is a NaN in bf16.
    folder.edit_bytes("model.safetensors", |bytes| {
        bytes.iter_mut().rev().take(2).for_each(|byte| *byte = 0xff)
    });
    assert!(!has_head());
}
