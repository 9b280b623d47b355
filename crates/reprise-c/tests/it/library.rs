//! The header, the example and the checks in C.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use reprise::{ChatRequest, GenerateOptions, Message, Sampling};

use crate::support::*;

#[test]
fn the_header_declares_what_the_library_exports() {
    let header = fs::read_to_string(source("include/reprise.h")).unwrap();
    let words = header.split([' ', '*', '\n']).filter_map(|word| Some(word.split_once('(')?.0));
    let declared: BTreeSet<_> =
        words.filter(|name| name.starts_with("reprise_") && !name.ends_with(')')).collect();

    let flags = if cfg!(target_os = "macos") { ["-g", "-U"] } else { ["-D", "--defined-only"] };
    let symbols = run(Command::new("nm").args(flags).arg(library()));
    let names = symbols.lines().filter_map(|line| line.split(' ').next_back());
    // Only Linux has to hide the names of dependencies, as build.rs explains.
    let names = names.filter(|name| cfg!(target_os = "linux") || name.contains("reprise_"));
    assert_eq!(declared, names.map(|name| name.trim_start_matches('_')).collect());

    // Each is also called through the header, which tries its signature.
    let read = |file| fs::read_to_string(source(file)).unwrap();
    let programs =
        ["tests/it/checks.c", "tests/it/ask.c", "tests/it/retrieval.c"].map(read).concat();
    assert_eq!(declared.into_iter().find(|name| !programs.contains(name)), None);
}

#[test]
fn the_header_serves_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let (file, program) = (folder.path().join("main.cpp"), folder.path().join("main"));
    fs::write(&file, "#include <reprise.h>\nint main() { return !reprise_version(); }\n").unwrap();
    run(compiler().arg(file).arg(library()).arg("-o").arg(&program));
    run(&mut Command::new(program));
}

#[test]
fn the_example_prints_the_answer() {
    let model = loader().load().unwrap();
    let mut request = ChatRequest::new([Message::user("Why is the sky blue?")]);
    request.options = GenerateOptions::new(Sampling::greedy()).max_tokens(100);
    let mut context = model.context().unwrap();
    context.append(&model.encode_chat(&request).unwrap()).unwrap();
    let text = context.generate(&model.chat_options(&request).unwrap()).unwrap().text().unwrap();
    assert!(!text.is_empty());
    assert_eq!(run(Command::new(compile("examples/chat.c")).arg(fixture())), text + "\n");
}

#[test]
fn errors_threads_and_lifetimes_are_as_the_header_says() {
    let (program, folder) = (compile("tests/it/checks.c"), tempfile::tempdir().unwrap());
    let version = run(Command::new(program).arg(fixture()).arg(folder.path()));
    assert_eq!(version, env!("CARGO_PKG_VERSION"));
}
