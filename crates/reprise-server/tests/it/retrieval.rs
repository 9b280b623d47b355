//! `/v1/embeddings` and the routes for reranking. The SDKs' own calls are in tests/python.

use reprise::{EmbedRequest, Model, RerankRequest};
use reprise_server::Options;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{FIXTURE, Running, json_of, list, merged};

const EMBEDDINGS: &str = "/v1/embeddings";

fn serving(name: &str, options: Options) -> Running {
    let model = Model::loader(format!("{FIXTURE}/../retrieval/{name}")).threads(1).load().unwrap();
    Running::with_model(&model, options)
}

fn ask(server: &Running, route: &str, body: &Value) -> Value {
    let response = server.send("POST", route, body.to_string().as_bytes());
    assert_eq!(response.status(), 200, "{body}: {}", response.body());
    json_of(&response)
}

#[track_caller]
fn assert_refused(server: &Running, route: &str, body: &Value, words: &[&str]) {
    let response = server.send("POST", route, body.to_string().as_bytes());
    let message = json_of(&response)["error"]["message"].to_string();
    assert_eq!(response.status(), 400, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message} lacks one of {words:?}");
}

#[test]
fn every_form_of_input_gives_the_librarys_bits() {
    let server = serving("bert", Options::default());
    let expected = server.engine.embed(&EmbedRequest::new(["the ferry"])).unwrap().wait().unwrap();
    let ids = server.engine.model().tokenizer().encode("the ferry").unwrap();
    for input in [json!("the ferry"), json!(vec!["the ferry"; 40]), json!(ids), json!([ids, ids])] {
        let reply = ask(&server, EMBEDDINGS, &json!({ "input": input, "model": "any" }));
        for (index, item) in list(&reply["data"]).iter().enumerate() {
            assert_eq!(item["index"], index);
            assert_eq!(Vec::<f32>::deserialize(&item["embedding"]).unwrap(), expected.vectors[0]);
        }
        assert_eq!(reply["usage"]["total_tokens"], ids.len() * list(&reply["data"]).len());
        assert_eq!((&reply["model"], &reply["truncated"]), (&json!("tiny"), &json!([])));
    }
}

#[test]
fn a_long_input_is_a_400_unless_truncation_is_asked_for() {
    let (server, body) =
        (serving("bert", Options::default()), json!({ "input": ["a", "ferry ".repeat(400)] }));
    assert_refused(&server, EMBEDDINGS, &body, &["input[1]", "402", "320", "truncate"]);
    for asked in [
        json!({"truncate": true}),
        json!({"truncation": true}),
        json!({"truncate_prompt_tokens": -1}),
    ] {
        let reply = ask(&server, EMBEDDINGS, &merged(&body, &asked));
        assert_eq!(
            (&reply["truncated"], &reply["usage"]["prompt_tokens"]),
            (&json!([1]), &json!(323))
        );
    }
}

#[test]
fn keys_do_not_share_vectors() {
    let server =
        serving("bert", Options { api_keys: vec!["a".into(), "b".into()], ..Options::default() });
    let cached = ["a", "b", "a"].map(|key| {
        let response =
            server.send_with("POST", EMBEDDINGS, &[("x-api-key", key)], br#"{"input": "ferry"}"#);
        json_of(&response)["usage"]["prompt_tokens_details"]["cached_tokens"].clone()
    });
    assert_eq!(cached, [0, 0, 3]);
}

#[test]
fn documents_are_ranked_in_each_clients_form() {
    let (server, documents) =
        (serving("bert-ranker", Options::default()), ["dawn", "the ferry", "gulls"]);
    let expected = server
        .engine
        .rerank(&RerankRequest::new("ferry", documents))
        .unwrap()
        .wait()
        .unwrap()
        .results;
    let objects = |name: &str| documents.map(|text| json!({ name: text, "id": 1 }));
    for (route, fields, has_documents) in [
        ("/rerank", json!({ "documents": documents }), true),
        ("/v1/rerank", json!({ "documents": objects("text"), "return_documents": false }), false),
        ("/v1/rerank", json!({ "documents": objects("body"), "rank_fields": ["body"] }), true),
        ("/v2/rerank", json!({ "documents": documents }), false),
    ] {
        let reply = ask(&server, route, &merged(&json!({ "query": "ferry", "top_n": 2 }), &fields));
        assert_eq!(list(&reply["results"]).len(), 2);
        for (found, expected) in list(&reply["results"]).iter().zip(&expected) {
            assert_eq!(
                (&found["index"], &found["relevance_score"]),
                (&json!(expected.index), &json!(expected.score))
            );
            assert_eq!(
                found["document"]["text"].as_str(),
                has_documents.then_some(documents[expected.index])
            );
        }
    }
}

#[test]
fn wrong_requests_name_their_fault() {
    let (embedder, reranker) =
        (serving("bert", Options::default()), serving("bert-ranker", Options::default()));
    for (body, words) in [
        (json!({}), "input is required"),
        (json!({ "input": [] }), "input is empty"),
        (json!({ "input": ["a", ""] }), "input[1] is empty"),
        (json!({ "input": ["a", 1] }), "a list of token ids"),
        (json!({ "input": [[99_999]] }), "check_embedding_ctx_length"),
        (json!({ "input": vec!["a"; 2049] }), "limit of 2048"),
        (json!({ "input": "a", "encoding_format": "int8" }), "base64"),
        (json!({ "input": "a", "dimensions": 33 }), "dimensions"),
        (json!({ "input": "a", "truncate_prompt_tokens": 5 }), "-1"),
    ] {
        assert_refused(&embedder, EMBEDDINGS, &body, &[words]);
    }
    for (fields, words) in [
        (json!({ "query": null }), "query is required"),
        (json!({ "documents": [] }), "documents is empty"),
        (json!({ "documents": ["a", { "image": "b" }] }), "documents[1] must be a string"),
        (json!({ "documents": [{ "text": "a", "image": "b" }] }), "documents[0] has an `image`"),
        (json!({ "query": "a".repeat(1 << 20), "documents": vec!["a"; 17] }), "several requests"),
        (json!({ "max_chunks_per_doc": 10 }), "max_chunks_per_doc"),
        (json!({ "truncation_side": "left" }), "truncation_side"),
        (json!({ "rank_fields": [] }), "rank_fields"),
    ] {
        let body = merged(&json!({ "query": "a", "documents": ["b"] }), &fields);
        assert_refused(&reranker, "/v1/rerank", &body, &[words]);
    }
    let chat = json!({ "messages": [{ "role": "user", "content": "Hi" }], "max_tokens": 1 });
    for route in ["/v1/chat/completions", "/v1/messages"] {
        assert_refused(&embedder, route, &chat, &["gives embeddings", "chat model"]);
    }
    assert_refused(&embedder, "/v1/responses", &json!({ "input": "Hi" }), &["chat model"]);
    assert_refused(&embedder, "/v1/completions", &json!({ "prompt": "Hi" }), &["chat model"]);
    assert_refused(
        &Running::new(),
        EMBEDDINGS,
        &json!({ "input": "a" }),
        &["generates text", "an embedder"],
    );
}
