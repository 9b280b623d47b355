//! The shapes of replies and streams, and where they end.

use serde_json::{Value, json};

use crate::support::{CONTEXT, Running, json_of, list, merged, scripted, texts};

#[test]
fn health_is_ok() {
    let response = Running::new().send("GET", "/health", b"");
    assert_eq!((response.status().as_u16(), json_of(&response)), (200, json!({ "status": "ok" })));
}

#[test]
fn a_reply_has_the_shape_of_openai() {
    let server = Running::new();
    let bias = json!({ server.token(b'x').to_string(): 100 });
    let request = json!({ "prompt": [40, 41, 42], "model": "any", "seed": 5, "logit_bias": bias });
    let reply = server.complete(&request);
    assert!(reply["id"].as_str().unwrap().starts_with("cmpl-"));
    assert!(reply["created"].as_u64().unwrap() > 1_700_000_000);
    let choice = json!({
        "index": 0, "text": "x".repeat(16), "logprobs": null, "finish_reason": "length", "seed": 5,
    });
    let usage = json!({
        "prompt_tokens": 3, "completion_tokens": 16, "total_tokens": 19,
        "prompt_tokens_details": { "cached_tokens": 0 },
        "completion_tokens_details": { "reasoning_tokens": 0 },
    });
    let expected = json!({
        "id": reply["id"], "created": reply["created"], "object": "text_completion",
        "model": "tiny", "seed": 5, "choices": [choice], "usage": usage, "timings": reply["timings"],
        "system_fingerprint": format!("fp_{:032x}", server.engine.fingerprint()),
    });
    assert_eq!(reply, expected);

    let longer = server.complete(&merged(&request, &json!({ "prompt": [40, 41, 42, 43] })));
    assert_eq!(longer["usage"]["prompt_tokens_details"]["cached_tokens"], 3);
    assert_ne!(longer["id"], reply["id"]);
}

#[test]
fn each_prompt_of_a_list_gets_what_it_gets_alone() {
    let server = Running::new();
    let ask = |prompt| server.complete(&json!({ "prompt": prompt, "n": 2, "seed": 1 }));
    let prompts = ["one", "and another"];
    let alone = prompts.map(|prompt| texts(&ask(json!(prompt)))).concat();
    let ids = prompts.map(|prompt| server.engine.model().tokenizer().encode(prompt).unwrap());
    for reply in [ask(json!(prompts)), ask(json!(ids))] {
        assert_eq!(texts(&reply), alone);
        assert!((0..4).all(|index| reply["choices"][index]["index"] == index));
        assert_eq!(reply["usage"]["prompt_tokens"], ids.concat().len());
    }
}

/// Joins chunks as a client would.
fn join(chunks: &[Value]) -> Vec<Value> {
    let mut choices = std::collections::BTreeMap::new();
    for piece in chunks.iter().flat_map(|chunk| list(&chunk["choices"])) {
        let join = |choice: &mut Value| {
            assert!(choice["finish_reason"].is_null(), "a chunk follows the end of its choice");
            choice["finish_reason"] = piece["finish_reason"].clone();
            choice["text"] =
                json!([&*choice, piece].map(|part| part["text"].as_str().unwrap()).concat());
            for (name, more) in piece["logprobs"].as_object().into_iter().flatten() {
                choice["logprobs"][name].as_array_mut().unwrap().extend_from_slice(list(more));
            }
        };
        choices.entry(piece["index"].as_u64()).and_modify(join).or_insert_with(|| piece.clone());
    }
    choices.into_values().collect()
}

#[test]
fn a_stream_joins_to_the_whole_reply() {
    let server = Running::new();
    let base = json!({ "prompt": "the ğ", "max_tokens": 40, "seed": 3 });
    for more in [
        json!({}),
        json!({ "logprobs": 3, "n": 3, "stop": ["e", "an it"] }),
        json!({ "prompt": ["one", "two"], "n": 2, "echo": true, "logprobs": 1 }),
        json!({ "max_tokens": 0 }),
    ] {
        let request = merged(&base, &more);
        server.complete(&request);
        let whole = server.complete(&request);
        let chunks = server.stream(&request);
        assert_eq!(join(&chunks), list(&whole["choices"]), "{more}");
        assert!(
            chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"] && chunk["usage"].is_null())
        );

        let with_usage = merged(&request, &json!({ "stream_options": { "include_usage": true } }));
        let last = server.stream(&with_usage).pop().unwrap();
        assert_eq!((&last["choices"], &last["usage"]), (&json!([]), &whole["usage"]), "{more}");
    }
}

#[test]
fn stops_end_a_choice_and_are_left_out() {
    let bytes = Running::new();
    let script = b"green apple".map(|byte| bytes.token(byte));
    let server = Running::with_defaults(scripted([&script[..], &[0, script[0]]].concat()));
    for (more, text, reason, count) in [
        (json!({ "stop": "een ap" }), "gr", "stop", 8),
        (json!({ "stop": ["", "een ap"], "max_tokens": 5 }), "green", "length", 5),
        (json!({ "stop_token_ids": [script[4]] }), "gree", "stop", 5),
        (json!({}), "green apple", "stop", 12),
        (json!({ "ignore_eos": true }), "green appleg", "length", 13),
    ] {
        let request = merged(&json!({ "prompt": [40], "max_tokens": 13, "seed": 0 }), &more);
        let reply = server.complete(&request);
        assert_eq!(texts(&reply), [text]);
        assert_eq!(reply["choices"][0]["finish_reason"], reason, "{more}");
        assert_eq!(reply["usage"]["completion_tokens"], count, "{more}");
        assert_eq!(join(&server.stream(&request)), list(&reply["choices"]));
    }
}

#[test]
fn a_cap_beyond_the_context_ends_with_length() {
    let server = Running::new();
    for (room, cap) in [(20, 1_000_000), (20, -1), (0, 5)] {
        let prompt = vec![40; CONTEXT - room];
        let reply =
            server.complete(&json!({ "prompt": prompt, "max_tokens": cap, "ignore_eos": true }));
        assert_eq!(reply["choices"][0]["finish_reason"], "length");
        assert_eq!(reply["usage"]["completion_tokens"], room);
    }
}

#[test]
fn null_unknown_and_neutral_fields_change_nothing() {
    let server = Running::new();
    let base = json!({ "prompt": "one", "seed": 1 });
    let nulls = ["max_tokens", "n", "stop", "stream", "logprobs", "logit_bias", "top_k", "suffix"];
    for more in [
        nulls.into_iter().map(|name| (name, Value::Null)).collect(),
        json!({ "cache_control": { "a": [1] }, "user": "u", "stream_options": { "include_usage": null } }),
        json!({ "suffix": "", "best_of": 1, "grammar": "", "response_format": { "type": "text" } }),
        json!({ "top_k": -1, "top_n_sigma": -1, "mirostat": 0, "mirostat_tau": 1, "tfs_z": 1.0 }),
        json!({ "top_k": 0, "dry_base": 3, "xtc_threshold": 0.01, "negative_prompt": "" }),
        json!({ "negative_prompt": "two", "guidance_scale": 1, "min_tokens": 0 }),
    ] {
        let reply = server.complete(&merged(&base, &more));
        assert_eq!(reply["choices"], server.complete(&base)["choices"], "{more}");
    }
}
