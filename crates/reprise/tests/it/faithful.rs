//! The numbers are transformers'.

use std::fs;

use reprise::{Chat, Context, GenerateOptions, Message, Model, Request, Sampling};
use serde_json::{Value, from_value, json};

use crate::support::*;

/// The largest error, from rounding K and V to f16. The logits spread over about ±6.
const FLOAT: f64 = 0.008;
/// Activations are rounded to 8 bits as well.
const QUANTISED: f64 = 0.45;

#[test]
fn tiny_models_give_transformers_logits_in_both_formats() {
    check_llamas(load);
}

pub fn check_llamas(load: fn(&str) -> Model) {
    for (name, file, tolerance) in [
        ("llama", "", FLOAT),
        ("llama", "model.gguf", FLOAT),
        ("llama-yarn", "", FLOAT),
        ("llama-yarn", "model-00001-of-00003.gguf", FLOAT),
        ("llama-linear", "", FLOAT),
        ("llama-linear", "model.gguf", QUANTISED),
    ] {
        let (model, expected) = (load(&format!("{name}/{file}")), expected(name));
        assert_eq!(model.info().format, if file.is_empty() { "safetensors" } else { "GGUF" });
        let (mut context, mut errors) = (fresh(&model, &[]), Vec::new());
        for (position, row) in &expected.rows {
            context.append(&expected.tokens[context.usage().recorded..=*position]).unwrap();
            for (found, wanted) in logits(&mut context).iter().zip(row) {
                errors.push(f64::from(found - wanted).abs());
            }
        }
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        assert!(errors.iter().all(|&error| error < tolerance), "{name} {file}");
        assert!(mean < tolerance / 8.0, "{name} {file} is off by {mean} on average");
    }
}

#[test]
fn every_family_gives_transformers_logits_in_both_formats() {
    check_families(load, &FAMILIES, &["", "model.gguf"]);
}

pub fn check_families(load: fn(&str) -> Model, names: &[&str], files: &[&str]) {
    for (name, file) in names.iter().flat_map(|name| files.iter().map(move |f| (name, f))) {
        let verdict = judge(name, &load(&format!("{name}/{file}")));
        assert_eq!(verdict, Ok(()), "{name} {file}");
    }
}

/// Compares a model with what transformers gave for the fixture `name`. An error names the positions that are off.
fn judge(name: &str, model: &Model) -> Result<(), String> {
    // MXFP4 experts meet 8-bit inputs.
    let tolerance = if name == "gpt_oss" { 0.15 } else { 0.02 };
    let has_experts = reprise_formats::Checkpoint::open(&fixture(name))
        .unwrap()
        .config
        .layers
        .iter()
        .any(|layer| layer.experts.is_some());
    let (expected, mut context) = (expected(name), fresh(model, &[]));
    let mut wrong = Vec::new();
    for (position, row) in &expected.rows {
        context.append(&expected.tokens[context.usage().recorded..=*position]).unwrap();
        let found = logits(&mut context);
        assert_eq!(found.len(), row.len());
        if !found.iter().zip(row).all(|(a, b)| (a - b).abs() < tolerance) {
            wrong.push(*position);
        }
    }

    // Rounding can flip a near tie between experts, which spoils that one position. Each run of neighbouring
    // positions is judged apart, so that the many early ones cannot hide a fault in a long context.
    let positions: Vec<_> = expected.rows.iter().map(|(position, _)| *position).collect();
    let is_sound = |judged: &[usize], one_in: usize| {
        let allowed = if has_experts { judged.len() / one_in } else { 0 };
        wrong.iter().filter(|position| judged.contains(position)).count() <= allowed
    };
    let mut runs = positions.chunk_by(|a, b| a + 1 == *b);
    if is_sound(&positions, 10) && runs.all(|run| is_sound(run, 8)) {
        Ok(())
    } else {
        Err(format!("off by {tolerance} or more at {wrong:?}"))
    }
}

/// A window that transformers did not have leaves all but the last eight positions as they were.
#[test]
fn a_fault_that_shows_only_in_a_long_context_is_caught() {
    for name in ["mixtral", "qwen3_moe"] {
        let folder = Folder::copy_of(name);
        folder.set("config.json", json!({ "sliding_window": 400, "use_sliding_window": true }));
        let last = Vec::from_iter(592..600);
        let verdict = judge(name, &folder.load().unwrap());
        assert_eq!(verdict, Err(format!("off by 0.02 or more at {last:?}")), "{name}");
    }
}

#[test]
fn feeding_gives_the_logits_of_single_steps() {
    for name in ["llama", "gemma3", "qwen3_5"] {
        let (model, tokens) = (load(name), tokens(3, 90));
        let options = with(pool(&model, 608), |options| options.batch_size = Some(24));
        let (mut context, mut single) =
            (Context::new(&model, &options).unwrap(), fresh(&model, &[]));
        // The second round finds its tokens cached.
        for lead in [0, 20] {
            context.reset().unwrap();
            context.append(&tokens[..lead]).unwrap();
            assert!(context.feed(&[]).unwrap().is_empty() && context.feed(&[u32::MAX]).is_err());
            let rows = context.feed(&tokens[lead..]).unwrap().to_vec();
            assert_eq!(rows.len(), (90 - lead) * model.info().vocab_size);
            for (end, row) in (lead + 1..).zip(rows.chunks(model.info().vocab_size)) {
                single.reset().unwrap();
                single.append(&tokens[..end]).unwrap();
                assert_eq!(row, logits(&mut single), "{name} {end}");
            }
            assert_eq!(context.tokens(), tokens);
        }
    }
}

#[test]
fn scores_are_transformers_log_probabilities() {
    let (model, Expected { tokens, rows }) = (load("llama"), expected("llama"));
    let mut context = fresh(&model, &tokens[..1]);
    let scores = context.score_tokens(&tokens[1..]).unwrap();
    assert_eq!((scores.len(), context.tokens()), (tokens.len() - 1, tokens[..1].to_vec()));
    for (score, (position, row)) in rows.iter().filter_map(|row| Some((scores.get(row.0)?, row))) {
        let wanted = log_softmax(row);
        let best = wanted.iter().copied().fold(f64::MIN, f64::max);
        assert!((f64::from(score.logprob) - wanted[tokens[position + 1] as usize]).abs() < FLOAT);
        assert!((f64::from(score.best.logprob) - best).abs() < FLOAT);
        assert!(best - wanted[score.best.token as usize] < FLOAT);
    }
    let sum: f64 = scores[..40].iter().map(|score| f64::from(score.logprob)).sum();
    assert_eq!(context.score(&tokens[1..=40]).unwrap(), sum);

    let mut request = Request::new(tokens, GenerateOptions::default().max_tokens(0));
    request.score_prompt = true;
    assert_eq!(collect(engine(&model, pool(&model, 608)).submit(request).unwrap()).scores, scores);
}

#[test]
fn the_real_smollm2_gives_transformers_ids_and_answers() {
    let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let mut context = model.context().unwrap();
    let mut options = GenerateOptions::new(Sampling::greedy()).max_tokens(24);
    options.logprobs = Some(0);
    for line in fs::read_to_string(fixture("smollm2.jsonl")).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let messages: Vec<Message> = from_value(case["messages"].clone()).unwrap();
        let prompt = model.tokenizer().encode_chat(&Chat::new(messages)).unwrap();
        assert_eq!(Value::from(&*prompt), case["prompt"]);

        context.reset().unwrap();
        context.append(&prompt).unwrap();
        let answer = generate(&mut context, &options);
        assert_eq!(Value::from(ids(&answer)), case["tokens"]);
        assert_eq!(text(&answer), case["text"]);
        for (token, wanted) in answer.iter().zip(case["logprobs"].as_array().unwrap()) {
            let error = f64::from(token.logprob().unwrap()) - wanted.as_f64().unwrap();
            assert!(error.abs() < 0.01, "{token:?} instead of {wanted}");
        }
    }
}
