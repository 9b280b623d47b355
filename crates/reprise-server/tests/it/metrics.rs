//! `/metrics` against what the requests were.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;

use crate::support::Running;

/// All figures, once this one has the value. The bound only turns a hang into a failure.
pub fn wait_for(server: &Running, name: &str, value: f64) -> HashMap<String, f64> {
    for _ in 0..6000 {
        let text = server.send("GET", "/metrics", b"").into_body();
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let figures: HashMap<String, f64> = samples
            .map(|line| line.rsplit_once(' ').unwrap())
            .map(|(name, value)| (name.into(), value.parse().unwrap()))
            .collect();
        if figures.get(name) == Some(&value) {
            return figures;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("{name} does not reach {value}");
}

#[test]
fn totals_and_latencies_count_every_request() {
    let server = Running::new();
    let request = json!({ "prompt": [40, 41, 42], "max_tokens": 5, "n": 2, "ignore_eos": true });
    server.complete(&request);
    server.stream(&request);
    let chat = json!({ "messages": [{ "role": "user", "content": "a" }], "max_tokens": 1 });
    let reply = server.send("POST", "/v1/chat/completions", chat.to_string().as_bytes());
    let prompt = crate::support::json_of(&reply)["usage"]["prompt_tokens"].as_f64().unwrap();
    server.post(&json!({}));

    let figures = wait_for(&server, "reprise_generated_tokens_total", 21.0);
    for (name, value) in [
        ("prompt_tokens_total", 6.0 + prompt),
        ("cached_tokens_total", 3.0),
        (r#"requests_total{outcome="finished"}"#, 3.0),
        (r#"http_responses_total{status="400"}"#, 1.0),
        ("time_to_first_token_seconds_count", 3.0),
        ("time_per_token_seconds_count", 2.0),
        ("request_duration_seconds_count", 3.0),
        ("cache_usage_ratio", 0.0),
    ] {
        assert_eq!(figures[&format!("reprise_{name}")], value, "{name}");
    }
    assert!(figures["reprise_cache_used_bytes"] > 0.0);
}

#[test]
fn gauges_follow_the_load() {
    let server = Running::new();
    let long = json!({ "prompt": ["a", "b"], "n": 64, "max_tokens": -1, "ignore_eos": true });
    let socket = server.open(&long);
    server.wait_until(|stats| stats.waiting == 1);
    let busy = wait_for(&server, "reprise_requests_running", 64.0);
    assert_eq!(busy["reprise_requests_waiting"], 1.0);
    let share = busy["reprise_cache_held_bytes"] / busy["reprise_cache_size_bytes"];
    assert!(share > 0.0 && share == busy["reprise_cache_usage_ratio"]);

    drop(socket);
    let idle = wait_for(&server, "reprise_cache_held_bytes", 0.0);
    assert_eq!(idle[r#"reprise_requests_total{outcome="cancelled"}"#], 1.0);
    assert_eq!(idle["reprise_request_duration_seconds_count"], 0.0);
}
