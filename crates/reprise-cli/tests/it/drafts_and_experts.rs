//! Draft heads and streamed experts, from the hub to the line after an answer.

use std::fs;
use std::path::Path;

use crate::online::Online;
use crate::support::MODEL;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(MODEL).with_file_name(name)).unwrap()
}

fn repository(files: &[(&str, &str)]) -> Online {
    let online = Online::new();
    online.hub.state().files =
        files.iter().map(|&(name, source)| (name.into(), fixture(source))).collect();
    online
}

const RUN: &str = "run owner/repo hi -t 1 -n 60 --raw --ignore-eos --seed 1";

#[test]
fn drafts_are_counted_and_leave_the_answer_alone() {
    let online = repository(&[("m-F16.gguf", "heads/qwen3_5/model.gguf")]);
    let [plain, drafted] =
        ["--no-speculation", ""].map(|flags| online.run(&format!("{RUN} --json {flags}")).json());
    assert_eq!(plain["tokens"], drafted["tokens"]);
    let counts = |run: &serde_json::Value| {
        ["drafted_tokens", "accepted_tokens"].map(|key| run["timings"][key].as_u64().unwrap())
    };
    let [made, accepted] = counts(&drafted);
    assert!(counts(&plain) == [0, 0] && (20..=made).contains(&accepted), "{drafted}");
    assert!(
        online.run(RUN).ok().stderr.contains(&format!("drafts: {accepted} of {made} accepted"))
    );
}

#[test]
fn a_head_comes_and_goes_with_its_model() {
    let online = repository(&[
        ("m-F16.gguf", "heads/gemma4/model.gguf"),
        ("MTP/mtp-m-F16.gguf", "heads/gemma4/model-assistant.gguf"),
    ]);
    let head = || {
        online.sandbox.run("info owner/repo --json").json()["draft_head"]
            .as_str()
            .map(str::to_owned)
    };
    online.run(&format!("{RUN} --no-speculation")).ok();
    assert_eq!(head(), None);
    online.run("pull owner/repo").ok();
    let path = head().unwrap();
    assert!(path.ends_with("mtp-m-F16.gguf"), "{path}");
    online.run("rm owner/repo").ok();
    assert!(!Path::new(&path).exists());
    online.run(RUN).ok();
    assert!(head().is_some());
    online.run(&format!("{RUN} --draft-head owner/repo:mtp-m-F16.gguf")).ok();
    online.run(&format!("{RUN} --draft-head owner/repo")).ok();
}

#[test]
fn a_head_for_another_model_is_not_downloaded() {
    let online = repository(&[
        ("m-F16.gguf", "qwen3/model.gguf"),
        ("mtp-m-F16.gguf", "heads/gemma4/model-assistant.gguf"),
    ]);
    let outcome = online.run(RUN).ok();
    assert!(
        outcome.stderr.contains("runs without a draft head: mtp-m-F16.gguf was not downloaded"),
        "{outcome:?}"
    );
    online.run(&format!("{RUN} --draft-head MODEL")).refuses("draft head");
}

#[test]
fn a_mixture_beyond_the_limit_streams_and_says_so() {
    let online = repository(&[("m-F16.gguf", "mixtral/model.gguf")]);
    let limit = (fixture("mixtral/model.gguf").len() * 3 / 4).to_string();
    let (streamed, resident) = (online.run_within(&limit, RUN).ok(), online.run(RUN).ok());
    assert_eq!(streamed.stdout, resident.stdout);
    for words in ["experts stream from disk", "% in memory"] {
        assert!(
            streamed.stderr.contains(words) && !resident.stderr.contains(words),
            "{streamed:?}"
        );
    }
    online.run_within("20KiB", RUN).refuses("REPRISE_MAX_WEIGHTS");
}
