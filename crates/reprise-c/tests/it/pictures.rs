//! Pictures from C, beside the Rust API.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use reprise::{ChatEvent, ChatRequest, Message, Model};
use serde_json::{Value, json};

use crate::requests::{ASK, joined};
use crate::support::*;

const INVALID: i32 = 1;

fn vision(name: &str) -> PathBuf {
    fixture().with_file_name("vision").join(name)
}

fn question(picture: &str) -> Message {
    Message::user("Hm?").with_picture(fs::read(vision(picture)).unwrap())
}

/// The last line: the answer, or the status and its message.
fn ask(options: &Value, call: &str, message: &Message) -> Value {
    let request = json!({ "messages": [message], "seed": 1, "max_tokens": 12, "ignore_eos": true });
    let arguments = [options.to_string(), call.into(), request.to_string()];
    let output = run(Command::new(&*ASK).arg(vision("qwen3_vl")).args(arguments));
    output.lines().last().unwrap().parse().unwrap()
}

#[test]
fn a_picture_gets_the_librarys_answer_under_the_models_options() {
    let encoder = vision("qwen3_vl/mmproj-model.gguf");
    let loader = Model::loader(vision("qwen3_vl")).threads(1).mmproj(&encoder);
    let model = loader.image_tokens(20).load().unwrap();
    let options = json!({ "threads": 1, "mmproj": encoder, "image_tokens": 20 });
    let [wide, tall] = ["wide.png", "tall.png"].map(|picture| {
        let (mut request, mut sampling) = (ChatRequest::new([question(picture)]), model.sampling());
        sampling.seed = Some(1);
        request.options = reprise::GenerateOptions::new(sampling).max_tokens(12);
        request.options.ignore_eos = true;
        let token = |event: reprise::Result<_>| match event.unwrap() {
            ChatEvent::Token { token, .. } => Some(token.id()),
            _ => None,
        };
        let tokens =
            Vec::from_iter(model.context().unwrap().chat(&request).unwrap().filter_map(token));
        for call in ["chat", "context"] {
            let answer = ask(&options, call, &request.messages[0]);
            assert_eq!(answer["tokens"], json!(tokens));
            assert_eq!(
                answer["usage"]["prompt_tokens"],
                model.encode_chat(&request).unwrap().len()
            );
        }
        tokens
    });
    assert_ne!(wide, tall);
}

#[test]
fn a_picture_that_cannot_be_read_is_invalid() {
    let path = json!([{ "type": "image_url", "image_url": { "url": vision("wide.png") } }]);
    for (options, message, words) in [
        (json!({ "mmproj": false }), question("wide.png"), "without its vision encoder"),
        (json!({ "mmproj": true }), question("wide.png"), "`mmproj` must be a path, or false"),
        (json!({}), question("chat.json"), "picture 1 of messages[0] is in no known format"),
        (json!({}), Message::user("").with_field("content", path), "no file is opened"),
        (json!({}), Message::user("Hm?").with_field("images", json!(["a.png"])), "is a path"),
    ] {
        let refusal = joined(&[ask(&options, "chat", &message)], INVALID);
        assert!(refusal.contains(words), "no '{words}' in '{refusal}'");
    }
}

#[test]
fn ollamas_images_are_pictures_too() {
    let message = question("wide.png");
    let url = &message.field("content").unwrap()[0]["image_url"]["url"];
    let bare = url.as_str().unwrap().split_once(',').unwrap().1;
    let [expected, answer] = [message.clone(), Message::user("Hm?").with_field("images", [bare])]
        .map(|message| ask(&json!({ "threads": 1 }), "chat", &message));
    assert!(answer["tokens"].is_array() && answer["tokens"] == expected["tokens"]);
}
