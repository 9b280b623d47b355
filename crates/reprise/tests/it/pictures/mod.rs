//! Pictures in chats.

mod faithful;
mod finding;
mod gguf;
mod prompts;
mod reuse;
mod saving;
mod stores;

use std::fs;

use reprise::{ChatEvent, ChatRequest, Context, Engine, Loader, Message, Model, Token};
use serde_json::{Value, json};

use crate::support::*;

const SEEING: [&str; 9] = [
    "idefics3",
    "qwen3_vl",
    "qwen3_vl_moe",
    "qwen3_5",
    "gemma3",
    "gemma4",
    "gemma4_both_ways",
    "gemma4_unified",
    "mistral3",
];

fn loader(name: &str) -> Loader<'static> {
    Model::loader(fixture(&format!("vision/{name}"))).threads(1)
}

fn seeing(name: &str) -> Model {
    loader(name).load().unwrap()
}

fn file(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("vision/{name}"))).unwrap()
}

/// A picture as a part of a message's content.
fn part(file: impl AsRef<[u8]>) -> Value {
    Message::user("").with_picture(file).field("content").unwrap()[0].clone()
}

fn user(parts: Value) -> Message {
    Message::user("").with_field("content", parts)
}

/// Six tokens of an answer, with their log-probabilities.
fn request(messages: impl IntoIterator<Item = Message>) -> ChatRequest {
    with(ChatRequest::new(messages), |request| {
        request.options = with(exactly(6, seeded(1)), |options| options.logprobs = Some(2));
    })
}

fn question(picture: &str, text: &str) -> ChatRequest {
    request([Message::user(text).with_picture(file(picture))])
}

/// The chat that transformers was given: two pictures of different shapes, with text around them.
fn two_pictures() -> ChatRequest {
    let mut chat: Vec<Value> = serde_json::from_slice(&file("chat.json")).unwrap();
    for own in chat.iter_mut().filter_map(|it| it["content"].as_array_mut()).flatten() {
        if let Some(name) = own["path"].as_str() {
            *own = part(file(name));
        }
    }
    request(serde_json::from_value::<Vec<Message>>(json!(chat)).unwrap())
}

/// A context that holds a chat's prompt, and has computed nothing.
fn holding(mut context: Context, request: &ChatRequest) -> Context {
    drop(context.chat(request).unwrap());
    context
}

/// The tokens that were found in the cache, and those of the answer.
fn answer(engine: &Engine, request: &ChatRequest) -> (usize, Vec<Token>) {
    let (mut reused, mut tokens) = (0, Vec::new());
    for event in engine.chat(request).unwrap() {
        match event.unwrap() {
            ChatEvent::Prompt { cached, .. } => reused = cached,
            ChatEvent::Token { token, .. } => tokens.push(token),
            _ => {}
        }
    }
    assert_eq!(tokens.len(), 6);
    (reused, tokens)
}

fn alone(model: &Model, request: &ChatRequest) -> Vec<Token> {
    answer(&engine(model, pool(model, 4096)), request).1
}
