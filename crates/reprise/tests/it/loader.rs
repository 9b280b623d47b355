//! Cancelling a loader, saving a quantised model, and loading Ollama's files.

#[path = "../../../reprise-formats/tests/it/rewrite.rs"]
pub mod rewrite;

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise::{Activity, Error, Loader, Model};
use serde_json::json;

use crate::support::*;

fn quantising<'a>() -> Loader<'a> {
    Model::loader(format!("{}:Q8_0", fixture("llama").display())).threads(1)
}

#[test]
fn a_cancelled_loader_does_nothing() {
    let loader = || Model::loader(fixture("llama")).cancel_on(Arc::new(AtomicBool::new(true)));
    assert!(matches!(loader().load(), Err(Error::Cancelled)));
    assert!(matches!(loader().fetch(), Err(Error::Cancelled)));
    assert!(matches!(loader().load_tokenizer(), Err(Error::Cancelled)));
}

#[test]
fn a_save_that_is_cancelled_stops_at_once_and_leaves_the_old_file() {
    let (folder, flag) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let (path, mut reports) = (folder.path().join("out.gguf"), 0);
    fs::write(&path, "old").unwrap();
    let loader = quantising().cancel_on(flag.clone()).on_progress(|_| {
        reports += 1;
        flag.store(reports == 3, Ordering::Relaxed);
    });
    assert!(matches!(loader.save(&path), Err(Error::Cancelled)));
    assert_eq!((reports, fs::read(&path).unwrap()), (3, b"old".into()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_save_reports_its_bytes_and_keeps_a_second_writer_out() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut last) = (folder.path().join("out.gguf"), None);
    let loader = quantising().on_progress(|progress| {
        assert_refused(quantising().save(&path), &["another process"]);
        last = Some((progress.activity, progress.done, progress.total));
    });
    loader.save(&path).unwrap();
    let size = fs::metadata(&path).unwrap().len();
    assert_eq!(last, Some((Activity::Quantizing, size, size)));
    assert!(try_load(&path).unwrap().info().tensor_bytes.contains_key("Q8_0"));
}

#[cfg(unix)]
#[test]
fn a_save_on_a_full_disk_leaves_nothing() {
    on_a_full_disk(|| {
        let folder = tempfile::tempdir().unwrap();
        assert_refused(
            quantising().save(folder.path().join("out.gguf")),
            &["cannot write", "out.gguf"],
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    });
}

/// A family's GGUF file, with the keys and names in which those of `ollama create` differ from it.
fn in_ollamas_dialect(file: &str) -> Model {
    let family = file.split_once('/').unwrap().0;
    let (keys, renames): (_, &[_]) = match family {
        "gemma3" => (
            json!({"gemma3.attention.layer_norm_rms_epsilon": null, "gemma3.rope.freq_base": null,
                "gemma3.rope.freq_base_swa": null, "gemma3.context_length": 131072,
                "gemma3.rope.scaling.type": null, "gemma3.rope.scaling.factor": null}),
            &[],
        ),
        "glm4_moe_lite" => (
            json!({"general.architecture": "glm4moelite", "glm4moelite.attention.key_length": 40,
                "glm4moelite.attention.value_length": 16, "glm4moelite.attention.key_length_mla": 40,
                "glm4moelite.attention.value_length_mla": 32}),
            &[],
        ),
        "lfm2" => (
            json!({"lfm2.feed_forward_length": 80}),
            &[("token_embd_norm.weight", "output_norm.weight")],
        ),
        "ministral3" => (
            json!({"mistral3.attention.temperature_scale": null, "mistral3.rope.scaling.yarn_log_multiplier": null,
                "mistral3.rope.scaling_beta": 0.3, "mistral3.rope.scaling.mscale": 1.0, "mistral3.rope.scaling.mscale_all_dim": 1.0}),
            &[],
        ),
        "nemotron_h_moe" => (
            json!({"nemotron_h_moe.moe_latent_size": null}),
            &[
                ("ffn_latent_down.weight", "ffn_latent_in.weight"),
                ("ffn_latent_up.weight", "ffn_latent_out.weight"),
            ],
        ),
        "qwen3_next" => (json!({}), &[("ssm_dt.bias", "ssm_dt")]),
        "gemma4_moe" => (
            json!({"gemma4.expert_feed_forward_length": null}),
            &[("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")],
        ),
        "gpt_oss" => (
            json!({"general.architecture": "gptoss", "gptoss.expert_feed_forward_length": null,
                "gptoss.rope.scaling.type": null, "gptoss.rope.scaling.original_context_length": 0,
                "gptoss.rope.scaling.yarn_truncate": null, "gptoss.rope.scaling.yarn_beta_fast": null,
                "gptoss.rope.scaling.yarn_beta_slow": null}),
            &[
                ("attn_output.weight", "attn_out.weight"),
                ("attn_output.bias", "attn_out.bias"),
                ("attn_sinks.weight", "attn_sinks"),
                ("post_attention_norm.weight", "ffn_norm.weight"),
            ],
        ),
        "mistral" => (
            json!({"general.architecture": "mistral3", "mistral3.rope.scaling.type": "default",
                "mistral3.rope.scaling.factor": 0.0, "mistral3.rope.scaling.beta_fast": 0.0}),
            &[],
        ),
        "mixtral" => (
            json!({}),
            &[("up_exps.weight", "down_exps.weight"), ("down_exps.weight", "up_exps.weight")],
        ),
        "phi3" => (json!({"phi3.rope.dimension_count": 16}), &[]),
        "qwen3_moe" => (
            json!({"qwen3moe.expert_feed_forward_length": null, "qwen3moe.norm_top_k_prob": true}),
            &[],
        ),
        "qwen3_5_moe" => (
            json!({"qwen35moe.attention.head_count_kv": [0, 1], "qwen35moe.attention.recurrent_layers": null,
                "qwen35moe.full_attention_interval": null, "qwen35moe.ssm.v_head_reordered": true,
                "qwen35moe.rope.dimension_sections": [2, 1, 1], "qwen35moe.feed_forward_length": 0}),
            &[("ssm_dt.bias", "ssm_dt")],
        ),
        _ => (json!({"tokenizer.ggml.pre": "default"}), &[]),
    };
    let folder = Folder::copy_of(family);
    folder.edit_bytes("model.gguf", |file| *file = rewrite::rewritten(file, keys, renames));
    try_load(folder.path("model.gguf")).unwrap()
}

#[test]
fn ollamas_dialect_gives_transformers_logits() {
    // That one reads its file for as long as it runs, and the copy is gone by then.
    let families = Vec::from_iter(FAMILIES.into_iter().filter(|name| *name != "qwen4_exp"));
    crate::faithful::check_families(in_ollamas_dialect, &families, &["model.gguf"]);
}
