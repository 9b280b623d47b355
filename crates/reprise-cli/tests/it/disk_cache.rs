//! What one command has computed, the next finds on disk.

use std::fs;

use serde_json::{Value, json};

use crate::chat::counts;
use crate::support::{Outcome, Sandbox};

const ANSWER: &str = "--json --seed 1 -n 6 --ignore-eos --logprobs 2";

/// It holds a file of over a thousand tokens.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("notes"), String::from_iter((0..280).map(|it| format!("{it} "))))
        .unwrap();
    sandbox
}

fn computed(report: &Value) -> u64 {
    let count = |name| report["usage"][name].as_u64().unwrap();
    count("prompt_tokens") - count("cached_tokens")
}

#[test]
fn another_question_on_a_file_computes_only_itself_and_gets_the_same_numbers() {
    // With full attention, with windows, and with recurrent layers.
    for model in ["llama", "gemma3", "qwen3_5", "qwen3_5 --device gpu"] {
        let sandbox = sandbox();
        let ask = |question: &str| {
            sandbox.run(&format!("run MODEL/../{model} {ANSWER} -f notes {question}")).json()
        };
        assert_eq!(ask("Who? --disk-cache 64M")["usage"]["cached_tokens"], 0);
        let (warm, fresh) = (ask("Why? --disk-cache 64M"), ask("Why?"));
        assert!(computed(&fresh) > 1000 && computed(&warm) < 40, "{model}: {}", warm["usage"]);
        assert_eq!(warm["logprobs"], fresh["logprobs"], "{model}");
    }
}

#[test]
fn one_variable_turns_it_on_for_run_chat_and_batch() {
    let sandbox = sandbox();
    let with = |value: &str, line: &str, stdin: &str| {
        fs::write(sandbox.path("stdin"), stdin).unwrap();
        let (mut command, stdin) =
            (sandbox.command(line), fs::File::open(sandbox.path("stdin")).unwrap());
        Outcome::of(command.env("REPRISE_DISK_CACHE", value).stdin(stdin).spawn().unwrap())
    };
    with("64M", "chat MODEL -n 2", "/file notes\nWho?\n").ok();
    let run = format!("run MODEL {ANSWER} -f notes Why?");
    assert!(computed(&with("64M", &run, "").json()) < 40);
    assert!(computed(&with("64M", &format!("{run} --disk-cache off"), "").json()) > 1000);
    let [(reused, _)] = counts(&with("64M", "chat MODEL -n 2", "/file notes\nHow?\n").ok())[..]
    else {
        panic!()
    };
    assert!(reused > 1000);

    let content = format!(
        "notes:\n```\n{}\n```\n\nWhen?",
        fs::read_to_string(sandbox.path("notes")).unwrap()
    );
    let body = json!({ "messages": [{ "role": "user", "content": content }], "max_tokens": 2 });
    let request =
        json!({ "custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body });
    fs::write(sandbox.path("requests"), request.to_string()).unwrap();
    with("64M", "batch MODEL requests first", "").ok();
    sandbox.run("batch MODEL requests second --disk-cache 64M").ok();
    for results in ["first", "second"] {
        let result: Value =
            serde_json::from_slice(&fs::read(sandbox.path(results)).unwrap()).unwrap();
        let usage = &result["response"]["body"]["usage"];
        assert!(usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap() > 1000);
    }

    // The variable is for every model, and the flag for this one.
    let body = json!({ "input": "a" });
    let request =
        json!({ "custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": body });
    fs::write(sandbox.path("texts"), request.to_string()).unwrap();
    sandbox
        .run("batch MODEL/../retrieval/bert texts vectors --disk-cache 64M")
        .refuses("disk_cache");
    with("64M", "batch MODEL/../retrieval/bert texts vectors", "").ok();
    with("lots", &run, "").refuses("REPRISE_DISK_CACHE is \"lots\"");
}

#[test]
fn a_long_prompt_that_is_not_kept_says_so() {
    let sandbox = sandbox();
    let is_named =
        |outcome: Outcome| outcome.ok().stderr.contains("--disk-cache 10G would keep it]");
    assert!(is_named(sandbox.run("run MODEL -n 1 -f notes Why?")));
    assert!(is_named(sandbox.pipe("chat MODEL -n 1", "/file notes\nWhy?\n")));
    assert!(!is_named(sandbox.pipe("chat MODEL -n 1 --state chat", "/file notes\nWhy?\n")));
    for arguments in ["Why?", "-f notes --disk-cache off", "-f notes --disk-cache 64M"] {
        assert!(!is_named(sandbox.run(&format!("run MODEL -n 1 {arguments}"))));
    }
}

#[test]
fn damaged_files_and_a_small_cache_cost_only_time() {
    let sandbox = sandbox();
    let line = format!("run MODEL {ANSWER} -f notes Why? --disk-cache 64M");
    let fresh = sandbox.run(&line).json();
    let small = sandbox.run(&format!("{line} --context 1200 --cache-size 2M")).json();
    let paths = fs::read_dir(sandbox.path("home/kv")).unwrap().map(|file| file.unwrap().path());
    for file in paths.filter(|path| path.is_file()).step_by(9) {
        fs::write(file, "spoilt").unwrap();
    }
    assert_eq!(
        [&small["logprobs"], &sandbox.run(&line).json()["logprobs"]],
        [&fresh["logprobs"]; 2]
    );
}

#[test]
fn a_recurrent_model_resumes_after_each_file_and_after_a_picture() {
    let picture = "--image MODEL/../vision/wide.png";
    for (model, first, second) in [
        ("qwen3_5", "--raw Who?".to_owned(), "--raw Why?".to_owned()),
        ("qwen3_5", "-f MODEL/generation_config.json Who?".into(), "Why?".into()),
        ("vision/qwen3_5", format!("{picture} Who?"), format!("{picture} Why?")),
    ] {
        let sandbox = sandbox();
        let ask = |arguments: &str| {
            sandbox.run(&format!("run MODEL/../{model} {ANSWER} -f notes {arguments}")).json()
        };
        ask(&format!("{first} --disk-cache 64M"));
        let warm = ask(&format!("{second} --disk-cache 64M"));
        assert!(computed(&warm) < 40, "{first}: {}", warm["usage"]);
        assert_eq!(warm["logprobs"], ask(&second)["logprobs"], "{first}");
    }
    let cramped = sandbox().run("run MODEL/../qwen3_5 -n 1 -f notes Why? --disk-cache 100K").ok();
    assert!(cramped.stderr.contains("is not kept on disk"), "{cramped:?}");
}

#[cfg(unix)]
#[test]
fn ctrl_c_keeps_what_was_computed() {
    use std::io::Read;

    let sandbox = sandbox().with_endless_model();
    let line = "run . -f notes Why? --logit-bias 66=99 --disk-cache 1G";
    let mut child = sandbox.command(line).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    crate::support::signal(&child, "INT");
    assert_eq!(Outcome::of(child).status, Some(130));
    assert!(computed(&sandbox.run(&format!("{line} -n 1 --json")).json()) < 16);
}
