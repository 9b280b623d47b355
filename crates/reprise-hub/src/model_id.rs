//! Tells a hub id from a path.

use std::fmt;

use crate::listing::is_safe_name;

/// What a hub id may start with, so that no folder is taken for it.
pub(crate) const HOST: &str = "hf.co/";
pub(crate) const MAIN: &str = "main";

/// `owner/name`, which `@revision`, `:folder/` and `:tag` may follow in that order.
#[derive(Clone, Copy)]
pub(crate) struct ModelId<'a> {
    pub repo: &'a str,
    pub owner: &'a str,
    pub name: &'a str,
    /// A branch, a tag of Git's or a commit.
    pub revision: &'a str,
    /// The part of the repository to look in. It is empty, or ends with a slash.
    pub folder: &'a str,
    /// A number type or a file's name.
    pub tag: Option<&'a str>,
}

impl<'a> ModelId<'a> {
    /// `None` if `model` can only be meant as a path.
    pub fn parse(model: &'a str) -> Option<Self> {
        let plain = model.strip_prefix(HOST).unwrap_or(model);
        let (repo, rest) = plain.split_once(':').map_or((plain, None), |(r, rest)| (r, Some(rest)));
        let lower = model.to_ascii_lowercase();
        let is_file = lower.ends_with(".gguf") || lower.ends_with(".safetensors");
        if is_file && rest.is_none() && plain == model {
            return None;
        }
        let (repo, revision) = repo.split_once('@').unwrap_or((repo, MAIN));
        let (folder, tag) = match rest.map(|rest| (rest, rest.split_once(':'))) {
            Some((_, Some((folder, tag)))) if folder.ends_with('/') => (folder, Some(tag)),
            Some((folder, None)) if folder.ends_with('/') => (folder, None),
            _ => ("", rest),
        };
        // Both become parts of paths in the cache.
        let is_safe = is_safe_name(revision) && folder.strip_suffix('/').is_none_or(is_safe_name);
        Some(Self { revision, folder, tag, ..Self::repository(repo).filter(|_| is_safe)? })
    }

    pub fn repository(repo: &'a str) -> Option<Self> {
        let (owner, name) = repo.split_once('/')?;
        let id = Self { repo, owner, name, revision: MAIN, folder: "", tag: None };
        (is_hub_name(owner) && is_hub_name(name)).then_some(id)
    }

    pub fn with_tag(self, tag: Option<&'a str>) -> Self {
        Self { tag, ..self }
    }
}

/// The shortest spelling.
impl fmt::Display for ModelId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.repo)?;
        if self.revision != MAIN {
            write!(f, "@{}", self.revision)?;
        }
        let folder = Some(self.folder).filter(|folder| !folder.is_empty());
        folder.into_iter().chain(self.tag).try_for_each(|part| write!(f, ":{part}"))
    }
}

/// The hub's rule for owners and repositories.
fn is_hub_name(name: &str) -> bool {
    (1..=96).contains(&name.len())
        && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
        && name.trim_matches(['-', '.']) == name
        && !name.contains("--")
        && !name.contains("..")
}
