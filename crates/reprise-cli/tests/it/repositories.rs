//! Repositories as people publish them and name them.

use std::fs;
use std::path::Path;

use crate::online::Online;
use crate::support::MODEL;

/// The tiny GGUF file, with the first `old` in it replaced by as many other bytes.
fn edited(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut file = gguf();
    let at = position(&file, old);
    file[at..][..old.len()].copy_from_slice(new);
    file
}

fn gguf() -> Vec<u8> {
    fs::read(Path::new(MODEL).join("model.gguf")).unwrap()
}

fn position(file: &[u8], text: &[u8]) -> usize {
    file.windows(text.len()).position(|window| window == text).unwrap()
}

/// The first `llama` in the file is its architecture.
fn draft_head() -> Vec<u8> {
    edited(b"llama", b"x-mtp")
}

fn with_unknown_type() -> Vec<u8> {
    let (mut file, name) = (gguf(), b"blk.0.ffn_up.weight");
    // A rank and two sizes lie between a matrix's name and its type.
    let at = position(&file, name) + name.len() + 4 + 2 * 8;
    file[at] = 200;
    file
}

fn repository<const N: usize>(files: [(&str, Vec<u8>); N]) -> Online {
    let online = Online::new();
    online.hub.state().files = files.map(|(name, bytes)| (name.into(), bytes)).into();
    online
}

#[test]
fn draft_heads_are_passed_over_whatever_their_names() {
    let online = repository([
        ("m-F16.gguf", gguf()),
        ("eagle3-m-Q8_0.gguf", draft_head()),
        ("small-Q4_K_M.gguf", draft_head()),
    ]);
    online.run("pull owner/repo:small-Q4_K_M.gguf").refuses("small-Q4_K_M.gguf is a draft head");
    online.run("run owner/repo hi -t 1 -n 1").ok();
    assert_eq!(online.hub.offsets(), [0]);
    online.sandbox.run("run owner/repo hi -t 1 -n 1").ok();
    assert_eq!(online.names(), ["owner/repo:F16"]);
}

#[test]
fn a_file_that_cannot_run_is_not_downloaded_and_one_that_can_is_named() {
    let cut_off = gguf()[..100_000].into();
    for (file, words) in [
        (with_unknown_type(), "has the type number 200"),
        (edited(b"blk.0.ffn_up", b"blk.0.ffn_UP"), "ffn_"),
        (cut_off, "m-Q4_K_M.gguf is cut off on the hub; use another"),
        (b"<html></html>".into(), "m-Q4_K_M.gguf is not a GGUF file"),
    ] {
        let online = repository([
            ("m-Q4_K_M.gguf", file),
            ("m-Q6_K.gguf", with_unknown_type()),
            ("m-F16.gguf", gguf()),
        ]);
        let refused = online.run("pull owner/repo");
        assert!(
            refused.stderr.ends_with("has owner/repo:F16, which can run here\n"),
            "{refused:?}"
        );
        refused.refuses(words);
        assert!(online.hub.offsets().is_empty());
    }
}

#[test]
fn a_folder_that_cannot_run_is_refused_by_its_small_files_and_headers() {
    let awq = r#"{"quantization_config": {"quant_method": "awq"},"#;
    for (name, old, new, words, headers) in [
        ("config.json", "{", awq, "downloaded: config.json uses", 0),
        ("config.json", r#""intermediate_size": "#, r#""intermediate_size": 1"#, "the shape", 1),
        ("tokenizer.json", "{", "[", "tokenizer", 1),
    ] {
        let online = Online::new();
        let text = fs::read_to_string(Path::new(MODEL).join(name)).unwrap().replacen(old, new, 1);
        online.hub.state().files.insert(name.into(), text.into());
        let refused = online.run("pull owner/repo");
        let error = refused.stderr.lines().last().unwrap();
        assert!(error.starts_with("error: ") && error.contains(words), "{refused:?}");
        let requests = online.hub.requests().into_iter().filter(|request| request.to_storage);
        let are_for_headers = Vec::from_iter(requests.map(|request| request.is_for_header()));
        assert_eq!(are_for_headers, vec![true; headers], "{words}");
    }
}

#[test]
fn a_file_that_is_too_big_is_refused_with_one_that_fits() {
    let online = repository([("m-F16.gguf", gguf())]);
    online.run("quantize MODEL:Q4_0 small.gguf -t 1").ok();
    let small = fs::read(online.sandbox.path("small.gguf")).unwrap();
    online.hub.state().files.insert("m-Q4_0.gguf".into(), small);
    online
        .run_within("320KiB", "info owner/repo:F16")
        .refuses("has owner/repo:Q4_0, which can run");
    assert!(online.hub.offsets().is_empty());
}

#[test]
fn every_spelling_of_a_name_finds_the_same_files() {
    let online = repository([("m-F16.gguf", gguf())]);
    let path = online.run("pull hf.co/owner/repo:F16").ok().stdout;
    let url = "https://huggingface.co/owner/repo/resolve/main/m-F16.gguf?download=true";
    assert_eq!(online.run(&format!("pull {url}")).ok().stdout, path);
    assert_eq!(online.hub.offsets(), [0]);

    online.run("pull https://huggingface.co/owner/repo/tree/main:Q4_0 -t 1").ok();
    assert_eq!(online.names(), ["owner/repo:F16", "owner/repo:Q4_0"]);
    online.run(&format!("rm {url} hf.co/owner/repo:Q4_0")).ok();
    assert!(online.names().is_empty());
}
