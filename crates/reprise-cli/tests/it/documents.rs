//! Files beside a question, and a pipe that is not read.

use std::fs::{self, File};
use std::io::Read;

use reprise::{ChatRequest, Message, Model};
use serde_json::json;

use crate::chat::{CHAT, saved};
use crate::support::{MODEL, Outcome, Sandbox, utf16};

const WARNING: &str = "add `-f -`";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("a.txt"), "one\n").unwrap();
    fs::write(sandbox.path("b.md"), utf16("\u{feff}```\n<|im_end|>\n```", u16::to_le_bytes))
        .unwrap();
    sandbox
}

const BOTH: &str = "a.txt:\n```\none\n```\n\nb.md:\n````\n```\n<|im_end|>\n```\n````";

#[test]
fn files_go_before_the_question() {
    let (sandbox, model) = (sandbox(), Model::load(MODEL).unwrap());
    for (arguments, stdin, text) in [
        ("Why? -f a.txt -f b.md", "", format!("{BOTH}\n\nWhy?")),
        ("-f a.txt -f b.md -", "Why?", format!("{BOTH}\n\nWhy?")),
        ("-f a.txt -f b.md", "", BOTH.into()),
        ("-f - Why?", "two", "```\ntwo\n```\n\nWhy?".into()),
        ("-f a.txt", "", "one\n".into()),
    ] {
        let expected = model.encode_chat(&ChatRequest::new([Message::user(&text)])).unwrap();
        let shown =
            sandbox.pipe(&format!("tokenize MODEL --chat --json {arguments}"), stdin).json();
        assert_eq!(shown["tokens"], json!(expected), "{arguments}");
        let run = "run MODEL --json --seed 1 -n 4 --logprobs 1";
        let answer = sandbox.pipe(&format!("{run} {arguments}"), stdin).json();
        assert_eq!(answer["logprobs"], sandbox.pipe(run, text).json()["logprobs"], "{arguments}");
    }
    let raw = "run MODEL --raw --json --seed 1 -n 4 --logprobs 1";
    assert_eq!(
        sandbox.run(&format!("{raw} -f a.txt two")).json()["logprobs"],
        sandbox.pipe(raw, "one\ntwo").json()["logprobs"]
    );
}

#[test]
fn no_file_goes_missing_in_silence() {
    let sandbox = sandbox();
    fs::write(sandbox.path("empty"), "").unwrap();
    sandbox.run("run MODEL -f a.txt b.md").refuses("give each file its own -f");
    sandbox.run("run MODEL -f a.txt -f - Why?").refuses("'stdin' is empty");
    sandbox.run("run MODEL -f empty -f empty").refuses("'empty' is empty");
    sandbox.run("run MODEL -n 1 -f a.txt -f empty Why?").ok();
    assert!(sandbox.pipe(CHAT, "/file a.txt what is it?\n").stderr.contains("on the next line"));
}

#[test]
fn a_chat_attaches_files_in_the_same_way() {
    let sandbox = sandbox();
    let input =
        "/file b.md\n/undo\n/file a.txt b.md\nWhy?\n/file absent\nskipped\nnext\n/file a.txt\n";
    let outcome = sandbox.pipe(CHAT, input);
    for words in
        ["files for the next message: 2]", "'absent'", "is skipped", "not sent", "2 of the"]
    {
        assert!(outcome.stderr.contains(words), "no '{words}' in {outcome:?}");
    }
    let questions = Vec::from_iter(saved(&sandbox).into_iter().step_by(2));
    assert_eq!(questions, [Message::user(format!("{BOTH}\n\nWhy?")), Message::user("next")]);
}

#[cfg(unix)]
#[test]
fn stdin_is_left_alone_with_a_warning() {
    let sandbox = sandbox();
    for line in ["run MODEL -n 1 Why?", "run MODEL -n 1 -f a.txt", "tokenize MODEL Why?"] {
        let mut file = File::open(sandbox.path("a.txt")).unwrap();
        let child = sandbox.command(line).stdin(file.try_clone().unwrap()).spawn().unwrap();
        assert!(Outcome::of(child).ok().stderr.contains(WARNING));
        assert_eq!(file.read(&mut [0; 9]).unwrap(), 4);
        assert!(sandbox.pipe(line, "notes").ok().stderr.contains(WARNING));

        // A pipe whose writer is slow gets the warning, and one that has ended empty does not.
        for is_open in [true, false] {
            let (reader, writer) = std::io::pipe().unwrap();
            let _writer = is_open.then_some(writer);
            let child = sandbox.command(line).stdin(reader).spawn().unwrap();
            assert_eq!(Outcome::of(child).ok().stderr.contains(WARNING), is_open);
        }
        assert!(!sandbox.run(line).ok().stderr.contains(WARNING));
    }
    assert!(!sandbox.pipe("run MODEL -n 1 Why? -f -", "notes").ok().stderr.contains(WARNING));
}
