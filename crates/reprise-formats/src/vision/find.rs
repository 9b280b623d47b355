//! Finds the mmproj file that belongs to a GGUF model, among those beside it.
//!
//! A folder may hold many models, and an encoder with the right sizes may still be another's. So its name must fit too.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};

/// The types that encoders are published in. Unless the model's name has one of them, the first is preferred.
const TYPES: [&str; 4] = ["f16", "bf16", "f32", "q8_0"];
const SEPARATORS: [char; 2] = ['-', '.'];
/// What follows this is the whole name of the one model that the file is for.
const OWN: &str = "mmproj-for-";

/// Where the mmproj file belongs that is for this file and no other.
pub fn own_mmproj(model: &Path) -> PathBuf {
    let mut name = OsString::from(OWN);
    name.push(model.file_name().unwrap_or_default());
    model.with_file_name(name)
}

/// The files on disk that could be the encoder of `model`, best first.
pub(super) fn beside(model: &Path) -> Vec<PathBuf> {
    if own_mmproj(model).exists() {
        return vec![own_mmproj(model)];
    }
    let (root, name) = in_repository(model).unwrap_or_else(|| {
        let name = model.file_name().unwrap_or_default().to_string_lossy();
        (model.with_file_name(""), name.into())
    });
    let folders = [""].into_iter().chain(name.match_indices('/').map(|(at, _)| &name[..=at]));
    let names = Vec::from_iter(folders.flat_map(|folder| {
        let entries = fs::read_dir(root.join(folder).join(".")).into_iter().flatten().flatten();
        entries.map(move |entry| format!("{folder}{}", entry.file_name().to_string_lossy()))
    }));
    let found = mmproj_candidates(&name, &Vec::from_iter(names.iter().map(String::as_str)));
    found.iter().map(|name| root.join(name)).collect()
}

/// The snapshot in the hub's cache that has `model` in a subfolder, and its name there. Nowhere else is it known that
/// the folders above a model hold only its own repository.
fn in_repository(model: &Path) -> Option<(PathBuf, String)> {
    let model = path::absolute(model).ok()?;
    let is_snapshot = |folder: &Path| {
        let mut names = folder.iter().rev().skip(1).map(|name| name.to_string_lossy());
        names.next().is_some_and(|it| it == "snapshots")
            && names.next().is_some_and(|it| it.starts_with("models--"))
    };
    let root = model.ancestors().skip(2).find(|folder| is_snapshot(folder))?;
    let parts =
        model.strip_prefix(root).ok()?.iter().map(|it| it.to_str().filter(|it| *it != ".."));
    Some((root.into(), parts.collect::<Option<Vec<_>>>()?.join("/")))
}

/// The `names` in a repository that could be the encoder of its file `model`, best first. They lie in its folder or
/// above it, and one that names a model must name this one.
pub fn mmproj_candidates(model: &str, names: &[&str]) -> Vec<String> {
    let (folder, file) = split(model);
    let own = format!("{folder}{OWN}{file}");
    if names.contains(&&*own) {
        return vec![own];
    }
    let (own_words, own_types) = words(file);
    let rank = |name: &str| {
        let (place, file) = split(name);
        let (mut words, types) = words(file);
        let is_encoder = file.to_lowercase().split(SEPARATORS).any(|it| it == "mmproj")
            && words.pop()? == "gguf"
            && !(file.starts_with('.') || file.starts_with(OWN) || name == model);
        let dtype = types.into_iter().min();
        let is_own_type = dtype.is_some_and(|dtype| own_types.contains(&dtype));
        let fits = words.is_empty() || own_words.windows(words.len()).any(|it| it == words);
        let rank = (Reverse((place.len(), words.len())), !is_own_type, dtype.unwrap_or(0));
        (is_encoder && fits && folder.starts_with(place)).then_some(rank)
    };
    let mut ranked = Vec::from_iter(names.iter().filter_map(|&name| Some((rank(name)?, name))));
    ranked.sort();
    ranked.into_iter().map(|(_, name)| name.into()).collect()
}

/// The folder, with its last slash, and the file.
fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |at| at + 1))
}

/// The words of a file's name that may tell a model, and which of the [`TYPES`] it has.
fn words(file: &str) -> (Vec<String>, Vec<usize>) {
    let (mut words, mut types) = (Vec::new(), Vec::new());
    for word in file.to_lowercase().split(SEPARATORS) {
        match TYPES.iter().position(|&dtype| dtype == word) {
            Some(dtype) => types.push(dtype),
            None if ["mmproj", "model", "fp16"].contains(&word) => {}
            None => words.push(word.into()),
        }
    }
    (words, types)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoder_is_the_one_that_names_the_model_or_names_none() {
        let names = [
            "mmproj-F32.gguf",
            "mmproj-model-f16.gguf",
            "mmproj-gemma-3-4b-it-Q8_0.gguf",
            "mmproj-gemma-3-4b-it-f16.gguf",
            "medgemma-4b-it.mmproj-f16.gguf",
            "._mmproj-F16.gguf",
            "mmproj-F16.gguf.part",
            "gemma-3-4b-it-Q4_0.gguf",
        ];
        for (model, order) in [
            ("gemma-3-4b-it-Q4_0.gguf", &[3, 2, 1, 0][..]),
            ("gemma-3-4b-it-Q8_0.gguf", &[2, 3, 1, 0]),
            ("medgemma-4b-it.Q4_K_M.gguf", &[4, 1, 0]),
            ("other-F32.gguf", &[0, 1]),
        ] {
            let expected = Vec::from_iter(order.iter().map(|&index| names[index]));
            assert_eq!(mmproj_candidates(model, &names), expected, "{model}");
        }
    }

    #[test]
    fn the_nearest_folder_comes_first_and_a_models_own_file_is_only_its_own() {
        let names = [
            "mmproj-a-model-b-F16.gguf",
            "a/mmproj-F16.gguf",
            "ab/mmproj-F16.gguf",
            "a/b/mmproj-F16.gguf",
            "a/mmproj-for-m.gguf",
        ];
        for (model, order) in [
            ("a/a-model-b-Q4_0.gguf", &[1, 0][..]),
            ("a-model-b.gguf", &[0]),
            ("a/m.gguf", &[4]),
            ("a/for-m.gguf", &[1]),
            ("a/b/m.gguf", &[3, 1]),
            ("m.gguf", &[]),
        ] {
            let expected = Vec::from_iter(order.iter().map(|&index| names[index]));
            assert_eq!(mmproj_candidates(model, &names), expected, "{model}");
        }
    }
}
