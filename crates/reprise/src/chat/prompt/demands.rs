//! What a template demands of a chat: found by rendering small ones.

use serde_json::{Value, json};

use crate::{Chat, Message, Tokenizer};

#[derive(Debug)]
pub struct Demands {
    pub takes_first_system: bool,
    pub takes_later_system: bool,
    /// Users and the assistant must take turns.
    pub alternates: bool,
    pub needs_descriptions: bool,
    /// Whether one message may hold several calls.
    pub takes_several_calls: bool,
    /// Ids must be nine letters and digits.
    pub needs_short_ids: bool,
    /// Arguments must be JSON text, and not an object.
    pub needs_arguments_as_text: bool,
    /// Only the reasoning can stand before a call.
    pub text_joins_reasoning: bool,
}

impl Demands {
    pub fn probe(tokenizer: &Tokenizer, has_tools: bool) -> Self {
        let parameters = json!({ "type": "object", "properties": { "key": { "type": "string" } } });
        let bare = json!({ "type": "function", "function": { "name": "probe", "parameters": parameters } });
        let mut tool = bare.clone();
        tool["function"]["description"] = "described".into();
        let render = |messages: Vec<Message>, tool: &Value| {
            tokenizer.render_chat(&Chat::new(messages).tools(has_tools.then(|| tool.clone()))).ok()
        };
        // Whether the first so many words are all rendered, and in order.
        let shows = |messages: Vec<Message>, words: usize| {
            let text = render(messages, &tool).unwrap_or_default();
            let places: Option<Vec<_>> = (0..words).map(|i| text.find(&word(i))).collect();
            places.is_some_and(|places| places.is_sorted())
        };
        let keeps = |roles: &[&str]| {
            let messages = roles.iter().enumerate().map(|(i, &role)| Message::new(role, word(i)));
            shows(messages.collect(), roles.len())
        };

        let (id, other_id) = ("a1b2c3d4e", "f5g6h7i8j");
        let (object, text) = (json!({ "key": word(0) }), format!(r#"{{"key": "{}"}}"#, word(0)));
        let blank = || Message::assistant("");
        let with_object = render(exchange(blank(), &[(id, object.clone())]), &tool);
        let with_text = render(exchange(blank(), &[(id, text.clone().into())]), &tool);
        // A template that expects text fails on an object, or prints it as Python would.
        let needs_arguments_as_text = with_text.is_some_and(|shown| shown.contains(&text))
            && with_object
                .is_none_or(|shown| !shown.contains(&word(0)) || shown.contains("{'key'"));
        let arguments = |index| match needs_arguments_as_text {
            true => format!(r#"{{"key": "{}"}}"#, word(index)).into(),
            false => json!({ "key": word(index) }),
        };
        let takes_call = |id| shows(exchange(blank(), &[(id, arguments(0))]), 1);
        let before_call = |caller| shows(exchange(caller, &[(id, arguments(2))]), 3);
        let reasoning = |text: String| blank().with_field("reasoning_content", text);
        let takes_both = before_call(reasoning(word(0)).with_field("content", word(1)));
        let both = format!("{} {}", word(0), word(1));
        let has_reasoning = before_call(reasoning(both.clone()));
        let takes_text = before_call(Message::assistant(both));
        let source = tokenizer.chat_template(has_tools).unwrap_or_default();
        Self {
            takes_first_system: keeps(&["system", "user"]),
            takes_later_system: keeps(&["user", "system", "assistant", "system", "user"]),
            alternates: !keeps(&["user", "user"]),
            needs_descriptions: render(vec![Message::user("?")], &bare).is_none(),
            takes_several_calls: !takes_call(id)
                || shows(exchange(blank(), &[(id, arguments(0)), (other_id, arguments(1))]), 2),
            // Mistral's models know no other ids, though not all of their templates check.
            needs_short_ids: source.contains("[TOOL_CALLS]")
                || takes_call(id) && !takes_call("call_0123456789"),
            needs_arguments_as_text,
            text_joins_reasoning: has_reasoning && !(takes_text && takes_both),
        }
    }
}

fn word(index: usize) -> String {
    format!("word{index}")
}

/// A question, these calls with their ids, and their results.
fn exchange(caller: Message, calls: &[(&str, Value)]) -> Vec<Message> {
    let call = |(id, arguments): &(&str, Value)| {
        let function = json!({ "name": "probe", "arguments": arguments });
        json!({ "id": id, "type": "function", "function": function })
    };
    let results = calls.iter().map(|&(id, _)| {
        Message::new("tool", "done").with_field("tool_call_id", id).with_field("name", "probe")
    });
    let caller = caller.with_field("tool_calls", Vec::from_iter(calls.iter().map(call)));
    [Message::user("?"), caller].into_iter().chain(results).collect()
}
