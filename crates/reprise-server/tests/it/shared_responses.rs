//! Responses that several servers store in one folder.

use std::fs;
use std::path::{Path, PathBuf};

use reprise::Model;
use reprise_server::{Options, SharedResponses};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{FIXTURE, Running, json_of, merged};

const ROUTE: &str = "/v1/responses";

fn options(folder: &Path, budget: u64) -> Options {
    Options {
        shared_responses: Some(SharedResponses::open(folder, budget).unwrap()),
        ..Options::default()
    }
}

fn seeing(options: Options) -> Running {
    Running::with_model(
        &Model::loader(format!("{FIXTURE}/../vision/qwen3_vl")).threads(1).load().unwrap(),
        options,
    )
}

fn files(folder: &TempDir) -> Vec<PathBuf> {
    fs::read_dir(folder.path().join("responses"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect()
}

fn ask(server: &Running, more: Value) -> Value {
    server.call(
        ROUTE,
        &merged(&json!({ "max_output_tokens": 6, "seed": 1, "return_token_ids": true }), &more),
    )
}

fn status(server: &Running, method: &str, id: &str) -> u16 {
    server.send(method, &format!("{ROUTE}/{id}"), b"").status().as_u16()
}

/// A turn of every kind.
fn history() -> Value {
    use base64::Engine;
    let picture = base64::prelude::BASE64_STANDARD
        .encode(fs::read(format!("{FIXTURE}/../vision/tall.png")).unwrap());
    json!([
        { "role": "user", "content": [
            { "type": "input_image", "image_url": picture, "detail": "low" },
            { "type": "input_file", "file_id": "1" },
            { "type": "input_text", "text": "What is it?" },
        ] },
        { "type": "reasoning", "summary": [{ "type": "summary_text", "text": "Hm." }] },
        { "type": "function_call", "call_id": "c1", "name": "look", "arguments": "{\"a\": 1}" },
        { "type": "function_call_output", "call_id": "c1", "output": "A tower." },
    ])
}

#[test]
fn another_server_goes_on_from_a_response_as_its_maker_would_and_can_delete_it() {
    let folder = TempDir::new().unwrap();
    let [maker, other] = [(); 2].map(|()| seeing(options(folder.path(), 1 << 20)));
    let first = ask(&maker, json!({ "input": history() }));
    let (id, next) = (
        first["id"].as_str().unwrap(),
        json!({ "previous_response_id": first["id"], "input": "Go on." }),
    );
    assert_eq!(json_of(&other.send("GET", &format!("{ROUTE}/{id}"), b"")), first);
    let [expected, found] = [&maker, &other].map(|server| ask(server, next.clone()));
    assert_eq!(
        [&found["prompt_token_ids"], &found["token_ids"]],
        [&expected["prompt_token_ids"], &expected["token_ids"]]
    );
    ask(
        &other,
        json!({ "input": [{ "id": first["output"][0]["id"] }, { "role": "user", "content": "Why?" }] }),
    );

    let streamed = maker.send(
        "POST",
        ROUTE,
        json!({ "input": "a", "stream": true, "max_tokens": 2, "seed": 1 }).to_string().as_bytes(),
    );
    let streamed_id = &streamed.body()[streamed.body().find("resp_").unwrap()..][..37];
    assert_eq!(status(&other, "GET", streamed_id), 200);
    assert!(streamed.body().contains("response.incomplete"), "{}", streamed.body());

    assert_eq!(
        [status(&other, "DELETE", id), status(&other, "GET", id), status(&maker, "GET", id)],
        [200, 404, 404]
    );
    let unstored = ask(&maker, json!({ "input": "a", "store": false }));
    assert_eq!(status(&other, "GET", unstored["id"].as_str().unwrap()), 404);
}

#[test]
fn a_response_of_version_1_is_read_whole() {
    let (folder, fixture) =
        (TempDir::new().unwrap(), format!("{FIXTURE}/../version-1.response.json"));
    let maker = seeing(options(folder.path(), 1 << 20));
    let id = ask(&maker, json!({ "input": history() }))["id"].take();
    if !Path::new(&fixture).exists() {
        fs::copy(&files(&folder)[0], &fixture).unwrap();
    }
    let stored: Value = fs::read_to_string(&fixture).unwrap().parse().unwrap();
    fs::copy(&fixture, &files(&folder)[0]).unwrap();
    let other = seeing(options(folder.path(), 1 << 20));
    assert_eq!(
        json_of(&other.send("GET", &format!("{ROUTE}/{}", id.as_str().unwrap()), b"")),
        stored["response"]
    );
    let question = json!({ "role": "user", "content": "Go on." });
    let mut whole = history();
    whole
        .as_array_mut()
        .unwrap()
        .extend([stored["response"]["output"][0].clone(), question.clone()]);
    let [by_id, sent] =
        [json!({ "previous_response_id": id, "input": [question] }), json!({ "input": whole })];
    assert_eq!(ask(&other, by_id)["prompt_token_ids"], ask(&other, sent)["prompt_token_ids"]);
}

#[test]
fn keys_stay_apart_and_an_id_is_never_a_path() {
    let folder = TempDir::new().unwrap();
    let keyed = || {
        Running::with_options(Options {
            api_keys: vec!["a".into(), "b".into()],
            ..options(&folder.path().join("store"), 1 << 20)
        })
    };
    let (maker, other) = (keyed(), keyed());
    let send = |server: &Running, key, body: Value| {
        let body = merged(&json!({ "input": "a", "max_tokens": 1 }), &body).to_string();
        server.send_with("POST", ROUTE, &[("x-api-key", key)], body.as_bytes())
    };
    let id = json_of(&send(&maker, "a", json!({})))["id"].take();
    let file = fs::read_dir(folder.path().join("store/responses"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    fs::copy(&file, folder.path().join("outside.json")).unwrap();
    let stem = file.file_stem().unwrap().to_str().unwrap();
    for (key, id, status) in [
        ("a", id.clone(), 200),
        ("b", id, 404),
        ("b", json!(stem), 404),
        ("a", json!("../../outside"), 404),
        ("a", json!("\0"), 404),
    ] {
        assert_eq!(
            send(&other, key, json!({ "previous_response_id": id })).status(),
            status,
            "{id}"
        );
    }
}

#[test]
fn the_budget_holds_and_a_broken_store_costs_only_the_sharing() {
    let folder = TempDir::new().unwrap();
    let servers = [(); 2].map(|()| Running::with_options(options(folder.path(), 5 * 4096)));
    let deleted = ask(&servers[0], json!({ "input": "a" }))["id"].take();
    assert_eq!(status(&servers[1], "DELETE", deleted.as_str().unwrap()), 200);
    let ids = Vec::from_iter(
        (0..12).map(|turn| ask(&servers[turn % 2], json!({ "input": "a" }))["id"].take()),
    );
    assert!((0..10_000).any(|_| files(&folder).len() == 5 + 1 || {
        std::thread::sleep(std::time::Duration::from_millis(1));
        false
    }));
    let known =
        |server: usize, turn: usize| status(&servers[server], "GET", ids[turn].as_str().unwrap());
    assert_eq!([known(1, 0), known(0, 0), known(0, 11)], [404, 200, 200]);
    assert_eq!(status(&servers[0], "GET", deleted.as_str().unwrap()), 404);

    fs::remove_dir_all(folder.path().join("responses")).unwrap();
    fs::write(folder.path().join("responses"), "no folder").unwrap();
    let next = ask(&servers[0], json!({ "previous_response_id": ids[10], "input": "b" }));
    assert_eq!([status(&servers[0], "GET", next["id"].as_str().unwrap()), known(0, 9)], [200, 503]);
}
