//! What clients rely on in every chat protocol.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use reprise_server::Options;
use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, MESSAGES, RESPONSES, chat, gather, outline, user};
use crate::support::{CONTEXT, ROUTE, json_of, list, merged};

const ROUTES: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

fn said(role: &str, content: impl Into<Value>) -> Value {
    json!({ "role": role, "content": content.into() })
}

#[test]
fn parts_nulls_roles_and_unknown_fields_give_the_plain_prompt() {
    let actor = Actor::new("");
    let turns =
        [("developer", "a"), ("user", "b"), ("assistant", "c"), ("system", "d"), ("user", "e")];
    let part =
        |text| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
    let nulls = json!({ "name": null, "tool_calls": null, "type": null });
    let extras = json!({
        "model": "anything", "tools": null, "tool_choice": null, "temperature": null, "system": null,
        "context_management": { "edits": [] }, "cache_control": {}, "novelty": 1,
        "chat_template_kwargs": { "motto": "!" }, "thinking": { "type": "adaptive" },
    });
    for route in ROUTES {
        for messages in [
            turns.map(|(role, text)| said(role, text)),
            turns.map(|(role, text)| merged(&said(role, part(text)), &nulls)),
        ] {
            let prompt = actor.prompt(route, &merged(&chat(route, &messages), &extras));
            assert_eq!(prompt, "!<system:a><user:b><assistant:c><system:d><user:e><assistant:");
        }
    }
}

#[test]
fn a_last_assistant_message_is_continued() {
    let actor = Actor::new("One, two.");
    let texts = ["/choices/0/message/content", "/output/0/content/0/text", "/content/0/text"];
    for (route, text) in ROUTES.into_iter().zip(texts) {
        let reply = actor.ask(route, &chat(route, &[user("Count"), said("assistant", "One,")]));
        assert_eq!(gather([&reply], text), " two.");
    }
}

#[test]
fn each_protocols_cap_is_honoured() {
    let actor = Actor::new("abcdefgh");
    for (route, cap, pointer, reason) in [
        (CHAT, "max_tokens", "/choices/0/finish_reason", "length"),
        (CHAT, "max_completion_tokens", "/choices/0/finish_reason", "length"),
        (RESPONSES, "max_output_tokens", "/incomplete_details/reason", "max_output_tokens"),
        (MESSAGES, "max_tokens", "/stop_reason", "max_tokens"),
    ] {
        let reply = actor.ask(route, &merged(&chat(route, &[user("Go")]), &json!({ cap: 3 })));
        assert_eq!(gather([&reply], pointer), reason);
        assert_eq!(reply["timings"]["predicted_n"], 3);
    }
}

#[test]
fn an_image_is_refused_in_the_question_and_marked_in_history() {
    let actor = Actor::new("");
    for (route, kind) in ROUTES.into_iter().zip(["image_url", "input_image", "image"]) {
        let image = json!([{ "type": kind, "image_url": "data:", "source": {} }]);
        let refusal = actor.post(route, &chat(route, &[user(image.clone())]), 400);
        assert!(gather([&refusal], "/error/message").contains("an image"));

        let result = match route {
            CHAT => json!({ "role": "tool", "tool_call_id": "a", "content": image }),
            RESPONSES => json!({ "type": "function_call_output", "call_id": "a", "output": image }),
            _ => user(json!([{ "type": "tool_result", "tool_use_id": "a", "content": image }])),
        };
        for rest in [vec![user("And?")], vec![said("assistant", "Hm"), result]] {
            let messages = [vec![user(image.clone())], rest].concat();
            let prompt = actor.prompt(route, &chat(route, &messages));
            assert_eq!(prompt.matches("[an image was left out").count(), messages.len() - 1);
        }
    }
}

#[test]
fn a_prompt_beyond_the_context_is_worded_as_agents_expect() {
    let actor = Actor::new("");
    let long = |route| chat(route, &[user("~".repeat(CONTEXT))]);
    for route in [CHAT, RESPONSES] {
        assert_eq!(
            actor.post(route, &long(route), 400)["error"]["code"],
            "context_length_exceeded"
        );
    }
    let events = actor.stream(RESPONSES, &long(RESPONSES));
    assert_eq!(outline(&events), ["response.created", "response.in_progress", "response.failed"]);
    assert_eq!(events[2]["response"]["error"]["code"], "context_length_exceeded");

    let count = &actor.ask("/v1/messages/count_tokens", &long(MESSAGES))["input_tokens"];
    let message = format!("prompt is too long: {count} tokens > {CONTEXT} maximum");
    let error = json!({ "type": "invalid_request_error", "message": message });
    assert_eq!(
        actor.post(MESSAGES, &long(MESSAGES), 400),
        json!({ "type": "error", "error": error })
    );
}

#[test]
fn every_reply_has_a_receipt_and_a_stream_has_it_at_its_end() {
    let actor = Actor::new("ok");
    let more = json!({ "seed": -7, "return_token_ids": true });
    let ids = json!([actor.server.token(b'o'), actor.server.token(b'k'), 0]);
    for route in ROUTES {
        let request = merged(&chat(route, &[user("Go")]), &more);
        let (whole, mut events) = (actor.ask(route, &request), actor.stream(route, &request));
        events.pop_if(|event| event["type"] == "message_stop");
        let last = events.last().unwrap();
        let last = last.get("response").unwrap_or(last);
        for reply in [&whole, last] {
            let fingerprint = format!("fp_{:032x}", actor.server.engine.fingerprint());
            assert_eq!(
                (&reply["seed"], &reply["system_fingerprint"]),
                (&json!(-7), &json!(fingerprint))
            );
            assert_eq!(reply.pointer("/choices/0").unwrap_or(reply)["token_ids"], ids);
            let figure = |name| reply["timings"][name].as_f64().unwrap();
            let prompt = list(&reply["prompt_token_ids"]).len() as f64;
            assert_eq!(
                (figure("prompt_n") + figure("cache_n"), figure("predicted_n")),
                (prompt, 3.0)
            );
            assert!(
                ["prompt_ms", "predicted_ms", "predicted_per_second"]
                    .into_iter()
                    .all(|name| figure(name) >= 0.0)
            );
        }
        assert!(last["timings"]["prompt_n"].as_u64() <= Some(1));
    }

    let request = json!({ "messages": [user("Go")], "stream_options": { "include_usage": true } });
    let mut chunks = actor.stream(CHAT, &request);
    let last = chunks.pop().unwrap();
    assert_eq!(
        (&last["choices"], &last["usage"]),
        (&json!([]), &actor.ask(CHAT, &request)["usage"])
    );
    assert_eq!(last["usage"]["prompt_tokens_details"]["cached_tokens"], last["timings"]["cache_n"]);
    assert!(chunks.iter().all(|chunk| chunk["usage"].is_null() && chunk["timings"].is_null()));

    let request = json!({ "prompt": [40], "max_tokens": 1, "return_token_ids": true });
    for reply in [actor.server.complete(&request), actor.server.stream(&request).pop().unwrap()] {
        assert_eq!(reply["choices"][0]["prompt_token_ids"], json!([40]));
        assert_eq!(reply["choices"][0]["token_ids"], json!([ids[0]]));
        assert_eq!(reply["timings"]["predicted_n"], 1);
    }
}

#[test]
fn keys_share_no_cache_and_no_stored_response() {
    let options = Options { api_keys: vec!["a".into(), "b".into()], ..Options::default() };
    let actor = Actor::with_options("ok", options);
    let send = |method, route: &str, key, body: &Value| {
        actor.server.send_with(method, route, &[("x-api-key", key)], body.to_string().as_bytes())
    };
    for route in [ROUTE, CHAT, RESPONSES, MESSAGES] {
        let text = route[4..].repeat(20);
        let body =
            if route == ROUTE { json!({ "prompt": text }) } else { chat(route, &[user(text)]) };
        let cached = |key| json_of(&send("POST", route, key, &body))["timings"]["cache_n"].as_u64();
        assert_eq!(["a", "b", "b"].map(|key| cached(key) > Some(40)), [false, false, true]);
    }
    let id = json_of(&send("POST", RESPONSES, "a", &json!({ "input": "Go" })))["id"].take();
    let (path, next) = (
        format!("{RESPONSES}/{}", id.as_str().unwrap()),
        json!({ "input": "On", "previous_response_id": id }),
    );
    for (key, status) in [("b", 404), ("a", 200)] {
        for (method, route) in [("POST", RESPONSES), ("GET", &path), ("DELETE", &path)] {
            assert_eq!(send(method, route, key, &next).status(), status);
        }
    }
    let refusal = json_of(&send("POST", MESSAGES, "c", &json!({})));
    assert_eq!(
        (&refusal["type"], &refusal["error"]["type"]),
        (&json!("error"), &json!("authentication_error"))
    );
}

#[test]
fn a_stream_that_waits_has_headers_and_then_real_events() {
    let actor = Actor::new("ok");
    let _stalled = actor.lines.lock().unwrap();
    let streams = [
        (ROUTE, json!({ "prompt": "Go" }), r#""text":"""#, 1),
        (CHAT, chat(CHAT, &[user("Go")]), r#""delta":{}"#, 1),
        (RESPONSES, json!({ "input": "Go" }), "event: response.in_progress", 2),
        (MESSAGES, chat(MESSAGES, &[user("Go")]), "event: ping", 1),
    ];
    let open = streams.map(|(route, body, sign, count)| {
        let body = merged(&body, &json!({ "stream": true })).to_string();
        let mut socket = TcpStream::connect(actor.server.address).unwrap();
        let head =
            format!("POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
        write!(socket, "{head}\r\n\r\n{body}").unwrap();
        let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        (lines, sign, count)
    });
    for (lines, sign, count) in open {
        // The bound only turns a hang into a failure.
        assert!(
            lines.take(50).filter(|line| line.contains(sign)).nth(count - 1).is_some(),
            "{sign}"
        );
    }
}
