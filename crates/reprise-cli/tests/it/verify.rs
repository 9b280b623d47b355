//! `run --receipt`, `batch --receipts` and `verify`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, utf16};

const RUN: &str = "run MODEL Hello --max-tokens 30 --ignore-eos --receipt receipt.json";

fn read(sandbox: &Sandbox, name: &str) -> Value {
    fs::read_to_string(sandbox.path(name)).unwrap().parse().unwrap()
}

#[track_caller]
fn fails_with(outcome: Outcome, words: &str) {
    assert!(outcome.status == Some(1) && outcome.stdout.contains(words), "{outcome:?}");
}

#[test]
fn an_answer_is_verified_on_other_threads_and_kernels_in_any_form_of_its_file() {
    let sandbox = Sandbox::new();
    for flags in ["--raw --mirostat 2", "--top-k 5 --negative-prompt No --guidance-scale 2"] {
        let answer = sandbox
            .run(&format!("{RUN} --json --threads 2 --seed 1 --logit-bias 1=-99 {flags}"))
            .json();
        let mut command = sandbox.command("verify MODEL receipt.json --threads 1 --json");
        let verdict = Outcome::of(command.env("REPRISE_ISA", "scalar").spawn().unwrap()).json();
        assert_eq!([&verdict["verified"], &verdict["text"]], [&json!(true), &answer["text"]]);
        assert!(verdict["prompt"].as_str().unwrap().contains("Hello"));
    }
    let mut receipt = read(&sandbox, "receipt.json");
    let pretty = format!("\u{feff}{receipt:#}").replace('\n', "\r\n");
    for file in [
        pretty.clone().into(),
        utf16(&pretty, u16::to_le_bytes),
        json!({ "choices": [{ "receipt": receipt }] }).to_string().into(),
    ] {
        assert_eq!(
            sandbox.pipe("verify MODEL -", file).ok().stdout,
            "this model chooses all 30 tokens of the answer\n"
        );
    }
    fails_with(
        sandbox.run("verify MODEL receipt.json --kv q8_0"),
        "the fingerprint differs in `kv`",
    );
    let own = std::mem::replace(&mut receipt["tokens"][17], 2.into());
    fails_with(
        sandbox.pipe("verify MODEL -", receipt.to_string()),
        &format!("token 17 of the answer is 2, but this model chooses {own}"),
    );
}

#[test]
fn an_adapter_and_a_picture_are_verified() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{RUN} --lora MODEL/../adapters/llama")).ok();
    sandbox.run("verify MODEL receipt.json --lora MODEL/../adapters/llama.patterns --lora MODEL/../adapters/llama").ok();
    fails_with(sandbox.run("verify MODEL receipt.json"), "differs in `adapter`");
    sandbox
        .run(
            &(RUN.replace("MODEL", "MODEL/../vision/qwen3_vl")
                + " --image MODEL/../vision/wide.png --image-tokens 4"),
        )
        .ok();
    sandbox.run("verify MODEL/../vision/qwen3_vl receipt.json").ok();
}

#[test]
fn a_batchs_results_are_verified_and_each_line_that_is_not_is_named() {
    let sandbox = Sandbox::new();
    let messages = json!([{ "role": "user", "content": "Hi" }]);
    let requests = [
        json!({ "custom_id": "chat", "url": "/v1/chat/completions", "body": { "messages": messages, "n": 2, "max_tokens": 9, "seed": 1 } }),
        json!({ "custom_id": "response", "url": "/v1/responses", "body": { "input": "Hi", "max_tokens": 9 } }),
    ];
    fs::write(sandbox.path("in"), format!("{}\n{}", requests[0], requests[1])).unwrap();
    sandbox.run("batch MODEL in plain").ok();
    sandbox.run("verify MODEL plain").refuses("it has no receipt; ask for one");
    sandbox.run("batch MODEL in out --receipts --parallel 1").ok();
    assert!(sandbox.run("verify MODEL out").ok().stderr.contains("answers verified: 3"));

    let results = fs::read_to_string(sandbox.path("out")).unwrap();
    let mut first: Value = results.lines().next().unwrap().parse().unwrap();
    first["response"]["body"]["choices"][1]["receipt"]["tokens"][0] = 2.into();
    let plain = fs::read_to_string(sandbox.path("plain")).unwrap();
    let outcome = sandbox.pipe(
        "verify MODEL -",
        format!("{results}\n{first}\n{{\"id\": \n{}", plain.lines().next().unwrap()),
    );
    let starts = [
        r#"line 4, custom_id "chat", choice 1: token 0 "#,
        "line 5: the receipt is not JSON",
        "line 6, custom_id",
    ];
    assert!(
        outcome.stdout.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{outcome:?}"
    );
    assert!(outcome.status == Some(1) && outcome.stdout.lines().count() >= 3, "{outcome:?}");
}

#[test]
fn mistakes_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox
        .run("run absent Hello --receipt no/such/folder")
        .refuses("cannot write the receipt to 'no/such/folder'");
    sandbox.run("verify absent nothing").refuses("cannot read 'nothing'");
    sandbox.pipe("verify absent -", "Hello").refuses("the receipt is not JSON");
    sandbox.run("run MODEL Hello --disk-cache-dir there").refuses("--disk-cache-dir needs a size");
    sandbox
        .run("run MODEL Hello --disk-cache 1G --disk-cache-dir http://there")
        .refuses("only s3://BUCKET/PREFIX");
}

#[test]
fn commands_share_the_folder_that_they_are_given() {
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    let line = "run MODEL Hello --max-tokens 1 --json --disk-cache 1G";
    assert_eq!(
        sandbox.run(&format!("{line} --disk-cache-dir shared")).json()["usage"]["cached_tokens"],
        0
    );
    let usage = &Outcome::of(
        other.command(line).env("REPRISE_DISK_CACHE_DIR", sandbox.path("shared")).spawn().unwrap(),
    )
    .json()["usage"];
    assert_eq!(usage["cached_tokens"], usage["prompt_tokens"]);
    assert!(!other.path("home/kv").exists());
}
