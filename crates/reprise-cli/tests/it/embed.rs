use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, utf16};

const EMBED: &str = "embed MODEL/../retrieval/bert -t 1";

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn vectors(text: &str) -> Vec<Vec<f32>> {
    lines(text)
        .into_iter()
        .map(|mut line| serde_json::from_value(line["embedding"].take()).unwrap())
        .collect()
}

#[test]
fn the_vectors_are_the_same_however_the_file_was_saved() {
    let sandbox = Sandbox::new();
    let expected = vectors(&sandbox.pipe(EMBED, "the café\ngulls\n").ok().stdout);
    assert!(expected.len() == 2 && expected[0].len() == 32 && expected[0] != expected[1]);
    let windows = "\u{feff}the café\r\n\r\n \r\n\u{feff}gulls";
    let records = "{\"id\": 7, \"text\": \"the caf\\u00e9\"}\r\n\"gulls\"\n\n";
    for (name, bytes, flags) in [
        ("in.txt", windows.into(), ""),
        ("in.txt", utf16(windows, u16::to_le_bytes), ""),
        ("in.txt", utf16(windows, u16::to_be_bytes), ""),
        ("in.txt", "the café\rgulls\r".into(), ""),
        ("in.JSONL", records.into(), ""),
        ("in.txt", records.replace("text", "body").into(), "--field body"),
    ] {
        fs::write(sandbox.path(name), bytes).unwrap();
        assert_eq!(vectors(&sandbox.run(&format!("{EMBED} {name} {flags}")).ok().stdout), expected);
    }
    assert_eq!(lines(&sandbox.run(&format!("{EMBED} in.JSONL")).ok().stdout)[0]["id"], 7);
    let outcome = sandbox.pipe(EMBED, windows).ok();
    assert_eq!(lines(&outcome.stdout)[1]["line"], 4);
    assert!(outcome.stderr.contains("blank lines, which got no vector: 2"), "{outcome:?}");
}

#[test]
fn a_long_file_streams_to_both_formats_and_keeps_what_came_before_an_error() {
    let (sandbox, text) =
        (Sandbox::new(), String::from_iter((0..700).map(|it| format!("ferry {it}\n"))));
    sandbox.pipe(&format!("{EMBED} -o out.jsonl --dimensions 4"), &text).ok();
    sandbox.pipe(&format!("{EMBED} -o out.npy --dimensions 4"), &text).ok();
    let expected = vectors(&fs::read_to_string(sandbox.path("out.jsonl")).unwrap()).concat();
    let expected = Vec::from_iter(expected.iter().flat_map(|value| value.to_le_bytes()));
    let whole = fs::read(sandbox.path("out.npy")).unwrap();
    assert!(
        String::from_utf8_lossy(&whole[..128]).contains("(700, 4)") && whole[128..] == expected
    );

    let too_long = text + &"ferry ".repeat(400);
    let outcome = sandbox.pipe(&format!("{EMBED} -o out.npy --dimensions 4"), &too_long);
    assert!(outcome.stderr.contains("first 512 vectors are in 'out.npy.partial'"), "{outcome:?}");
    outcome.refuses("line 701 comes to 402 tokens, but the limit is 320");
    sandbox.pipe(&format!("{EMBED} -o out.npy --prompt-name q"), "a").refuses("--prompt-name");
    assert_eq!(fs::read(sandbox.path("out.npy")).unwrap(), whole);
    assert_eq!(fs::read(sandbox.path("out.npy.partial")).unwrap()[128..], expected[..512 * 16]);
    sandbox.pipe(&format!("{EMBED} -o out.npy --dimensions 4"), "ferry 0").ok();
    assert_eq!(fs::read(sandbox.path("out.npy")).unwrap()[128..], expected[..16]);
    let outcome = sandbox.pipe(&format!("{EMBED} --truncate"), &too_long).ok();
    assert!(
        lines(&outcome.stdout)[700]["truncated"] == true && outcome.stderr.contains("truncated: 1")
    );
}

#[test]
fn an_encoder_in_the_cache_is_refused_while_its_pooling_may_be_missing() {
    let (sandbox, commit) = (Sandbox::new(), "a".repeat(40));
    let plant = |name: &str, bytes: &[u8]| {
        let path = sandbox.path("hub/models--some--bert").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    };
    plant("refs/main", commit.as_bytes());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/retrieval/bert");
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        plant(&format!("snapshots/{commit}/{name}"), &fs::read(folder.join(name)).unwrap());
    }
    for line in ["embed some/bert", "embed some/bert:Q8_0"] {
        let Outcome { status, stdout, stderr } = sandbox.pipe(line, "a");
        assert!(
            status == Some(1) && stdout.is_empty() && stderr.contains("modules.json"),
            "{stderr}"
        );
    }
    plant(&format!(".no_exist/{commit}/modules.json"), b"");
    assert_eq!(vectors(&sandbox.pipe("embed some/bert", "a").ok().stdout).len(), 1);
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("in.jsonl"), "{\"text\": \"a\"}\n").unwrap();
    for (flags, stdin, cause) in [
        ("-o out.npy", &b"\n\n"[..], "there is no text"),
        ("", b"a\n\xe9\n", "line 2: it is not UTF-8"),
        ("--field text", b"{\"body\": \"a\"}", "line 1: it has no string `text`"),
        ("--field text", b"\n{", "line 2: it is not JSON"),
        ("--prompt-name q", b"a", "--prompt-name is 'q'"),
        ("-o out.csv", b"a", ".npy or .jsonl"),
        ("in.jsonl -o ./in.jsonl", b"", "would replace the input"),
        ("missing.txt", b"", "cannot read 'missing.txt'"),
    ] {
        sandbox.pipe(&format!("{EMBED} {flags}"), stdin).refuses(cause);
    }
    assert!(!sandbox.path("out.npy").exists() && !sandbox.path("out.npy.partial").exists());
    sandbox.pipe("embed MODEL", "a").refuses("cannot embed");
    sandbox.run("run MODEL/../retrieval/bert Hi").refuses("cannot generate");
    sandbox
        .run("serve MODEL/../retrieval/bert --port 0 --temperature 0")
        .refuses("does not generate");
}

#[test]
fn a_batch_embeds_and_reranks() {
    for (model, url, body, list) in [
        ("bert", "/v1/embeddings", json!({ "input": ["a", "b"] }), "data"),
        ("bert-ranker", "/v1/rerank", json!({ "query": "a", "documents": ["b", "c"] }), "results"),
    ] {
        let sandbox = Sandbox::new();
        fs::write(
            sandbox.path("in.jsonl"),
            json!({ "custom_id": "1", "url": url, "body": body }).to_string(),
        )
        .unwrap();
        sandbox.run(&format!("batch MODEL/../retrieval/{model} in.jsonl out.jsonl")).ok();
        let results = lines(&fs::read_to_string(sandbox.path("out.jsonl")).unwrap());
        assert_eq!(results[0]["response"]["body"][list].as_array().unwrap().len(), 2);
    }
}
