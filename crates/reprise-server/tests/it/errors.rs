//! Refusals: the status, the shape, and the name of the cause.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use reprise::Sampling;
use reprise_server::Options;
use serde_json::{Value, json};
use ureq::http::Response;

use crate::actor::{CHAT, MESSAGES, RESPONSES, chat, user};
use crate::support::{CONTEXT, ROUTE, Running, json_of, merged};

fn error_of(response: &Response<String>, status: u16, cause: &str) -> Value {
    assert_eq!(response.status(), status, "{cause}: {}", response.body());
    let error = json_of(response)["error"].take();
    assert!(error.as_object().unwrap().keys().eq(["message", "type", "param", "code"]));
    assert!(error["message"].as_str().unwrap().contains(cause), "{error} lacks {cause}");
    error
}

#[test]
fn a_field_that_cannot_be_honoured_is_named() {
    let server = Running::new();
    for (field, fields) in [
        ("prompt", json!({ "prompt": null })),
        ("prompt", json!({ "prompt": [1, "two"] })),
        ("prompt", json!({ "prompt": [-1] })),
        ("prompt", json!({ "prompt": vec!["a"; 129], "n": 2 })),
        ("suffix", json!({ "suffix": "end" })),
        ("best_of", json!({ "best_of": 3, "n": 2 })),
        ("mirostat", json!({ "mirostat": 1 })),
        ("grammar", json!({ "grammar": "root ::= \"a\"", "json_schema": {} })),
        ("json_schema", json!({ "json_schema": "{" })),
        ("response_format", json!({ "response_format": { "type": "json_schema" } })),
        ("min_tokens", json!({ "min_tokens": 3 })),
        ("logprobs", json!({ "logprobs": 2, "echo": true })),
        ("logprobs", json!({ "logprobs": 21 })),
        ("echo", json!({ "echo": true, "prompt": vec![vec![40; CONTEXT * 3]; 4], "n": 64 })),
        ("n", json!({ "n": 0 })),
        ("n", json!({ "n": 65 })),
        ("max_tokens", json!({ "max_tokens": -2 })),
        ("max_tokens", json!({ "max_tokens": "many" })),
        ("temperature", json!({ "temperature": -1 })),
        ("temperature", json!({ "temperature": 1e300 })),
        ("top_p", json!({ "top_p": 1.5, "stream": true })),
        ("seed", json!({ "seed": 0.5 })),
        ("stop", json!({ "stop": 7 })),
        ("logit_bias", json!({ "logit_bias": { "word": 1 } })),
        ("repeat_penalty", json!({ "repetition_penalty": 1.1, "repeat_penalty": 1.2 })),
        (
            "dry_penalty_last_n",
            json!({ "dry_multiplier": 1, "dry_penalty_last_n": 8, "repeat_penalty": 2 }),
        ),
        ("dry_sequence_breakers", json!({ "dry_sequence_breakers": ["a".repeat(1025)] })),
        ("negative_prompt", json!({ "negative_prompt": "no" })),
        ("guidance_scale", json!({ "guidance_scale": 2 })),
    ] {
        let error = error_of(&server.post(&merged(&json!({ "prompt": "a" }), &fields)), 400, field);
        assert_eq!(
            (&error["param"], &error["type"]),
            (&json!(field), &json!("invalid_request_error"))
        );
    }
}

#[test]
fn the_engines_refusals_are_the_clients_fault() {
    let server = Running::new();
    for (cause, fields) in [
        ("empty", json!({ "prompt": "" })),
        ("empty", json!({ "prompt": [] })),
        ("token 320", json!({ "prompt": [[1], [320]], "echo": true })),
        ("token 999", json!({ "logit_bias": { "999": 1 } })),
        ("token 999", json!({ "stop_token_ids": [999] })),
        ("stop strings", json!({ "stop": vec!["a"; 65] })),
    ] {
        error_of(&server.post(&merged(&json!({ "prompt": "a" }), &fields)), 400, cause);
    }
}

#[test]
fn a_prompt_beyond_the_context_gets_both_counts() {
    let server = Running::new();
    for is_streamed in [false, true] {
        let response =
            server.post(&json!({ "prompt": vec![40; CONTEXT + 1], "stream": is_streamed }));
        error_of(&response, 400, "maximum context length is 2048 tokens");
        assert_eq!(error_of(&response, 400, "2049 tokens")["code"], "context_length_exceeded");
    }
}

#[test]
fn a_prompt_far_beyond_the_context_gets_a_lower_bound_on_every_route() {
    let (server, huge) = (Running::new(), "~".repeat(1 << 20));
    let mut guided = chat(CHAT, &[user("a")]);
    (guided["negative_prompt"], guided["guidance_scale"]) = (json!(huge), json!(2));
    let chats = [CHAT, RESPONSES, MESSAGES].map(|route| (route, chat(route, &[user(&*huge)])));
    let others = [
        (CHAT, guided),
        (ROUTE, json!({ "prompt": huge })),
        (ROUTE, json!({ "prompt": ["a", huge] })),
        (ROUTE, json!({ "prompt": "a", "negative_prompt": huge, "guidance_scale": 2 })),
    ];
    for (route, request) in chats.into_iter().chain(others) {
        let response = server.send("POST", route, request.to_string().as_bytes());
        let error = json_of(&response)["error"].take();
        assert_eq!(response.status(), 400, "{route}");
        let message = error["message"].as_str().unwrap();
        match route {
            MESSAGES => assert!(message.starts_with("prompt is too long"), "{error}"),
            _ => assert_eq!(error["code"], "context_length_exceeded"),
        }
        // Each byte is a token, so the count shows where the work stopped.
        let count = message.split(' ').filter_map(|word| word.parse::<usize>().ok()).max();
        assert!((CONTEXT + 1..huge.len() / 16).contains(&count.unwrap()), "{route}: {error}");
    }
}

/// Reads one response, and gives its status.
fn next_status(socket: &mut BufReader<TcpStream>) -> u16 {
    let lines = socket.lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    socket.read_exact(&mut vec![0; length.map_or(0, |text| text.parse().unwrap())]).unwrap();
    head[0].split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_connection_outlives_every_answer_that_needs_no_body() {
    let server = Running::with_options(Options {
        api_keys: vec!["key".into()],
        allowed_origins: vec!["https://app.example".into()],
        ..Options::default()
    });
    let mut socket = BufReader::new(TcpStream::connect(server.address).unwrap());
    // More than the server reads along with the headers.
    let body = " ".repeat(1 << 20);
    for (line, header, status) in [
        ("POST /v1/nothing", "x-api-key: key", 404),
        ("POST /version", "x-api-key: key", 405),
        ("PUT /v1/completions", "x-api-key: key", 405),
        ("DELETE /v1/responses/none", "x-api-key: key", 404),
        ("POST /v1/completions", "x-api-key: wrong", 401),
        ("POST /v1/completions", "origin: https://other.example", 403),
        ("OPTIONS /v1/completions", "origin: https://app.example", 204),
        ("GET /version", "x-api-key: key", 200),
        ("POST /v1/completions", "x-api-key: key", 400),
    ] {
        let length = body.len();
        let head =
            format!("{line} HTTP/1.1\r\nhost: localhost\r\n{header}\r\ncontent-length: {length}");
        socket.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        assert_eq!(next_status(&mut socket), status, "{line}");
    }
}

#[test]
fn bad_bodies_and_routes_get_json_errors() {
    let server = Running::new();
    let deep = format!(r#"{{"prompt": {}"#, "[".repeat(100_000));
    for body in [&b""[..], b"{", b"[]", b"{\"prompt\": \"\xff\"}", b"{} {}", deep.as_bytes()] {
        error_of(&server.send("POST", ROUTE, body), 400, "JSON");
    }
    error_of(&server.send("POST", "/v1/nothing", b""), 404, "/v1/nothing");
    let response = server.send("GET", ROUTE, b"");
    error_of(&response, 405, "GET");
    assert_eq!(response.headers()["allow"], "POST");

    let mut body = br#"{"prompt": "a"}"#.to_vec();
    body.resize(8 << 20, b' ');
    assert_eq!(server.send("POST", ROUTE, &body).status(), 200);
    body.push(b' ');
    error_of(&server.send("POST", ROUTE, &body), 413, "8388608");
}

#[test]
fn a_compressed_body_is_read_up_to_the_limit() {
    let server = Running::new();
    let gzip: fn(&[u8]) -> Vec<u8> = |body| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    };
    let zstd: fn(&[u8]) -> Vec<u8> = |body| zstd::encode_all(body, 1).unwrap();
    let request = json!({ "prompt": "tide", "max_tokens": 4, "seed": 1 });
    let send =
        |name, body: &[u8]| server.send_with("POST", ROUTE, &[("content-encoding", name)], body);
    let mut body = request.to_string().into_bytes();
    assert_eq!([send("identity", &body).status(), send("UTF-8", &body).status()], [200; 2]);
    error_of(&send("br", &body), 415, "use gzip, zstd or none");

    body.resize(8 << 20, b' ');
    for (name, compress) in [("gzip", gzip), ("zstd", zstd)] {
        let whole = compress(&body);
        assert_eq!(json_of(&send(name, &whole))["choices"], server.complete(&request)["choices"]);
        error_of(&send(name, &whole[..whole.len() - 3]), 400, "Content-Encoding");
        error_of(&send(name, b"{\"prompt\": \"a\"}"), 400, "Content-Encoding");
        error_of(&send(name, &compress(&[&body[..], b" "].concat())), 413, "8388608");
    }
}

#[test]
fn a_full_queue_refuses_until_there_is_room() {
    let server = Running::new();
    let long =
        json!({ "prompt": ["a", "b", "c", "d"], "n": 64, "max_tokens": -1, "ignore_eos": true });
    let mut sockets = Vec::new();
    for count in 1..=4 {
        sockets.push(server.open(&long));
        server.wait_until(|stats| stats.waiting == 4 * count - 1);
    }
    let response = server.post(&json!({ "prompt": "a" }));
    assert_eq!(error_of(&response, 429, "1024")["type"], "rate_limit_error");
    assert_eq!(response.headers()["retry-after"], "1");
    assert_eq!(server.send("GET", "/health", b"").status(), 200);

    drop(sockets);
    server.wait_until(|stats| stats.waiting + stats.running == 0);
    server.complete(&json!({ "prompt": "a" }));
}

#[test]
fn a_failure_while_generating_ends_that_request_alone() {
    let mut sampling = Sampling::greedy();
    sampling.stages.push(Arc::new(|_: &mut [f32], history: &[u32]| assert_ne!(history.len(), 3)));
    let server = Running::with_defaults(sampling);
    let request = json!({ "prompt": [40], "logprobs": 0, "ignore_eos": true });
    assert_eq!(error_of(&server.post(&request), 500, "stage")["type"], "server_error");
    let chunks = server.stream(&request);
    assert_eq!((chunks.len(), &chunks[2]["error"]["type"]), (3, &json!("server_error")));
    server.complete(&merged(&request, &json!({ "max_tokens": 2 })));
}
