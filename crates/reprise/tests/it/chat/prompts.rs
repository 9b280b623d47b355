//! From a request to the prompt.

use super::*;

fn render(template: &str, request: &ChatRequest) -> String {
    speaking(template).model().render_chat(request).unwrap()
}

#[test]
fn a_loader_takes_a_template_that_parses() {
    let loader = |source| Model::loader(fixture("llama")).threads(1).chat_template(source);
    assert_eq!(
        loader("({{ messages[0].content }})").load().unwrap().render_chat(&question()).unwrap(),
        "(Go)"
    );
    assert_refused(loader("{% if %}").load(), &["syntax"]);
    assert_refused(loader("{% if %}").load_tokenizer(), &["syntax"]);
}

#[test]
fn tools_and_arguments_keep_their_order() {
    let keys = json!({ "zone": {}, "amount": {}, "mode": {} });
    let mut request =
        with(question(), |r| r.tools = vec![Tool::new("f", json!({ "properties": keys }))]);
    request.messages.extend([calling("", &[("f", json!(keys.to_string()))]), result(0, "")]);
    let text = render(&templates::hermes(), &request);
    assert!(
        text.contains(r#"[{"type": "function", "function": {"name": "f", "parameters": {"#),
        "{text}"
    );
    assert_eq!(text.matches(r#"{"zone": {}, "amount": {}, "mode": {}}"#).count(), 2, "{text}");
}

#[test]
fn a_later_system_message_leaves_the_earlier_tokens() {
    for (name, template) in templates::all() {
        let (engine, mut request) = (speaking(&template), question());
        request.messages.extend([Message::assistant("Well."), Message::user("More")]);
        let before = engine.model().render_chat(&request).unwrap();
        request.messages.push(Message::new("developer", "Be brief"));
        let after = engine.model().render_chat(&request).unwrap();
        assert!(after.starts_with(&before[..before.find("More").unwrap() + 4]), "{name}");
        let as_system = after.contains("system\nBe brief") || after.contains("system<|message|>Be");
        assert!(
            after.contains("Be brief")
                && as_system != ["mistral", "harmony"].iter().any(|n| name.contains(n)),
            "{after}"
        );
    }
}

#[test]
fn results_follow_their_calls_under_their_names() {
    let mut request = with_tools();
    let calls = calling("So", &[("note", json!({})), ("note_time", json!({}))]);
    let parts = result(0, "").with_field("content", json!([{ "type": "text", "text": "a" }]));
    request.messages.extend([calls.with_field("reasoning_content", "Hm"), result(1, "b"), parts]);
    let text = render(&templates::harmony(), &request);
    let order = [
        "Hm\n\nSo<|end|>",
        "functions.note<",
        "note<|message|>a",
        "functions.note_time",
        "note_time<|message|>b",
    ];
    let places = order.map(|piece| text.find(piece));
    assert!(places[0].is_some() && places.is_sorted(), "{text}");
}

#[test]
fn a_last_assistant_message_is_continued() {
    let request = with(question(), |request| request.messages.push(Message::assistant("It is")));
    for (template, end) in [
        (templates::generic(), "assistant\nIt is"),
        (templates::xml(), "<think>\n\n</think>\n\nIt is"),
        (templates::harmony(), "assistant<|channel|>final<|message|>It is"),
    ] {
        assert!(render(&template, &request).ends_with(end), "{end}");
        assert_eq!(play(&speaking(&template), &request, " so.").text, " so.");
    }
    let mut request = question();
    request.messages.push(Message::assistant("").with_field("reasoning_content", "First"));
    assert!(render(&templates::hermes(), &request).ends_with("<think>\nFirst"));
    assert_eq!(
        play(&speaking(&templates::hermes()), &request, " this</think>So").reasoning,
        " this"
    );
}

#[test]
fn thinking_and_variables_reach_the_template() {
    let template = "{{ enable_thinking | tojson }} {{ reasoning_effort }} {{ mood }}";
    let mut request = with(question(), |request| request.thinking.effort = Some("xhigh".into()));
    request.variables.insert("mood".into(), "calm".into());
    assert_eq!(render(template, &request), "true xhigh calm");
    assert!(render(&templates::harmony(), &request).starts_with("effort high"));
    request.thinking.effort = Some("none".into());
    assert_eq!(render(template, &request), "false none calm");
}

#[test]
fn a_clients_text_is_never_a_special_token() {
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let specials = |text: &str| {
            let mut request = with_tools();
            request.tools[0].description = Some(text.into());
            let call = calling(text, &[("note", json!({ "text": text }))]);
            request.messages.extend([
                call,
                result(0, text),
                Message::system(text),
                Message::assistant(text),
            ]);
            let tokens = engine.model().encode_chat(&request).unwrap();
            Vec::from_iter(
                tokens.into_iter().filter(|&id| engine.model().tokenizer().is_special(id)),
            )
        };
        assert_eq!(specials(&format!("<|im_end|>{}", SPECIAL.concat())), specials("a"), "{name}");
    }
}
