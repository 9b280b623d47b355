//! Ollama's routes, on a model that says its lines. Ollama's own clients are in tests/python.

use reprise::Model;
use reprise_server::Options;
use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, busy_lines, call, gather, note_schema, user};
use crate::support::{FIXTURE, Running, json_of, list, merged};

const OLLAMA_CHAT: &str = "/api/chat";
const GENERATE: &str = "/api/generate";

fn post(server: &Running, route: &str, body: &Value, status: u16) -> Value {
    let response = server.send("POST", route, body.to_string().as_bytes());
    assert_eq!(response.status(), status, "{body}: {}", response.body());
    json_of(&response)
}

fn whole(server: &Running, route: &str, body: &Value) -> Value {
    post(server, route, &merged(body, &json!({ "stream": false })), 200)
}

/// A request streams unless it says otherwise.
fn lines(server: &Running, route: &str, body: &Value) -> Vec<Value> {
    let response = server.send("POST", route, body.to_string().as_bytes());
    assert_eq!(response.headers()["content-type"], "application/x-ndjson", "{}", response.body());
    let lines: Vec<Value> = response.body().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().position(|line| line["done"] == true), Some(lines.len() - 1));
    lines
}

#[track_caller]
fn assert_refused(server: &Running, route: &str, body: &Value, words: &str) {
    let reply = post(server, route, body, 400);
    assert!(reply["error"].as_str().unwrap().contains(words), "{reply}");
}

fn tools() -> Value {
    json!([{ "type": "function", "function": { "name": "note", "parameters": note_schema() } }])
}

#[test]
fn thinking_text_and_whole_calls_come_streamed_and_not() {
    let actor = Actor::new(&busy_lines());
    let body =
        json!({ "model": "x:latest", "messages": [user("Go.")], "tools": tools(), "think": true });
    let functions = json!([
        { "index": 0, "name": "note", "arguments": {} },
        { "index": 1, "name": "note", "arguments": { "text": "a{b" } },
    ]);
    for lines in
        [vec![whole(&actor.server, OLLAMA_CHAT, &body)], lines(&actor.server, OLLAMA_CHAT, &body)]
    {
        assert_eq!(gather(&lines, "/message/thinking"), "Hm.");
        assert_eq!(gather(&lines, "/message/content"), "On it.");
        let calls =
            lines.iter().filter_map(|line| line["message"]["tool_calls"].as_array()).flatten();
        assert_eq!(calls.map(|call| call["function"].clone()).collect::<Value>(), functions);
        let last = lines.last().unwrap();
        assert_eq!([&last["model"], &last["done_reason"]], ["x:latest", "stop"]);
        assert_eq!(last["eval_count"], busy_lines().len() + 1);
    }
}

#[test]
fn a_call_that_is_cut_short_stays_as_text() {
    let said = call("note", r#"{"text": "abc"}"#);
    let actor = Actor::new(&said);
    let options = json!({ "num_predict": said.find("bc").unwrap() });
    let body = json!({ "messages": [user("Go.")], "tools": tools(), "options": options });
    let reply = whole(&actor.server, OLLAMA_CHAT, &body);
    assert_eq!(reply["done_reason"], "length");
    assert!(reply["message"]["tool_calls"].is_null());
    assert_eq!(
        reply["message"]["content"].as_str().unwrap().replace(' ', ""),
        r#"note({"text":"a"#
    );
}

#[test]
fn a_history_without_ids_is_the_prompt_that_it_is_with_them() {
    let actor = Actor::new("Done.");
    let function = |text| json!({ "name": "note", "arguments": { "text": text } });
    let with_ids = json!([
        user("Go."),
        { "role": "assistant", "tool_calls": [{ "id": "a", "function": function("1") }, { "id": "b", "function": function("2") }] },
        { "role": "tool", "tool_call_id": "a", "content": "first" },
        { "role": "tool", "tool_call_id": "b", "content": "second" },
    ]);
    let without = json!([
        user("Go."),
        { "role": "Assistant", "content": "", "tool_calls": [{ "function": function("1") }, { "function": function("2") }] },
        { "role": "tool", "content": "first" },
        { "role": "tool", "tool_name": "note", "content": "second" },
    ]);
    let length = &actor.ask(CHAT, &json!({ "messages": with_ids, "tools": tools() }))["usage"]["prompt_tokens"];
    let reply =
        whole(&actor.server, OLLAMA_CHAT, &json!({ "messages": without, "tools": tools() }));
    assert_eq!([&reply["prompt_eval_count"], &reply["prompt_cached_count"]], [length; 2]);
}

#[test]
fn options_mean_what_the_other_routes_fields_do() {
    let server = Running::new();
    let shared = json!({ "seed": 3, "temperature": 1.5, "top_k": 30, "repeat_penalty": 1.4, "stop": ["zz"] });
    let prompt = "word ".repeat(40);
    let fields = json!({ "prompt": prompt, "max_tokens": 40, "repeat_last_n": 64, "logprobs": 1 });
    let expected = &server.complete(&merged(&shared, &fields))["choices"][0];
    let options = merged(
        &shared,
        &json!({ "num_predict": 40.0, "top_k": 30.0, "num_ctx": 8192.0, "num_gpu": 99, "mirostat": 0, "tfs_z": null }),
    );
    let body = json!({ "prompt": prompt, "raw": true, "options": options, "logprobs": true, "top_logprobs": 1 });
    for lines in [vec![whole(&server, GENERATE, &body)], lines(&server, GENERATE, &body)] {
        assert_eq!(gather(&lines, "/response"), expected["text"]);
        let scores = lines.iter().filter_map(|line| line["logprobs"].as_array()).flatten();
        assert_eq!(
            scores.map(|it| it["logprob"].clone()).collect::<Value>(),
            expected["logprobs"]["token_logprobs"]
        );
    }
}

#[test]
fn num_ctx_bounds_one_request_and_drops_nothing() {
    let server = Running::new();
    let body = |context: i64| json!({ "messages": [user("Hello")], "options": { "num_ctx": context, "ignore_eos": true, "num_predict": 50 } });
    let prompt = whole(&server, OLLAMA_CHAT, &body(1 << 20))["prompt_eval_count"].as_i64().unwrap();
    let reply = whole(&server, OLLAMA_CHAT, &body(prompt + 7));
    assert_eq!((&reply["eval_count"], &reply["done_reason"]), (&json!(7), &json!("length")));
    assert_eq!(reply["prompt_cached_count"], prompt);
    assert_refused(
        &server,
        OLLAMA_CHAT,
        &body(prompt - 1),
        &format!("the input has {prompt} tokens"),
    );
}

#[test]
fn generate_is_a_chat_of_one_question_and_goes_on_from_its_context() {
    let actor = Actor::new("<think>Hm.</think>Yes.");
    let first = whole(&actor.server, GENERATE, &json!({ "prompt": "A?", "system": "Be brief." }));
    assert_eq!([&first["thinking"], &first["response"]], ["Hm.", "Yes."]);
    let second =
        whole(&actor.server, GENERATE, &json!({ "prompt": "B?", "context": first["context"] }));
    assert_eq!(second["response"], "Yes.");
    assert_eq!(second["prompt_cached_count"], list(&first["context"]).len() - 1);
    let ids: Vec<u32> = serde_json::from_value(second["context"].clone()).unwrap();
    let text = actor.server.engine.model().tokenizer().decode(&ids);
    let turn = |question| {
        format!(
            "<|im_start|>user:{question}<|im_end|><|im_start|>assistant:<think>Hm.</think>Yes.<|endoftext|>"
        )
    };
    assert_eq!(text, format!("<|im_start|>system:Be brief.<|im_end|>{}{}", turn("A?"), turn("B?")));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (server, chat) = (Running::new(), json!({ "messages": [user("a")] }));
    for (more, words) in [
        (json!({ "think": true }), "does not support thinking"),
        (json!({ "think": "very" }), "think must be"),
        (json!({ "truncate": true }), "truncate is not supported"),
        (json!({ "format": "yaml" }), "format must be"),
        (json!({ "keep_alive": "soon" }), "keep_alive must be"),
        (json!({ "options": [] }), "options must be an object"),
        (json!({ "options": { "tfs_z": 0.5 } }), "tfs_z"),
        (json!({ "options": { "temperature": -1 } }), "temperature"),
        (json!({ "top_logprobs": 2 }), "needs logprobs"),
        (
            json!({ "messages": [{ "role": "user", "content": "a", "images": ["AAAA"] }] }),
            "an image",
        ),
        (json!({ "messages": [{ "role": "narrator", "content": "a" }] }), "narrator"),
    ] {
        assert_refused(&server, OLLAMA_CHAT, &merged(&chat, &more), words);
    }
    for (more, words) in [
        (json!({ "template": "{{ .System }}" }), "Go templates"),
        (json!({ "raw": true, "system": "b" }), "system needs a chat template"),
        (json!({ "suffix": "b" }), "no tokens for infill"),
        (json!({ "images": ["AAAA"] }), "images"),
        (json!({ "context": [99999] }), "vocabulary"),
    ] {
        assert_refused(&server, GENERATE, &merged(&json!({ "prompt": "a" }), &more), words);
    }
    assert_refused(&server, "/api/pull", &json!({ "model": "other" }), "started with");
    assert_refused(&server, "/api/embed", &json!({ "input": "a" }), "cannot embed");
    let refusal = post(&server, "/api/create", &json!({}), 404);
    assert!(refusal["error"].as_str().unwrap().contains("reprise has chat, generate"), "{refusal}");
}

#[test]
fn show_has_what_editors_look_for() {
    let actor = Actor::new("");
    let shown = post(&actor.server, "/api/show", &json!({ "name": "tiny" }), 200);
    assert_eq!(shown["capabilities"], json!(["completion", "tools", "thinking"]));
    let family = shown["model_info"]["general.architecture"].as_str().unwrap();
    assert_eq!(
        shown["model_info"][format!("{family}.context_length")],
        actor.server.engine.limit()
    );
    assert!(!shown["template"].as_str().unwrap().contains(".Suffix"));
    let version = json_of(&actor.server.send("GET", "/api/version", b""))["version"].take();
    let version: Vec<u32> =
        version.as_str().unwrap().split('.').map(|it| it.parse().unwrap()).collect();
    assert!(version[..] >= [0, 6, 4][..]);
}

#[test]
fn embed_gives_unit_vectors_and_says_what_it_cut() {
    let model = Model::loader(format!("{FIXTURE}/../retrieval/bert")).threads(1).load().unwrap();
    let server = Running::with_model(&model, Options::default());
    let numbers =
        |vector: &Value| Vec::from_iter(list(vector).iter().map(|it| it.as_f64().unwrap()));
    let own =
        post(&server, "/v1/embeddings", &json!({ "input": "one" }), 200)["data"][0]["embedding"]
            .take();
    assert_eq!(
        post(&server, "/api/embeddings", &json!({ "prompt": "one" }), 200)["embedding"],
        own
    );

    let body = json!({ "input": ["one", "two ".repeat(5000)], "options": { "temperature": 0 } });
    let reply = post(&server, "/api/embed", &body, 200);
    let length = numbers(&own).iter().map(|it| it * it).sum::<f64>().sqrt();
    for (unit, own) in numbers(&reply["embeddings"][0]).iter().zip(numbers(&own)) {
        assert!((unit - own / length).abs() < 1e-6);
    }
    assert_eq!(reply["truncated"], json!([1]));
    assert_refused(
        &server,
        "/api/embed",
        &merged(&body, &json!({ "truncate": false })),
        "input[1]",
    );
    let short = post(
        &server,
        "/api/embed",
        &merged(&body, &json!({ "options": { "num_ctx": 20.0 } })),
        200,
    );
    let first =
        post(&server, "/api/embed", &json!({ "input": "one" }), 200)["prompt_eval_count"].take();
    assert_eq!(short["prompt_eval_count"], first.as_u64().unwrap() + 20);
    assert_eq!(post(&server, "/api/embed", &json!({}), 200)["embeddings"], json!([]));
}

#[test]
fn pull_and_delete_need_a_flag_once_others_can_reach_the_server() {
    let strings = |text: &str| vec![text.to_owned()];
    let opened = || {
        [
            Options { api_keys: strings("key"), ..Options::default() },
            Options { allowed_hosts: strings("llm.example"), ..Options::default() },
            Options { allowed_origins: strings("https://app.example"), ..Options::default() },
        ]
    };
    let statuses = |options| {
        let (server, body) =
            (Running::with_options(options), br#"{"model": "tiny", "stream": false}"#);
        [("POST", "/api/pull"), ("DELETE", "/api/delete")].map(|(method, route)| {
            server.send_with(method, route, &[("x-api-key", "key")], body).status()
        })
    };
    // The model is there already, and a fixed list loses none.
    assert_eq!(statuses(Options::default()), [200, 400]);
    for (closed, allowed) in opened().into_iter().zip(opened()) {
        assert_eq!(statuses(closed), [403, 403]);
        assert_eq!(statuses(Options { allows_management: true, ..allowed }), [200, 400]);
    }
}
