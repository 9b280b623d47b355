//! Experts that stay on disk give the numbers of resident ones, or an error.

use std::fs::{self, File};
use std::path::Path;

use reprise::{Context, Model};
use serde_json::{Value, json};

use crate::support::*;

const WITH_EXPERTS: [&str; 12] = [
    "deepseek_v3",
    "gemma4_moe",
    "glm4_moe",
    "gpt_oss",
    "granite_hybrid",
    "lfm2_moe",
    "mixtral",
    "nemotron_h_moe",
    "qwen3_5_moe",
    "qwen3_moe",
    "qwen3_next",
    "qwen4_exp",
];

fn expert_counts(model: &Model, prompt: &[u32], generated: usize) -> (u64, u64) {
    let engine = engine(model, speculating(reprise::Speculation::Off));
    ask(&engine, prompt, &exactly(generated, seeded(0)));
    // The figures follow the answer.
    while engine.stats().generated_tokens < generated as u64 {
        std::thread::yield_now();
    }
    (engine.stats().expert_hits, engine.stats().expert_misses)
}

#[test]
fn the_numbers_equal_the_resident_models() {
    let options = with(exactly(30, seeded(0)), |options| options.logprobs = Some(3));
    for name in
        WITH_EXPERTS.iter().flat_map(|name| [name.to_string(), format!("{name}/model.gguf")])
    {
        let least = Model::loader(fixture(&name)).threads(1).expert_cache(1).load().unwrap();
        let [resident, third, one] =
            [load(&name), streamed(fixture(&name), 2), least].map(|model| {
                let mut context = fresh(&model, &tokens(0, 70));
                (logits(&mut context), generate(&mut context, &options))
            });
        assert!(third == resident && one == resident, "{name}");
    }
}

#[test]
fn loading_reads_no_expert_and_a_prompt_reads_each_once() {
    let model = streamed(fixture("mixtral"), 1);
    let checkpoint = reprise_formats::Checkpoint::open(&fixture("mixtral")).unwrap();
    let experts = checkpoint.tensors().filter(|tensor| tensor.is_expert()).count() as u64 / 3;
    let (hits, misses) = expert_counts(&model, &tokens(0, 200), 1);
    assert!(
        hits == 0 && (experts / 2..=experts).contains(&misses),
        "{hits} and {misses} of {experts}"
    );
    let ample = Model::loader(fixture("mixtral")).expert_cache(1 << 30).load().unwrap();
    let (hits, misses) = expert_counts(&ample, &tokens(1, 5), 100);
    assert!(hits > 300 && misses <= experts, "{hits} and {misses}");
    assert!(model.info().resident_bytes < load("mixtral").info().resident_bytes);
}

fn last_byte_flipped(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_file_that_changes_or_vanishes_is_an_error() {
    let changes: [fn(&Path); 4] = [
        last_byte_flipped,
        |path| File::options().write(true).open(path).unwrap().set_len(20_000).unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| {
            let time = fs::metadata(path).unwrap().modified().unwrap();
            last_byte_flipped(path);
            File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
        },
    ];
    // The second reads only its table of n-grams from the disk.
    for (name, streams) in [("mixtral", true), ("qwen4_exp", false)] {
        for change in &changes[..if cfg!(unix) { 4 } else { 2 }] {
            let folder = Folder::copy_of(name);
            let path = folder.path("model.gguf");
            let model = if streams { streamed(&path, 2) } else { try_load(&path).unwrap() };
            logits(&mut fresh(&model, &tokens(0, 50)));
            change(&path);
            let mut context = fresh(&model, &tokens(1, 50));
            for _ in 0..2 {
                assert_refused(context.logits().map(drop), &["model.gguf", "load"]);
            }
        }
    }
}

#[test]
fn saved_state_goes_with_the_file_as_it_was() {
    let (folder, prompt) = (Folder::copy_of("mixtral"), tokens(0, 40));
    let (path, state) = (folder.path("model.gguf"), folder.path("state"));
    let mut context = fresh(&streamed(&path, 1), &prompt);
    logits(&mut context);
    context.save(&state).unwrap();
    let computed_after_loading = || {
        let mut context: Context = fresh(&streamed(&path, 1), &[]);
        context.load(&state).unwrap();
        logits(&mut context);
        context.usage().computed
    };
    assert_eq!(computed_after_loading(), 0);
    last_byte_flipped(&path);
    assert_eq!(computed_after_loading(), 40);
}

#[test]
fn experts_stream_only_if_the_model_exceeds_the_budget() {
    let whole = load("mixtral").info().resident_bytes;
    let within = |budget| Model::loader(fixture("mixtral")).memory_budget(budget).load().unwrap();
    assert_eq!(within(2 * whole).info().expert_cache_bytes, None);
    let cramped = within(whole);
    assert!(
        cramped.info().expert_cache_bytes.is_some()
            && cramped.info().resident_bytes <= whole * 4 / 5
    );
}

/// Makes up FP8 values for the experts of a bf16 file, with a scale for each block of 16 by 32.
fn with_fp8_experts(file: &[u8]) -> Vec<u8> {
    let end = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let (mut header, mut data) = (serde_json::Map::new(), Vec::new());
    let mut add = |name: String, dtype: &Value, shape: &Value, bytes: Vec<u8>| {
        header.insert(name, json!({ "dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()] }));
        data.extend(bytes);
    };
    let entries: serde_json::Map<String, Value> = serde_json::from_slice(&file[8..end]).unwrap();
    for (name, entry) in entries.into_iter().filter(|(name, _)| name != "__metadata__") {
        let pair = |key: &str| [0, 1].map(|index| entry[key][index].as_u64().unwrap() as usize);
        let bytes = &file[end..][pair("data_offsets")[0]..pair("data_offsets")[1]];
        if !name.contains(".experts.") {
            add(name, &entry["dtype"], &entry["shape"], bytes.into());
            continue;
        }
        let blocks = [pair("shape")[0] / 16, pair("shape")[1] / 32];
        let scales = bytes[..blocks[0] * blocks[1]]
            .iter()
            .flat_map(|&byte| (0.05 + f32::from(byte) / 1000.0).to_le_bytes());
        add(format!("{name}_scale_inv"), &json!("F32"), &json!(blocks), scales.collect());
        add(
            name,
            &json!("F8_E4M3"),
            &entry["shape"],
            bytes.iter().step_by(2).map(|byte| byte & 0xbf).collect(),
        );
    }
    let header = serde_json::to_vec(&header).unwrap();
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

#[test]
fn an_experts_scales_are_read_with_it() {
    let folder = Folder::copy_of("mixtral");
    folder.edit_bytes("model.safetensors", |file| *file = with_fp8_experts(file));
    folder.set(
        "config.json",
        json!({ "quantization_config": { "quant_method": "fp8", "weight_block_size": [16, 32] } }),
    );
    let [resident, found] = [folder.load().unwrap(), streamed(folder.path(""), 2)].map(|model| {
        assert!(model.info().tensor_bytes.contains_key(reprise_formats::DType::FP8.name()));
        logits(&mut fresh(&model, &tokens(0, 70)))
    });
    assert!(found == resident);
}
