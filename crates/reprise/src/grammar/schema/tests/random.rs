//! Under random schemas, all that the grammar allows is valid. A plain validator is the judge.

use serde_json::{Value, json};

use crate::Grammar;
use crate::grammar::probe::Probe;
use crate::grammar::schema::rewrite;
use crate::support::Random;

const KEYS: [&str; 3] = ["a", "b", "ab"];

fn pick<T: Clone>(random: &mut Random, options: &[T]) -> T {
    options[random.below(options.len())].clone()
}

fn value(random: &mut Random, depth: usize) -> Value {
    match random.below(if depth == 0 { 3 } else { 6 }) {
        0 => pick(random, &[json!(null), json!(true), json!(1.5)]),
        1 => random.below(4).into(),
        2 => pick(random, &["", "a", "b", "ab", "ba"]).into(),
        3 => (0..random.below(3)).map(|_| value(random, depth - 1)).collect(),
        _ => KEYS
            .into_iter()
            .filter_map(|key| match random.below(2) {
                0 => Some((key, value(random, depth - 1))),
                _ => None,
            })
            .collect(),
    }
}

/// A reference to the root stands only inside a value, so that validation ends.
fn schema(random: &mut Random, depth: usize, is_inside: bool) -> Value {
    let mut schema = json!({});
    for _ in 0..=random.below(3) {
        let same = |random: &mut Random| self::schema(random, depth - 1, is_inside);
        let inner = |random: &mut Random| self::schema(random, depth - 1, true);
        let (key, pattern) = (pick(random, &KEYS), pick(random, &["^a", "b$", "^[ab]*$"]));
        let (keyword, argument) = match random.below(if depth == 0 { 9 } else { 24 }) {
            0 | 1 => (
                "type",
                pick(random, &["integer", "number", "string", "array", "object", "object"]).into(),
            ),
            2 => ("enum", json!([value(random, 1), value(random, 0), value(random, 0)])),
            3 => {
                (pick(random, &["minimum", "maximum", "exclusiveMinimum"]), random.below(3).into())
            }
            4 => (
                pick(random, &["minLength", "maxLength", "minItems", "maxItems"]),
                random.below(3).into(),
            ),
            5 => (pick(random, &["minProperties", "maxProperties"]), random.below(3).into()),
            6 => ("pattern", pattern.into()),
            7 => ("required", json!([key])),
            8 if is_inside => ("$ref", "#".into()),
            8 => ("uniqueItems", true.into()),
            9..=11 => ("properties", json!({ key: inner(random), "b": inner(random) })),
            12 => ("patternProperties", json!({ pattern: inner(random), "^a": inner(random) })),
            13 => (pick(random, &["additionalProperties", "items"]), false.into()),
            14 | 15 => (
                pick(random, &["additionalProperties", "items", "contains", "propertyNames"]),
                inner(random),
            ),
            16 => ("prefixItems", json!([inner(random)])),
            17 | 18 => ("oneOf", json!([same(random), same(random)])),
            19 => (pick(random, &["anyOf", "allOf"]), json!([same(random), same(random)])),
            20 => ("not", same(random)),
            21 => ("dependentRequired", json!({ key: ["b"] })),
            22 => ("dependentSchemas", json!({ key: same(random) })),
            _ => {
                schema[pick(random, &["then", "else"])] = same(random);
                ("if", same(random))
            }
        };
        schema[keyword] = argument;
    }
    schema
}

fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
        }
        _ => a == b || a.is_number() && a.as_f64() == b.as_f64(),
    }
}

fn finds(pattern: &str, text: &str) -> bool {
    match pattern {
        "^a" => text.starts_with('a'),
        "b$" => text.ends_with('b'),
        _ => text.chars().all(|character| "ab".contains(character)),
    }
}

fn is_valid(root: &Value, schema: &Value, value: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema != false };
    let valid = |schema: &Value, value: &Value| is_valid(root, schema, value);
    let items = value.as_array().map_or(&[][..], Vec::as_slice);
    let members = || value.as_object().into_iter().flatten();
    let patterns = || schema["patternProperties"].as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, argument)| {
        let list = || argument.as_array().unwrap().iter();
        let matches = || list().filter(|option| valid(option, value)).count();
        let has_all = |keys: &Value| {
            keys.as_array().unwrap().iter().all(|key| value.get(key.as_str().unwrap()).is_some())
        };
        let within = |measure: Option<f64>| {
            measure.zip(argument.as_f64()).is_none_or(|(measure, bound)| match &keyword[..3] {
                "min" => measure >= bound,
                "max" => measure <= bound,
                _ => measure > bound,
            })
        };
        match keyword.as_str() {
            "type" => match argument.as_str().unwrap() {
                "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
                "number" => value.is_number(),
                "string" => value.is_string(),
                "array" => value.is_array(),
                _ => value.is_object(),
            },
            "enum" => list().any(|option| equal(option, value)),
            "minimum" | "maximum" | "exclusiveMinimum" => within(value.as_f64()),
            "minLength" | "maxLength" => {
                within(value.as_str().map(|text| text.chars().count() as f64))
            }
            "minItems" | "maxItems" => within(value.as_array().map(|items| items.len() as f64)),
            "minProperties" | "maxProperties" => {
                within(value.as_object().map(|members| members.len() as f64))
            }
            "pattern" => value.as_str().is_none_or(|text| finds(argument.as_str().unwrap(), text)),
            "required" => !value.is_object() || has_all(argument),
            "$ref" => valid(root, value),
            "uniqueItems" => (0..items.len()).all(|a| (0..a).all(|b| !equal(&items[a], &items[b]))),
            "properties" => members().all(|(key, inner)| valid(&argument[key], inner)),
            "patternProperties" => members().all(|(key, inner)| {
                patterns().all(|(pattern, schema)| !finds(pattern, key) || valid(schema, inner))
            }),
            "additionalProperties" => members().all(|(key, inner)| {
                schema["properties"].get(key).is_some()
                    || patterns().any(|(pattern, _)| finds(pattern, key))
                    || valid(argument, inner)
            }),
            "propertyNames" => members().all(|(key, _)| valid(argument, &json!(key))),
            "prefixItems" => list().zip(items).all(|(schema, item)| valid(schema, item)),
            "items" => items
                .iter()
                .skip(usize::from(schema["prefixItems"].is_array()))
                .all(|item| valid(argument, item)),
            "contains" => !value.is_array() || items.iter().any(|item| valid(argument, item)),
            "oneOf" => matches() == 1,
            "anyOf" => matches() > 0,
            "allOf" => matches() == list().len(),
            "not" => !valid(argument, value),
            "dependentRequired" => members().all(|(key, _)| argument.get(key).is_none_or(has_all)),
            "dependentSchemas" => members().all(|(key, _)| valid(&argument[key], value)),
            "if" => valid(&schema[if valid(argument, value) { "then" } else { "else" }], value),
            _ => true,
        }
    })
}

#[test]
fn nothing_invalid_is_allowed_and_most_that_is_valid_is() {
    let (mut random, mut valid, mut taken) = (Random(1), 0, 0);
    for _ in 0..300 {
        let schema = schema(&mut random, 3, false);
        if rewrite(&schema).is_err() {
            continue;
        }
        let probe = Probe::new(&Grammar::json_schema(schema.clone()))
            .unwrap_or_else(|error| panic!("{schema}: {error}"));
        for _ in 0..20 {
            let value = value(&mut random, 2);
            let (is_valid, is_taken) =
                (is_valid(&schema, &schema, &value), probe.takes(&value.to_string()));
            assert!(is_valid || !is_taken, "{value} under {schema}");
            (valid, taken) = (valid + usize::from(is_valid), taken + usize::from(is_taken));
        }
        for _ in 0..3 {
            let text = probe
                .sample(&mut random, b"{}[]\",:ab12")
                .unwrap_or_else(|error| panic!("{schema}: {error}"));
            // A number such as 1e999 is valid JSON, but no `f64`.
            let value = text.and_then(|text| serde_json::from_str(&text).ok());
            assert!(
                value.as_ref().is_none_or(|value| is_valid(&schema, &schema, value)),
                "{value:?} under {schema}"
            );
        }
    }
    // Most of the rest have their keys in another order.
    assert!(taken > 2000 && taken * 10 > valid * 9, "{taken} of {valid}");
}
