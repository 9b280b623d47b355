//! Filling in the middle of a text, and llama.cpp's `POST /infill`.

mod cut;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use axum::routing::post;
use reprise::{BuiltInStage, GenerateOptions, Sampling};
use serde::Deserialize;

use self::cut::Cut;
use self::reply::InfillWording;
use crate::chat::{Delivery, RunningChat};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::generation;
use crate::incoming::{Incoming, Purpose};
use crate::openai::Failure;
use crate::served::Served;
use crate::service::Service;

/// Another file of the project.
#[derive(Deserialize)]
struct Extra {
    text: String,
    filename: Option<String>,
}

pub fn routes() -> Router<Arc<Service>> {
    Router::new().route("/infill", post(answer))
}

/// The prompt that asks for what lies between `prefix` and `suffix`. `field` is the one that asked for it.
pub fn encode(
    served: &Served,
    field: &'static str,
    prefix: &str,
    suffix: &str,
    extra: &[(&str, &str)],
) -> Result<Vec<u32>> {
    if !served.tokenizer().has_infill() {
        let remedy = "this model has no tokens for infill, so use a code model that has";
        return Err(Error::Unsupported { field, remedy });
    }
    Ok(served.tokenizer().encode_infill(prefix, suffix, extra).map_err(reprise::Error::encoding)?)
}

async fn answer(request: Incoming) -> Result<Response, Failure> {
    Ok(request.prepare(Purpose::Prompt, start).await?.respond().await?)
}

fn start(served: &Served, fields: &mut Fields<'_>) -> Result<Delivery<InfillWording>> {
    // These choose a slot, or are no longer read by llama.cpp itself.
    fields.skip(&["id_slot", "t_max_prompt_ms"]);
    fields.refuse(&[("n", "1"), ("n_cmpl", "1")])?;
    let mut prefix: String = fields.require("input_prefix")?;
    // Editors send the current line apart from those above it.
    prefix.push_str(&fields.take::<String>("prompt")?.unwrap_or_default());
    let suffix: String = fields.require("input_suffix")?;
    let extra: Vec<Extra> = fields.take("input_extra")?.unwrap_or_default();
    let extra = extra.iter().map(|file| (file.filename.as_deref().unwrap_or("tmp"), &*file.text));
    let prompt = encode(served, "input_suffix", &prefix, &suffix, &Vec::from_iter(extra))?;

    let time = fields.take::<i64>("t_max_predict_ms")?.filter(|&time| time > 0);
    let time = time.map(|time| Duration::from_millis(time.cast_unsigned()));
    let indent = fields.take("n_indent")?.unwrap_or(0);
    let wording = InfillWording::new(
        Cut::new(indent, time),
        fields.take("response_fields")?.unwrap_or_default(),
    );
    let is_streamed = fields.take("stream")?.unwrap_or(false);
    let stages: Option<Vec<String>> = fields.take("samplers")?;
    let mut options = generation::read(served, fields, None)?;
    if options.return_receipt && (indent > 0 || time.is_some()) {
        let remedy = "no receipt covers an answer that n_indent or t_max_predict_ms cuts, so leave those out";
        return Err(Error::Unsupported { field: "return_receipt", remedy });
    }
    options.stop_tokens.extend(served.tokenizer().infill_end_tokens());
    if let Some(stages) = stages {
        keep_stages(served, &mut options, &stages)?;
    }
    Ok(Delivery::new(RunningChat::of_prompt(served, prompt, options)?, wording, is_streamed))
}

/// Leaves only the named stages of sampling on.
fn keep_stages(served: &Served, options: &mut GenerateOptions, stages: &[String]) -> Result<()> {
    const KNOWN: [&str; 3] = ["top_k", "top_p", "infill"];
    let mut rest = KNOWN.iter();
    if !stages.iter().all(|stage| rest.any(|known| known == stage)) {
        let remedy = "list only top_k, top_p and infill, in that order";
        return Err(Error::Unsupported { field: "samplers", remedy });
    }
    let (has, given) =
        (|name: &str| stages.iter().any(|stage| stage == name), options.sampling.take());
    let (given, mut sampling) = (given.unwrap_or_default(), Sampling::default());
    (sampling.seed, sampling.logit_bias, sampling.temperature) =
        (given.seed, given.logit_bias, 1.0);
    let top_k = if has("top_k") { given.top_k } else { 0 };
    let top_p = if has("top_p") { given.top_p } else { 1.0 };
    if has("infill") {
        let model = served.engine().model();
        let ends = [model.tokenizer().end_tokens(), &options.stop_tokens].concat();
        sampling.stages.push(BuiltInStage::Infill { ends, top_k, top_p }.build(model, 0)?);
    } else {
        (sampling.top_k, sampling.top_p) = (top_k, top_p);
    }
    options.sampling = Some(sampling);
    Ok(())
}
