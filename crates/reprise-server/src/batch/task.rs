//! The lines of a batch's input.

use std::collections::HashMap;

use axum::body::Bytes;
use ring::digest::{SHA256, digest};
use serde_json::Value;

pub const ID_PREFIX: &str = "batch_req_";
#[rustfmt::skip]
const ROUTES: [&str; 8] = [
    "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages",
    "/v1/embeddings", "/v1/rerank", "/v2/rerank", "/rerank",
];

pub struct Task {
    /// A digest of the model's name and the request, by which a later run knows the result.
    pub id: String,
    /// Counted from 1.
    pub line: usize,
    pub custom_id: Value,
    pub call: Result<Call, String>,
}

pub struct Call {
    pub route: &'static str,
    pub body: Bytes,
}

pub fn read(input: &[u8], model: &str) -> Vec<Task> {
    let line_end = if input.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut first_lines = HashMap::new();
    let mut tasks = Vec::new();
    for (line, text) in (1..).zip(input.split(|&byte| byte == line_end)) {
        // Files that were joined have a mark wherever one of them began.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        if text.is_empty() {
            continue;
        }
        let request = parse(text);
        let custom_id = request.as_ref().map_or(Value::Null, |json| json["custom_id"].clone());
        let call = request.and_then(|request| call(&request)).and_then(|call| {
            match *first_lines.entry(custom_id.to_string()).or_insert(line) {
                first if first == line => Ok(call),
                first => Err(format!("line {first} has the same custom_id; make each unique")),
            }
        });
        let identity = match &call {
            Ok(Call { route, body }) => {
                [format!("{model}\n{custom_id}\n{route}\n").as_bytes(), body].concat()
            }
            Err(_) => line.to_string().into(),
        };
        let hash = digest(&SHA256, &identity);
        let digits: String = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        tasks.push(Task { id: format!("{ID_PREFIX}{digits}"), line, custom_id, call });
    }
    tasks
}

fn parse(text: &[u8]) -> Result<Value, String> {
    let text = reprise::replace_lone_surrogates(text);
    let text =
        str::from_utf8(&text).map_err(|_| "the line is not UTF-8; save the file as UTF-8")?;
    serde_json::from_str(text).map_err(|cause| {
        let cause = cause.to_string().replace("line 1 ", "");
        format!("the line is not JSON ({cause}); write each request as one object on one line")
    })
}

fn call(request: &Value) -> Result<Call, String> {
    let require = |is_met: bool, problem: &str| is_met.then_some(()).ok_or(problem.to_owned());
    let Some(fields) = request.as_object() else {
        return Err("the line must be an object with custom_id, method, url and body".into());
    };
    let (custom_id, body) = (&request["custom_id"], &request["body"]);
    require(custom_id.is_string() || custom_id.is_number(), "custom_id must be a string")?;
    let is_post = |method: &Value| method.as_str().is_some_and(|m| m.eq_ignore_ascii_case("POST"));
    require(fields.get("method").is_none_or(is_post), "method must be POST")?;
    let route = ROUTES.into_iter().find(|&route| request["url"] == route);
    let route = route.ok_or_else(|| format!("url must be one of {}", ROUTES.join(", ")))?;
    require(body.is_object(), "body must be an object with the request's fields")?;
    require(body["stream"] != true, "a batch cannot stream; remove stream from the body")?;
    Ok(Call { route, body: body.to_string().into() })
}
