//! LoRA adapters give PEFT's numbers, whatever runs beside them.

mod loading;
mod sharing;

use std::path::Path;

use reprise::{Context, ContextOptions, Device, Model, Result};

use crate::support::*;

/// The tiny models' adapters. Each is for the model whose name it has, up to a dot.
const ADAPTERS: [&str; 13] = [
    "gemma3",
    "gemma4",
    "gpt_oss",
    "llama",
    "llama-yarn",
    "llama.patterns",
    "mixtral",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_5_moe",
    "smollm3",
];

/// With one adapter, whose name is `one`.
fn load_with(model: &str, adapter: impl AsRef<Path>) -> Result<Model> {
    Model::loader(fixture(model)).threads(1).adapter("one", adapter).load()
}

fn fresh_with(model: &Model, adapter: Option<&str>, prompt: &[u32]) -> Context {
    with(fresh(model, prompt), |context| context.set_adapter(adapter).unwrap())
}

/// The largest difference from PEFT's logits at each position, from the least up.
fn errors(model: &Model, adapter: Option<&str>, expected: &Expected) -> Vec<f32> {
    // A short limit gives Phi-3 the RoPE factors that transformers takes for a short text.
    let options = with(ContextOptions::default(), |options| options.context = Some(128));
    let mut context = context_with(model, &options, &[]);
    context.set_adapter(adapter).unwrap();
    let all = context.feed(&expected.tokens).unwrap();
    let error = |(position, row): &(usize, Vec<f32>)| {
        let found = &all[position * row.len()..][..row.len()];
        found.iter().zip(row).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
    };
    with(Vec::from_iter(expected.rows.iter().map(error)), |all| all.sort_by(f32::total_cmp))
}

#[test]
fn either_format_gives_pefts_logits_on_either_kind_of_model() {
    let mut checked = 0;
    for name in ADAPTERS {
        let (family, folder) = (name.split('.').next().unwrap(), format!("adapters/{name}"));
        let gguf = if family == "llama-yarn" { "model-00001-of-00003.gguf" } else { "model.gguf" };
        // MXFP4 experts meet 8-bit inputs. Rounding can flip a near tie between experts, which spoils one position.
        let tolerance = if name == "gpt_oss" { 0.15 } else { 0.02 };
        let spoilt = usize::from(["mixtral", "gpt_oss", "qwen3_5_moe"].contains(&name));
        let (expected, sources) =
            (expected(&folder), [fixture(&folder), fixture(&folder).join("adapter.gguf")]);
        for source in sources.iter().filter(|source| source.exists()) {
            for file in ["", gguf] {
                let model = load_with(&format!("{family}/{file}"), source).unwrap();
                let [own, base] = [Some("one"), None].map(|it| errors(&model, it, &expected));
                assert!(own[own.len() - 1 - spoilt] < tolerance, "{source:?} on {file:?}: {own:?}");
                assert!(
                    base[base.len() / 2] > 4.0 * tolerance,
                    "{name} changes too little: {base:?}"
                );
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 48);
}

#[test]
fn so_does_a_gpu() {
    for name in ["llama.patterns", "gemma4", "qwen3_5"] {
        let (family, folder) = (name.split('.').next().unwrap(), format!("adapters/{name}"));
        let loader = Model::loader(fixture(family)).device(Device::Gpu(0));
        let own = errors(
            &loader.adapter("one", fixture(&folder)).load().unwrap(),
            Some("one"),
            &expected(&folder),
        );
        assert!(own[own.len() - 1] < 0.02, "{name}: {own:?}");
    }
}

#[test]
fn a_quantised_model_takes_the_same_adapter() {
    let folder = tempfile::TempDir::new().unwrap();
    let (source, file) =
        (format!("{}:Q8_0", fixture("llama").display()), folder.path().join("q8.gguf"));
    Model::loader(source).threads(1).save(&file).unwrap();
    let model = load_with(file.to_str().unwrap(), fixture("adapters/llama")).unwrap();
    let [own, base] = [Some("one"), None].map(|it| errors(&model, it, &expected("adapters/llama")));
    assert!(own[own.len() - 1] < 0.45 && base[0] > 0.9, "{own:?} {base:?}");
}

#[test]
fn the_numbers_are_the_same_on_any_instruction_set_and_thread_count() {
    let run = |loader: reprise::Loader<'_>| {
        let model = loader.adapter("one", fixture("adapters/llama.patterns")).load().unwrap();
        logits(&mut fresh_with(&model, Some("one"), &tokens(0, 100)))
    };
    let loader = || Model::loader(fixture("llama"));
    assert!(run(loader().isa("scalar").threads(1)) == run(loader().threads(3)));
}
