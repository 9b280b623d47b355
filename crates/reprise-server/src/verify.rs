//! `POST /verify`: checks a receipt. One that does not hold is a verdict, and no error.

use axum::http::StatusCode;
use axum::response::Response;
use reprise::Receipt;
use reprise_surface::receipt::verdict_json;

use crate::body;
use crate::error::Error;
use crate::incoming::{Incoming, Purpose};
use crate::openai::Failure;

pub async fn answer(request: Incoming) -> Result<Response, Failure> {
    let verdict = request.prepare(Purpose::Prompt, |served, fields| {
        let receipt = fields
            .take_with("receipt", "an object", |json| Some(Receipt::from_json(json.0.get())))?;
        served.verify(&receipt.ok_or_else(|| Error::invalid("receipt", "is required"))??)
    });
    Ok(body::json(StatusCode::OK, verdict_json(&verdict.await?.await?).to_string()))
}
