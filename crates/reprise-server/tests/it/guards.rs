//! Keys, origins and hosts.

use reprise_server::Options;
use serde_json::json;

use crate::support::{ROUTE, Running, json_of};

const BODY: &[u8] = br#"{"prompt": "a", "max_tokens": 1}"#;

fn strings<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

fn with_keys() -> Options {
    Options { api_keys: strings(["first", "second"]), ..Options::default() }
}

#[test]
fn a_key_is_taken_from_either_header() {
    let server = Running::with_options(with_keys());
    for (status, headers) in [
        (200, &[("authorization", "Bearer first")][..]),
        (200, &[("authorization", "bearer  second")]),
        (200, &[("x-api-key", "second")]),
        (200, &[("authorization", "Bearer placeholder"), ("x-api-key", "first")]),
        (401, &[]),
        (401, &[("authorization", "first")]),
        (401, &[("authorization", "Basic first")]),
        (401, &[("authorization", "Bearer firs")]),
        (401, &[("x-api-key", "firstsecond")]),
        (401, &[("x-api-key", "")]),
    ] {
        assert_eq!(server.send_with("POST", ROUTE, headers, BODY).status(), status, "{headers:?}");
    }
}

#[test]
fn only_health_and_the_page_need_no_key() {
    let server = Running::with_options(with_keys());
    for route in ["/health", "/", "/page/chat.js"] {
        assert_eq!(server.send("GET", route, b"").status(), 200, "{route}");
    }
    for route in ["/metrics", "/version", "/v1/models", "/page/other", "/health/", "/nothing"] {
        assert_eq!(server.send("GET", route, b"").status(), 401, "{route}");
    }
    // The refusal reaches a client that sends all of a large body before it reads.
    let refusal = server.send("POST", ROUTE, &vec![b' '; 8 << 20]);
    assert_eq!(refusal.headers()["www-authenticate"], "Bearer");
    assert!(json_of(&refusal)["error"]["message"].as_str().unwrap().contains("API key"));
}

#[test]
fn refusals_under_messages_have_anthropics_shape() {
    let server = Running::with_options(with_keys());
    for (route, header, kind) in [
        ("/v1/messages", ("x-api-key", "wrong"), "authentication_error"),
        ("/v1/messages/count_tokens", ("origin", "https://example.org"), "permission_error"),
        ("/v1/messages/nothing", ("x-api-key", "first"), "not_found_error"),
    ] {
        let refusal = json_of(&server.send_with("POST", route, &[header], b"{}"));
        assert_eq!((&refusal["type"], &refusal["error"]["type"]), (&json!("error"), &json!(kind)));
    }
}

#[test]
fn keys_share_no_cache_on_any_route() {
    let server = Running::with_options(with_keys());
    let (text, chat) = ("some words", json!([{ "role": "user", "content": "other words" }]));
    for (route, body) in [
        (ROUTE, json!({ "prompt": text, "max_tokens": 1 })),
        ("/v1/chat/completions", json!({ "messages": chat, "max_tokens": 1 })),
        ("/v1/messages", json!({ "system": "a", "messages": chat, "max_tokens": 1 })),
        ("/v1/responses", json!({ "instructions": "b", "input": text, "max_output_tokens": 1 })),
    ] {
        let computed = |key| {
            let before = server.wait_until(|stats| stats.running == 0);
            let body = body.to_string();
            let response = server.send_with("POST", route, &[("x-api-key", key)], body.as_bytes());
            assert_eq!(response.status(), 200, "{route}: {}", response.body());
            let after = server.wait_until(|stats| stats.generated_tokens > before.generated_tokens);
            after.computed_tokens - before.computed_tokens
        };
        let fresh = computed("first");
        assert_eq!((computed("second"), computed("first")), (fresh, 0), "{route}");
        assert!(fresh > 0);
    }
}

#[test]
fn foreign_hosts_are_refused_unless_allowed() {
    let allowing = |name| {
        Running::with_options(Options { allowed_hosts: strings([name]), ..Options::default() })
    };
    let ask = |server: &Running, host| server.send_with("POST", ROUTE, &[("host", host)], BODY);
    let (one, all) = (allowing("llm.example"), allowing("*"));
    for host in ["localhost", "a.localhost:80", "192.0.2.1:8080", "[::1]:1", "LLM.example.:443"] {
        assert_eq!(ask(&one, host).status(), 200, "{host}");
    }
    for host in ["example.org", "localhost.example", "127.0.0.1.example", "a.llm.example"] {
        let refusal = ask(&one, host);
        assert_eq!(refusal.status(), 403, "{host}");
        assert!(refusal.body().contains("--allow-host"));
        assert_eq!(ask(&all, host).status(), 200);
    }
}

#[test]
fn other_origins_are_refused() {
    let server = Running::new();
    let ask = |method, origin: &str| server.send_with(method, ROUTE, &[("origin", origin)], BODY);
    assert_eq!(ask("POST", &format!("http://{}", server.address)).status(), 200);
    for origin in ["https://example.org", "http://192.0.2.1", "http://127.0.0.1:1", "null"] {
        for refusal in [ask("POST", origin), ask("OPTIONS", origin)] {
            assert_eq!(refusal.status(), 403, "{origin}");
            assert!(refusal.body().contains("--allow-origin"));
            assert!(!refusal.headers().contains_key("access-control-allow-origin"));
        }
    }
}

#[test]
fn an_allowed_origin_passes_the_preflight_and_can_read_errors() {
    let origin = ("origin", "https://app.example");
    let server =
        Running::with_options(Options { allowed_origins: strings([origin.1]), ..with_keys() });
    let wanted = ("access-control-request-headers", "authorization,x-sdk");
    let preflight = server.send_with("OPTIONS", ROUTE, &[origin, wanted], b"");
    assert_eq!(preflight.headers()["access-control-allow-headers"], wanted.1);
    for (status, response) in [
        (204, preflight),
        (401, server.send_with("POST", ROUTE, &[origin], BODY)),
        (200, server.send_with("POST", ROUTE, &[origin, ("x-api-key", "first")], BODY)),
    ] {
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["access-control-allow-origin"], origin.1);
    }
    let other = [("origin", "http://app.example"), ("x-api-key", "first")];
    assert_eq!(server.send_with("POST", ROUTE, &other, BODY).status(), 403);
}
