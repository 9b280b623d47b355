//! Rules for arguments in Gemma's and Qwen's own notations, which llguidance's JSON compiler cannot write.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::lark::{Lark, quoted, without};
use super::{ANY_SCHEMA, MAX_BYTES, spaced_json};
use crate::chat::dialect::Format;
use crate::chat::schema::{Leaf, Reader, kind};

const QUOTE: &str = "<|\"|>";
const END: &str = "</parameter>";

/// A key, the rule for its value, and whether it is required.
type Member = (String, String, bool);
type Body = Result<String, String>;

struct Values<'a, 'b> {
    lark: &'a mut Lark<'b>,
    reader: Reader<'a>,
    is_strict: bool,
    /// The rule for each schema, so that one which refers to itself ends.
    names: HashMap<String, String>,
    undefined: Vec<(String, Value)>,
}

/// A rule for the arguments under `root`. If it is strict, a keyword that cannot be enforced is an error.
pub fn arguments(lark: &mut Lark, root: &Value, is_strict: bool) -> Body {
    let is_xml = lark.dialect.format == Format::Xml;
    let mut values = Values {
        lark,
        reader: Reader::new(root),
        is_strict,
        names: HashMap::new(),
        undefined: Vec::new(),
    };
    let top = values.choice(root, if is_xml { Values::parameters } else { Values::object })?;
    while let Some((name, schema)) = values.undefined.pop() {
        let body = values.choice(&schema, if is_xml { Values::xml } else { Values::gemma })?;
        values.lark.define(&name, &body);
    }
    Ok(values.lark.rule(&top))
}

impl Values<'_, '_> {
    fn value(&mut self, schema: &Value) -> String {
        let name = self.names.entry(schema.to_string()).or_insert_with(|| {
            let name = self.lark.name();
            self.undefined.push((name.clone(), schema.clone()));
            name
        });
        name.clone()
    }

    fn choice(&mut self, schema: &Value, write: fn(&mut Self, &Leaf) -> Body) -> Body {
        let mut bodies = Vec::new();
        for leaf in self.reader.leaves(schema)? {
            if self.lark.text.len() > MAX_BYTES {
                return Err("it is too large".into());
            }
            let body = write(self, &leaf)?;
            bodies.push(self.lark.rule(&body));
        }
        if bodies.is_empty() { Err("it allows no value".into()) } else { Ok(bodies.join(" | ")) }
    }

    fn only(&self, leaf: &Leaf, known: &[&str]) -> Result<(), String> {
        match leaf.keys().find(|&key| key != "type" && !known.contains(&key.as_str())) {
            Some(key) if self.is_strict => {
                Err(format!("`{key}` cannot be enforced in this model's calls"))
            }
            _ => Ok(()),
        }
    }

    /// The declared members or, if there are none, the rule for any member's value.
    fn members(&mut self, leaf: &Leaf) -> Result<(Vec<Member>, Option<String>), String> {
        self.only(leaf, &["properties", "required", "additionalProperties"])?;
        let others = leaf.get("additionalProperties").unwrap_or(&ANY_SCHEMA);
        let required =
            leaf.get("required").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let mut declared =
            leaf.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        for key in required.iter().filter_map(Value::as_str) {
            declared.entry(key).or_insert_with(|| others.clone());
        }
        let free = (declared.is_empty() && others != false).then(|| self.value(others));
        let required: std::collections::HashSet<_> =
            required.iter().filter_map(Value::as_str).collect();
        let member = |(key, schema): (String, Value)| {
            let is_required = required.contains(&*key);
            (key, self.value(&schema), is_required)
        };
        Ok((declared.into_iter().map(member).collect(), free))
    }

    /// A terminal for a string's own characters.
    fn string(&self, leaf: &Leaf) -> Body {
        if let Some(text) = leaf.get("const").and_then(Value::as_str) {
            return Ok(quoted(text));
        }
        self.only(leaf, &["minLength", "maxLength", "pattern"])?;
        let mut text = format!("/(?s:.{})/", repeats(leaf, "minLength", "maxLength"));
        if let Some(pattern) = leaf.get("pattern").and_then(Value::as_str) {
            let (before, pattern) =
                pattern.strip_prefix('^').map_or(("ANY", pattern), |rest| ("", rest));
            let (after, pattern) =
                pattern.strip_suffix('$').map_or(("ANY", pattern), |rest| ("", rest));
            text += &format!(
                " & ({before} /(?:{})/ {after})",
                crate::grammar::regex_to_lark(pattern, "dw")
            );
        }
        Ok(text)
    }

    fn parameters(&mut self, leaf: &Leaf) -> Body {
        let (members, free) = self.members(leaf)?;
        if let Some(value) = free {
            return Ok(format!(r"(/<parameter=[^<>\n]+>\n/ {value})*"));
        }
        let members = members.iter().map(|(key, value, is_required)| {
            let tag = quoted(&format!("<parameter={key}>\n"));
            format!(" ({tag} {value}){}", if *is_required { "" } else { "?" })
        });
        Ok(format!("\"\"{}", String::from_iter(members)))
    }

    fn xml(&mut self, leaf: &Leaf) -> Body {
        let end = quoted(&format!("\n{END}\n"));
        if matches!(kind(leaf), None | Some("string")) {
            let text = self.string(leaf)?;
            return Ok(self.lark.terminal(&format!("({text} & {}) {end}", without(END))));
        }
        let mut schema = Value::Object(leaf.clone());
        let text = schema.to_string();
        if text.contains(r##""$ref":"#""##) {
            return Err(
                "a `$ref` to the whole schema cannot be enforced in this model's calls".into()
            );
        }
        for key in ["$defs", "definitions"].into_iter().filter(|_| text.contains("\"$ref\"")) {
            schema[key] = self.reader.root.get(key).cloned().unwrap_or_else(|| json!({}));
        }
        Ok(format!("{} {end}", self.lark.rule(&spaced_json(schema))))
    }

    fn gemma(&mut self, leaf: &Leaf) -> Body {
        match kind(leaf) {
            None => {
                self.only(leaf, &[])?;
                let kinds = ["string", "number", "boolean", "null", "array", "object"];
                Ok(self.value(&json!({ "type": kinds })))
            }
            Some("string") => {
                let text = self.string(leaf)?;
                Ok(format!("{} {}", self.lark.pieces(&[QUOTE]), self.lark.until(&text, QUOTE)))
            }
            Some("object") => self.object(leaf),
            Some("array") => {
                self.only(leaf, &["items", "minItems", "maxItems"])?;
                let item = self.value(leaf.get("items").unwrap_or(&ANY_SCHEMA));
                let bound = |key| leaf.get(key).and_then(Value::as_u64);
                let (least, most) = (bound("minItems").unwrap_or(0), bound("maxItems"));
                let more = most.map_or(String::new(), |most| most.saturating_sub(1).to_string());
                let more = match most {
                    Some(0) => return Ok(quoted("[]")),
                    Some(1) => String::new(),
                    _ => format!(r#"("," {item}){{{},{more}}}"#, least.saturating_sub(1)),
                };
                Ok(format!(r#""[" ({item} {more}){} "]""#, if least == 0 { "?" } else { "" }))
            }
            Some(_) => Ok(spaced_json(Value::Object(leaf.clone()))),
        }
    }

    fn object(&mut self, leaf: &Leaf) -> Body {
        let (mut members, free) = self.members(leaf)?;
        if let Some(value) = free {
            let member = format!("/[A-Za-z0-9_$.-]+:/ {value}");
            return Ok(format!(r#""{{" ({member} ("," {member})*)? "}}""#));
        }
        // Gemma's template sorts the keys, so that is the order it knows.
        members.sort_by_key(|member| member.0.to_lowercase());
        // What may follow the brace, and what may follow a member.
        let (mut first, mut rest) = (quoted("}"), quoted("}"));
        for (key, value, is_required) in members.iter().rev() {
            let member = format!("{} {value} {rest}", quoted(&format!("{key}:")));
            let or = |other: &str| if *is_required { String::new() } else { format!(" | {other}") };
            first = self.lark.rule(&format!("{member}{}", or(&first)));
            rest = self.lark.rule(&format!("\",\" {member}{}", or(&rest)));
        }
        Ok(format!("\"{{\" {first}"))
    }
}

fn repeats(leaf: &Leaf, least: &str, most: &str) -> String {
    let bound = |key| leaf.get(key).and_then(Value::as_u64);
    let most = bound(most).map_or(String::new(), |most| most.to_string());
    format!("{{{},{most}}}", bound(least).unwrap_or(0))
}
