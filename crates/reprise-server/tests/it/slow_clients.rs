//! Clients that stop half-way hold up nobody, and are let go.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use reprise_server::Options;
use serde_json::{Value, json};

use crate::metrics::wait_for;
use crate::support::{ROUTE, Running};

fn half_requests(server: &Running) -> [TcpStream; 3] {
    let head = format!("POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n");
    [String::new(), head.clone(), head + "\r\n{"].map(|start| {
        let mut socket = TcpStream::connect(server.address).unwrap();
        socket.write_all(start.as_bytes()).unwrap();
        socket
    })
}

/// Its reply is far more than a socket buffers, for little work.
fn flood(max_tokens: i32) -> Value {
    json!({
        "prompt": vec![40; 1500], "n": 63, "echo": true, "logprobs": 1, "max_tokens": max_tokens,
        "ignore_eos": true, "stream": true,
    })
}

#[test]
fn others_are_served_meanwhile() {
    let server = Running::new();
    let _stuck = (half_requests(&server), server.open(&flood(4)));
    server.wait_until(|stats| stats.generated_tokens == 63 * 4);
    server.complete(&json!({ "prompt": "a" }));
}

fn impatient() -> Running {
    Running::with_options(Options { patience: Duration::from_millis(300), ..Options::default() })
}

#[test]
fn a_request_that_does_not_arrive_is_ended() {
    let server = impatient();
    let [.., slow_body] = half_requests(&server).map(|mut socket| {
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        reply
    });
    assert!(slow_body.starts_with("HTTP/1.1 400") && slow_body.contains("did not arrive"));
}

#[test]
fn a_request_whose_reply_is_not_read_is_cancelled() {
    let server = impatient();
    let _socket = server.open(&flood(-1));
    wait_for(&server, r#"reprise_requests_total{outcome="cancelled"}"#, 1.0);
    server.wait_until(|stats| stats.running == 0 && stats.held_bytes == 0);
}
