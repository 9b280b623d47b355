//! `reprise info`: facts about a model, or the devices that it could run on.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::{HumanBytes, HumanCount};
use reprise::{Device, Loader, Model};
use serde_json::{Value, json};

use crate::flags::{ModelFlags, parse};
use crate::output;

#[derive(clap::Args)]
#[command(mut_arg("model", |model| model.required(false)))]
pub struct Info {
    #[command(flatten)]
    model: Option<ModelFlags>,
    /// The GGUF file with the model's vision encoder [default: its own, or the mmproj file beside it]
    #[arg(long, value_name = "FILE", value_parser = parse::existing_file(), requires = "model")]
    #[arg(help_heading = None)]
    mmproj: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn execute(self) -> Result<()> {
        let Some(model) = self.model else { return Ok(list_devices(self.json)?) };
        let model = self.mmproj.iter().fold(model.loader(), Loader::mmproj).load()?;
        match self.json {
            true => Ok(output::print_json(&report(&model))?),
            false => Ok(output::print(&table(&model))?),
        }
    }
}

fn list_devices(as_json: bool) -> std::io::Result<()> {
    let cpu = (Device::Cpu, format!("this machine's CPU ({})", std::env::consts::ARCH));
    let devices = [cpu].into_iter().chain(Device::gpus()).map(|(id, name)| (id.to_string(), name));
    if as_json {
        let devices: Vec<_> =
            devices.map(|(id, name)| json!({ "device": id, "name": name })).collect();
        return output::print_json(&json!({ "devices": devices }));
    }
    output::print(&devices.map(|(id, name)| format!("{id:<8}{name}\n")).collect::<String>())
}

fn report(model: &Model) -> Value {
    let (info, tokenizer) = (model.info(), model.tokenizer());
    let mut report = json!({
        "path": info.path.to_string_lossy(),
        "format": info.format,
        "architecture": info.architecture,
        "generates": info.generates,
        "embedding_size": info.embedding_size,
        "reranks": info.reranks,
        "vision_encoder": info.vision_encoder.as_deref().map(Path::to_string_lossy),
        "parameters": info.parameters,
        "tensor_bytes": info.tensor_bytes,
        "resident_bytes": info.resident_bytes,
        "expert_cache_bytes": info.expert_cache_bytes,
        "draft_head": info.draft_head.as_deref().map(Path::to_string_lossy),
        "decode_bytes": info.decode_bytes,
        "cache_bytes_per_token": info.cache_bytes_per_token,
        "snapshot_bytes": info.snapshot_bytes,
        "layers": info.layers,
        "hidden_size": info.hidden_size,
        "heads": info.heads,
        "kv_heads": info.kv_heads,
        "vocab_size": info.vocab_size,
        "max_context": info.max_context,
        "chat_template": tokenizer.has_chat_template(),
        "end_tokens": tokenizer.end_tokens(),
        "sampling": sampling(model).into_iter().collect::<Value>(),
        "device": info.device,
    });
    if let Some(modelfile) = tokenizer.modelfile() {
        report["ollama"] = json!({
            "weights": modelfile.weights,
            "system": modelfile.system,
            "messages": modelfile.messages,
            "parameters": modelfile.parameters,
            "unused": modelfile.unused,
        });
    }
    report
}

/// The settings that a model's files can give.
fn sampling(model: &Model) -> [(&'static str, Value); 6] {
    let sampling = model.sampling();
    // Widened through its digits, 0.8 stays 0.8.
    let short = |x: f32| json!(x.to_string().parse::<f64>().ok());
    [
        ("temperature", short(sampling.temperature)),
        ("top_k", json!(sampling.top_k)),
        ("top_p", short(sampling.top_p)),
        ("min_p", short(sampling.min_p)),
        ("typical_p", short(sampling.typical_p)),
        ("repetition_penalty", short(sampling.repetition_penalty)),
    ]
}

fn table(model: &Model) -> String {
    let (info, tokenizer) = (model.info(), model.tokenizer());
    let weights = info.tensor_bytes.iter().map(|(kind, &n)| format!("{} {kind}", HumanBytes(n)));
    let ends = tokenizer.end_tokens().iter().map(|&id| format!("{id} {}", tokenizer.decode(&[id])));
    let flags = sampling(model).map(|(name, x)| format!("--{} {x}", name.replace('_', "-")));
    let gives = [
        info.generates.then(|| "text".into()),
        info.embedding_size.map(|size| format!("embeddings of {size} values")),
        info.reranks.then(|| "scores for reranking".into()),
    ];
    let rows = [
        ("path", info.path.display().to_string()),
        ("format", info.format.into()),
        ("architecture", info.architecture.clone()),
        ("gives", gives.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        ("pictures", sight(model)),
        ("parameters", HumanCount(info.parameters).to_string()),
        ("weights", weights.collect::<Vec<_>>().join(", ")),
        ("read per token", HumanBytes(info.decode_bytes).to_string()),
        ("cache per token", HumanBytes(info.cache_bytes_per_token as u64).to_string()),
        ("snapshot", HumanBytes(info.snapshot_bytes as u64).to_string()),
        ("layers", info.layers.to_string()),
        ("hidden size", info.hidden_size.to_string()),
        ("heads", format!("{} for queries, {} for K and V", info.heads, info.kv_heads)),
        ("vocabulary", info.vocab_size.to_string()),
        ("context", info.max_context.to_string()),
        ("chat template", if tokenizer.has_chat_template() { "yes" } else { "no" }.into()),
        ("end tokens", ends.collect::<Vec<_>>().join(", ")),
        ("sampling", flags.join(" ")),
        ("device", info.device.clone()),
    ];
    let extras = [
        info.expert_cache_bytes.map(|bytes| {
            ("experts", format!("stream from disk through a cache of {}", HumanBytes(bytes)))
        }),
        info.draft_head.as_ref().map(|path| ("draft head", path.display().to_string())),
    ];
    let rows = rows.into_iter().chain(extras.into_iter().flatten()).chain(modelfile_rows(model));
    rows.map(|(name, value)| format!("{name:<17}{value}\n")).collect()
}

fn sight(model: &Model) -> String {
    match &model.info().vision_encoder {
        Some(path) => format!("yes, with the encoder in {}", path.display()),
        None => format!("no: it {}", model.why_blind().unwrap_or_default()),
    }
}

/// What a model from Ollama's store has beside its weights.
fn modelfile_rows(model: &Model) -> Vec<(&'static str, String)> {
    let Some(modelfile) = model.tokenizer().modelfile() else { return Vec::new() };
    let parameters = modelfile.parameters.iter().map(|(name, value)| format!("{name} {value}"));
    let turns = modelfile.messages.iter().map(|message| message.role());
    let rows = [
        ("Ollama's file", modelfile.weights.display().to_string()),
        ("its parameters", parameters.collect::<Vec<_>>().join(", ")),
        ("its system text", modelfile.system.iter().map(|text| json!(text).to_string()).collect()),
        ("its messages", turns.collect::<Vec<_>>().join(", ")),
        ("without effect", modelfile.unused.join(", ")),
    ];
    rows.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
