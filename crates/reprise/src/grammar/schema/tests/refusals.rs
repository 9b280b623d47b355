//! What cannot be enforced is refused by its place, or dropped alone.

use serde_json::{Value, json};

use super::probe;
use crate::grammar::schema::{relax, rewrite};

#[test]
fn a_keyword_is_refused_or_dropped_by_its_place() {
    let wide: Value = (0..501).map(|n| (n.to_string(), json!({}))).collect();
    let chained: Value = (0..12).map(|n| (format!("a{n}"), json!([format!("b{n}")]))).collect();
    for (inner, keyword, words, allowed) in [
        (json!({ "type": "array", "uniqueItems": true }), "uniqueItems", "enum", json!([1, 1])),
        (json!({ "type": "string", "pattern": r"(a)\1" }), "pattern", "backreference", json!("b")),
        (json!({ "type": "string", "pattern": "(?<!a)b" }), "pattern", "lookbehind", json!("a")),
        (json!({ "type": "string", "pattern": "([" }), "pattern", "not a valid", json!("a")),
        (
            json!({ "type": "string", "pattern": "^(?!.*a.{30}$)" }),
            "pattern",
            "too complex",
            json!("a"),
        ),
        (
            json!({ "type": "string", "not": { "pattern": r"(a)\1" } }),
            "not/pattern",
            "backreference",
            json!("aa"),
        ),
        (
            json!({ "type": "string", "maxLength": "5" }),
            "maxLength",
            "whole number",
            json!("abcdef"),
        ),
        (
            json!({ "type": "string", "oneOf": [{ "format": "ipv4" }, { "format": "ipv6" }] }),
            "oneOf",
            "anyOf",
            json!("::"),
        ),
        (json!({ "type": "number", "not": { "type": "integer" } }), "not", "rules out", json!(1)),
        (
            json!({ "type": "array", "contains": {}, "maxContains": 1 }),
            "maxContains",
            "enforced",
            json!([1, 2]),
        ),
        (json!({ "type": "number", "multipleOf": 0.07 }), "multipleOf", "rounder", json!(1)),
        (
            json!({ "type": "integer", "multipleOf": 99_991, "allOf": [{ "multipleOf": 99_989 }] }),
            "allOf/0/multipleOf",
            "digits",
            json!(99_991),
        ),
        (json!({ "type": "integer", "multipleOf": 99_999_989 }), "multipleOf", "rounder", json!(1)),
        (json!({ "type": "number", "minimum": 1e20 }), "minimum", "beyond", json!(1)),
        (json!({ "type": "object", "minProperties": 2 }), "minProperties", "repeating", json!({})),
        (
            json!({ "type": "object", "properties": wide }),
            "properties",
            "limit is 500",
            json!({ "7": 1 }),
        ),
        (json!({ "type": "object", "dependencies": chained }), "dependencies", "256", json!({})),
        (json!({ "type": "integer", "const": u64::MAX }), "const", "exactly", json!(1)),
        (json!({ "type": "null", "$ref": "other.json" }), "$ref", "other.json", json!(null)),
    ] {
        let schema = json!({ "type": "object", "properties": { "a/b": inner, "on": { "type": "boolean" } }, "required": ["a/b", "on"] });
        let error = rewrite(&schema).unwrap_err().to_string();
        assert!(
            error.contains(&format!("at /properties/a~1b/{keyword}: ")) && error.contains(words),
            "{error}"
        );
        let (relaxed, warnings) = relax(&schema);
        assert!(matches!(&warnings[..], [warning] if error.contains(warning)), "{warnings:?}");
        let takes = |value: Value| probe(&relaxed).takes(&value.to_string());
        assert!(takes(json!({ "a/b": allowed, "on": true })), "{keyword}");
        assert!(
            !takes(json!({ "a/b": allowed, "on": 1 }))
                && !takes(json!({ "a/b": true, "on": true })),
            "{keyword}"
        );
    }
}

#[test]
fn a_schema_without_values_or_without_end_is_refused() {
    for (schema, words) in [
        (json!(false), "no value"),
        (json!({ "type": "integer", "minimum": 1.2, "maximum": 1.8 }), "no value"),
        (json!({ "type": "object", "required": ["a"], "additionalProperties": false }), "no value"),
        (json!({ "anyOf": [{ "$ref": "#" }, { "type": "null" }] }), "back to itself"),
        (json!([]), "must be an object"),
    ] {
        let error = rewrite(&schema).unwrap_err().to_string();
        assert!(error.contains(words) && relax(&schema).1.len() == 1, "{error}");
    }
}

#[test]
fn long_lists_of_alternatives_are_rewritten() {
    let constants: Value =
        (0..20_000).map(|n| json!({ "type": "integer", "const": n, "title": "n" })).collect();
    assert_eq!(
        rewrite(&json!({ "oneOf": constants })).unwrap()["enum"].as_array().unwrap().len(),
        20_000
    );
    let tagged = |n| json!({ "type": "object", "properties": { "tag": { "const": n } }, "required": ["tag"] });
    let objects: Value = (0..500).map(tagged).collect();
    assert_eq!(
        rewrite(&json!({ "oneOf": objects })).unwrap()["anyOf"].as_array().unwrap().len(),
        500
    );
}

#[test]
fn references_that_double_at_each_step_stay_shared() {
    let next = |n: usize| json!({ "$ref": format!("#/$defs/{}", n + 1) });
    let step = |n| {
        if n < 200 {
            json!({ "type": "array", "prefixItems": [next(n), next(n)] })
        } else {
            json!({})
        }
    };
    let steps: Value = (0..=200).map(|n| (n.to_string(), step(n))).collect();
    assert!(
        rewrite(&json!({ "$defs": steps, "$ref": "#/$defs/0" })).unwrap().to_string().len()
            < 30_000
    );
}

/// Each of these would take minutes, or gigabytes.
#[test]
fn the_work_on_a_schema_is_bounded() {
    let each = |count, part: fn(usize) -> Value| (0..count).map(part).collect::<Value>();
    let uses = each(20_000, |n| json!({ "$ref": "#/$defs/long", "minLength": n }));
    for schema in [
        json!({ "$defs": { "long": { "const": "k".repeat(500_000) } }, "prefixItems": uses }),
        json!({ "allOf": each(20_000, |n| json!({ "required": [format!("{n:0500}")] })) }),
        json!({ "anyOf": each(100, |n| json!({ "pattern": r"\p{L}".repeat(500 + n) })) }),
    ] {
        assert!(rewrite(&schema).unwrap_err().to_string().contains("too complex"));
    }
}
