//! The models in Ollama's store, laid out as `ollama create` does it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::online::Online;
use crate::support::{MODEL, Sandbox};

const LIBRARY: &str = "registry.ollama.ai/library";

fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn blob(sandbox: &Sandbox, bytes: &[u8]) -> PathBuf {
    sandbox.path("ollama").join("blobs").join(format!("sha256-{}", sha256(bytes)))
}

fn layer(sandbox: &Sandbox, kind: &str, bytes: &[u8]) -> Value {
    write(&blob(sandbox, bytes), bytes);
    let (kind, digest) = (format!("application/vnd.ollama.image.{kind}"), sha256(bytes));
    json!({ "mediaType": kind, "digest": format!("sha256:{digest}"), "size": bytes.len() })
}

fn weights() -> Vec<u8> {
    fs::read(format!("{MODEL}/model.gguf")).unwrap()
}

fn manifest(sandbox: &Sandbox, place: &str, config: Value, layers: Value) -> PathBuf {
    let config = layer(sandbox, "config", config.to_string().as_bytes());
    let path = sandbox.path("ollama/manifests").join(place);
    write(
        &path,
        json!({ "schemaVersion": 2, "config": config, "layers": layers }).to_string().as_bytes(),
    );
    path
}

pub fn create_from(
    sandbox: &Sandbox,
    place: &str,
    weights: &[u8],
    others: &[(&str, &str)],
) -> PathBuf {
    let others = others.iter().map(|(kind, text)| layer(sandbox, kind, text.as_bytes()));
    let layers = [layer(sandbox, "model", weights)].into_iter().chain(others);
    manifest(sandbox, place, json!({ "model_format": "gguf" }), layers.collect())
}

/// The tiny model as `tiny:latest`.
pub fn create(sandbox: &Sandbox, others: &[(&str, &str)]) -> PathBuf {
    create_from(sandbox, &format!("{LIBRARY}/tiny/latest"), &weights(), others)
}

fn all_files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.flat_map(|path| match path.is_dir() {
        true => all_files(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    }));
    files.sort();
    files
}

#[test]
fn models_are_listed_and_run_by_name_without_a_request_or_a_write() {
    let online = Online::new();
    let (sandbox, path) = (&online.sandbox, create(&online.sandbox, &[]));
    for place in ["registry.ollama.ai/user/Model/1b", "hf.co/owner/repo/Q4_K_M"] {
        create_from(sandbox, place, &weights(), &[]);
    }
    write(&sandbox.path(&format!("ollama/manifests/{LIBRARY}/broken/latest")), b"{");
    let before = all_files(&sandbox.path("ollama"));

    assert_eq!(online.names(), ["hf.co/owner/repo:Q4_K_M", "tiny:latest", "user/Model:1b"]);
    let listed = &online.run("list --json").json()[1];
    assert_eq!(listed["digest"], sha256(&fs::read(&path).unwrap()));
    assert_eq!(listed["bytes"], weights().len() + r#"{"model_format":"gguf"}"#.len());
    let table = online.run("list").ok();
    assert!(table.stdout.lines().all(|line| line.ends_with("(Ollama)")), "{table:?}");
    assert!(table.stderr.contains("broken:latest"), "{table:?}");

    let answer =
        |model: &str| online.run(&format!("run {model} hi -t 1 -n 8 --temperature 0")).ok().stdout;
    let expected = answer("MODEL/model.gguf");
    for name in
        ["TINY", "user/model:1B", "hf.co/owner/repo:Q4_K_M", listed["path"].as_str().unwrap()]
    {
        assert_eq!(answer(name), expected, "{name}");
    }
    online.run("tokenize tiny hi").ok();
    online.run("rm tiny").refuses("ollama rm tiny");
    online.run("rm hf.co/owner/repo:Q4_K_M").refuses("ollama rm");
    online.run("info tiny:3b").refuses("did you mean tiny:latest");
    online.run("pull tiny:latest:Q4_0").refuses(&format!("{}:Q4_0", sha256(&weights())));
    online.run("quantize hf.co/owner/repo:Q4_K_M copy.gguf").ok();
    assert!(fs::read(sandbox.path("copy.gguf")).unwrap() == weights());
    assert!(online.hub.requests().is_empty());
    assert!(all_files(&sandbox.path("ollama")) == before);
}

#[test]
fn paths_and_downloads_come_before_ollamas_names() {
    let online = Online::new();
    let is_ollamas =
        |name: &str| online.run(&format!("info {name} -t 1 --json")).json()["ollama"].is_object();
    create(&online.sandbox, &[]);
    create_from(&online.sandbox, "registry.ollama.ai/owner/repo/latest", &weights(), &[]);
    assert!(is_ollamas("tiny") && is_ollamas("owner/repo"));
    write(&online.sandbox.path("tiny"), &weights());
    online.run("pull hf://owner/repo").ok();
    assert!(!is_ollamas("tiny") && !is_ollamas("owner/repo"));
    assert!(is_ollamas("tiny:latest") && is_ollamas("owner/repo:latest"));
    online.run("rm owner/repo").ok();
    assert!(is_ollamas("owner/repo"));
}

#[test]
fn an_embedder_is_found_by_name_too() {
    let (sandbox, file) = (Sandbox::new(), "MODEL/../retrieval/bert/model.gguf");
    let weights = fs::read(file.replace("MODEL", MODEL)).unwrap();
    create_from(
        &sandbox,
        &format!("{LIBRARY}/bert/latest"),
        &weights,
        &[("params", r#"{"num_ctx":256}"#)],
    );
    let vector = |model: &str| sandbox.pipe(&format!("embed {model} -t 1"), "hello").ok().stdout;
    assert_eq!(vector("bert"), vector(file));
}

#[test]
fn the_system_text_and_the_messages_open_each_chat() {
    let sandbox = Sandbox::new();
    let messages = r#"[{"role":"user","content":"Q"},{"role":"assistant","content":"A"}]"#;
    create(
        &sandbox,
        &[("system", "Be brief."), ("messages", messages), ("template", "{{ .System }}")],
    );
    let turn = |role, text| format!("<|im_start|>{role}\n{text}<|im_end|>\n");
    let examples = turn("user", "Q") + &turn("assistant", "A");
    for (flags, opening) in [
        ("", turn("system", "Be brief.") + &examples),
        ("--system Own", examples.clone() + &turn("system", "Own")),
    ] {
        let raw = opening + &turn("user", "hi") + "<|im_start|>assistant\n";
        let tokens = sandbox.run(&format!("tokenize tiny hi --chat --json {flags}")).json();
        assert_eq!(tokens, sandbox.pipe("tokenize MODEL --json", &raw).json());
        let greedy = "-t 1 -n 8 --temperature 0 --json --logprobs 1";
        let chat = sandbox.run(&format!("run tiny hi {greedy} {flags}")).json();
        let plain = sandbox.pipe(&format!("run MODEL/model.gguf --raw {greedy}"), &raw).json();
        assert!(chat["logprobs"].is_array());
        assert_eq!(chat["logprobs"], plain["logprobs"]);
    }
}

#[test]
fn parameters_become_defaults_or_are_reported() {
    let sandbox = Sandbox::new();
    let parameters = json!({ "temperature": 1.5, "min_p": 0.01, "repeat_penalty": 1.3, "presence_penalty": -0.5,
        "seed": 11, "stop": ["<|im_start|>", "never"], "mirostat": 1 });
    create(&sandbox, &[("params", &parameters.to_string()), ("draft", "GGUF")]);
    let flags = "--temperature 1.5 --min-p 0.01 --repetition-penalty 1.3 --presence-penalty=-0.5 --seed 11 \
                 --top-k 40 --top-p 0.9 --penalty-window 64";
    let own = sandbox.run("run tiny hi -t 1 -n 12").ok();
    assert_eq!(
        own.stdout,
        sandbox.run(&format!("run MODEL/model.gguf hi -t 1 -n 12 {flags}")).ok().stdout
    );
    assert!(own.stderr.contains("the draft model, the parameter mirostat"), "{own:?}");

    let info = sandbox.run("info tiny -t 1 --json").json();
    assert_eq!(info["ollama"]["parameters"], parameters);
    let start = &sandbox.run("tokenize tiny <|im_start|> --json").json()["tokens"][0];
    assert!(info["end_tokens"].as_array().unwrap().contains(start), "{info}");
}

#[test]
fn a_chat_format_that_only_ollama_runs_is_not_guessed() {
    let (sandbox, mut weights) = (Sandbox::new(), weights());
    let key = weights.windows(13).position(|it| it == b"chat_template").unwrap();
    weights[key] = b'_';
    for (template, refusal) in [
        ("[INST] {{ .Prompt }} [/INST]", "only in a form that Ollama runs"),
        ("{{ .Prompt }}", "has no chat template"),
    ] {
        create_from(
            &sandbox,
            &format!("{LIBRARY}/tiny/latest"),
            &weights,
            &[("template", template)],
        );
        sandbox.run("run tiny hi -t 1 -n 2").refuses(refusal);
        sandbox.run("run tiny hi -t 1 -n 2 --raw").ok();
        sandbox.run("run tiny hi -t 1 -n 2 --chat-template MODEL/chat_template.jinja").ok();
    }

    // Gemma 3's format is known, and is the one on its model card.
    let layers = [
        ("template", "<start_of_turn>user {{ .Prompt }}"),
        ("system", "Be brief."),
        ("messages", r#"[{"role":"user","content":" Q "},{"role":"assistant","content":"A"}]"#),
    ];
    create_from(&sandbox, &format!("{LIBRARY}/tiny/latest"), &weights, &layers);
    let pieces = sandbox.run("tokenize tiny hi --chat --json").json()["pieces"].take();
    let prompt: String = pieces.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    let expected = "<start_of_turn>user\nBe brief.\n\nQ<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n\
                    <start_of_turn>user\nhi<end_of_turn>\n<start_of_turn>model\n";
    assert!(prompt.ends_with(expected), "{prompt}");
    sandbox.run("run tiny hi -t 1 -n 2 --system Own").ok();
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let refuses = |cause: &str| sandbox.run("info tiny -t 1").refuses(cause);
    let [model, adapter] =
        [&weights()[..], b"lora"].map(|it| blob(&sandbox, it).display().to_string());
    for (layer, cause) in [
        (("adapter", "lora"), &*format!("{model} with --lora NAME={adapter}")),
        (("tensor", "x"), "MLX"),
        (("sound", "x"), "image.sound"),
        (("model", "x"), "several layers of weights"),
        (("params", r#"{"num_ctx":"big"}"#), "`num_ctx` must be a whole number"),
        (("messages", r#"[{"content":"x"}]"#), "has no role"),
        (("messages", r#"[{"role":"user","images":["eA=="]}]"#), "with pictures"),
    ] {
        create(&sandbox, &[layer]);
        refuses(cause);
    }
    let place = format!("{LIBRARY}/tiny/latest");
    manifest(&sandbox, &place, json!({ "remote_host": "https://cloud.test" }), Value::Null);
    refuses("a cloud model");

    let hash = sha256(&weights());
    for digest in [
        format!("sha256:{hash}/../sha256-{hash}"),
        format!("sha256:{}", "../".repeat(21) + "x"),
        hash,
    ] {
        let mut layer = layer(&sandbox, "model", &weights());
        layer["digest"] = digest.into();
        manifest(&sandbox, &place, json!({}), json!([layer]));
        refuses("is not a SHA-256 digest");
    }
    create(&sandbox, &[("system", "Be brief.")]);
    write(&blob(&sandbox, b"Be brief."), b"Be");
    refuses("is cut off");
    fs::remove_file(&model).unwrap();
    refuses("ollama pull");
}
