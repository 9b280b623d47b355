//! Paths as people type them, and as terminals paste a file that is dropped on them.

use std::path::{Path, PathBuf};

const QUOTES: [char; 2] = ['"', '\''];
const EXTENSIONS: [&str; 10] =
    ["png", "jpg", "jpeg", "webp", "gif", "bmp", "heic", "avif", "tif", "tiff"];
/// The most spaces in a path that is looked for in a text.
const MAX_SPACES: usize = 8;
/// A text may be megabytes of file names, and each guess asks the disk.
const MAX_GUESSES: usize = 10_000;

/// The one path that `text` is, or those that a shell would split it into.
pub fn split(text: &str) -> Vec<PathBuf> {
    let whole = expanded(text.trim_matches(QUOTES));
    // A backslash escapes nothing on Windows.
    let words = shlex::split(text).filter(|_| !cfg!(windows) && !whole.exists());
    let paths = Vec::from_iter(words.iter().flatten().map(|word| expanded(word)));
    match &paths[..] {
        [first, rest @ ..] if rest.is_empty() || first.exists() => paths,
        _ => vec![whole],
    }
}

/// The same where only one path is wanted.
pub fn one(text: &str) -> PathBuf {
    <[PathBuf; 1]>::try_from(split(text)).map_or_else(|_| expanded(text), |[path]| path)
}

/// The files that a text names, and that are pictures by their extension. None is opened.
pub fn pictures_in(text: &str) -> impl Iterator<Item = PathBuf> {
    let names = text
        .split_whitespace()
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_punctuation()));
    let ends = names.filter(|name| is_picture(name));
    let ends = ends.map(|name| name.as_ptr().addr() - text.as_ptr().addr() + name.len());
    // Each name is tried alone, and then with more and more of the words before it.
    let guesses = ends.flat_map(move |end| {
        let spaces = text[..end].rmatch_indices(char::is_whitespace);
        let starts = spaces.map(|(place, space)| place + space.len()).chain([0]);
        starts.take(MAX_SPACES + 1).map(move |start| &text[start..end])
    });
    guesses
        .take(MAX_GUESSES)
        .map(|guess| guess.trim_start_matches(['"', '\'', '`', '(', '[', '<']))
        // Windows would ask another machine about such a path.
        .filter(|guess| !guess.starts_with(r"\\") && !guess.starts_with("//"))
        .map(|guess| expanded(&guess.replace(r"\ ", " ")))
        .filter(|path| path.is_file())
}

/// Whether `text` names a picture that exists, and goes on with words that name no file.
pub fn has_words(text: &str) -> bool {
    let is_words = |path: &PathBuf| !path.exists() && !is_picture(&path.to_string_lossy());
    split(text).iter().any(is_words) && pictures_in(text).next().is_some()
}

pub fn is_picture(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, it)| it);
    extension.is_some_and(|own| EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(own)))
}

fn expanded(path: &str) -> PathBuf {
    match Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}
