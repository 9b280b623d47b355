//! In every format, the call that the template renders parses back and passes the grammar.

use reprise::ToolChoice;

use super::*;

fn round_trip(name: &str, template: &str) {
    println!("{name}");
    let engine = speaking(template);
    let more = json!({ "on": true, "to": "x" });
    let arguments =
        json!({ "code": "0071", "list": [1, 2], "more": more, "text": "a{b\n\"🦉\" \\ <c>, ]\n" });
    let calls = [("note_time", json!({})), ("note", arguments), ("note", json!({ "text": "a{b" }))];
    let is_single = ["llama", "harmony", "gpt-oss"].iter().any(|word| name.contains(word));
    for calls in calls.chunks(if is_single { 1 } else { 3 }) {
        let text = rendered(&engine, calls);
        let whole = play(&engine, &with_tools(), &text);
        assert_eq!((whole.parsed_calls(), &*whole.text), (calls.to_vec(), ""), "{text}");
        assert_eq!(whole.finish, Some(ChatFinish::ToolCalls));
        for choice in [ToolChoice::Auto, ToolChoice::Required] {
            let mut request = with(with_tools(), |request| request.tool_choice = choice);
            request.tools[0].strict = true;
            assert_eq!(wish(&engine, &request, &text), whole, "{text}");
        }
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

#[test]
#[ignore = "needs REPRISE_TEMPLATES, the folder models/templates of llama.cpp"]
fn the_real_templates_parse_back() {
    let folder = std::path::PathBuf::from(std::env::var_os("REPRISE_TEMPLATES").unwrap());
    for name in [
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B",
        "Qwen-QwQ-32B",
        "Qwen3-Coder",
        "Qwen3.5-4B",
        "HuggingFaceTB-SmolLM3-3B",
        "meta-llama-Llama-3.1-8B-Instruct",
        "meta-llama-Llama-3.2-3B-Instruct",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "google-gemma-2-2b-it",
        "google-gemma-4-31B-it",
        "microsoft-Phi-3.5-mini-instruct",
        "openai-gpt-oss-120b",
    ] {
        round_trip(name, &std::fs::read_to_string(folder.join(format!("{name}.jinja"))).unwrap());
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
