//! The routes that describe the model and its tokens.

use std::fs;
use std::path::Path;

use reprise::Model;
use reprise_server::Options;
use serde_json::{Value, json};

use crate::actor::{Actor, CHAT, gather, user};
use crate::support::{CONTEXT, FIXTURE, Running, json_of, list, merged};

#[test]
fn text_goes_to_tokens_and_back_in_both_spellings() {
    let actor = Actor::new("");
    let text = "the ğ<|im_end|>";
    let ids = json!(actor.server.engine.model().tokenizer().encode(text).unwrap());
    for request in
        [json!({ "prompt": text, "add_special_tokens": false }), json!({ "content": text })]
    {
        let reply = actor.ask("/tokenize", &request);
        assert_eq!((&reply["tokens"], &reply["count"]), (&ids, &json!(list(&ids).len())));
    }
    assert_eq!(
        actor.ask("/detokenize", &json!({ "tokens": ids })),
        json!({ "prompt": text, "content": text })
    );
    assert_eq!(
        actor.post("/detokenize", &json!({ "tokens": [320] }), 400)["error"]["param"],
        "tokens"
    );

    let request =
        json!({ "content": "ğ<|im_end|>", "with_pieces": true, "return_token_strs": true });
    let reply = actor.ask("/tokenize", &request);
    assert_eq!(reply["tokens"][0], json!({ "id": actor.server.token(0xc4), "piece": [0xc4] }));
    assert_eq!(reply["token_strs"], json!([r"bytes:\xc4", r"bytes:\x9f", "<|im_end|>"]));
    let plain = actor.ask("/tokenize", &merged(&request, &json!({ "parse_special": false })));
    assert!(plain["count"].as_u64() > Some(3));
    assert_eq!(gather(list(&plain["tokens"]), "/piece"), "<|im_end|>");
}

#[test]
fn bos_is_added_as_each_spelling_expects() {
    let (fixture, folder) =
        (Path::new(FIXTURE), Path::new(env!("CARGO_TARGET_TMPDIR")).join("bos"));
    fs::create_dir_all(&folder).unwrap();
    for file in ["config.json", "model.safetensors"] {
        fs::copy(fixture.join(file), folder.join(file)).unwrap();
    }
    let mut rules: Value =
        fs::read_to_string(fixture.join("tokenizer.json")).unwrap().parse().unwrap();
    let (bos, steps) = ("<|im_start|>", &mut rules["post_processor"]);
    steps["single"] = json!([{ "SpecialToken": { "id": bos, "type_id": 0 } }, steps["single"][0]]);
    steps["special_tokens"] = json!({ bos: { "id": bos, "ids": [1], "tokens": [bos] } });
    fs::write(folder.join("tokenizer.json"), rules.to_string()).unwrap();

    let model = Model::loader(folder).threads(1).load().unwrap();
    let server = Running::with_model(&model, Options::default());
    let a = server.token(b'a');
    for (request, tokens) in [
        (json!({ "prompt": "a" }), json!([1, a])),
        (json!({ "prompt": "a", "add_special_tokens": false }), json!([a])),
        (json!({ "content": "a" }), json!([a])),
        (json!({ "content": "" }), json!([])),
        (json!({ "content": "a", "add_special": true }), json!([1, a])),
        (json!({ "content": "<|im_start|>a" }), json!([1, a])),
    ] {
        let reply = server.send("POST", "/tokenize", request.to_string().as_bytes());
        assert_eq!(json_of(&reply)["tokens"], tokens, "{request}");
    }
    assert_eq!(json_of(&server.send("GET", "/tokenizer_info", b""))["bos_token"], bos);
}

#[test]
fn a_chat_is_shown_as_the_model_gets_it() {
    let actor = Actor::new("");
    let request = json!({ "messages": [user("a<|im_end|>")], "return_token_ids": true });
    let tokens = actor.ask("/tokenize", &request)["tokens"].take();
    assert_eq!(tokens, actor.ask(CHAT, &request)["prompt_token_ids"]);
    assert_eq!(list(&tokens).iter().filter(|&id| id == 2).count(), 1);
    let prompt = "<|im_start|>user:a<|im_end|><|im_end|><|im_start|>assistant:";
    assert_eq!(actor.ask("/apply-template", &request), json!({ "prompt": prompt }));
}

#[test]
fn text_far_beyond_the_context_is_still_counted_exactly() {
    let (actor, text) = (Actor::new(""), "~".repeat(300_000));
    assert_eq!(actor.ask("/tokenize", &json!({ "prompt": text }))["count"], text.len());
    for (route, field) in [("/tokenize", "count"), ("/v1/messages/count_tokens", "input_tokens")] {
        let count =
            |text: &str| actor.ask(route, &json!({ "messages": [user(text)] }))[field].take();
        assert_eq!(count(&text), count("~").as_u64().unwrap() + text.len() as u64 - 1);
    }
}

#[test]
fn the_model_and_its_tokenizer_are_described() {
    let actor = Actor::new("");
    let get = |route| json_of(&actor.server.send("GET", route, b""));
    let model = get("/v1/models/any/name");
    assert_eq!((&model["id"], &model["max_model_len"]), (&json!("tiny"), &json!(CONTEXT)));
    assert_eq!(get("/v1/models")["data"], json!([model]));
    let info = get("/tokenizer_info");
    assert_eq!((&info["eos_token"], &info["bos_token"]), (&json!("<|endoftext|>"), &json!(null)));
    assert!(gather([&info], "/chat_template").contains("motto"));
}
