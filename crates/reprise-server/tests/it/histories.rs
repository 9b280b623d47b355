//! Whatever a protocol's history holds reaches the prompt, or is named in a refusal.

use reprise::{ChatRequest, Message, Model};
use reprise_server::Options;
use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, MESSAGES, RESPONSES, call, chat, user};
use crate::support::{FIXTURE, Running, json_of, merged};

fn message(error: &Value) -> &str {
    error["error"]["message"].as_str().unwrap()
}

#[test]
fn text_in_an_unknown_field_is_refused() {
    let actor = Actor::new("");
    for route in [CHAT, RESPONSES, MESSAGES] {
        for stray in [
            json!({ "role": "user", "text": "Hi" }),
            json!({ "role": "user", "content": null, "parts": [{ "text": "Hi" }] }),
            json!({ "role": "user", "content": "", "text": "Hi" }),
            json!({ "role": "assistant", "text": "Hi" }),
        ] {
            let error = actor.post(route, &chat(route, &[user("Go"), stray]), 400);
            assert!(message(&error).contains("[1] has no content"), "{error}");
        }
        let harmless = [json!({ "role": "assistant", "id": "m", "model": "x" }), user("Go")];
        assert!(actor.prompt(route, &chat(route, &harmless)).contains("<user:Go>"));
    }
}

#[test]
fn another_protocols_fields_are_refused_but_notes_are_not() {
    let actor = Actor::new("");
    let calls = json!([{ "id": "a", "function": { "name": "f", "arguments": "{}" } }]);
    let caller = json!({ "role": "assistant", "content": "So", "tool_calls": calls });
    for (route, stray, field) in [
        (RESPONSES, caller.clone(), "`tool_calls`"),
        (MESSAGES, caller.clone(), "`tool_calls`"),
        (RESPONSES, json!({ "type": "function_call_output", "result": "Ebb" }), "`result`"),
        (RESPONSES, json!({ "type": "compaction", "summary": "Of owls" }), "`summary`"),
    ] {
        let error = actor.post(route, &chat(route, &[user("Go"), stray]), 400);
        assert!(message(&error).contains(field), "{error}");
    }
    let nothing = json!({ "role": "tool", "tool_call_id": "a", "content": null, "tool_name": "f" });
    assert!(actor.prompt(CHAT, &chat(CHAT, &[user("Go"), caller, nothing])).contains("So"));
}

#[test]
fn a_lost_message_is_named_as_the_client_counts() {
    let template = "{% for m in messages if 'secret' not in m.content %}{{ m.role }}:{{ m.content }}{% endfor %}";
    let model = Model::loader(FIXTURE).threads(1).chat_template(template).load().unwrap();
    let server = Running::with_model(&model, Options::default());
    let send = |route, body: Value| {
        let body = merged(&body, &json!({ "max_tokens": 0 })).to_string();
        server.send("POST", route, body.as_bytes())
    };
    let assert_named = |route, body, name: &str| {
        let response = send(route, body);
        assert_eq!(response.status(), 400, "{response:?}");
        assert!(response.body().contains(&format!("text of {name} out")), "{response:?}");
    };
    let (secret, answer) = (user("secret"), json!({ "role": "assistant", "content": "So" }));
    let header = json!({ "role": "system", "content": "x-anthropic-billing-header: 1" });
    assert_named(
        CHAT,
        chat(CHAT, &[header, user("Go"), answer.clone(), secret.clone()]),
        "messages[3]",
    );

    let messages = chat(MESSAGES, &[user("Go"), answer.clone(), secret.clone()]);
    assert_named(MESSAGES, merged(&messages, &json!({ "system": "Do" })), "messages[2]");

    let reasoning =
        json!({ "type": "reasoning", "summary": [{ "type": "summary_text", "text": "Hm" }] });
    let input =
        [user("Go"), json!({ "type": "web_search_call" }), reasoning, answer, secret.clone()];
    assert_named(RESPONSES, json!({ "input": input, "instructions": "Do" }), "input[4]");
    let previous = json_of(&send(RESPONSES, json!({ "input": "Go" })))["id"].take();
    let input = [json!({ "role": "assistant", "content": "So" }), secret];
    assert_named(
        RESPONSES,
        json!({ "input": input, "previous_response_id": previous }),
        "input[1]",
    );
}

#[test]
fn an_agents_message_reaches_the_prompt() {
    let prompt = |hidden: &str| {
        let parts = json!([
            { "type": "input_text", "text": "Task:" },
            { "type": "encrypted_content", "encrypted_content": hidden },
        ]);
        let item =
            json!({ "type": "agent_message", "author": "a", "recipient": "b", "content": parts });
        Actor::new("").prompt(RESPONSES, &json!({ "input": [item] }))
    };
    assert_eq!(prompt("Count"), "<user:[A message from a to b]\nTask:\nCount><assistant:");
    assert!(prompt("gAAAAABo").contains("Task:\n[encrypted content was left out"));
}

#[test]
fn built_in_calls_with_results_are_history() {
    let input = json!([
        { "type": "configuration_update", "reasoning": { "effort": "low" } },
        user("Go"),
        { "type": "local_shell_call", "call_id": "c", "status": "completed", "action": { "command": ["ls"] } },
        { "type": "local_shell_call_output", "id": "c", "output": "a.txt" },
        { "type": "mcp_call", "id": "m", "name": "read", "output": "Herons wait." },
        { "type": "context_compaction" },
    ]);
    let request = json!({ "input": input, "reasoning": { "effort": "high" } });
    let round = |name, arguments, result| {
        let call = call(name, arguments);
        format!("<assistant:{call}><user:<tool_response>\n{result}\n</tool_response>>")
    };
    let shell = round("local_shell", r#"{"action":{"command":["ls"]}}"#, "a.txt");
    let mcp = round("mcp", r#"{"name":"read"}"#, "Herons wait.");
    assert_eq!(
        Actor::new("").prompt(RESPONSES, &request),
        format!("low<user:Go>{shell}{mcp}<assistant:")
    );
}

#[test]
fn a_documents_heading_and_a_refusal_are_text() {
    let (actor, source) = (Actor::new(""), json!({ "type": "text", "data": "Owls hunt." }));
    let document =
        json!({ "type": "document", "source": source, "title": "Owls", "context": "Old" });
    let prompt = actor.prompt(MESSAGES, &chat(MESSAGES, &[user(json!([document]))]));
    assert!(prompt.starts_with("<user:Owls\nOld\nOwls hunt.>"), "{prompt}");
    let refusal = json!({ "role": "assistant", "content": "", "refusal": "No" });
    assert!(actor.prompt(CHAT, &chat(CHAT, &[refusal, user("Go")])).starts_with("<assistant:No>"));
}

#[test]
fn anthropics_hosted_calls_and_summaries_are_history() {
    let page = json!({ "url": "owls.example", "encrypted_content": "EqgfCioIARgB" });
    let blocks = json!([
        { "type": "compaction", "content": "We spoke of owls." },
        { "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} },
        { "type": "web_search_tool_result", "tool_use_id": "s", "content": [page] },
        { "type": "text", "text": "They hunt." },
    ]);
    let messages = [user("Go"), json!({ "role": "assistant", "content": blocks }), user("On")];
    let expected = format!(
        "<user:Go><assistant:We spoke of owls.\n{}>\
         <user:<tool_response>\n[{{\"url\":\"owls.example\"}}]\n</tool_response>>\
         <assistant:They hunt.><user:On>",
        call("web_search", "{}")
    );
    let prompt = Actor::new("").prompt(MESSAGES, &chat(MESSAGES, &messages));
    assert!(prompt.starts_with(&expected), "{prompt}");
}

/// The items of a history that has a letter for each message: a question, an answer, calls `a` and `b`,
/// or the result of the call with that letter.
fn spelt(route: &str, history: &str) -> Vec<Value> {
    let message = |(index, letter): (usize, char)| {
        let (text, id) = (format!("text {index}"), letter.to_string());
        let calls =
            |call: fn(&str, Value) -> Value| ["a", "b"].map(|id| call(id, json!({ "to": id })));
        match (letter, route) {
            ('U', _) => vec![user(text)],
            ('A', _) => vec![json!({ "role": "assistant", "content": text })],
            ('C', CHAT) => {
                let calls = calls(|id, to| json!({ "id": id, "function": { "name": "f", "arguments": to.to_string() } }));
                vec![json!({ "role": "assistant", "tool_calls": calls })]
            }
            ('C', RESPONSES) => calls(|id, to| json!({ "type": "function_call", "call_id": id, "name": "f", "arguments": to.to_string() })).into(),
            ('C', _) => {
                let calls = calls(|id, to| json!({ "type": "tool_use", "id": id, "name": "f", "input": to }));
                vec![json!({ "role": "assistant", "content": calls })]
            }
            (_, CHAT) => vec![json!({ "role": "tool", "tool_call_id": id, "content": text })],
            (_, RESPONSES) => vec![json!({ "type": "function_call_output", "call_id": id, "output": text })],
            _ => vec![user(json!([{ "type": "tool_result", "tool_use_id": id, "content": text }]))],
        }
    };
    history.chars().enumerate().flat_map(message).collect()
}

#[test]
fn every_route_mends_a_history_as_the_library_does() {
    let actor = Actor::new("");
    let model = actor.server.engine.model();
    for history in ["UCba", "Cab", "UCU", "UCb", "aU", "UCUab", "UCaAUbx", "UCabUUCbaAU"] {
        let messages: Vec<Message> = serde_json::from_value(spelt(CHAT, history).into()).unwrap();
        let mut request = ChatRequest::new(messages);
        request.thinking.enabled = Some(false);
        let expected = json!(model.encode_chat(&request).unwrap());
        for route in [CHAT, RESPONSES, MESSAGES] {
            let settings = json!({ "thinking": { "type": "disabled" }, "max_tokens": 0, "return_token_ids": true });
            let reply = actor.ask(route, &merged(&chat(route, &spelt(route, history)), &settings));
            assert_eq!(reply["prompt_token_ids"], expected, "{history} on {route}");
        }
    }
}
