//! A hub with one repository. Like the real one, it pages listings and redirects large files to
//! a second server.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use percent_encoding::percent_decode_str;
use reprise_hub::{Error, Found, Hub, Progress, Query, Remote};
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const REPO: &str = "owner/repo";
pub const COMMIT: &str = "1111111111111111111111111111111111111111";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
pub const MODEL: [&str; 5] =
    ["config.json", "generation_config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"];
const PAGE: usize = 3;

#[derive(Clone, Default)]
pub struct Request {
    pub path: String,
    pub offset: usize,
    /// The end of the range, if it has one.
    pub end: Option<usize>,
    pub is_ranged: bool,
    pub token: Option<String>,
    pub to_storage: bool,
    pub tunnelled: bool,
}

impl Request {
    /// A download asks for a range only to resume.
    pub fn is_for_header(&self) -> bool {
        self.is_ranged && self.offset == 0
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Send only this much of the body.
    pub cut: Option<usize>,
    /// Then keep the connection open and silent.
    pub stall: bool,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), cut: None, stall: false }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

type Fault = Box<dyn FnMut(&Request, &mut Response) + Send>;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: String,
    /// Listed in place of every large file's hash.
    pub false_hash: Option<String>,
    pub lists_only_main: bool,
    pub fault: Option<Fault>,
    requests: Vec<Request>,
    storage: String,
}

pub struct Mock {
    pub hub: Hub,
    pub home: TempDir,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn new(names: &[&str]) -> Self {
        let files = names.iter().map(|name| (name.to_string(), contents(name))).collect();
        let state =
            Arc::new(Mutex::new(State { files, commit: COMMIT.into(), ..State::default() }));
        let storage = serve(&state, true);
        state.lock().unwrap().storage = storage;
        let home = tempfile::tempdir().unwrap();
        let mut hub = Hub::new(home.path().join("hub"));
        hub.endpoint = serve(&state, false);
        Self { hub, home, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn fault(&self, fault: impl FnMut(&Request, &mut Response) + Send + 'static) {
        self.state().fault = Some(Box::new(fault));
    }

    pub fn resolve(&self, model: &str) -> Result<PathBuf, Error> {
        self.ask(Query::new(model)).map(|found| found.path)
    }

    pub fn resolve_text(&self) -> PathBuf {
        self.ask(Query { text_only: true, ..Query::new(REPO) }).unwrap().path
    }

    pub fn ask(&self, query: Query<'_>) -> Result<Found, Error> {
        self.hub.resolve(query, &mut |_| {})
    }

    pub fn watch(&self, mut progress: impl FnMut(Progress<'_>)) -> Result<PathBuf, Error> {
        self.hub.resolve(Query::new(REPO), &mut progress).map(|found| found.path)
    }

    pub fn remove(&self, model: &str) -> Result<Option<u64>, Error> {
        self.hub.remove(model, &is_model, &[])
    }

    /// The name and the size of each model in the cache.
    pub fn listed(&self) -> Vec<(String, u64)> {
        let mut models = Vec::from_iter(
            self.hub.list(&is_model, &|_, _| Vec::new()).into_iter().map(|m| (m.name, m.bytes)),
        );
        models.sort();
        models
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    /// The offset of each request to download a large file since the last call.
    pub fn offsets(&self) -> Vec<usize> {
        let requests = self.requests();
        requests.iter().filter(|r| r.to_storage && !r.is_for_header()).map(|r| r.offset).collect()
    }

    /// The name of each file whose header was requested since the last call.
    pub fn headers_read(&self) -> Vec<String> {
        let requests = self.requests().into_iter().filter(|r| r.to_storage && r.is_for_header());
        requests.map(|r| r.path.splitn(6, '/').last().unwrap().into()).collect()
    }

    /// A path inside the repository's cache folder.
    pub fn cached(&self, path: &str) -> PathBuf {
        self.hub.cache.join("models--owner--repo").join(path)
    }

    pub fn snapshot(&self) -> PathBuf {
        self.cached(&format!("snapshots/{COMMIT}"))
    }

    /// Writes a file into the repository's cache folder, as another program might.
    pub fn plant(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.cached(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}

/// 1,000 bytes that differ from file to file.
pub fn contents(name: &str) -> Vec<u8> {
    (0..).flat_map(|line| format!("{line} {name}\n").into_bytes()).take(1000).collect()
}

/// Stands for a reader of headers. A file that starts with `M` is a model, and one with `C` a companion.
pub fn is_model(path: &Path, remote: Remote<'_>) -> Option<bool> {
    let mut first = [0];
    match remote(path) {
        Some((_, read_at)) => read_at(0, &mut first).ok()?,
        None => fs::File::open(path).ok()?.read_exact(&mut first).ok()?,
    }
    [(b"M", true), (b"C", false)].iter().find(|(mark, _)| **mark == first).map(|(_, it)| *it)
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&SHA256, bytes)
}

/// Asserts that `folder` holds these files, intact, and no others.
#[track_caller]
pub fn assert_holds(folder: &Path, names: &[&str]) {
    for name in names {
        assert!(fs::read(folder.join(name)).unwrap() == contents(name), "{name} differs");
    }
    assert_eq!(count_files(folder), names.len());
}

pub fn count_files(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|child| child.unwrap().path());
    paths.map(|path| if path.is_dir() { count_files(&path) } else { 1 }).sum()
}

#[track_caller]
pub fn assert_says(result: Result<impl Debug, Error>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

fn hex(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_large(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

fn serve(state: &Arc<Mutex<State>>, to_storage: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let state = state.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            std::thread::spawn(move || converse(&stream, &state, to_storage));
        }
    });
    address
}

/// Answers one request. As a proxy, it accepts the tunnel and answers what comes through itself.
fn converse(mut stream: &TcpStream, state: &Mutex<State>, to_storage: bool) -> Option<()> {
    let mut request = Request { to_storage, ..Request::default() };
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let mut read_head = || lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>();
    let mut head = read_head();
    if head.first()?.starts_with("CONNECT") {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        (head, request.tunnelled) = (read_head(), true);
    }
    let header = |prefix| head.iter().find_map(|line| line.strip_prefix(prefix));
    request.path = head.first()?.split(' ').nth(1)?.into();
    request.token = header("authorization: Bearer ").map(String::from);
    if let Some((first, last)) = header("range: bytes=").and_then(|range| range.split_once('-')) {
        (request.offset, request.is_ranged) = (first.parse().unwrap(), true);
        request.end = last.parse().ok().map(|last: usize| last + 1);
    }

    let Response { status, headers, body, cut, stall } = state.lock().unwrap().respond(request);
    let headers: String = headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
    let length = body.len();
    let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\n{headers}");
    stream.write_all(format!("{head}connection: close\r\n\r\n").as_bytes()).ok()?;
    stream.write_all(&body[..cut.unwrap_or(length).min(length)]).ok()?;
    if stall {
        stream.read_to_end(&mut Vec::new()).ok()?;
    }
    Some(())
}

impl State {
    fn respond(&mut self, request: Request) -> Response {
        let mut response = self.route(&request);
        if let Some(fault) = &mut self.fault {
            fault(&request, &mut response);
        }
        self.requests.push(request);
        response
    }

    fn route(&self, request: &Request) -> Response {
        let Request { path, offset, .. } = request;
        let listed = if self.lists_only_main { "main" } else { &self.commit };
        let tree = format!("/api/models/{REPO}/tree/{listed}?recursive=true");
        if let Some(revision) = path.strip_prefix(&format!("/api/models/{REPO}/revision/")) {
            if ["main", "refs%2Fpr%2F1", &self.commit].contains(&revision) {
                Response::new(200, json!({ "sha": self.commit }).to_string())
            } else {
                Response::new(404, "").with("x-error-code", "RevisionNotFound")
            }
        } else if let Some(cursor) = path.strip_prefix(&tree) {
            let first = cursor.strip_prefix("&cursor=").map_or(0, |n| n.parse().unwrap());
            let mut items = vec![json!({ "type": "directory", "path": "a", "oid": "", "size": 0 })];
            items.extend(self.files.keys().skip(first).take(PAGE).map(|name| self.item(name)));
            let page = Response::new(200, json!(items).to_string());
            match first + PAGE {
                next if next >= self.files.len() => page,
                next => page.with("link", format!("<{tree}&cursor={next}>; rel=\"next\"")),
            }
        } else if let Some(name) = path.strip_prefix(&format!("/{REPO}/resolve/{}/", self.commit)) {
            let bytes = &self.files[&*percent_decode_str(name).decode_utf8_lossy()];
            if is_large(name) && !request.to_storage {
                Response::new(302, "").with("location", format!("{}{path}", self.storage))
            } else if request.is_ranged {
                let end = request.end.unwrap_or(bytes.len());
                let range = format!("bytes {offset}-{}/{}", end - 1, bytes.len());
                Response::new(206, &bytes[*offset..end]).with("content-range", range)
            } else {
                Response::new(200, bytes.clone())
            }
        } else {
            Response::new(401, "")
        }
    }

    fn item(&self, name: &str) -> Value {
        let bytes = &self.files[name];
        let object = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
        let oid = hex(&SHA1_FOR_LEGACY_USE_ONLY, &object);
        let mut item = json!({ "type": "file", "path": name, "oid": oid, "size": bytes.len() });
        if is_large(name) {
            let oid = self.false_hash.clone().unwrap_or_else(|| sha256(bytes));
            item["lfs"] = json!({ "oid": oid, "size": bytes.len(), "pointerSize": 134 });
        }
        item
    }
}
