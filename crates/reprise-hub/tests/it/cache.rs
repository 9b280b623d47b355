//! What is on disk, and when it is enough.

use std::fs;

use reprise_hub::Error;

use crate::mock::*;

/// A snapshot as Python's single-file downloads leave it: with no listing.
fn plant_snapshot(mock: &Mock, names: &[&str]) {
    mock.plant("refs/main", COMMIT);
    for name in names {
        mock.plant(&format!("snapshots/{COMMIT}/{name}"), contents(name));
    }
}

#[test]
fn a_cached_model_makes_no_request() {
    let mock = Mock::new(&MODEL);
    let folder = mock.resolve(REPO).unwrap();
    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), COMMIT);
    mock.requests();
    assert_eq!(mock.watch(|_| panic!("nothing to report")).unwrap(), folder);
    assert!(mock.requests().is_empty());
}

#[cfg(unix)]
#[test]
fn snapshots_link_to_blobs_by_relative_paths() {
    let mock = Mock::new(&["a/m.gguf"]);
    let target = fs::read_link(mock.resolve(REPO).unwrap()).unwrap();
    let blob = format!("../../../blobs/{}", sha256(&contents("a/m.gguf")));
    assert_eq!(target.to_str().unwrap(), blob);
}

#[test]
fn a_partly_cached_model_is_completed_or_refused() {
    let mut mock = Mock::new(&MODEL);
    mock.hub.offline = true;
    assert_says(mock.resolve(REPO), "unset HF_HUB_OFFLINE");
    mock.hub.offline = false;
    let folder = mock.resolve(REPO).unwrap();

    for name in MODEL {
        for truncate in [true, false] {
            let contents = fs::canonicalize(folder.join(name)).unwrap();
            if truncate { fs::write(contents, "cut") } else { fs::remove_file(contents) }.unwrap();
            mock.requests();
            mock.hub.offline = true;
            assert_says(mock.resolve(REPO), &format!("{name} of {REPO} is not in the cache"));
            assert!(mock.requests().is_empty());
            mock.hub.offline = false;
            assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
        }
    }
}

#[test]
fn a_snapshot_without_a_listing_is_trusted_when_every_file_is_accounted_for() {
    let mock = Mock::new(&MODEL);
    plant_snapshot(&mock, &[&MODEL[..], &["a/m-Q8_0.gguf"]].concat());
    mock.plant(&format!(".no_exist/{COMMIT}/chat_template.jinja"), "");
    assert_eq!(mock.resolve(REPO).unwrap(), mock.snapshot());
    assert!(mock.resolve("owner/repo:Q8_0").unwrap().ends_with("a/m-Q8_0.gguf"));
    assert!(mock.requests().is_empty());
}

#[test]
fn a_snapshot_in_doubt_is_used_only_when_the_hub_cannot_be_asked() {
    let all = [&MODEL[..], &["chat_template.jinja"]].concat();
    let mock = Mock::new(&all);
    plant_snapshot(&mock, &MODEL);
    for status in [503, 429] {
        mock.fault(move |_, response| response.status = status);
        assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
        assert_eq!(mock.requests().len(), 1);
    }

    mock.fault(|request, response| {
        if request.path.ends_with(".jinja") {
            response.status = 403;
        }
    });
    assert!(matches!(mock.resolve(REPO), Err(Error::Refused { .. })));

    mock.state().fault = None;
    assert_holds(&mock.resolve(REPO).unwrap(), &all);
    assert!(mock.offsets().is_empty());
}

#[test]
fn the_only_cached_gguf_is_not_taken_for_the_only_one() {
    let mock = Mock::new(&["m-Q8_0.gguf", "m-Q4_K_M.gguf"]);
    plant_snapshot(&mock, &["m-Q8_0.gguf"]);
    assert!(mock.resolve(REPO).unwrap().ends_with("m-Q4_K_M.gguf"));
}

#[cfg(unix)]
#[test]
fn unchanged_files_stay_cached_when_main_moves() {
    let mut mock = Mock::new(&["m-Q8_0.gguf"]);
    mock.resolve(REPO).unwrap();
    mock.state().commit = "2".repeat(40);
    mock.state().files.insert("m-F16.gguf".into(), contents("m-F16.gguf"));
    let added = mock.resolve("owner/repo:F16").unwrap();
    mock.hub.offline = true;
    assert_eq!(mock.resolve("owner/repo:Q8_0").unwrap(), added.with_file_name("m-Q8_0.gguf"));
}

#[test]
fn concurrent_downloads_fetch_each_file_once() {
    let mock = Mock::new(&MODEL);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| mock.resolve(REPO).unwrap());
        }
    });
    assert_holds(&mock.snapshot(), &MODEL);
    assert_eq!(mock.offsets(), [0]);
}

#[test]
fn a_held_lock_is_waited_for_and_shows_its_holders_progress() {
    let mock = Mock::new(&["m.gguf"]);
    let etag = sha256(&contents("m.gguf"));
    let lock = format!("../.locks/models--owner--repo/{etag}.lock");
    mock.plant(&format!("blobs/{etag}.incomplete"), &contents("m.gguf")[..300]);
    mock.plant(&lock, "");
    let holder = fs::File::open(mock.cached(&lock)).unwrap();
    holder.lock().unwrap();

    let mut reports = Vec::new();
    let path = mock.watch(|progress| {
        reports.push(progress.done);
        if reports.len() == 2 {
            mock.plant(&format!("blobs/{etag}"), contents("m.gguf"));
            holder.unlock().unwrap();
        }
    });
    assert_eq!(fs::read(path.unwrap()).unwrap(), contents("m.gguf"));
    assert_eq!(reports, [300, 300, 1000]);
    assert!(mock.offsets().is_empty());
}

#[test]
fn names_from_the_server_stay_inside_the_cache() {
    let up = "../../../../m.gguf";
    for name in [up, "a/../../m.gguf", "..\\m.gguf", "C:m.gguf", ".. /m.gguf", "a//m.gguf"] {
        assert!(matches!(Mock::new(&[name]).resolve(REPO), Err(Error::NoWeights { .. })), "{name}");
    }

    let shard = Mock::new(&["config.json", "tokenizer.json", up]);
    shard.state().files.insert(INDEX.into(), format!(r#"{{"weight_map":{{"x":"{up}"}}}}"#).into());
    let commit = Mock::new(&MODEL);
    commit.state().commit = "../../..".into();
    let etag = Mock::new(&MODEL);
    etag.state().false_hash = Some("../../../m".into());
    for (mock, words) in [(shard, up), (commit, "not a hash"), (etag, "invalid hash")] {
        assert_says(mock.resolve(REPO), words);
        let outside = fs::read_dir(mock.home.path()).unwrap().flatten();
        assert_eq!(outside.filter(|child| child.file_name() != "hub").count(), 0);
    }
}

#[test]
fn an_unwritable_cache_names_the_remedy() {
    let mock = Mock::new(&MODEL);
    fs::write(&mock.hub.cache, "a file").unwrap();
    assert_says(mock.resolve(REPO), "set HF_HOME");
}

const POOLING: [&str; 4] = [
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "2_Dense/model.safetensors",
];

#[test]
fn the_files_for_pooling_are_fetched_and_a_cache_without_them_still_opens() {
    let all = [&MODEL[..], &POOLING].concat();
    let mut mock =
        Mock::new(&[&all[..], &["2_Dense/pytorch_model.bin", "onnx/config.json"]].concat());
    let folder = mock.resolve(REPO).unwrap();
    assert_holds(&folder, &all);
    assert_eq!(reprise_hub::files_of(&folder).len(), all.len());

    POOLING.iter().for_each(|name| fs::remove_file(folder.join(name)).unwrap());
    mock.hub.offline = true;
    assert_holds(&mock.resolve(REPO).unwrap(), &MODEL);
    assert!(mock.hub.may_lack_pooling(reprise_hub::Query::new(REPO)));
    mock.hub.offline = false;
    assert_holds(&mock.resolve(REPO).unwrap(), &all);
    assert!(!mock.hub.may_lack_pooling(reprise_hub::Query::new(REPO)));
}

#[test]
fn an_encoder_that_transformers_has_cached_is_completed() {
    let all = [&MODEL[..], &POOLING].concat();
    let mock = Mock::new(&all);
    plant_snapshot(&mock, &MODEL);
    mock.state().files.insert("config.json".into(), br#"{"model_type": "bert"}"#.into());
    mock.plant(&format!("snapshots/{COMMIT}/config.json"), r#"{"model_type": "bert"}"#);
    for name in ["tokenizer_config.json", "chat_template.jinja", "generation_config.json"] {
        mock.plant(&format!(".no_exist/{COMMIT}/{name}"), "");
    }
    assert!(mock.resolve(REPO).unwrap().join("1_Pooling/config.json").exists());
}
