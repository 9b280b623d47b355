//! Compiling and running C.

use std::path::{Path, PathBuf};
use std::process::Command;

use reprise::{Loader, Model};

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn fixture() -> PathBuf {
    source("../../tests/fixtures/llama")
}

pub fn loader() -> Loader<'static> {
    Model::loader(fixture()).threads(1)
}

/// Cargo builds it beside the tests.
pub fn library() -> PathBuf {
    let name = format!("liblibreprise{}", std::env::consts::DLL_SUFFIX);
    std::env::current_exe().unwrap().with_file_name(name)
}

pub fn compiler() -> Command {
    let mut command = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    command.args(STRICT).arg("-I").arg(source("include"));
    command
}

pub fn compile(file: &str) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(Path::new(file).file_stem().unwrap());
    let flags = ["-std=c99", "-pthread", "-o"];
    run(compiler().arg(source(file)).arg(library()).args(flags).arg(&program));
    program
}

/// The output of a command that must succeed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
