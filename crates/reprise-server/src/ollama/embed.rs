//! `POST /api/embed`, and the older `/api/embeddings`.

use std::sync::Arc;

use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use reprise::{EmbedRequest, Embeddings};
use serde::Serialize;

use super::reply::nanoseconds;
use super::{Failure, request};
use crate::body;
use crate::chat::Content;
use crate::error::Result;
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::retrieval::{self, Size, Started};
use crate::served::Served;

#[derive(Serialize)]
struct Many {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u64,
    load_duration: u64,
    prompt_eval_count: usize,
    /// The inputs that were cut.
    truncated: Vec<usize>,
}

#[derive(Serialize)]
struct One {
    embedding: Vec<f32>,
}

pub async fn many(request: Incoming) -> Result<Response, Failure> {
    let answer = retrieval::answer(request, |served, fields| {
        let model = request::text(fields, "model")?.unwrap_or_else(|| served.name.clone());
        let mut texts =
            fields.take::<Content<String>>("input")?.map_or(Vec::new(), |input| input.0);
        if texts == [""] {
            texts.clear();
        }
        let (inputs, record) = (texts.len(), Arc::clone(&served.record));
        let write = move |embeddings: Option<Embeddings>| {
            let usage = embeddings.as_ref().map(|it| (it.usage.tokens, it.usage.truncated.clone()));
            let (prompt_eval_count, truncated) = usage.unwrap_or_default();
            let mut embeddings = embeddings.map_or(Vec::new(), |it| it.vectors);
            embeddings.iter_mut().for_each(|vector| normalise(vector));
            let [total_duration, load_duration] =
                [record.age(), record.load_time()].map(nanoseconds);
            body::json_text(&Many {
                model,
                embeddings,
                total_duration,
                load_duration,
                prompt_eval_count,
                truncated,
            })
        };
        let truncates = fields.take("truncate")?.unwrap_or(true);
        Ok(Started { result: start(served, fields, texts, truncates)?, inputs, write })
    });
    Ok(answer.await?)
}

pub async fn one(request: Incoming) -> Result<Response, Failure> {
    let answer = retrieval::answer(request, |served, fields| {
        let texts = Vec::from_iter(request::text(fields, "prompt")?);
        let write = |embeddings: Option<Embeddings>| {
            let embedding = embeddings.and_then(|mut it| it.vectors.pop()).unwrap_or_default();
            body::json_text(&One { embedding })
        };
        Ok(Started { result: start(served, fields, texts, false)?, inputs: 1, write })
    });
    Ok(answer.await?)
}

/// Without texts, a request only loads its model.
fn start(
    served: &Served,
    fields: &mut Fields<'_>,
    texts: Vec<String>,
    truncates: bool,
) -> Result<BoxFuture<'static, Result<Option<Embeddings>>>> {
    request::keep_alive(fields)?.inspect(|&time| served.keep_alive(time));
    let dimensions = fields.take::<usize>("dimensions")?.filter(|&dimensions| dimensions > 0);
    let context = fields.take_object("options", |options| {
        options.drop_zero_fractions();
        let context = request::context(served, options);
        // The others are for sampling.
        options.skip_all();
        context
    })?;
    if texts.is_empty() {
        return Ok(future::ok(None).boxed());
    }
    let bytes = texts.iter().map(String::len).sum();
    let places = Size { field: "input", inputs: texts.len(), bytes }.places()?;
    let mut request = EmbedRequest::new(texts);
    (request.truncate, request.dimensions, request.scope) =
        (truncates, dimensions, served.caching.scope);
    request.limit = context;
    let result = served.queue(places, |engine| engine.embed(&request), |it| &it.usage)?;
    Ok(result.map(|result| result.map(Some)).boxed())
}

/// This route promises unit length, whatever the model's own files say. A vector that has it stays as it is.
fn normalise(vector: &mut [f32]) {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 && (length - 1.0).abs() > 1e-6 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}
