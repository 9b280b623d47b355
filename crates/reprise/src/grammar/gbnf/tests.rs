//! A translated grammar takes the texts of its GBNF, wherever its rules end.

use std::collections::BTreeSet;

use super::to_lark;
use crate::Grammar;
use crate::grammar::probe::{Probe, TOKENIZER};
use crate::support::Random;

fn probe(source: &str) -> Probe {
    Probe::new(&Grammar::gbnf(source)).unwrap_or_else(|error| panic!("{source}: {error}"))
}

#[test]
fn no_rule_is_greedy() {
    let nested = "\nnested ::= \"(\" nested \")\" | \"x\"";
    for (rules, valid, invalid) in [
        ("root ::= sum \"\\n\"\nsum ::= (\"(\" sum \")\" | [0-9]+) [ \\n]*", "(4 )\n", "(4 )"),
        ("root ::= [a-z]+ nested", "abx", "x"),
        ("root ::= .* nested", "é(x)(x)", "(x)("),
        ("root ::= \"x\" nested | \"xxy\" nested", "xx", "xxy"),
        ("root ::= [а-я]+ (nested | \"я\")", "дая", "да"),
    ] {
        let probe = probe(&format!("{rules}{nested}"));
        assert!(probe.takes(valid) && !probe.takes(invalid), "{rules}");
    }
}

#[test]
fn the_odd_corners_of_the_notation_are_read() {
    let deep = format!("root ::= {}\"a\"{}", "(".repeat(200), " \"b\"?)+".repeat(200));
    for (source, valid, invalid) in [
        (r"root ::= [] [^] [z-ab] [\uD7FF-\uDFFF\U0010FFFF-\UFFFFFFFF]", "b\u{D7FF}", "m\u{D7FF}"),
        (
            "root ::= \"a\"{0} \"\\x7F\\x00\" # note\r\nunused ::= [^\\x00-\\U0010FFFF]",
            "\x7F\0",
            "a\x7F\0",
        ),
        (&deep, "abb", "b"),
    ] {
        let probe = probe(source);
        assert!(probe.takes(valid) && !probe.takes(invalid), "{source}");
    }
}

#[test]
fn tokens_are_named_by_their_text() {
    let name = str::from_utf8(TOKENIZER.token_bytes(1)).unwrap();
    let probe = probe(&format!("root ::= {name} !{name}* {name} <[50-52,60]>"));
    assert!(probe.takes_tokens(&[1, 70, 300, 1, 51]) && !probe.takes_tokens(&[1, 1, 1, 60]));
    assert!(!probe.takes_tokens(&[1, 70]));
    assert!(
        to_lark("root ::= <no such token>", &TOKENIZER)
            .unwrap_err()
            .to_string()
            .contains("one token")
    );
}

#[test]
fn a_long_text_of_a_rule_that_calls_itself_last_is_taken() {
    let probe = probe("root ::= \"(\" root \")\" | word\nword ::= [a-z] word?");
    assert!(probe.takes(&format!("({})", "a".repeat(30_000))));
}

/// The lexer is what makes masks fast, so a conflict elsewhere must not take a string from it.
#[test]
fn a_quoted_string_stays_one_lexeme() {
    let source = r#"root ::= item "\n"
        item ::= ("[" item* "]" | "<" [^>]* ">") [ \n]*"#;
    let lark = to_lark(source, &TOKENIZER).unwrap();
    assert!(
        lark.lines().any(|line| line.starts_with('P')
            && line.contains(r#""<""#)
            && line.contains(r#"">""#)),
        "{lark}"
    );
}

#[test]
fn a_grammar_that_forces_text_without_end_fails() {
    let probe = probe(r#"root ::= "ab"? root{1,2} root{1,2}"#);
    assert!(probe.sample(&mut Random(1), b"").is_err());
}

const RULES: [&str; 3] = ["root", "one", "two"];
const LONGEST: usize = 5;

type Texts = BTreeSet<String>;

fn product(left: &Texts, right: &Texts) -> Texts {
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
    pairs.filter(|(a, b)| a.len() + b.len() <= LONGEST).map(|(a, b)| format!("{a}{b}")).collect()
}

/// A random expression, and its short texts if the rules have `known` ones.
fn expression(random: &mut Random, depth: usize, known: &[Texts]) -> (String, Texts) {
    let texts = |texts: &[&str]| Texts::from_iter(texts.iter().map(|&text| text.into()));
    if depth == 0 || random.below(5) == 0 {
        return match random.below(8) {
            rule @ 0..3 => (RULES[rule].into(), known[rule].clone()),
            3 => ("[ab]".into(), texts(&["a", "b"])),
            other => {
                let text = ["a", "b", "ab", "ba"][other - 4];
                (format!("{text:?}"), texts(&[text]))
            }
        };
    }
    let ((a, left), (b, right)) =
        (expression(random, depth - 1, known), expression(random, depth - 1, known));
    let optional = &left | &texts(&[""]);
    match random.below(7) {
        0 => {
            (format!("({a})*"), (0..LONGEST).fold(texts(&[""]), |all, _| product(&all, &optional)))
        }
        1 => (format!("({a})? {b}"), product(&optional, &right)),
        2 => (format!("({a}){{1,2}}"), product(&left, &optional)),
        3 | 4 => (format!("({a} | {b})"), &left | &right),
        _ => (format!("{a} {b}"), product(&left, &right)),
    }
}

#[test]
fn random_grammars_take_exactly_their_texts() {
    let mut texts = vec![String::new()];
    for index in 0..(1 << LONGEST) - 1 {
        texts.extend(["a", "b"].map(|last| format!("{}{last}", texts[index])));
    }
    for seed in 0..200 {
        // The rules' texts are derived over and over, until no more are found.
        let mut known = vec![Texts::new(); RULES.len()];
        let bodies: Vec<_> = loop {
            let mut random = Random(seed);
            let (bodies, found) = RULES.iter().map(|_| expression(&mut random, 3, &known)).unzip();
            if std::mem::replace(&mut known, found) == known {
                break bodies;
            }
        };
        // Such a grammar may force text without end, and finding that out for each text is slow.
        if known[0].is_empty() {
            continue;
        }
        let source = String::from_iter(
            RULES.iter().zip(bodies).map(|(name, body)| format!("{name} ::= {body}\n")),
        );
        let probe = probe(&source);
        for text in &texts {
            assert_eq!(probe.takes(text), known[0].contains(text), "{text:?} in\n{source}");
        }
    }
}
