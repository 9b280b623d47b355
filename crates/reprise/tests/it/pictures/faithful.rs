//! Against transformers, and against the engine itself under other settings.

use reprise::ContextOptions;

use super::*;

/// The prompt's tokens, some more after it, and the logits after the prompt and after each of those.
fn reference(name: &str) -> (Vec<u32>, Vec<u32>, Vec<f32>) {
    let bytes = file(&format!("{name}/expected.safetensors"));
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let words = |name| -> Vec<u32> {
        file.tensor(name)
            .unwrap()
            .data()
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    };
    (
        words("tokens"),
        words("continuation"),
        words("logits").into_iter().map(f32::from_bits).collect(),
    )
}

fn all_logits(model: &Model, options: &ContextOptions, continuation: &[u32]) -> Vec<f32> {
    let mut context = holding(context_with(model, options, &[]), &two_pictures());
    [logits(&mut context), context.feed(continuation).unwrap().into()].concat()
}

/// The largest difference from transformers' logits.
pub fn error(model: &Model, name: &str) -> f32 {
    let (tokens, continuation, expected) = reference(name);
    assert_eq!(model.encode_chat(&two_pictures()).unwrap(), tokens, "{name}");
    let found = all_logits(model, &pool(model, 2048), &continuation);
    assert!(found.len() == expected.len() && found.iter().all(|it| it.is_finite()));
    found
        .iter()
        .zip(expected)
        .fold(0.0, |most, (found, expected)| (found - expected).abs().max(most))
}

#[test]
fn every_family_gives_transformers_tokens_and_logits_in_both_formats() {
    let each = |name| {
        ["", "model.gguf"].map(|it| (name, it, error(&seeing(&format!("{name}/{it}")), name)))
    };
    let errors = SEEING.map(each).concat();
    assert!(errors.iter().all(|(_, _, error)| *error < 0.02), "{errors:?}");
}

#[test]
fn so_does_each_on_a_gpu_and_in_any_batch() {
    for name in SEEING {
        let model = on_gpu(&format!("vision/{name}/model.gguf"));
        let error = error(&model, name);
        assert!(error < 0.02, "{name} is off by {error}");
        if ["qwen3_vl", "gemma3"].contains(&name) {
            let [whole, cut] =
                [288, 7].map(|batch| with(pool(&model, 2048), |it| it.batch_size = Some(batch)));
            assert!(
                all_logits(&model, &whole, &[5, 6]) == all_logits(&model, &cut, &[5, 6]),
                "{name}"
            );
        }
    }
}

#[test]
fn the_numbers_are_the_same_for_any_batch_threads_and_instruction_set() {
    for name in ["idefics3", "qwen3_vl", "qwen3_5", "gemma3", "gemma4_both_ways", "mistral3"] {
        let run = |loader: Loader<'_>, batch| {
            let model = loader.load().unwrap();
            let options = with(pool(&model, 2048), |options| options.batch_size = Some(batch));
            all_logits(&model, &options, &[5, 6])
        };
        let usual = run(loader(name), 288);
        assert!(usual == run(loader(name).threads(3), 7), "{name}");
        // Gemma 4's thousands of patches take the scalar kernels too long.
        assert!(
            name.starts_with("gemma4") || usual == run(loader(name).isa("scalar"), 100),
            "{name}"
        );
    }
}

#[test]
fn text_gives_the_same_numbers_and_state_with_or_without_the_encoder() {
    for name in ["qwen3_5", "gemma3/model.gguf"] {
        let models = [seeing(name), loader(name).no_mmproj().load().unwrap()];
        assert!(
            models[0].info().vision_encoder.is_some() && models[1].info().vision_encoder.is_none()
        );
        let [with, without] = models.map(|model| {
            (
                logits(&mut fresh(&model, &tokens(0, 70))),
                engine(&model, pool(&model, 2048)).fingerprint(),
            )
        });
        assert!(with == without, "{name}");
    }
}

#[test]
fn the_real_smolvlm_reads_a_word_as_in_transformers() {
    let expected: Value = serde_json::from_slice(&file("smolvlm.json")).unwrap();
    let model =
        Model::loader("HuggingFaceTB/SmolVLM-256M-Instruct").image_tokens(64).load().unwrap();
    let mut request = question("word.png", "What is written in the picture?");
    request.options = exactly(12, reprise::Sampling::greedy());
    let mut context = holding(model.context().unwrap(), &request);
    assert_eq!(json!(context.tokens()), expected["tokens"]);
    let logprobs = log_softmax(&logits(&mut context));
    for best in expected["top"].as_array().unwrap() {
        let found = logprobs[best[0].as_u64().unwrap() as usize];
        assert!((found - best[1].as_f64().unwrap()).abs() < 0.05, "{found} for {best}");
    }
    let answer = text(&generate(&mut context, &request.options));
    assert!(answer.contains("HARBOUR") && answer == expected["answer"], "{answer}");
}
