//! What replies and metrics say of misses, the fields that steer caching, and the prompt of any protocol's chat.

use reprise::Model;
use reprise_server::Options;
use serde_json::{Value, json};

use crate::support::{FIXTURE, Running, json_of, list, merged};

const CHAT: &str = "/v1/chat/completions";
/// It writes the tools as JSON between the system text and the turns, as most real ones do.
const TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}\
    {% if loop.first and tools %}\n# Tools\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}{% endif %}\
    {% for c in m.tool_calls or [] %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n{{ mood }}{% if enable_thinking is false %}No thoughts.{% endif %}";

fn with_tools() -> Running {
    Running::with_model(
        &Model::loader(FIXTURE).threads(1).chat_template(TEMPLATE).load().unwrap(),
        Options::default(),
    )
}

fn misses(server: &Running, route: &str, body: &Value) -> Vec<Value> {
    let reply = server.call(route, &merged(&json!({ "max_tokens": 1, "stream": false }), body));
    let misses = list(&reply["timings"]["cache_misses"]);
    assert_eq!(
        misses.iter().map(|miss| miss["tokens"].as_u64().unwrap()).sum::<u64>(),
        reply["timings"]["prompt_n"]
    );
    misses.into()
}

fn tool(name: &str, description: &str) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": { "type": "object" } } })
}

#[test]
fn a_difference_is_placed_in_its_message_or_tool_and_only_the_request_is_quoted() {
    for server in [with_tools(), Running::new()] {
        let chat = json!({
            "messages": [
                { "role": "system", "content": "Use Write in SECRET, and be brief." },
                { "role": "user", "content": "SECRET first" },
                { "role": "assistant", "content": "Then SECRET" },
                { "role": "user", "content": "Say \"é\" and\nSECRET now" },
            ],
            "tools": [tool("Read", "Before Write, SECRET."), tool("Write", "Keeps SECRET."), tool("List", "SECRET")],
        });
        assert_eq!(misses(&server, CHAT, &chat)[0]["reason"], "new text from token 0");
        for (pointer, place, before) in [
            ("/messages/3/content", "messages[3]", "and\n"),
            ("/messages/2/content", "messages[2]", "Then "),
            ("/messages/1/content", "messages[1]", ""),
            ("/tools/2/function/description", "the tool List", "\""),
            ("/tools/1/function/description", "the tool Write", "Keeps "),
            ("/tools/0/function/description", "the tool Read", "Write, "),
            ("/messages/0/content", "messages[0]", " in "),
        ] {
            let mut changed = chat.clone();
            let text = changed.pointer_mut(pointer).unwrap();
            *text = text.as_str().unwrap().replace("SECRET", "OWN").into();
            let [miss] = &misses(&server, CHAT, &changed)[..] else { panic!() };
            assert_eq!([&miss["cause"], &miss["place"]], ["differs", place], "{miss}");
            assert_eq!(
                miss["reason"],
                format!("differs from a cached prompt at token {}, in {place}", miss["start"])
            );
            assert!(
                miss["before"].as_str().unwrap().ends_with(before)
                    && miss["after"].as_str().unwrap().starts_with("OWN"),
                "{miss}"
            );
            assert!(!miss.to_string().contains("SECRET"), "{miss}");
        }
    }
}

#[test]
fn a_text_that_also_stands_elsewhere_is_placed_in_its_own_message() {
    let described_first = TEMPLATE.replace(
        "{{ t | tojson }}",
        "// {{ t.function.description }}\ntype {{ t.function.name }};",
    );
    for template in [TEMPLATE, &described_first] {
        let model = Model::loader(FIXTURE).threads(1).chat_template(template).load().unwrap();
        let server = Running::with_model(&model, Options::default());
        let place = |question: &str, description: &str| {
            let system = json!({ "role": "system", "content": "Heed each <reminder>. Say hello" });
            let tools = [tool("Read", "Reads a file"), tool("Write", description)];
            let body = json!({ "messages": [system, { "role": "user", "content": question }], "tools": tools });
            misses(&server, CHAT, &body)[0]["place"].clone()
        };
        place("<reminder>\nBe quick", "Keeps it");
        assert_eq!(place("<reminder>\nBe quick", "Saves it"), "the tool Write");
        for question in ["Say hello", "e", "s", "a file", "Write"] {
            assert_eq!(place(question, "Saves it"), "messages[1]", "{question}");
        }
    }
}

#[test]
fn another_picture_is_named() {
    use base64::Engine;
    let model = Model::loader(format!("{FIXTURE}/../vision/gemma3")).threads(1).load().unwrap();
    let server = Running::with_model(&model, Options::default());
    let [_, miss] = ["wide", "tall"].map(|name| {
        let file = base64::prelude::BASE64_STANDARD
            .encode(std::fs::read(format!("{FIXTURE}/../vision/{name}.png")).unwrap());
        misses(
            &server,
            CHAT,
            &json!({ "messages": [{ "role": "user", "content": "What?", "images": [file] }] }),
        )
        .pop()
        .unwrap()
    });
    assert_eq!(
        [&miss["place"], &miss["after"]],
        [&json!("picture 1 of messages[0]"), &Value::Null]
    );
}

#[test]
fn each_protocol_names_its_own_fields_and_no_stored_text_is_quoted() {
    let server = with_tools();
    let question = json!([{ "role": "user", "content": "Why?" }]);
    let place = |route, body: &dyn Fn(&str) -> Value| {
        misses(&server, route, &body("In folder A."));
        let miss = misses(&server, route, &body("In folder B.")).remove(0);
        [miss["place"].clone(), miss["after"].clone()]
    };
    assert_eq!(
        place("/v1/messages", &|text| json!({ "system": text, "messages": question })),
        ["system", "B."]
    );
    assert_eq!(
        place(
            "/v1/responses",
            &|text| json!({ "instructions": format!("So: {text}"), "input": "Why?" })
        ),
        ["instructions", "B."]
    );
    let ollama = |text: &str| json!({ "messages": [{ "role": "user", "content": text }], "options": { "num_predict": 1 } });
    assert_eq!(place("/api/chat", &ollama), ["messages[0]", "B."]);
    assert_eq!(
        place("/v1/completions", &|text| json!({ "prompt": text })),
        [Value::Null, "B.".into()]
    );
    let by_template =
        |text: &str| json!({ "messages": question, "chat_template_kwargs": { "mood": text } });
    assert_eq!(place(CHAT, &by_template), [Value::Null, Value::Null]);

    let stored = |text: &str| {
        let first = server
            .call("/v1/responses", &json!({ "input": format!("Kept: {text}"), "max_tokens": 1 }));
        json!({ "previous_response_id": first["id"], "input": "Go on.", "cache_salt": "other" })
    };
    assert_eq!(
        place("/v1/responses", &stored),
        ["a message behind previous_response_id".into(), Value::Null]
    );
}

#[test]
fn a_salt_divides_the_cache_and_cache_prompt_turns_it_off() {
    let server = Running::new();
    let cause = |more: Value| {
        let misses =
            misses(&server, "/v1/completions", &merged(&json!({ "prompt": vec![7; 40] }), &more));
        misses.first().map_or("none".into(), |miss| miss["cause"].clone())
    };
    let [off, one, other] = [
        json!({ "cache_prompt": false }),
        json!({ "cache_salt": "a" }),
        json!({ "cache_salt": "b" }),
    ];
    let asked = [&off, &json!({}), &off, &json!({ "cache_prompt": true }), &one, &other, &one];
    assert_eq!(
        asked.map(|more| cause(more.clone())),
        ["disabled", "new", "disabled", "none", "new", "new", "none"]
    );

    let metrics = server.send("GET", "/metrics", b"").into_body();
    for (cause, tokens) in [("new", 120), ("disabled", 80), ("evicted", 0)] {
        assert!(
            metrics.contains(&format!(
                "reprise_recomputed_tokens_total{{cause=\"{cause}\"}} {tokens}\n"
            )),
            "{metrics}"
        );
    }
    for (field, value) in
        [("cache_salt", json!("")), ("cache_salt", json!(5)), ("cache_prompt", json!("no"))]
    {
        assert_eq!(
            json_of(&server.post(&json!({ "prompt": "a", field: value })))["error"]["param"],
            field
        );
    }
}

#[test]
fn a_salt_divides_the_cache_of_vectors_too() {
    let model = Model::load(format!("{FIXTURE}/../retrieval/bert")).unwrap();
    let server = Running::with_model(&model, Options::default());
    let is_cached = |more: Value| {
        let reply = server.call("/v1/embeddings", &merged(&json!({ "input": "some text" }), &more));
        reply["usage"]["prompt_tokens_details"]["cached_tokens"] != 0
    };
    let asked = [
        json!({}),
        json!({}),
        json!({ "cache_salt": "a" }),
        json!({ "cache_salt": "a" }),
        json!({ "cache_prompt": false }),
    ];
    assert_eq!(asked.map(is_cached), [false, true, false, true, false]);
}

#[test]
fn the_template_is_applied_to_any_protocols_body_as_its_own_route_would() {
    let server = with_tools();
    let question = json!({ "role": "user", "content": "Why?" });
    let call = json!([{ "type": "tool_use", "id": "1", "name": "Read", "input": { "a": 1 } }]);
    let result = json!([{ "type": "tool_result", "tool_use_id": "1", "content": "Done" }]);
    let first = server.call("/v1/responses", &json!({ "input": "Earlier", "max_tokens": 2 }));
    for (route, body) in [
        (CHAT, json!({ "messages": [question], "tools": [tool("Read", "Reads")] })),
        (
            "/v1/responses",
            json!({ "instructions": "Be brief.", "input": "Why?", "tools": [{ "type": "function", "name": "Read" }] }),
        ),
        ("/v1/responses", json!({ "previous_response_id": first["id"], "input": [question] })),
        ("/v1/messages", json!({ "system": "Be brief.", "messages": [question] })),
        (
            "/v1/messages",
            json!({ "messages": [question], "tools": [{ "name": "Read", "input_schema": {} }] }),
        ),
        (
            "/v1/messages",
            json!({ "messages": [question, { "role": "assistant", "content": call }, { "role": "user", "content": result }] }),
        ),
        ("/v1/messages", json!({ "messages": [question], "protocol": "anthropic" })),
        (
            "/api/chat",
            json!({ "messages": [question], "think": false, "options": { "num_predict": 1 } }),
        ),
    ] {
        let body =
            merged(&body, &json!({ "max_tokens": 1, "stream": false, "return_receipt": true }));
        let reply = server.call(route, &body);
        let prompt = &reply.get("receipt").unwrap_or(&reply["choices"][0]["receipt"])["prompt"];
        assert_eq!(server.call("/tokenize", &body)["tokens"], *prompt, "{body}");
        assert_eq!(
            server.call("/apply-template", &body)["prompt"],
            server.call("/detokenize", &json!({ "tokens": prompt }))["prompt"]
        );
    }
}
