//! Chats on the real engine, with scripted tokens.

mod contexts;
mod enforcing;
mod formats;
mod histories;
mod mends;
mod picky;
mod prompts;
mod real;
mod streams;
mod templates;

use std::sync::Arc;

use reprise::{ChatEvent, ChatFinish, ChatRequest, Delta, Engine, Message, Model, Sampling, Tool};
use serde_json::{Value, json};

use crate::support::*;

/// The markers that are special tokens in the real vocabularies.
#[rustfmt::skip]
const SPECIAL: [&str; 17] = [
    "<|python_tag|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]", "<|tool_call>",
    "<tool_call|>", "<|\"|>", "<|channel>", "<channel|>", "<|start|>", "<|end|>", "<|channel|>",
    "<|constrain|>", "<|message|>", "<|call|>",
];

/// The tiny model with this template, and those markers in the place of its last merges.
fn speaking(template: &str) -> Engine {
    speaking_with(template, &SPECIAL, &["<|call|>"])
}

/// The same with other markers, of which `ends` end a turn.
fn speaking_with(template: &str, special: &[&str], ends: &[&str]) -> Engine {
    let folder = Folder::copy_of("llama");
    let first = 320 - special.len();
    folder.edit("tokenizer.json", |json| {
        let merges = json["model"]["merges"].as_array_mut().unwrap();
        merges.truncate(merges.len() - special.len());
        let vocab = json["model"]["vocab"].as_object_mut().unwrap();
        vocab.retain(|_, id| id.as_u64().unwrap() < first as u64);
        for (id, &marker) in (first..).zip(special) {
            let mut token = json["added_tokens"][0].clone();
            (token["id"], token["content"]) = (id.into(), marker.into());
            json["added_tokens"].as_array_mut().unwrap().push(token);
        }
    });
    let markers = (first..).zip(special).chain([(1, &"<|im_start|>")]);
    let ends = markers.filter(|(_, marker)| ends.contains(marker)).map(|(id, _)| id);
    let ends = Vec::from_iter([0, 2].into_iter().chain(ends));
    folder.set("config.json", json!({ "eos_token_id": ends, "max_position_embeddings": 32768 }));
    let model = Model::loader(folder.path("")).threads(1).chat_template(template).load().unwrap();
    engine(&model, Default::default())
}

fn tools() -> Vec<Tool> {
    let text = json!({ "type": "string" });
    let properties = json!({
        "code": text,
        "count": { "type": "integer" },
        "done": { "type": "boolean" },
        "list": { "type": "array", "items": { "type": "integer" } },
        "more": { "type": "object", "properties": { "on": { "type": "boolean" }, "to": { "type": ["string", "null"] } } },
        "text": text,
    });
    vec![
        Tool::new("note", json!({ "type": "object", "properties": properties })),
        Tool::new("note_time", json!({ "type": "object", "properties": {} })),
    ]
}

fn question() -> ChatRequest {
    with(ChatRequest::new([Message::user("Go")]), |request| request.options.max_tokens = Some(600))
}

fn with_tools() -> ChatRequest {
    with(question(), |request| request.tools = tools())
}

fn calling(text: &str, calls: &[(&str, Value)]) -> Message {
    let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({ "name": name, "arguments": arguments });
        json!({ "id": format!("call_{index}"), "type": "function", "function": function })
    });
    Message::assistant(text).with_field("tool_calls", Vec::from_iter(calls))
}

fn result(index: usize, text: &str) -> Message {
    Message::new("tool", text).with_field("tool_call_id", format!("call_{index}"))
}

/// A reply's deltas, joined.
#[derive(Debug, Default, PartialEq)]
struct Whole {
    reasoning: String,
    text: String,
    calls: Vec<(String, String)>,
    finish: Option<ChatFinish>,
}

impl Whole {
    fn parsed_calls(&self) -> Vec<(&str, Value)> {
        let parse = |text| serde_json::from_str(text).unwrap_or_else(|_| panic!("{self:?}"));
        self.calls.iter().map(|(name, arguments)| (name.as_str(), parse(arguments))).collect()
    }
}

fn events(engine: &Engine, request: &ChatRequest) -> Vec<ChatEvent> {
    engine.chat(request).unwrap().map(Result::unwrap).collect()
}

fn join(events: &[ChatEvent]) -> Whole {
    let mut whole = Whole::default();
    for event in events {
        assert_eq!(whole.finish, None);
        match event.clone() {
            ChatEvent::Delta { delta, .. } => {
                let (all, new) = match delta {
                    Delta::Reasoning(text) => (&mut whole.reasoning, text),
                    Delta::Text(text) => (&mut whole.text, text),
                    Delta::Arguments(text) => (&mut whole.calls.last_mut().unwrap().1, text),
                    Delta::Call(name) => {
                        whole.calls.push((name, String::new()));
                        continue;
                    }
                    other => panic!("{other:?}"),
                };
                assert!(!new.is_empty());
                all.push_str(&new);
            }
            ChatEvent::Finished { reason, .. } => whole.finish = Some(reason),
            _ => {}
        }
    }
    whole
}

fn answer(engine: &Engine, request: &ChatRequest) -> Whole {
    join(&events(engine, request))
}

/// The request, with a model that writes these tokens and ends its turn.
fn playing(engine: &Engine, request: &ChatRequest, script: &[u32]) -> ChatRequest {
    let start = engine.model().encode_chat(request).unwrap().len();
    let sampling = scripted(start, &[script, &[2]].concat());
    with(request.clone(), |request| request.options.sampling = Some(sampling))
}

/// The answer when the model writes `text`: the same in its usual tokens and cut at every byte.
#[track_caller]
fn play(engine: &Engine, request: &ChatRequest, text: &str) -> Whole {
    let tokenizer = engine.model().tokenizer();
    let usual = tokenizer.encode_fragment(text).unwrap();
    let single = |byte: &u8| (3..320).find(|&id| tokenizer.token_bytes(id) == [*byte]).unwrap();
    let split = |&id: &u32| match tokenizer.is_special(id) {
        true => vec![id],
        false => tokenizer.token_bytes(id).iter().map(single).collect(),
    };
    let bytes = Vec::from_iter(usual.iter().flat_map(split));
    let [whole, cut] =
        [usual, bytes].map(|script| answer(engine, &playing(engine, request, &script)));
    assert_eq!(whole, cut);
    whole
}

/// The answer of a model that writes `text` as far as it is allowed to, and then at random until it may end.
fn wish(engine: &Engine, request: &ChatRequest, text: &str) -> Whole {
    answer(engine, &wishing(engine, request, text))
}

fn wishing(engine: &Engine, request: &ChatRequest, text: &str) -> ChatRequest {
    let (model, text) = (engine.model().clone(), text.to_owned());
    let start = model.encode_chat(request).unwrap().len();
    let prefer = move |logits: &mut [f32], history: &[u32]| {
        let bytes = |id| model.tokenizer().token_bytes(id);
        let written = Vec::from_iter(history[start..].iter().flat_map(|&id| bytes(id)).copied());
        let rest = text.as_bytes().strip_prefix(&written[..]).unwrap_or_default();
        for (id, logit) in (0..).zip(logits) {
            *logit += match bytes(id) {
                bytes if rest.starts_with(bytes) => 100.0 * bytes.len() as f32,
                _ if id == 2 => 60.0,
                b"}" | b"]" | b"/" | b"\"" | b"<|\"|>" => 30.0,
                _ => 0.0,
            };
        }
    };
    let sampling = with(Sampling::greedy(), |sampling| sampling.stages.push(Arc::new(prefer)));
    with(request.clone(), |request| request.options.sampling = Some(sampling))
}

/// What the model has to write for these calls: the template's own rendering of them.
fn rendered(engine: &Engine, calls: &[(&str, Value)]) -> String {
    let mut request = with_tools();
    let prompt = engine.model().render_chat(&request).unwrap();
    request.messages.push(calling("", calls));
    request.messages.extend((0..calls.len()).map(|index| result(index, "done")));
    let text = engine.model().render_chat(&request).unwrap();
    let after_question = &text[text.rfind("Go").unwrap()..];
    let openers = ["<tool_call>", "<|tool_call>", "[TOOL_CALLS]", " to=", "{\"name\"", "<calls>"];
    let start = openers.iter().filter_map(|opener| after_question.find(opener)).min().unwrap();
    let enders = ["<|im_end|>", "<|call|>"];
    let call = &after_question[start..];
    let end = enders.iter().filter_map(|ender| call.find(ender)).min().unwrap();
    [if prompt.trim_end().ends_with("<think>") { "</think>" } else { "" }, &call[..end]].concat()
}
