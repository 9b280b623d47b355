//! Functions, custom tools and namespaces, as the flat list of functions that a model knows.

use reprise::Tool;
use serde::Deserialize;
use serde_json::json;

use crate::chat::tools::{self, Function};
use crate::error::Result;

/// A custom tool takes plain text, which the model writes as this one argument.
pub const INPUT: &str = "input";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Definition {
    Function(Function),
    Custom {
        name: String,
        description: Option<String>,
        format: Option<Syntax>,
    },
    Namespace {
        name: String,
        description: Option<String>,
        tools: Vec<Definition>,
    },
    #[serde(other)]
    Hosted,
}

#[derive(Deserialize)]
pub struct Syntax {
    syntax: Option<String>,
    definition: Option<String>,
}

#[derive(Default)]
pub struct Catalog(Vec<Entry>);

/// A tool as the client knows it.
pub struct Entry {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
    known_as: String,
}

impl Catalog {
    pub fn new(definitions: Vec<Definition>) -> Result<(Self, Vec<Tool>)> {
        let (mut catalog, mut tools) = (Self::default(), Vec::new());
        catalog.add(definitions, None, &mut tools)?;
        // A tool goes by its own name, unless another has that too.
        for (entry, tool) in catalog.0.iter().zip(&mut tools) {
            let is_shared = catalog.0.iter().filter(|other| other.name == entry.name).count() > 1;
            if let Some(namespace) = entry.namespace.as_ref().filter(|_| is_shared) {
                tool.name = format!("{namespace}__{}", entry.name);
            }
        }
        catalog
            .0
            .iter_mut()
            .zip(&tools)
            .for_each(|(entry, tool)| entry.known_as.clone_from(&tool.name));
        Ok((catalog, tools))
    }

    fn add(
        &mut self,
        definitions: Vec<Definition>,
        namespace: Option<&str>,
        to: &mut Vec<Tool>,
    ) -> Result<()> {
        for definition in definitions {
            let (tool, is_custom) = match definition {
                Definition::Function(function) => (function.into(), false),
                Definition::Custom { name, description, format } => {
                    (custom(name, description, format), true)
                }
                Definition::Namespace { name, description, tools } => {
                    let first = to.len();
                    tools::check_name(&name)?;
                    self.add(tools, Some(&name), to)?;
                    // What is said of them all is said once.
                    if let Some(tool) = to.get_mut(first) {
                        tool.description = paragraphs(description, tool.description.take());
                    }
                    continue;
                }
                Definition::Hosted => {
                    tools::warn_of_hosted();
                    continue;
                }
            };
            let (name, namespace) = (tool.name.clone(), namespace.map(str::to_owned));
            self.0.push(Entry { name, namespace, is_custom, known_as: String::new() });
            to.push(tool);
            tools::check_count(to.len())?;
        }
        Ok(())
    }

    /// The name by which the model knows a tool.
    pub fn known_as(&self, namespace: Option<&str>, name: &str) -> String {
        let is_it = |entry: &&Entry| entry.name == name && entry.namespace.as_deref() == namespace;
        self.0.iter().find(is_it).map_or(name, |entry| &entry.known_as).into()
    }

    pub fn find(&self, known_as: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.known_as == known_as)
    }
}

fn custom(name: String, description: Option<String>, format: Option<Syntax>) -> Tool {
    let mut input = json!({ "type": "string" });
    let mut grammar = None;
    match format.and_then(|format| format.syntax.zip(format.definition)) {
        Some((syntax, pattern)) if syntax == "regex" => {
            input["pattern"] = format!("^(?:{pattern})$").into();
        }
        Some((syntax, rules)) => {
            grammar = Some(format!("The {INPUT} must follow this {syntax} grammar:\n{rules}"));
        }
        None => {}
    }
    // One strict tool puts all the others under a grammar too.
    let is_strict = input.get("pattern").is_some();
    let schema = json!({
        "type": "object", "properties": { INPUT: input }, "required": [INPUT],
        "additionalProperties": false,
    });
    let mut tool = Tool::new(name, schema);
    tool.description = paragraphs(description, grammar);
    tool.strict = is_strict;
    tool
}

fn paragraphs(first: Option<String>, second: Option<String>) -> Option<String> {
    let texts = first.into_iter().chain(second).filter(|text| !text.is_empty());
    texts.reduce(|first, second| format!("{first}\n\n{second}"))
}
