use std::fs;

use reprise::{Message, Model};

use crate::support::{MODEL, Outcome, Sandbox, utf16};

pub const CHAT: &str = "chat MODEL --seed 3 -n 12 --ignore-eos --state chat";

pub fn saved(sandbox: &Sandbox) -> Vec<Message> {
    Model::load(MODEL).unwrap().context().unwrap().load(sandbox.path("chat")).unwrap()
}

/// The messages that a new chat ends with.
pub fn after(input: impl AsRef<[u8]>) -> Vec<Message> {
    let sandbox = Sandbox::new();
    sandbox.pipe(CHAT, input).ok();
    saved(&sandbox)
}

/// Each turn's reused and computed tokens.
pub fn counts(outcome: &Outcome) -> Vec<(usize, usize)> {
    let lines = outcome.stderr.lines().filter_map(|line| line.strip_prefix("[prompt: "));
    let number = |line: &str, word| line.split(' ').nth(word).unwrap().parse().unwrap();
    lines.map(|line| (number(line, 0), number(line, 2))).collect()
}

#[test]
fn turns_are_printed_saved_and_reused() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.pipe(CHAT, "one\n\n/usr/bin\n/help\n/exit\nthree\n").ok();
    let [one, first, two, second] = &saved(&sandbox)[..] else { panic!("{outcome:?}") };
    assert_eq!([one, two], [&Message::user("one"), &Message::user("/usr/bin")]);
    assert_eq!(outcome.stdout, format!("{}\n{}\n", first.content(), second.content()));
    assert!(outcome.stderr.contains("/retry"));
    let [(0, computed), (reused, _)] = counts(&outcome)[..] else { panic!("{outcome:?}") };
    assert!(reused >= computed);
    assert!(!sandbox.path("home/history").exists());

    let run = sandbox.run("run MODEL one --seed 3 -n 12 --ignore-eos --json").json();
    assert_eq!(run["text"], first.content());
}

#[test]
fn undo_and_reset_leave_no_trace() {
    assert_eq!(after("one\nwrong\n/undo\ntwo\n"), after("one\ntwo\n"));
    assert_eq!(after("one\ntwo\n/reset\nthree\n"), after("three\n"));
    assert_eq!(after("one\n/undo\n"), []);
}

#[test]
fn retry_gives_another_answer_despite_a_seed_even_after_a_restart() {
    let sandbox = Sandbox::new();
    let mut answers = Vec::new();
    for input in ["one\n", "/retry\n", "/retry\n", "/retry\n/retry\n"] {
        sandbox.pipe(CHAT, input).ok();
        let [_, answer] = &saved(&sandbox)[..] else { panic!("a retry adds no message") };
        assert!(!answers.contains(answer));
        answers.push(answer.clone());
    }
    assert_eq!(after("one\n/retry\n")[1], answers[1]);
}

#[test]
fn a_resumed_chat_goes_on_as_if_it_never_stopped() {
    let sandbox = Sandbox::new();
    sandbox.pipe(CHAT, "one\n").ok();
    let resumed = sandbox.pipe(CHAT, "two\n").ok();
    assert_eq!(saved(&sandbox), after("one\ntwo\n"));
    assert_eq!(counts(&resumed), counts(&Sandbox::new().pipe(CHAT, "one\ntwo\n"))[1..]);
}

#[test]
fn the_system_message_outlives_reset_until_it_is_replaced() {
    let sandbox = Sandbox::new();
    sandbox.pipe(&format!("{CHAT} --system old"), "one\n").ok();
    sandbox.pipe(CHAT, "/reset\n").ok();
    assert_eq!(saved(&sandbox), [Message::system("old")]);
    sandbox.run(&format!("{CHAT} --system new")).ok();
    assert_eq!(saved(&sandbox), [Message::system("new")]);
}

#[test]
fn mistakes_and_a_full_context_lose_nothing() {
    let sandbox = Sandbox::new();
    let input = format!("/undo\n/retry\none\n/redo\n{}\ntwo\n", "x".repeat(200));
    let outcome = sandbox.pipe(&format!("{CHAT} --context 128"), input);
    for cause in ["nothing to undo", "no answer to retry", "'/redo'", "context is full", "4 of"] {
        assert!(outcome.stderr.contains(cause), "no '{cause}' in {outcome:?}");
    }
    assert_eq!(outcome.status, Some(1));
    assert_eq!(saved(&sandbox), after("one\ntwo\n"));

    // The saved chat opens even where it no longer fits.
    sandbox.pipe(&format!("{CHAT} --context 16"), "/undo\n").ok();
    assert_eq!(saved(&sandbox), after("one\n"));
}

#[test]
fn an_answer_that_fills_the_context_is_kept() {
    let sandbox = Sandbox::new();
    let line = "chat MODEL --logit-bias 66=99 --context 40 --state chat";
    let outcome = sandbox.pipe(line, "one\n").ok();
    assert!(outcome.stderr.contains("the context is full"), "{outcome:?}");
    assert_eq!(saved(&sandbox)[1].content(), outcome.stdout.trim_end());
}

#[test]
fn a_resumed_chat_is_reused_where_the_template_has_no_system_role() {
    let sandbox = Sandbox::new();
    let template = "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}\
                    {{ m.role }}: {{ m.content }}\n{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}";
    fs::write(sandbox.path("template"), template).unwrap();
    let line = format!("{CHAT} --system rules --chat-template template");
    let [(_, first_prompt)] = counts(&sandbox.pipe(&line, "one\n").ok())[..] else { panic!() };
    let [(reused, _)] = counts(&sandbox.pipe(&line, "two\n").ok())[..] else { panic!() };
    assert!(reused + 1 >= first_prompt, "{reused} of {first_prompt}");
}

#[test]
fn a_file_that_is_not_a_chat_is_never_overwritten() {
    let sandbox = Sandbox::new();
    let mut context = Model::load(MODEL).unwrap().context().unwrap();
    context.append(&[5, 6, 7]).unwrap();
    context.save(sandbox.path("context")).unwrap();
    let context = fs::read(sandbox.path("context")).unwrap();
    for (bytes, cause) in [
        (&b"my notes"[..], "not a reprise state file"),
        (&context[..30], "damaged"),
        (&context, "no chat"),
    ] {
        fs::write(sandbox.path("chat"), bytes).unwrap();
        sandbox.pipe(&format!("{CHAT} --system s"), "one\n").refuses(cause);
        assert_eq!(fs::read(sandbox.path("chat")).unwrap(), bytes);
    }
}

#[test]
fn piped_lines_may_come_from_windows() {
    let (text, expected) = ("\u{feff}one ğ\r\nx\r\n/undo\r\ntwo", after("one ğ\ntwo\n"));
    assert_eq!(after(text), expected);
    assert_eq!(after(utf16(text, u16::to_le_bytes)), expected);
    assert_eq!(after(utf16(text, u16::to_be_bytes)), expected);
}

#[cfg(unix)]
#[test]
fn ctrl_c_stops_the_answer_and_keeps_the_chat() {
    use std::io::{Read, Write};

    let sandbox = Sandbox::new().with_endless_model();
    let mut child = sandbox.command("chat . --logit-bias 66=99 --state chat").spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"one\n/help\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    crate::support::signal(&child, "INT");
    let outcome = Outcome::of(child).ok();
    assert!(outcome.stderr.contains("interrupted") && outcome.stderr.contains("/undo"));
    assert_eq!(saved(&sandbox)[1].content(), format!("`{}", outcome.stdout.trim_end()));
}
