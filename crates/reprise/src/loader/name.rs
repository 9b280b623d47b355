//! A model's name, and the suffix that asks for a quantisation.

use std::fmt;
use std::path::{Path, PathBuf};

use reprise_hub::{Hub, Query};
use reprise_quantize::Scheme;

use crate::{Error, Result};

/// A path, a hub id, an address on the hub, or a name in Ollama's store.
pub struct Name(pub PathBuf);

impl Name {
    /// Turns a pasted address into a hub id, and leaves any other name as it is.
    pub fn read_address(&mut self, hub: &Hub) -> Result<()> {
        if let Some(name) = self.0.to_str() {
            self.0 = hub.name_of(name).map_err(Error::hub)?.into();
        }
        Ok(())
    }

    /// `None` if it is not Unicode, and so can only be a path.
    pub fn query(&self) -> Option<Query<'_>> {
        let source = self.split().map(|(source, _)| source);
        Some(Query { source, ..Query::new(self.0.to_str()?) })
    }

    /// The source and the scheme.
    pub fn split(&self) -> Option<(&str, Scheme)> {
        let (source, suffix) = self.at_colon()?;
        Some((source, Scheme::parse(suffix)?))
    }

    pub fn without_suffix(&self) -> String {
        self.split().map_or_else(|| self.to_string(), |(source, _)| source.into())
    }

    /// Refuses an unknown suffix on a local model, which would else be looked for on the hub.
    pub fn check(&self) -> Result<()> {
        match self.at_colon() {
            Some((source, suffix)) if Path::new(source).exists() => {
                Error::check("the suffix", suffix, self.split().is_some(), schemes())
            }
            _ => Ok(()),
        }
    }

    /// The colon of a path that exists, or of a Windows drive, starts no suffix.
    fn at_colon(&self) -> Option<(&str, &str)> {
        let (source, suffix) = self.0.to_str()?.rsplit_once(':')?;
        (!self.0.exists() && !suffix.contains(['/', '\\'])).then_some((source, suffix))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

pub fn schemes() -> String {
    format!("one of {}", Scheme::ALL.map(Scheme::name).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_is_not_a_suffix() {
        for (name, source) in [
            (r"C:\models\m", None),
            ("C:/Q8_0", None),
            (r"C:\models\m.gguf:Q8_0", Some(r"C:\models\m.gguf")),
            ("owner/repo:F16", None),
            ("owner/repo:F16:q8_0", Some("owner/repo:F16")),
        ] {
            assert_eq!(Name(name.into()).split(), source.map(|source| (source, Scheme::Q8_0)));
        }
    }
}
