//! Ollama's rules for a model's name.

use std::fmt;

const HOST: &str = "registry.ollama.ai";
const NAMESPACE: &str = "library";
const TAG: &str = "latest";

/// `host/namespace/model:tag`, of which all but the model have defaults.
#[derive(Clone, Copy)]
pub(crate) struct OllamaName<'a>(pub [&'a str; 4]);

impl<'a> OllamaName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        // A colon before the last slash is a port's or a scheme's.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (path, tag) = tagged.unwrap_or((name, TAG));
        let mut parts = path.rsplitn(3, '/');
        let (model, namespace) = (parts.next()?, parts.next().unwrap_or(NAMESPACE));
        let host = parts.next().unwrap_or(HOST);
        Self::new([host.split_once("://").map_or(host, |(_, host)| host), namespace, model, tag])
    }

    /// `None` unless each part has the length and the characters that Ollama allows.
    pub fn new(parts: [&'a str; 4]) -> Option<Self> {
        let rules = [(350, "-.:"), (80, "-"), (80, "-."), (80, "-.")];
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_valid = parts.iter().zip(rules).all(|(part, (longest, marks))| {
            part.len() <= longest
                && part.starts_with(is_word)
                && part.chars().all(|c| is_word(c) || marks.contains(c))
        });
        is_valid.then_some(Self(parts))
    }

    /// Whether both are the same model, whatever their tags.
    pub fn is_same_model(self, other: Self) -> bool {
        self.0.iter().zip(other.0).take(3).all(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// As `ollama list` shows it.
impl fmt::Display for OllamaName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [host, namespace, model, tag] = self.0;
        if !host.eq_ignore_ascii_case(HOST) {
            write!(f, "{host}/{namespace}/")?;
        } else if !namespace.eq_ignore_ascii_case(NAMESPACE) {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{model}:{tag}")
    }
}
