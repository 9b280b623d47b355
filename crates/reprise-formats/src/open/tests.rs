//! Full-sized configs against the layers that transformers builds from them (tools/config_fixtures.py).

use std::path::Path;

use serde_json::{Value, json};

use super::folder::LanguageModel;
use crate::settings::Settings;
use crate::{Layer, Mixer};

fn describe(layer: &Layer) -> Value {
    let mut found = match &layer.mixer {
        Mixer::Delta(it) => {
            json!({"delta": [it.key_heads, it.value_heads, it.key_dim, it.value_dim, it.taps]})
        }
        Mixer::Mamba(_) | Mixer::Convolution { .. } | Mixer::None => json!({}),
        Mixer::Attention(it) => json!({
            "heads": [it.heads, it.kv_heads, it.head_dim],
            "scale": it.scale,
            "window": it.window,
            "kv_from": it.kv_from,
            "rope": it.rope.as_ref().map(|rope| {
                let all = rope.inverse_frequencies(false);
                (all.len(), all[1], all[all.len() - 1], rope.attention_factor())
            }),
        }),
    };
    found["mlp_size"] = layer.mlp_size.into();
    if let Some(it) = &layer.experts {
        found["experts"] = json!([it.count, it.used, it.size, it.normalise]);
    }
    found
}

fn is_close(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_close(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| is_close(a, &b[key]))
        }
        _ => a == b || a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 3e-7 * b),
    }
}

#[test]
fn defaults_and_published_spellings_give_transformers_layers() {
    let cases = include_str!("../../tests/configs.jsonl").lines();
    assert_eq!(cases.clone().count(), 36);
    for case in cases.map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let name = &case["name"];
        let outer = Settings::new(
            Path::new(name.as_str().unwrap()),
            case["config"].as_object().unwrap().clone(),
        );
        let c = LanguageModel::read(&outer).unwrap().config;
        let sizes = json!([
            c.vocab_size,
            c.hidden_size,
            c.max_context,
            c.norm_eps,
            c.logit_cap,
            c.per_layer_size
        ]);
        assert!(is_close(&sizes, &case["sizes"]), "{name}: {sizes}");
        let kinds = case["layers"].as_array().unwrap();
        assert_eq!(c.layers.len(), kinds.len(), "{name}");
        for (n, (layer, kind)) in c.layers.iter().zip(kinds).enumerate() {
            let (found, expected) =
                (describe(layer), &case["kinds"][kind.as_u64().unwrap() as usize]);
            assert!(is_close(&found, expected), "{name}, layer {n}: {found} instead of {expected}");
        }
    }
}
