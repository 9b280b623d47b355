//! Telling a repository's models from the draft heads, encoders and adapters beside them.

use std::fs;

use reprise_hub::{Error, Query};

use crate::mock::*;

fn repository(models: &[&str], companions: &[&str]) -> Mock {
    let mock = Mock::new(&[]);
    for (mark, names) in [('M', models), ('C', companions)] {
        let files = names.iter().map(|name| (name.to_string(), format!("{mark} {name}").into()));
        mock.state().files.extend(files);
    }
    mock
}

/// The name of the file that `owner/repo` gives with `suffix`.
fn pick(mock: &Mock, suffix: &str) -> Result<String, Error> {
    let model = format!("{REPO}{suffix}");
    let source = (!suffix.is_empty()).then_some(REPO);
    let path = mock.ask(Query { source, is_model: &is_model, ..Query::new(&model) })?.path;
    Ok(path.strip_prefix(mock.snapshot()).unwrap().to_string_lossy().replace('\\', "/"))
}

#[test]
fn companions_with_the_usual_names_cost_no_request() {
    let companions = [
        "eagle3-m-Q8_0.gguf",
        "mtp-m-Q8_0.gguf",
        "dflash-m-Q8_0.gguf",
        "dspark-m-Q8_0.gguf",
        "MTP/m-Q8_0.gguf",
        "m-mmproj-Q8_0.gguf",
        "imatrix.gguf",
    ];
    for suffix in ["", ":Q8_0"] {
        let mock = repository(&["m-Q8_0.gguf"], &companions);
        assert_eq!(pick(&mock, suffix).unwrap(), "m-Q8_0.gguf");
        assert_eq!(mock.headers_read(), ["m-Q8_0.gguf"]);
    }
}

#[test]
fn the_header_decides_where_a_name_misleads_and_is_not_needed_again() {
    for (model, companion) in [
        ("m-MXFP4.gguf", "eagle3-m-Q8_0.gguf"),
        ("m-MXFP4.gguf", "head-Q4_K_M.gguf"),
        ("m-Q4_K_M.gguf", "m-style-Q4_K_M.gguf"),
        ("m-MTP-Q4_K_M.gguf", "m-lora-Q4_K_M.gguf"),
        ("mtp-tuned-Q6_K.gguf", "head.gguf"),
        ("no-mmproj-Q6_K.gguf", "mmproj-F16.gguf"),
    ] {
        let mut mock = repository(&[model], &[companion]);
        assert_eq!(pick(&mock, "").unwrap(), model);
        assert_eq!(count_files(&mock.snapshot()), 1);

        mock.hub.offline = true;
        let query = Query { is_model: &|path, _| panic!("read {path:?}"), ..Query::new(REPO) };
        assert!(mock.ask(query).unwrap().path.ends_with(model));
        let [(name, _)] = &mock.listed()[..] else { panic!("{:?}", mock.listed()) };
        assert!(mock.remove(name).unwrap().is_some() && !mock.cached("").exists(), "{name}");
    }
}

#[test]
fn a_draft_model_that_can_run_alone_is_not_the_default() {
    let mock = repository(&["m-MXFP4.gguf", "mtp-m-Q8_0.gguf"], &[]);
    assert_eq!(pick(&mock, "").unwrap(), "m-MXFP4.gguf");
    let mock = repository(&["m-Q6_K.gguf", "m-draft-Q8_0.gguf"], &[]);
    assert_says(pick(&mock, ""), "several models");
    let mock = repository(&["m-MTP-Q6_K.gguf", "m-MTP-Q8_0.gguf"], &[]);
    assert_eq!(pick(&mock, "").unwrap(), "m-MTP-Q8_0.gguf");
}

#[test]
fn a_head_of_an_unknown_architecture_gives_way_to_a_plainly_named_model() {
    let by_header = |path: &std::path::Path, remote: reprise_hub::Remote<'_>| {
        is_model(path, remote).filter(|&is_known| is_known)
    };
    for (model, head) in
        [("m-MXFP4.gguf", "eagle4-m-Q8_0.gguf"), ("m-Q4_K_M.gguf", "m-MTP-Q4_K_M.gguf")]
    {
        let found =
            repository(&[model], &[head]).ask(Query { is_model: &by_header, ..Query::new(REPO) });
        assert!(found.unwrap().path.ends_with(model));
    }
}

#[test]
fn verdicts_of_the_first_version_are_read() {
    let mock = repository(&["a-Q8_0.gguf", "b-Q8_0.gguf"], &[]);
    mock.plant(&format!(".is-model-1/{}", sha256(b"M a-Q8_0.gguf")), "false");
    mock.plant(&format!(".is-model-1/{}", sha256(b"M b-Q8_0.gguf")), "true");
    assert_eq!(pick(&mock, "").unwrap(), "b-Q8_0.gguf");
    assert!(mock.headers_read().is_empty());
}

#[test]
fn companions_that_another_program_cached_are_passed_over() {
    let mut mock = repository(&[], &[]);
    mock.hub.offline = true;
    mock.plant("refs/main", COMMIT);
    for (name, header) in
        [("m-MXFP4.gguf", "M"), ("eagle3-m-Q8_0.gguf", "C"), ("x-Q4_K_M.gguf", "C")]
    {
        mock.plant(&format!("snapshots/{COMMIT}/{name}"), header);
    }
    assert_eq!(pick(&mock, "").unwrap(), "m-MXFP4.gguf");

    assert_eq!(mock.remove("owner/repo:Q8_0").unwrap(), None);
    assert_eq!(mock.remove("owner/repo:eagle3-m-Q8_0.gguf").unwrap(), Some(1));
    assert_eq!(mock.remove(REPO).unwrap(), Some(1));
    assert_eq!(fs::read_dir(mock.snapshot()).unwrap().count(), 1);
}

#[test]
fn a_companion_is_neither_offered_nor_quantised() {
    let heads = ["eagle3-m-BF16.gguf", "eagle3-m-Q8_0.gguf", "m-assistant-F16.gguf"];
    let mock = repository(&["m-MXFP4.gguf", "m-MTP-Q6_K.gguf"], &heads);
    for suffix in ["", ":Q8_0", ":Q4_0"] {
        let message = pick(&mock, suffix).unwrap_err().to_string();
        assert!(message.ends_with("one of: MXFP4, Q6_K"), "{message}");
        assert_says(pick(&repository(&[], &heads), suffix), "only files that cannot run alone");
    }
    assert!(mock.offsets().is_empty());
}

#[test]
fn the_headers_that_are_read_are_few_however_many_files_there_are() {
    let names = Vec::from_iter((0..200).map(|n| format!("m{n}-Q6_K.gguf")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    for (mock, headers) in [(repository(&names, &[]), 2), (repository(&[], &names), 16)] {
        assert_says(pick(&mock, ""), "several models");
        assert_eq!(mock.headers_read().len(), headers);
    }
}
