//! A server of a test's own, and a client for it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use reprise::{Engine, EngineOptions, Model, Sampling, Stats};
use reprise_server::{Models, Options, Server};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedSender};
use ureq::Agent;
use ureq::http::{Request, Response};

pub const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/llama");
pub const ROUTE: &str = "/v1/completions";
pub const CONTEXT: usize = 2048;

pub struct Running {
    pub engine: Arc<Engine>,
    pub address: SocketAddr,
    thread: Option<(UnboundedSender<()>, JoinHandle<()>)>,
}

impl Running {
    pub fn new() -> Self {
        Self::with_defaults(Sampling::default())
    }

    pub fn with_defaults(sampling: Sampling) -> Self {
        Self::with_options(Options { sampling, ..Options::default() })
    }

    pub fn with_options(options: Options) -> Self {
        Self::with_model(&Model::loader(FIXTURE).threads(1).load().unwrap(), options)
    }

    pub fn with_model(model: &Model, options: Options) -> Self {
        let engine = Arc::new(Engine::new(model, &EngineOptions::default()).unwrap());
        let options = Options { port: 0, name: "tiny".into(), ..options };
        Self::of(Server::bind(Arc::clone(&engine), options).unwrap(), engine)
    }

    /// The `engine` is then one that the server does not have.
    pub fn with_models(models: Models, options: Options) -> Self {
        let server = Server::bind_models(models, Options { port: 0, ..options }).unwrap();
        Self::of(server, Arc::clone(&Self::new().engine))
    }

    fn of(server: Server, engine: Arc<Engine>) -> Self {
        let (address, (stop, mut signals)) = (server.address(), mpsc::unbounded_channel());
        let thread =
            std::thread::spawn(|| server.run(async move || signals.recv().await.unwrap_or(())));
        Self { engine, address, thread: Some((stop, thread)) }
    }

    pub fn signal(&self) {
        self.thread.as_ref().unwrap().0.send(()).unwrap();
    }

    /// Waits for the server to end by itself.
    pub fn join(&mut self) {
        let (_signals, thread) = self.thread.take().unwrap();
        thread.join().unwrap();
    }

    /// Ends it as two signals would.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }

    pub fn send(&self, method: &str, route: &str, body: &[u8]) -> Response<String> {
        self.send_with(method, route, &[], body)
    }

    pub fn send_with(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response<String> {
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .allow_non_standard_methods(true)
            .build()
            .new_agent();
        let request =
            Request::builder().method(method).uri(format!("http://{}{route}", self.address));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let response = match method {
            "GET" | "DELETE" | "OPTIONS" if body.is_empty() => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        response.unwrap().map(|mut body| body.read_to_string().unwrap())
    }

    /// The reply of a route that must succeed.
    #[track_caller]
    pub fn call(&self, route: &str, body: &Value) -> Value {
        let response = self.send("POST", route, body.to_string().as_bytes());
        assert_eq!(response.status(), 200, "{route} {body}: {}", response.body());
        json_of(&response)
    }

    pub fn post(&self, body: &Value) -> Response<String> {
        self.send("POST", ROUTE, body.to_string().as_bytes())
    }

    pub fn complete(&self, body: &Value) -> Value {
        let response = self.post(body);
        assert_eq!(response.status(), 200, "{body}: {}", response.body());
        json_of(&response)
    }

    /// The chunks before `[DONE]`.
    pub fn stream(&self, body: &Value) -> Vec<Value> {
        let response = self.post(&merged(body, &serde_json::json!({ "stream": true })));
        assert_eq!(response.headers()["content-type"], "text/event-stream", "{}", response.body());
        let events =
            response.body().strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        let data = events.filter(|event| !event.starts_with(':'));
        data.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap())
            .collect()
    }

    /// Sends a request, and leaves its reply unread.
    pub fn open(&self, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(self.address).unwrap(), body.to_string());
        let head =
            format!("POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        socket
    }

    /// The bound only turns a hang into a failure.
    pub fn wait_until(&self, holds: impl Fn(Stats) -> bool) -> Stats {
        for _ in 0..120_000 {
            let stats = self.engine.stats();
            if holds(stats) {
                return stats;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        panic!("the engine stays at {:?}", self.engine.stats());
    }

    /// The token that is this one byte.
    pub fn token(&self, byte: u8) -> u32 {
        (0..320).find(|&id| self.engine.model().tokenizer().token_bytes(id) == [byte]).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn json_of(response: &Response<String>) -> Value {
    assert_eq!(response.headers()["content-type"], "application/json");
    serde_json::from_str(response.body()).unwrap()
}

pub fn merged(base: &Value, more: &Value) -> Value {
    [base, more].into_iter().flat_map(|fields| fields.as_object().unwrap().clone()).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn texts(reply: &Value) -> Vec<String> {
    list(&reply["choices"]).iter().map(|choice| choice["text"].as_str().unwrap().into()).collect()
}

/// Sampling that says exactly `tokens` after a prompt of one token.
pub fn scripted(tokens: Vec<u32>) -> Sampling {
    let mut sampling = Sampling::greedy();
    sampling.stages.push(Arc::new(move |logits: &mut [f32], history: &[u32]| {
        logits[tokens[history.len() - 1] as usize] = 1e6;
    }));
    sampling
}
