//! Which files a MODEL string brings.

use std::path::Path;

use reprise_hub::{Admit, Error, Query};

use crate::mock::*;

const GGUFS: [&str; 10] = [
    "F32/m-F32-00001-of-00002.gguf",
    "F32/m-F32-00002-of-00002.gguf",
    "imatrix.gguf",
    "m #2.q4_k.gguf",
    "m-BF16.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m_f16.gguf",
    "mmproj-m-F16.gguf",
];

#[test]
fn paths_never_reach_the_network() {
    let mock = Mock::new(&MODEL);
    for path in ["src", "src/lib.rs"] {
        assert_eq!(mock.resolve(path).unwrap(), Path::new(path));
    }
    for path in ["", "gpt2", "./a", "../a", "/a", "~/a", "a/", "a/b/c", "a/b.GGUF", "C:/a", "a\\b"]
    {
        assert!(matches!(mock.resolve(path), Err(Error::Path { .. })), "{path}");
    }
    assert_says(mock.resolve("src/lama"), "the folder 'src' holds no 'lama'");
    assert!(mock.requests().is_empty());
}

#[test]
fn only_what_the_engine_needs_is_downloaded() {
    let templates = ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"];
    let needed = [&MODEL[..], &templates].concat();
    let others = ["README.md", "onnx/config.json", "pytorch_model.bin", "m-Q4_K_M.gguf"];
    let mock = Mock::new(&[&needed[..], &others].concat());

    let folder = mock.resolve_text();
    assert_holds(&folder, &Vec::from_iter(needed.iter().copied().filter(|name| *name != WEIGHTS)));
    assert_eq!(mock.resolve(REPO).unwrap(), mock.snapshot());
    assert_holds(&folder, &needed);
}

#[test]
fn the_index_decides_the_shards() {
    let mock = Mock::new(&[&MODEL[..], &["a.safetensors", "b.safetensors"]].concat());
    let index = r#"{"weight_map":{"x":"a.safetensors","y":"b.safetensors","z":"a.safetensors"}}"#;
    mock.state().files.insert(INDEX.into(), index.into());
    let folder = mock.resolve(REPO).unwrap();
    assert!(folder.join("a.safetensors").exists() && folder.join("b.safetensors").exists());
    assert!(!folder.join(WEIGHTS).exists());

    std::fs::remove_file(folder.join("b.safetensors")).unwrap();
    mock.resolve(REPO).unwrap();
    assert!(folder.join("b.safetensors").exists());
}

#[test]
fn a_repository_that_cannot_work_is_refused_before_its_weights() {
    for (names, model, words) in [
        (&["config.json", "pytorch_model.bin"][..], REPO, "neither model.safetensors nor"),
        (&["config.json", WEIGHTS], REPO, "has no tokenizer.json"),
        (&["config.json", "tokenizer.json", INDEX], REPO, "cannot read the shard index"),
        (&["m-Q4_0-00001-of-00002.gguf"], REPO, "has no m-Q4_0-00002-of-00002.gguf"),
        (&MODEL, "owner/repo:Q4_0", "leave out ':Q4_0'"),
    ] {
        let mock = Mock::new(names);
        assert_says(mock.resolve(model), words);
        assert!(mock.offsets().is_empty());
    }
}

#[test]
fn a_tag_picks_exactly_its_file() {
    for (suffix, files) in [
        ("", &["m-Q4_K_M.gguf"][..]),
        (":q4_k_m", &["m-Q4_K_M.gguf"]),
        (":Q4_K", &["m #2.q4_k.gguf"]),
        (":F16", &["m_f16.gguf"]),
        (":bf16", &["m-BF16.gguf"]),
        (":UD-Q4_K_M", &["m-UD-Q4_K_M.gguf"]),
        (":Q4_K_XL", &["m-UD-Q4_K_XL.gguf"]),
        (":M-bf16.gguf", &["m-BF16.gguf"]),
        (":F32", &GGUFS[..2]),
        (":m-F32-00002-of-00002.gguf", &GGUFS[..2]),
    ] {
        let mock = Mock::new(&GGUFS);
        let path = mock.resolve(&format!("{REPO}{suffix}")).unwrap();
        assert_eq!(path, mock.snapshot().join(files[0]));
        assert_holds(&mock.snapshot(), files);
    }
}

#[test]
fn an_unknown_tag_lists_the_choices() {
    let mock = Mock::new(&GGUFS);
    for tag in ["Q4", "K_M", "", "other.gguf"] {
        let choices = "one of: BF16, F16, F32, Q4_K, Q4_K_M, UD-Q4_K_M, UD-Q4_K_XL";
        assert_says(mock.resolve(&format!("{REPO}:{tag}")), choices);
    }
}

#[test]
fn the_second_default_is_q8_0() {
    let mock = Mock::new(&["m-BF16.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf"]);
    assert!(mock.resolve(REPO).unwrap().ends_with("m-Q8_0.gguf"));
}

#[test]
fn without_a_default_only_a_lone_model_is_picked() {
    let split = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let lone = Mock::new(&[split[0], split[1], "m.gguf", "mmproj.gguf", "config.json"]);
    assert!(lone.resolve(REPO).unwrap().ends_with("m.gguf"));

    let several = Mock::new(&["m-Q6_K.gguf", "m-F16.gguf"]);
    several.resolve("owner/repo:Q6_K").unwrap();
    assert_says(several.resolve(REPO), "one of: F16, Q6_K");

    let twins = Mock::new(&["a-Q8_0.gguf", "b-Q8_0.gguf", "b-F16.gguf"]);
    assert_says(twins.resolve("owner/repo:Q8_0"), "one of: a-Q8_0.gguf, b-Q8_0.gguf");
}

#[test]
fn a_suffix_that_no_file_has_falls_back_on_unquantised_weights() {
    let both = [&MODEL[..], &["m-Q8_0.gguf", "m-F16.gguf"]].concat();
    for (names, suffixes, expected) in [
        (&both[..], ":Q8_0", Some(("m-Q8_0.gguf", false))),
        (&both, ":Q4_0", Some(("", true))),
        (&both, ":F16:Q8_0", Some(("m-F16.gguf", true))),
        (&GGUFS, ":Q4_0", Some(("m-BF16.gguf", true))),
        (&["m.gguf"], ":Q4_0", Some(("m.gguf", true))),
        (&["m-Q8_0.gguf"], ":Q4_0", None),
        (&["a-Q4_0.gguf", "b-Q4_0.gguf", "a-F16.gguf"], ":Q4_0", None),
    ] {
        let (mock, model) = (Mock::new(names), format!("{REPO}{suffixes}"));
        let query = Query { source: Some(model.rsplit_once(':').unwrap().0), ..Query::new(&model) };
        let expected = expected.map(|(file, is_source)| (mock.snapshot().join(file), is_source));
        assert!(mock.hub.at_hand(query).is_none());
        for found in [mock.ask(query).ok(), mock.hub.at_hand(query)] {
            assert_eq!(found.map(|found| (found.path, found.is_source)), expected, "{model}");
        }
    }
}

#[test]
fn weights_can_be_declined_by_their_size_before_any_of_them_is_fetched() {
    for (names, model, size) in [(&MODEL[..], REPO, "1000"), (&GGUFS, "owner/repo:F32", "2000")] {
        let mock = Mock::new(names);
        let admit: Admit<'_> = &|offer, _, _| Err(offer.bytes.to_string().into());
        let query = Query { admit, ..Query::new(model) };
        assert_eq!(mock.ask(query).unwrap_err().to_string(), size);
        assert!(mock.offsets().is_empty());
    }
}
