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
        (templates::harmony(), "So:", harmony),
    ] {
        let whole = play(&speaking(&template), &with_tools(), text);
        assert_eq!(whole.parsed_calls(), [("note", json!({ "text": "a\nb" }))], "{text}");
        assert_eq!((&*whole.text, whole.finish), (before, Some(ChatFinish::ToolCalls)));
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
