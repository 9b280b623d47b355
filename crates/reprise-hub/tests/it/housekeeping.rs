//! Listing and removing what is in the cache.

#[cfg(unix)]
use std::fs;

use crate::mock::*;

#[test]
fn each_listed_name_finds_its_model_and_removes_no_other() {
    let ggufs = ["a-Q8_0.gguf", "b-Q8_0.gguf", "m-Q6_K.gguf"];
    let split = ["x/m-F16-00001-of-00002.gguf", "x/m-F16-00002-of-00002.gguf"];
    let mock = Mock::new(&[&MODEL[..], &ggufs, &split].concat());
    let models = [("", 5000), (":F16", 2000), (":a-Q8_0.gguf", 1000)];
    let mut models = models.map(|(suffix, bytes)| (format!("{REPO}{suffix}"), bytes)).to_vec();
    for (name, _) in &models {
        mock.resolve(name).unwrap();
    }
    for absent in ["owner/repo:Q6_K", "owner/repo:Q4_0", "owner/other", "..", ""] {
        assert_eq!(mock.remove(absent).unwrap(), None, "{absent}");
    }
    while !models.is_empty() {
        assert_eq!(mock.listed(), models);
        let (name, bytes) = models.remove(0);
        assert_eq!(mock.remove(&name).unwrap(), Some(bytes));
    }
    assert!(!mock.cached("").exists());
}

#[cfg(unix)]
#[test]
fn a_blob_goes_with_its_last_link() {
    let mock = Mock::new(&["m-Q8_0.gguf", "m-F16.gguf"]);
    mock.resolve("owner/repo:Q8_0").unwrap();
    mock.state().commit = "2".repeat(40);
    mock.resolve("owner/repo:F16").unwrap();

    mock.plant("refs/v1", COMMIT);
    assert_eq!(mock.remove("owner/repo:Q8_0").unwrap(), Some(0));
    assert_holds(&mock.snapshot(), &["m-Q8_0.gguf"]);

    fs::remove_file(mock.cached("refs/v1")).unwrap();
    assert_eq!(mock.remove("owner/repo:Q8_0").unwrap(), Some(1000));
    assert_eq!(count_files(&mock.cached("blobs")), 1);
    assert_eq!(mock.listed(), [("owner/repo:F16".into(), 1000)]);
}

#[cfg(unix)]
#[test]
fn what_others_put_in_the_cache_or_link_from_it_stays() {
    let mock = Mock::new(&[]);
    let own = mock.home.path().join("own.gguf");
    fs::write(&own, "mine").unwrap();
    mock.plant("refs/main", COMMIT);
    mock.plant(&format!("snapshots/{COMMIT}/README.md"), contents("README.md"));
    std::os::unix::fs::symlink(&own, mock.snapshot().join("m-Q8_0.gguf")).unwrap();
    assert_eq!(mock.remove("owner/repo:Q8_0").unwrap(), Some(0));
    assert!(own.exists());
    assert_holds(&mock.snapshot(), &["README.md"]);
}

#[test]
fn half_a_download_is_not_listed_and_can_be_removed_unless_it_is_running() {
    let mock = Mock::new(&["m.gguf"]);
    mock.fault(|request, response| match request.offset {
        0 => response.cut = request.to_storage.then_some(300),
        _ => response.status = 403,
    });
    let result = mock.watch(|_| assert_says(mock.remove(REPO), "is being downloaded"));
    assert_says(result, "403");
    assert!(mock.listed().is_empty());
    assert_eq!(mock.remove(REPO).unwrap(), Some(300));
    assert!(!mock.cached("").exists());
}

#[cfg(unix)]
#[test]
fn contents_that_python_shares_between_repositories_go_with_the_last_of_them() {
    let (mock, hash) = (Mock::new(&[]), "ab".repeat(32));
    let shared = format!("../blobs/ab/{hash}");
    mock.plant("../blobs/.huggingface-shared-blobs", "1\n");
    mock.plant(&shared, contents("m.gguf"));
    mock.plant(&format!("{shared}.refs"), "models--a--one/blobs/x\nmodels--a--two/blobs/x\n");
    for repo in ["../models--a--one", "../models--a--two"] {
        mock.plant(&format!("{repo}/refs/main"), COMMIT);
        let file = format!("snapshots/{COMMIT}/m.gguf");
        for (link, target) in [("blobs/x", &*format!("../{shared}")), (&file, "../../blobs/x")] {
            let link = mock.cached(repo).join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(target, link).unwrap();
        }
    }
    assert_eq!(mock.remove("a/one").unwrap(), Some(0));
    assert_eq!(mock.listed(), [("a/two:m.gguf".into(), 1000)]);
    assert_eq!(mock.remove("a/two").unwrap(), Some(1000));
    assert!(!mock.cached(&shared).exists());
}
