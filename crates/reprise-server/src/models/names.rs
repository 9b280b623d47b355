//! From a request's model name to an offer. Names are only compared, so none is ever read as a path.

use std::sync::Arc;

use super::Offer;

/// What a name may start with and mean the same, as Ollama's clients write it.
const PREFIXES: [&str; 4] = ["hf.co/", "huggingface.co/", "registry.ollama.ai/", "library/"];
/// What a repository's name stands for if it has only GGUF files, as on the command line.
const USUAL_SUFFIXES: [&str; 2] = ["q4_k_m", "q8_0"];

/// An offer under one of its names.
#[derive(Clone)]
pub struct Named {
    pub offer: Arc<Offer>,
    pub name: String,
    /// Whether the name is that of one of its adapters.
    pub is_adapter: bool,
}

/// Every name of every offer.
pub fn all(offers: &[Arc<Offer>]) -> Vec<Named> {
    let mut all = Vec::new();
    for offer in offers {
        let named = |name: &String, is_adapter| Named {
            offer: Arc::clone(offer),
            name: name.clone(),
            is_adapter,
        };
        all.push(named(&offer.name, false));
        all.extend(offer.aliases.iter().map(|alias| named(alias, false)));
        all.extend(offer.adapters.iter().map(|adapter| named(adapter, true)));
    }
    all
}

/// The index in `names` of the one that a client means by `wanted`.
pub fn find(names: &[&str], wanted: &str) -> Option<usize> {
    if let Some(exact) = names.iter().position(|&name| name == wanted) {
        return Some(exact);
    }
    let (names, wanted): (Vec<_>, _) =
        (names.iter().map(|name| plain(name)).collect(), plain(wanted));
    let position = |wanted: &str| names.iter().position(|name| name == wanted);
    // In Ollama's library each tag is another model, but a repository's files are one model's.
    let file_of_repository = || {
        let usual =
            USUAL_SUFFIXES.iter().find_map(|suffix| position(&format!("{wanted}:{suffix}")));
        let is_file = |name: &str| name.rsplit_once(':').is_some_and(|(repo, _)| repo == wanted);
        let mut files = (0..names.len()).filter(|&index| is_file(&names[index]));
        usual.or(files.next().filter(|_| files.next().is_none()))
    };
    position(&wanted).or_else(|| wanted.contains('/').then(file_of_repository)?)
}

/// A name without the parts that may be left out.
fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let bare =
        PREFIXES.iter().fold(&*name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    bare.strip_suffix(":latest").unwrap_or(bare).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_ollamas_clients_spell_it() {
        let names =
            ["chat", "Chat", "llama3.2:latest", "qwen3:4b", "A/b:Q8_0", "A/b:Q4_K_M", "A/c:F16"];
        let names = [&names[..], &["A/d:F16", "A/d:Q5_0", "hf.co/e/f:Q2_K"]].concat();
        for (wanted, expected) in [
            ("Chat", Some("Chat")),
            ("CHAT:latest", Some("chat")),
            ("llama3.2", Some("llama3.2:latest")),
            ("registry.ollama.ai/library/llama3.2", Some("llama3.2:latest")),
            ("qwen3", None),
            ("hf.co/a/b:q8_0", Some("A/b:Q8_0")),
            ("A/b", Some("A/b:Q4_K_M")),
            ("A/c", Some("A/c:F16")),
            ("A/d", None),
            ("e/f", Some("hf.co/e/f:Q2_K")),
            ("./chat", None),
            ("", None),
        ] {
            assert_eq!(find(&names, wanted).map(|index| names[index]), expected, "{wanted}");
        }
    }
}
