//! Repositories as people publish them and name them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::online::Online;
use crate::serve::Server;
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

/// A file of a tiny model that sees.
fn seeing(file: &str) -> Vec<u8> {
    fs::read(Path::new(MODEL).join("../vision").join(file)).unwrap()
}

fn seeing_folder() -> Online {
    let names = [
        "config.json",
        "tokenizer.json",
        "chat_template.json",
        "model.safetensors",
        "preprocessor_config.json",
        "processor_config.json",
    ];
    repository(names.map(|name| (name, seeing(&format!("idefics3/{name}")))))
}

fn seeing_ggufs() -> Online {
    // Each file has other bytes, and so a blob of its own.
    let padded = |file: &str, len| [seeing(&format!("idefics3/{file}")), vec![0; len]].concat();
    repository([
        ("m-Q4_K_M.gguf", padded("model.gguf", 0)),
        ("F16/m-F16.gguf", padded("model.gguf", 32)),
        ("mmproj-m-BF16.gguf", padded("mmproj-model.gguf", 32)),
        ("mmproj-m-F16.gguf", padded("mmproj-model.gguf", 0)),
        ("mmproj-other-F16.gguf", seeing("gemma3/mmproj-model.gguf")),
    ])
}

/// What `pull` gives for this line, and the encoder that it loads with.
fn pulled(online: &Online, line: &str) -> (PathBuf, Option<PathBuf>) {
    let path = PathBuf::from(online.run(&format!("pull -t 1 {line}")).ok().stdout.trim_end());
    let model = reprise::Model::loader(&path).threads(1).load().unwrap();
    (path, model.info().vision_encoder.clone())
}

/// The large files that were downloaded since the last call.
fn downloads(online: &Online) -> Vec<String> {
    let requests =
        online.hub.requests().into_iter().filter(|it| it.to_storage && !it.is_for_header());
    requests.map(|it| it.path.rsplit('/').next().unwrap().into()).collect()
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().all(|entry| entry.unwrap().file_name() == ".locks")
}

#[test]
fn one_mmproj_file_comes_with_the_first_model_and_goes_with_the_last() {
    let online = seeing_ggufs();
    online.run("tokenize owner/repo hi").ok();
    online
        .run(
            "quantize owner/repo:Q4_K_M m.gguf --mmproj MODEL/../vision/idefics3/mmproj-model.gguf",
        )
        .ok();
    assert_eq!(pulled(&online, "owner/repo --no-mmproj").1, None);
    assert_eq!(downloads(&online), ["m-Q4_K_M.gguf"]);

    let (model, mmproj) = pulled(&online, "owner/repo");
    assert_eq!(mmproj, Some(model.with_file_name("mmproj-m-F16.gguf")));
    assert_eq!(pulled(&online, "owner/repo:F16").1, mmproj);
    assert_eq!(downloads(&online), ["mmproj-m-F16.gguf", "m-F16.gguf"]);
    online.run("pull owner/repo owner/repo:F16").ok();
    assert!(online.hub.requests().is_empty());

    assert_eq!(online.names(), ["owner/repo:F16", "owner/repo:Q4_K_M"]);
    let both = seeing("idefics3/model.gguf").len() + seeing("idefics3/mmproj-model.gguf").len();
    assert_eq!(online.run("list --json").json()[1]["bytes"], both);
    online.run("rm owner/repo:Q4_K_M").ok();
    assert!(mmproj.unwrap().exists());
    online.run("rm owner/repo:F16").ok();
    assert!(is_empty(&online.sandbox.path("hub")));
}

#[test]
fn an_mmproj_file_that_cannot_be_used_is_not_downloaded() {
    let changed = |old: &[u8], new: &[u8]| {
        let mut file = seeing("idefics3/mmproj-model.gguf");
        let at = position(&file, old);
        file[at..][..old.len()].copy_from_slice(new);
        file
    };
    let mlp_size = b"feed_forward_length\x04\0\0\0";
    for (file, words) in [
        (changed(b"idefics3", b"internvl"), "internvl"),
        (changed(b"vision.patch_size", b"audio.patch_size_"), "not a vision encoder"),
        (changed(&[&mlp_size[..], &[64]].concat(), &[&mlp_size[..], &[32]].concat()), "the shape"),
        (seeing("gemma3/mmproj-model.gguf"), "another model's"),
        (seeing("idefics3/mmproj-model.gguf")[..9000].into(), "cut off on the hub"),
    ] {
        let online =
            repository([("m-Q8_0.gguf", seeing("idefics3/model.gguf")), ("mmproj-F16.gguf", file)]);
        let first = online.run("run owner/repo:Q8_0 hi -t 1 -n 1").ok();
        assert!(
            first.stderr.contains("mmproj-F16.gguf was not downloaded")
                && first.stderr.contains(words),
            "{first:?}"
        );
        assert_eq!(downloads(&online), ["m-Q8_0.gguf"]);
        let notes = online.run("quantize owner/repo:Q8_0 m.gguf").ok().stderr;
        assert!(notes.contains("no mmproj file is written") && online.hub.requests().is_empty());
        assert!(online.run("pull owner/repo:Q8_0").ok().stderr.contains(words));
        assert!(downloads(&online).is_empty());
        online.run("rm owner/repo:Q8_0").ok();
        assert!(is_empty(&online.sandbox.path("hub")));
    }
}

#[test]
fn a_failed_download_of_the_encoder_leaves_text_working_and_is_tried_again_by_pull() {
    let online = seeing_ggufs();
    online.hub.fault(|request, response| {
        if request.path.contains("mmproj") && !request.is_for_header() {
            response.status = 404;
        }
    });
    let first = online.run("run owner/repo hi -t 1 -n 1").ok();
    assert!(first.stderr.contains("lacks its vision encoder until"), "{first:?}");
    online.hub.state().fault = None;
    assert!(pulled(&online, "owner/repo").1.is_some());
}

#[test]
fn a_model_from_another_programs_download_is_asked_about_only_by_pull_and_only_if_it_may_see() {
    let lone = || repository([("m-Q4_K_M.gguf", seeing("idefics3/model.gguf"))]);
    for (online, asks, sees) in [
        (seeing_ggufs(), true, true),
        (lone(), true, false),
        (repository([("m-Q4_K_M.gguf", gguf())]), false, false),
    ] {
        online.run("pull owner/repo --no-mmproj").ok();
        fs::remove_dir_all(online.sandbox.path("hub/models--owner--repo/trees")).unwrap();
        online.hub.requests();
        online.run("run owner/repo hi -t 1 -n 1").ok();
        assert!(online.hub.requests().is_empty());
        assert_eq!(pulled(&online, "owner/repo").1.is_some(), sees);
        assert_eq!(online.hub.requests().is_empty(), !asks);
    }
}

const WITH_PICTURE: &str = "run owner/repo hi -t 1 -n 1 --image MODEL/../vision/tall.png";

#[test]
fn a_cached_model_asks_for_its_encoder_only_when_pictures_are_wanted() {
    for wanting in [WITH_PICTURE, "run owner/repo hi -t 1 -n 1 --image-tokens 64"] {
        let online = seeing_ggufs();
        online.run("pull owner/repo --no-mmproj").ok();
        online.hub.requests();
        online.run("run owner/repo hi -t 1 -n 1").ok();
        assert!(
            online.run("info owner/repo").ok().stdout.contains("run `reprise pull owner/repo`")
        );
        assert!(online.hub.requests().is_empty());
        online.run(wanting).ok();
        assert_eq!(downloads(&online), ["mmproj-m-F16.gguf"]);
        online.run(wanting).ok();
        assert!(online.hub.requests().is_empty());
    }
}

#[test]
fn a_first_download_brings_the_encoder_unless_the_command_takes_no_pictures() {
    for (line, files) in [
        ("run owner/repo hi -t 1 -n 1", 2),
        ("run owner/repo hi -t 1 -n 1 --raw", 1),
        ("info owner/repo", 1),
    ] {
        let online = seeing_ggufs();
        online.run(line).ok();
        assert_eq!(downloads(&online).len(), files, "{line}");
    }
    for (flag, files) in [("", 2), ("--no-mmproj", 1)] {
        let online = seeing_ggufs();
        let server = Server::spawn(online.command(&format!("serve --port 0 {flag}")));
        let pull = json!({ "model": "hf.co/owner/repo", "stream": false });
        assert_eq!(server.send("POST", "/api/pull", &pull).0, 200);
        assert_eq!(downloads(&online).len(), files, "{flag}");
    }
}

#[test]
fn a_repositorys_only_encoder_is_taken_whatever_its_name_and_one_of_several_is_named() {
    let files = || {
        [("m-Q4_K_M.gguf", "model.gguf"), ("mmproj-eye.gguf", "mmproj-model.gguf")]
            .map(|(name, file)| (name, seeing(&format!("idefics3/{file}"))))
    };
    repository(files()).run(WITH_PICTURE).ok();
    let online = repository(files());
    online.hub.state().files.insert("mmproj-other.gguf".into(), seeing("gemma3/mmproj-model.gguf"));
    let notes = online.run(WITH_PICTURE).stderr;
    assert!(
        notes.contains("mmproj-eye.gguf was passed over") && notes.contains("--mmproj"),
        "{notes}"
    );
    assert_eq!(downloads(&online), ["m-Q4_K_M.gguf"]);
}

#[test]
fn a_folder_brings_its_processors_settings() {
    let online = seeing_folder();
    let (folder, encoder) = pulled(&online, "owner/repo");
    assert_eq!(encoder, Some(folder));
    let all: usize = online.hub.state().files.values().map(Vec::len).sum();
    assert_eq!(online.run("list --json").json()[0]["bytes"], all);
    online.run("rm owner/repo").ok();
    assert!(is_empty(&online.sandbox.path("hub")));
}

#[test]
fn a_model_that_was_kept_without_its_encoder_gains_only_that() {
    for (online, source) in [(seeing_folder(), "owner/repo"), (seeing_ggufs(), "owner/repo:F16")] {
        // The first release left the cache and the store like this.
        let (model, encoder) = pulled(&online, "owner/repo:Q8_0 --no-mmproj");
        let written = |file: &Path| fs::metadata(file).unwrap().modified().unwrap();
        let first = written(&model);
        assert_eq!(encoder, None);
        online.hub.requests();
        online.run("run owner/repo:Q8_0 hi -t 1 -n 1").ok();
        assert!(online.hub.requests().is_empty());

        let (same, encoder) = pulled(&online, "owner/repo:Q8_0");
        let encoder = encoder.unwrap();
        assert!(same == model && written(&model) == first && encoder.parent() == model.parent());
        online.hub.requests();
        assert_eq!(online.run("pull owner/repo:Q8_0").ok().stderr, "");
        online.run(&format!("rm {source}")).ok();
        assert_eq!(pulled(&online, "owner/repo:Q8_0").1.as_ref(), Some(&encoder));
        assert!(online.hub.requests().is_empty());

        let wrote = online.run("quantize owner/repo:Q8_0 m.gguf").ok().stderr;
        assert!(
            wrote.contains("wrote m.gguf (") && wrote.contains("wrote mmproj-for-m.gguf ("),
            "{wrote}"
        );
        assert!(
            fs::read(online.sandbox.path("mmproj-for-m.gguf")).unwrap()
                == fs::read(&encoder).unwrap()
        );
        let listed = online.run("list --json").json();
        let both: u64 = [&model, &encoder].map(|it| fs::metadata(it).unwrap().len()).iter().sum();
        assert!(
            listed[1].is_null()
                && listed[0]["bytes"] == both
                && listed[0]["path"] == model.to_str().unwrap()
        );
        online.run("rm owner/repo:Q8_0").ok();
        assert!(is_empty(&online.sandbox.path("home/quantized")));
    }
}

#[test]
fn a_kept_encoder_follows_its_source() {
    let online = seeing_folder();
    let folder = online.sandbox.path("local");
    fs::create_dir(&folder).unwrap();
    for (name, bytes) in &online.hub.state().files {
        fs::write(folder.join(name), bytes).unwrap();
    }
    let edit = |name: &str, new: &str| {
        let text = fs::read_to_string(folder.join(name)).unwrap();
        fs::write(folder.join(name), text.replacen('{', new, 1)).unwrap();
    };
    let (model, encoder) = pulled(&online, "local:Q8_0");
    edit("preprocessor_config.json", r#"{"mark": 1,"#);
    let notes = online.run("pull local:Q8_0").ok().stderr;
    assert!(
        notes.starts_with("quantising the vision encoder of") && notes.lines().count() == 1,
        "{notes}"
    );
    position(&fs::read(encoder.as_ref().unwrap()).unwrap(), br#""mark":1"#);

    edit("config.json", r#"{"mark": 2,"#);
    assert!(pulled(&online, "local:Q8_0").1.is_some());
    assert!(!model.exists() && !encoder.unwrap().exists());
}
