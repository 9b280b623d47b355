//! A server whose model says its lines a byte at a time, so that they are cut at every position.

use std::sync::{Arc, Mutex};

use reprise::{Model, Sampling};
use reprise_server::Options;
use serde_json::{Value, json};

use crate::support::{FIXTURE, Running, json_of, merged};

pub const CHAT: &str = "/v1/chat/completions";
pub const RESPONSES: &str = "/v1/responses";
pub const MESSAGES: &str = "/v1/messages";

const TEMPLATE: &str = "{{ motto }}{{ reasoning_effort }}{% for m in messages %}\
    <|im_start|>{{ m.role }}:{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>\
    {% endif %}{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant:\
    {% if enable_thinking is false %}<think></think>{% endif %}";

pub struct Actor {
    pub server: Running,
    /// The engine waits while this is locked.
    pub lines: Arc<Mutex<String>>,
}

impl Actor {
    pub fn new(lines: &str) -> Self {
        Self::with_options(lines, Options::default())
    }

    pub fn with_options(lines: &str, options: Options) -> Self {
        let model = Model::loader(FIXTURE).threads(1).chat_template(TEMPLATE).load().unwrap();
        let lines = Arc::new(Mutex::new(lines.to_owned()));
        let (script, reader, mut sampling) =
            (Arc::clone(&lines), model.clone(), Sampling::greedy());
        sampling.stages.push(Arc::new(move |logits: &mut [f32], history: &[u32]| {
            let bytes = |id: u32| reader.tokenizer().token_bytes(id);
            let turn = history.rsplit(|&id| id == 1).next().unwrap();
            let turn: Vec<u8> = turn.iter().flat_map(|&id| bytes(id)).copied().collect();
            let said = turn.strip_prefix(b"assistant:").unwrap_or_default();
            let said = said.strip_prefix(b"<think></think>").unwrap_or(said);
            let next = script.lock().unwrap().as_bytes().get(said.len()).copied();
            let token = next.map_or(0, |byte| (0..320).find(|&id| bytes(id) == [byte]).unwrap());
            logits[token as usize] += 1e6;
        }));
        Self { server: Running::with_model(&model, Options { sampling, ..options }), lines }
    }

    pub fn learn(&self, lines: &str) {
        *self.lines.lock().unwrap() = lines.into();
    }

    pub fn post(&self, route: &str, body: &Value, status: u16) -> Value {
        let response = self.server.send("POST", route, body.to_string().as_bytes());
        assert_eq!(response.status(), status, "{}", response.body());
        json_of(&response)
    }

    pub fn ask(&self, route: &str, body: &Value) -> Value {
        self.post(route, body, 200)
    }

    /// The events' data, without `[DONE]` and keep-alives. An event's name must be its type.
    pub fn stream(&self, route: &str, body: &Value) -> Vec<Value> {
        let body = merged(body, &json!({ "stream": true })).to_string();
        let response = self.server.send("POST", route, body.as_bytes());
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{}", response.body());
        let text = response.body();
        let text =
            if route == CHAT { text.strip_suffix("data: [DONE]\n\n").unwrap() } else { text };
        let parse = |event: &str| {
            let (name, data) = event.split_once("data: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(name.trim().strip_prefix("event: "), data["type"].as_str());
            data
        };
        text.split_terminator("\n\n").map(parse).filter(|data| data["type"] != "ping").collect()
    }

    /// What the model is shown, with `<` and `>` around each turn.
    pub fn prompt(&self, route: &str, body: &Value) -> String {
        let more = json!({ "return_token_ids": true, "max_tokens": 0 });
        let ids = self.ask(route, &merged(body, &more))["prompt_token_ids"].take();
        let ids: Vec<u32> = serde_json::from_value(ids).unwrap();
        let text = self.server.engine.model().tokenizer().decode(&ids);
        text.replace("<|im_start|>", "<").replace("<|im_end|>", ">")
    }
}

/// A call in the form that a model with no form of its own is taught.
pub fn call(name: &str, arguments: &str) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

/// Reasoning, text, and two calls of `note`.
pub fn busy_lines() -> String {
    let calls = [call("note", "{}"), call("note", r#"{"text": "a{b"}"#)].join("\n");
    format!("<think>Hm.</think>On it.\n{calls}")
}

pub fn note_schema() -> Value {
    json!({ "type": "object", "properties": { "text": { "type": "string" } } })
}

pub fn user(content: impl Into<Value>) -> Value {
    json!({ "role": "user", "content": content.into() })
}

/// A request with these messages.
pub fn chat(route: &str, messages: &[Value]) -> Value {
    json!({ if route == RESPONSES { "input" } else { "messages" }: messages })
}

/// The events' types, with no immediate repeats.
pub fn outline(events: &[Value]) -> Vec<&str> {
    let mut types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    types.dedup();
    types
}

/// The strings at this JSON pointer, joined.
pub fn gather<'a>(values: impl IntoIterator<Item = &'a Value>, pointer: &str) -> String {
    values.into_iter().filter_map(|value| value.pointer(pointer)?.as_str()).collect()
}
