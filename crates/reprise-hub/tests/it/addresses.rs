//! Pasted addresses, and the revisions and folders that they can name.

use reprise_hub::Hub;

use crate::mock::*;

#[test]
fn an_address_becomes_a_hub_id() {
    let mut hub = Hub::new("unused");
    hub.endpoint = "https://mirror.test/hub/".into();
    for start in
        ["hf.co", "hf:/", "huggingface.co", "https://www.HuggingFace.co", "https://mirror.test/hub"]
    {
        for (rest, expected) in [
            ("", ""),
            ("/", ""),
            (".git", ""),
            (":latest", ""),
            (":Q8_0", ":Q8_0"),
            (":a/m.gguf", ":a/m.gguf"),
            ("/m.gguf", ":m.gguf"),
            ("?library=transformers#usage", ""),
            ("?local-app=ollama:Q4_0", ":Q4_0"),
            ("?show_file_info=a%2Fm+1.gguf", ":a/m 1.gguf"),
            ("/discussions/3", ""),
            ("/tree/main", ""),
            ("/tree/main/Q8_0", ":Q8_0/"),
            ("/tree/v1.0:Q8_0", "@v1.0:Q8_0"),
            ("/tree/refs%2Fpr%2F1", "@refs/pr/1"),
            ("/blob/main/config.json", ""),
            ("/blob/main/small/model.safetensors", ":small/"),
            ("/blob/refs/pr/1/m.gguf", "@refs/pr/1:m.gguf"),
            ("/resolve/main/a/m%20%232.gguf?download=true", ":a/m #2.gguf"),
            ("/resolve/main/m-F16.gguf:Q4_0", ":m-F16.gguf:Q4_0"),
        ] {
            let name = hub.name_of(&format!("{start}/{REPO}{rest}")).unwrap();
            assert_eq!(name, format!("hf.co/{REPO}{expected}"), "{start} {rest}");
            assert_eq!(hub.name_of(&name).unwrap(), name);
        }
    }
}

#[test]
fn other_names_stay_and_other_addresses_are_refused() {
    let hub = Hub::new("unused");
    for name in ["", "src/lib.rs", "owner/repo:Q8_0", "C://m.gguf", "./hf.co/owner/repo"] {
        assert_eq!(hub.name_of(name).unwrap(), name);
    }
    for (address, words) in [
        ("https://me:secret@other.test/owner/repo", "https://other.test is not the Hugging Face"),
        ("https://hf.co.other.test/owner/repo", "is not the Hugging Face hub"),
        ("https://huggingface.co/datasets/owner/repo", "is a dataset"),
        ("hf.co/owner", "is no repository"),
        ("hf.co/owner/repo/tree/%2E%2E", "is no repository"),
    ] {
        assert_says(hub.name_of(address), words);
    }
}

#[test]
fn a_revision_is_kept_apart_from_main() {
    for revision in ["refs/pr/1", COMMIT] {
        let (mut mock, name) = (Mock::new(&["m-Q8_0.gguf"]), format!("{REPO}@{revision}:Q8_0"));
        assert_says(mock.resolve("owner/repo@other"), "no such branch, tag or commit");
        let path = mock.resolve(&name).unwrap();
        mock.hub.offline = true;
        assert_eq!(mock.resolve(&name).unwrap(), path);
        assert_says(mock.resolve(REPO), "is not in the cache");
        assert_eq!(mock.listed(), [(name.clone(), 1000)]);
        assert_eq!(mock.remove(REPO).unwrap(), None);
        assert_eq!(mock.remove(&name).unwrap(), Some(1000));
        assert!(!mock.cached("").exists());
    }
}

#[test]
fn a_folder_narrows_the_choice() {
    let small = MODEL.map(|name| format!("small/{name}"));
    let small = Vec::from_iter(small.iter().map(String::as_str));
    let mock = Mock::new(&[&small[..], &["m-Q4_K_M.gguf", "big/m-F16.gguf"]].concat());
    assert_eq!(mock.resolve("hf.co/owner/repo:small/").unwrap(), mock.snapshot().join("small"));
    assert_holds(&mock.snapshot(), &small);
    assert!(mock.resolve("owner/repo:big/").unwrap().ends_with("big/m-F16.gguf"));
    assert_eq!(
        mock.listed(),
        [("owner/repo:F16".into(), 1000), ("owner/repo:small/".into(), 5000)]
    );
}
