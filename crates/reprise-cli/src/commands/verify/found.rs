//! Finds the receipts in a file: a receipt itself, a server's reply, or a batch's results.

use reprise::Receipt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

/// One answer of the file.
pub struct Found {
    /// Where it stands, if the file has several.
    pub place: Option<String>,
    /// Or why it has none that can be checked.
    pub receipt: Result<Receipt, String>,
}

/// Whatever holds receipts.
#[derive(Deserialize)]
struct Holder<'a> {
    reprise_receipt: Option<IgnoredAny>,
    #[serde(borrow)]
    receipt: Option<&'a RawValue>,
    choices: Option<Vec<&'a RawValue>>,
    /// A line of a batch's results has these.
    custom_id: Option<Value>,
    response: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

/// A batch's line holds a response, which holds a body, which holds choices.
const MAX_DEPTH: usize = 3;
const NO_RECEIPT: &str = "it has no receipt; ask for one with \"return_receipt\": true, run --receipt or batch --receipts";

/// The file is one JSON value, or has one on each line.
pub fn all(file: &[u8]) -> Vec<Found> {
    let file = String::from_utf8_lossy(file);
    let starts_with_a_line =
        || file.split(['\n', '\r']).any(|line| line.starts_with('{') && is_json(line));
    if is_json(&file) || !starts_with_a_line() {
        return in_value(&file, None);
    }
    let lines = (1..).zip(file.split(if file.contains('\n') { '\n' } else { '\r' }));
    // Files that were joined have a mark wherever one of them began.
    let lines = lines.map(|(number, line)| (number, line.trim_start_matches('\u{feff}').trim()));
    lines
        .filter(|(_, line)| !line.is_empty())
        .flat_map(|(number, line)| in_value(line, Some(number)))
        .collect()
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn in_value(json: &str, line: Option<usize>) -> Vec<Found> {
    let receipts = within(json, 0);
    let custom_id = serde_json::from_str(json).ok().and_then(|holder: Holder<'_>| holder.custom_id);
    let has_several = receipts.len() > 1;
    let found = |(choice, receipt)| {
        let parts = [
            line.map(|line| format!("line {line}")),
            custom_id.as_ref().map(|id| format!("custom_id {:.200}", id.to_string())),
            has_several.then(|| format!("choice {choice}")),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        Found { place: (!parts.is_empty()).then(|| parts.join(", ")), receipt }
    };
    receipts.into_iter().enumerate().map(found).collect()
}

fn within(json: &str, depth: usize) -> Vec<Result<Receipt, String>> {
    let read = |json| vec![Receipt::from_json(json).map_err(|error| error.to_string())];
    let is_object = json.trim_start().starts_with('{');
    let Some(holder) = serde_json::from_str::<Holder<'_>>(json).ok().filter(|_| is_object) else {
        return if depth == 0 { read(json) } else { vec![Err(NO_RECEIPT.into())] };
    };
    let choices = holder.choices.filter(|choices| !choices.is_empty());
    match (holder.receipt, choices.or(holder.body.or(holder.response).map(|it| vec![it]))) {
        _ if holder.reprise_receipt.is_some() => read(json),
        (Some(receipt), _) => read(receipt.get()),
        _ if holder.error.is_some() => vec![Err("its request failed, so it has no answer".into())],
        (None, Some(parts)) if depth < MAX_DEPTH => {
            parts.into_iter().flat_map(|part| within(part.get(), depth + 1)).collect()
        }
        _ => vec![Err(NO_RECEIPT.into())],
    }
}
