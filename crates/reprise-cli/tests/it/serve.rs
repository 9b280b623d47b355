use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, ChildStderr, Command};

use serde_json::{Value, json};

use crate::support::{MODEL, Outcome, Sandbox};

/// Is killed when it is dropped, as by `kill -9`.
pub struct Server {
    child: Child,
    url: String,
    log: RefCell<BufReader<ChildStderr>>,
    /// The lines of the log that have been read.
    seen: RefCell<Vec<String>>,
}

impl Server {
    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        Self::spawn(sandbox.command(&format!("serve MODEL --port 0 {flags}")))
    }

    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).into();
        let mut server = Self { child, url: String::new(), log, seen: RefCell::default() };
        let line = server
            .log_until("listening on ", 1)
            .pop()
            .unwrap_or_else(|| panic!("{}", server.whole_log()));
        server.url = line.split_once("listening on ").unwrap().1.to_owned();
        server
    }

    /// Reads on until so many lines have had these words, or the log ends, and gives those lines.
    pub fn log_until(&self, words: &str, count: usize) -> Vec<String> {
        let (log, mut seen) = (&mut *self.log.borrow_mut(), self.seen.borrow_mut());
        let lines = log.lines().map(Result::unwrap).inspect(|line| seen.push(line.clone()));
        lines.filter(|line| line.contains(words)).take(count).collect()
    }

    /// All that has been read of the log.
    pub fn whole_log(&self) -> String {
        self.seen.borrow().join("\n")
    }

    /// The status and the JSON of the reply. Null is no body.
    pub fn send(&self, method: &str, route: &str, body: &Value) -> (u16, Value) {
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .allow_non_standard_methods(true);
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{route}", self.url));
        let response = match body {
            Value::Null => agent.build().new_agent().run(request.body(()).unwrap()),
            _ => agent.build().new_agent().run(request.body(body.to_string()).unwrap()),
        };
        let response = response.unwrap().map(|mut body| body.read_to_string().unwrap());
        (response.status().as_u16(), response.body().parse().unwrap_or_default())
    }

    pub fn complete(&self, request: &Value) -> Value {
        self.send("POST", "/v1/completions", request).1
    }

    /// The choices for a prompt of 300 tokens, and how many of those were cached.
    fn long_prompt(&self) -> (Value, u64) {
        let prompt: Vec<u32> = (3..303).collect();
        let mut reply = self.complete(&json!({ "prompt": prompt, "seed": 1, "logprobs": 2 }));
        let cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
        (reply["choices"].take(), cached)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn sampling_flags_are_the_defaults_of_requests() {
    let (sandbox, flags) = (Sandbox::new(), "--seed 5 --top-k 4 --presence-penalty -0.5");
    let server = Server::start(&sandbox, flags);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    let run = sandbox.run(&format!("run MODEL hello --raw -n 20 --json {flags}")).json();
    let reply = server.complete(&json!({ "prompt": "hello", "max_tokens": 20 }));
    assert_eq!((&reply["choices"][0]["text"], &reply["model"]), (&run["text"], &json!(MODEL)));
    let reply = server.complete(&json!({ "prompt": "hello", "max_tokens": 20, "seed": 6 }));
    assert_ne!(reply["choices"][0]["text"], run["text"]);
    assert!(!sandbox.path("home").exists());
}

#[test]
fn a_taken_port_is_refused_before_the_model_is_fetched() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    Sandbox::new().run(&format!("serve no/model --port {port}")).refuses("cannot listen");
}

#[test]
fn an_empty_key_variable_does_not_open_the_server() {
    let sandbox = Sandbox::new();
    let child = sandbox.command("serve no/model").env("REPRISE_API_KEY", "").spawn().unwrap();
    Outcome::of(child).refuses("REPRISE_API_KEY has a key that is empty");
}

/// A server that may open 64 files, by the limit that `flag` names to `ulimit`, and more idle clients than that.
#[cfg(unix)]
fn crowded_server(flag: &str) -> (Server, Vec<std::net::TcpStream>) {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {flag} 64 && exec \"$@\""), "sh"]);
    command.args([env!("CARGO_BIN_EXE_reprise"), "serve", MODEL, "--port", "0", "--device", "cpu"]);
    command.env_remove("REPRISE_API_KEY").stderr(std::process::Stdio::piped());
    let server = Server::spawn(command);
    let address = server.url.trim_start_matches("http://");
    let clients = (0..80).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
    (server, clients)
}

#[cfg(unix)]
#[test]
fn a_low_soft_limit_on_files_is_raised() {
    let (mut server, _idle) = crowded_server("-Sn");
    assert_eq!(server.long_prompt().1, 0);
    server.child.kill().unwrap();
    assert!(server.log_until("cannot accept", 1).is_empty());
}

#[cfg(unix)]
#[test]
fn a_failed_accept_is_logged_once_and_the_server_recovers() {
    let (mut server, idle) = crowded_server("-n");
    assert_eq!(server.log_until("cannot accept", 1).len(), 1);
    drop(idle);
    assert_eq!(server.long_prompt().1, 0);
    server.child.kill().unwrap();
    assert!(server.log_until("cannot accept", 1).is_empty());
}

#[cfg(unix)]
#[test]
fn the_disk_cache_outlives_a_restart() {
    for signal in ["TERM", "INT"] {
        let sandbox = Sandbox::new();
        let mut first = Server::start(&sandbox, "--disk-cache 16MiB");
        let (expected, cached) = first.long_prompt();
        assert_eq!(cached, 0);
        crate::support::signal(&first.child, signal);
        assert!(first.child.wait().unwrap().success());

        let (choices, cached) = Server::start(&sandbox, "--disk-cache 16MiB").long_prompt();
        assert!(cached >= 299, "{cached}");
        assert_eq!(choices, expected);
    }
}

#[test]
fn the_disk_cache_outlives_a_kill() {
    let sandbox = Sandbox::new();
    let start = || Server::start(&sandbox, "--disk-cache 16MiB");
    // Killed at once, whatever the writer is doing.
    let (expected, _) = start().long_prompt();
    let second = start();
    assert_eq!(second.long_prompt().0, expected);

    // Killed once something is on disk.
    let has_page = || {
        let mut files = std::fs::read_dir(sandbox.path("home/kv")).unwrap();
        files.any(|file| !file.unwrap().file_name().to_string_lossy().starts_with('.'))
    };
    let pause = || std::thread::sleep(std::time::Duration::from_millis(10));
    assert!((0..6000).inspect(|_| pause()).any(|_| has_page()));
    drop(second);
    let (choices, cached) = start().long_prompt();
    assert!(cached > 0);
    assert_eq!(choices, expected);
}

#[test]
fn a_log_that_nobody_reads_does_not_stop_the_server() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &format!("--alias {}", "a".repeat(1000)));
    for _ in 0..200 {
        assert_eq!(server.send("POST", "/tokenize", &json!({ "prompt": "a" })).0, 200);
    }
}
