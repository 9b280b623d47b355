//! Log-probabilities, tokens' bytes and offsets.

use std::collections::HashSet;

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::support::{FIXTURE, Running, list, scripted, texts};

const TOLERANCE: f64 = 0.02;

/// The fixture's first `count` tokens, and transformers' log-probabilities after each.
fn reference(count: usize) -> (Vec<u32>, Vec<Vec<f64>>) {
    let file = std::fs::read(format!("{FIXTURE}/expected.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&file).unwrap();
    let words = |name| tensors.tensor(name).unwrap().data().as_chunks::<4>().0.iter().copied();
    assert!(words("positions").take(count).map(u32::from_le_bytes).eq(0..count as u32));
    let logits: Vec<_> = words("logits").map(|word| f64::from(f32::from_le_bytes(word))).collect();
    let rows = logits.chunks(320).take(count).map(|row| {
        let total = row.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        row.iter().map(|logit| logit - total).collect()
    });
    (words("tokens").take(count).map(u32::from_le_bytes).collect(), rows.collect())
}

fn assert_near(found: &Value, expected: f64) {
    let found = found.as_f64().unwrap();
    assert!((found - expected).abs() < TOLERANCE, "{found} is not {expected}");
    assert_eq!(f64::from(found as f32), found, "an f32 was rounded");
}

fn bytes_of(name: &Value) -> Vec<u8> {
    let name = name.as_str().unwrap();
    let Some(escaped) = name.strip_prefix("bytes:") else { return name.into() };
    escaped.split("\\x").skip(1).map(|hex| u8::from_str_radix(hex, 16).unwrap()).collect()
}

#[test]
fn logprobs_are_the_models_own_before_bias_and_sampling() {
    let (tokens, rows) = reference(12);
    let mut row = rows[11].clone();
    let rarest = (0..320).min_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    let reply = Running::new().complete(&json!({
        "prompt": tokens, "max_tokens": 1, "logprobs": 20, "temperature": 0.3, "top_k": 2,
        "logit_bias": { rarest.to_string(): 100 },
    }));
    let logprobs = &reply["choices"][0]["logprobs"];
    assert_near(&logprobs["token_logprobs"][0], row[rarest]);
    let top = logprobs["top_logprobs"][0].as_object().unwrap();
    assert_eq!(top.len(), 21);
    assert_eq!(top[logprobs["tokens"][0].as_str().unwrap()], logprobs["token_logprobs"][0]);
    row.sort_by(|a, b| b.total_cmp(a));
    top.values().zip(&row[..20]).for_each(|(found, &expected)| assert_near(found, expected));
}

#[test]
fn echo_scores_the_prompt() {
    let (server, (tokens, rows)) = (Running::new(), reference(20));
    // The second round comes from the cache.
    for cap in [0, 1] {
        let request = json!({ "prompt": [tokens], "max_tokens": cap, "echo": true, "logprobs": 1 });
        let reply = server.complete(&request);
        assert_eq!(reply["usage"]["completion_tokens"], cap);
        let logprobs = &reply["choices"][0]["logprobs"];
        assert!(
            logprobs.as_object().unwrap().values().all(|entries| list(entries).len() == 20 + cap)
        );
        assert!(logprobs["token_logprobs"][0].is_null() && logprobs["top_logprobs"][0].is_null());
        for (place, row) in (1..20).zip(&rows) {
            assert_near(&logprobs["token_logprobs"][place], row[tokens[place] as usize]);
            let best =
                logprobs["top_logprobs"][place].as_object().unwrap().values().next().unwrap();
            assert_near(best, row.iter().copied().fold(f64::MIN, f64::max));
        }
    }
}

#[test]
fn every_token_has_its_own_name_that_gives_its_bytes() {
    let server = Running::new();
    let ids: Vec<u32> = (0..320).collect();
    let reply =
        server.complete(&json!({ "prompt": ids, "max_tokens": 0, "echo": true, "logprobs": 0 }));
    let names = list(&reply["choices"][0]["logprobs"]["tokens"]);
    assert_eq!(names.iter().collect::<HashSet<_>>().len(), 320);
    for (id, name) in (0..).zip(names) {
        assert_eq!(bytes_of(name), server.engine.model().tokenizer().token_bytes(id));
    }
}

#[test]
fn characters_cut_at_every_byte_stream_whole_and_keep_their_bytes() {
    let (text, bytes) = ("🦉 鱻 ğ", Running::new());
    let server =
        Running::with_defaults(scripted(text.bytes().map(|byte| bytes.token(byte)).collect()));
    let request = json!({ "prompt": [40], "max_tokens": text.len(), "logprobs": 0 });
    let deltas: Vec<_> = server.stream(&request).iter().flat_map(texts).collect();
    assert_eq!(deltas, ["", "", "", "🦉", " ", "", "", "鱻", " ", "", "ğ", ""]);

    let reply = server.complete(&request);
    let logprobs = &reply["choices"][0]["logprobs"];
    assert_eq!(
        list(&logprobs["tokens"]).iter().flat_map(bytes_of).collect::<Vec<_>>(),
        text.as_bytes()
    );
    assert_eq!(logprobs["text_offset"], json!([0, 0, 0, 0, 1, 2, 2, 2, 3, 4, 4]));
}

#[test]
fn offsets_run_through_the_echo_and_past_invalid_bytes() {
    let server = Running::new();
    let bias = json!({ server.token(0xf0).to_string(): 100 });
    let reply = server.complete(&json!({
        "prompt": "ğ<|im_end|>!", "max_tokens": 2, "echo": true, "logprobs": 0, "logit_bias": bias,
    }));
    assert_eq!(texts(&reply), ["ğ<|im_end|>!\u{fffd}\u{fffd}"]);
    assert_eq!(reply["choices"][0]["logprobs"]["text_offset"], json!([0, 0, 1, 11, 12, 13]));
}
