//! Receipts on every route, `/verify`, and probabilities after the grammar.

use reprise::Sampling;
use reprise_server::Options;
use serde_json::{Value, json};

use crate::infill::code_model;
use crate::support::{Running, json_of, list, merged};

/// Those anywhere in a reply, or in the events of a stream.
fn receipts_in(reply: &str) -> Vec<Value> {
    let starts = reply.match_indices(r#"{"reprise_receipt""#).map(|(start, _)| &reply[start..]);
    starts
        .map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next().unwrap().unwrap())
        .collect()
}

#[test]
fn every_route_gives_receipts_that_a_server_with_other_defaults_verifies() {
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.top_k) = (0.8, 9);
    let server = Running::with_model(&code_model(), Options { sampling, ..Options::default() });
    let other = Running::with_model(
        &code_model(),
        Options { sampling: Sampling::greedy(), ..Options::default() },
    );
    let (messages, options) =
        (json!([{ "role": "user", "content": "Hi" }]), json!({ "num_predict": 9 }));
    for (route, body, count) in [
        ("/v1/chat/completions", json!({ "messages": messages, "n": 2 }), 2),
        ("/v1/completions", json!({ "prompt": ["a", "b"], "n": 2 }), 4),
        ("/v1/responses", json!({ "input": "Hi" }), 1),
        ("/v1/messages", json!({ "messages": messages }), 1),
        ("/api/chat", json!({ "messages": messages, "options": options }), 1),
        ("/api/generate", json!({ "prompt": "Hi", "raw": true, "options": options }), 1),
        (
            "/infill",
            json!({ "input_prefix": "a", "input_suffix": "b", "samplers": ["top_k", "infill"] }),
            1,
        ),
    ] {
        let send = |more: Value| {
            let body = merged(&body, &merged(&json!({ "max_tokens": 9 }), &more));
            receipts_in(server.send("POST", route, body.to_string().as_bytes()).body())
        };
        assert_eq!(send(json!({})), [] as [Value; 0]);
        for is_streamed in [false, true] {
            let receipts = send(json!({ "return_receipt": true, "stream": is_streamed }));
            assert_eq!(receipts.len(), count, "{route}");
            for mut receipt in receipts {
                assert!(route == "/infill" || receipt["settings"]["temperature"] == 0.8);
                let verdict = other.call("/verify", &json!({ "receipt": receipt }));
                assert_eq!(
                    [&verdict["verified"], &verdict["complete"]],
                    [true, true],
                    "{route}: {verdict}"
                );
                let wrong = if receipt["tokens"][0] == 70 { 71 } else { 70 };
                let own = std::mem::replace(&mut receipt["tokens"][0], wrong.into());
                let verdict = other.call("/verify", &json!({ "receipt": receipt }));
                assert_eq!(
                    json!([verdict["verified"], verdict["index"], verdict["expected"]]),
                    json!([false, 0, own])
                );
            }
        }
    }
}

#[test]
fn a_verdict_gives_the_text_or_the_part_that_differs_and_a_bad_receipt_is_an_error() {
    let server = Running::new();
    let choice = server.complete(
        &json!({ "prompt": "a", "return_receipt": true, "seed": -2, "logit_bias": { "1": -99 } }),
    )["choices"][0]
        .take();
    assert_eq!(choice["receipt"]["seed"], -2);
    assert_eq!(server.call("/verify", &choice)["text"], choice["text"]);
    let other = Running::with_model(&code_model(), Options::default());
    assert_eq!(other.call("/verify", &choice)["part"], "vocabulary");
    for body in
        [json!({}), json!({ "receipt": "text" }), json!({ "receipt": { "reprise_receipt": 1 } })]
    {
        let response = server.send("POST", "/verify", body.to_string().as_bytes());
        assert_eq!(
            (response.status().as_u16(), &json_of(&response)["error"]["param"]),
            (400, &json!("receipt"))
        );
    }
    let huge = json!({ "prompt": ["a", "b", "c", "d"], "n": 64, "return_receipt": true, "user": "a".repeat(2 << 20) });
    assert_eq!(json_of(&server.post(&huge))["error"]["param"], "return_receipt");
    let cut =
        json!({ "input_prefix": "a", "input_suffix": "b", "n_indent": 2, "return_receipt": true });
    assert_eq!(
        json_of(&other.send("POST", "/infill", cut.to_string().as_bytes()))["error"]["param"],
        "return_receipt"
    );
}

#[test]
fn probabilities_after_the_grammar_add_up_over_the_labels() {
    let server = Running::new();
    let body = json!({
        "messages": [{ "role": "user", "content": "Which?" }], "temperature": 0, "logprobs": true, "top_logprobs": 9,
        "structured_outputs": { "choice": ["A", "B", "C"] }, "post_sampling_probs": true,
    });
    let first =
        server.call("/v1/chat/completions", &body)["choices"][0]["logprobs"]["content"][0].take();
    let probabilities =
        Vec::from_iter(list(&first["top_probs"]).iter().map(|it| it["prob"].as_f64().unwrap()));
    assert!(
        probabilities.len() == 3 && (probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-5,
        "{first}"
    );
    assert_eq!(
        (&first["prob"], &first["top_logprobs"]),
        (&json!(probabilities[0]), &first["top_probs"])
    );
    let echoed = json!({ "prompt": "a", "echo": true, "logprobs": 1, "post_sampling_probs": true });
    assert_eq!(json_of(&server.post(&echoed))["error"]["param"], "post_sampling_probs");
}
