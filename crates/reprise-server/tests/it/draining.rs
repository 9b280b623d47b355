//! How the server ends, and how it tells that it cannot serve.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use reprise::{GenerateOptions, Request, Sampling};
use reprise_server::Options;
use serde_json::json;

use crate::support::Running;

/// A server that samples nothing until the sender is dropped, and the socket of a request that has come so far.
fn stuck(drain_time: Duration) -> (Running, mpsc::Sender<()>, TcpStream) {
    let ((release, gate), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
    let (gate, mut sampling) = (Mutex::new(gate), Sampling::greedy());
    sampling.stages.push(Arc::new(move |_: &mut [f32], _: &[u32]| {
        let _ = (arrive.send(()), gate.lock().unwrap().recv());
    }));
    let server = Running::with_options(Options { sampling, drain_time, ..Options::default() });
    let socket = server.open(&json!({ "prompt": "a", "ignore_eos": true, "stream": true }));
    arrived.recv().unwrap();
    (server, release, socket)
}

fn rest(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

fn wait_until_unhealthy(server: &Running) -> String {
    let mut replies = (0..100_000).map(|_| server.send("GET", "/health", b""));
    replies.find(|reply| reply.status() == 503).unwrap().into_body()
}

#[test]
fn running_requests_finish_and_new_ones_are_refused() {
    let (mut server, release, socket) = stuck(Duration::MAX);
    let [_silent, mut early] = [(); 2].map(|()| TcpStream::connect(server.address).unwrap());
    assert_eq!(server.send("GET", "/health", b"").status(), 200);
    server.signal();
    assert!(wait_until_unhealthy(&server).contains("shutting down"));
    assert_eq!(server.post(&json!({ "prompt": "a" })).status(), 503);
    assert_eq!(server.send("GET", "/metrics", b"").status(), 200);
    early.write_all(b"GET /version HTTP/1.0\r\n\r\n").unwrap();
    assert!(rest(early).contains("shutting down"));
    drop(release);
    let stream = rest(socket);
    assert!(stream.contains(r#""finish_reason":"length""#) && stream.contains("[DONE]"));
    server.join();
}

#[test]
fn the_time_limit_or_a_second_signal_ends_the_drain() {
    for (drain_time, signals) in [(Duration::from_millis(20), 1), (Duration::MAX, 2)] {
        let (mut server, _release, socket) = stuck(drain_time);
        (0..signals).for_each(|_| server.signal());
        server.join();
        assert!(!rest(socket).contains("[DONE]"));
    }
}

/// A waker runs on the engine's thread, and this one takes it down.
struct Fatal;

impl Wake for Fatal {
    fn wake(self: Arc<Self>) {
        panic!("the engine dies here");
    }
}

#[test]
fn health_tells_when_the_engine_has_died() {
    let (server, release, mut socket) = stuck(Duration::ZERO);
    let mut reply =
        server.engine.submit(Request::new(vec![40], GenerateOptions::default())).unwrap();
    let waker = Waker::from(Arc::new(Fatal));
    assert!(reply.poll_next(&mut Context::from_waker(&waker)).is_pending());
    assert_eq!(server.send("GET", "/health", b"").status(), 200);
    drop(release);
    assert!(wait_until_unhealthy(&server).contains("engine"));
    assert_eq!(server.post(&json!({ "prompt": "a" })).status(), 503);

    let (mut stream, mut buffer) = (String::new(), [0; 4096]);
    while !stream.contains("[DONE]") {
        let count = socket.read(&mut buffer).unwrap();
        assert!(count > 0, "{stream}");
        stream += &String::from_utf8_lossy(&buffer[..count]);
    }
    assert!(stream.contains("server_error"), "{stream}");
}
