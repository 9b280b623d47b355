//! Which models are in memory. Each is the tiny Llama, and claims to take a number of bytes.

use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reprise::{Engine, EngineOptions, GenerateOptions, Model, Sampling};
use reprise_server::{Cause, Defaults, Description, Loaded, Models, Offer, Options, Source};
use serde_json::{Value, json};

use crate::support::{FIXTURE, Running, json_of, list, texts};

/// A model's engine waits while this is locked.
type Gate = Arc<Mutex<()>>;

#[derive(Clone)]
struct Claiming {
    bytes: u64,
    gate: Gate,
    /// The step that fails, if one does.
    fault: Option<&'static str>,
}

impl Claiming {
    fn model(&self, step: &str) -> Result<Model, Cause> {
        assert_ne!(self.fault, Some("panic"));
        if self.fault == Some(step) {
            return Err(format!("it broke in {step}").into());
        }
        Ok(Model::loader(FIXTURE).threads(1).load()?)
    }
}

impl Source for Claiming {
    fn describe(&self) -> Result<Description, Cause> {
        Ok(Description::new(&self.model("describe")?, 100, self.bytes, Defaults::default()))
    }

    fn load(&self, _: Arc<AtomicBool>) -> Result<Loaded, Cause> {
        let engine = Engine::new(&self.model("load")?, &EngineOptions::default())?;
        let (gate, mut sampling) = (Arc::clone(&self.gate), Sampling::greedy());
        sampling.stages.push(Arc::new(move |_: &mut [f32], _: &[u32]| drop(gate.lock())));
        let defaults =
            Defaults { generation: GenerateOptions::new(sampling), ..Defaults::default() };
        Ok(Loaded::new(Arc::new(engine), defaults, Some(self.bytes)))
    }
}

fn claiming(bytes: u64) -> Claiming {
    Claiming { bytes, gate: Gate::default(), fault: None }
}

/// The budget is 25 bytes.
fn serving<const N: usize>(sources: [(&str, Claiming); N]) -> Running {
    let offers = sources.map(|(name, source)| Arc::new(Offer::new(name.into(), source)));
    Running::with_models(Models::on_demand(offers.to_vec(), 25), Options::default())
}

fn request(model: &str) -> Value {
    json!({ "model": model, "prompt": "a", "max_tokens": 4, "ignore_eos": true })
}

fn loaded(server: &Running) -> Vec<String> {
    let reply = json_of(&server.send("GET", "/api/ps", b""));
    let mut names = Vec::from_iter(
        list(&reply["models"]).iter().map(|it| it["name"].as_str().unwrap().to_owned()),
    );
    names.sort();
    names
}

fn figure(server: &Running, name: &str) -> f64 {
    let metrics = server.send("GET", "/metrics", b"").into_body();
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(&format!("reprise_{name} "))?.parse().ok())
        .unwrap()
}

/// The bound only turns a hang into a failure.
fn wait_until(holds: impl Fn() -> bool) {
    assert!((0..12_000).inspect(|_| std::thread::sleep(Duration::from_millis(5))).any(|_| holds()));
}

/// Starts a request on a model whose gate is shut, and waits until its prompt is being worked on.
fn occupy(server: &Running, model: &str) -> TcpStream {
    let mut body = request(model);
    body["stream"] = true.into();
    let socket = server.open(&body);
    socket.peek(&mut [0]).unwrap();
    socket
}

#[test]
fn the_least_recently_used_model_gives_way_and_the_totals_stay() {
    let server = serving([
        ("a", claiming(10)),
        ("b", claiming(10)),
        ("c", claiming(10)),
        ("small", claiming(4)),
    ]);
    assert_eq!(list(&json_of(&server.send("GET", "/v1/models", b""))["data"]).len(), 4);
    assert!(loaded(&server).is_empty());
    for (name, expected) in [
        ("small", "small"),
        ("a", "a small"),
        ("b", "a b small"),
        ("a", "a b small"),
        // The small one is older, but would not make room.
        ("c", "a c small"),
    ] {
        assert_eq!(server.complete(&request(name))["model"], name);
        assert_eq!(loaded(&server).join(" "), expected);
    }
    assert_eq!(
        ["model_loads_total", "memory_reserved_bytes"].map(|name| figure(&server, name)),
        [4.0, 24.0]
    );
    wait_until(|| figure(&server, "generated_tokens_total") == 20.0);
}

#[test]
fn a_running_request_is_never_cut_and_a_waiting_one_is_not_starved() {
    let a = claiming(20);
    let server = serving([("a", a.clone()), ("b", claiming(20)), ("small", claiming(4))]);
    let expected = texts(&server.complete(&request("a")));
    let shut = a.gate.lock().unwrap();
    let mut running = occupy(&server, "a");
    std::thread::scope(|scope| {
        let for_b = scope.spawn(|| server.complete(&request("b")));
        wait_until(|| figure(&server, "requests_waiting") == 1.0);
        // What fits beside the running model does not wait. It is loaded after b has been measured.
        server.complete(&request("small"));
        let for_a = scope.spawn(|| server.complete(&request("a")));
        wait_until(|| figure(&server, "requests_waiting") == 2.0);
        assert_eq!(loaded(&server), ["a", "small"]);

        drop(shut);
        let mut reply = Vec::new();
        while !reply.ends_with(b"[DONE]") {
            reply.extend(std::io::Read::bytes(&mut running).next().unwrap());
        }
        assert!(String::from_utf8_lossy(&reply).contains(r#""finish_reason":"length""#));
        assert_eq!(
            [for_b, for_a].map(|it| texts(&it.join().unwrap())),
            [expected.clone(), expected]
        );
    });
    assert_eq!(figure(&server, "model_loads_total"), 4.0);
}

#[test]
fn a_wait_that_is_given_up_unloads_nothing() {
    let a = claiming(20);
    let server = serving([("a", a.clone()), ("b", claiming(20))]);
    let shut = a.gate.lock().unwrap();
    let _running = occupy(&server, "a");
    let waiting = server.open(&request("b"));
    wait_until(|| figure(&server, "requests_waiting") == 1.0);
    drop(waiting);
    wait_until(|| figure(&server, "requests_waiting") == 0.0);
    let _next = occupy(&server, "a");
    drop(shut);
    server.complete(&request("a"));
    assert_eq!(figure(&server, "model_loads_total"), 1.0);
}

#[test]
fn a_failed_load_harms_no_other_model() {
    let faulty = |bytes, step| Claiming { fault: Some(step), ..claiming(bytes) };
    let server = serving([
        ("good", claiming(20)),
        ("describe", faulty(20, "describe")),
        ("load", faulty(5, "load")),
        ("panic", faulty(5, "panic")),
    ]);
    server.complete(&request("good"));
    for (name, words) in
        [("describe", "it broke in describe"), ("load", "it broke in load"), ("panic", "failed")]
    {
        let response = server.post(&request(name));
        assert!(response.status() == 500 && response.body().contains(words), "{}", response.body());
    }
    assert_eq!(server.complete(&request("good"))["timings"]["cache_n"], 1);
    assert_eq!(list(&json_of(&server.send("GET", "/api/tags", b""))["models"]).len(), 4);
    assert_eq!(server.send("GET", "/health", b"").status(), 200);
}

#[test]
fn keep_alive_loads_unloads_and_expires() {
    let server = serving([("a", claiming(10)), ("b", claiming(10))]);
    let ask =
        |body: Value| json_of(&server.send("POST", "/api/generate", body.to_string().as_bytes()));
    assert_eq!(ask(json!({ "model": "a", "keep_alive": 0 }))["done_reason"], "unload");
    assert_eq!(figure(&server, "model_loads_total"), 0.0);
    assert_eq!(ask(json!({ "model": "a", "keep_alive": "-1s" }))["done_reason"], "load");
    ask(
        json!({ "model": "b", "prompt": "x", "keep_alive": "50ms", "stream": false, "options": { "num_predict": 2 } }),
    );
    wait_until(|| figure(&server, "models_loaded") == 1.0);
    assert_eq!(loaded(&server), ["a"]);
    ask(json!({ "model": "a", "keep_alive": 0 }));
    assert!(loaded(&server).is_empty());
    wait_until(|| figure(&server, "models_loaded") == 0.0);
}

#[test]
fn an_unknown_name_gets_the_choices_in_each_protocols_shape() {
    let server = serving([("a", claiming(10)), ("b", claiming(10))]);
    for (route, pointer, expected) in [
        ("/v1/chat/completions", "/error/code", "model_not_found"),
        ("/v1/embeddings", "/error/param", "model"),
        ("/tokenize", "/error/param", "model"),
        ("/v1/messages", "/error/type", "not_found_error"),
        ("/api/chat", "/error", "model 'c' not found; use one of: a, b"),
        ("/api/show", "/error", "model 'c' not found; use one of: a, b"),
    ] {
        let response = server.send("POST", route, br#"{"model": "c"}"#);
        assert_eq!(response.status(), 404);
        assert_eq!(json_of(&response).pointer(pointer).unwrap(), expected);
    }
    assert_eq!(server.post(&request(FIXTURE)).status(), 404);
    assert!(
        server
            .post(&json!({ "prompt": "a" }))
            .body()
            .contains("model is required; use one of: a, b")
    );
    let status = |path: &str| server.send("GET", path, b"").status().as_u16();
    assert_eq!(
        ["/v1/models/b%3Alatest", "/v1/models/c", "/tokenizer_info"].map(status),
        [200, 404, 400]
    );
    assert!(loaded(&server).is_empty());
    assert_eq!(status("/tokenizer_info?model=b"), 200);
}

#[test]
fn room_that_a_waiting_model_needs_is_not_given_to_a_later_one() {
    let a = claiming(10);
    let server = serving([("a", a.clone()), ("b", claiming(10)), ("large", claiming(20))]);
    let shut = a.gate.lock().unwrap();
    let _running = occupy(&server, "a");
    std::thread::scope(|scope| {
        for (name, waiting) in [("large", 1.0), ("b", 2.0)] {
            let server = &server;
            scope.spawn(move || server.complete(&request(name)));
            wait_until(|| figure(server, "requests_waiting") == waiting);
        }
        drop(shut);
    });
    assert_eq!(loaded(&server), ["b"]);
}

#[test]
fn requests_that_wait_for_one_model_hold_up_no_other() {
    let a = claiming(20);
    let server = serving([("a", a.clone()), ("b", claiming(20)), ("small", claiming(4))]);
    let _shut = a.gate.lock().unwrap();
    let _running = occupy(&server, "a");
    let _waiting: Vec<_> = (0..256).map(|_| server.open(&request("b"))).collect();
    wait_until(|| figure(&server, "requests_waiting") == 256.0);
    assert_eq!(server.post(&request("b")).status(), 429);
    server.complete(&request("small"));
}

#[test]
fn a_name_is_found_as_ollamas_clients_spell_it() {
    let names = [
        "chat",
        "Chat",
        "llama3.2:latest",
        "qwen3:4b",
        "A/b:Q8_0",
        "A/b:Q4_K_M",
        "A/c:F16",
        "A/d:F16",
        "A/d:Q5_0",
        "hf.co/e/f:Q2_K",
    ];
    let server = serving(names.map(|name| (name, claiming(1))));
    for (wanted, expected) in [
        ("Chat", Some("Chat")),
        ("CHAT:latest", Some("chat")),
        ("llama3.2", Some("llama3.2:latest")),
        ("registry.ollama.ai/library/llama3.2", Some("llama3.2:latest")),
        ("qwen3", None),
        ("hf.co/a/b:q8_0", Some("A/b:Q8_0")),
        ("A/b", Some("A/b:Q4_K_M")),
        ("A/c", Some("A/c:F16")),
        ("A/d", None),
        ("e/f", Some("hf.co/e/f:Q2_K")),
        ("%2E%2Fchat", None),
    ] {
        let found = json_of(&server.send("GET", &format!("/v1/models/{wanted}"), b""));
        assert_eq!(found["id"].as_str(), expected, "{wanted}");
    }
}
