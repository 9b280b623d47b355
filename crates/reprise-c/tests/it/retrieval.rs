//! Embedding and reranking from C give the Rust library's results.

use std::process::Command;

use reprise::{EmbedRequest, Engine, EngineOptions, Model, RerankRequest};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn c_gets_the_librarys_vectors_and_scores() {
    let (program, path) =
        (compile("tests/it/retrieval.c"), |name| fixture().join("../retrieval").join(name));
    let ask = |name, task, request: Value| {
        run(Command::new(&program).arg(path(name)).arg(task).arg(request.to_string()))
    };
    let engine =
        |name| Engine::new(&Model::load(path(name)).unwrap(), &EngineOptions::default()).unwrap();

    let expected =
        engine("bert").embed(&EmbedRequest::new(["ferry", "gulls"])).unwrap().wait().unwrap();
    let found: Value =
        serde_json::from_str(&ask("bert", "embed", json!({ "input": ["ferry", "gulls"] })))
            .unwrap();
    assert_eq!(
        serde_json::from_value::<Vec<f32>>(found["values"].clone()).unwrap(),
        expected.vectors.concat()
    );
    assert_eq!((&found["dimensions"], &found["usage"]["prompt_tokens"]), (&json!(32), &json!(6)));
    assert!(
        ask("bert", "embed", json!({ "input": "ferry ".repeat(400) })).starts_with("3 input[0]")
    );

    let best = engine("bert-ranker")
        .rerank(&RerankRequest::new("a", ["b", "c"]))
        .unwrap()
        .wait()
        .unwrap()
        .results[0];
    let found =
        ask("bert-ranker", "rerank", json!({ "query": "a", "documents": ["b", "c"], "top_n": 1 }));
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!(found["results"], json!([{ "index": best.index, "score": best.score }]));
}
