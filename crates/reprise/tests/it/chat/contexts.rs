//! A context's chats, beside an engine's.

use reprise::{Context, Error};

use super::*;

fn context_events(context: &mut Context, request: &ChatRequest) -> Vec<ChatEvent> {
    context.chat(request).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_context_gives_the_events_of_an_engine() {
    let calls = [("note", json!({ "text": "a{b" })), ("note_time", json!({}))];
    for (name, template) in templates::all() {
        let engine = speaking(&template);
        let mut context = engine.model().context().unwrap();
        let text = rendered(&engine, &calls);
        let script = engine.model().tokenizer().encode_fragment(&text).unwrap();
        let single = with(with_tools(), |request| request.parallel_tool_calls = false);
        let capped = with(with_tools(), |request| request.options.max_tokens = Some(9));
        let stopped = with(with_tools(), |request| request.options.stop = vec!["a{".into()]);
        for request in [with_tools(), single, capped, stopped] {
            let request = playing(&engine, &request, &script);
            assert_eq!(context_events(&mut context, &request), events(&engine, &request), "{name}");
        }
    }
}

#[test]
fn a_context_parses_reasoning_and_holds_the_tokens_that_it_gave() {
    let engine = speaking(&templates::harmony());
    let text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant\
                <|channel|>final<|message|>Yes.";
    let script = engine.model().tokenizer().encode_fragment(text).unwrap();
    let request = playing(&engine, &question(), &script);
    let prompt = engine.model().encode_chat(&request).unwrap();
    let mut context = engine.model().context().unwrap();
    context.append(&[5, 6, 7]).unwrap();

    let whole = join(&context_events(&mut context, &request));
    assert_eq!((&*whole.reasoning, &*whole.text), ("Hm.", "Yes."));
    assert_eq!(context.tokens(), [&prompt[..], &script, &[2]].concat());

    let mut again = context.chat(&request).unwrap();
    assert_eq!(again.prompt(), prompt);
    let first = again.next().unwrap().unwrap();
    assert!(matches!(first, ChatEvent::Prompt { cached, .. } if cached == prompt.len()));
    let tokens = again.filter(|event| matches!(event, Ok(ChatEvent::Token { .. })));
    assert_eq!(tokens.take(3).count(), 3);
    assert_eq!(context.tokens(), [&prompt[..], &script[..3]].concat());
}

#[test]
fn a_chat_that_is_refused_leaves_the_context_as_it_was() {
    let mut context = speaking(&templates::hermes()).model().context().unwrap();
    context.append(&[5, 6, 7]).unwrap();
    for (setting, request) in [
        ("choices", with(question(), |request| request.choices = 2)),
        ("scope", with(question(), |request| request.scope = 1)),
        ("logprobs", with(question(), |request| request.options.logprobs = Some(21))),
    ] {
        let error = context.chat(&request).err().unwrap();
        assert!(matches!(error, Error::Setting { name, .. } if name == setting), "{error}");
        assert_eq!(context.tokens(), [5, 6, 7]);
    }
}
