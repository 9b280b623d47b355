//! Finds a schema's parts: by a reference, and their places by their addresses.

use std::collections::HashMap;

use fluent_uri::{Uri, UriRef};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::grammar::schema::graph::Place;

/// The base of a schema that has no `$id`.
const UNNAMED: &str = "schema:///";
/// A place or an `$id` is copied for each part below it, so its length is bounded.
const MAX_NAME_BYTES: usize = 300;

pub struct Document<'a> {
    root: &'a Value,
    /// As a number that grows with time: 3, 4, 6, 7, 2019 or 2020.
    pub draft: u32,
    /// Each object and array, by its address.
    parts: HashMap<*const Value, Part<'a>>,
    /// The schemas that have an `$id` or an anchor, by their absolute URIs.
    named: HashMap<String, &'a Value>,
    bases: Vec<String>,
}

struct Part<'a> {
    parent: Option<(&'a Value, Step<'a>)>,
    /// An index into `bases`.
    base: usize,
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Value) -> Self {
        let drafts =
            [("draft-03", 3), ("draft-04", 4), ("draft-06", 6), ("draft-07", 7), ("2019-09", 2019)];
        let declared = root["$schema"].as_str().unwrap_or_default();
        let draft =
            drafts.iter().find(|(name, _)| declared.contains(name)).map_or(2020, |draft| draft.1);
        let (named, bases) = ([(UNNAMED.into(), root)].into(), vec![UNNAMED.into()]);
        let mut document = Self { root, draft, parts: HashMap::new(), named, bases };
        document.index(root, Part { parent: None, base: 0 });
        document
    }

    fn index(&mut self, value: &'a Value, mut part: Part<'a>) {
        if !value.is_object() && !value.is_array() {
            return;
        }
        let old_id = value["id"].as_str().filter(|_| self.draft <= 4);
        if let Some(id) = value["$id"].as_str().or(old_id).filter(|id| id.len() <= MAX_NAME_BYTES) {
            let (uri, fragment) = self.absolute(id, part.base);
            if fragment.is_empty() {
                self.named.entry(uri.clone()).or_insert(value);
                part.base = self.bases.len();
                self.bases.push(uri);
            } else {
                self.named.entry(format!("{uri}#{fragment}")).or_insert(value);
            }
        }
        if let Some(anchor) = value["$anchor"].as_str().or(value["$dynamicAnchor"].as_str()) {
            self.named.entry(format!("{}#{anchor}", self.bases[part.base])).or_insert(value);
        }
        let members =
            value.as_object().into_iter().flatten().map(|(key, inner)| (Step::Key(key), inner));
        let items = value.as_array().into_iter().flatten().enumerate();
        for (step, inner) in members.chain(items.map(|(index, inner)| (Step::Index(index), inner)))
        {
            self.index(inner, Part { parent: Some((value, step)), base: part.base });
        }
        self.parts.insert(value, part);
    }

    /// A reference's URI, and its fragment.
    fn absolute<'r>(&self, reference: &'r str, base: usize) -> (String, &'r str) {
        let (path, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let base = self.bases[base].as_str();
        let joined = || UriRef::parse(path).ok()?.resolve_against(&Uri::parse(base).ok()?).ok();
        let uri = if path.is_empty() {
            base.into()
        } else {
            joined().map_or(path.into(), Uri::into_string)
        };
        (uri, fragment)
    }

    /// What a reference in `schema` leads to.
    pub fn resolve(&self, schema: &Value, reference: &str) -> Option<&'a Value> {
        let (uri, fragment) = self.absolute(reference, self.part(schema)?.base);
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return self.named.get(&format!("{uri}#{fragment}")).copied();
        }
        let pointer = percent_decode_str(fragment).decode_utf8().ok()?;
        // Many schemas give their parts an id, and still point from the top.
        let from_top = || self.root.pointer(&pointer).filter(|_| reference.starts_with('#'));
        self.named.get(&uri).and_then(|resource| resource.pointer(&pointer)).or_else(from_top)
    }

    /// Whether no part has an `$id` of its own, so that a dynamic reference is a plain one.
    pub fn is_one_resource(&self) -> bool {
        self.named.iter().all(|(uri, part)| uri.contains('#') || std::ptr::eq(*part, self.root))
    }

    /// A JSON Pointer. Of a very long one, only the end is kept.
    pub fn place(&self, schema: &Value, keyword: &str) -> Place {
        let escaped = |key: &str| {
            key[..key.floor_char_boundary(MAX_NAME_BYTES)].replace('~', "~0").replace('/', "~1")
        };
        let (mut place, mut value) = (format!("/{}", escaped(keyword)), schema);
        while let Some((parent, step)) = self.part(value).and_then(|part| part.parent.as_ref()) {
            if place.len() > MAX_NAME_BYTES {
                return format!("…{place}").into();
            }
            place = match step {
                Step::Key(key) => format!("/{}{place}", escaped(key)),
                Step::Index(index) => format!("/{index}{place}"),
            };
            value = parent;
        }
        place.into()
    }

    fn part(&self, value: &Value) -> Option<&Part<'a>> {
        self.parts.get(&std::ptr::from_ref(value))
    }
}
