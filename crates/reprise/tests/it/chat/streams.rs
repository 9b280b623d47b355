//! Reasoning, text and calls as models really write them.

use super::*;

#[test]
fn reasoning_is_told_from_text() {
    let thinking = with(with_tools(), |request| request.thinking.enabled = Some(true));
    let analysis = "<|channel|>analysis<|message|>a < b<|end|><|start|>assistant";
    for (template, text) in [
        (templates::hermes(), "\n<think>\na < b\n</think>\n\n  <think> 🦉"),
        (templates::xml(), "a < b\n</think>\n\n  <think> 🦉"),
        (templates::gemma(), "<|channel>thought\na < b\n<channel|>  <think> 🦉"),
        (templates::mistral_named() + "{# [THINK] #}", "[THINK]a < b[/THINK]  <think> 🦉"),
        (templates::harmony(), &format!("{analysis}<|channel|>final<|message|>  <think> 🦉")),
        (templates::framed(), "<muse>a < b</muse><say>  <think> 🦉</say>"),
        (
            templates::channels(),
            " to=myself<|message|>a < b<|end|><|start|>model to=reader<|message|>  <think> 🦉<|end|>",
        ),
    ] {
        let whole = play(&speaking(&template), &thinking, text);
        assert_eq!((&*whole.reasoning, &*whole.text), ("a < b", "  <think> 🦉"), "{text}");
        assert_eq!(whole.finish, Some(ChatFinish::EndOfTurn));
    }
}

#[test]
fn calls_are_read_in_their_usual_variations() {
    let harmony = "<|channel|>commentary<|message|>So:<|end|><|start|>assistant\
                   <|channel|>commentary to=functions.note <|constrain|>json<|message|>{\"text\":\"a\\nb\"}<|call|>";
    for (template, before, text) in [
        (
            templates::hermes(),
            "So:",
            "So:\n<tool_call>{\"name\":\"note\",\"arguments\":{\"text\":\"a\nb\"}\n</tool_call>\n",
        ),
        (
            templates::hermes(),
            "",
            r#"<tool_call>{"arguments": {"text": "a\nb"}, "name": "note"}</tool_call>"#,
        ),
        (
            templates::hermes(),
            "",
            r#"<tool_call>{"name": "note", "arguments": "{\"text\": \"a\\nb\"}"}"#,
        ),
        (
            templates::xml(),
            "",
            "</think><function=note><parameter=text>a\nb</parameter></function></tool_call>",
        ),
        (
            templates::llama(),
            "",
            r#"<|python_tag|>{"type": "function", "name": "note", "parameters": {"text": "a\nb"}}"#,
        ),
        (templates::mistral_named(), "So:", r#"So:[TOOL_CALLS]note[ARGS]{"text": "a\nb"}"#),
        (templates::mistral_list(), "", r#"[TOOL_CALLS]note[ARGS]{"text": "a\nb"}"#),
        (
            templates::mistral_named(),
            "",
            r#"[TOOL_CALLS] [{"name": "note", "arguments": {"text": "a\nb"}}]"#,
        ),
        (templates::harmony(), "So:", harmony),
        (templates::python(), "So:", "So: <calls>[\n note(text = \"\\x61\\nb\",\n)\n]</calls>"),
        (templates::pairs(), "So:", "So:\n<call>note\n<k>text</k>\n<v>a\nb</v>\n</call>\n"),
        (
            templates::indented(),
            "",
            r#"<calls>{"input": {"text": "a\nb"}, "tool": "note"}</calls>"#,
        ),
        (
            templates::channels(),
            "So:",
            r#" to=reader<|message|>So:<|end|><|start|>model to=note<|constrain|>{"text": "a\nb"}"#,
        ),
    ] {
        let whole = play(&speaking(&template), &with_tools(), text);
        assert_eq!(whole.parsed_calls(), [("note", json!({ "text": "a\nb" }))], "{text}");
        assert_eq!((&*whole.text, whole.finish), (before, Some(ChatFinish::ToolCalls)));
    }
}

#[test]
fn a_call_in_the_reasoning_counts_only_if_the_turn_ends_with_it() {
    let calls = [("note", json!({ "text": "a" })), ("note_time", json!({}))];
    let request = with(with_tools(), |request| request.thinking.enabled = Some(true));
    for (template, open, close) in [
        (templates::hermes(), "<think>", "</think>"),
        (templates::xml(), "", "</think>"),
        (templates::gemma(), "<|channel>thought\n", "<channel|>"),
        (templates::python(), "<think>", "</think>"),
    ] {
        let engine = speaking(&template);
        let written = rendered(&engine, &calls).replace("</think>", "");
        let whole = play(&engine, &request, &format!("{open}Hm.\n{written}"));
        assert_eq!((&*whole.reasoning, whole.parsed_calls()), ("Hm.", calls.to_vec()));
        assert_eq!((&*whole.text, whole.finish), ("", Some(ChatFinish::ToolCalls)));

        for (thought, end, text) in [
            (format!("Hm. {written}"), format!("\n{close}No."), "No."),
            (format!("{written} or not"), String::new(), ""),
            (written[..written.find("text").unwrap()].trim().into(), String::new(), ""),
        ] {
            let whole = play(&engine, &request, &format!("{open}{thought}{end}"));
            assert_eq!((whole.reasoning, &*whole.text, whole.calls), (thought, text, Vec::new()));
        }
    }
}

#[test]
fn stray_markers_of_reasoning_are_no_text() {
    let request = with(with_tools(), |request| request.thinking.enabled = Some(true));
    let again =
        "<|channel>thought\nHm.<channel|>a <channel|>b<|channel>thought\n<channel|><channel|>";
    let spaced = "<|channel|> analysis<|message|> Hm.<|end|><|start|> assistant<|channel|> final<|message|>a";
    for (template, written, reasoning, text) in [
        (templates::hermes(), "</think>\n\na </think>", "", "a </think>"),
        (templates::gemma(), again, "Hm.", "a b"),
        (templates::harmony(), spaced, "Hm.", "a"),
    ] {
        let whole = play(&speaking(&template), &request, written);
        assert_eq!((&*whole.reasoning, &*whole.text), (reasoning, text));
    }
}

#[test]
fn what_is_no_call_stays_text() {
    for (template, text) in [
        (templates::hermes(), " a <tool_call>\nnote it</tool_call> <tool_ca"),
        (
            templates::hermes(),
            "<tool_call>{\"name\": \"note\", \"arguments\": {'a': 1}}</tool_call>\n",
        ),
        (templates::llama(), r#"{"name": "Ada", "parameters": {"a": 1}}"#),
        (templates::gemma(), "<|tool_call>note{}<tool_call|>"),
        (templates::mistral_list(), "[TOOL_CALLS] [1, 2]"),
        (templates::python(), "[note(text='a')] <calls>[a list]"),
        (templates::pairs(), "<calls><call>two words</call>"),
    ] {
        let whole = play(&speaking(&template), &with_tools(), text);
        assert_eq!(
            whole,
            Whole { text: text.into(), finish: Some(ChatFinish::EndOfTurn), ..Whole::default() }
        );
    }
    // What has streamed cannot be taken back, and is not completed for the model.
    let text = r#"<tool_call>{"name": "note", "arguments": {"text": "a" oops}}"#;
    let whole = play(&speaking(&templates::hermes()), &with_tools(), text);
    assert_eq!((&*whole.calls[0].1, &*whole.text), (r#"{"text": "a" "#, "oops}}"));
    assert_eq!(whole.finish, Some(ChatFinish::EndOfTurn));
}

#[test]
fn a_stop_string_is_named_and_markers_keep_their_place() {
    let mut request = with(question(), |request| request.thinking.enabled = Some(true));
    request.options.stop = vec!["never".into(), "een ap".into(), "ab!".into()];
    // The engine holds `ab` back until after the marker.
    let whole = play(
        &speaking(&templates::gemma()),
        &request,
        "<|channel>thought\nab<channel|>green apple",
    );
    assert_eq!((&*whole.reasoning, &*whole.text), ("ab", "gr"));
    assert_eq!(whole.finish, Some(ChatFinish::StopString("een ap".into())));
}

#[test]
fn reasoning_ends_at_its_budget() {
    for (template, text) in [
        (templates::hermes(), "<think>1234567890"),
        (templates::xml(), "1234567890"),
        (templates::gemma(), "<|channel>thought\n1234567890"),
        (templates::harmony(), "<|channel|>analysis<|message|>1234567890"),
        (templates::channels(), " to=myself<|message|>1234567890"),
        (templates::framed(), "<muse>1234567890"),
    ] {
        let (engine, mut request) = (speaking(&template), question());
        (request.thinking.enabled, request.thinking.budget) = (Some(true), Some(4));
        request.format = Some(reprise::Grammar::regex("yes"));
        let whole = wish(&engine, &request, text);
        assert_eq!((&*whole.reasoning, whole.text.trim()), ("1234", "yes"), "{text}");
        request.thinking.enabled = Some(false);
        let whole = wish(&engine, &request, text);
        assert_eq!((&*whole.reasoning, &*whole.text), ("", "yes"), "{text}");
    }
    let (engine, request) =
        (speaking(&templates::xml()), with(question(), |r| r.thinking.budget = Some(2)));
    assert_eq!(wish(&engine, &request, "1🦉2").reasoning, "1🦉");
    let request = with(request, |request| request.thinking.budget = Some(20));
    let text = "1</think>an answer that is longer than the budget";
    assert_eq!(play(&engine, &request, text).text, text[9..]);
}
