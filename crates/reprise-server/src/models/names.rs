//! From a request's model name to an offer. Names are only compared, so none is ever read as a path.

use std::collections::HashMap;
use std::sync::Arc;

use super::Offer;
use crate::error::Error;

/// What a name may start with and mean the same, as Ollama's clients write it.
const PREFIXES: [&str; 4] = ["hf.co/", "huggingface.co/", "registry.ollama.ai/", "library/"];
/// What a repository's name stands for if it has only GGUF files, as on the command line.
const USUAL_SUFFIXES: [&str; 2] = ["q4_k_m", "q8_0"];
/// Names that a refusal lists.
const MAX_CHOICES: usize = 100;

/// An offer under one of its names.
#[derive(Clone)]
pub struct Named {
    pub offer: Arc<Offer>,
    pub name: String,
    /// Whether the name is that of one of its adapters.
    pub is_adapter: bool,
}

/// Every name of every offer.
pub struct Names {
    all: Vec<Named>,
    /// Indexes in `all`, by the names' plain forms.
    by_plain: HashMap<String, Vec<usize>>,
}

impl Names {
    pub fn new(offers: &[Arc<Offer>]) -> Self {
        let (mut all, mut by_plain) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for offer in offers {
            let own = [&offer.name].into_iter().chain(&offer.aliases).map(|name| (name, false));
            for (name, is_adapter) in own.chain(offer.adapters.iter().map(|name| (name, true))) {
                by_plain.entry(plain(name)).or_default().push(all.len());
                all.push(Named { offer: Arc::clone(offer), name: name.clone(), is_adapter });
            }
        }
        Self { all, by_plain }
    }

    /// Those that clients are shown.
    pub fn listed(&self) -> impl Iterator<Item = &Named> {
        self.all.iter().filter(|named| named.offer.is_listed)
    }

    /// The one model, if there is no other but its adapters.
    pub fn sole(&self) -> Option<&Named> {
        let first = self.listed().next()?;
        self.listed().all(|other| Arc::ptr_eq(&other.offer, &first.offer)).then_some(first)
    }

    /// The one with this name, or else with another spelling of it.
    pub fn spelt(&self, wanted: &str) -> Option<&Named> {
        let mut same = self.by_plain.get(&plain(wanted))?.iter().map(|&index| &self.all[index]);
        same.clone().find(|named| named.name == wanted).or_else(|| same.next())
    }

    /// The one file of a repository. In Ollama's library each tag is another model, so its names have none.
    pub fn only_file(&self, repository: &str) -> Option<&Named> {
        let start = Some(plain(repository) + ":").filter(|start| start.contains('/'))?;
        let mut files = self.all.iter().filter(|named| plain(&named.name).starts_with(&start));
        files.next().filter(|_| files.next().is_none())
    }

    /// The file that a repository's name runs.
    pub fn usual_file(&self, repository: &str) -> Option<&Named> {
        let mut suffixes = USUAL_SUFFIXES.iter().filter(|_| plain(repository).contains('/'));
        let usual =
            suffixes.find_map(|suffix| self.spelt(&format!("{}:{suffix}", plain(repository))));
        usual.or_else(|| self.only_file(repository))
    }

    /// The refusal of a name that is none of these.
    pub fn unknown(&self, name: &str) -> Error {
        Error::UnknownModel { name: name.into(), choices: self.choices() }
    }

    pub fn choices(&self) -> String {
        let names: Vec<_> = self.listed().map(|named| &*named.name).collect();
        match names.len() {
            0 => "there are no models yet, so get one with `reprise pull owner/repo`".into(),
            1..=MAX_CHOICES => format!("use one of: {}", names.join(", ")),
            _ => {
                format!("use {} or another that /v1/models lists", names[..MAX_CHOICES].join(", "))
            }
        }
    }
}

/// A name without the parts that may be left out.
fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let bare =
        PREFIXES.iter().fold(&*name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    bare.strip_suffix(":latest").unwrap_or(bare).to_owned()
}
