use std::fs;

use reprise::{Chat, Dry, GenerateOptions, Guidance, Message, Mirostat, Model, Sampling, Xtc};
use serde_json::{Value, json};

use crate::support::{MODEL, Outcome, Sandbox, utf16};

const RUN: &str = "run MODEL hello --seed 7 -n 48 --ignore-eos --json";

fn library(model: &Model, prompt: &[u32], edit: impl Fn(&mut GenerateOptions)) -> Value {
    let mut sampling = model.sampling();
    sampling.seed = Some(7);
    let mut options = GenerateOptions::new(sampling).max_tokens(48);
    options.ignore_eos = true;
    edit(&mut options);
    let mut context = model.context().unwrap();
    context.append(prompt).unwrap();
    context.generate(&options).unwrap().map(|token| token.unwrap().id()).collect()
}

fn chat(model: &Model, messages: &[Message]) -> Vec<u32> {
    model.tokenizer().encode_chat(&Chat::new(messages.to_vec())).unwrap()
}

#[test]
fn the_answer_goes_to_stdout_and_statistics_to_stderr() {
    let sandbox = Sandbox::new();
    let report = sandbox.run(RUN).json();
    let plain = sandbox.run(&RUN.replace("--json", "")).ok();
    assert_eq!(plain.stdout, format!("{}\n", report["text"].as_str().unwrap()));
    let prompt = &report["usage"]["prompt_tokens"];
    assert!(plain.stderr.contains(&format!("0 reused, {prompt} computed")), "{plain:?}");
    assert!(plain.stderr.contains("48 generated"), "{plain:?}");
    assert_eq!(report["usage"]["completion_tokens"], 48);
    assert_eq!((&report["finish_reason"], &report["seed"]), (&json!("length"), &json!(7)));
    assert!(report["timings"]["decode_tokens_per_second"].is_f64());
}

#[test]
fn each_form_of_prompt_gives_the_librarys_answer() {
    let (sandbox, model) = (Sandbox::new(), Model::load(MODEL).unwrap());
    let tokens = |flags| sandbox.run(&format!("{RUN} {flags}")).json()["tokens"].take();
    let (system, user) = (Message::system("brief"), Message::user("hello"));
    let raw = model.tokenizer().encode("hello").unwrap();
    assert_eq!(tokens("--raw"), library(&model, &raw, |_| ()));
    let prompt = chat(&model, &[system.clone(), user]);
    assert_eq!(tokens("--system brief"), library(&model, &prompt, |_| ()));

    let guidance = Guidance::new(chat(&model, &[system, Message::user("bye")]), 3.0);
    let guided = tokens("--system brief --negative-prompt bye --guidance-scale 3");
    assert_eq!(guided, library(&model, &prompt, |o| o.guidance = Some(guidance.clone())));
    assert_ne!(guided, tokens("--system brief"));
}

#[test]
fn each_sampling_flag_sets_its_own_setting() {
    fn with<T: Default>(edit: impl Fn(&mut T)) -> Option<T> {
        let mut value = T::default();
        edit(&mut value);
        Some(value)
    }
    type Edit = fn(&mut Sampling);
    let cases: [(&str, Edit); 15] = [
        ("", |_| ()),
        ("--temperature 0", |s| s.temperature = 0.0),
        ("--top-k 3", |s| s.top_k = 3),
        ("--top-p 0.3", |s| s.top_p = 0.3),
        ("--min-p 0.3", |s| s.min_p = 0.3),
        ("--typical-p 0.3", |s| s.typical_p = 0.3),
        ("--top-n-sigma 0.3", |s| s.top_n_sigma = 0.3),
        ("--logit-bias 67=4 --logit-bias 68=-inf", |s| {
            s.logit_bias = vec![(67, 4.0), (68, f32::NEG_INFINITY)];
        }),
        ("--repetition-penalty 0.5", |s| s.repetition_penalty = 0.5),
        ("--frequency-penalty -1.5", |s| s.frequency_penalty = -1.5),
        ("--presence-penalty -3", |s| s.presence_penalty = -3.0),
        ("--presence-penalty -3 --penalty-window 2", |s| {
            (s.presence_penalty, s.penalty_window) = (-3.0, Some(2));
        }),
        (
            "--presence-penalty -3 --dry-multiplier 2 --dry-base 3 --dry-allowed-length 1 \
             --dry-breaker e",
            |s| {
                s.presence_penalty = -3.0;
                s.dry = with(|dry: &mut Dry| {
                    (dry.multiplier, dry.base, dry.allowed_length) = (2.0, 3.0, 1);
                    dry.breakers = vec!["e".into()];
                });
            },
        ),
        ("--xtc-probability 0.9 --xtc-threshold 0.02", |s| {
            s.xtc = with(|xtc: &mut Xtc| (xtc.probability, xtc.threshold) = (0.9, 0.02));
        }),
        ("--mirostat-tau 1 --mirostat-eta 0.5", |s| {
            s.mirostat = with(|m: &mut Mirostat| (m.tau, m.eta) = (1.0, 0.5));
        }),
    ];
    let (sandbox, model) = (Sandbox::new(), Model::load(MODEL).unwrap());
    let prompt = chat(&model, &[Message::user("hello")]);
    let mut seen = Vec::new();
    for (flags, edit) in cases {
        let tokens = sandbox.run(&format!("{RUN} {flags}")).json()["tokens"].take();
        let expected = library(&model, &prompt, |o| edit(o.sampling.as_mut().unwrap()));
        assert_eq!(tokens, expected, "{flags}");
        assert!(!seen.contains(&tokens), "{flags} changed nothing");
        seen.push(tokens);
    }
}

#[test]
fn resources_change_no_number() {
    let sandbox = Sandbox::new();
    let logprobs =
        |flags| sandbox.run(&format!("{RUN} --logprobs 3 {flags}")).json()["logprobs"].take();
    let expected = logprobs("");
    assert_eq!(expected.as_array().unwrap().len(), 48);
    for flags in [
        "--threads 3 --batch-size 5",
        "--no-speculation --context 128 --cache-size 1MiB",
        "--draft MODEL/model.gguf",
    ] {
        assert_eq!(logprobs(flags), expected, "{flags}");
    }
}

#[test]
fn a_greedy_token_heads_its_alternatives() {
    let report = Sandbox::new().run(&format!("{RUN} --temp 0 --logprobs 2")).json();
    for index in 0..48 {
        let entry = &report["logprobs"][index];
        let [best, second] = &entry["top"].as_array().unwrap()[..] else { panic!("{entry}") };
        assert_eq!(entry["token"], report["tokens"][index]);
        assert_eq!((&best["token"], &best["logprob"]), (&entry["token"], &entry["logprob"]));
        assert!(second["logprob"].as_f64() <= best["logprob"].as_f64());
    }
}

#[test]
fn the_reported_seed_repeats_the_answer() {
    let (sandbox, line) = (Sandbox::new(), RUN.replace("--seed 7", ""));
    let first = sandbox.run(&line).json();
    let again = sandbox.run(&format!("{line} --seed {}", first["seed"])).json();
    assert_eq!(first["tokens"], again["tokens"]);
    assert_ne!(first["seed"], sandbox.run(&line).json()["seed"]);
}

/// Token 0 ends a text, 15 is `-` and 67 is `a`.
#[test]
fn an_answer_ends_at_an_end_token_a_stop_string_or_the_context_limit() {
    let sandbox = Sandbox::new();
    for (flags, text, count, reason) in [
        ("--logit-bias 0=99", "", 1, "stop"),
        ("--logit-bias 0=99 --ignore-eos -n 3", "", 3, "length"),
        ("--logit-bias 15=99 --stop z --stop ---", "", 3, "stop"),
        ("--logit-bias 67=99 --context 5 -n 100", "aaaa", 4, "length"),
    ] {
        let report = sandbox.run(&format!("run MODEL x --raw --json {flags}")).json();
        assert_eq!(report["text"], text, "{flags}");
        assert_eq!(report["usage"]["completion_tokens"], count, "{flags}");
        assert_eq!(report["finish_reason"], reason, "{flags}");
    }
}

#[test]
fn files_and_pipes_are_read_as_their_author_meant() {
    let (sandbox, text) = (Sandbox::new(), "one ğ\r\ntwo 🦉\r\n");
    let line = "run MODEL --temp 0 -n 1 --json --logprobs 0";
    let argument = Outcome::of(sandbox.command(line).arg(text).spawn().unwrap()).json();
    let (marked, expected) = (format!("\u{feff}{text}"), &argument["logprobs"]);
    for bytes in [
        text.into(),
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ] {
        fs::write(sandbox.path("prompt"), &bytes).unwrap();
        assert_eq!(&sandbox.run(&format!("{line} --file prompt")).json()["logprobs"], expected);
        for source in ["", "-", "--file -"] {
            let report = sandbox.pipe(&format!("{line} {source}"), &bytes).json();
            assert_eq!(&report["logprobs"], expected);
        }
    }
    assert_ne!(&sandbox.pipe(line, text.replace('\r', "")).json()["logprobs"], expected);
    sandbox.pipe(line, b"caf\xe9").refuses("save it as UTF-8");
    sandbox.pipe(line, vec![b'a'; 17 << 20]).refuses("16 MiB");
}

#[test]
fn stdin_is_not_awaited_when_there_is_a_prompt() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.command(RUN).spawn().unwrap();
    let _open = child.stdin.take();
    Outcome::of(child).ok();
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let sandbox = Sandbox::new();
    for line in ["run MODEL hi --ignore-eos", RUN, "tokenize MODEL hi", "info MODEL"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = sandbox.command(line).stdout(writer).spawn().unwrap();
        assert_eq!(Outcome::of(child).ok().stderr, "", "{line}");
    }
}

#[test]
fn a_model_without_a_template_takes_raw_prompts_only() {
    let sandbox = Sandbox::new();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        fs::copy(format!("{MODEL}/{name}"), sandbox.path(name)).unwrap();
    }
    sandbox.run("run . hi -n 1").refuses("add --raw");
    sandbox.run("chat .").refuses("no chat template");
    sandbox.run("run . hi -n 1 --raw").ok();
}
