//! Structured output, under the names that OpenAI, Anthropic, vLLM and llama.cpp use. The options
//! `schema`, `regex` and `grammar` are read with the other shared ones.

use reprise::Grammar;
use reprise_surface::options::{GrammarText, JsonSchema, set_format};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::fields::Fields;

/// OpenAI's `response_format` and `text.format`, and Anthropic's `format`.
#[derive(Deserialize)]
pub struct Format {
    r#type: FormatKind,
    schema: Option<Value>,
    json_schema: Option<NamedSchema>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatKind {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
}

/// vLLM's `structured_outputs`.
#[derive(Default, Deserialize)]
struct Outputs {
    json: Option<Value>,
    json_object: Option<bool>,
    regex: Option<String>,
    choice: Option<Vec<String>>,
    grammar: Option<String>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

/// Holds the one grammar that a request may have.
pub struct Slot<'a>(pub &'a mut Option<Grammar>);

impl Slot<'_> {
    pub fn format(&mut self, field: &'static str, format: Option<Format>) -> Result<()> {
        let Some(Format { r#type, schema, json_schema }) = format else { return Ok(()) };
        match (r#type, json_schema.and_then(|named| named.schema).or(schema)) {
            (FormatKind::Text, _) => Ok(()),
            (FormatKind::JsonObject, None) => self.fill(field, Some(Grammar::json_object())),
            (FormatKind::JsonSchema, None) => Err(Error::invalid(field, "needs a schema")),
            (_, schema) => self.schema(field, schema),
        }
    }

    /// A schema, or its text.
    fn schema(&mut self, field: &'static str, schema: Option<Value>) -> Result<()> {
        let Some(schema) = schema else { return Ok(()) };
        self.fill(field, JsonSchema(schema).grammar(field)?)
    }

    fn grammar(&mut self, field: &'static str, text: Option<String>) -> Result<()> {
        self.fill(field, text.and_then(|text| GrammarText(text).grammar()))
    }

    fn choice(&mut self, field: &'static str, texts: Option<Vec<String>>) -> Result<()> {
        let Some(texts) = texts else { return Ok(()) };
        if texts.is_empty() {
            return Err(Error::invalid(field, "needs at least one choice"));
        }
        let escape = |c: char| format!("\\x{{{:x}}}", u32::from(c));
        let literals: Vec<String> =
            texts.iter().map(|text| text.chars().map(escape).collect()).collect();
        self.fill(field, Some(Grammar::regex(literals.join("|"))))
    }

    fn fill(&mut self, field: &'static str, grammar: Option<Grammar>) -> Result<()> {
        Ok(set_format(self.0, field, grammar)?)
    }
}

/// Reads the fields that every route takes.
pub fn read(fields: &mut Fields<'_>) -> Result<Option<Grammar>> {
    let mut grammar = None;
    let mut slot = Slot(&mut grammar);
    slot.format("response_format", fields.take("response_format")?)?;
    slot.schema("json_schema", fields.take("json_schema")?)?;
    slot.schema("guided_json", fields.take("guided_json")?)?;
    slot.fill("guided_regex", fields.take::<String>("guided_regex")?.map(Grammar::regex))?;
    slot.choice("guided_choice", fields.take("guided_choice")?)?;
    slot.grammar("guided_grammar", fields.take("guided_grammar")?)?;

    let field = "structured_outputs";
    let outputs: Outputs = fields.take(field)?.unwrap_or_default();
    if outputs.others.values().any(|value| !value.is_null() && *value != false) {
        return Err(Error::invalid(
            field,
            "takes only json, json_object, regex, choice or grammar",
        ));
    }
    slot.schema(field, outputs.json)?;
    slot.fill(field, (outputs.json_object == Some(true)).then(Grammar::json_object))?;
    slot.fill(field, outputs.regex.map(Grammar::regex))?;
    slot.choice(field, outputs.choice)?;
    slot.grammar(field, outputs.grammar)?;
    Ok(grammar)
}
