//! Judging a model by its headers, before its weights are here.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use reprise_formats::{Checkpoint, Error, ON_DISK, ReadAt, is_model};
use serde_json::json;

use crate::gguf_writer::Gguf;
use crate::support::{FAMILIES, Folder, assert_refused, fixture};
use crate::unread::with_tensor;

/// Gives `bytes` as a remote file, and notes how far they are read.
fn serve(bytes: Vec<u8>, furthest: Arc<AtomicU64>) -> (u64, ReadAt) {
    let len = bytes.len() as u64;
    let read_at = move |offset: u64, out: &mut [u8]| {
        out.copy_from_slice(&bytes[offset as usize..][..out.len()]);
        furthest.fetch_max(offset + out.len() as u64, Ordering::Relaxed);
        Ok(())
    };
    (len, Box::new(read_at))
}

/// Previews the model `name` of `source` in a folder that has only the small files. Also gives how far into any
/// file it read.
fn preview(source: &Path, name: &str) -> (Result<Checkpoint, Error>, u64) {
    let (folder, furthest) = (Folder::empty(), Arc::new(AtomicU64::new(0)));
    for file in fs::read_dir(source).unwrap().map(|file| file.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "json") {
            folder.write(file.file_name().unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        }
    }
    let remote =
        |path: &Path| Some(serve(fs::read(source.join(path.file_name()?)).ok()?, furthest.clone()));
    (Checkpoint::preview(&folder.path(name), &remote), furthest.load(Ordering::Relaxed))
}

#[test]
fn every_family_is_known_by_its_headers_alone() {
    let outline = |checkpoint: Checkpoint| {
        (checkpoint.family.name, Vec::from_iter(checkpoint.tensors().map(|it| format!("{it:?}"))))
    };
    let whole = FAMILIES.into_iter().chain(["llama"]).flat_map(|it| [(it, ""), (it, "model.gguf")]);
    let split = [("llama-yarn", ""), ("llama-yarn", "model-00001-of-00003.gguf")];
    for (family, name) in whole.chain(split) {
        let (previewed, furthest) = preview(&fixture(family), name);
        let opened = Checkpoint::open(&fixture(family).join(name)).unwrap();
        assert_eq!(outline(previewed.unwrap()), outline(opened), "{family} {name}");
        assert!(furthest <= 1 << 16, "{family} {name}: {furthest}");
    }
}

#[test]
fn a_preview_refuses_what_opening_would() {
    let folder = Folder::empty();
    let unknown_type = Gguf::llama().edit_tensor("blk.0.ffn_up.weight", |it| it.type_id = 15);
    let unread_key = Gguf::llama().set(json!({"llama.attention.scale": 0.5}));
    let cut_off = Gguf::llama().bytes()[..4000].to_vec();
    for (bytes, word) in [
        (unknown_type.bytes(), "Q8_K"),
        (unread_key.bytes(), "llama.attention.scale"),
        (cut_off, "cut off"),
    ] {
        assert_refused(preview(&folder.write("m.gguf", bytes).path(""), "m.gguf").0, &[word]);
    }

    let awq = Folder::copy_of("qwen3");
    awq.set("config.json", json!({"quantization_config": {"quant_method": "awq"}}));
    let (result, furthest) = preview(&awq.path(""), "");
    assert_refused(result, &["quantization_config"]);
    assert_eq!(furthest, 0);
}

#[test]
fn an_extra_tensor_is_refused_unless_its_values_may_excuse_it() {
    let (scale, bias) = ("model.layers.0.mlp.up_proj.weight_scale", "model.norm.bias");
    assert_refused(preview(&with_tensor("llama", scale, 0.5).path(""), "").0, &[scale]);
    preview(&with_tensor("llama", bias, 0.0).path(""), "").0.unwrap();
}

#[test]
fn a_companion_is_known_by_its_header_under_any_name() {
    let with = |keys| Gguf::llama().set(keys);
    let with_head = || {
        with(json!({"llama.block_count": 2, "llama.nextn_predict_layers": 1}))
            .with_tensor("blk.1.nextn.enorm.weight", &[32])
    };
    let mut head_alone = with_head();
    head_alone.tensors.retain(|name, _| !name.starts_with("blk.0."));
    for (companion, words) in [
        (with(json!({"general.architecture": "eagle3"})), "a draft head"),
        (with(json!({"general.architecture": "gemma4-assistant"})), "a draft head"),
        (head_alone, "a draft head"),
        (with(json!({"general.architecture": "clip"})), "an encoder of images"),
        (with(json!({"general.type": "imatrix"})), "an importance matrix"),
        (with(json!({"general.type": "adapter"})), "a LoRA"),
    ] {
        let folder = Folder::empty();
        folder.write("m.gguf", companion.bytes()).write("mtp-no-mmproj.gguf", with_head().bytes());
        assert_eq!(is_model(&folder.path("m.gguf"), ON_DISK), Some(false), "{words}");
        assert_refused(Checkpoint::open(&folder.path("m.gguf")), &[words, "cannot run alone"]);
        assert_eq!(folder.open().unwrap().config.layers.len(), 1, "{words}");
    }

    let folder = Folder::empty();
    folder.write("m.gguf", with(json!({"general.architecture": "mamba"})).bytes());
    assert_eq!(is_model(&folder.path("m.gguf"), ON_DISK), None);
}

#[test]
fn a_draft_heads_folder_is_known_by_its_config() {
    let folder = Folder::copy_of("gemma4");
    let nested = json!({"model_type": "gemma4_text", "num_kv_shared_layers": 30});
    folder.set("config.json", json!({"model_type": "gemma4_assistant", "text_config": nested}));
    assert_refused(folder.open(), &["a draft head", "cannot run alone"]);
}

#[test]
fn the_name_decides_where_the_header_does_not() {
    let unknown = Gguf::llama().set(json!({"general.architecture": "new"})).bytes();
    let folder = Folder::empty();
    folder.write("m.gguf", Gguf::llama().bytes()).write("DSpark-m.gguf", &unknown);
    folder.write("eagle3-m.gguf", "version https://git-lfs.github.com/spec/v1").open().unwrap();
    assert_refused(folder.write("n.gguf", unknown).open(), &["(m.gguf, n.gguf)"]);
}

#[test]
fn remote_safetensors_come_before_a_gguf_file_that_is_here() {
    let (source, folder) = (Folder::copy_of("llama"), Folder::copy_of("llama"));
    folder.remove("model.safetensors").write("m.gguf", Gguf::llama().bytes());
    let remote = |path: &Path| {
        let bytes =
            path.ends_with("model.safetensors").then(|| source.read("model.safetensors"))?;
        Some(serve(bytes, Arc::default()))
    };
    assert_eq!(Checkpoint::preview(&folder.path(""), &remote).unwrap().format(), "safetensors");
}
