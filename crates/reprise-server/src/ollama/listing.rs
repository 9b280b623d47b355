//! `/api/tags`, `/api/show` and `/api/ps`: which models there are, and what they can do. None of these loads a model.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Failure, time, whole};
use crate::fields::joined;
use crate::incoming::Incoming;
use crate::models::{Description, Named, Offer};
use crate::service::Service;

/// What stands for no end. Go's clients cannot count beyond 292 years.
const LONGEST_STAY: Duration = Duration::from_secs(200 * 365 * 24 * 3600);
/// Continue sends a suffix only to a model whose template has Ollama's name for it.
const INFILL_NOTE: &str = "{# With a suffix, the model fills in between .Prompt and .Suffix. #}\n";

pub async fn tags(State(service): State<Arc<Service>>) -> Result<Response, Failure> {
    let mut models = Vec::new();
    for Named { offer, name, .. } in service.models.list().await?.listed() {
        // One that cannot be described is listed, so that a request for it gets the reason.
        let description = service.models.describe(offer).await.ok();
        let size = description.as_ref().map_or(0, |it| it.info.tensor_bytes.values().sum());
        let capabilities = description.as_deref().map_or(Vec::new(), capabilities);
        let more = json!({ "modified_at": time(offer.date()), "size": size, "capabilities": capabilities });
        models.push(joined(entry(name, offer, description.as_deref()), more));
    }
    Ok(whole(&json!({ "models": models })))
}

pub async fn running(State(service): State<Arc<Service>>) -> Response {
    let mut occupants = service.models.residency.occupants();
    occupants.sort_by_key(|occupant| std::cmp::Reverse(occupant.time_left));
    let mut models = Vec::new();
    for occupant in occupants {
        let (offer, end) =
            (&occupant.offer, Timestamp::now() + occupant.time_left.min(LONGEST_STAY));
        let more = json!({
            "size": occupant.bytes,
            "size_vram": if occupant.is_on_gpu { occupant.bytes } else { 0 },
            "expires_at": time(end),
            "context_length": occupant.context,
        });
        let description = service.models.describe(offer).await.ok();
        models.push(joined(entry(&offer.name, offer, description.as_deref()), more));
    }
    whole(&json!({ "models": models }))
}

pub async fn show(request: Incoming) -> Result<Response, Failure> {
    let Named { offer, name, .. } =
        request.service.models.find(super::name(&request).await?.as_deref()).await?;
    let description = request.service.models.describe(&offer).await?;
    let Description { info, context, defaults, template, infills, .. } = &*description;
    let (family, parameters) = (&info.architecture, parameters(&description));
    let template =
        [if *infills { INFILL_NOTE } else { "" }, template.as_deref().unwrap_or_default()];
    let lines = parameters.lines().map(|line| format!("PARAMETER {line}\n"));
    Ok(whole(&json!({
        "modelfile": format!("FROM {name}\n{}", lines.collect::<String>()),
        "parameters": parameters,
        "template": template.concat(),
        "system": defaults.system.as_deref().unwrap_or_default(),
        "license": description.licence,
        "details": details(&description),
        "model_info": {
            "general.architecture": family,
            "general.basename": name,
            "general.parameter_count": info.parameters,
            format!("{family}.context_length"): context,
            format!("{family}.embedding_length"): info.embedding_size.unwrap_or(info.hidden_size),
            format!("{family}.block_count"): info.layers,
            format!("{family}.attention.head_count"): info.heads,
            format!("{family}.attention.head_count_kv"): info.kv_heads,
            format!("{family}.vocab_size"): info.vocab_size,
        },
        "capabilities": capabilities(&description),
        "modified_at": time(offer.date()),
    })))
}

fn entry(name: &str, offer: &Offer, description: Option<&Description>) -> Value {
    // Clients tell models apart by it, and notice a change.
    let own = || {
        let hash = digest(&SHA256, format!("{name}\n{}", time(offer.date())).as_bytes());
        hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    };
    let digest: String = offer.digest.clone().filter(|_| name == offer.name).unwrap_or_else(own);
    json!({ "name": name, "model": name, "digest": digest, "details": description.map_or(json!({}), details) })
}

fn details(Description { info, .. }: &Description) -> Value {
    let main_type = info.tensor_bytes.iter().max_by_key(|(_, bytes)| **bytes).map(|(name, _)| name);
    let count = info.parameters as f64;
    let (unit, size) =
        [("B", 1e9), ("M", 1e6)].into_iter().find(|(_, size)| count >= *size).unwrap_or(("K", 1e3));
    json!({
        "parent_model": "",
        "format": info.format.to_lowercase(),
        "family": info.architecture,
        "families": [info.architecture],
        "parameter_size": format!("{:.1}{unit}", count / size),
        "quantization_level": main_type,
    })
}

fn capabilities(description: &Description) -> Vec<&'static str> {
    let all = [
        ("completion", matches!(description.task(), "chat" | "complete")),
        ("vision", description.sees()),
        // A model with no form of its own for calls is taught one.
        ("tools", description.task() == "chat"),
        ("thinking", description.reasons),
        ("insert", description.infills),
        ("embedding", description.task() == "embed"),
    ];
    all.into_iter().filter_map(|(name, has_it)| has_it.then_some(name)).collect()
}

/// The defaults, a line each, as in a Modelfile.
fn parameters(Description { context, defaults, info, .. }: &Description) -> String {
    let mut lines = format!("{:<30} {context}", "num_ctx");
    let mut add =
        |name: &str, value: &dyn std::fmt::Display| _ = write!(lines, "\n{name:<30} {value}");
    if let Some(sampling) = defaults.generation.sampling.as_ref().filter(|_| info.generates) {
        add("temperature", &sampling.temperature);
        add("top_k", &sampling.top_k);
        add("top_p", &sampling.top_p);
        add("min_p", &sampling.min_p);
        add("repeat_penalty", &sampling.repetition_penalty);
        sampling.seed.inspect(|seed| add("seed", seed));
    }
    defaults.generation.max_tokens.or(defaults.cap).inspect(|most| add("num_predict", most));
    defaults.generation.stop.iter().for_each(|stop| add("stop", &json!(stop)));
    lines
}
