//! The suffix that quantises a local model, and `reprise quantize`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::support::{MODEL, Outcome, Sandbox};

/// With its own copy of the tiny model in the folder `m`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("m")).unwrap();
    for file in fs::read_dir(MODEL).unwrap().flatten() {
        fs::copy(file.path(), sandbox.path("m").join(file.file_name())).unwrap();
    }
    sandbox
}

/// The model's path, and whether it had to be quantised.
fn pull(sandbox: &Sandbox, model: &str) -> (PathBuf, bool) {
    let Outcome { stdout, stderr, .. } = sandbox.run(&format!("pull -t 1 {model}")).ok();
    (stdout.trim_end().into(), stderr.contains("quantising"))
}

fn files_beside(path: &Path) -> usize {
    fs::read_dir(path.parent().unwrap()).unwrap().count()
}

#[test]
fn a_folder_or_a_gguf_file_is_quantised_once_and_runs() {
    let sandbox = sandbox();
    sandbox.run("tokenize m:Q8_0 hi").ok();
    assert!(!sandbox.path("home").exists());
    for (model, again) in [("m:Q8_0", "./m/:q8_0"), ("m/model.gguf:Q8_0", "m/../m/model.gguf:Q8_0")]
    {
        let info = sandbox.run(&format!("info {model} -t 1 --json")).json();
        assert!(info["tensor_bytes"]["Q8_0"].is_u64(), "{info}");
        let (path, is_new) = pull(&sandbox, again);
        assert!(
            !is_new
                && path.starts_with(sandbox.path("home"))
                && info["path"] == path.to_str().unwrap()
        );
    }
    let answer = |flags| sandbox.run(&format!("run m hi -t 1 -n 8 --seed 1 {flags}")).ok();
    let drafted = answer("--draft m:Q4_0");
    assert!(drafted.stderr.contains("quantising m:Q4_0") && drafted.stdout == answer("").stdout);
}

#[test]
fn a_changed_source_is_quantised_again_and_the_stale_file_goes() {
    let sandbox = sandbox();
    let (mut old, _) = pull(&sandbox, "m:Q8_0");
    fs::write(sandbox.path("m/notes.json"), "{}").unwrap();
    assert_eq!(pull(&sandbox, "m:Q8_0"), (old.clone(), false));

    // One byte changes, and the second time not even the file's time.
    for (name, keeps_time) in [("m/model.safetensors", false), ("m/chat_template.jinja", true)] {
        let path = sandbox.path(name);
        let (mut bytes, time) = (fs::read(&path).unwrap(), path.metadata().unwrap().modified());
        let at = bytes.len() - 2;
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
        if keeps_time {
            File::options().write(true).open(&path).unwrap().set_modified(time.unwrap()).unwrap();
        }
        let (new, is_new) = pull(&sandbox, "m:Q8_0");
        assert!(is_new && !old.exists() && files_beside(&new) == 2, "{name}");
        old = new;
    }
    fs::remove_dir_all(sandbox.path("m")).unwrap();
    assert_eq!(pull(&sandbox, "m:Q8_0"), (old, false));
    sandbox.run("rm m:Q8_0").ok();
    sandbox.run("pull m:Q8_0").refuses("cannot open 'm'");
}

#[test]
fn a_file_kept_without_its_suppressed_tokens_is_made_again_if_it_can_be() {
    let sandbox = sandbox();
    fs::write(sandbox.path("m/generation_config.json"), r#"{"suppress_tokens": [7]}"#).unwrap();
    let (kept, _) = pull(&sandbox, "m:Q8_0");
    let first_releases = PathBuf::from(kept.to_str().unwrap().replace("-suppressing", ""));
    fs::rename(&kept, &first_releases).unwrap();
    assert_eq!(pull(&sandbox, "m:Q8_0"), (kept.clone(), true));
    assert_eq!(pull(&sandbox, "m:Q8_0"), (kept.clone(), false));

    fs::rename(&kept, &first_releases).unwrap();
    fs::remove_dir_all(sandbox.path("m")).unwrap();
    assert_eq!(pull(&sandbox, "m:Q8_0"), (first_releases, false));
}

#[test]
fn processes_share_the_work_and_clear_away_what_a_killed_one_left() {
    let sandbox = sandbox();
    let (killed, _) = pull(&sandbox, "m:Q8_0");
    fs::rename(&killed, killed.with_extension("gguf.partial")).unwrap();
    assert_eq!(sandbox.run("list --json").ok().stdout, "[]\n");

    let children = [(); 4].map(|()| sandbox.command("pull -t 1 m:Q4_K_M").spawn().unwrap());
    let outcomes = children.map(|child| Outcome::of(child).ok());
    assert_eq!(outcomes.iter().filter(|it| it.stderr.contains("quantising")).count(), 1);
    assert!(outcomes.iter().all(|it| it.stdout == outcomes[0].stdout));
    assert!(!killed.parent().unwrap().exists());
}

#[cfg(unix)]
#[test]
fn a_path_that_exists_keeps_its_colon() {
    let sandbox = sandbox();
    fs::copy(sandbox.path("m/model.gguf"), sandbox.path("m:Q8_0")).unwrap();
    assert_eq!(pull(&sandbox, "m:Q8_0"), ("m:Q8_0".into(), false));
    assert!(pull(&sandbox, "m:Q8_0:Q4_0").1);
}

#[test]
fn quantize_writes_what_the_suffix_runs_and_keeps_no_copy() {
    let sandbox = sandbox();
    sandbox.run("quantize m:Q4_K_M made.gguf -t 2").ok();
    assert!(!sandbox.path("home").exists());
    let (kept, _) = pull(&sandbox, "m:Q4_K_M");
    assert!(!sandbox.run("quantize m:Q4_K_M copied.gguf").ok().stderr.contains("quantising"));
    for name in ["made.gguf", "copied.gguf"] {
        assert!(fs::read(sandbox.path(name)).unwrap() == fs::read(&kept).unwrap(), "{name}");
    }
    sandbox.run("pull made.gguf:Q4_0").refuses("already quantised");
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let sandbox = sandbox();
    pull(&sandbox, "m/model.gguf:Q4_0");
    let files = files_beside(&sandbox.path("m/model.gguf"));
    for (line, cause) in [
        ("info m:Q3_K", "one of Q8_0"),
        ("quantize m m/out.gguf", "a colon and one of Q8_0"),
        ("quantize m/model.gguf:Q8_0 m/../m/model.gguf", "own files"),
        ("quantize m/model.gguf:Q4_0 m/model.gguf", "own files"),
        ("quantize m:Q8_0 m/model.safetensors", "own files"),
        ("quantize m:Q8_0 m", "not a plain file"),
        ("quantize no/model:Q8_0 absent/out.gguf", "absent/out.gguf"),
        ("quantize no/model:Q8_0 m/out.gguf", "offline"),
        ("pull m/config.json", "config.json"),
        ("rm m", "removes only what it downloaded"),
        ("rm m/model.gguf", "removes only what it downloaded"),
    ] {
        sandbox.run(line).refuses(cause);
    }
    assert_eq!(files_beside(&sandbox.path("m/model.gguf")), files);
    for name in ["model.gguf", "model.safetensors"] {
        let [own, original] =
            [&sandbox.path("m"), Path::new(MODEL)].map(|m| fs::read(m.join(name)));
        assert!(own.unwrap() == original.unwrap());
    }
    let mut command = sandbox.command("pull m:Q8_0");
    let child = command.env("REPRISE_HOME", sandbox.path("m/config.json")).spawn().unwrap();
    Outcome::of(child).refuses("set REPRISE_HOME");
}

#[test]
fn a_quantised_model_outlives_its_source() {
    let sandbox = sandbox();
    fs::create_dir(sandbox.path("models")).unwrap();
    fs::rename(sandbox.path("m"), sandbox.path("models/m")).unwrap();
    fs::remove_file(sandbox.path("models/m/model.gguf")).unwrap();
    let (path, _) = pull(&sandbox, "models/m:Q8_0");
    fs::remove_file(sandbox.path("models/m/model.safetensors")).unwrap();
    assert_eq!(pull(&sandbox, "models/m:Q8_0"), (path.clone(), false));
    fs::remove_dir_all(sandbox.path("models/m")).unwrap();
    assert_eq!(pull(&sandbox, "models/m:Q8_0"), (path, false));
}

#[test]
fn nothing_is_written_that_would_not_load() {
    let sandbox = sandbox();
    let (cached, _) = pull(&sandbox, "m:Q8_0");
    File::options().write(true).open(cached).unwrap().set_len(1000).unwrap();
    assert_eq!(sandbox.run("quantize m:Q8_0 out.gguf").status, Some(1));

    let config = fs::read_to_string(sandbox.path("m/config.json")).unwrap();
    let wrong = config.replace(r#""intermediate_size": "#, r#""intermediate_size": 1"#);
    fs::write(sandbox.path("m/config.json"), wrong).unwrap();
    sandbox.run("quantize m:Q4_0 out.gguf").refuses("mlp.gate");
    assert!(!sandbox.path("out.gguf").exists());
}
