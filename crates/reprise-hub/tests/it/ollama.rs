//! Names in Ollama's store.

use std::fs;

use reprise_hub::OllamaStore;

#[test]
fn ollamas_names_have_defaults_and_no_case() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("manifests/registry.ollama.ai/library/llama3.2");
    fs::create_dir_all(&model).unwrap();
    fs::write(model.join("latest"), "{}").unwrap();
    let store = OllamaStore::new(folder.path());
    for same in [
        "Llama3.2",
        "llama3.2:LATEST",
        "library/llama3.2",
        "https://registry.ollama.ai/library/llama3.2",
    ] {
        assert_eq!(store.find(same), Some(model.join("latest")), "{same}");
    }
    for other in
        ["llama3.2:1b", "user/llama3.2", "hf.co/library/llama3.2", "llama3.2:", "/llama3.2", ""]
    {
        assert!(store.find(other).is_none(), "{other}");
    }
}

#[test]
fn ollamas_listed_names_find_their_manifests_and_no_name_leaves_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let models = [
        ("hf.co/Owner/Repo/Q4_K_M", "hf.co/Owner/Repo:Q4_K_M"),
        ("registry.ollama.ai/library/m/1b", "m:1b"),
        ("registry.ollama.ai/library/m/latest", "m:latest"),
        ("registry.ollama.ai/user/m/latest", "user/m:latest"),
    ];
    let others =
        ["registry.ollama.ai/library/m/.DS_Store", "hf.co/file", "a/b/c/folder/file", "../outside"];
    for file in models.map(|(file, _)| file).iter().chain(&others) {
        let path = folder.path().join("manifests").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "abc").unwrap();
    }
    let store = OllamaStore::new(folder.path());
    let listed = store.list();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &*it.name)), models.map(|(_, name)| name));
    for kept in &listed {
        assert_eq!(store.find(&kept.name.to_uppercase()).as_ref(), Some(&kept.path));
        // The example of FIPS 180.
        assert_eq!(kept.digest, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
    assert_eq!(store.find("m").as_ref(), Some(&listed[2].path));
    assert_eq!(store.other_tags("M:3b"), ["m:1b", "m:latest"]);
    for name in
        ["m:3b", "m:", "m:.DS_Store", "a/b/c:folder", "././..:outside", "library/../library/m", ""]
    {
        assert_eq!(store.find(name), None, "{name}");
    }
}
