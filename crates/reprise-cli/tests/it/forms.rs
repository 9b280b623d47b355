//! Templates and grammars from files.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, utf16};

/// The text as editors on Unix and on Windows save it.
fn encodings(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [text.into(), utf16(&windows, u16::to_le_bytes), windows.into()]
}

#[test]
fn a_template_file_takes_the_place_of_the_models() {
    let sandbox = Sandbox::new();
    let tokens = |line: &str, stdin: &str| sandbox.pipe(line, stdin).json()["tokens"].take();
    let tokenize = "tokenize MODEL --json";
    let run = "run MODEL -n 8 --seed 1 --ignore-eos --json";
    let (text, own) = ("Q: hi\nA:", "--chat-template own.jinja");
    let expected = [tokens(tokenize, text), tokens(&format!("{run} --raw"), text)];
    for bytes in encodings("Q: {{ messages[0].content }}\nA:\n") {
        fs::write(sandbox.path("own.jinja"), bytes).unwrap();
        assert_eq!(tokens(&format!("{tokenize} --chat {own}"), "hi"), expected[0]);
        assert_eq!(tokens(&format!("{run} {own}"), "hi"), expected[1]);
    }
    fs::write(sandbox.path("own.jinja"), "{% if %}").unwrap();
    for line in ["run MODEL hi", "chat MODEL", "serve MODEL --port 0"] {
        sandbox.run(&format!("{line} {own}")).refuses("template");
    }
}

#[test]
fn an_answer_has_the_form_that_was_asked_for() {
    let sandbox = Sandbox::new();
    let answer = |flags: &str| sandbox.run(&format!("run MODEL hi --seed 3 {flags}")).ok().stdout;
    let schema = r#"{"type": "object", "required": ["a"], "additionalProperties": false,
        "properties": {"a": {"enum": [7]}}}"#;
    for bytes in encodings(schema) {
        fs::write(sandbox.path("schema"), bytes).unwrap();
        let value: Value = serde_json::from_str(&answer("--schema schema")).unwrap();
        assert_eq!(value, json!({ "a": 7 }));
    }
    for (flag, grammar) in
        [("--lark", "start: \"x\" y\ny: \"y\"\n"), ("--gbnf", "root ::= \"x\" y\ny ::= \"y\"\n")]
    {
        for bytes in encodings(grammar) {
            fs::write(sandbox.path("grammar"), bytes).unwrap();
            assert_eq!(answer(&format!("{flag} grammar")), "xy\n");
        }
    }
    for flags in ["--regex -[1-9]{3}", "--regex -[1-9]{3} --raw"] {
        assert!((-999..-110).contains(&answer(flags).trim_end().parse::<i32>().unwrap()));
    }
}
