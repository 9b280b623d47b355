//! Terminals for strings that are not JSON's. Each takes a rewritten schema of strings.

use serde_json::Value;

use super::lark::{quoted, without};
use crate::chat::dialect::Frame;
use crate::grammar::schema::raw_string;

/// A string as it is, or within a guard such as CDATA.
pub fn raw(schema: &Value, guard: Option<&Frame>) -> String {
    let text = raw_string(schema);
    let Some(guard) = guard else { return text };
    let (open, close) = (quoted(&guard.open), quoted(&guard.close));
    format!("({text} & ~({open} ANY)) | {open} ({text} & {}) {close}", without(&guard.close))
}

/// A string as Python writes it, between either kind of quotation marks.
///
/// If `is_lax`, a free string may also hold unescaped marks, wherever they cannot be taken for its end.
pub fn python(schema: &Value, is_lax: bool) -> String {
    ['\'', '"'].map(|mark| python_between(mark, schema, is_lax)).join(" | ")
}

fn python_between(mark: char, schema: &Value, is_lax: bool) -> String {
    let has = |key| schema.get(key).is_some();
    let plain = format!(r"[^{mark}\\]");
    if let Some(choices) = schema["enum"].as_array() {
        let literal = |text: &str| {
            let escaped = text.replace('\\', r"\\").replace(mark, &format!(r"\{mark}"));
            quoted(&format!("{mark}{}{mark}", escaped.replace('\n', r"\n")))
        };
        Vec::from_iter(choices.iter().filter_map(Value::as_str).map(literal)).join(" | ")
    } else if has("pattern") || has("allOf") {
        // The pattern describes the text, so nothing in it may be an escape.
        format!("/{mark}/ ({} & /{plain}*/) /{mark}/", raw_string(schema))
    } else if has("minLength") || has("maxLength") {
        let most = schema["maxLength"].as_u64().map_or(String::new(), |most| most.to_string());
        let least = schema["minLength"].as_u64().unwrap_or(0);
        format!(r#"/{mark}(?:{plain}|\\[\\'"nrt]){{{least},{most}}}{mark}/"#)
    } else if is_lax {
        let run = format!(r"{mark}[{mark}\s]*");
        format!(r"/{mark}(?:{plain}|(?:{run})?\\(?s:.)|{run}[^{mark}\\,)}}\s])*(?:{run})?{mark}/")
    } else {
        format!(r"/{mark}(?:{plain}|\\(?s:.))*{mark}/")
    }
}
