//! Each spelling of structured output holds the text to its form.

use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, MESSAGES, RESPONSES, call, chat, gather, user};
use crate::support::{ROUTE, Running, merged, texts};

fn schema() -> Value {
    json!({ "enum": ["a|b."] })
}

#[test]
fn completions_take_every_spelling() {
    let server = Running::new();
    let (gbnf, lark) = ("# note: a rule\nroot ::= \"\\\"a|b.\\\"\"", r#"start: "\"a|b.\"""#);
    let (regex, choice) = (r#""a\|b\.""#, [r#""a|b.""#]);
    for fields in [
        json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema() } } }),
        json!({ "response_format": { "type": "json_object", "schema": schema() } }),
        json!({ "json_schema": schema() }),
        json!({ "grammar": gbnf }),
        json!({ "grammar": lark }),
        json!({ "guided_json": schema().to_string() }),
        json!({ "guided_regex": regex }),
        json!({ "guided_choice": choice }),
        json!({ "guided_grammar": gbnf }),
        json!({ "structured_outputs": { "json": schema(), "regex": null } }),
        json!({ "structured_outputs": { "regex": regex } }),
        json!({ "structured_outputs": { "choice": choice } }),
        json!({ "structured_outputs": { "grammar": lark } }),
    ] {
        let reply = server.complete(&merged(&json!({ "prompt": "a", "max_tokens": 99 }), &fields));
        assert_eq!(texts(&reply)[0].trim(), choice[0], "{fields}");
    }
    let reply =
        server.complete(&json!({ "prompt": "a", "response_format": { "type": "json_object" } }));
    assert!(texts(&reply)[0].trim_start().starts_with('{'));
}

#[test]
fn reasoning_is_free_and_then_the_format_holds() {
    let actor = Actor::new("<think>Hm.</think>No JSON from me.");
    let format = json!({ "type": "json_schema", "name": "x", "schema": schema() });
    let nested = json!({ "type": "json_schema", "json_schema": format });
    for (route, fields, reasoning, text) in [
        (
            CHAT,
            json!({ "response_format": nested }),
            "/choices/0/message/reasoning_content",
            "/choices/0/message/content",
        ),
        (
            RESPONSES,
            json!({ "text": { "format": format } }),
            "/output/0/content/0/text",
            "/output/1/content/0/text",
        ),
        (
            MESSAGES,
            json!({ "output_config": { "format": format } }),
            "/content/0/thinking",
            "/content/1/text",
        ),
    ] {
        let request = merged(&fields, &json!({ "thinking": { "type": "adaptive" } }));
        let reply = actor.ask(route, &merged(&chat(route, &[user("Go")]), &request));
        assert_eq!(gather([&reply], reasoning), "Hm.");
        assert_eq!(gather([&reply], text).trim(), r#""a|b.""#);
    }
}

#[test]
fn a_schema_with_tools_gives_a_call_or_a_valid_answer() {
    let actor = Actor::new(&call("note", "{}"));
    let tools = json!([{ "type": "function", "function": { "name": "note" } }]);
    let request = json!({ "messages": [user("Go")], "tools": tools, "json_schema": schema() });
    assert_eq!(actor.ask(CHAT, &request)["choices"][0]["finish_reason"], "tool_calls");
    actor.learn("\"Something else\"");
    assert_eq!(actor.ask(CHAT, &request)["choices"][0]["message"]["content"], r#""a|b.""#);
}

#[test]
fn a_bad_pattern_is_refused_with_its_place() {
    let actor = Actor::new("");
    let schema =
        json!({ "type": "object", "properties": { "zip": { "type": "string", "pattern": "([" } } });
    for (route, request) in [(ROUTE, json!({ "prompt": "a" })), (CHAT, chat(CHAT, &[user("Go")]))] {
        let request = merged(&request, &json!({ "json_schema": schema, "stream": true }));
        let message = gather([&actor.post(route, &request, 400)], "/error/message");
        assert!(message.contains("zip"), "{message}");
    }
}
