//! Reranking, as Cohere's and Jina's clients ask for it. One reply has the fields of both.

use std::sync::Arc;

use axum::Router;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use reprise::{Ranked, Ranking};
use reprise_surface::options::{Group, RerankOptions};
use reprise_surface::picture::holds_data;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::fields::{Fields, Untyped};
use crate::incoming::Incoming;
use crate::openai::Failure;
use crate::report;
use crate::retrieval::{self, Size, Started};
use crate::service::Service;

/// Fields that would change the reply, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("max_chunks_per_doc", "1"),
    ("relevant_spans", "null"),
    ("return_embeddings", "false"),
    ("max_tokens_per_query", "0"),
];

pub fn routes() -> Router<Arc<Service>> {
    // Jina returns the documents unless it is told not to, and the second version of Cohere's API never does.
    Router::new()
        .route("/rerank", route(true))
        .route("/v1/rerank", route(true))
        .route("/v2/rerank", route(false))
}

fn route(returns_documents: bool) -> MethodRouter<Arc<Service>> {
    post(move |request| rerank(request, returns_documents))
}

async fn rerank(request: Incoming, returns_documents: bool) -> Result<Response, Failure> {
    let answer = retrieval::answer(request, move |served, fields| {
        fields.skip(&["user", "priority"]);
        fields.refuse(UNSUPPORTED)?;
        let returns_documents = fields.take("return_documents")?.unwrap_or(returns_documents);
        let (query, documents) = (fields.require("query")?, documents(fields)?);
        let mut request = RerankOptions::read(fields)?.request(query, documents);
        request.truncate |= retrieval::asks_for_truncation(served, fields)?;
        request.scope = served.caching.scope;

        let repeated = request.query.len() + request.instruction.as_ref().map_or(0, String::len);
        let inputs = request.documents.len();
        let bytes = request.documents.iter().map(|document| repeated + document.len()).sum();
        let places = Size { field: "documents", inputs, bytes }.places()?;
        let result = served.queue(places, |engine| engine.rerank(&request), |it| &it.usage)?;
        let (model, documents) =
            (served.name.clone(), returns_documents.then_some(request.documents));
        Ok(Started {
            result,
            inputs,
            write: move |ranking| reply(&ranking, documents.as_deref(), &model),
        })
    });
    Ok(answer.await?)
}

/// Each is a string, or an object of which `rank_fields` names the texts to read.
fn documents(fields: &mut Fields<'_>) -> Result<Vec<String>> {
    let names = fields.take::<Vec<String>>("rank_fields")?;
    let (is_chosen, names) = (names.is_some(), names.unwrap_or_else(|| vec!["text".into()]));
    let text = |document: Untyped<'_>| {
        document.to().or_else(|| {
            let object: Map<String, Value> = document.to()?;
            let field = |name: &String| object.get(name)?.as_str();
            match &names[..] {
                [name] => field(name).map(String::from),
                _ => {
                    let lines = names.iter().map(|name| Some(format!("{name}: {}", field(name)?)));
                    Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
                }
            }
        })
    };
    if !(1..=16).contains(&names.len()) {
        return Err(Error::invalid("rank_fields", "must have from 1 to 16 names"));
    }
    let documents: Vec<Box<RawValue>> = fields.require("documents")?;
    Size { field: "documents", inputs: documents.len(), bytes: 0 }.places()?;
    let problem =
        format!("must be a string, or an object with a string in {}", names.join(" and "));
    let read = |(index, document): (usize, &RawValue)| {
        let refuse = |problem: &str| Error::invalid_item("documents", index, problem);
        let text = text(Untyped(document)).ok_or_else(|| refuse(&problem))?;
        // Jina's service would rank by the picture too.
        let has_picture = |object: Map<String, Value>| object.get("image").is_some_and(holds_data);
        if !is_chosen && Untyped(document).to().is_some_and(has_picture) {
            return Err(refuse(
                "has an `image`, but only text is ranked; remove it, or name the texts in rank_fields",
            ));
        }
        Ok(text)
    };
    documents.iter().map(|it| &**it).enumerate().map(read).collect()
}

fn reply(
    Ranking { results, usage, .. }: &Ranking,
    documents: Option<&[String]>,
    model: &str,
) -> String {
    let result = |&Ranked { index, score, .. }: &Ranked| {
        let mut result = json!({ "index": index, "relevance_score": score });
        if let Some(documents) = documents {
            result["document"] = json!({ "text": documents[index] });
        }
        result
    };
    let warnings = usage.truncated.iter().map(|index| format!("documents[{index}] was truncated"));
    let reply = json!({
        "id": report::new_id("rerank_"),
        "object": "list",
        "model": model,
        "results": Vec::from_iter(results.iter().map(result)),
        "truncated": usage.truncated,
        "usage": retrieval::usage(usage),
        "meta": {
            "tokens": { "input_tokens": usage.tokens },
            "cached_tokens": usage.cached,
            "warnings": Vec::from_iter(warnings),
        },
    });
    reply.to_string()
}
