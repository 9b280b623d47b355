//! Different files for the same model give the same logits, and bad ones a clear error.

use std::fs;

use reprise::{Chat, Message, Model};
use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::*;

fn last_logits(model: &Model) -> Vec<f32> {
    logits(&mut fresh(model, &tokens(0, 100)))
}

/// Stores the embedding as the output tensor too, or no output tensor.
fn tied(stores_output: bool) -> Folder {
    let folder = Folder::copy_of("llama");
    folder.set("config.json", json!({ "tie_word_embeddings": true }));
    folder.edit_bytes("model.safetensors", |bytes| {
        let file = SafeTensors::deserialize(bytes).unwrap();
        let embedding = file.tensor("model.embed_tokens.weight").unwrap();
        let output = stores_output.then_some(("lm_head.weight", embedding));
        let others = file.iter().filter(|tensor| tensor.0 != "lm_head.weight");
        *bytes = safetensors::serialize(others.chain(output), None).unwrap();
    });
    folder
}

#[test]
fn tied_embeddings_load_with_and_without_a_stored_output() {
    let untied = tied(true);
    untied.set("config.json", json!({ "tie_word_embeddings": false }));
    let expected = last_logits(&untied.load().unwrap());
    assert!(expected != last_logits(&load("llama")));
    assert!(last_logits(&tied(true).load().unwrap()) == expected);
    assert!(last_logits(&tied(false).load().unwrap()) == expected);
}

#[test]
fn every_spelling_of_a_config_gives_the_same_logits() {
    let respelt = |name: &str, change: &dyn Fn(&mut Value)| {
        Folder::copy_of(name).edit("config.json", change).load().map(|model| last_logits(&model))
    };
    let take = |json: &mut Value, key: &str| json.as_object_mut().unwrap().remove(key).unwrap();
    for name in ["llama", "llama-yarn", "llama-linear"] {
        let expected = last_logits(&load(name));
        for kind in ["type", "rope_type"] {
            let older = |config: &mut Value| {
                let mut rope = take(config, "rope_parameters");
                rope[kind] = take(&mut rope, "rope_type");
                config["rope_theta"] = take(&mut rope, "rope_theta");
                config["rope_scaling"] = rope;
                config["torch_dtype"] = take(config, "dtype");
            };
            assert!(respelt(name, &older).unwrap() == expected, "{name} with {kind}");
        }
        let nested = |config: &mut Value| *config = json!({ "text_config": config });
        assert!(respelt(name, &nested).unwrap() == expected, "{name} nested");
    }

    let unscaled =
        respelt("llama", &|config| config["rope_parameters"]["rope_type"] = "default".into());
    let null = respelt("llama", &|config| {
        config["rope_theta"] = take(config, "rope_parameters")["rope_theta"].take();
        config["rope_scaling"] = Value::Null;
    });
    let unscaled = unscaled.unwrap();
    assert!(unscaled == null.unwrap() && unscaled != last_logits(&load("llama")));
    let unknown = |config: &mut Value| config["rope_parameters"]["rope_type"] = "spiral".into();
    assert_refused(respelt("llama", &unknown), &["spiral"]);
}

#[test]
fn a_config_in_utf16_or_with_a_mark_and_crlf_is_read() {
    let text = fs::read_to_string(fixture("llama/config.json")).unwrap();
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        let model = Folder::copy_of("llama").edit_bytes("config.json", |old| *old = bytes).load();
        assert!(last_logits(&model.unwrap()) == last_logits(&load("llama")));
    }
}

#[test]
fn the_index_decides_among_shards_and_a_missing_part_is_named() {
    let folder = Folder::copy_of("llama-yarn");
    fs::copy(fixture("llama/model.safetensors"), folder.path("consolidated.safetensors")).unwrap();
    assert!(last_logits(&folder.load().unwrap()) == last_logits(&load("llama-yarn")));
    for (model, part) in [
        ("model-00001-of-00003.gguf", "model-00003-of-00003.gguf"),
        ("", "model-00002-of-00003.safetensors"),
    ] {
        fs::remove_file(folder.path(part)).unwrap();
        assert_refused(try_load(folder.path(model)), &[part]);
    }
}

#[test]
fn a_model_without_a_template_fails_for_chat_only() {
    let folder = Folder::copy_of("llama");
    fs::remove_file(folder.path("chat_template.jinja")).unwrap();
    let model = folder.load().unwrap();
    let chat = model.tokenizer().encode_chat(&Chat::new([Message::user("Hi")]));
    assert_refused(chat.map_err(Into::into), &["template"]);
    assert!(last_logits(&model) == last_logits(&load("llama")));
}

#[test]
fn what_cannot_run_is_named() {
    let foreign = json!({ "model_type": "mamba", "architectures": ["MambaForCausalLM"] });
    assert_refused(Folder::copy_of("llama").set("config.json", foreign).load(), &["mamba"]);
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 457784\n";
    for (model, file) in [("", "model.safetensors"), ("model.gguf", "model.gguf")] {
        let folder = Folder::copy_of("llama");
        folder.edit_bytes(file, |bytes| bytes.truncate(400_000));
        assert_refused(try_load(folder.path(model)), &[file, "download"]);
        folder.edit_bytes(file, |bytes| *bytes = pointer.into());
        assert_refused(try_load(folder.path(model)), &[file, "LFS"]);
    }
}
