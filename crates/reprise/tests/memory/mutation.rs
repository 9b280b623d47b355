//! A damaged model gives an error or runs: no panic, no hang and no huge allocation.

use std::fs;
use std::path::Path;

use reprise::{Chat, Message, Result};
use serde_json::{Value, json};

use crate::allocator;
use crate::support::*;

/// Address space for the longest context's page lists in two groups of layers, and for those of recurrent states. Little of
/// it is touched.
const LARGEST: usize = (128 << 20) + (64 << 10);

/// Says whether the model ran.
fn runs(path: &Path) -> bool {
    let run = || -> Result<String> {
        let model = try_load(path)?;
        let mut context = model.context()?;
        context.append(&model.tokenizer().encode_chat(&Chat::new([Message::user("Hi 🦉")]))?)?;
        context.score(&[1, 2])?;
        context.generate(&exactly(3, with(model.sampling(), |s| s.seed = Some(1))))?.text()
    };
    allocator::take_largest();
    let outcome = run().map_err(|error| error.to_string());
    let largest = allocator::take_largest();
    assert!(largest <= LARGEST, "{largest} bytes at once, then {outcome:?}");
    outcome.is_ok()
}

pub fn damaged_bytes_give_errors() {
    let mut random = Random(1);
    // Headers end within `span`. The last rows damage weights.
    for (name, model, file, span) in [
        ("llama", "", "model.safetensors", 2200),
        ("llama", "", "config.json", usize::MAX),
        ("llama", "", "tokenizer.json", usize::MAX),
        ("llama", "", "generation_config.json", usize::MAX),
        ("llama", "", "chat_template.jinja", usize::MAX),
        ("llama-yarn", "", "model.safetensors.index.json", usize::MAX),
        ("llama-yarn", "model-00001-of-00003.gguf", "model-00002-of-00003.gguf", 800),
        ("llama-linear", "model.gguf", "model.gguf", 1200),
        ("llama-linear", "model.gguf", "model.gguf", 8000),
        ("llama-linear", "model.gguf", "model.gguf", usize::MAX),
        ("llama", "", "model.safetensors", usize::MAX),
        ("gemma4", "model.gguf", "model.gguf", 2000),
        ("gpt_oss", "model.gguf", "model.gguf", usize::MAX),
        ("qwen3_5_moe", "model.gguf", "model.gguf", 2000),
        ("nemotron_h_moe", "model.gguf", "model.gguf", 2000),
        ("heads/qwen4_exp", "model.gguf", "model.gguf", 3000),
        ("heads/glm4_moe_lite", "model.gguf", "model.gguf", 2000),
    ] {
        let folder = Folder::copy_of(name);
        let (whole, mut ran) = (fs::read(folder.path(file)).unwrap(), 0);
        for case in 0..100 {
            let mut bytes = whole.clone();
            for _ in 0..random.below(4) {
                let patch: &[u8] = match random.below(4) {
                    0 => &[random.below(256) as u8],
                    1 => &[b'0' + random.below(10) as u8],
                    2 => &[0, 1 << 30, 0x7f80_7f80_7c00_7c00, u64::MAX][random.below(4)]
                        .to_le_bytes(),
                    _ => &[random.below(16) as u8],
                };
                let at = random.below(span.min(whole.len()));
                bytes[at..].iter_mut().zip(patch).for_each(|(old, new)| *old = *new);
            }
            if case % 10 == 0 {
                bytes.truncate(random.below(whole.len()));
            }
            fs::write(folder.path(file), bytes).unwrap();
            ran += usize::from(runs(&folder.path(model)));
        }
        assert!((1..100).contains(&ran), "{ran} of 100 ran with a damaged {file}");
    }
}

pub fn extreme_sizes_give_errors() {
    let hybrids = [
        "qwen3_5_moe",
        "heads/qwen4_exp",
        "nemotron_h_moe",
        "granite_hybrid",
        "lfm3",
        "deepseek_v3",
    ];
    for name in ["llama-yarn", "gemma4", "gemma4_moe", "gpt_oss", "phi3", "ministral3"]
        .into_iter()
        .chain(hybrids)
    {
        with_extreme_sizes(&Folder::copy_of(name));
    }
}

fn with_extreme_sizes(folder: &Folder) {
    let whole: Value =
        serde_json::from_slice(&fs::read(folder.path("config.json")).unwrap()).unwrap();
    let mut ran = Vec::new();
    for parent in ["", "/rope_parameters", "/text_config", "/text_config/rope_parameters"] {
        let Some(keys) = whole.pointer(parent).and_then(Value::as_object) else { continue };
        for (key, _) in keys.iter().filter(|(_, value)| value.is_number()) {
            let values =
                json!([-1, 0, 1, 2, 4096, 1 << 17, 1 << 24, 1 << 30, u64::MAX, 1e-300, 1e300]);
            for value in values.as_array().unwrap() {
                folder.edit("config.json", |config| {
                    config.clone_from(&whole);
                    config.pointer_mut(parent).unwrap()[key] = value.clone();
                });
                ran.extend(runs(&folder.path("")).then(|| format!("{key} {value}")));
            }
        }
    }
    assert!(ran.contains(&"max_position_embeddings 1073741824".into()));
    assert!(!ran.iter().any(|change| change.starts_with("hidden_size ")));
}
