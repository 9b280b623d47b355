use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/llama");

/// A scratch folder that is the working folder, and holds all that reprise writes.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Makes the folder the tiny model, with a context that no test waits out. So a signal finds its answer running.
    #[cfg(unix)]
    pub fn with_endless_model(self) -> Self {
        for name in ["model.safetensors", "tokenizer.json", "chat_template.jinja"] {
            std::fs::copy(format!("{MODEL}/{name}"), self.path(name)).unwrap();
        }
        let config = std::fs::read_to_string(format!("{MODEL}/config.json")).unwrap();
        std::fs::write(self.path("config.json"), config.replace("2048", "100000")).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `line` is split at spaces, and `MODEL` in it stands for the tiny model.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reprise"));
        command.args(line.split_whitespace().map(|word| word.replace("MODEL", MODEL)));
        command.current_dir(&self.0).env("REPRISE_HOME", self.path("home"));
        command.env("HF_HUB_CACHE", self.path("hub")).env("HF_HUB_OFFLINE", "1");
        command.env("OLLAMA_MODELS", self.path("ollama"));
        command
            .env_remove("REPRISE_API_KEY")
            .env_remove("REPRISE_DEVICE")
            .env_remove("REPRISE_DISK_CACHE")
            .env_remove("REPRISE_DISK_CACHE_DIR");
        // Without it, Mesa's drivers write to stderr.
        command.env("XDG_RUNTIME_DIR", self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(self.command(line).stdin(Stdio::null()).spawn().unwrap())
    }

    pub fn pipe(&self, line: &str, stdin: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(line).spawn().unwrap();
        // A command that fails early does not read it.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        Outcome::of(child)
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    /// It failed with one line that holds `cause`, and gave no result.
    #[track_caller]
    pub fn refuses(self, cause: &str) {
        assert!(matches!(self.status, Some(1 | 2)) && self.stdout.is_empty(), "{self:?}");
        assert!(self.stderr.starts_with("error: ") && self.stderr.lines().count() == 1, "{self:?}");
        assert!(self.stderr.contains(cause), "no '{cause}' in {self:?}");
    }
}

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[cfg(unix)]
pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}
