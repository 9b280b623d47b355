//! `pull`, `list`, `rm` and `completions`, and models that are too big, against a mock hub.

use std::fs;
use std::path::Path;

use crate::online::Online;
use crate::support::{MODEL, Sandbox};

#[test]
fn models_are_pulled_listed_and_removed_one_by_one() {
    let online = Online::new();
    online.publish("m-Q8_0.gguf", "model.gguf");
    assert!(online.run("list").ok().stderr.contains("reprise pull"));
    let paths = online.run("pull -t 1 owner/repo:Q8_0 owner/repo:Q4_0").ok().stdout;
    assert!(paths.lines().next().unwrap().ends_with("m-Q8_0.gguf"), "{paths}");
    assert_eq!(online.names(), ["owner/repo", "owner/repo:Q4_0", "owner/repo:Q8_0"]);
    let size = fs::metadata(Path::new(MODEL).join("model.gguf")).unwrap().len();
    assert_eq!(online.run("list --json").json()[2]["bytes"], size);
    assert!(online.run("list").ok().stdout.contains("owner/repo:Q8_0   453.44 KiB  20"));

    online.run("rm owner/rpo:Q4_0").refuses("did you mean owner/repo:Q4_0 or");
    let removed = online.run("rm nothing owner/repo:Q8_0 owner/repo");
    assert!(removed.stdout.starts_with("removed owner/repo:Q8_0, which freed 453.44 KiB\n"));
    assert!(removed.status == Some(1) && removed.stderr.contains("no model nothing"));
    assert_eq!(online.names(), ["owner/repo:Q4_0"]);

    online.hub.requests();
    online.run("run owner/repo:Q4_0 hi -t 1 -n 2").ok();
    online.run("tokenize owner/repo:Q4_0 hi").ok();
    assert!(online.hub.requests().is_empty());
    online.run("pull owner/repo").ok();
    assert_eq!(online.run("pull owner/repo:Q4_0").ok().stderr, "");
    online.run("rm owner/repo:q4_0").ok();
    assert_eq!(online.names(), ["owner/repo"]);
}

#[test]
fn a_repository_with_only_an_unquantised_gguf_file_takes_the_suffix() {
    let online = Online::new();
    online.hub.state().files.clear();
    online.publish("m-F16.gguf", "model.gguf");
    online.run("info owner/repo:Q6_K -t 1").ok();
    assert_eq!(online.names(), ["owner/repo:F16", "owner/repo:Q6_K"]);
}

#[test]
fn weights_that_are_of_no_use_are_not_downloaded() {
    let online = Online::new();
    online.run("pull owner/repo:Q3_K").refuses("quantise to one of Q8_0");
    online.run("pull owner/rpo").refuses("check the spelling");
    online.run("tokenize owner/repo:Q4_0 hi").ok();
    online.hub.state().files.insert("config.json".into(), r#"{"model_type": "t5"}"#.into());
    online.hub.state().commit = "2".repeat(40);
    assert!(online.run("pull owner/repo").stderr.contains("`t5` is not supported"));
    assert!(online.hub.requests().iter().all(|request| !request.to_storage));
}

#[test]
fn other_kinds_of_model_in_the_cache_are_not_listed() {
    let online = Online::new();
    let folder = online.run("pull owner/repo").ok().stdout;
    let config = Path::new(folder.trim_end()).join("config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("llama", "mamba")).unwrap();
    assert!(online.names().is_empty());
}

/// The tiny model has 445 KiB of weights in 16 bits.
#[test]
fn a_model_that_is_too_big_is_refused_with_a_suffix_that_fits() {
    let online = Online::new();
    let run = |line: &str| online.run_within("320KiB", &format!("{line} -t 1"));
    let refused = run("info owner/repo");
    assert!(refused.stderr.contains("is 320.0 KiB; use owner/repo:Q8_0"), "{refused:?}");
    let hopeless = online.run_within("20KiB", "info owner/repo:Q4_0");
    assert!(hopeless.stderr.contains("use a smaller model"), "{hopeless:?}");
    assert!(online.hub.requests().iter().all(|request| !request.to_storage));

    run("pull owner/repo").ok();
    run("info owner/repo").refuses("use owner/repo:Q8_0");
    run("info MODEL").refuses("set REPRISE_MAX_WEIGHTS to a larger size");
    online.run_within("20KiB", "info MODEL:Q8_0").refuses("use a smaller model");
    online.run_within("20KiB", "quantize owner/repo:Q8_0 out.gguf").ok();
    online.run("rm owner/repo").ok();
    run("info owner/repo:Q8_0").ok();
    online.run_within("1M", "info MODEL").ok();
    online.run_within("plenty", "info MODEL").refuses("a size like 64G");
}

#[test]
fn each_shell_gets_the_commands_and_their_flags() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = sandbox.run(&format!("completions {shell}")).ok().stdout;
        assert!(script.contains("quantize") && script.contains("cache-size"), "{shell}");
    }
    sandbox.run("completions csh").refuses("bash");
}
