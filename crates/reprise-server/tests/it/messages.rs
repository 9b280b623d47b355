//! Anthropic's messages.

use serde_json::{Value, json};

use crate::actor::{Actor, MESSAGES, busy_lines, gather, note_schema, outline, user};
use crate::support::{json_of, list, merged};

fn with_tools() -> Value {
    let hosted = json!({ "type": "web_search_20250305", "name": "web_search" });
    json!({
        "messages": [user("Go")], "thinking": { "type": "enabled", "budget_tokens": 1024 },
        "tools": [{ "name": "note", "input_schema": note_schema() }, hosted, { "type": "a_toolset" }],
    })
}

#[test]
fn each_block_starts_and_stops_once() {
    let actor = Actor::new(&busy_lines());
    let (whole, events) =
        (actor.ask(MESSAGES, &with_tools()), actor.stream(MESSAGES, &with_tools()));
    let block = ["content_block_start", "content_block_delta", "content_block_stop"];
    let expected = [&["message_start"][..], &block.repeat(4), &["message_delta", "message_stop"]];
    assert_eq!(outline(&events), expected.concat());
    let of = |index: usize| events.iter().filter(move |event| event["index"] == index);
    let content = list(&whole["content"]);
    for (index, field, text) in
        [(0, "thinking", "Hm."), (0, "signature", "reprise:"), (1, "text", "On it.")]
    {
        assert_eq!(content[index][field], text);
        assert_eq!(gather(of(index), &format!("/delta/{field}")), text);
    }
    for (index, input) in [(2, json!({})), (3, json!({ "text": "a{b" }))] {
        let streamed: Value = gather(of(index), "/delta/partial_json").parse().unwrap();
        assert_eq!([&content[index]["input"], &streamed], [&input; 2]);
        assert_eq!(gather(of(index), "/content_block/name"), "note");
    }
    assert_ne!(content[2]["id"], content[3]["id"]);
    assert_eq!(whole["stop_reason"], "tool_use");
    assert_eq!(gather(&events, "/delta/stop_reason"), "tool_use");
}

#[test]
fn a_replayed_turn_is_cached_and_the_counts_add_up() {
    for display in ["summarized", "omitted"] {
        let actor = Actor::new(&busy_lines());
        let mut request = with_tools();
        request["thinking"]["display"] = display.into();
        let first = actor.ask(MESSAGES, &request);
        assert_eq!(first["content"][0]["thinking"] == "", display == "omitted");
        let result = |index: usize, is_error| {
            let id = &first["content"][index]["id"];
            json!({ "type": "tool_result", "tool_use_id": id, "content": "r", "is_error": is_error })
        };
        let results = json!([result(2, false), result(3, true), { "type": "text", "text": "On" }]);
        let answer = json!({ "role": "assistant", "content": first["content"] });
        request["messages"] = json!([user("Go"), answer, user(results)]);

        let count = actor.ask("/v1/messages/count_tokens", &request)["input_tokens"].as_u64();
        let events = actor.stream(MESSAGES, &request);
        for usage in [&events[0]["message"]["usage"], &events[events.len() - 2]["usage"]] {
            let [fresh, cached] = ["input_tokens", "cache_read_input_tokens"]
                .map(|name| usage[name].as_u64().unwrap());
            assert_eq!(Some(fresh + cached), count);
            assert!(Some(cached) >= first["usage"]["input_tokens"].as_u64());
        }
        let prompt = actor.prompt(MESSAGES, &request);
        assert!(prompt.contains("<assistant:<think>Hm.</think>On it.\n<tool_call>"), "{prompt}");
        assert!(prompt.ends_with("The tool failed:\nr\n</tool_response>><user:On><assistant:"));
        assert!(!prompt.contains("web_search"));
    }
}

#[test]
fn the_billing_header_is_left_out() {
    let actor = Actor::new("");
    let text = |text| json!({ "type": "text", "text": text });
    let header = text("x-anthropic-billing-header: cch=1f3a;");
    for (system, shown) in
        [(json!([header, text("Be kind.")]), "<system:Be kind.>"), (json!([header]), "")]
    {
        let prompt = actor.prompt(MESSAGES, &json!({ "system": system, "messages": [user("Go")] }));
        assert_eq!(prompt, format!("{shown}<user:Go><assistant:<think></think>"));
    }
}

#[test]
fn a_stop_sequence_is_named() {
    let request = json!({ "messages": [user("Go")], "stop_sequences": ["pear", "een ap"] });
    let reply = Actor::new("green apple").ask(MESSAGES, &request);
    assert_eq!(reply["content"], json!([{ "type": "text", "text": "gr" }]));
    assert_eq!([&reply["stop_reason"], &reply["stop_sequence"]], ["stop_sequence", "een ap"]);
}

#[test]
fn the_choice_of_tools_is_enforced() {
    let actor = Actor::new(&busy_lines());
    let called = |choice: Value| {
        let request = merged(&with_tools(), &json!({ "tool_choice": choice, "max_tokens": 200 }));
        gather(list(&actor.ask(MESSAGES, &request)["content"]), "/name")
    };
    assert_eq!(called(json!({ "type": "none" })), "");
    assert_eq!(called(json!({ "type": "auto", "disable_parallel_tool_use": true })), "note");
    actor.learn("No.");
    for choice in [json!({ "type": "any" }), json!({ "type": "tool", "name": "note" })] {
        assert!(called(choice).starts_with("note"));
    }
}

#[test]
fn errors_have_anthropics_shape() {
    let actor = Actor::new("");
    for (method, route, kind) in [
        ("POST", MESSAGES, "invalid_request_error"),
        ("GET", MESSAGES, "invalid_request_error"),
        ("POST", "/v1/messages/batches", "not_found_error"),
    ] {
        let reply = json_of(&actor.server.send(method, route, b"{}"));
        assert_eq!([&reply["type"], &reply["error"]["type"]], ["error", kind]);
    }
}
