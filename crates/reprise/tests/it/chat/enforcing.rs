//! What a request demands of the answer holds against a model that wants otherwise.

use reprise::{Grammar, ToolChoice};

use super::*;

fn choosing(choice: ToolChoice) -> ChatRequest {
    with(with_tools(), |request| request.tool_choice = choice)
}

#[test]
fn tool_choice_is_enforced() {
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let text = rendered(&engine, &vec![("note", json!({ "text": "a" })); 2]);
        let named = wish(&engine, &choosing(ToolChoice::Named("note_time".into())), &text);
        assert_eq!(named.parsed_calls(), [("note_time", json!({}))], "{name}");

        let none = wish(&engine, &choosing(ToolChoice::None), &text);
        // A special marker can still be spelt out, which is no call.
        let is_call = none.text.contains("<tool_call>") || none.text.starts_with("{\"name\"");
        assert!(none.calls.is_empty() && !is_call, "{name} {none:?}");
        let script = engine.model().tokenizer().encode_fragment(&text).unwrap();
        let forced = engine.chat(&playing(&engine, &choosing(ToolChoice::None), &script));
        assert_refused(forced.unwrap().collect::<Result<Vec<_>, _>>(), &["grammar"]);

        let mut request =
            with(choosing(ToolChoice::Required), |r| r.thinking.enabled = Some(false));
        request.tools.remove(0);
        // The random model might go on calling for ever.
        request.parallel_tool_calls = false;
        let required = wish(&engine, &request, "No.");
        assert_eq!(
            (required.parsed_calls(), &*required.text),
            (vec![("note_time", json!({}))], "")
        );

        for choice in [ToolChoice::Auto, ToolChoice::Required] {
            let whole =
                wish(&engine, &with(choosing(choice), |r| r.parallel_tool_calls = false), &text);
            assert_eq!(
                (whole.calls.len(), whole.finish),
                (1, Some(ChatFinish::ToolCalls)),
                "{name}"
            );
        }
    }
}

#[test]
fn eighty_strict_tools_are_enforced() {
    let schema = json!({
        "$defs": { "mode": { "enum": ["fast", "slow"] } },
        "type": "object",
        "properties": {
            "code": { "type": "string", "pattern": "^[a-c]{2}$" },
            "list": { "type": "array", "items": { "$ref": "#/$defs/mode" }, "minItems": 1, "maxItems": 2 },
            "mode": { "$ref": "#/$defs/mode" },
            "text": { "type": "string", "maxLength": 50000 },
        },
        "required": ["code", "list", "mode", "text"],
    });
    for (name, template) in templates::all() {
        // The prompt does not matter here, and would be long.
        let engine = speaking(&template.replace("tools | tojson", "tools[0] | tojson"));
        let tool =
            |index| with(Tool::new(format!("t{index}"), schema.clone()), |tool| tool.strict = true);
        let count = if name == "generic" { 2 } else { 80 };
        let request =
            with(question(), |request| request.tools = (80 - count..80).map(tool).collect());
        let good = json!({ "code": "ab", "list": ["slow", "fast"], "mode": "slow", "text": "x" });
        let whole = wish(&engine, &request, &rendered(&engine, &[("t79", good.clone())]));
        assert_eq!(whole.parsed_calls(), [("t79", good.clone())], "{name}");
        for (key, bad) in [("code", json!("abc")), ("list", json!([])), ("mode", json!("slight"))] {
            let text =
                rendered(&engine, &[("t79", with(good.clone(), |all| all[key] = bad.clone()))]);
            let request = with(request.clone(), |request| request.options.max_tokens = Some(260));
            let whole = wish(&engine, &request, &text);
            let written = whole.calls[0].1.replace(char::is_whitespace, "");
            assert!(
                written.contains("\"text\":") && !written.contains(&format!("\"{key}\":{bad}")),
                "{name} {whole:?}"
            );
        }
    }
}

#[test]
fn a_format_leaves_reasoning_and_calls_free() {
    let schema =
        json!({ "type": "object", "properties": { "name": { "const": 1 } }, "required": ["name"] });
    let header =
        "<|channel|>analysis<|message|>{hm<|end|><|start|>assistant<|channel|>final<|message|>";
    for (name, template) in templates::all() {
        let (engine, mut request) = (speaking(&template), with_tools());
        (request.format, request.thinking.enabled) =
            (Some(Grammar::json_schema(schema.clone())), Some(true));
        let thought = match name {
            "hermes" => "<think>{hm</think>\n\n",
            "xml" => "{hm</think>",
            "gemma" => "<|channel>thought\n{hm<channel|>",
            "harmony" => header,
            "channels" => " to=myself<|message|>{hm<|end|><|start|>model to=reader<|message|>",
            "framed" => "<muse>{hm</muse><say>",
            _ => "",
        };
        for tools in [tools(), Vec::new()] {
            let request = with(request.clone(), |request| request.tools = tools);
            let whole = wish(&engine, &request, &format!("{thought}{{\"name\":2}}"));
            assert_eq!(whole.reasoning, if thought.is_empty() { "" } else { "{hm" }, "{name}");
            assert_eq!(
                serde_json::from_str(&whole.text).ok(),
                Some(json!({ "name": 1 })),
                "{name} {whole:?}"
            );
        }
        let calls = [("note", json!({ "text": "a" }))];
        let tag = if name == "llama" { "<|python_tag|>" } else { "" };
        let text =
            format!("{tag}{}", rendered(&engine, &calls)).replace("</think>", "</think>\n\n");
        assert_eq!(wish(&engine, &request, &text).parsed_calls(), calls, "{name}");
    }
}

#[test]
fn a_strict_tool_takes_the_same_keywords_in_every_format() {
    let (flag, text) = (json!({ "type": "boolean" }), json!({ "type": "string" }));
    // A schema, a value that it allows, and one that it does not.
    let cases = [
        (json!({ "type": "string", "format": "date" }), json!("2024-02-29"), json!("2024-13-01")),
        (json!({ "type": "string", "minLength": 2, "maxLength": 3 }), json!("éa"), json!("abcd")),
        (
            json!({ "allOf": [{ "type": "integer", "minimum": 4 }, { "multipleOf": 3 }] }),
            json!(6),
            json!(3),
        ),
        (json!({ "oneOf": [{ "const": "a" }, flag] }), json!(true), json!("b")),
        (json!({ "enum": [[1, "a"], null] }), json!([1, "a"]), json!([1, "b"])),
        (
            json!({ "type": "array", "prefixItems": [flag, text], "items": false }),
            json!([true, "a"]),
            json!([true, "a", 1]),
        ),
        (
            json!({ "type": "object", "additionalProperties": flag, "maxProperties": 1 }),
            json!({ "a": true }),
            json!({ "a": true, "b": true }),
        ),
        (
            json!({ "type": "object", "propertyNames": { "pattern": "^x" } }),
            json!({ "xa": [null] }),
            json!({ "a": 1 }),
        ),
        (
            json!({ "type": "object", "properties": { "a": flag }, "additionalProperties": text }),
            json!({ "a": true, "b": "c" }),
            json!({ "a": "c" }),
        ),
        (
            json!({ "type": "array", "items": { "$ref": "#/properties/v" } }),
            json!([[], [[]]]),
            json!([[1]]),
        ),
        // Strings that look like another type of the schema's.
        (json!({ "type": ["string", "null"], "enum": ["None"] }), json!("None"), json!(null)),
        (
            json!({ "anyOf": [{ "const": "12" }, { "type": "integer", "maximum": 9 }] }),
            json!("12"),
            json!("13"),
        ),
        (
            json!({ "anyOf": [{ "enum": ["[1]", "1.5"] }, { "const": [2] }] }),
            json!("[1]"),
            json!([3]),
        ),
        (
            json!({ "const": { "size(cm)": 1, "z[b]": 2 } }),
            json!({ "size(cm)": 1, "z[b]": 2 }),
            json!({}),
        ),
    ];
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        for (schema, good, bad) in &cases {
            let parameters = json!({ "properties": { "v": schema }, "required": ["v"] });
            let mut request = with(question(), |request| request.options.max_tokens = Some(160));
            request.tools = vec![with(Tool::new("f", parameters), |tool| tool.strict = true)];
            let written = |value: &Value| {
                let whole =
                    wish(&engine, &request, &rendered(&engine, &[("f", json!({ "v": value }))]));
                // Once it is kept from its wish, the random model may ramble on until the cap.
                (whole.finish != Some(ChatFinish::Length))
                    .then(|| whole.parsed_calls()[0].1["v"].clone())
            };
            assert_eq!(written(good).as_ref(), Some(good), "{name} {schema}");
            assert_ne!(written(bad).as_ref(), Some(bad), "{name} {schema}");
        }
    }
}

#[test]
fn a_closing_tag_in_a_nested_string_is_text() {
    let schema =
        json!({ "properties": { "v": { "type": "array", "items": { "type": "string" } } } });
    let calls = [("f", json!({ "v": ["a</parameter>b", "</value>"] }))];
    let request = with(question(), |request| request.tools = vec![Tool::new("f", schema)]);
    let engine = speaking(&templates::xml());
    assert_eq!(play(&engine, &request, &rendered(&engine, &calls)).parsed_calls(), calls);
}

#[test]
fn a_key_that_the_format_cannot_write_is_refused() {
    for (template, key) in [
        (templates::gemma(), "dc:title"),
        (templates::python(), "first name"),
        (templates::xml(), "a>b"),
    ] {
        let tool =
            with(Tool::new("f", json!({ "properties": { key: {} } })), |tool| tool.strict = true);
        let request = with(question(), |request| request.tools = vec![tool]);
        assert_refused(speaking(&template).chat(&request).map(drop), &["`f`", key, "rename"]);
    }
}

#[test]
fn another_tool_loses_only_the_keyword_that_cannot_be_enforced() {
    let properties =
        json!({ "a": { "type": "string", "pattern": r"^(\w)\1$" }, "b": { "const": 7 } });
    let tool = Tool::new("f", json!({ "properties": properties, "required": ["a", "b"] }));
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let request =
            with(choosing(ToolChoice::Named("f".into())), |r| r.tools = vec![tool.clone()]);
        let whole =
            wish(&engine, &request, &rendered(&engine, &[("f", json!({ "a": "xyz", "b": 1 }))]));
        assert_eq!(whole.parsed_calls(), [("f", json!({ "a": "xyz", "b": 7 }))], "{name}");
    }
}

#[test]
fn an_odd_schema_fails_only_a_strict_tool() {
    let schema = json!({ "properties": { "a": { "type": "string", "pattern": "([" } } });
    for template in [templates::hermes(), templates::xml(), templates::gemma()] {
        let (engine, mut request) = (speaking(&template), with_tools());
        request.tools.push(Tool::new("odd", schema.clone()));
        assert_eq!(engine.model().chat_options(&request).unwrap().grammar, None);
        request.tool_choice = ToolChoice::Required;
        let calls = [("odd", json!({ "a": "b" }))];
        assert_eq!(wish(&engine, &request, &rendered(&engine, &calls)).parsed_calls(), calls);
        request.tools[2].strict = true;
        assert_refused(engine.chat(&request).map(drop), &["`odd`", "/properties/a/pattern"]);
        request.format = Some(Grammar::json_schema(schema.clone()));
        (request.tools, request.tool_choice) = (tools(), ToolChoice::Auto);
        assert_refused(engine.chat(&request).map(drop), &["/properties/a/pattern"]);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let engine = speaking(&templates::xml());
    let refuses = |change: fn(&mut ChatRequest), word| {
        assert_refused(
            engine.chat(&with(choosing(ToolChoice::Required), change)).map(drop),
            &[word],
        );
    };
    refuses(|request| request.tools.clear(), "tool_choice");
    refuses(|request| request.tool_choice = ToolChoice::Named("other".into()), "other");
    refuses(|request| request.tools[0].name = "a b".into(), "name");
    refuses(|request| request.messages.push(Message::assistant("So")), "last message");
    refuses(|request| request.options.grammar = Some(Grammar::json_object()), "format");
    for schema in
        [json!({ "type": "array", "uniqueItems": true }), json!({ "$ref": "#/properties/a" })]
    {
        let tool = with(Tool::new("f", json!({ "properties": { "a": schema } })), |tool| {
            tool.strict = true
        });
        assert_refused(
            engine.chat(&with(question(), |r| r.tools = vec![tool])).map(drop),
            &["`f`"],
        );
    }
}

#[test]
fn smollm2_calls_a_tool_and_finds_the_call_in_the_cache() {
    let engine =
        engine(&Model::load("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap(), Default::default());
    let city = json!({ "city": { "enum": ["Oslo", "Paris"] }, "days": { "type": "integer", "minimum": 1, "maximum": 7 } });
    let mut request = ChatRequest::new([Message::user("What is the weather in Paris?")]);
    request.tools =
        vec![Tool::new("weather", json!({ "properties": city, "required": ["city", "days"] }))];
    (request.tool_choice, request.parallel_tool_calls) = (ToolChoice::Required, false);
    request.options = reprise::GenerateOptions::new(Sampling::greedy()).max_tokens(60);
    let first = events(&engine, &request);
    let whole = join(&first);
    let calls = whole.parsed_calls();
    assert!(calls[0].1["city"] == "Paris" && calls[0].1["days"].is_u64(), "{whole:?}");

    let mut known = engine.model().encode_chat(&request).unwrap();
    let asked = known.len();
    known.extend(first.iter().filter_map(|event| match event {
        ChatEvent::Token { token, .. } => Some(token.id()),
        _ => None,
    }));
    request.messages.extend([calling("", &calls), result(0, "Rain")]);
    request.options.max_tokens = Some(1);
    assert!(engine.model().encode_chat(&request).unwrap().starts_with(&known));
    // The closing tag was forced, so it was never computed.
    let ChatEvent::Prompt { cached, .. } = events(&engine, &request)[0] else { panic!() };
    assert!(cached > asked && cached + 10 >= known.len(), "{cached} of {}", known.len());
}
