//! The tokenizer's routes, in vLLM's spelling and in llama.cpp's.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use reprise::Tokenizer;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::incoming::{Incoming, Purpose};
use crate::openai::{Failure, responses};
use crate::served::Served;
use crate::service::Service;
use crate::{any_chat, body};

/// Tokens that are spelt out in one reply.
const MAX_SPELT: usize = 1 << 18;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/tokenize", answer_with(tokenize))
        .route("/detokenize", answer_with(detokenize))
        .route("/apply-template", answer_with(apply_template))
        .route("/tokenizer_info", get(info))
}

fn answer_with(
    reply: fn(&Served, &mut Fields<'_>) -> Result<String>,
) -> MethodRouter<Arc<Service>> {
    post(async move |request: Incoming| {
        responses::recall(&request).await?;
        Ok::<_, Failure>(body::json(StatusCode::OK, request.prepare(Purpose::Count, reply).await?))
    })
}

fn tokenize(served: &Served, fields: &mut Fields<'_>) -> Result<String> {
    #[derive(Serialize)]
    struct Tokenized<T> {
        tokens: Vec<T>,
        count: usize,
        max_model_len: usize,
        token_strs: Option<Vec<String>>,
    }
    let tokenizer = served.tokenizer();
    let tokens = match any_chat::is_given(fields) {
        true => served.encode_chat(&mut any_chat::read(served, fields)?)?,
        false => encode_text(tokenizer, fields)?,
    };
    let (count, max_model_len) = (tokens.len(), served.engine().limit());
    let mut wants = |field| match fields.take(field)? {
        Some(true) => check_spelt(field, count).map(|()| true),
        _ => Ok(false),
    };
    let token_strs = wants("return_token_strs")?.then(|| {
        let names = served.token_names();
        tokens.iter().map(|&id| names.name(id)).collect()
    });
    if !wants("with_pieces")? {
        return Ok(body::json_text(&Tokenized { tokens, count, max_model_len, token_strs }));
    }
    let piece = |id| {
        let bytes = tokenizer.token_bytes(id);
        json!({ "id": id, "piece": str::from_utf8(bytes).map_or_else(|_| json!(bytes), Value::from) })
    };
    let tokens = tokens.into_iter().map(piece).collect();
    Ok(body::json_text(&Tokenized { tokens, count, max_model_len, token_strs }))
}

fn encode_text(tokenizer: &Tokenizer, fields: &mut Fields<'_>) -> Result<Vec<u32>> {
    // vLLM adds BOS unless it is told not to, and llama.cpp only if it is told to.
    let (text, adds_by_default) = match fields.take::<String>("content")? {
        Some(text) => (text, false),
        None => (fields.require("prompt")?, true),
    };
    let adds = fields.take_any(&["add_special_tokens", "add_special"])?.unwrap_or(adds_by_default);
    let added = tokenizer.encode("")?;
    if fields.take("parse_special")? == Some(false) {
        if adds && !added.is_empty() {
            let remedy = "leave it out, or add no special tokens";
            return Err(Error::Unsupported { field: "parse_special", remedy });
        }
        return Ok(tokenizer.encode_plain(&text)?);
    }
    let mut tokens = tokenizer.encode(&text)?;
    // A fragment would lack SentencePiece's leading space too, so take off what was added.
    if !adds {
        let is_added = |id: &u32| added.contains(id);
        let spelling = |id: &u32| tokenizer.token_bytes(*id);
        tokens.pop_if(|id| is_added(id) && !text.as_bytes().ends_with(spelling(id)));
        if tokens
            .first()
            .is_some_and(|id| is_added(id) && !text.as_bytes().starts_with(spelling(id)))
        {
            tokens.remove(0);
        }
    }
    Ok(tokens)
}

fn detokenize(served: &Served, fields: &mut Fields<'_>) -> Result<String> {
    let (tokenizer, tokens) = (served.tokenizer(), fields.require::<Vec<u32>>("tokens")?);
    check_spelt("tokens", tokens.len())?;
    let size = tokenizer.vocab_size();
    if let Some(id) = tokens.iter().find(|&&id| id as usize >= size) {
        return Err(Error::invalid("tokens", format!("has {id}, but ids must be below {size}")));
    }
    let text = tokenizer.decode(&tokens);
    Ok(json!({ "prompt": text, "content": text }).to_string())
}

fn check_spelt(field: &'static str, count: usize) -> Result<()> {
    let problem = || format!("would spell out {count} tokens, over the limit of {MAX_SPELT}");
    if count > MAX_SPELT { Err(Error::invalid(field, problem())) } else { Ok(()) }
}

fn apply_template(served: &Served, fields: &mut Fields<'_>) -> Result<String> {
    let prompt = served.render_chat(&mut any_chat::read(served, fields)?)?;
    Ok(json!({ "prompt": prompt }).to_string())
}

async fn info(State(service): State<Arc<Service>>, uri: Uri) -> Result<Response, Failure> {
    let named = service.models.find_in_query(&uri).await?;
    let lease = service.models.residency.lease(&named.offer).await?;
    let tokenizer = lease.engine.model().tokenizer();
    let tokens = tokenizer.encode("a").map_err(Error::from)?;
    let bos = tokens.first().filter(|&&id| tokenizer.is_special(id));
    let spell = |&id: &u32| tokenizer.decode(&[id]);
    let info = json!({
        "bos_token": bos.map(spell),
        "eos_token": tokenizer.end_tokens().first().map(spell),
        "chat_template": tokenizer.chat_template(false),
        "vocab_size": tokenizer.vocab_size(),
        "model_max_length": lease.engine.limit(),
    });
    Ok(body::json(StatusCode::OK, info.to_string()))
}
