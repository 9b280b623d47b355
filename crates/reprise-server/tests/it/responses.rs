//! The Responses route and its store.

use serde_json::{Value, json};

use crate::actor::{Actor, RESPONSES, busy_lines, call, gather, note_schema, outline, user};
use crate::support::{json_of, list, merged};

fn with_tools() -> Value {
    let note = json!({ "type": "function", "name": "note", "parameters": note_schema() });
    json!({ "input": "Go", "tools": [note] })
}

#[test]
fn a_stream_tells_of_each_item_in_order() {
    let events = Actor::new(&busy_lines()).stream(RESPONSES, &with_tools());
    let part = |kind| format!("content_part.added {kind}.delta {kind}.done content_part.done");
    let call = || "function_call_arguments.delta function_call_arguments.done".to_owned();
    let items = [part("reasoning_text"), part("output_text"), call(), call()];
    let items = items.map(|item| format!("output_item.added {item} output_item.done")).join(" ");
    let outline = outline(&events).join(" ").replace("response.", "");
    assert_eq!(outline, format!("created in_progress {items} completed"));
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));

    let output = list(&events.last().unwrap()["response"]["output"]);
    for (index, text) in ["Hm.", "On it.", "{}", r#"{"text": "a{b"}"#].into_iter().enumerate() {
        let own: Vec<_> = events.iter().filter(|event| event["output_index"] == index).collect();
        let item = &output[index];
        assert_eq!(gather(own.clone(), "/delta"), text);
        assert_eq!(item.get("arguments").unwrap_or(&item["content"][0]["text"]), text);
        assert_eq!(&own.last().unwrap()["item"], item);
        assert!(
            own.iter()
                .all(|event| event.get("item_id").unwrap_or(&event["item"]["id"]) == &item["id"])
        );
    }
    assert_ne!(output[2]["call_id"], output[3]["call_id"]);
}

#[test]
fn a_chat_by_id_equals_one_that_is_sent_back() {
    let actor = Actor::new(&busy_lines());
    let first = actor.ask(RESPONSES, &merged(&with_tools(), &json!({ "instructions": "Once." })));
    let output = list(&first["output"]);
    let result = |item: &Value| json!({ "type": "function_call_output", "call_id": item["call_id"], "output": "r" });
    let results: Vec<_> = output[2..].iter().map(result).collect();
    let prompt = |more| actor.prompt(RESPONSES, &merged(&with_tools(), &more));

    let by_id = prompt(json!({ "previous_response_id": first["id"], "input": results }));
    assert!(by_id.contains(&format!("<user:Go><assistant:{}>", busy_lines())), "{by_id}");
    assert!(!by_id.contains("Once."));
    let references: Vec<_> =
        output.iter().map(|item| json!({ "type": "item_reference", "id": item["id"] })).collect();
    for items in [output, &references] {
        let input = [&[user("Go")], items, &results].concat();
        assert_eq!(prompt(json!({ "input": input })), by_id);
    }
}

#[test]
fn a_response_is_kept_until_it_is_deleted() {
    let actor = Actor::new("ok");
    let path = |response: &Value| format!("{RESPONSES}/{}", response["id"].as_str().unwrap());
    let kept = actor.stream(RESPONSES, &json!({ "input": "Go" })).pop().unwrap()["response"].take();
    assert_eq!(json_of(&actor.server.send("GET", &path(&kept), b"")), kept);
    assert_eq!(json_of(&actor.server.send("DELETE", &path(&kept), b""))["deleted"], true);
    for gone in [kept, actor.ask(RESPONSES, &json!({ "input": "Go", "store": false }))] {
        assert_eq!(actor.server.send("GET", &path(&gone), b"").status(), 404);
        let next = json!({ "input": "On", "previous_response_id": gone["id"] });
        assert_eq!(
            actor.post(RESPONSES, &next, 404)["error"]["code"],
            "previous_response_not_found"
        );
    }
}

#[test]
fn custom_and_namespaced_tools_are_called_by_their_names() {
    let function = |name| json!({ "type": "function", "name": name });
    let space = json!({
        "type": "namespace", "name": "crm", "description": "Customers.",
        "tools": [function("find"), function("list")],
    });
    let tools = json!([{ "type": "custom", "name": "patch" }, function("list"), space, { "type": "web_search" }]);
    let calls = [
        call("patch", r#"{"input": "+\"a\"\n"}"#),
        call("find", "{}"),
        call("crm__list", "{}"),
        call("list", "{}"),
    ];
    let actor = Actor::new(&calls.join("\n"));
    let events = actor.stream(RESPONSES, &json!({ "input": "Go", "tools": tools }));
    let output = list(&events.last().unwrap()["response"]["output"]);
    let names: Value =
        output.iter().map(|item| json!([item["type"], item["namespace"], item["name"]])).collect();
    let expected = json!([
        ["custom_tool_call", null, "patch"],
        ["function_call", "crm", "find"],
        ["function_call", "crm", "list"],
        ["function_call", null, "list"],
    ]);
    assert_eq!((&names, &output[0]["input"]), (&expected, &json!("+\"a\"\n")));
    assert_eq!(
        gather(events.iter().filter(|event| event["output_index"] == 0), "/delta"),
        "+\"a\"\n"
    );

    let input =
        [&[user("Go"), json!({ "type": "web_search_call" })], output, &[user("On")]].concat();
    let prompt = actor.prompt(RESPONSES, &json!({ "input": input, "tools": tools }));
    assert!(prompt.contains("Customers.") && !prompt.contains("web_search"));
    assert!(["find", "crm__list", "list"].iter().all(|name| prompt.contains(&call(name, "{}"))));
}

#[test]
fn a_cap_leaves_the_response_incomplete_and_logprobs_come_on_request() {
    let request = json!({ "input": "Go", "max_output_tokens": 2, "include": ["message.output_text.logprobs"] });
    let last = Actor::new("abc").stream(RESPONSES, &request).pop().unwrap();
    let item = &last["response"]["output"][0];
    assert_eq!([&last["type"], &item["status"]], ["response.incomplete", "incomplete"]);
    assert_eq!(gather(list(&item["content"][0]["logprobs"]), "/token"), "ab");
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let actor = Actor::new("");
    for (field, value) in [
        ("input", json!(null)),
        ("input", json!([7])),
        ("input", json!([{ "type": "compaction", "encrypted_content": "?" }])),
        ("tools", json!([{ "type": "namespace", "name": "n".repeat(257), "tools": [] }])),
        ("background", json!(true)),
        ("truncation", json!("auto")),
        ("conversation", json!("conv_1")),
        ("tool_choice", json!({ "type": "web_search" })),
        ("tools", (0..600).map(|n| json!({ "type": "custom", "name": format!("t{n}") })).collect()),
    ] {
        let request = merged(&json!({ "input": "Go" }), &json!({ field: value }));
        assert_eq!(actor.post(RESPONSES, &request, 400)["error"]["param"], field);
    }
}
