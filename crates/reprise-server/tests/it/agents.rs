//! Tool loops in the shapes that agents send.

use serde_json::{Value, json};

use crate::actor::{Actor, RESPONSES, call, gather};
use crate::support::list;

/// The shape is that of Codex 0.177, and the words are not.
fn codex(input: &[Value]) -> Value {
    let function = |name: &str, parameter: &str| {
        let parameters = json!({
            "type": "object", "properties": { parameter: { "type": "string" } },
            "required": [parameter], "additionalProperties": false,
        });
        json!({
            "type": "function", "name": name, "description": "Does so.", "strict": false,
            "parameters": parameters,
        })
    };
    let agents = [function("close_agent", "target")];
    let tools = json!([
        function("exec_command", "cmd"),
        { "type": "namespace", "name": "multi_agent_v1", "description": "Others.", "tools": agents },
        { "type": "web_search", "external_web_access": false },
    ]);
    json!({
        "model": "local", "input": input, "tools": tools, "tool_choice": "auto",
        "parallel_tool_calls": true, "reasoning": { "summary": "auto" }, "store": false,
        "include": ["reasoning.encrypted_content"], "prompt_cache_key": "thread",
        "client_metadata": { "thread_id": "thread" },
    })
}

#[test]
fn codex_finishes_a_tool_loop_from_the_cache() {
    let message = |role: &str, texts: &[&str]| {
        let parts = texts.iter().map(|text| json!({ "type": "input_text", "text": text }));
        json!({ "type": "message", "id": "msg_1", "role": role, "content": Value::from_iter(parts) })
    };
    let mut input = vec![
        message("developer", &["Write code."]),
        message("developer", &["Your skills.", "Your permissions."]),
        message("user", &["The folder."]),
        message("user", &["List it."]),
    ];
    let actor =
        Actor::new(&format!("<think>Hm.</think>{}", call("exec_command", r#"{"cmd": "ls"}"#)));
    let first = actor.stream(RESPONSES, &codex(&input));
    // Codex builds its history from these events.
    let done = first.iter().filter(|event| event["type"] == "response.output_item.done");
    input.extend(done.map(|event| event["item"].clone()));
    let called = input.last().unwrap().clone();
    assert_eq!([&called["name"], &called["arguments"]], ["exec_command", r#"{"cmd": "ls"}"#]);
    input.push(json!({
        "type": "function_call_output", "id": "fco_1", "call_id": called["call_id"], "output": "a.txt",
    }));

    actor.learn("One file.");
    let last = actor.stream(RESPONSES, &codex(&input)).pop().unwrap();
    assert_eq!(last["type"], "response.completed");
    assert_eq!(gather(list(&last["response"]["output"]), "/content/0/text"), "One file.");
    let cached = last["response"]["usage"]["input_tokens_details"]["cached_tokens"].as_u64();
    assert!(cached >= first.last().unwrap()["response"]["usage"]["input_tokens"].as_u64());
}
