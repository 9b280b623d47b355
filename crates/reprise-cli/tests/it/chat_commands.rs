//! The commands that change a chat's settings, model and file. tests/python/test_terminal.py types them on a terminal.

use std::fs;

use reprise::Message;

use crate::chat::{CHAT, after, counts, saved};
use crate::support::{Outcome, Sandbox};

#[track_caller]
fn assert_says(outcome: &Outcome, phrases: &[&str]) {
    for phrase in phrases {
        assert!(outcome.stderr.contains(phrase), "no '{phrase}' in {outcome:?}");
    }
}

fn questions(messages: &[Message]) -> Vec<&str> {
    messages.iter().filter(|it| it.role() == "user").map(Message::content).collect()
}

#[test]
fn quotes_join_lines() {
    let input = "\"\"\"\n/a\n\n  b\n\"\"\"\n\"\"\"c\nd\"\"\"\n\"\"\"e\"\"\"\n\"\"\"f\"\"\" g\n \"\"\"h\n/bye\ni\n";
    assert_eq!(questions(&after(input)), ["/a\n\n  b", "c\nd", "e", "\"\"\"f\"\"\" g", " \"\"\"h"]);
    Sandbox::new().pipe(CHAT, "\"\"\"a\nb\n").refuses("was not sent");
}

#[test]
fn the_system_message_is_set_shown_and_removed() {
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.pipe(CHAT, "/system\none\n/system \"\"\"a\nb\"\"\"\n/system\n/clear\n").ok();
    assert_says(&outcome, &["no system message", "\na\nb\n"]);
    assert_eq!(saved(&sandbox), [Message::system("a\nb")]);
    assert_eq!(after("/set system a\n"), [Message::system("a")]);
    assert_eq!(after("/system a\n/system \"\"\none\n"), after("one\n"));
}

#[test]
fn a_setting_does_what_its_flag_does() {
    let sandbox = Sandbox::new();
    let flagged = sandbox
        .pipe(
            "chat MODEL --seed 5 -n 9 --top-k 3 --repetition-penalty 2 --stop q --stop zz",
            "one\n",
        )
        .ok();
    let set = "/set seed 5\n/set parameter num_predict 9\n/set top_k 3\n/set repeat_penalty 2\n/set temp default\n\
               /set ignore-eos off\n/set stop q 'zz'\none\n";
    let outcome = sandbox.pipe("chat MODEL --seed 1 --temp 0 --ignore-eos", set).ok();
    assert_eq!(outcome.stdout, flagged.stdout);
    assert_says(
        &outcome,
        &["[seed 5 | max-tokens 9 | top-k 3 | repetition-penalty 2 | stop q | stop zz]"],
    );

    let mistakes = "/set top-p 7\n/set colour red\n/set top-k\n/set logit-bias 999=1\n/set seed 1 2\n/set dry-base 2\none\n";
    let outcome = sandbox.pipe(CHAT, mistakes);
    assert_says(
        &outcome,
        &[
            "from 0 to 1",
            "'colour' is not",
            "needs a value",
            "vocabulary",
            "one value",
            "--dry-multiplier",
            "6 of",
        ],
    );
    assert_eq!(saved(&sandbox), after("one\n"));
}

#[test]
fn a_chat_goes_on_with_another_model() {
    let other = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/gemma3");
    let (sandbox, restarted) = (Sandbox::new(), Sandbox::new());
    let input = format!(
        "one\n/model no/model\n/model {other}/../retrieval/bert\ntwo\n/model {other}\nthree\n"
    );
    let outcome = sandbox.pipe(CHAT, input);
    assert_says(&outcome, &["offline", "gemma3 | context: ", "2 of the"]);
    // A model that is refused does not cost the cache.
    assert!(counts(&outcome)[1].0 > 0);

    restarted.pipe(CHAT, "one\ntwo\n").ok();
    restarted.pipe(&CHAT.replace("MODEL", other), "three\n").ok();
    assert_eq!(saved(&sandbox), saved(&restarted));
}

#[test]
fn a_chat_is_saved_and_loaded_with_its_state() {
    let (sandbox, plain) = (Sandbox::new(), CHAT.replace("--state chat", ""));
    fs::write(sandbox.path("notes"), "mine").unwrap();
    let outcome = sandbox.pipe(
        &plain,
        "/save\none\n/save notes\n/load notes\n/load absent\n/save 'my chat'\ntwo\n/save\n",
    );
    assert_says(
        &outcome,
        &["needs a file", "not a reprise state file", "/model a model", "my chat': 4]", "4 of the"],
    );
    assert_eq!(fs::read_to_string(sandbox.path("notes")).unwrap(), "mine");

    let resumed = sandbox.pipe(&plain, "other\n/load my chat\nthree\n/save chat\n").ok();
    assert_eq!(saved(&sandbox), after("one\ntwo\nthree\n"));
    assert_eq!(counts(&resumed)[1], counts(&sandbox.pipe(&plain, "one\ntwo\nthree\n"))[2]);

    // Under --state, neither its file nor the one that is loaded is overwritten.
    let copy = fs::read(sandbox.path("my chat")).unwrap();
    assert_says(&sandbox.pipe(CHAT, "/load my chat\n/clear\n").ok(), &["only /save saves"]);
    assert_eq!(saved(&sandbox), after("one\ntwo\nthree\n"));
    assert_eq!(fs::read(sandbox.path("my chat")).unwrap(), copy);
}

#[test]
fn a_pipe_drops_turns_only_when_it_is_told_to() {
    let sandbox = Sandbox::new();
    let turns = String::from_iter((1..=9).map(|turn| format!("turn {turn}\n")));
    let line = format!("{CHAT} --context 256 --system rules");
    assert_says(&sandbox.pipe(&line, turns), &["/drop its oldest turns"]);
    let before = saved(&sandbox);

    let outcome = sandbox.pipe(&line, "/drop 99\n/drop\n/drop\n");
    assert_says(&outcome, &["from 1 to", "turns, from \"turn 1\" to \"turn ", "free already"]);
    let kept = saved(&sandbox);
    assert!(kept[0] == before[0] && kept.len() > 1 && before.ends_with(&kept[1..]));
    // So many went that the next turns reuse the rest.
    let outcome = sandbox.pipe(&line, "a\nb\n").ok();
    assert!(counts(&outcome)[1].0 >= counts(&outcome)[0].1);
}

#[test]
fn an_answer_that_was_cut_short_keeps_its_question() {
    let sandbox = Sandbox::new();
    let input = "a\nb\n/set max-tokens default\n/set stop ###\nc\n/drop\n/retry\n";
    let outcome = sandbox.pipe(&format!("{CHAT} --context 200 --logit-bias 67=99"), input).ok();
    assert_says(
        &outcome,
        &["stop ###]", "/drop the oldest turns and /retry", "from \"a\" to \"b\""],
    );
    assert_eq!(questions(&saved(&sandbox)), ["c"]);
}
