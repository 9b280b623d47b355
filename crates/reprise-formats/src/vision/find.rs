//! Finds the mmproj file that belongs to a GGUF model, among those beside it.
//!
//! A folder may hold many models, and an encoder with the right sizes may still be another's. So its name must fit too.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};

use super::Vision;
use crate::Checkpoint;
use crate::file::ON_DISK;

/// The usual types of encoders. Unless the model's name has one of them, the first is preferred.
const TYPES: [&str; 4] = ["f16", "bf16", "f32", "q8_0"];
/// How the names of number types start, each followed by a digit.
const TYPE_PREFIXES: [&str; 8] = ["q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"];
/// What may follow that, each after an underscore, as in `Q4_K_M`.
const TYPE_SUFFIXES: [&str; 11] = ["0", "1", "k", "xxs", "xs", "s", "m", "l", "xl", "nl", "moe"];
/// What follows this is the whole name of the one model that the file is for.
const OWN: &str = "mmproj-for-";

/// Where the mmproj file belongs that is for this file and no other.
pub fn own_mmproj(model: &Path) -> PathBuf {
    let mut name = OsString::from(OWN);
    name.push(model.file_name().unwrap_or_default());
    model.with_file_name(name)
}

impl Vision {
    /// An mmproj file beside the GGUF file at `path` whose header fits its `model`, whatever its name. If
    /// [`open`](Self::open) has found none, this one was passed over for that name.
    pub fn passed_over(path: &Path, model: &Checkpoint) -> Option<PathBuf> {
        let Place { root, mut names, .. } = Place::of(path);
        names.sort();
        let mut files = names.iter().filter(|name| is_mmproj(name)).map(|name| root.join(name));
        files.find(|file| Self::preview(path, model, file, ON_DISK).is_ok())
    }
}

/// The files on disk that could be the encoder of `model`, best first.
pub(super) fn beside(model: &Path) -> Vec<PathBuf> {
    if own_mmproj(model).exists() {
        return vec![own_mmproj(model)];
    }
    let Place { root, model, names, is_repository } = Place::of(model);
    let rule = if is_repository { mmproj_candidates } else { named_for };
    let found = rule(&model, &Vec::from_iter(names.iter().map(String::as_str)));
    found.iter().map(|name| root.join(name)).collect()
}

/// A model's snapshot in the hub's cache, or else its folder.
struct Place {
    root: PathBuf,
    model: String,
    /// Of all the files in it.
    names: Vec<String>,
    is_repository: bool,
}

impl Place {
    fn of(model: &Path) -> Self {
        let snapshot = in_repository(model);
        let is_repository = snapshot.is_some();
        let (root, model) = snapshot.unwrap_or_else(|| {
            let name = model.file_name().unwrap_or_default().to_string_lossy();
            (model.with_file_name(""), name.into())
        });
        let (mut names, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder).join(".")).into_iter().flatten().flatten()
            {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                match is_repository && entry.file_type().is_ok_and(|it| it.is_dir()) {
                    true => folders.push(name + "/"),
                    false => names.push(name),
                }
            }
        }
        Self { root, model, names, is_repository }
    }
}

/// The snapshot in the hub's cache that has `model`, and its name there. Nowhere else is it known that a folder holds
/// only one repository.
fn in_repository(model: &Path) -> Option<(PathBuf, String)> {
    let model = path::absolute(model).ok()?;
    let is_snapshot = |folder: &Path| {
        let mut names = folder.iter().rev().skip(1).map(|name| name.to_string_lossy());
        names.next().is_some_and(|it| it == "snapshots")
            && names.next().is_some_and(|it| it.starts_with("models--"))
    };
    let root = model.ancestors().skip(1).find(|folder| is_snapshot(folder))?;
    let parts =
        model.strip_prefix(root).ok()?.iter().map(|it| it.to_str().filter(|it| *it != ".."));
    Some((root.into(), parts.collect::<Option<Vec<_>>>()?.join("/")))
}

/// The `names` in a repository that could be the encoder of its file `model`, best first. If none is named for it,
/// they are those of the repository's only encoder, unless that is named for another of its models.
pub fn mmproj_candidates(model: &str, names: &[&str]) -> Vec<String> {
    let named = named_for(model, names);
    let (encoders, others): (Vec<&str>, _) = names.iter().partition(|name| is_mmproj(name));
    let Some(first) = encoders.first().filter(|_| named.is_empty()) else { return named };
    let series = Name::of(first);
    let is_only = encoders.iter().all(|name| Name::of(name).words == series.words);
    let is_anothers = others.iter().any(|name| is_gguf(name) && Name::of(name).contains(&series));
    ranked(model, &encoders, |_| is_only && !is_anothers)
}

/// Those of the `names` that name this model, or none.
fn named_for(model: &str, names: &[&str]) -> Vec<String> {
    let (folder, file) = split(model);
    let own = format!("{folder}{OWN}{file}");
    if names.contains(&&*own) {
        return vec![own];
    }
    let own = Name::of(model);
    ranked(model, names, |name| own.contains(name))
}

/// The mmproj files that lie in the model's folder or above it, and whose name `fits`, best first.
fn ranked(model: &str, names: &[&str], fits: impl Fn(&Name) -> bool) -> Vec<String> {
    let (folder, own_type) = (split(model).0, Name::of(model).dtype);
    let rank = |path: &str| {
        let ((place, file), name) = (split(path), Name::of(path));
        let dtype =
            name.dtype.as_ref().map_or(Some(0), |own| TYPES.iter().position(|it| it == own));
        let is_own_type = dtype.is_some() && own_type.is_some() && name.dtype == own_type;
        let nearness = Reverse((place.len(), name.words.len()));
        let is_free = !file.starts_with(OWN) && path != model && folder.starts_with(place);
        (is_free && fits(&name)).then_some((nearness, !is_own_type, dtype.unwrap_or(TYPES.len())))
    };
    let encoders = names.iter().filter(|name| is_mmproj(name));
    let mut ranked = Vec::from_iter(encoders.filter_map(|&name| Some((rank(name)?, name))));
    ranked.sort();
    ranked.into_iter().map(|(_, name)| name.into()).collect()
}

/// The folder, with its last slash, and the file.
fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |at| at + 1))
}

fn is_gguf(name: &str) -> bool {
    name.to_lowercase().ends_with(".gguf") && !split(name).1.starts_with('.')
}

fn is_mmproj(name: &str) -> bool {
    is_gguf(name) && split(name).1.to_lowercase().contains("mmproj")
}

/// What a file's name says, in lower case.
struct Name {
    /// Those that may tell a model.
    words: Vec<String>,
    /// The last number type.
    dtype: Option<String>,
}

impl Name {
    fn of(path: &str) -> Self {
        let is_type = |word: &str| {
            let mut rests = TYPE_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
            rests.any(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
        };
        let mut name = Self { words: Vec::new(), dtype: None };
        for group in split(path).1.to_lowercase().split(['-', '.', ' ']) {
            let mut words = group.split('_').peekable();
            while let Some(word) = words.next() {
                if is_type(word) {
                    let dtype = name.dtype.insert(word.replace("fp", "f"));
                    while let Some(suffix) = words.next_if(|it| TYPE_SUFFIXES.contains(it)) {
                        dtype.extend(["_", suffix]);
                    }
                } else if !["", "mmproj", "model", "gguf", "ud"].contains(&word) {
                    name.words.push(word.into());
                }
            }
        }
        name
    }

    /// Whether the other's words stand in it, whole and in a row.
    fn contains(&self, Self { words, .. }: &Self) -> bool {
        words.is_empty() || self.words.windows(words.len()).any(|it| it == words)
    }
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
    fn number_types_and_separators_do_not_matter_but_every_other_word_does() {
        for (model, mmproj, fits) in [
            ("gemma-4-E2B_q4_0-it.gguf", "gemma-4-E2B-it-mmproj.gguf", true),
            ("m-Q4_0.gguf", "mmproj_f16.gguf", true),
            ("google_gemma-3-4b-it-Q4_0.gguf", "mmproj-gemma-3-4b-it-f16.gguf", true),
            ("gemma-3-4b-it-Q4_K_M.gguf", "mmproj-gemma-3-4b-it-Q4_0.gguf", true),
            ("Qwen3-VL-2B-UD-IQ2_XXS.gguf", "mmproj-Qwen3_VL_2B-FP16.gguf", true),
            ("medgemma-4b-it-Q4_0.gguf", "mmproj-gemma-4b-it-f16.gguf", false),
            ("gemma-3-4b-it-Q4_0.gguf", "mmproj-google_medgemma-4b-it-f16.gguf", false),
            ("Qwen3-VL-2B-Q4_0.gguf", "mmproj-Qwen3-VL-4B-Q4_0.gguf", false),
        ] {
            assert_eq!(named_for(model, &[mmproj]).len(), usize::from(fits), "{model}");
        }
    }

    #[test]
    fn a_repositorys_only_encoder_serves_unless_it_is_another_models() {
        let (model, low, high) = ("a/m-Q4_0.gguf", "mmproj-eye-Q4_0.gguf", "mmproj-eye-f16.gguf");
        assert_eq!(mmproj_candidates(model, &[model, low, high, "eye.png"]), [high, low]);
        for other in ["mmproj-ear-f16.gguf", "b/eye-Q4_0.gguf"] {
            assert!(mmproj_candidates(model, &[model, high, other]).is_empty(), "{other}");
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
