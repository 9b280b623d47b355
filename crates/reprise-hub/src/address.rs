//! Reads what people paste: the address of a page or a file on the hub, or Ollama's `hf.co/owner/name:tag`.

use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::gguf::{self, Gguf};
use crate::model_id::{HOST, MAIN, ModelId};
use crate::{Error, Hub};

const HUB_HOSTS: [&str; 4] = ["huggingface.co", "www.huggingface.co", "hf.co", "www.hf.co"];

/// The first parts of the hub's paths that are no owners, and what lies under them.
const OTHER_SECTIONS: [(&str, &str); 7] = [
    ("datasets", "a dataset"),
    ("spaces", "a space"),
    ("buckets", "a bucket"),
    ("collections", "a collection"),
    ("papers", "a paper"),
    ("blog", "a blog post"),
    ("docs", "a manual"),
];

impl Hub {
    /// `model` as a hub id if it is an address, and else as it is. The address itself is never requested.
    pub fn name_of(&self, model: &str) -> Result<String, Error> {
        let source = model.rsplit_once(':').map(|(source, _)| source);
        let exists = |path: &str| path.contains('/') && Path::new(path).exists();
        if exists(model) || source.is_some_and(exists) {
            return Ok(model.into());
        }
        match self.path_on_hub(model)? {
            Some(path) => Ok(format!("{HOST}{}", id_of(path)?)),
            None => Ok(model.into()),
        }
    }

    /// What follows the host, if `model` is an address.
    fn path_on_hub<'a>(&self, model: &'a str) -> Result<Option<&'a str>, Error> {
        let mirror = format!("{}/", self.endpoint.trim_end_matches('/'));
        if let Some(path) = model.strip_prefix(&mirror) {
            return Ok(Some(path));
        }
        // huggingface_hub's own form.
        if let Some(path) = model.strip_prefix("hf://") {
            return Ok(Some(path));
        }
        // One letter before the colon is a drive on Windows.
        let is_scheme = |word: &str| word.len() > 1 && !word.contains(['/', '\\']);
        let after_scheme = model.split_once("://").filter(|(scheme, _)| is_scheme(scheme));
        let address = after_scheme.map_or(model, |(_, address)| address);
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        // A password may stand before the host, and must not reach a message.
        let host = authority.rsplit('@').next().unwrap_or_default();
        match (HUB_HOSTS.iter().any(|hub| hub.eq_ignore_ascii_case(host)), after_scheme) {
            (true, _) => Ok(Some(path)),
            (false, Some((scheme, _))) => {
                Err(Error::OtherHost { host: format!("{scheme}://{host}") })
            }
            (false, None) => Ok(None),
        }
    }
}

/// The hub id for a path such as `owner/name/blob/main/m.gguf?download=true`, with any suffix after it.
fn id_of(address: &str) -> Result<String, Error> {
    let (path, query, suffix) = split(address);
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let not_a_model = |what| Error::NotAModelAddress { path: path.into(), what };
    if let Some((_, what)) = OTHER_SECTIONS.iter().find(|(name, _)| parts.first() == Some(name)) {
        return Err(not_a_model(what));
    }
    let invalid = || not_a_model("no repository");
    let [owner, name, page @ ..] = &parts[..] else { return Err(invalid()) };
    // An id may have a revision, and so any number of slashes.
    let repo = match name.contains('@') {
        true => parts.join("/"),
        false => format!("{owner}/{}{}", name.trim_end_matches(".git"), place(page, query)),
    };
    // Ollama adds this tag to a name that has none.
    let suffix = if suffix == ":latest" { "" } else { suffix };
    let id = format!("{HOST}{repo}{suffix}");
    ModelId::parse(&id).map(|id| id.to_string()).ok_or_else(invalid)
}

/// The path, the query or fragment, and the suffix with its colon.
fn split(address: &str) -> (&str, &str, &str) {
    let (path, rest) = address.split_at(address.find(['?', '#', ':']).unwrap_or(address.len()));
    // A query may have colons of its own, so only a number type counts as a suffix after one.
    let is_type = |&colon: &usize| gguf::is_type(&rest[colon + 1..].to_ascii_uppercase());
    let suffix_start =
        if rest.starts_with(':') { Some(0) } else { rest.rfind(':').filter(is_type) };
    let (query, suffix) = rest.split_at(suffix_start.unwrap_or(rest.len()));
    (path, query, suffix)
}

/// The `@revision` and the `:folder/` or `:file` that a repository's page shows.
fn place(page: &[&str], query: &str) -> String {
    let (view, revision, path) = match page {
        [view @ ("tree" | "blob" | "resolve" | "raw" | "commit" | "commits"), rest @ ..] => {
            // The slashes in a revision are escaped, except in those like `refs/pr/1`.
            let length = if rest.first() == Some(&"refs") { 3 } else { 1 };
            let (revision, path) = rest.split_at(length.min(rest.len()));
            (*view, decode(&revision.join("/")), decode(&path.join("/")))
        }
        // This is a page such as `discussions`, or a file's name straight after the repository's.
        _ => ("", String::new(), decode(&page.join("/"))),
    };
    // The hub shows a GGUF file's header in a panel over the page.
    let shown = query.split(['?', '&', '#']).find_map(|pair| pair.strip_prefix("show_file_info="));
    let shown = shown.map(|file| decode(&file.replace('+', " ")));
    let file = shown.iter().chain([&path]).find(|file| Gguf::parse(file).is_some());
    let folder = match view {
        "" => "",
        "tree" => &path,
        // Any other file stands for the model in its folder.
        _ => path.rsplit_once('/').unwrap_or_default().0,
    };
    let revision = if revision.is_empty() { MAIN } else { &revision };
    match file {
        Some(file) => format!("@{revision}:{file}"),
        None if folder.is_empty() => format!("@{revision}"),
        None => format!("@{revision}:{folder}/"),
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
