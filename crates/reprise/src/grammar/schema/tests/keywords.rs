//! Each keyword, on values that are plainly valid or invalid.

use serde_json::{Value, json};

use super::{assert_takes, probe};
use crate::Grammar;
use crate::grammar::probe::Probe;
use crate::grammar::schema::{raw_string, rewrite};

#[test]
fn notes_and_keywords_that_constrain_nothing_are_passed_over() {
    assert_takes(
        json!({ "type": "string", "format": "file-path", "x-unit": 3 }),
        json!(["?"]),
        json!([1]),
    );
    assert_takes(
        json!({ "type": "string", "uniqueItems": true, "enum": null }),
        json!(["?"]),
        json!([[]]),
    );
    assert_takes(json!({ "type": "array", "uniqueItems": false }), json!([[1, 1]]), json!([1]));
    assert_takes(json!({ "uniqueItems": true, "maxItems": 1 }), json!([[1]]), json!([[1, 1]]));
    assert_takes(
        json!({ "if": { "type": "null" }, "minContains": 2, "not": false }),
        json!([null, []]),
        json!([]),
    );
    assert_takes(
        json!({ "$defs": { "unused": { "$ref": "far.json" } }, "type": "null" }),
        json!([null]),
        json!([1]),
    );
}

#[test]
fn known_formats_are_enforced() {
    for (format, valid, invalid) in [
        (
            "date",
            json!(["2024-02-29", "2000-02-29", "1999-12-31"]),
            json!(["2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"]),
        ),
        ("time", json!(["23:59:59.5Z", "00:00:00+05:30"]), json!(["24:00:00Z", "12:00:00"])),
        (
            "date-time",
            json!(["2024-05-06T07:08:09Z"]),
            json!(["2024-05-06", "2024-05-06 07:08:09Z"]),
        ),
        ("duration", json!(["P1Y2M3DT4H5M6S", "PT5M", "P2W"]), json!(["P", "PT", "P1H", "P1Y2W"])),
        ("email", json!(["a.b+c@mail.example"]), json!(["a..b@c", "a@-b", "a"])),
        ("hostname", json!(["a-1.example"]), json!(["-a", "a..b"])),
        ("ipv4", json!(["192.0.2.255"]), json!(["1.2.3", "1.2.3.256", "01.2.3.4"])),
        (
            "ipv6",
            json!(["::", "2001:db8::7", "1:2:3:4:5:6:7:8"]),
            json!(["1::2::3", "1:2:3:4::5:6:7:8"]),
        ),
        (
            "uri",
            json!(["https://u@example.org:80/a/%20?b#c", "urn:a:b", "file:///a"]),
            json!(["/a", "a:b c", "a:%2"]),
        ),
        (
            "uri-reference",
            json!(["", "../a:b", "//example.org", "a:b", "#c"]),
            json!([":a", "a b"]),
        ),
        ("iri", json!(["a:%C3%A9"]), json!(["a"])),
        ("uri-template", json!(["/a/{b}{?c,d*}"]), json!(["{", "{a b}"])),
        ("relative-json-pointer", json!(["0#", "12/a"]), json!(["/a", "01"])),
        ("json-pointer", json!(["", "/a~1b/"]), json!(["a", "/~2"])),
        (
            "uuid",
            json!(["01234567-89ab-cdef-0123-456789ABCDEF"]),
            json!(["0123456789abcdef0123456789abcdef"]),
        ),
        (
            "uuid4",
            json!(["01234567-89ab-4def-8123-456789abcdef"]),
            json!(["01234567-89ab-1def-8123-456789abcdef"]),
        ),
    ] {
        assert_takes(json!({ "type": "string", "format": format }), valid, invalid);
    }
}

#[test]
fn numbers_keep_their_bounds() {
    assert_takes(
        json!({ "type": "integer", "minimum": 1, "exclusiveMinimum": true, "maximum": 3.5 }),
        json!([2, 3]),
        json!([1, 4, 2.5]),
    );
    assert_takes(
        json!({ "type": "integer", "minimum": i64::MIN, "maximum": u64::MAX }),
        json!([-5, 1_u64 << 62]),
        json!([0.5]),
    );
    assert_takes(
        json!({ "type": "number", "minimum": f64::MIN, "maximum": f64::MAX }),
        json!([-5.5, 70]),
        json!(["1"]),
    );
    assert_takes(
        json!({ "allOf": [{ "multipleOf": 2 }, { "multipleOf": 3 }] }),
        json!([6, -12]),
        json!([2, 3]),
    );
    assert_takes(
        json!({ "enum": [0.3, 0.35, 1.0], "multipleOf": 0.1 }),
        json!([0.3, 1]),
        json!([0.35]),
    );
    assert_takes(
        json!({ "type": "integer", "not": { "enum": [0, 2] } }),
        json!([-1, 1, 3]),
        json!([0, 2]),
    );
}

#[test]
fn property_names_are_enforced() {
    let record = |names| json!({ "type": "object", "propertyNames": names, "additionalProperties": { "type": "null" } });
    assert_takes(record(json!({ "type": "string" })), json!([{ "": null }]), json!([{ "a": 1 }]));
    assert_takes(
        record(json!({ "enum": ["a", "b"] })),
        json!([{ "a": null, "b": null }]),
        json!([{ "c": null }, { "a": 1 }]),
    );
    assert_takes(
        record(json!({ "pattern": "^x", "maxLength": 2 })),
        json!([{ "x": null, "x1": null }]),
        json!([{ "y": null }, { "x12": null }, { "x": 1 }]),
    );
    assert_takes(
        record(json!({ "not": { "const": "id" } })),
        json!([{ "i": null, "idx": null }]),
        json!([{ "id": null }]),
    );
    assert_takes(
        json!({ "properties": { "long": {}, "a": {} }, "propertyNames": { "maxLength": 1 } }),
        json!([{ "a": 1, "b": 2 }]),
        json!([{ "long": 1 }]),
    );
}

#[test]
fn pattern_properties_may_overlap() {
    let schema = json!({
        "properties": { "id": { "type": "null" } },
        "patternProperties": { "^a": { "type": "integer" }, "z$": { "minimum": 5 } },
        "additionalProperties": { "type": "boolean" },
    });
    assert!(!probe(&schema).takes(r#"{"\u0061":true}"#));
    assert_takes(
        schema,
        json!([{ "id": null, "a": 1, "az": 5, "z": "", "m": true }]),
        json!([{ "az": 4 }, { "az": "" }, { "m": 1 }, { "id": true }]),
    );
    let tree = json!({ "type": "object", "properties": { "first": { "$ref": "#" } }, "patternProperties": { "": { "$ref": "#" } } });
    assert_takes(
        tree,
        json!([{ "first": { "a": {} }, "b": {} }]),
        json!([{ "first": { "a": 1 } }]),
    );
}

#[test]
fn the_number_of_properties_is_enforced() {
    let sized = |least, most| json!({ "properties": { "a": {}, "b": {}, "c": {} }, "minProperties": least, "maxProperties": most });
    assert_takes(
        sized(2, 2),
        json!([{ "a": 1, "c": 1 }, { "b": 1, "c": 1 }, { "c": 1, "x": 1 }]),
        json!([{ "a": 1 }, { "a": 1, "b": 1, "c": 1 }, { "a": 1, "b": 1, "x": 1 }]),
    );
    assert_takes(sized(1, 9), json!([{ "c": 1 }, { "x": 1 }, { "a": 1, "b": 1 }]), json!([{}]));
    assert!(!probe(&sized(2, 9)).takes(r#"{"x":1,"x":2}"#));
}

#[test]
fn one_of_takes_what_matches_exactly_one() {
    let pet = |kind, key: &str| json!({ "type": "object", "properties": { "kind": { "const": kind }, key: { "type": "integer" } }, "required": ["kind"] });
    let tagged = json!({ "$defs": { "cat": pet("cat", "lives"), "dog": pet("dog", "bones") }, "oneOf": [{ "$ref": "#/$defs/cat" }, { "$ref": "#/$defs/dog" }] });
    assert_takes(
        tagged,
        json!([{ "kind": "cat", "lives": 9 }, { "kind": "dog" }]),
        json!([{ "kind": "eel" }, { "kind": "dog", "bones": "" }]),
    );
    let either = json!({ "type": "object", "properties": { "a": {}, "b": {} }, "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] });
    assert_takes(either, json!([{ "a": 1 }, { "b": 1 }]), json!([{}, { "a": 1, "b": 1 }]));
    assert_takes(
        json!({ "oneOf": [{ "enum": [1, 2] }, { "enum": [2, 3] }] }),
        json!([1, 3]),
        json!([2]),
    );
    assert_takes(
        json!({ "type": "string", "oneOf": [{ "pattern": "^a" }, { "maxLength": 1 }] }),
        json!(["ab", "b", ""]),
        json!(["a", "bb"]),
    );
    assert_takes(
        json!({ "type": "array", "oneOf": [{ "items": { "type": "null" } }, { "items": { "type": "string" } }] }),
        json!([[null], ["", ""]]),
        json!([[], [null, ""]]),
    );
}

#[test]
fn dependencies_and_conditions_are_enforced() {
    let with = |keyword: &str, value| json!({ "type": "object", keyword: value, "properties": { "a": {}, "b": {} } });
    for keyword in ["dependencies", "dependentRequired"] {
        assert_takes(
            with(keyword, json!({ "b": ["a"] })),
            json!([{}, { "a": 1 }, { "a": 1, "b": 1 }]),
            json!([{ "b": 1 }]),
        );
    }
    for keyword in ["dependencies", "dependentSchemas"] {
        assert_takes(
            with(keyword, json!({ "a": { "properties": { "b": { "const": 2 } } } })),
            json!([{ "b": 1 }, { "a": 1, "b": 2 }]),
            json!([{ "a": 1, "b": 1 }]),
        );
    }
    assert_takes(
        with("not", json!({ "required": ["a", "b"] })),
        json!([{ "a": 1 }, { "b": 1 }]),
        json!([{ "a": 1, "b": 1 }]),
    );
    let case = |n| json!({ "if": { "properties": { "a": { "const": n } } }, "then": { "properties": { "b": { "minimum": n } } } });
    assert_takes(
        with("allOf", (0..20).map(case).collect()),
        json!([{ "a": 3, "b": 3 }, { "a": 20, "b": -1 }, { "b": 19 }]),
        json!([{ "a": 3, "b": 2 }, { "b": 18 }]),
    );
    assert_takes(
        json!({ "if": { "type": "string" }, "then": { "minLength": 1 }, "else": { "const": 0 } }),
        json!(["a", 0]),
        json!(["", 1]),
    );
}

#[test]
fn each_alternative_keeps_the_order_of_its_properties() {
    let options = json!([{ "properties": { "a": {}, "b": {} }, "required": ["a"] }, { "properties": { "b": {}, "a": { "type": "null" } } }]);
    let schema = json!({ "type": "object", "anyOf": options, "properties": { "c": {} } });
    assert_takes(
        schema,
        json!([{ "a": 1, "b": 1, "c": 1 }, { "b": 1, "a": null, "c": 1 }]),
        json!([{ "b": 1, "a": 1 }]),
    );
}

#[test]
fn arrays_keep_their_keywords() {
    assert_takes(
        json!({ "items": [{ "const": 1 }], "additionalItems": false }),
        json!([[], [1]]),
        json!([[2], [1, 1]]),
    );
    assert_takes(
        json!({ "prefixItems": [{ "const": 1 }], "items": { "const": 2 } }),
        json!([[1, 2]]),
        json!([[2], [1, 1]]),
    );
    assert_takes(
        json!({ "items": { "enum": ["a", "b", "c"] }, "uniqueItems": true, "minItems": 1 }),
        json!([["c", "a", "b"], ["b"]]),
        json!([[], ["a", "b", "a"]]),
    );
    assert_takes(
        json!({ "contains": { "const": 1 }, "minContains": 2 }),
        json!([[1, 1, 0]]),
        json!([[1], [1, 0]]),
    );
    assert_takes(
        json!({ "enum": [[1, { "a": null }], "x"] }),
        json!([[1, { "a": null }], "x"]),
        json!([[1], [1, {}]]),
    );
}

#[test]
fn unevaluated_keywords_see_through_references() {
    let schema = json!({
        "$defs": { "base": { "properties": { "a": {} }, "prefixItems": [{}] } },
        "allOf": [{ "$ref": "#/$defs/base" }], "properties": { "b": {} }, "unevaluatedProperties": false, "unevaluatedItems": false,
    });
    assert_takes(schema, json!([{ "a": 1, "b": 2 }, [1]]), json!([{ "c": 1 }, [1, 2]]));
}

#[test]
fn references_follow_ids_anchors_and_escapes() {
    let schema = json!({
        "$id": "https://example.org/a/root.json",
        "$defs": { "x y/z": { "const": 1 }, "b": { "$anchor": "two", "const": 2 }, "c": { "$id": "sub/c.json", "$defs": { "b": { "const": 3 } }, "$ref": "#/$defs/b" } },
        "prefixItems": [{ "$ref": "#/$defs/x%20y~1z" }, { "$ref": "#two" }, { "$ref": "../a/sub/c.json" }],
    });
    assert_takes(schema, json!([[1, 2, 3]]), json!([[2], [1, 1], [1, 2, 2]]));
    let list = json!({ "type": "object", "properties": { "next": { "$ref": "#", "required": ["n"] }, "n": {} } });
    assert_takes(
        list,
        json!([{ "next": { "next": { "n": 1 }, "n": 1 } }]),
        json!([{ "next": {} }]),
    );
}

#[test]
fn what_a_validator_may_pass_over_is_not_relied_on() {
    // Draft 7 ignores what stands beside a reference, so both branches match any string.
    let short = json!({ "$ref": "#/definitions/text", "maxLength": 1 });
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "definitions": { "text": { "type": "string" } },
        "oneOf": [short, { "type": "string", "minLength": 3 }],
    });
    assert_takes(schema, json!(["a"]), json!(["abc"]));
    assert_takes(
        json!({ "properties": { "a": { "required": true } } }),
        json!([{ "a": 1 }]),
        json!([{}]),
    );
}

#[test]
fn five_hundred_optional_properties_in_a_row_run() {
    let properties: Value =
        (0..=1000).map(|n| (format!("p{n}"), json!({ "type": "integer" }))).collect();
    let probe = probe(&json!({ "type": "object", "properties": properties, "required": ["p500"] }));
    assert!(probe.takes(r#"{"p0":1,"p1":2,"p500":3,"p1000":4}"#) && !probe.takes(r#"{"p0":1}"#));
    probe.sample(&mut crate::support::Random(1), b"").unwrap();
}

#[test]
fn an_escape_does_not_pass_a_named_key_off_as_another() {
    let probe = probe(&json!({ "items": { "properties": { "é": { "type": "null" } } } }));
    assert!(probe.takes(r#"[{"é":null,"a\n":1}]"#) && !probe.takes(r#"[{"\u00e9":1}]"#));
    assert_takes(
        json!({ "properties": { "bell": { "const": "\u{7}" } } }),
        json!([{ "bell": "\u{7}" }]),
        json!([{ "bell": "" }]),
    );
}

#[test]
fn a_raw_string_keeps_the_demands_of_its_schema() {
    for (schema, valid, invalid) in [
        (json!({ "type": "string", "format": "date" }), "2024-02-29", "2024-02-30"),
        (json!({ "type": "string", "pattern": "^(?!/)\"|/$", "maxLength": 3 }), "\"\n/", "\"abc"),
        (json!({ "type": "string", "pattern": "^(?=.*a)(?!b)" }), "ab", "ba"),
        (json!({ "enum": ["a\"b", "c"] }), "a\"b", "\"c\""),
    ] {
        let terminal = raw_string(&rewrite(&schema).unwrap());
        let probe = Probe::new(&Grammar::lark(format!("start: TEXT\nTEXT: {terminal}"))).unwrap();
        assert!(probe.takes(valid) && !probe.takes(invalid), "{terminal}");
    }
}

#[test]
fn a_bound_near_zero_is_moved_inwards() {
    assert_takes(
        json!({ "type": "number", "exclusiveMinimum": 1e-300 }),
        json!([0.001]),
        json!([0]),
    );
    assert_takes(json!({ "type": "number", "minimum": -5e-324 }), json!([0]), json!([-0.001]));
}

#[test]
fn an_escape_does_not_make_a_named_key_a_free_one() {
    let schema = json!({ "type": "object", "properties": { "a": { "type": "integer" }, "b": { "const": "\u{1b}" } } });
    let probe = probe(&schema);
    assert!(probe.takes(r#"{"a":1,"b":"\u001b"}"#) && !probe.takes(r#"{"\u0061":"x"}"#));
}
