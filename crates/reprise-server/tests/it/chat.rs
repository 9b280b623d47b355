//! Chat completions, whole and in chunks.

use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, busy_lines, call, gather, note_schema, user};
use crate::support::{list, merged};

fn with_tools() -> Value {
    let tool = |name| json!({ "type": "function", "function": { "name": name, "parameters": note_schema() } });
    json!({ "messages": [user("Go")], "tools": [tool("note"), tool("other")] })
}

#[test]
fn reasoning_text_and_two_calls_stream_as_they_come_whole() {
    let actor = Actor::new(&busy_lines());
    let (whole, chunks) = (actor.ask(CHAT, &with_tools()), actor.stream(CHAT, &with_tools()));
    let message = &whole["choices"][0]["message"];
    for (field, text) in [("reasoning_content", "Hm."), ("content", "On it.")] {
        assert_eq!(message[field], text);
        assert_eq!(gather(&chunks, &format!("/choices/0/delta/{field}")), text);
    }
    let mut ids = std::collections::HashSet::new();
    for (index, arguments) in ["{}", r#"{"text": "a{b"}"#].into_iter().enumerate() {
        let call = &message["tool_calls"][index];
        assert_eq!(call["function"], json!({ "name": "note", "arguments": arguments }));
        let pieces = chunks.iter().map(|chunk| &chunk["choices"][0]["delta"]["tool_calls"][0]);
        let pieces = pieces.filter(|piece| piece["index"] == index);
        assert_eq!(gather(pieces.clone(), "/function/arguments"), arguments);
        assert_eq!(gather(pieces.clone(), "/function/name"), "note");
        ids.extend([gather([call], "/id"), gather(pieces, "/id")]);
    }
    assert_eq!(ids.len(), 4);
    assert_eq!(gather(&chunks, "/choices/0/finish_reason"), "tool_calls");
    assert_eq!(whole["choices"][0]["finish_reason"], "tool_calls");
    assert!(whole["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64() >= Some(3));
}

#[test]
fn a_call_that_the_cap_cuts_off_can_be_sent_back() {
    let lines = call("note", r#"{"text": "a long remark"}"#);
    let actor = Actor::new(&lines);
    let whole = actor.ask(CHAT, &with_tools())["usage"]["completion_tokens"].as_u64().unwrap();
    let cut = actor.ask(CHAT, &merged(&with_tools(), &json!({ "max_tokens": whole - 22 })));
    let choice = &cut["choices"][0];
    assert_eq!(choice["finish_reason"], "length");
    let arguments = gather([choice], "/message/tool_calls/0/function/arguments");
    assert!(arguments.starts_with('{') && !arguments.ends_with('}'), "{choice}");

    actor.learn("Sorry.");
    let history = json!({ "messages": [user("Go"), choice["message"], user("And?")] });
    let next = actor.ask(CHAT, &merged(&with_tools(), &history));
    assert_eq!(next["choices"][0]["message"]["content"], "Sorry.");
}

#[test]
fn the_choice_of_tools_is_enforced() {
    let actor = Actor::new(&busy_lines());
    let called = |more: Value| {
        let request = merged(&merged(&with_tools(), &more), &json!({ "max_tokens": 200 }));
        let calls = actor.ask(CHAT, &request)["choices"][0]["message"]["tool_calls"].take();
        gather(calls.as_array().into_iter().flatten(), "/function/name")
    };
    assert_eq!(called(json!({ "tool_choice": "none" })), "");
    assert_eq!(called(json!({ "parallel_tool_calls": false })), "note");
    actor.learn("No.");
    assert_ne!(called(json!({ "tool_choice": "required" })), "");
    let other = json!({ "type": "function", "function": { "name": "other" } });
    let allowed = json!({ "mode": "required", "tools": [other] });
    for choice in [other, json!({ "type": "allowed_tools", "allowed_tools": allowed })] {
        assert!(called(json!({ "tool_choice": choice })).starts_with("other"));
    }
}

#[test]
fn logprobs_carry_the_bytes_of_cut_characters() {
    let text = "🦉 鱻 ğ";
    let actor = Actor::new(text);
    let request = json!({ "messages": [user("Go")], "logprobs": true, "top_logprobs": 2, "n": 2 });
    let (whole, chunks) = (actor.ask(CHAT, &request), actor.stream(CHAT, &request));
    for index in 0..2 {
        let entries = list(&whole["choices"][index]["logprobs"]["content"]);
        let bytes = entries.iter().take(text.len()).map(|entry| entry["bytes"].clone());
        assert!(bytes.eq(text.bytes().map(|byte| json!([byte]))));
        assert!(entries.iter().all(|entry| list(&entry["top_logprobs"]).len() == 2));

        let pieces = chunks.iter().map(|chunk| &chunk["choices"][0]);
        let pieces = pieces.filter(|piece| piece["index"] == index);
        assert_eq!(gather(pieces.clone(), "/delta/content"), text);
        let streamed = pieces.filter_map(|piece| piece["logprobs"]["content"].as_array());
        assert!(streamed.flatten().eq(entries));
    }
}

#[test]
fn thinking_has_a_switch_an_effort_and_a_budget() {
    let actor = Actor::new("<think>abcdefghijklmnopqrstuvwxyz</think>Yes.");
    let base = json!({ "messages": [user("Go")] });
    let prompt = |more| actor.prompt(CHAT, &merged(&base, &more));
    assert_eq!(prompt(json!({ "reasoning_effort": "low" })), "low<user:Go><assistant:");
    for off in [
        json!({ "reasoning_effort": "none" }),
        json!({ "thinking": { "type": "disabled" } }),
        json!({ "chat_template_kwargs": { "enable_thinking": false } }),
    ] {
        assert_eq!(prompt(off), "<user:Go><assistant:<think></think>");
    }
    let reply = actor.ask(CHAT, &merged(&base, &json!({ "thinking_budget_tokens": 9 })));
    let reasoning = gather([&reply], "/choices/0/message/reasoning_content");
    assert!(reasoning.starts_with('a') && reasoning.len() <= 9, "{reply}");
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let actor = Actor::new("");
    let tool = |name: String| json!({ "type": "function", "function": { "name": name } });
    for (field, value) in [
        ("messages", json!(null)),
        ("messages", json!([])),
        ("messages", json!([{ "role": "narrator", "content": "a" }])),
        ("messages", json!([user(7)])),
        ("messages", json!(vec![user("a"); 10_001])),
        ("tools", (0..513).map(|index| tool(format!("t{index}"))).collect()),
        ("tools", json!([tool("a".into()), tool("a".into())])),
        ("tools", json!([{ "type": "custom", "custom": { "name": "a" } }])),
        ("tool_choice", json!("required")),
        ("tool_choice", tool("absent".into())),
        ("tool_choice", json!("often")),
        ("top_logprobs", json!(2)),
        ("n", json!(65)),
        ("modalities", json!(["audio"])),
        ("functions", json!([{ "name": "a" }])),
        ("add_generation_prompt", json!(false)),
    ] {
        let request = merged(&json!({ "messages": [user("Go")] }), &json!({ field: value }));
        assert_eq!(actor.post(CHAT, &request, 400)["error"]["param"], field);
    }
    let nested = |depth| (1..depth).fold(json!("[[\"[["), |inner, _| json!([inner]));
    actor.ask(CHAT, &json!({ "messages": [user("Go")], "extra": nested(64) }));
    let refusal = actor.post(CHAT, &json!({ "messages": [user("Go")], "extra": nested(65) }), 400);
    assert!(gather([&refusal], "/error/message").contains("limit of 64"));
}
