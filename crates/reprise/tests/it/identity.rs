//! The fingerprint changes when the numbers do, and at no other time.
//!
//! After raising a version on purpose, pin the new fingerprints here, and write the state files again by running
//! these tests with `REPRISE_WRITE_FIXTURES=1`.

use std::path::Path;

use reprise::{Device, KvType, Model};
use serde_json::json;

use crate::support::*;

/// Only the CPU's fingerprint is the same on every machine.
fn on_cpu(path: &Path, kv: KvType) -> Model {
    Model::loader(path).device(Device::Cpu).kv(kv).threads(1).load().unwrap()
}

fn fingerprint(path: &Path, kv: KvType) -> String {
    let model = on_cpu(path, kv);
    format!("{:032x}", engine(&model, pool(&model, 608)).fingerprint())
}

/// These models differ in every kind of setting. A changed value makes users compute their state again.
#[test]
fn fingerprints_keep_their_pinned_values() {
    let pinned = [
        ("llama", KvType::F16, "c90acb74269b7a837f74201b2e5719ac"),
        ("llama", KvType::Q8_0, "668670ab91aec3152a1927ecba528fba"),
        ("phi3", KvType::F16, "7f751efc1c7fcfa1568b982e031b901d"),
        ("gemma4", KvType::F16, "8a72e31cbb70fa56ec3b0be452e05948"),
        ("gpt_oss", KvType::F16, "9bca1b78454084b32998c846bb77e7fd"),
        ("qwen3_5_moe/model.gguf", KvType::F16, "404b2f48acca919b2ad34b09eeaf87fb"),
    ];
    let found = pinned.map(|(name, kv, _)| fingerprint(&fixture(name), kv));
    assert_eq!(found, pinned.map(|(_, _, value)| value));
}

#[test]
fn settings_that_decide_no_number_do_not_count() {
    let (folder, original) =
        (Folder::copy_of("llama"), fingerprint(&fixture("llama"), KvType::F16));
    folder.set("config.json", json!({ "max_position_embeddings": 4096, "new_setting": 1 }));
    assert_eq!(fingerprint(&folder.path(""), KvType::F16), original);
    folder.set("config.json", json!({ "rms_norm_eps": 1e-4 }));
    assert_ne!(fingerprint(&folder.path(""), KvType::F16), original);
}

/// If the numbers change and the fingerprint does not, these files give wrong answers. There is one for each graph.
#[test]
fn state_saved_by_an_earlier_build_is_reused_and_equals_a_fresh_run() {
    let (prompt, next) = (tokens(0, 30), tokens(1, 3));
    for name in ["llama", "gpt_oss", "qwen3_5_moe", "gemma3", "gemma4"] {
        let model = on_cpu(&fixture(name), KvType::F16);
        let (path, mut alone) = (fixture(&format!("saved-{name}.state")), fresh(&model, &prompt));
        if std::env::var_os("REPRISE_WRITE_FIXTURES").is_some() {
            alone.process().unwrap();
            alone.save(&path).unwrap();
        }

        let mut loaded = fresh(&model, &[]);
        loaded.load(&path).unwrap();
        assert_eq!(loaded.tokens(), prompt, "{name}");
        assert!(logits(&mut loaded) == logits(&mut alone), "{name}: the hidden vector differs");
        assert_eq!(loaded.usage().computed, 0, "{name}: the state was not reused");

        loaded.append(&next).unwrap();
        alone.append(&next).unwrap();
        assert!(logits(&mut loaded) == logits(&mut alone), "{name}: the state differs");
        assert_eq!(loaded.usage().computed, next.len() as u64, "{name}");
    }
}
