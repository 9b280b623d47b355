//! The three routes for infill, against the raw prompt that a code model's makers publish.

use std::fs;

use reprise::{Model, Sampling};
use reprise_server::Options;
use serde_json::{Value, json};

use crate::actor::gather;
use crate::support::{FIXTURE, Running, json_of, merged};

const MARKERS: [&str; 3] = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"];
const MIDDLE: u32 = 319;

/// The tiny model, with markers in place of its last three tokens.
pub fn code_model() -> Model {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config.json", "model.safetensors", "tokenizer_config.json", "chat_template.jinja"]
    {
        fs::copy(format!("{FIXTURE}/{name}"), folder.path().join(name)).unwrap();
    }
    let mut file: Value =
        fs::read_to_string(format!("{FIXTURE}/tokenizer.json")).unwrap().parse().unwrap();
    file["model"]["vocab"].as_object_mut().unwrap().retain(|_, id| id.as_u64() < Some(317));
    for (id, marker) in (317..).zip(MARKERS) {
        file["model"]["merges"].as_array_mut().unwrap().pop();
        let token = merged(&file["added_tokens"][0], &json!({ "id": id, "content": marker }));
        file["added_tokens"].as_array_mut().unwrap().push(token);
    }
    fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    Model::loader(folder.path()).threads(1).load().unwrap()
}

#[test]
fn each_route_continues_the_same_prompt() {
    let server = Running::with_model(&code_model(), Options::default());
    let options = json!({ "seed": 2, "temperature": 1, "n_predict": 12 });
    let raw = json!({ "prompt": "<|fim_prefix|>if a:\n  b<|fim_suffix|>\nc<|fim_middle|>" });
    let expected = server.complete(&merged(&options, &raw))["choices"][0]["text"].take();

    let parts = json!({ "prompt": "if a:\n  b", "suffix": "\nc" });
    assert_eq!(server.complete(&merged(&options, &parts))["choices"][0]["text"], expected);
    let generate = merged(&parts, &json!({ "options": options, "stream": false }));
    assert_eq!(server.call("/api/generate", &generate)["response"], expected);
    let infill = json!({ "input_prefix": "if a:\n", "prompt": "  b", "input_suffix": "\nc" });
    let reply = server.call("/infill", &merged(&options, &infill));
    assert_eq!((&reply["content"], &reply["timings"]["prompt_n"]), (&expected, &json!(0)));

    let shown = server.call("/api/show", &json!({ "model": "tiny" }));
    assert!(shown["template"].as_str().unwrap().contains(".Suffix"));
    assert!(shown["capabilities"].as_array().unwrap().contains(&json!("insert")));
}

#[test]
fn a_suggestion_ends_at_a_marker_or_at_a_shallow_line() {
    let (model, mut sampling) = (code_model(), Sampling::greedy());
    let mut script = model.tokenizer().encode_plain("x\n    y\n  z\n").unwrap();
    script.push(317);
    sampling.stages.push(std::sync::Arc::new(move |logits: &mut [f32], history: &[u32]| {
        logits[script[history.rsplit(|&id| id == MIDDLE).next().unwrap().len()] as usize] = 1e6;
    }));
    let server = Running::with_model(&model, Options { sampling, ..Options::default() });
    let body = json!({ "input_prefix": "a", "input_suffix": "b" });
    let reply = server.call("/infill", &body);
    assert_eq!([&reply["content"], &reply["stop_type"]], ["x\n    y\n  z\n", "eos"]);

    let body = merged(
        &body,
        &json!({ "n_indent": 4, "response_fields": ["content", "stop_type", "timings/cache_n", "no"] }),
    );
    let reply = server.call("/infill", &body);
    assert_eq!(
        reply,
        json!({ "content": "x\n    y\n  ", "stop_type": "limit", "timings/cache_n": 5 })
    );
    let response = server.send(
        "POST",
        "/infill",
        merged(&body, &json!({ "stream": true })).to_string().as_bytes(),
    );
    let events = response
        .body()
        .split_terminator("\n\n")
        .map(|event| event["data: ".len()..].parse().unwrap());
    assert_eq!(gather(&events.collect::<Vec<Value>>(), "/content"), reply["content"]);
}

#[test]
fn both_requests_of_llama_vim_are_answered() {
    let server = Running::with_model(&code_model(), Options::default());
    let extra = json!([{ "filename": "a.py", "text": "import b\n", "time": [1, 2] }]);
    let shared = json!({ "input_extra": extra, "stream": false, "cache_prompt": true, "t_max_prompt_ms": 1 });
    let warm_up = json!({
        "input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "temperature": 0.0, "samplers": [],
        "t_max_predict_ms": 1, "response_fields": [""],
    });
    assert_eq!(server.call("/infill", &merged(&shared, &warm_up)), json!({}));
    let suggest = json!({
        "input_prefix": "a", "input_suffix": "b", "prompt": "c", "n_predict": 128, "stop": [], "n_indent": 0, "top_k": 40,
        "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "t_max_predict_ms": 0,
    });
    let reply = server.call("/infill", &merged(&shared, &suggest));
    // A model with random weights is soon unsure.
    assert_eq!(reply["stop_type"], "eos");
    assert!(reply["tokens_cached"].as_u64() > Some(10), "{reply}");

    let unknown = merged(&suggest, &json!({ "samplers": ["top_p", "top_k"] })).to_string();
    assert_eq!(
        json_of(&server.send("POST", "/infill", unknown.as_bytes()))["error"]["param"],
        "samplers"
    );
}
