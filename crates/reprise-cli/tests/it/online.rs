//! The binary beside a mock hub.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::hub::Mock;
use crate::support::{MODEL, Outcome, Sandbox};

/// A sandbox beside a hub whose `owner/repo` is the tiny model.
pub struct Online {
    pub sandbox: Sandbox,
    pub hub: Mock,
}

impl Online {
    pub fn new() -> Self {
        let online = Self { sandbox: Sandbox::new(), hub: Mock::new(&[]) };
        for name in ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors"] {
            online.publish(name, name);
        }
        online
    }

    pub fn publish(&self, name: &str, fixture: &str) {
        let bytes = fs::read(Path::new(MODEL).join(fixture)).unwrap();
        self.hub.state().files.insert(name.into(), bytes);
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.run_within("", line)
    }

    pub fn run_within(&self, limit: &str, line: &str) -> Outcome {
        Outcome::of(self.command(line).env("REPRISE_MAX_WEIGHTS", limit).spawn().unwrap())
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(line);
        command.env("HF_ENDPOINT", &self.hub.hub.endpoint).env("HF_HUB_OFFLINE", "0");
        command.env("no_proxy", "*").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        command
    }

    pub fn names(&self) -> Vec<String> {
        let models = self.run("list --json").json();
        models.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
    }
}
