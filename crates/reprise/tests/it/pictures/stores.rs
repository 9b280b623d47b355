//! Encoders in Ollama's store and in the hub's cache.

use std::path::{Path, PathBuf};

use reprise_formats::{Axes, DType};
use tempfile::TempDir;

use super::faithful::error;
use super::gguf::{Gguf, Stored};
use super::saving::{assert_is_as_the_converters, config, saved};
use super::*;

fn vision(name: &str, file: &str) -> PathBuf {
    fixture(&format!("vision/{name}/{file}"))
}

fn refusal_of_a_picture(model: &Path, words: &[&str]) {
    let mut context = fresh(&try_load(model).unwrap(), &[]);
    assert_refused(context.chat(&question("wide.png", "Hm?")).map(drop), words);
    assert!(context.chat(&request([Message::user("Hm?")])).unwrap().all(|event| event.is_ok()));
}

/// What Ollama's converter makes of a folder's names, from its source.
#[rustfmt::skip]
const REPLACEMENTS: [(&str, &str); 25] = [
    ("vision_tower.vision_model.embeddings", "v"), ("vision_tower.vision_model", "v"), ("vision_tower", "v"),
    ("model.visual", "v"), ("multi_modal_projector", "mm"), ("encoder.layers", "blk"), ("transformer.layers", "blk"),
    ("blocks", "blk"), ("self_attn.", "attn_"), ("attention.o_proj", "attn_output"), ("attention.", "attn_"),
    ("out_proj", "output"), ("q_proj", "q"), ("k_proj", "k"), ("v_proj", "v"), ("attention_norm", "attn_norm"),
    ("feed_forward.gate_proj", "ffn_gate"), ("feed_forward.up_proj", "ffn_up"), ("feed_forward.down_proj", "ffn_down"),
    ("ln_pre", "encoder_norm"), ("input_projection_weight", "input_projection.weight"),
    ("patch_embed.proj", "patch_embed"), ("attn.qkv", "attn_qkv"), ("attn.proj", "attn_out"),
    ("deepstack_merger_list", "deepstack_merger"),
];

/// The fixture `name` in one file, as Ollama's converter writes it.
fn in_ollamas_dialect(name: &str) -> Gguf {
    let (mut model, mmproj) =
        (Gguf::read(vision(name, "model.gguf")), Gguf::read(vision(name, "mmproj-model.gguf")));
    let architecture = String::from_utf8(model.keys["general.architecture"][12..].into()).unwrap();
    let outer: Value = serde_json::from_slice(&file(&format!("{name}/config.json"))).unwrap();
    let inner = &outer["vision_config"];
    let either = |a: &str, b: &str| inner.get(a).unwrap_or(&inner[b]).clone();
    let keys = json!({
        "vision.block_count": either("depth", "num_hidden_layers"),
        "vision.embedding_length": inner["hidden_size"],
        "vision.feed_forward_length": inner.get("intermediate_size").filter(|_| !name.starts_with("qwen")),
        "vision.attention.head_count": either("num_heads", "num_attention_heads"),
        "vision.attention.layer_norm_epsilon": name.starts_with("gemma").then_some(1e-6),
        "vision.patch_size": inner["patch_size"],
        "vision.image_size": inner["image_size"],
        "vision.spatial_merge_size": inner["spatial_merge_size"],
        "vision.deepstack_visual_indexes": inner.get("deepstack_visual_indexes").filter(|it| !it[0].is_null()),
        "vision.shortest_edge": name.starts_with("qwen").then_some(4096),
        "vision.longest_edge": name.starts_with("qwen").then_some(0),
        "mm.tokens_per_image": outer["mm_tokens_per_image"],
        "spatial_merge_size": outer["spatial_merge_size"],
    });
    for (key, value) in keys.as_object().unwrap().iter().filter(|(_, it)| !it.is_null()) {
        model.set(&format!("{architecture}.{key}"), value);
    }
    let sections = model.keys.remove(&format!("{architecture}.rope.dimension_sections"));
    model.keys.extend(sections.map(|it| (format!("{architecture}.rope.mrope_section"), it)));
    model.keys.retain(|key, _| {
        !key.ends_with("n_deepstack_layers") && !key.ends_with("expert_feed_forward_length")
    });

    if name == "gemma4" {
        model.tensors.insert("v.clamp_data".into(), mmproj.tensors["v.blk.0.ln1.weight"].clone());
        model.tensors.extend(mmproj.tensors);
        return model;
    }
    let weights = file(&format!("{name}/model.safetensors"));
    for (tensor, view) in safetensors::SafeTensors::deserialize(&weights).unwrap().tensors() {
        let tensor = REPLACEMENTS.iter().fold(tensor, |name, (old, new)| name.replace(old, new));
        let mut stored =
            Stored { shape: view.shape().into(), dtype: DType::BF16, bytes: view.data().into() };
        if let [outputs, colours, frames, height, width] = stored.shape[..] {
            stored.shape = vec![outputs * colours, frames, height, width];
        }
        if !tensor.starts_with("v.") && !tensor.starts_with("mm.") {
            continue;
        } else if tensor.ends_with("soft_emb_norm.weight") {
            // Both converters add one to it.
            model.tensors.insert(tensor, mmproj.tensors["mm.soft_emb_norm.weight"].clone());
        } else if tensor.contains("attn_qkv") {
            stored.shape[0] /= 3;
            for (part, bytes) in
                ["q", "k", "v"].iter().zip(stored.bytes.chunks(stored.bytes.len() / 3))
            {
                model.tensors.insert(
                    tensor.replace("qkv", part),
                    Stored { bytes: bytes.into(), ..stored.clone() },
                );
            }
        } else {
            model.tensors.insert(tensor, stored);
        }
    }
    model
}

#[test]
fn an_encoder_in_ollamas_own_file_gives_transformers_logits_and_is_quantised_to_an_mmproj_file() {
    for name in ["gemma3", "gemma4", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "mistral3"] {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("m.gguf");
        in_ollamas_dialect(name).write(&path);
        let error = error(&try_load(&path).unwrap(), name);
        assert!(error < 0.02, "{name}: {error}");
        assert_is_as_the_converters(saved(&path).path(), name);
    }
}

#[test]
fn ollamas_first_files_of_qwen3_vl_have_the_published_sections() {
    let (folder, mut model) = (TempDir::new().unwrap(), in_ollamas_dialect("qwen3_vl"));
    model.keys.remove("qwen3vl.rope.mrope_section").unwrap();
    model.write(folder.path().join("m.gguf"));
    assert_eq!(config(folder.path(), None).axes, Axes::Interleaved { rows: 20, columns: 20 });
}

#[test]
fn another_form_of_ollamas_costs_only_the_pictures_and_an_mmproj_file_mends_it() {
    let (folder, mut model) = (TempDir::new().unwrap(), in_ollamas_dialect("gemma3"));
    let (path, mmproj) = (folder.path().join("m.gguf"), folder.path().join("mmproj-m.gguf"));
    let tensor = model.tensors.remove("v.post_layernorm.weight").unwrap();
    model.tensors.insert("v.last_norm.weight".into(), tensor);
    model.write(&path);
    refusal_of_a_picture(&path, &["in a form of Ollama's", "v.post_ln.weight", "--mmproj"]);
    fs::copy(vision("gemma3", "mmproj-model.gguf"), &mmproj).unwrap();
    assert_eq!(try_load(&path).unwrap().info().vision_encoder, Some(mmproj));
}

#[test]
fn a_manifests_projector_is_its_mmproj_file_and_must_be_whole() {
    let store = TempDir::new().unwrap();
    let manifest = store.path().join("manifests/host/library/tiny/latest");
    let blob = |digit: &str| store.path().join(format!("blobs/sha256-{}", digit.repeat(64)));
    for path in [&manifest, &blob("a")] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    }
    let layer = |kind: &str, file, digit: &str| {
        let size = fs::copy(vision("qwen3_vl", file), blob(digit)).unwrap();
        let (kind, digest) = (format!("application/vnd.ollama.image.{kind}"), digit.repeat(64));
        json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": size })
    };
    let (weights, projector) =
        (layer("model", "model.gguf", "a"), layer("projector", "mmproj-model.gguf", "b"));
    let list = |projector| {
        fs::write(&manifest, json!({ "layers": [weights, projector] }).to_string()).unwrap()
    };

    list(projector.clone());
    let model = try_load(&manifest).unwrap();
    assert_eq!(model.info().vision_encoder, Some(blob("b")));
    assert!(error(&model, "qwen3_vl") < 0.02);
    for (key, value, words) in [
        ("digest", json!("sha256:../../m"), "not a SHA-256 digest"),
        ("digest", json!(format!("sha256:{}", "c".repeat(64))), "ollama pull"),
        ("size", json!(1 << 30), "is cut off"),
    ] {
        list(with(projector.clone(), |it| it[key] = value));
        refusal_of_a_picture(&manifest, &[words]);
    }
}

#[test]
fn ollamas_gemma_3_sees_although_its_file_has_no_template() {
    let (store, mut model) = (TempDir::new().unwrap(), in_ollamas_dialect("gemma3"));
    let manifest = store.path().join("manifests/host/library/gemma3/latest");
    let [weights, template] = ["a", "b"].map(|digit| format!("sha256-{}", digit.repeat(64)));
    let blobs = store.path().join("blobs");
    for folder in [&blobs, manifest.parent().unwrap()] {
        fs::create_dir_all(folder).unwrap();
    }
    model.keys.remove("tokenizer.chat_template").unwrap();
    model.write(blobs.join(&weights));
    fs::write(blobs.join(&template), "<start_of_turn>{{ .Messages }}").unwrap();
    let layers = [("model", weights), ("template", template)].map(|(kind, digest)| {
        json!({ "mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": digest, "size": 1 })
    });
    fs::write(&manifest, json!({ "layers": layers }).to_string()).unwrap();

    let (model, request) = (try_load(&manifest).unwrap(), question("wide.png", "Hm?"));
    let prompt = model.tokenizer().decode(&model.encode_chat(&request).unwrap());
    assert!(
        prompt.contains("user\n\n\n<start_of_image>") && prompt.contains("Hm?<end_of_turn>"),
        "{prompt}"
    );
    alone(&model, &request);
}

#[test]
fn only_in_the_hubs_cache_is_an_mmproj_file_looked_for_above_the_model() {
    let cache = TempDir::new().unwrap();
    for (root, sees) in [
        ("models--a--b/snapshots/1", true),
        ("models/snapshots/1", false),
        ("models--a--c/snapshots", false),
    ] {
        let (root, model) =
            (cache.path().join(root), cache.path().join(root).join("2/Q4_0/m.gguf"));
        fs::create_dir_all(model.parent().unwrap()).unwrap();
        fs::copy(vision("idefics3", "model.gguf"), &model).unwrap();
        fs::copy(vision("idefics3", "mmproj-model.gguf"), root.join("mmproj-F16.gguf")).unwrap();
        let found = try_load(&model).unwrap().info().vision_encoder.clone();
        assert_eq!(found, sees.then(|| root.join("mmproj-F16.gguf")));
    }
}

#[test]
fn a_file_with_another_name_is_taken_only_in_the_hubs_cache_and_is_named_elsewhere() {
    let cache = TempDir::new().unwrap();
    let [snapshot, folder] = ["models--a--b/snapshots/1", "models"].map(|root| {
        let root = cache.path().join(root);
        fs::create_dir_all(&root).unwrap();
        fs::copy(vision("gemma3", "model.gguf"), root.join("gemma.gguf")).unwrap();
        fs::copy(vision("gemma3", "mmproj-model.gguf"), root.join("mmproj-medgemma.gguf")).unwrap();
        root
    });
    let found = try_load(snapshot.join("gemma.gguf")).unwrap().info().vision_encoder.clone();
    assert_eq!(found, Some(snapshot.join("mmproj-medgemma.gguf")));
    refusal_of_a_picture(
        &folder.join("gemma.gguf"),
        &["mmproj-medgemma.gguf was passed over", "--mmproj"],
    );
}

#[test]
fn offline_a_download_without_its_encoder_reads_text_and_says_how_to_get_that() {
    const INSIDE: &str = "REPRISE_TEST_OFFLINE";
    if std::env::var_os(INSIDE).is_some() {
        for name in ["a/b", "a/b:model.gguf", "a/b:Q8_0"] {
            refusal_of_a_picture(
                name.as_ref(),
                &["lacks its vision encoder", &format!("run `reprise pull {name}`")],
            );
        }
        return;
    }
    let (home, commit) = (TempDir::new().unwrap(), "1".repeat(40));
    let snapshot = home.path().join("hub/models--a--b/snapshots").join(&commit);
    let main = home.path().join("hub/models--a--b/refs/main");
    for folder in [&snapshot, main.parent().unwrap()] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(main, commit).unwrap();
    for file in
        ["config.json", "tokenizer.json", "chat_template.json", "model.safetensors", "model.gguf"]
    {
        fs::copy(vision("idefics3", file), snapshot.join(file)).unwrap();
    }
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([(INSIDE, "1"), ("HF_HUB_OFFLINE", "1")])
        .envs([
            ("HF_HUB_CACHE", home.path().join("hub")),
            ("REPRISE_HOME", home.path().join("home")),
        ])
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
