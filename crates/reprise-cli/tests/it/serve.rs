use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, ChildStderr, Command};

use serde_json::{Value, json};

use crate::support::{MODEL, Outcome, Sandbox};

/// Is killed when it is dropped, as by `kill -9`.
struct Server {
    child: Child,
    url: String,
    log: BufReader<ChildStderr>,
}

impl Server {
    fn start(sandbox: &Sandbox, flags: &str) -> Self {
        Self::spawn(sandbox.command(&format!("serve MODEL --port 0 {flags}")))
    }

    fn spawn(mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let address = |line: String| Some(line.split_once("listening on ")?.1.to_owned());
        let url = (&mut log).lines().find_map(|line| address(line.unwrap())).unwrap();
        Self { child, url, log }
    }

    fn complete(&self, request: &Value) -> Value {
        let post = ureq::post(format!("{}/v1/completions", self.url)).config().proxy(None).build();
        let mut response = post.content_type("application/json").send(request.to_string()).unwrap();
        serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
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
    assert!(!(&mut server.log).lines().any(|line| line.unwrap().contains("cannot accept")));
}

#[cfg(unix)]
#[test]
fn a_failed_accept_is_logged_once_and_the_server_recovers() {
    let (mut server, idle) = crowded_server("-n");
    let is_warning = |line: std::io::Result<String>| line.unwrap().contains("cannot accept");
    assert!((&mut server.log).lines().any(is_warning));
    drop(idle);
    assert_eq!(server.long_prompt().1, 0);
    server.child.kill().unwrap();
    assert!(!(&mut server.log).lines().any(is_warning));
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
