//! In every format, the call that the template renders parses back and passes the grammar.

use reprise::ToolChoice;

use super::*;

pub fn awkward_calls() -> [(&'static str, Value); 3] {
    let more = json!({ "on": true, "to": "it's \"x\", y\n" });
    let text = "a{b\n\"🦉\" it's \\ <c>, ]) &\n";
    let arguments = json!({ "code": "0071", "list": [1, -2], "more": more, "text": text });
    let last = json!({ "code": "12", "count": 12, "done": false, "text": "a{c" });
    [("note_time", json!({})), ("note", arguments), ("note", last)]
}

/// Checks that `written` parses to these calls after this text, and that the grammar allows it, token for token.
#[track_caller]
pub fn assert_turn(
    engine: &Engine,
    request: &ChatRequest,
    written: &str,
    calls: &[(&str, Value)],
    text: &str,
) {
    let request = &with(request.clone(), |request| request.options.max_tokens = Some(2000));
    let whole = play(engine, request, written);
    assert_eq!((whole.parsed_calls(), whole.text.trim()), (calls.to_vec(), text), "{written}");
    assert_eq!(whole.finish, Some(ChatFinish::ToolCalls));
    assert_eq!(whole.reasoning, if written.contains("Hm, a < b.") { "Hm, a < b." } else { "" });
    for choice in [ToolChoice::Auto, ToolChoice::Required].into_iter().take(if text.is_empty() {
        2
    } else {
        1
    }) {
        let mut request = with(request.clone(), |request| request.tool_choice = choice);
        request.tools[0].strict = true;
        let events = events(engine, &wishing(engine, &request, written.trim_start_matches('\n')));
        let mut ids = Vec::from_iter(events.iter().filter_map(|event| match event {
            ChatEvent::Token { token, .. } => Some(token.id()),
            _ => None,
        }));
        let tokenizer = engine.model().tokenizer();
        ids.pop_if(|last| tokenizer.end_tokens().contains(last));
        assert_eq!(
            tokenizer.decode(&ids),
            written.trim_start_matches('\n'),
            "{:?}",
            request.tool_choice
        );
        assert_eq!(join(&events).calls, whole.calls, "{written}");
    }
}

fn round_trip(name: &str, template: &str) {
    println!("{name}");
    let engine = speaking(template);
    let is_single = ["llama", "harmony"].contains(&name);
    for calls in awkward_calls().chunks(if is_single { 1 } else { 3 }) {
        assert_turn(&engine, &with_tools(), &rendered(&engine, calls), calls, "");
    }

    // An agent's history, with all that a template may object to.
    let mut request = with_tools();
    let cut_off = [("note", json!("{\"text\": \"a")), ("note_time", json!("{}"))];
    request.messages = vec![
        Message::system("w0"),
        Message::new("developer", "w1"),
        Message::user("w2"),
        Message::user("w3"),
        calling("Let me see.", &cut_off).with_field("reasoning_content", "Hm."),
        result(0, "w4"),
        result(1, "w5"),
        Message::system("w6"),
        Message::assistant("w7"),
        Message::user("w8"),
    ];
    let odd = json!({ "properties": { "a": true, "b": { "type": ["array", "null"] }, "c": { "anyOf": [{}] } } });
    request.tools.push(Tool::new("odd", odd));
    let text = engine.model().render_chat(&request).unwrap();
    let places = Vec::from_iter((0..9).map(|index| text.find(&format!("w{index}"))));
    assert!(places.iter().all(Option::is_some) && places[2..].is_sorted(), "{text}");
}

#[test]
fn every_format_parses_back() {
    templates::all().iter().for_each(|(name, template)| round_trip(name, template));
}

/// Ollama's models list the markers that begin a turn as stop strings, and those become end tokens.
#[test]
fn ollamas_stop_tokens_do_not_hide_a_format() {
    for (name, template) in templates::all().iter().filter(|(_, it)| it.contains("<|im_start|>")) {
        let (usual, engine) =
            (speaking(template), speaking_with(template, &SPECIAL, &["<|im_start|>"]));
        let calls = &awkward_calls()[..1];
        assert_eq!(rendered(&engine, calls), rendered(&usual, calls), "{name}");
        assert_turn(&engine, &with_tools(), &rendered(&usual, calls), calls, "");
    }
}

#[test]
fn text_and_reasoning_before_a_call_stay_apart() {
    for (template, start) in [
        (templates::hermes(), "<think>Hm, a < b.</think>\n\nSo:\n"),
        (templates::gemma(), "<|channel>thought\nHm, a < b.<channel|>So:"),
        (templates::typed(), "So:"),
        (templates::python(), "So: "),
        (templates::framed(), "<muse>Hm, a < b.</muse><say>So:</say>"),
        (
            templates::channels(),
            " to=myself<|message|>Hm, a < b.<|end|><|start|>model to=reader<|message|>So:<|end|><|start|>model",
        ),
    ] {
        let (engine, calls) = (speaking(&template), awkward_calls());
        let request = with(with_tools(), |request| request.thinking.enabled = Some(true));
        assert_turn(
            &engine,
            &request,
            &[start, &rendered(&engine, &calls)].concat(),
            &calls,
            "So:",
        );
    }
}

#[test]
fn only_the_calls_decide_the_format() {
    let calls = [("note", json!({ "text": "a" }))];
    // The list of tools looks like one of Llama's calls.
    let listed = "{% for t in tools %}{{ {'name': t.function.name, 'parameters': t.function} | tojson }}{% endfor %}";
    let engine = speaking(&templates::numbered().replace("{{ tools | tojson }}", listed));
    let text = rendered(&engine, &calls);
    assert!(text.starts_with("<calls><call>tools.note:0"), "{text}");
    assert_turn(&engine, &with_tools(), &text, &calls, "");

    // This one loses a string's line breaks, so its calls would not parse back.
    let engine = speaking(
        &templates::pairs().replace("v if v is string", "v | replace('\n', ' ') if v is string"),
    );
    let text = rendered(&engine, &calls);
    assert!(text.starts_with("<tool_call>"), "{text}");
    assert_turn(&engine, &with_tools(), &text, &calls, "");
}

#[test]
fn text_that_the_cap_cuts_short_is_kept() {
    for (template, text) in [
        (templates::llama(), r#"{"name": "Ada", "born": 18"#),
        (templates::llama(), r#"{"answer": 4"#),
        (templates::hermes(), "a <tool> b "),
    ] {
        let engine = speaking(&template);
        let script = engine.model().tokenizer().encode_fragment(text).unwrap();
        let mut request = playing(&engine, &with_tools(), &script);
        request.options.max_tokens = Some(script.len());
        let whole = answer(&engine, &request);
        assert_eq!((&*whole.text, whole.finish), (text, Some(ChatFinish::Length)));
    }
}

#[test]
fn a_call_cut_by_the_cap_can_be_sent_back() {
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let text = rendered(&engine, &[("note", json!({ "text": "a{b" }))]);
        let script = engine.model().tokenizer().encode_fragment(&text).unwrap();
        let full = play(&engine, &with_tools(), &text).calls.remove(0).1;
        let mut streamed = false;
        for cap in 1..script.len() {
            let mut request = playing(&engine, &with_tools(), &script);
            request.options.max_tokens = Some(cap);
            let whole = answer(&engine, &request);
            assert_eq!(whole.finish, Some(ChatFinish::Length));
            assert_eq!(whole.text, "", "{name}");
            let Some((_, arguments)) = whole.calls.first() else { continue };
            streamed |= arguments.ends_with("a{");
            assert!(full.starts_with(arguments) || arguments.contains("a{b"), "{name} {whole:?}");
            request.messages.extend([calling("", &[("note", json!(arguments))]), result(0, "no")]);
            engine.model().encode_chat(&request).unwrap();
        }
        assert!(streamed, "{name}");
    }
}

#[test]
fn a_later_call_that_the_cap_cuts_short_is_no_text() {
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let text = rendered(&engine, &vec![("note_time", json!({})); 2]);
        let script = engine.model().tokenizer().encode_fragment(&text).unwrap();
        for cap in script.len() / 2..script.len() {
            let mut request = playing(&engine, &with_tools(), &script);
            request.options.max_tokens = Some(cap);
            assert_eq!(answer(&engine, &request).text, "", "{name}");
        }
    }
}

#[test]
fn damaged_answers_parse_the_same_at_any_cut() {
    let mut random = Random(1);
    for (_, template) in templates::all() {
        let engine = speaking(&template);
        let text = rendered(&engine, &[("note", json!({ "list": [1], "text": "é" }))]);
        let script = engine.model().tokenizer().encode_fragment(&text).unwrap();
        for _ in 0..12 {
            let mut script = script.clone();
            let (from, to) = (random.below(script.len()), random.below(script.len()));
            script[to] = script[from];
            let whole = play(&engine, &with_tools(), &engine.model().tokenizer().decode(&script));
            if whole.finish == Some(ChatFinish::ToolCalls) {
                assert!(whole.parsed_calls()[0].1.is_object());
            }
        }
    }
}

#[test]
fn a_template_that_shows_only_tools_or_only_calls_is_completed() {
    let chatml = |tools: &str, calls: &str| {
        [
            tools,
            "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}",
            calls,
            "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
        ]
        .concat()
    };
    let system_prompt = "{% set system_prompt = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join %}\
        {{ system_prompt }}{% set messages = messages | rejectattr('role', 'eq', 'system') | list %}";
    let deepseek_calls = "{% if m.tool_calls %}<｜tool▁calls▁begin｜>{% for c in m.tool_calls %}<｜tool▁call▁begin｜>\
        {{ c.function['name'] + '<｜tool▁sep｜>' }}{{ c.function.arguments | tojson }}<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>{% endif %}";
    let calls = [("note", json!({ "done": true, "text": "a \"b\"" })), ("note_time", json!({}))];
    for (template, written) in [
        (
            chatml("List of tools: {{ tools | tojson }}", ""),
            r#"<|tool_call_start|>[note(done=True, text="a \"b\""), note_time()]<|tool_call_end|>"#,
        ),
        (
            chatml("<|start_of_role|>Call with <|tool_call|>: {{ tools | tojson }}", ""),
            r#"<|tool_call|>[{"name": "note", "arguments": {"done": true, "text": "a \"b\""}}, {"name": "note_time", "arguments": {}}]"#,
        ),
        (
            chatml(system_prompt, deepseek_calls),
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>note<｜tool▁sep｜>{\"done\": true, \"text\": \"a \\\"b\\\"\"}<｜tool▁call▁end｜>\
             <｜tool▁call▁begin｜>note_time<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
    ] {
        let (engine, mut request) = (speaking(&template), with_tools());
        assert_turn(&engine, &request, written, &calls, "");
        request.messages.extend([calling("", &calls), result(0, "one"), result(1, "two")]);
        let prompt = engine.model().render_chat(&request).unwrap();
        assert!(
            prompt.contains(written) && !prompt.contains("You can call these tools"),
            "{prompt}"
        );
    }
}
