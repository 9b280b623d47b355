//! Closing a socket ends its work. Each request is so long that, left to run, it would outlast the test.

use std::io::Read;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::{CONTEXT, Running};

/// As many choices as the engine runs at a time, so that the next request waits.
const CHOICES: usize = 64;

fn long(is_streamed: bool) -> Value {
    json!({ "prompt": [40], "n": CHOICES, "max_tokens": -1, "ignore_eos": true, "stream": is_streamed })
}

#[test]
fn closing_the_socket_cancels_a_running_request() {
    for is_streamed in [false, true] {
        let server = Running::new();
        let socket = server.open(&long(is_streamed));
        server.wait_until(|stats| stats.running == CHOICES);
        drop(socket);
        let stats = server.wait_until(|stats| stats.running == 0);
        assert!(stats.generated_tokens < (CHOICES * (CONTEXT - 1)) as u64, "{stats:?}");
    }
}

#[test]
fn closing_the_socket_cancels_a_queued_request() {
    let server = Running::new();
    let _first = server.open(&long(false));
    server.wait_until(|stats| stats.running == CHOICES);
    for is_streamed in [false, true] {
        let mut socket = server.open(&long(is_streamed));
        server.wait_until(|stats| stats.waiting == 1);
        if is_streamed {
            // The headers do not wait for the queue.
            let mut status = [0; 12];
            socket.read_exact(&mut status).unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
        }
        drop(socket);
        let stats = server.wait_until(|stats| stats.waiting == 0);
        assert_eq!((stats.running, stats.prompt_tokens), (CHOICES, 1));
    }
}

#[test]
fn stopping_ends_open_requests_and_lets_go_of_the_engine() {
    let mut server = Running::new();
    let _socket = server.open(&long(true));
    server.wait_until(|stats| stats.running == CHOICES);
    server.stop();
    assert_eq!(Arc::strong_count(&server.engine), 1);
    let stats = server.wait_until(|stats| stats.running == 0);
    assert!(stats.generated_tokens < (CHOICES * (CONTEXT - 1)) as u64, "{stats:?}");
}
