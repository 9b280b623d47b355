//! Each field reaches the setting that it names.

use reprise::{Dry, GenerateOptions, Guidance, Mirostat, Sampling, Xtc};
use serde_json::{Value, json};

use crate::support::{Running, merged, texts};

const PROMPT: &str = "the the the and it and it";

/// What the library generates with these options.
fn direct(server: &Running, options: &GenerateOptions) -> String {
    let model = server.engine.model();
    let mut context = model.context().unwrap();
    context.append(&model.tokenizer().encode(PROMPT).unwrap()).unwrap();
    context.generate(options).unwrap().map(|token| token.unwrap().text().to_owned()).collect()
}

fn with<T: Default>(edit: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    edit(&mut value);
    value
}

fn options(mut sampling: Sampling) -> GenerateOptions {
    sampling.seed = Some(9);
    let mut options = GenerateOptions::new(sampling).max_tokens(100);
    options.ignore_eos = true;
    options
}

fn ask(server: &Running, more: &Value) -> String {
    let base = json!({ "prompt": PROMPT, "seed": 9, "max_tokens": 100, "ignore_eos": true });
    texts(&server.complete(&merged(&base, more))).remove(0)
}

#[test]
fn fields_give_what_the_library_gives() {
    let server = Running::new();
    let dry = with::<Dry>(|dry| {
        (dry.multiplier, dry.base, dry.allowed_length, dry.breakers) = (5.0, 2.0, 1, vec![])
    });
    let dry_fields = json!({
        "temperature": 0, "dry_multiplier": 5, "dry_base": 2, "dry_allowed_length": 1,
        "dry_sequence_breakers": [],
    });
    let xtc = with::<Xtc>(|xtc| (xtc.probability, xtc.threshold) = (0.9, 0.03));
    let mirostat = with::<Mirostat>(|mirostat| (mirostat.tau, mirostat.eta) = (3.0, 0.4));
    let bias = vec![(50, 8.0), (51, f32::NEG_INFINITY)];
    let cases: [(Value, Sampling); _] = [
        (json!({}), Sampling::default()),
        (json!({ "temperature": 0 }), Sampling::greedy()),
        (json!({ "top_k": 3 }), with(|s: &mut Sampling| s.top_k = 3)),
        (json!({ "top_p": 0.5 }), with(|s: &mut Sampling| s.top_p = 0.5)),
        (json!({ "min_p": 0.5 }), with(|s: &mut Sampling| s.min_p = 0.5)),
        (json!({ "typical_p": 0.5 }), with(|s: &mut Sampling| s.typical_p = 0.5)),
        (json!({ "top_n_sigma": 0.7 }), with(|s: &mut Sampling| s.top_n_sigma = 0.7)),
        (json!({ "frequency_penalty": -1 }), with(|s: &mut Sampling| s.frequency_penalty = -1.0)),
        (json!({ "presence_penalty": -1 }), with(|s: &mut Sampling| s.presence_penalty = -1.0)),
        (json!({ "repetition_penalty": 3 }), with(|s: &mut Sampling| s.repetition_penalty = 3.0)),
        (
            json!({ "repeat_penalty": 3, "repeat_last_n": 4 }),
            with(|s: &mut Sampling| (s.repetition_penalty, s.penalty_window) = (3.0, Some(4))),
        ),
        (
            dry_fields.clone(),
            with(|s: &mut Sampling| (s.temperature, s.dry) = (0.0, Some(dry.clone()))),
        ),
        (
            json!({ "xtc_probability": 0.9, "xtc_threshold": 0.03 }),
            with(|s: &mut Sampling| s.xtc = Some(xtc)),
        ),
        (
            json!({ "mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.4 }),
            with(|s: &mut Sampling| s.mirostat = Some(mirostat)),
        ),
        (
            json!({ "logit_bias": { "50": 8, "51": false } }),
            with(|s: &mut Sampling| s.logit_bias = bias),
        ),
    ];
    let mut seen = Vec::new();
    for (fields, sampling) in cases {
        let text = ask(&server, &fields);
        assert_eq!(text, direct(&server, &options(sampling)), "{fields}");
        assert!(!seen.contains(&text), "{fields} has no effect of its own");
        seen.push(text);
    }
    assert_eq!(seen.last(), Some(&ask(&server, &json!({ "logit_bias": [[50, 8], [51, false]] }))));
    for window in [0, 1] {
        let too_short = merged(&dry_fields, &json!({ "dry_penalty_last_n": window }));
        assert_eq!(ask(&server, &too_short), seen[1]);
    }
}

#[test]
fn a_negative_prompt_guides() {
    let server = Running::new();
    let negative = server.engine.model().tokenizer().encode("not this").unwrap();
    let mut guided = options(Sampling::default());
    guided.guidance = Some(Guidance::new(negative.clone(), 2.5));
    for prompt in [json!("not this"), json!(negative)] {
        let text = ask(&server, &json!({ "negative_prompt": prompt, "guidance_scale": 2.5 }));
        assert_eq!(text, direct(&server, &guided));
        assert_ne!(text, ask(&server, &json!({})));
    }
}

#[test]
fn the_servers_defaults_hold_until_a_request_overrides_them() {
    let defaults = with(|s: &mut Sampling| (s.top_k, s.xtc) = (5, Some(Xtc::default())));
    let server = Running::with_defaults(defaults.clone());
    assert_eq!(ask(&server, &json!({})), direct(&server, &options(defaults)));
    let plain = direct(&server, &options(Sampling::default()));
    assert_eq!(ask(&server, &json!({ "top_k": -1, "xtc_probability": 0 })), plain);
}

#[test]
fn the_reported_seed_repeats_a_reply() {
    let server = Running::new();
    let ask = |seed: &Value| {
        server.complete(
            &json!({ "prompt": PROMPT, "seed": seed, "max_tokens": 40, "ignore_eos": true }),
        )
    };
    for random in [Value::Null, json!(-1)] {
        let first = ask(&random);
        assert_ne!(texts(&first), texts(&ask(&random)));
        assert_eq!(texts(&first), texts(&ask(&first["seed"])));
    }
    for seed in [0, -7, i64::MIN, i64::MAX].map(Value::from) {
        assert_eq!(ask(&seed)["seed"], seed);
        assert_eq!(texts(&ask(&seed)), texts(&ask(&seed)));
    }
    assert_ne!(texts(&ask(&json!(7))), texts(&ask(&json!(-7))));
}

#[test]
fn three_choices_differ_repeat_and_share_one_prefill() {
    let server = Running::new();
    let prompt: Vec<_> = (10..210).collect();
    let request = json!({ "prompt": prompt, "n": 3, "seed": 4, "ignore_eos": true });
    let first = texts(&server.complete(&request));
    assert!(first[0] != first[1] && first[1] != first[2] && first[0] != first[2]);
    let stats = server.wait_until(|stats| stats.generated_tokens == 3 * 16);
    assert!(stats.computed_tokens < 2 * 200, "{stats:?}");
    assert_eq!(texts(&server.complete(&request)), first);
}
