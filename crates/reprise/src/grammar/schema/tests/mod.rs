//! A rewritten schema, as llguidance runs it, takes valid values and no others.

mod keywords;
mod patterns;
mod random;
mod refusals;

use serde_json::Value;

use crate::Grammar;
use crate::grammar::probe::Probe;

fn probe(schema: &Value) -> Probe {
    Probe::new(&Grammar::json_schema(schema.clone()))
        .unwrap_or_else(|error| panic!("{schema}: {error}"))
}

/// `valid` and `invalid` are arrays of values.
#[track_caller]
fn assert_takes(schema: Value, valid: Value, invalid: Value) {
    // A schema in the normal form keeps its meaning when it is rewritten again.
    for probe in [probe(&schema), probe(&super::rewrite(&schema).unwrap())] {
        for (values, is_valid) in [(&valid, true), (&invalid, false)] {
            for value in values.as_array().unwrap() {
                assert_eq!(probe.takes(&value.to_string()), is_valid, "{value} under {schema}");
            }
        }
    }
}
