use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, utf16};

const COMMAND: &str = "batch MODEL in.jsonl out.jsonl --temperature 0 --seed 1";

fn completion(id: &str, prompt: &str) -> String {
    let body = json!({ "prompt": prompt, "max_tokens": 6 });
    json!({ "custom_id": id, "method": "POST", "url": "/v1/completions", "body": body }).to_string()
}

fn results(sandbox: &Sandbox) -> Vec<Value> {
    let text = fs::read_to_string(sandbox.path("out.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn find<'a>(results: &'a [Value], id: &str) -> &'a Value {
    results.iter().rfind(|line| line["custom_id"] == id).unwrap()
}

#[test]
fn answers_equal_those_of_single_runs_however_the_file_was_saved() {
    let body = json!({ "messages": [{ "role": "user", "content": "hé" }], "max_tokens": 6 });
    let chat = json!({ "custom_id": "chat", "url": "/v1/chat/completions", "body": body });
    let text = format!("\u{feff}{}\r\n\r\n  \r\n\u{feff}{chat}", completion("raw", "one two"));
    let alone = |line| Sandbox::new().run(line).json()["text"].clone();
    let raw = Sandbox::new().pipe("run MODEL --raw -n 6 --temperature 0 --json", "one two").json();
    for bytes in [text.clone().into_bytes(), utf16(&text, u16::to_le_bytes)] {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("in.jsonl"), bytes).unwrap();
        sandbox.run(COMMAND).ok();
        let results = results(&sandbox);
        let choice = |id| &find(&results, id)["response"]["body"]["choices"][0];
        assert_eq!(results.len(), 2);
        assert_eq!(choice("raw")["text"], raw["text"]);
        assert_eq!(
            choice("chat")["message"]["content"],
            alone("run MODEL hé -n 6 --temperature 0 --json")
        );
    }
}

#[test]
fn a_bad_line_gets_an_error_with_its_number_and_runs_again_when_corrected() {
    let sandbox = Sandbox::new();
    let bad: [(Vec<u8>, &str); 7] = [
        (b"{\"custom_id\": ".into(), "not JSON"),
        (b"\"caf\xe9\"".into(), "not UTF-8"),
        (b"[]".into(), "must be an object"),
        (completion("a", "again").into(), "line 1 has the same custom_id"),
        (completion("b", "x").replace("completions", "moderations").into(), "url must be"),
        (completion("c", "x").replace("\"max", "\"stream\":true,\"max").into(), "cannot stream"),
        (completion("d", "x").replace(":6", ":\"six\"").into(), "max_tokens"),
    ];
    let mut lines = vec![completion("a", "one").into_bytes(), Vec::new()];
    lines.extend(bad.iter().map(|line| line.0.clone()));
    lines.push(completion("z", "two").into());
    fs::write(sandbox.path("in.jsonl"), lines.join(&b'\n')).unwrap();
    sandbox.run(COMMAND).refuses("7 of 9 requests failed");
    let first = results(&sandbox);
    for (number, (_, cause)) in (3..).zip(bad) {
        let error = &first.iter().find(|line| line["error"]["line"] == number).unwrap()["error"];
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(find(&first, "d")["response"]["status_code"], 400);

    let corrected = [completion("z", "two"), completion("d", "x"), completion("a", "one")];
    fs::write(sandbox.path("in.jsonl"), corrected.join("\n")).unwrap();
    sandbox.run(COMMAND).ok();
    let second = results(&sandbox);
    assert_eq!(second.len(), 3);
    assert_eq!(["a", "z"].map(|id| find(&second, id)), ["a", "z"].map(|id| find(&first, id)));
    assert_eq!(find(&second, "d")["response"]["status_code"], 200);
}

#[test]
fn it_resumes_wherever_the_output_was_cut() {
    let sandbox = Sandbox::new();
    let lines = ["a", "b", "c"].map(|id| completion(id, id));
    fs::write(sandbox.path("in.jsonl"), lines.join("\n")).unwrap();
    sandbox.run(COMMAND).ok();
    let (whole, first) = (fs::read(sandbox.path("out.jsonl")).unwrap(), results(&sandbox));
    let line_end = whole.iter().position(|&byte| byte == b'\n').unwrap();
    for cut in [line_end, line_end + 1, line_end + 4, line_end + 90, whole.len()] {
        fs::write(sandbox.path("out.jsonl"), &whole[..cut]).unwrap();
        sandbox.run(COMMAND).ok();
        let resumed = results(&sandbox);
        assert_eq!((resumed.len(), &resumed[0]), (3, &first[0]));
        let choices = |all, id| &find(all, id)["response"]["body"]["choices"];
        assert!(["a", "b", "c"].iter().all(|id| choices(&resumed, id) == choices(&first, id)));
    }
}

#[test]
fn more_choices_than_the_queue_holds_wait_their_turn() {
    let sandbox = Sandbox::new();
    let line = |id: usize| completion(&id.to_string(), "x").replace(":6", ":1,\"n\":64");
    fs::write(sandbox.path("in.jsonl"), (0..24).map(line).collect::<Vec<_>>().join("\n")).unwrap();
    sandbox.run(COMMAND).ok();
    assert_eq!(results(&sandbox).len(), 24);
}

#[test]
fn files_with_other_contents_are_left_alone() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("in.jsonl"), completion("a", "one")).unwrap();
    sandbox.run("batch MODEL in.jsonl in.jsonl").refuses("not the result of a batch");
    sandbox.run("batch MODEL in.jsonl -").refuses("name two files");
    let dry = "--dry-multiplier 0.8 --dry-penalty-last-n 64";
    sandbox.run(&format!("batch MODEL in.jsonl new.jsonl {dry}")).refuses("use --penalty-window");
    fs::write(sandbox.path("theirs"), r#"{"id":"batch_req_a","error":{"code":"expired"}}"#)
        .unwrap();
    sandbox.run("batch MODEL in.jsonl theirs").refuses("not the result of a batch");
    sandbox.run(COMMAND).ok();
    let before = results(&sandbox);
    sandbox.run("batch MODEL/model.gguf in.jsonl out.jsonl").refuses("another request or model");
    fs::write(sandbox.path("in.jsonl"), completion("a", "two")).unwrap();
    sandbox.run(COMMAND).refuses("another request or model");
    assert_eq!(results(&sandbox), before);
}

#[test]
fn half_a_surrogate_pair_is_a_replacement_character() {
    let sandbox = Sandbox::new();
    let half = completion("half", "cut HALF").replace("HALF", r"\ud83e");
    fs::write(sandbox.path("in.jsonl"), [half, completion("whole", "cut \u{fffd}")].join("\n"))
        .unwrap();
    sandbox.run(COMMAND).ok();
    let results = results(&sandbox);
    let text = |id| find(&results, id)["response"]["body"]["choices"][0]["text"].as_str().unwrap();
    assert_eq!(text("half"), text("whole"));
}
