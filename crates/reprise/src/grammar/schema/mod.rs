//! Rewrites a JSON Schema before llguidance sees it.

use serde_json::Value;

use super::regex_to_lark;
use crate::Result;

/// A schema that admits no value that is invalid under `schema`.
pub fn rewrite(schema: &Value) -> Result<Value> {
    Ok(schema.clone())
}

/// As [`rewrite`], but keywords that cannot be enforced are dropped. A sentence names each, with its place.
pub fn relax(schema: &Value) -> (Value, Vec<String>) {
    (schema.clone(), Vec::new())
}

/// A Lark terminal for the raw, unquoted text of a rewritten schema of type `string`.
pub fn raw_string(schema: &Value) -> String {
    let most = schema["maxLength"].as_u64().map_or(String::new(), |most| most.to_string());
    let mut terminal = format!("/(?s:.{{{},{most}}})/", schema["minLength"].as_u64().unwrap_or(0));
    if let Some(pattern) = schema["pattern"].as_str() {
        let start = pattern.strip_prefix('^').map_or(format!("(?s:.*){pattern}"), String::from);
        let whole = start.strip_suffix('$').map_or(format!("{start}(?s:.*)"), String::from);
        terminal += &format!(" & /{}/", regex_to_lark(&whole, "dw"));
    }
    format!("({terminal})")
}
