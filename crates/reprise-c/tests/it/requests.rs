//! JSON requests from C, beside transformers' numbers and the Rust API.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use reprise::{GenerateOptions, Grammar, Guidance, Sampling};
use safetensors::SafeTensors;
use serde_json::{Value, from_value, json};

use crate::support::*;

pub static ASK: LazyLock<PathBuf> = LazyLock::new(|| compile("tests/it/ask.c"));

fn ask(template: Option<&str>, call: &str, arguments: &[String]) -> Vec<Value> {
    let options = json!({ "threads": 1, "chat_template": template }).to_string();
    let output = run(Command::new(&*ASK).arg(fixture()).args([&options, call]).args(arguments));
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The joined texts of the lines of one kind.
pub fn joined(lines: &[Value], kind: i32) -> String {
    let bytes = |line: &Value| from_value::<Vec<u8>>(line[1].clone()).unwrap();
    String::from_utf8(lines.iter().filter(|line| line[0] == kind).flat_map(bytes).collect())
        .unwrap()
}

fn merged(mut object: Value, more: Value) -> [String; 1] {
    object.as_object_mut().unwrap().extend(from_value::<serde_json::Map<_, _>>(more).unwrap());
    [object.to_string()]
}

fn chat(template: Option<&str>, keys: Value) -> (Vec<Value>, Value) {
    let messages = json!([{ "role": "user", "content": "Go" }]);
    let request = merged(json!({ "messages": messages, "seed": 1, "max_tokens": 200 }), keys);
    let lines = ask(template, "chat", &request);
    let answer = lines.last().unwrap().clone();
    (lines, answer)
}

#[test]
fn logits_are_those_of_transformers() {
    check_logits(&fixture(), |prompt| ask(None, "logits", prompt));
}

#[test]
fn an_adapters_logits_are_those_of_peft() {
    let folder = fixture().with_file_name("adapters/llama");
    let options = json!({ "threads": 1, "adapters": { "one": folder } }).to_string();
    check_logits(&folder, |prompt| {
        let mut command = Command::new(&*ASK);
        let output = run(command
            .env("ADAPTER", "one")
            .arg(fixture())
            .args([&options, "logits"])
            .args(prompt));
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    });
}

/// Compares the logits that `ask` gives after the last of the tokens in `folder` with those that are there.
fn check_logits(folder: &Path, ask: impl Fn(&[String]) -> Vec<Value>) {
    let bytes = std::fs::read(folder.join("expected.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let [tokens, positions, logits] = ["tokens", "positions", "logits"].map(|name| {
        let words = file.tensor(name).unwrap().data().as_chunks().0;
        words.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>()
    });
    let prompt = &tokens[..=*positions.last().unwrap() as usize];
    let found = ask(&Vec::from_iter(prompt.iter().map(u32::to_string)));
    assert_eq!(found.len() * positions.len(), logits.len());
    for (found, &wanted) in found.iter().rev().zip(logits.iter().rev()) {
        assert!((found.as_f64().unwrap() as f32 - f32::from_bits(wanted)).abs() < 0.008);
    }
}

#[test]
fn each_option_does_what_its_field_does() {
    fn sampling(options: &mut GenerateOptions) -> &mut Sampling {
        options.sampling.as_mut().unwrap()
    }
    type Change = fn(&mut GenerateOptions);
    #[rustfmt::skip]
    let cases: [(Value, Change); 20] = [
        (json!({}), |_| ()),
        (json!({ "temperature": 3 }), |o| sampling(o).temperature = 3.0),
        (json!({ "top_k": 2 }), |o| sampling(o).top_k = 2),
        (json!({ "top_p": 0.3 }), |o| sampling(o).top_p = 0.3),
        (json!({ "min_p": 0.5 }), |o| sampling(o).min_p = 0.5),
        (json!({ "typical_p": 0.2 }), |o| sampling(o).typical_p = 0.2),
        (json!({ "top_n_sigma": 0.5 }), |o| sampling(o).top_n_sigma = 0.5),
        (json!({ "frequency_penalty": -2 }), |o| sampling(o).frequency_penalty = -2.0),
        (json!({ "presence_penalty": -2 }), |o| sampling(o).presence_penalty = -2.0),
        (json!({ "repetition_penalty": 0.2, "repeat_last_n": 3 }), |o| (sampling(o).repetition_penalty, sampling(o).penalty_window) = (0.2, Some(3))),
        (json!({ "logit_bias": { "70": 5, "71": false } }), |o| sampling(o).logit_bias = vec![(70, 5.0), (71, f32::NEG_INFINITY)]),
        (json!({ "xtc_probability": 0.5, "xtc_threshold": 0.02 }), |o| sampling(o).xtc.insert(Default::default()).threshold = 0.02),
        (json!({ "mirostat": 2, "mirostat_tau": 1 }), |o| sampling(o).mirostat.insert(Default::default()).tau = 1.0),
        (json!({ "dry_multiplier": 0.8, "dry_allowed_length": 1, "regex": "[ab]{50}" }), |o| (sampling(o).dry.insert(Default::default()).allowed_length, o.grammar) = (1, Some(Grammar::regex("[ab]{50}")))),
        (json!({ "stop": "e" }), |o| o.stop = vec!["e".into()]),
        (json!({ "stop_token_ids": Vec::from_iter(3..200) }), |o| o.stop_tokens = (3..200).collect()),
        (json!({ "negative_prompt": "<|im_end|>", "guidance_scale": 3 }), |o| o.guidance = Some(Guidance::new(vec![2], 3.0))),
        (json!({ "schema": { "type": "boolean" } }), |o| o.grammar = Some(Grammar::json_schema(json!({ "type": "boolean" })))),
        (json!({ "grammar": "# a: b\nroot ::= \"x\"" }), |o| o.grammar = Some(Grammar::regex("x"))),
        (json!({ "grammar": "start: \"::=\"" }), |o| o.grammar = Some(Grammar::regex("::="))),
    ];
    let (model, mut texts) = (loader().load().unwrap(), Vec::new());
    for (keys, change) in cases {
        let mut options = GenerateOptions::new(model.sampling()).max_tokens(40);
        (sampling(&mut options).seed, options.ignore_eos) = (Some(1), true);
        change(&mut options);
        let mut context = model.context().unwrap();
        context.append(&model.tokenizer().encode("Once").unwrap()).unwrap();
        let text = context.generate(&options).unwrap().text().unwrap();
        assert_ne!(texts.first(), Some(&text), "{keys} shows nothing");

        let base = json!({ "prompt": "Once", "seed": 1, "max_tokens": 40, "ignore_eos": true });
        let lines = ask(None, "complete", &merged(base, keys.clone()));
        assert_eq!(lines.last().unwrap()["text"], text, "{keys}");
        assert_eq!(joined(&lines, 0), text);
        texts.push(text);
    }
}

#[test]
fn a_call_streams_and_its_message_goes_back_into_the_chat() {
    let schema =
        json!({ "type": "object", "properties": { "on": { "const": true } }, "required": ["on"] });
    let lamp = json!({ "name": "lamp", "parameters": schema, "strict": true });
    let tools = json!([{ "name": "clock" }, { "type": "function", "function": lamp }]);
    let (lines, answer) = chat(None, json!({ "tools": tools, "tool_choice": { "name": "lamp" } }));
    let (call, arguments) = (&answer["tool_calls"][0], joined(&lines, 3));
    assert_eq!(serde_json::from_str::<Value>(&arguments).unwrap(), json!({ "on": true }));
    assert_eq!((joined(&lines, 2), &call["arguments"]), ("lamp".into(), &json!(arguments)));
    assert_eq!(answer["finish_reason"], "tool_calls");

    let template = "{% for m in messages %}{{ m.content }}{% endfor %}\
        {% if shout %}{{ raise_exception(messages | map(attribute='content') | join) }}{% endif %}";
    let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": "lit" });
    let messages = json!([{ "role": "user", "content": "Go" }, answer["message"], result]);
    let keys =
        json!({ "messages": messages, "tools": tools, "chat_template_kwargs": { "shout": 1 } });
    let shown = joined(&chat(Some(template), keys).0, 1);
    assert!(shown.contains(r#"{"name": "lamp", "arguments": {"#), "{shown}");
}

#[test]
fn reasoning_is_parted_from_the_text_and_counted() {
    let template = "{% for m in messages %}{{ m.content }}{% endfor %}\
        {% if add_generation_prompt %}<think>{% endif %}";
    let keys =
        json!({ "thinking_budget_tokens": 9, "regex": "yes", "logprobs": 2, "temperature": 0 });
    let (lines, answer) = chat(Some(template), keys);
    assert_eq!((joined(&lines, 0), &answer["finish_reason"]), ("yes".into(), &json!("stop")));
    assert!(answer["reasoning"] != "" && answer["reasoning"] == joined(&lines, 1));
    assert_eq!(answer["message"]["reasoning_content"], answer["reasoning"]);
    let (usage, logprobs) = (&answer["usage"], answer["logprobs"].as_array().unwrap());
    assert!((9..logprobs.len() as u64).contains(&usage["reasoning_tokens"].as_u64().unwrap()));
    assert_eq!(usage["completion_tokens"], logprobs.len());
    assert_eq!(logprobs[0]["alternatives"].as_array().unwrap().len(), 2);
    assert_eq!(chat(Some(template), json!({ "thinking": false })).1["reasoning"], "");
}

#[test]
fn a_context_parses_a_chat_as_an_engine_does() {
    let template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";
    let request = json!({
        "messages": [{ "role": "user", "content": "Go" }], "seed": 1, "thinking_budget_tokens": 9,
        "tools": [{ "name": "clock" }], "tool_choice": "required", "parallel_tool_calls": false,
    });
    let [engine, context] =
        ["chat", "context"].map(|call| ask(Some(template), call, &[request.to_string()]));
    assert!(!joined(&context, 1).is_empty() && joined(&context, 2) == "clock", "{context:?}");
    assert_eq!(context, engine);
    let refusal = ask(Some(template), "context", &merged(request, json!({ "n": 2 })));
    assert!(joined(&refusal, 1).contains("`n` must be 1 on a context"));
}

#[test]
fn the_pieces_of_several_choices_are_told_apart() {
    let (lines, answer) = chat(None, json!({ "n": 3, "regex": "[a-z]{20}" }));
    let (mut texts, mut choice) = (vec![String::new(); 3], 0);
    for line in lines.chunks(1) {
        choice = joined(line, 4).parse().unwrap_or(choice);
        texts[choice] += &joined(line, 0);
    }
    let choices = answer["choices"].as_array().unwrap();
    assert!(choices.iter().map(|choice| &choice["text"]).eq(&texts), "{answer}");
    assert!(answer["text"] == texts[0] && texts[0] != texts[1] && texts[1] != texts[2]);
}

#[test]
fn a_wrong_request_is_refused_by_name() {
    for (keys, words) in [
        (json!({ "temprature": 1 }), "`temprature`"),
        (json!({ "top_k": "many" }), "`top_k`"),
        (json!({ "top_p": 2 }), "top_p"),
        (json!({ "messages": null }), "`messages` is missing"),
        (json!({ "messages": [{}] }), "`role`"),
        (json!({ "tools": [{ "name": "f", "params": {} }] }), "`params`"),
        (json!({ "tool_choice": "any" }), "tool_choice"),
        (json!({ "schema": {}, "regex": "a" }), "only one"),
        (json!({ "regex": "(" }), "grammar"),
        (json!({ "dry_base": 2 }), "dry_multiplier"),
        (json!({ "guidance_scale": 2 }), "negative_prompt"),
    ] {
        let (lines, _) = chat(None, keys);
        assert!(lines.len() == 1 && joined(&lines, 1).contains(words), "{}", joined(&lines, 1));
    }
}
