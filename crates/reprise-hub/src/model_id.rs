//! Tells a hub id from a path.

/// `owner/name` or `owner/name:tag`.
#[derive(Clone, Copy)]
pub(crate) struct ModelId<'a> {
    pub repo: &'a str,
    pub owner: &'a str,
    pub name: &'a str,
    pub tag: Option<&'a str>,
}

impl<'a> ModelId<'a> {
    /// `None` if `model` can only be meant as a path.
    pub fn parse(model: &'a str) -> Option<Self> {
        let (repo, tag) = model.split_once(':').map_or((model, None), |(r, tag)| (r, Some(tag)));
        let lower = repo.to_ascii_lowercase();
        let is_file =
            tag.is_none() && (lower.ends_with(".gguf") || lower.ends_with(".safetensors"));
        Some(Self { tag, ..Self::repository(repo).filter(|_| !is_file)? })
    }

    pub fn repository(repo: &'a str) -> Option<Self> {
        let (owner, name) = repo.split_once('/')?;
        (is_hub_name(owner) && is_hub_name(name)).then_some(Self { repo, owner, name, tag: None })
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
