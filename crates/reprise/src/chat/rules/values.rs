//! Rules for a call's arguments. llguidance writes those in JSON; the other notations follow the schema here.
//!
//! The schema is in the normal form that `grammar::schema` gives it, so every notation takes the same keywords.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::lark::{Lark, quoted, spelt};
use super::lists::{self, Entry, Others};
use super::strings;
use crate::chat::dialect::{Format, Literal, Notation, Spelling, Tags};
use crate::chat::parse::fits_identifier;
use crate::chat::schema::{kind_of, resolve};
use crate::grammar::MAX_BYTES;
use crate::grammar::schema::{embedded, json_rule, raw_string};
use crate::{Error, Result};

static ANY: Value = Value::Bool(true);
/// A key that the schema does not name, where no quotes enclose it.
const BARE_KEY: &str = r#"/[^\x00-\x20\s<>"'=:,(){}\[\]\\]+/"#;
const QUOTED_KEY: &str = r#"/[^\x00-\x1F"'\\]*/"#;

/// Where a value stands, which decides how it is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// It is the object of all the arguments.
    Call,
    Argument,
    /// It is within an array or an object.
    Nested,
}

struct Values<'a, 'b> {
    lark: &'a mut Lark<'b>,
    format: &'b Format,
    root: &'a Value,
    /// The rule for each schema, so that one which refers to itself ends.
    names: HashMap<(Place, String), String>,
    undefined: Vec<(String, Place, Value)>,
}

/// A rule for arguments under the rewritten schema `root`.
pub fn arguments(lark: &mut Lark, root: &Value) -> Result<String> {
    let format = &lark.dialect.format;
    let mut root = root.clone();
    if format.values.sorts_keys {
        sort_properties(&mut root);
    }
    if let Notation::Json = format.notation {
        let body = spaced_json(root, format)?;
        return Ok(lark.rule(&body));
    }
    let mut values =
        Values { lark, format, root: &root, names: HashMap::new(), undefined: Vec::new() };
    let top = values.value(&root, Place::Call);
    while let Some((name, place, schema)) = values.undefined.pop() {
        if values.lark.text.len() > MAX_BYTES {
            return Err(Error::Grammar(format!("its grammar has more than {MAX_BYTES} bytes")));
        }
        let body = values.body(&schema, place)?;
        values.lark.define(&name, &body);
    }
    Ok(top)
}

/// A template that sorts keys has taught its model that order.
fn sort_properties(schema: &mut Value) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        let mut sorted = Vec::from_iter(std::mem::take(properties));
        sorted.sort_by_cached_key(|(key, _)| key.to_lowercase());
        properties.extend(sorted);
    }
    match schema {
        Value::Object(members) => members.values_mut().for_each(sort_properties),
        Value::Array(items) => items.iter_mut().for_each(sort_properties),
        _ => {}
    }
}

/// The body of a rule for JSON, spaced as the template writes it.
fn spaced_json(schema: Value, format: &Format) -> Result<String> {
    let values = &format.values;
    if values.spelling == Spelling::LooseJson {
        return embedded(&schema);
    }
    let options = json!({
        "whitespace_flexible": false,
        "item_separator": values.comma,
        "key_separator": values.colon,
        "json_allow_general_unicode_escapes": values.escapes_non_ascii,
    });
    Ok(json_rule(schema, options))
}

/// The type that one of a schema's alternatives names or implies.
fn kind(case: &Value) -> Option<&str> {
    let named = case["type"].as_str().map(|name| if name == "integer" { "number" } else { name });
    named.or(case["enum"].get(0).map(kind_of))
}

impl Values<'_, '_> {
    /// The name of the rule for a value.
    fn value(&mut self, schema: &Value, place: Place) -> String {
        let name = self.names.entry((place, schema.to_string())).or_insert_with(|| {
            let name = self.lark.name();
            self.undefined.push((name.clone(), place, schema.clone()));
            name
        });
        name.clone()
    }

    fn body(&mut self, schema: &Value, place: Place) -> Result<String> {
        if let Some(target) = schema["$ref"].as_str().and_then(|to| resolve(self.root, to)) {
            return Ok(self.value(target, place));
        }
        if let Some(cases) = schema["anyOf"].as_array() {
            return Ok(Vec::from_iter(cases.iter().map(|case| self.value(case, place))).join(" | "));
        }
        let Some(kind) = kind(schema) else {
            let kinds = ["string", "number", "boolean", "null", "array", "object"];
            return self
                .body(&json!({ "anyOf": kinds.map(|kind| json!({ "type": kind })) }), place);
        };
        let mut keys = schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
        if let Some(key) = keys.find(|key| !self.can_spell(key, place)) {
            return Err(Error::Grammar(format!(
                "this model's format of calls cannot write the key {key:?}; rename it"
            )));
        }
        match (&self.format.notation, place) {
            (Notation::Tags(tags), Place::Call) => Ok(self.tags(schema, tags)),
            (Notation::Tags(tags), Place::Argument) => Ok(self.tagged(schema, kind, tags)),
            (Notation::Literal(literal), Place::Call) => Ok(self.literal(schema, literal)),
            _ => self.untagged(schema, kind, place),
        }
    }

    /// Whether the parser would read this key back, from an object that stands in `place`.
    fn can_spell(&self, key: &str, place: Place) -> bool {
        let is_bare = !key.is_empty() && key.trim() == key && !key.contains('\n');
        match (&self.format.notation, place) {
            (Notation::Tags(tags), Place::Call) => {
                is_bare
                    && !tags
                        .infix("string")
                        .trim_start()
                        .chars()
                        .take(1)
                        .any(|end| key.contains(end))
            }
            (Notation::Literal(literal), Place::Call) if literal.quotation_mark().is_some() => {
                is_bare && key.chars().all(fits_identifier)
            }
            _ if self.format.values.spelling == Spelling::Bare => {
                is_bare
                    && !key.contains(':')
                    && !key.starts_with(['"', '\'', '(', ')', '[', ']', '{', '}', ','])
            }
            _ => true,
        }
    }

    /// All the arguments, in tags.
    fn tags(&mut self, schema: &Value, tags: &Tags) -> String {
        let (open, separator) = (self.lark.markup(&tags.open), self.lark.markup(&tags.separator));
        let members =
            self.members(schema, Place::Argument, &separator, |key| format!("{open} {key}"));
        let may_be_empty =
            schema["required"].get(0).is_none() && schema["minProperties"].as_u64() < Some(1);
        match may_be_empty && !tags.empty.is_empty() {
            true => format!("{members} | {}", spelt(&tags.empty)),
            false => members,
        }
    }

    /// One value with its tags, from after its key.
    fn tagged(&mut self, schema: &Value, kind: &str, tags: &Tags) -> String {
        let infix = self.lark.markup(tags.infix(kind));
        if kind == "string" {
            let text = strings::raw(schema, tags.guard.as_ref());
            return format!("{infix} {}", self.lark.until(&text, &tags.close));
        }
        format!("{infix} {} {}", self.value(schema, Place::Nested), self.lark.markup(&tags.close))
    }

    /// All the arguments with bare keys, from after the opening bracket.
    fn literal(&mut self, schema: &Value, literal: &Literal) -> String {
        let (assign, separator) = (spelt(&literal.assign), spelt(&literal.separator));
        let members =
            self.members(schema, Place::Argument, &separator, |key| format!("{key} {assign}"));
        format!("{members} {}", quoted(&literal.close.to_string()))
    }

    fn untagged(&mut self, schema: &Value, kind: &str, place: Place) -> Result<String> {
        let values = &self.format.values;
        let is_json = matches!(values.spelling, Spelling::Json | Spelling::LooseJson);
        let (comma, colon) = match values.spelling {
            Spelling::LooseJson => (spelt(", "), spelt(": ")),
            _ => (spelt(&values.comma), spelt(&values.colon)),
        };
        Ok(match kind {
            "string" if place == Place::Argument || !is_json => self.string(schema, place),
            "array" | "object" if is_json && !schema.to_string().contains("\"$ref\"") => {
                spaced_json(schema.clone(), self.format)?
            }
            "array" => format!(r#""[" {} "]""#, self.items(schema, &comma)),
            "object" => {
                let key = |key: &str| match values.spelling {
                    Spelling::Bare => format!("{key} {colon}"),
                    Spelling::Python => format!(r#"("'" {key} "'" | "\"" {key} "\"") {colon}"#),
                    _ => format!(r#""\"" {key} "\"" {colon}"#),
                };
                format!(r#""{{" {} "}}""#, self.members(schema, Place::Nested, &comma, key))
            }
            // Templates print these as Python does unless they take care, and models write both.
            "null" => r#""null" | "None""#.into(),
            "boolean" => {
                let allowed = schema["enum"].as_array();
                let words =
                    [(true, r#""true" | "True""#), (false, r#""false" | "False""#)].into_iter();
                let words =
                    words.filter(|word| allowed.is_none_or(|all| all.contains(&word.0.into())));
                Vec::from_iter(words.map(|word| word.1)).join(" | ")
            }
            _ => spaced_json(schema.clone(), self.format)?,
        })
    }

    fn string(&mut self, schema: &Value, place: Place) -> String {
        match &self.format.notation {
            Notation::Literal(literal @ Literal { quote, .. })
                if literal.quotation_mark().is_none() =>
            {
                format!(
                    "{} {}",
                    self.lark.markup(quote),
                    self.lark.until(&raw_string(schema), quote)
                )
            }
            _ => self.lark.terminal(&strings::python(schema, place == Place::Argument)),
        }
    }

    /// An object's members, whose values stand in `place`. `write_key` puts a key's markup around it.
    fn members(
        &mut self,
        schema: &Value,
        place: Place,
        separator: &str,
        write_key: impl Fn(&str) -> String,
    ) -> String {
        let is_quoted = place == Place::Nested && self.format.values.spelling != Spelling::Bare;
        let required = schema["required"].as_array().into_iter().flatten();
        let required: HashSet<_> = required.filter_map(Value::as_str).collect();
        let (mut declared, mut keys) = (Vec::new(), Vec::new());
        for (key, value) in schema["properties"].as_object().into_iter().flatten() {
            let escaped = quoted(key);
            let written = quoted(if is_quoted { &escaped[1..escaped.len() - 1] } else { key });
            if value != false {
                let rule = format!("{} {}", write_key(&written), self.value(value, place));
                declared.push(Entry { rule, is_required: required.contains(&**key) });
            }
            keys.push(written);
        }

        let mut other_key = String::from(if is_quoted { QUOTED_KEY } else { BARE_KEY });
        if !keys.is_empty() {
            other_key += &format!(" & ~({})", keys.join(" | "));
        }
        let patterns = schema["patternProperties"].as_object().into_iter().flatten();
        let patterns = patterns.map(|(pattern, value)| {
            (format!("{other_key} & {}", raw_string(&json!({ "pattern": pattern }))), value)
        });
        let additional = (other_key.clone(), schema.get("additionalProperties").unwrap_or(&ANY));
        let mut others = Vec::new();
        for (key, value) in patterns.chain([additional]).filter(|(_, value)| *value != false) {
            others.push(format!(
                "{} {}",
                write_key(&self.lark.terminal(&key)),
                self.value(value, place)
            ));
        }
        let rule = (!others.is_empty()).then(|| self.lark.rule(&others.join(" | ")));
        let others = rule.map(|rule| bounded(rule, schema, "Properties", required.len()));
        lists::members(self.lark, &declared, others, separator)
    }

    fn items(&mut self, schema: &Value, separator: &str) -> String {
        let (least, most) = (schema["minItems"].as_u64(), schema["maxItems"].as_u64());
        let prefix = schema["prefixItems"].as_array().map_or(&[][..], Vec::as_slice);
        let allowed =
            (0..most.unwrap_or(u64::MAX)).zip(prefix).take_while(|(_, item)| *item != false);
        let first = Vec::from_iter(allowed.map(|(index, item)| Entry {
            rule: self.value(item, Place::Nested),
            is_required: Some(index) < least,
        }));
        let item = schema.get("items").unwrap_or(&ANY);
        let rule =
            (item != false && first.len() == prefix.len()).then(|| self.value(item, Place::Nested));
        let others = rule.map(|rule| bounded(rule, schema, "Items", first.len()));
        lists::items(self.lark, &first, others, separator)
    }
}

/// As many further entries as the schema's `min…` and `max…` allow beside the `known` ones.
fn bounded(rule: String, schema: &Value, entries: &str, known: usize) -> Others {
    let bound =
        |end| schema[format!("{end}{entries}")].as_u64().map(|n| n.saturating_sub(known as u64));
    Others { rule, least: bound("min").unwrap_or(0), most: bound("max") }
}
