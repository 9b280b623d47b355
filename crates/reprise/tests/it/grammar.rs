//! Generated text stays within its grammar.

use reprise::{Engine, Finish, GenerateOptions, Grammar, Model, Request, Sampling, Speculation};
use serde_json::{Value, json};

use crate::support::*;

type Check = fn(&str) -> bool;

fn within(grammar: &Grammar, sampling: Sampling) -> GenerateOptions {
    with(GenerateOptions::new(sampling).max_tokens(1500), |options| {
        options.grammar = Some(grammar.clone())
    })
}

/// What the random model writes when only the grammar holds it.
fn texts(model: &Model, grammar: &Grammar) -> Vec<String> {
    let text = |seed| {
        let mut context = fresh(model, &tokens(seed, 5));
        let mut generation = context.generate(&within(grammar, seeded(seed))).unwrap();
        let tokens: Vec<_> = generation.by_ref().map(Result::unwrap).collect();
        assert_eq!(generation.finish(), Some(Finish::EndToken), "{}", text(&tokens));
        text(&tokens)
    };
    (0..12).map(text).collect()
}

#[test]
fn a_schema_is_enforced_behind_references() {
    let schema = json!({
        "$defs": { "mode": { "enum": ["fast", "slow 🦉"] } },
        "type": "object",
        "properties": {
            "zone": { "type": "string", "maxLength": 50000, "pattern": "^[a-c]{2}$" },
            "amount": { "type": "integer", "minimum": 3, "maximum": 40 },
            "mode": { "$ref": "#/$defs/mode" },
        },
        "required": ["zone", "amount", "mode"],
        "additionalProperties": false,
    });
    for text in texts(&load("llama"), &Grammar::json_schema(schema)) {
        let value: Value = serde_json::from_str(&text).unwrap();
        assert!(value.as_object().unwrap().keys().eq(["zone", "amount", "mode"]), "{text}");
        assert!(
            value["zone"].as_str().unwrap().len() == 2
                && (3..=40).contains(&value["amount"].as_i64().unwrap())
        );
        assert!(value["mode"] == "fast" || value["mode"] == "slow 🦉");
    }
}

#[test]
fn a_model_that_loves_whitespace_still_closes_its_object() {
    let model = load("llama");
    let spaces = [" ", "\n"].map(|text| (model.tokenizer().encode_plain(text).unwrap()[0], 50.0));
    let schema = json!({ "type": "object", "properties": { "a": { "type": "null" } }, "required": ["a"], "additionalProperties": false });
    let options =
        within(&Grammar::json_schema(schema), with(seeded(1), |s| s.logit_bias = spaces.into()));
    let text = text(&generate(&mut fresh(&model, &[5]), &options));
    assert!(
        text.len() > 60 && serde_json::from_str::<Value>(&text).unwrap() == json!({ "a": null }),
        "{text:?}"
    );
}

#[test]
fn regex_lark_and_gbnf_give_their_languages() {
    let model = load("llama");
    let is_nested = |text: &str| {
        let inner = text.trim_start_matches('(').trim_end_matches(')');
        inner == "x" && text.matches('(').count() == text.matches(')').count()
    };
    let is_code = |text: &str| {
        text.strip_prefix("a/\"").is_some_and(|rest| {
            (2..=3).contains(&rest.len()) && rest.chars().all(|c| "012-".contains(c))
        })
    };
    let cases: [(_, Check); 4] = [
        (Grammar::regex(r#"a/"[0-2\-]{2,3}"#), is_code),
        (
            Grammar::gbnf(
                "# A code.\nroot ::= \"\\x61/\\\"\" the-digit{2, 3} ( | \"\")\nthe-digit ::= [0-2-]",
            ),
            is_code,
        ),
        (Grammar::lark("start: \"x\" | \"(\" start \")\""), is_nested),
        (
            Grammar::gbnf("root ::= ws (\"x\" |\n  \"(\" root \")\") # Nested.\nws ::= \"\"?"),
            is_nested,
        ),
    ];
    for (grammar, is_valid) in cases {
        let texts = texts(&model, &grammar);
        assert!(
            texts.iter().all(|text| is_valid(text)) && texts.iter().any(|text| *text != texts[0]),
            "{texts:?}"
        );
    }
}

#[test]
fn forced_tokens_take_one_step_and_change_nothing() {
    let grammar = Grammar::regex("[ab] is the first letter, and the second is [ab]!");
    for model in ["llama", "qwen3_5"].map(load) {
        let (options, mut context) = (within(&grammar, seeded(1)), fresh(&model, &[5, 6]));
        let (mut generation, mut answer, mut steps) =
            (context.generate(&options).unwrap(), Vec::new(), Vec::new());
        while let Some(token) = generation.next() {
            answer.push(token.unwrap().id());
            steps.push(generation.usage().computed);
        }
        steps.dedup();
        assert!(answer.len() > 20 && steps.len() <= 3, "{steps:?}");
        // Log-probabilities need every row, so this stream takes no shortcut.
        let scored = with(options, |options| options.logprobs = Some(0));
        let mut drafting = context_with(&model, &speculating(Speculation::Context), &[5, 6]);
        assert_eq!(ids(&generate(&mut drafting, &scored)), answer);
    }
}

#[test]
fn a_bad_grammar_is_refused_with_its_place() {
    let engine = Engine::new(&load("llama"), &Default::default()).unwrap();
    let schema =
        json!({ "properties": { "a": { "items": { "type": "string", "pattern": "([" } } } });
    for (grammar, words) in [
        (Grammar::json_schema(schema), "/properties/a/items/pattern"),
        (Grammar::json_schema(json!({ "type": "array", "uniqueItems": true })), "uniqueItems"),
        (Grammar::json_schema(json!(7)), "schema"),
        (Grammar::regex("("), "regex"),
        (Grammar::lark("start: other"), "other"),
        (Grammar::lark("x".repeat(2 << 20)), "limit"),
        (Grammar::gbnf("root ::= a\na ::= [b"), "line 2"),
        (Grammar::gbnf("root ::= other"), "other"),
        (Grammar::gbnf(format!("root ::= {}", "(".repeat(100_000))), "nested"),
    ] {
        assert_refused(
            engine.submit(Request::new(vec![5], within(&grammar, seeded(1)))).map(drop),
            &[words],
        );
    }
}

#[test]
fn long_chains_and_wide_schemas_give_errors_or_run() {
    let model = load("llama");
    let chain = |links, last| {
        let rules = (0..links).map(|n| format!("a{n} ::= \"x\" a{}\n", n + 1));
        Grammar::gbnf(format!("root ::= a0\n{}a{links} ::= {last}", String::from_iter(rules)))
    };
    let links =
        |link: fn(usize) -> Value| (0..15_000).map(|n| (n.to_string(), link(n))).collect::<Value>();
    let references =
        links(
            |n| {
                if n < 14_999 { json!({ "$ref": format!("#/$defs/{}", n + 1) }) } else { json!({}) }
            },
        );
    for grammar in [
        chain(19_000, "\"y\""),
        chain(19_000, "root"),
        chain(30_000, "root"),
        Grammar::json_schema(json!({ "$defs": references, "$ref": "#/$defs/0" })),
        Grammar::json_schema(json!({ "type": "object", "properties": links(|_| json!({})) })),
        Grammar::json_schema(json!({ "type": 5, "k".repeat(400_000): vec![0; 250_000] })),
    ] {
        let options = within(&grammar, seeded(1)).max_tokens(2);
        if let Err(error) =
            fresh(&model, &[5]).generate(&options).and_then(|generation| generation.text())
        {
            assert!(matches!(error, reprise::Error::Grammar(_)), "{error}");
        }
    }
}

#[test]
fn damaged_grammars_give_errors_or_run() {
    let (model, mut random) = (load("llama"), Random(1));
    let whole = "root ::= (\"a\\u00e9\" | [^b-d\\]]{1,2} | <[5]>)+ next?\nnext ::= . root # end";
    for _ in 0..500 {
        let mut source: Vec<_> = whole.chars().collect();
        for _ in 0..=random.below(3) {
            let (from, to) = (random.below(source.len()), random.below(source.len()));
            source[to] = source[from];
        }
        let options = within(&Grammar::gbnf(String::from_iter(source)), seeded(1)).max_tokens(4);
        if let Err(error) =
            fresh(&model, &[5]).generate(&options).and_then(|generation| generation.text())
        {
            assert!(matches!(error, reprise::Error::Grammar(_)), "{error}");
        }
    }
}
