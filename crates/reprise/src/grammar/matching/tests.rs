//! A constraint gives what a plain matcher of llguidance gives alone, with less work and memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use llguidance::Matcher;
use serde_json::json;

use super::cursor::Cursor;
use super::*;
use crate::support::{Random, fixture};
use crate::{Grammar, Model};

thread_local! {
    /// Bytes that this thread has tokenised for grammars.
    pub static ENCODED_BYTES: Cell<usize> = const { Cell::new(0) };
}

fn compiler(name: &str) -> Compiler {
    Compiler::new(&Arc::new(Model::loader(fixture(name)).load_tokenizer().unwrap())).unwrap()
}

fn plain(compiler: &Compiler, grammar: &Grammar) -> Matcher {
    Matcher::new(Ok(compiler.parser(grammar, 0).unwrap().deep_clone()))
}

/// Follows the forced tokens, which must be the plain matcher's, and counts them.
fn follow_forced(compiler: &Compiler, grammar: &Grammar) -> usize {
    let (mut constraint, mut plain) =
        (compiler.start(grammar, 0).unwrap(), plain(compiler, grammar));
    let mut count = 0;
    while !plain.is_stopped() {
        let expected = plain.compute_ff_tokens().first().copied();
        assert_eq!(constraint.forced(), expected, "token {count} of {grammar:?}");
        let Some(token) = expected else { break };
        assert_eq!(constraint.advance(token).is_ok(), plain.consume_token(token).is_ok());
        count += 1;
    }
    count
}

/// Pieces whose tokens depend on their neighbours. Some tokenizers alter the last three.
const PIECES: [&str; 20] = [
    "the", " the", "1", "20", "123", "0000", "'s", "'", "!", " ", "    ", "\n", "in", "ing",
    "aaaa", "É", "🦉", "e\u{301}", "ﬁ", "▁",
];

fn text(random: &mut Random, pieces: &[&str], count: usize) -> String {
    (0..count).map(|_| pieces[random.below(pieces.len())]).collect()
}

fn assert_forced_tokens_are_plain(compiler: &Compiler, rounds: usize) {
    let (mut random, mut total) = (Random(1), 0);
    for _ in 0..rounds {
        let mut quoted = |pieces, count| json!(text(&mut random, pieces, count));
        let (usual, digits) = (&PIECES[..17], &PIECES[2..6]);
        let (altered, after) = (quoted(&PIECES, 60), quoted(usual, 100));
        for body in [
            format!("{}", quoted(usual, 150)),
            format!("{} /[a-z]+/", quoted(digits, 150)),
            format!("{} {altered} {after}", quoted(usual, 100)),
            format!("{} <[1]> {after}", quoted(usual, 100)),
            format!("{} <[1]> {altered} <[1]> {after}", quoted(usual, 100)),
        ] {
            total += follow_forced(compiler, &Grammar::lark(format!("start: {body}")));
        }
    }
    assert!(total > 400 * rounds, "{total}");
}

#[test]
fn forced_tokens_are_those_of_the_whole_text() {
    for name in
        ["llama", "text/digits", "text/llama", "text/split", "text/unigram", "text/spm.gguf"]
    {
        assert_forced_tokens_are_plain(&compiler(name), 1);
    }
}

#[test]
#[ignore = "needs a model, or a GGUF file with a vocabulary, whose path is in REPRISE_VOCABULARY"]
fn forced_tokens_are_those_of_the_whole_text_in_a_published_vocabulary() {
    assert_forced_tokens_are_plain(&compiler(&std::env::var("REPRISE_VOCABULARY").unwrap()), 20);
}

#[test]
fn a_forced_token_costs_the_same_in_a_long_text() {
    let compiler = compiler("llama");
    let cost = |repeats| {
        let grammar = Grammar::json_schema(json!({ "const": "ab ".repeat(repeats) }));
        let mut constraint = compiler.start(&grammar, 0).unwrap();
        // Finding the first token reads the whole text.
        constraint.forced().unwrap();
        ENCODED_BYTES.set(0);
        for _ in 0..300 {
            let token = constraint.forced().unwrap();
            constraint.advance(token).unwrap();
        }
        ENCODED_BYTES.get()
    };
    assert_eq!(cost(10_000), cost(330));
}

fn words(count: usize) -> Vec<String> {
    let mut random = Random(1);
    let mut word = || (0..10).map(|_| char::from(b'a' + random.below(26) as u8)).collect();
    (0..count).map(|_| word()).collect()
}

/// A choice, and a plain matcher that it must agree with.
struct Choice {
    cursor: Cursor,
    plain: Matcher,
    has_failed: bool,
}

impl Choice {
    fn many(compiler: &Compiler, grammar: &Grammar, count: usize) -> Vec<Self> {
        let start = Cursor::new(compiler.parser(grammar, 0).unwrap());
        let choice =
            |_| Self { cursor: start.clone(), plain: plain(compiler, grammar), has_failed: false };
        (0..count).map(choice).collect()
    }

    /// Takes the token that `pick` chooses among the allowed ones.
    fn step(&mut self, pick: impl FnOnce(&[u32]) -> u32) {
        assert_eq!(self.cursor.is_complete(), self.plain.is_stopped() && !self.plain.is_error());
        if self.plain.is_stopped() {
            return;
        }
        assert_eq!(self.cursor.forced_tokens(), self.plain.compute_ff_tokens());
        let mask = self.cursor.mask().ok().map(|mask| mask.to_list());
        assert_eq!(mask, self.plain.compute_mask_or_eos().ok().map(|mask| mask.to_list()));
        self.has_failed = mask.is_none_or(|allowed| {
            let token = pick(&allowed);
            let has_failed = self.cursor.advance(token).is_err();
            assert_eq!(has_failed, self.plain.consume_token(token).is_err());
            has_failed
        });
    }
}

fn copies<'a>(cursors: impl IntoIterator<Item = &'a Cursor>) -> usize {
    cursors.into_iter().filter_map(Cursor::lexer_address).collect::<HashSet<_>>().len()
}

#[test]
fn choices_share_a_large_grammar() {
    let (compiler, mut random) = (compiler("llama"), Random(1));
    let grammar = Grammar::json_schema(json!({ "enum": words(50_000) }));
    let mut cursors = vec![Cursor::new(compiler.parser(&grammar, 0).unwrap()); 64];
    let mut most = 0;
    while !cursors.iter().all(Cursor::is_complete) {
        for cursor in cursors.iter_mut().filter(|cursor| !cursor.is_complete()) {
            let allowed = cursor.mask().unwrap().to_list();
            cursor.advance(allowed[random.below(allowed.len())]).unwrap();
        }
        most = most.max(copies(&cursors));
    }
    assert!(most <= 4, "{most} copies");
}

#[test]
fn choices_that_split_up_get_what_they_would_alone() {
    let (mut compiler, mut random) = (compiler("llama"), Random(1));
    let grammar = Grammar::json_schema(
        json!({ "type": "array", "minItems": 9, "items": { "enum": words(5000) } }),
    );
    let mut outcomes = HashSet::new();
    // From a limit that each choice meets alone to one that only all together meet.
    for fuel in (0..10).map(|power| 200 << power) {
        compiler = compiler.with_step_fuel(fuel);
        let mut choices = Choice::many(&compiler, &grammar, 6);
        for _ in 0..30 {
            for choice in &mut choices {
                choice.step(|allowed| allowed[random.below(allowed.len())]);
            }
        }
        let failed = choices.iter().filter(|choice| choice.has_failed).count();
        let copies = copies(choices.iter().map(|choice| &choice.cursor));
        outcomes.insert(match (failed, copies) {
            (1.., _) => "some fail",
            (0, 1) => "all share",
            (0, _) => "they split up",
        });
    }
    assert_eq!(outcomes, ["some fail", "they split up", "all share"].into());
}

#[test]
fn choices_that_make_the_same_calls_share_however_hard_those_are() {
    let (mut compiler, mut outcomes) = (compiler("llama"), HashSet::new());
    let grammar = Grammar::json_schema(json!({ "enum": words(5000) }));
    for fuel in (0..8).map(|power| 200 << power) {
        compiler = compiler.with_step_fuel(fuel);
        let mut choices = Choice::many(&compiler, &grammar, 4);
        for _ in 0..14 {
            choices.iter_mut().for_each(|choice| choice.step(|allowed| allowed[0]));
        }
        // Choices that fail keep no copy.
        let expected = usize::from(!choices[0].has_failed);
        assert_eq!(copies(choices.iter().map(|choice| &choice.cursor)), expected, "{fuel}");
        outcomes.insert(expected);
    }
    assert_eq!(outcomes.len(), 2);
}
