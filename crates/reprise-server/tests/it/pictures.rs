//! Pictures in every chat protocol, against the library on a tiny model that sees.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use reprise::{ChatEvent, ChatRequest, Engine, EngineOptions, Message, Model, Sampling};
use reprise_server::{Batch, Options};
use serde_json::{Value, json};

use crate::actor::{CHAT, MESSAGES, RESPONSES, chat, gather, user};
use crate::metrics::wait_for;
use crate::support::{FIXTURE, Running, json_of, list, merged};

const OLLAMA: &str = "/api/chat";
const GENERATE: &str = "/api/generate";
const COUNT: &str = "/v1/messages/count_tokens";
const ROUTES: [&str; 4] = [CHAT, RESPONSES, MESSAGES, OLLAMA];
const LETTER: &[u8] = b"Dear Sir, this is no picture at all.";

fn load(name: &str) -> Model {
    Model::loader(format!("{FIXTURE}/../{name}")).threads(1).load().unwrap()
}

fn greedy() -> Options {
    Options { sampling: Sampling::greedy(), ..Options::default() }
}

fn seeing() -> Running {
    Running::with_model(&load("vision/qwen3_vl"), greedy())
}

fn file(name: &str) -> Vec<u8> {
    fs::read(format!("{FIXTURE}/../vision/{name}")).unwrap()
}

/// A grey square, as a BMP file. The side is a multiple of 4.
fn bitmap(side: u32, shade: u8) -> Vec<u8> {
    let len = 3 * side * side;
    let words = [54 + len, 0, 54, 40, side, side, 24 << 16 | 1, 0, len, 0, 0, 0, 0];
    [b"BM".to_vec(), words.map(u32::to_le_bytes).concat(), vec![shade; len as usize]].concat()
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// A picture as a route takes it. No file here has this media type.
fn picture(route: &str, file: &[u8]) -> Value {
    let data = BASE64_STANDARD.encode(file);
    let url = format!("data:image/gif;base64,{data}");
    match route {
        CHAT => json!({ "type": "image_url", "image_url": { "url": url } }),
        RESPONSES => json!({ "type": "input_image", "image_url": url, "file_id": null }),
        MESSAGES => {
            json!({ "type": "image", "source": { "type": "base64", "media_type": "image/gif", "data": data } })
        }
        _ => data.into(),
    }
}

/// A user's message of pictures and then words.
fn question(route: &str, pictures: &[Value], words: &str) -> Value {
    match route {
        OLLAMA => json!({ "role": "user", "content": words, "images": pictures }),
        _ => user([pictures, &[text(words)]].concat()),
    }
}

fn about(route: &str, file: &[u8], words: &str) -> Value {
    chat(route, &[question(route, &[picture(route, file)], words)])
}

/// Asks for four tokens, and for all that the route can tell about them.
fn detailed(route: &str, body: &Value) -> Value {
    let own = match route {
        OLLAMA | GENERATE => {
            json!({ "options": { "num_predict": 4 }, "logprobs": true, "stream": false })
        }
        CHAT => json!({ "max_tokens": 4, "return_token_ids": true, "logprobs": true }),
        RESPONSES => json!({ "max_tokens": 4, "return_token_ids": true, "top_logprobs": 1 }),
        _ => json!({ "max_tokens": 4, "return_token_ids": true }),
    };
    merged(&own, body)
}

#[track_caller]
fn post(server: &Running, route: &str, body: &Value, status: u16) -> Value {
    let response = server.send("POST", route, detailed(route, body).to_string().as_bytes());
    assert_eq!(response.status(), status, "{route}: {}", response.body());
    json_of(&response)
}

#[track_caller]
fn assert_refused(server: &Running, route: &str, body: &Value, words: &[&str]) {
    let reply = post(server, route, body, 400);
    let message =
        gather([&reply], if route.starts_with("/api/") { "/error" } else { "/error/message" });
    assert!(
        message.len() < 300 && words.iter().all(|it| message.contains(it)),
        "{route}: {message:.400}"
    );
    assert_eq!(reply["type"] == "error", route.starts_with(MESSAGES));
}

/// What the library answers on an engine of its own.
struct Expected {
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
}

impl Expected {
    fn of(server: &Running, messages: impl IntoIterator<Item = Message>) -> Self {
        let engine = Engine::new(server.engine.model(), &EngineOptions::default()).unwrap();
        let mut request = ChatRequest::new(messages);
        (request.options.max_tokens, request.options.logprobs) = (Some(4), Some(0));
        request.options.sampling = Some(Sampling::greedy());
        let reply = engine.chat(&request).unwrap();
        let prompt = reply.prompt().to_vec();
        let tokens = reply.filter_map(|event| match event.unwrap() {
            ChatEvent::Token { token, .. } => Some((token.id(), token.logprob().unwrap())),
            _ => None,
        });
        let (tokens, logprobs) = tokens.unzip();
        Self { prompt, tokens, logprobs }
    }

    /// Each route is compared in all that it tells.
    #[track_caller]
    fn check(&self, route: &str, reply: &Value) {
        if route.starts_with("/api/") {
            assert_eq!(reply["prompt_eval_count"], self.prompt.len(), "{route}");
        } else {
            assert_eq!(reply["prompt_token_ids"], json!(self.prompt), "{route}");
            assert_eq!(
                reply.pointer("/choices/0").unwrap_or(reply)["token_ids"],
                json!(self.tokens),
                "{route}"
            );
        }
        let scores = match route {
            MESSAGES => return,
            CHAT => &reply["choices"][0]["logprobs"]["content"],
            RESPONSES => &reply["output"][0]["content"][0]["logprobs"],
            _ => &reply["logprobs"],
        };
        let logprobs = list(scores).iter().map(|score| score["logprob"].as_f64().unwrap() as f32);
        assert_eq!(Vec::from_iter(logprobs), self.logprobs, "{route}");
    }
}

#[test]
fn several_pictures_get_the_librarys_answer_and_count_on_every_route() {
    let (wide, tall) = (file("wide.png"), file("tall.png"));
    for model in ["vision/idefics3", "vision/qwen3_vl/model.gguf", "vision/gemma3"] {
        let server = Running::with_model(&load(model), greedy());
        let own = [
            Message::user("Which?").with_picture(&wide).with_picture(&tall),
            Message::assistant("Both."),
            Message::user("").with_picture(&wide),
        ];
        let rendered = server.engine.model().render_chat(&ChatRequest::new(own.clone())).unwrap();
        let expected = Expected::of(&server, own);
        let body = |route| {
            let pictures = [picture(route, &wide), picture(route, &tall)];
            let answer = json!({ "role": "assistant", "content": "Both." });
            chat(
                route,
                &[
                    question(route, &pictures, "Which?"),
                    answer,
                    question(route, &pictures[..1], ""),
                ],
            )
        };
        for route in ROUTES {
            expected.check(route, &post(&server, route, &body(route), 200));
        }
        assert_eq!(
            post(&server, COUNT, &body(MESSAGES), 200)["input_tokens"],
            expected.prompt.len()
        );
        assert_eq!(post(&server, "/tokenize", &body(CHAT), 200)["tokens"], json!(expected.prompt));
        assert_eq!(post(&server, "/apply-template", &body(CHAT), 200)["prompt"], rendered);
    }
}

#[test]
fn words_keep_their_places_around_a_picture_and_get_no_new_line() {
    let (server, wide) = (seeing(), file("wide.png"));
    for route in [CHAT, RESPONSES, MESSAGES] {
        let parts = [text("a"), text("b"), picture(route, &wide), text("c"), text("d")];
        let prompt = prompt_of(&server, route, &chat(route, &[user(parts)]));
        let expected = "<|im_start|>user\na\nb<|vision_start|><|vision_end|>c\nd<|im_end|>";
        assert!(prompt.replace("<|image_pad|>", "").starts_with(expected), "{route}: {prompt}");
    }
}

#[test]
fn other_spellings_are_the_same_picture() {
    let server = seeing();
    // In base64 a JPEG file begins as a path does.
    let photo = file("../pictures/baseline.jpg");
    let expected = Expected::of(&server, [Message::user("Hm?").with_picture(&photo)]);
    let (data, url) = (picture(OLLAMA, &photo), picture(RESPONSES, &photo)["image_url"].take());
    let content = json!({ "type": "content", "content": [picture(MESSAGES, &photo)] });
    for (route, spelling) in [
        (CHAT, json!({ "type": "image_url", "image_url": url })),
        (CHAT, json!({ "type": "image_url", "image_url": { "url": data, "detail": null } })),
        (MESSAGES, json!({ "type": "document", "source": content })),
        (OLLAMA, data),
        (OLLAMA, url),
    ] {
        let body = chat(route, &[question(route, &[spelling], "Hm?")]);
        expected.check(route, &post(&server, route, &body, 200));
    }
}

#[test]
fn a_tools_result_may_be_a_picture() {
    let (server, wide) = (seeing(), file("wide.png"));
    let calls = json!([{ "id": "a", "type": "function", "function": { "name": "computer", "arguments": {} } }]);
    let own = [
        Message::user("Look."),
        Message::assistant("").with_field("tool_calls", calls.clone()),
        Message::new("tool", "").with_field("tool_call_id", "a").with_picture(&wide),
    ];
    let expected = Expected::of(&server, own);
    let calling = json!({ "role": "assistant", "tool_calls": calls });
    let screenshot = merged(&picture(RESPONSES, &wide), &json!({ "type": "computer_screenshot" }));
    for (route, call, result) in [
        (
            CHAT,
            calling.clone(),
            json!({ "role": "tool", "tool_call_id": "a", "content": [picture(CHAT, &wide)] }),
        ),
        (
            OLLAMA,
            calling,
            json!({ "role": "tool", "tool_call_id": "a", "images": [picture(OLLAMA, &wide)] }),
        ),
        (
            RESPONSES,
            json!({ "type": "function_call", "call_id": "a", "name": "computer" }),
            json!({ "type": "function_call_output", "call_id": "a", "output": [picture(RESPONSES, &wide)] }),
        ),
        (
            RESPONSES,
            json!({ "type": "computer_call", "call_id": "a" }),
            json!({ "type": "computer_call_output", "call_id": "a", "output": screenshot }),
        ),
        (
            MESSAGES,
            json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": "a", "name": "computer" }] }),
            user([
                json!({ "type": "tool_result", "tool_use_id": "a", "content": [picture(MESSAGES, &wide)] }),
            ]),
        ),
    ] {
        expected
            .check(route, &post(&server, route, &chat(route, &[user("Look."), call, result]), 200));
    }
}

#[test]
fn low_detail_takes_fewer_tokens() {
    let (server, wide) =
        (Running::with_model(&load("vision/idefics3"), greedy()), file("wide.png"));
    let lengths = ["low", "auto", "high", "original"].map(|detail| {
        let (mut nested, mut flat) = (picture(CHAT, &wide), picture(RESPONSES, &wide));
        (nested["image_url"]["detail"], flat["detail"]) = (detail.into(), detail.into());
        let expected =
            Expected::of(&server, [Message::user("").with_field("content", [nested.clone()])]);
        for (route, part) in [(CHAT, nested), (RESPONSES, flat)] {
            expected.check(route, &post(&server, route, &chat(route, &[user([part])]), 200));
        }
        expected.prompt.len()
    });
    assert!(lengths[0] < lengths[1] && lengths[1..] == [lengths[1]; 3], "{lengths:?}");
}

#[test]
fn a_picture_is_encoded_once_and_its_tokens_are_reused() {
    let server = seeing();
    let cached = |file: &[u8], words| {
        let reply = post(&server, CHAT, &about(CHAT, file, words), 200);
        reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
    };
    // transformers gives this picture 152 tokens.
    assert_eq!(cached(&file("wide.png"), "What?"), 0);
    assert!(cached(&file("wide.png"), "Or else?") > 152);
    wait_for(&server, "reprise_encoded_tokens_total", 152.0);
    // These two have the same placeholders.
    assert!(cached(&bitmap(64, 1), "What?") < 10 && cached(&bitmap(64, 2), "What?") < 10);
}

#[test]
fn a_stored_response_keeps_its_pictures() {
    let (server, wide) = (seeing(), file("wide.png"));
    let first = post(&server, RESPONSES, &about(RESPONSES, &wide, "What?"), 200);
    let answer = gather([&first], "/output/0/content/0/text");
    let own = [
        Message::user("What?").with_picture(&wide),
        Message::assistant(answer),
        Message::user("Why?"),
    ];
    let next = post(
        &server,
        RESPONSES,
        &json!({ "previous_response_id": first["id"], "input": "Why?" }),
        200,
    );
    Expected::of(&server, own).check(RESPONSES, &next);
    assert!(next["usage"]["input_tokens_details"]["cached_tokens"].as_u64() > Some(152));
}

#[test]
fn generate_takes_images_but_its_context_never_stands_for_one() {
    let (server, wide) = (seeing(), file("wide.png"));
    let images = json!({ "images": [picture(GENERATE, &wide)] });
    for prompt in ["What?", ""] {
        let reply = post(&server, GENERATE, &merged(&images, &json!({ "prompt": prompt })), 200);
        Expected::of(&server, [Message::user(prompt).with_picture(&wide)]).check(GENERATE, &reply);
        let next = json!({ "prompt": "Why?", "context": reply["context"] });
        assert_refused(
            &server,
            GENERATE,
            &next,
            &["context comes from a prompt with pictures", "/api/chat"],
        );
    }
    let context =
        post(&server, GENERATE, &json!({ "prompt": "Hi", "images": [] }), 200)["context"].take();
    let reply = post(&server, GENERATE, &merged(&images, &json!({ "context": context })), 200);
    assert!(reply["prompt_eval_count"].as_u64() > Some(list(&context).len() as u64 + 152));
    for more in
        [json!({ "raw": true }), json!({ "suffix": "b" }), json!({ "template": "{{ .Prompt }}" })]
    {
        assert_refused(
            &server,
            GENERATE,
            &merged(&images, &more),
            &["images need a chat template"],
        );
    }
    let narrow = merged(&images, &json!({ "options": { "num_ctx": 152 } }));
    assert_refused(&server, GENERATE, &narrow, &["num_ctx is 152"]);
}

#[test]
fn a_bad_picture_gets_a_400_that_names_it() {
    let (server, wide) = (seeing(), file("wide.png"));
    let located = |route, place: &str| match route {
        OLLAMA => json!(place),
        MESSAGES => json!({ "type": "image", "source": { "type": "base64", "data": place } }),
        _ => json!({ "type": "image_url", "image_url": place }),
    };
    let source = |source: Value| json!({ "type": "image", "source": source });
    let changed = |route, more: Value| merged(&picture(route, &wide), &more);
    let mut cases = vec![
        (RESPONSES, json!({ "type": "input_image", "file_id": "file-a" }), "send the file itself"),
        (RESPONSES, changed(RESPONSES, json!({ "detail": "best" })), "the detail \"best\""),
        (CHAT, json!({ "type": "image_url", "image_url": 7 }), "send the file itself"),
        (
            MESSAGES,
            source(json!({ "type": "url", "url": "https://example.com/a.png" })),
            "is a URL",
        ),
        (MESSAGES, source(json!({ "type": "file", "file_id": "a" })), "send the file itself"),
    ];
    for route in ROUTES {
        cases.extend([
            (route, picture(route, &wide[..wide.len() / 2]), "cut off"),
            (route, picture(route, LETTER), "no known format"),
            (route, picture(route, &file("../pictures/unsupported.avif")), "AVIF"),
            (route, located(route, &"AA*A".repeat(9)), "not valid base64"),
            (route, located(route, "https://example.com/a.png"), "is a URL"),
            (route, located(route, "/photos/cat"), "is a path"),
            (route, located(route, "cat.png"), "is a path"),
            (route, located(route, "cat"), "is a path"),
        ]);
    }
    for (route, bad, words) in cases {
        let name =
            if route == RESPONSES { "picture 2 of input[1] " } else { "picture 2 of messages[1] " };
        let body =
            chat(route, &[user("Hi."), question(route, &[picture(route, &wide), bad], "Hm?")]);
        // A stream must not have begun.
        assert_refused(&server, route, &merged(&body, &json!({ "stream": true })), &[name, words]);
    }
    let whole = changed(MESSAGES, json!({ "transformations": { "oversized_image": "error" } }));
    let body = chat(MESSAGES, &[user([whole])]);
    assert_refused(&server, MESSAGES, &body, &["`oversized_image`", "messages[0]"]);
    let result = |file| json!({ "type": "tool_result", "tool_use_id": "a", "content": [picture(MESSAGES, file)] });
    let results = chat(MESSAGES, &[user([result(&wide), result(LETTER)])]);
    assert_refused(&server, COUNT, &results, &["picture 1 of messages[0].content[1] "]);
    assert_eq!(
        post(&server, RESPONSES, &about(RESPONSES, b"?", ""), 400)["error"]["param"],
        "input"
    );
    for (count, words) in [(501, "may have 500"), (10_001, "has 10001 pictures")] {
        for route in [CHAT, OLLAMA] {
            let many = question(route, &vec![picture(route, &bitmap(4, 0)); count], "");
            assert_refused(&server, route, &chat(route, &[many]), &[words]);
        }
    }
    assert_eq!(server.engine.stats().encoded_tokens, 0);
}

#[test]
fn a_picture_in_a_place_that_takes_none_is_refused_and_not_quoted() {
    let (server, data) = (seeing(), picture(OLLAMA, &file("wide.png")));
    let native = json!({ "prompt_string": "a", "multimodal_data": [data] });
    let attachment = user([json!({ "type": "input_audio" })]);
    for (route, body, words) in [
        ("/v1/completions", json!({ "prompt": native }), "prompt must be"),
        (
            "/v1/completions",
            json!({ "prompt": "a", "image_data": [{ "data": data }] }),
            "image_data is not",
        ),
        ("/infill", json!({ "multimodal_data": [data] }), "multimodal_data is not"),
        ("/v1/embeddings", json!({ "input": [{ "image": data }] }), "input must be"),
        ("/api/embed", json!({ "input": "a", "images": [data] }), "images is not"),
        ("/tokenize", json!({ "prompt": "a", "images": [data] }), "images is not"),
        (OLLAMA, json!({ "messages": [user("a")], "images": [data] }), "images is not"),
        (OLLAMA, chat(OLLAMA, &[json!({ "role": "user", "images": data })]), "expected a sequence"),
        (GENERATE, json!({ "images": data }), "expected a sequence"),
        (RESPONSES, chat(RESPONSES, &[user([data.clone()])]), "input[0] cannot be read"),
        (
            CHAT,
            chat(CHAT, &[attachment]),
            "an attachment, but this model reads only text and pictures",
        ),
    ] {
        assert_refused(&server, route, &body, &[words]);
    }
}

fn prompt_of(server: &Running, route: &str, body: &Value) -> String {
    let ids = post(server, route, body, 200)["prompt_token_ids"].take();
    server.engine.model().tokenizer().decode(&serde_json::from_value::<Vec<u32>>(ids).unwrap())
}

#[test]
fn a_messages_images_are_pictures_on_every_route_and_an_empty_field_is_none() {
    let (server, wide) = (seeing(), file("wide.png"));
    let blind = Running::with_model(&load("llama/model.gguf"), greedy());
    let own = [Message::user("a"), Message::assistant("b")].map(|it| it.with_picture(&wide));
    let expected = Expected::of(&server, own.into_iter().chain([Message::user("c")]));
    let messages = [
        json!({ "role": "user", "content": "a", "images": [picture(OLLAMA, &wide)] }),
        json!({ "role": "assistant", "content": "b", "images": [picture(CHAT, &wide)] }),
        json!({ "role": "user", "content": "c", "images": false }),
    ];
    for route in [CHAT, RESPONSES, MESSAGES] {
        let body = merged(&chat(route, &messages), &json!({ "images": false, "image_data": [""] }));
        expected.check(route, &post(&server, route, &body, 200));
        assert_eq!(prompt_of(&blind, route, &body).matches("[an image was left out").count(), 2);
        assert_refused(&blind, route, &chat(route, &messages[..1]), &["picture 1 of"]);
    }
}

#[test]
fn an_answered_picture_without_data_becomes_a_note() {
    let (server, url) = (seeing(), "https://example.com/a.png");
    let source = |source: Value| user([json!({ "type": "image", "source": source })]);
    for (route, old) in [
        (CHAT, user([json!({ "type": "image_url", "image_url": { "url": url } })])),
        (CHAT, json!({ "role": "user", "images": ["img_7"] })),
        (RESPONSES, user([json!({ "type": "input_image", "file_id": "file-a" })])),
        (MESSAGES, source(json!({ "type": "url", "url": url }))),
        (MESSAGES, source(json!({ "type": "file", "file_id": "a" }))),
    ] {
        let messages = [old, json!({ "role": "assistant", "content": "Hm." }), user("And?")];
        let prompt = prompt_of(&server, route, &chat(route, &messages));
        assert!(prompt.contains("[an image was left out"), "{prompt}");
        assert_refused(&server, route, &chat(route, &messages[..1]), &["picture 1 of"]);
    }
}

#[test]
fn a_model_that_cannot_see_says_why_and_goes_on_from_old_pictures() {
    let (server, wide) =
        (Running::with_model(&load("llama/model.gguf"), greedy()), file("wide.png"));
    for route in ROUTES {
        assert_refused(&server, route, &about(route, &wide, "Hm?"), &["picture 1 of", "mmproj"]);
    }
    assert_refused(&server, "/apply-template", &about(CHAT, &wide, "Hm?"), &["an image", "mmproj"]);
    assert_eq!(post(&server, CHAT, &about(CHAT, &wide, "Hm?"), 400)["error"]["param"], "messages");

    let old = user([text("a"), json!({ "type": "input_image", "file_id": "file-a" }), text("b")]);
    let content =
        json!({ "type": "content", "content": [text("a"), picture(MESSAGES, &wide), text("b")] });
    let document = user([json!({ "type": "document", "source": content })]);
    for (route, messages) in [(RESPONSES, vec![old, user("And?")]), (MESSAGES, vec![document])] {
        let prompt = prompt_of(&server, route, &chat(route, &messages));
        assert!(
            prompt.contains("a\n[an image was left out: this model reads only text]\nb"),
            "{prompt}"
        );
    }
}

#[test]
fn clients_learn_whether_a_model_sees() {
    for (server, sees) in [(seeing(), true), (Running::new(), false)] {
        let get = |route| json_of(&server.send("GET", route, b""));
        assert_eq!(
            get("/props")["modalities"],
            json!({ "vision": sees, "video": false, "audio": false })
        );
        for model in [&post(&server, "/api/show", &json!({}), 200), &get("/api/tags")["models"][0]]
        {
            assert_eq!(list(&model["capabilities"]).contains(&json!("vision")), sees);
        }
    }
}

#[test]
fn a_body_has_room_for_the_largest_file_but_not_for_more_text() {
    const TEXT: usize = 8 << 20;
    let server = Running::with_model(&load("vision/gemma3"), greedy());
    let largest = bitmap(3344, 9);
    assert!(((32 << 20) - (1 << 16)..=32 << 20).contains(&largest.len()));
    post(&server, CHAT, &about(CHAT, &largest, "Hm?"), 200);
    let photo = bitmap(1500, 9);
    for route in [RESPONSES, MESSAGES, OLLAMA] {
        post(&server, route, &about(route, &photo, "A \"quote\" \\"), 200);
    }
    post(&server, GENERATE, &json!({ "images": [picture(GENERATE, &photo)] }), 200);

    let long = "a".repeat(TEXT + 1);
    let document = json!({ "type": "document", "source": { "type": "text", "data": long } });
    for (route, body) in [
        (CHAT, about(CHAT, &file("wide.png"), &long)),
        (CHAT, json!({ "messages": [user("a")], "chat_template_kwargs": { "url": long } })),
        (COUNT, chat(MESSAGES, &[user([document])])),
    ] {
        assert!(gather([&post(&server, route, &body, 413)], "/error/message").contains("8388608"));
    }
    let over = format!(r#"{{"images": ["{}"]}}"#, "A".repeat(8 * TEXT));
    let refusal = server.send("POST", GENERATE, over.as_bytes());
    assert!(refusal.status() == 413 && refusal.body().contains("67108864"));
}

#[test]
fn a_batch_answers_pictures_together() {
    let (server, folder) = (seeing(), tempfile::tempdir().unwrap());
    let files = [file("wide.png"), file("tall.png"), LETTER.into()];
    let tasks = Vec::from_iter(
        files.iter().flat_map(|file| [CHAT, RESPONSES, MESSAGES].map(|route| (route, file))),
    );
    let line = |(id, (route, file)): (usize, &(&str, &Vec<u8>))| {
        let body = detailed(route, &about(route, file, "Hm?"));
        format!("{}\n", json!({ "custom_id": id, "url": route, "body": body }))
    };
    let (input, output) =
        (String::from_iter(tasks.iter().enumerate().map(line)), folder.path().join("out"));
    let engine = Engine::new(server.engine.model(), &EngineOptions::default()).unwrap();
    let tally = Batch::open(input.as_bytes(), &output, "tiny")
        .unwrap()
        .run(engine, &greedy(), 9, drop)
        .unwrap();
    assert_eq!((tally.answered, tally.failed), (6, 3));
    for line in fs::read_to_string(output).unwrap().lines() {
        let line: Value = line.parse().unwrap();
        let (route, file) = tasks[line["custom_id"].as_u64().unwrap() as usize];
        match line["error"]["message"].as_str() {
            Some(message) => {
                assert!(message.contains("picture 1 of") && file == LETTER, "{message}")
            }
            None => Expected::of(&server, [Message::user("Hm?").with_picture(file)])
                .check(route, &line["response"]["body"]),
        }
    }
}

/// Another request's sampling sets the engine's pace, so an encoding takes as long as the test likes. The sender must be
/// dropped before the server, which would otherwise wait for its engine.
fn paced(model: &Model) -> (Running, impl Sized + use<>, mpsc::SyncSender<()>) {
    let ((step, steps), mut options) = (mpsc::sync_channel(0), greedy());
    let steps = Mutex::new(steps);
    options
        .sampling
        .stages
        .push(Arc::new(move |_: &mut [f32], _: &[u32]| _ = steps.lock().unwrap().recv()));
    let server = Running::with_model(model, options);
    let pacer = server.open(&json!({ "prompt": [40], "max_tokens": -1, "ignore_eos": true }));
    step.send(()).unwrap();
    (server, pacer, step)
}

/// Opens a stream about so many pictures, which must be admitted.
fn stream_about(server: &Running, count: usize) -> TcpStream {
    let pictures = Vec::from_iter((0..count).map(|shade| picture(CHAT, &bitmap(4, shade as u8))));
    let body = merged(&chat(CHAT, &[user(pictures)]), &json!({ "stream": true })).to_string();
    let (mut socket, len) = (TcpStream::connect(server.address).unwrap(), body.len());
    write!(
        socket,
        "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len}\r\n\r\n{body}"
    )
    .unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    socket
}

#[test]
fn two_chats_with_hundreds_of_small_pictures_wait_together() {
    let loader = Model::loader(format!("{FIXTURE}/../vision/qwen3_vl")).threads(1);
    let (server, _pacer, _step) = paced(&loader.image_tokens(1).load().unwrap());
    let _streams = [300, 250].map(|count| stream_about(&server, count));
    assert_eq!(server.engine.stats().encoded_tokens, 0);
}

#[test]
fn a_stream_begins_before_its_pictures_are_encoded_and_leaving_ends_that() {
    let (server, pacer, step) = paced(&load("vision/qwen3_vl"));
    let socket = stream_about(&server, 20);
    assert_eq!(server.engine.stats().encoded_tokens, 0);

    while server.engine.stats().encoded_tokens == 0 {
        step.send(()).unwrap();
    }
    let one = server.engine.stats().encoded_tokens;
    drop((socket, pacer));
    wait_for(&server, r#"reprise_requests_total{outcome="cancelled"}"#, 2.0);
    drop(step);
    let stats = server.wait_until(|stats| stats.running + stats.waiting == 0);
    assert!(stats.encoded_tokens <= 3 * one, "{stats:?}");
}
