//! Reads a JSON Schema of any draft into the graph.

mod collections;
mod document;
mod formats;
mod scalars;

use std::collections::HashMap;

use serde_json::Value;

use self::document::Document;
use super::graph::{ANYTHING, Branch, Graph, Id, NOTHING, Node, Outcome, Place, Refusal, Side};

/// A keyword's condition, or why it cannot be enforced.
type Reading = Result<Id, String>;

/// Their conditions come last, so that the properties which they mention keep the order of `properties`.
const CONDITIONAL: [&str; 5] =
    ["dependencies", "dependentRequired", "dependentSchemas", "if", "not"];

struct Reader<'a> {
    document: Document<'a>,
    graph: &'a mut Graph,
    known: HashMap<(*const Value, Side), Id>,
    references: HashMap<(*const Value, Side), Id>,
    /// The targets of references, in the order of [`Graph::targets`].
    targets: Vec<(&'a Value, Side)>,
    refusals: Vec<Refusal>,
}

/// One keyword of a schema.
#[derive(Clone, Copy)]
struct Keyword<'a> {
    schema: &'a Value,
    name: &'a str,
    value: &'a Value,
    side: Side,
}

/// Gives the schema's node, and the keywords that it leaves out.
pub fn read(root: &Value, graph: &mut Graph) -> Outcome<(Id, Vec<Refusal>)> {
    let mut reader = Reader {
        document: Document::new(root),
        graph,
        known: HashMap::new(),
        references: HashMap::new(),
        targets: Vec::new(),
        refusals: Vec::new(),
    };
    let id = reader.schema(root, Side::Narrow).map_err(|_| "a schema must be an object")?;
    while let Some(&(target, side)) = reader.targets.get(reader.graph.targets.len()) {
        let target = reader.schema(target, side).map_err(|_| "a `$ref` leads to no schema")?;
        reader.graph.targets.push(target);
    }
    reader.graph.fuel.spend(1)?;
    Ok((id, reader.refusals))
}

impl<'a> Reader<'a> {
    fn schema(&mut self, schema: &'a Value, side: Side) -> Reading {
        let members = match schema {
            Value::Bool(true) => return Ok(ANYTHING),
            Value::Bool(false) => return Ok(NOTHING),
            Value::Object(members) => members,
            _ => return Err("a schema in it is neither an object nor true or false".into()),
        };
        if let Some(&known) = self.known.get(&(schema, side)) {
            return Ok(known);
        }
        let mut keywords = Vec::from_iter(members.iter().map(|(name, value)| Keyword {
            schema,
            name,
            value,
            side,
        }));
        keywords.retain(|&keyword| self.counts(keyword));
        keywords.sort_by_key(|keyword| CONDITIONAL.contains(&keyword.name));
        let conditions = Vec::from_iter(keywords.into_iter().map(|keyword| {
            self.keyword(keyword).unwrap_or_else(|reason| {
                self.refuse(keyword, &reason);
                // Either way, leaving it out allows more.
                if side == Side::Narrow { ANYTHING } else { NOTHING }
            })
        }));
        let id = self.graph.all(conditions);
        self.known.insert((schema, side), id);
        Ok(id)
    }

    /// An author means a keyword even if the schema's draft lacks it, but a validator may pass over it.
    fn counts(&self, Keyword { schema, name, value, side }: Keyword) -> bool {
        let drafts = match name {
            "const" | "contains" | "propertyNames" => 6..=2020,
            "if" => 7..=2020,
            "dependentRequired" | "dependentSchemas" => 2019..=2020,
            "unevaluatedItems" | "unevaluatedProperties" => 2019..=2020,
            "prefixItems" => 2020..=2020,
            "dependencies" => 3..=7,
            _ => 3..=2020,
        };
        let is_hidden = self.document.draft <= 7 && name != "$ref" && schema["$ref"].is_string();
        let is_certain = drafts.contains(&self.document.draft) && !is_hidden && name != "format";
        // Many clients write null for a keyword that is not set.
        (!value.is_null() || name == "const") && (side == Side::Narrow || is_certain)
    }

    fn keyword(&mut self, keyword: Keyword<'a>) -> Reading {
        let Keyword { name, value, side, .. } = keyword;
        let is_draft_3 = self.document.draft == 3;
        let id = match name {
            "$ref" => self.reference(keyword)?,
            "$dynamicRef" | "$recursiveRef" if self.document.is_one_resource() => {
                self.reference(keyword)?
            }
            "$dynamicRef" | "$recursiveRef" => {
                return Err("it cannot be enforced; use `$ref`".into());
            }
            "allOf" => return self.list(value, side).map(|parts| self.graph.all(parts)),
            "extends" if is_draft_3 && value.is_object() => return self.schema(value, side),
            "extends" if is_draft_3 => {
                return self.list(value, side).map(|parts| self.graph.all(parts));
            }
            "disallow" if is_draft_3 => return Err("it cannot be enforced; use `not`".into()),
            "anyOf" => self.list(value, side).map(|options| self.graph.any(options))?,
            "oneOf" => self.one_of(keyword)?,
            "not" => return self.negation(keyword),
            "if" => self.condition(keyword)?,
            "type" => return self.types(value, side),
            "const" => return self.constants(std::slice::from_ref(value)),
            "enum" => self.constants(value.as_array().ok_or("it must be an array")?)?,
            "minLength" | "maxLength" | "pattern" | "format" => return self.text(keyword),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                return self.bound(keyword);
            }
            "multipleOf" => return self.multiple(keyword),
            "divisibleBy" if is_draft_3 => return self.multiple(keyword),
            "items" | "prefixItems" | "unevaluatedItems" | "minItems" | "maxItems" | "contains"
            | "uniqueItems" => return self.array(keyword),
            "properties"
            | "patternProperties"
            | "additionalProperties"
            | "unevaluatedProperties"
            | "propertyNames"
            | "required"
            | "minProperties"
            | "maxProperties" => return self.object(keyword),
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                return self.dependencies(keyword);
            }
            // Any other keyword is a note, or is read with the one that it belongs to.
            _ => return Ok(ANYTHING),
        };
        Ok(self.with_origin(id, keyword))
    }

    fn list(&mut self, list: &'a Value, side: Side) -> Result<Vec<Id>, String> {
        let schemas = list.as_array().ok_or("it must be an array of schemas")?;
        schemas.iter().map(|schema| self.schema(schema, side)).collect()
    }

    fn reference(&mut self, Keyword { schema, value, side, .. }: Keyword<'a>) -> Reading {
        let target = value.as_str().and_then(|reference| self.document.resolve(schema, reference));
        let target = target.filter(|target| target.is_object() || target.is_boolean());
        let target =
            target.ok_or_else(|| format!("{value} is not in the schema; put it under `$defs`"))?;
        Ok(*self.references.entry((target, side)).or_insert_with(|| {
            self.targets.push((target, side));
            self.graph.add(Node::Reference(self.targets.len() - 1))
        }))
    }

    fn one_of(&mut self, keyword: Keyword<'a>) -> Reading {
        let chosen = self.list(keyword.value, keyword.side)?;
        let avoided = self.list(keyword.value, keyword.side.opposite())?;
        let branches =
            chosen.into_iter().zip(avoided).map(|(chosen, avoided)| Branch { chosen, avoided });
        Ok(self.graph.add(Node::ExactlyOne(branches.collect(), self.place(keyword))))
    }

    fn negation(&mut self, keyword: Keyword<'a>) -> Reading {
        let inner = self.schema(keyword.value, keyword.side.opposite())?;
        Ok(self.graph.not(inner, &self.place(keyword)))
    }

    fn condition(&mut self, keyword: Keyword<'a>) -> Reading {
        let mut branch = |name| match &keyword.schema[name] {
            Value::Null => Ok(ANYTHING),
            schema => self.schema(schema, keyword.side),
        };
        let (then, otherwise) = (branch("then")?, branch("else")?);
        if then == otherwise {
            return Ok(then);
        }
        let (holds, fails) = (self.schema(keyword.value, keyword.side)?, self.negation(keyword)?);
        let options = [self.graph.all([holds, then]), self.graph.all([fails, otherwise])];
        Ok(self.graph.any(options))
    }

    fn with_origin(&mut self, id: Id, keyword: Keyword) -> Id {
        self.graph
            .origins
            .entry(id)
            .or_insert_with(|| self.document.place(keyword.schema, keyword.name));
        id
    }

    fn place(&self, keyword: Keyword) -> Place {
        self.document.place(keyword.schema, keyword.name)
    }

    fn refuse(&mut self, keyword: Keyword, reason: &str) {
        self.refusals.push(Refusal::new(&self.place(keyword), reason));
    }
}
