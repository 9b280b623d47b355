//! Cancelling a loader, and saving a quantised model.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise::{Activity, Error, Loader, Model};

use crate::support::*;

fn quantising<'a>() -> Loader<'a> {
    Model::loader(format!("{}:Q8_0", fixture("llama").display())).threads(1)
}

#[test]
fn a_cancelled_loader_does_nothing() {
    let loader = || Model::loader(fixture("llama")).cancel_on(Arc::new(AtomicBool::new(true)));
    assert!(matches!(loader().load(), Err(Error::Cancelled)));
    assert!(matches!(loader().fetch(), Err(Error::Cancelled)));
    assert!(matches!(loader().load_tokenizer(), Err(Error::Cancelled)));
}

#[test]
fn a_save_that_is_cancelled_stops_at_once_and_leaves_the_old_file() {
    let (folder, flag) = (tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let (path, mut reports) = (folder.path().join("out.gguf"), 0);
    fs::write(&path, "old").unwrap();
    let loader = quantising().cancel_on(flag.clone()).on_progress(|_| {
        reports += 1;
        flag.store(reports == 3, Ordering::Relaxed);
    });
    assert!(matches!(loader.save(&path), Err(Error::Cancelled)));
    assert_eq!((reports, fs::read(&path).unwrap()), (3, b"old".into()));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_save_reports_its_bytes_and_keeps_a_second_writer_out() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut last) = (folder.path().join("out.gguf"), None);
    let loader = quantising().on_progress(|progress| {
        assert_refused(quantising().save(&path), &["another process"]);
        last = Some((progress.activity, progress.done, progress.total));
    });
    loader.save(&path).unwrap();
    let size = fs::metadata(&path).unwrap().len();
    assert_eq!(last, Some((Activity::Quantizing, size, size)));
    assert!(try_load(&path).unwrap().info().tensor_bytes.contains_key("Q8_0"));
}

#[cfg(unix)]
#[test]
fn a_save_on_a_full_disk_leaves_nothing() {
    on_a_full_disk(|| {
        let folder = tempfile::tempdir().unwrap();
        assert_refused(
            quantising().save(folder.path().join("out.gguf")),
            &["cannot write", "out.gguf"],
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    });
}
