//! `reprise rm`: removes downloaded and quantised models.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use indicatif::HumanBytes;
use reprise_formats::{DraftHead, draft_head_candidates, is_model, mmproj_candidates};
use reprise_hub::{Hub, OllamaStore, Query, Store};

use super::list;
use crate::output;

/// From 0 to 1: how like a name another must be to be suggested.
const NEAR: f64 = 0.6;
const MAX_SUGGESTIONS: usize = 5;

#[derive(clap::Args)]
pub struct Rm {
    /// Names as `reprise list` shows them
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
}

impl Rm {
    pub fn execute(self) -> Result<()> {
        super::for_each(&self.models, |model| {
            let freed = HumanBytes(remove(model)?);
            let assistant = format!("{model}{}", DraftHead::ASSISTANT_SUFFIX);
            if Hub::from_env().at_hand(Query::new(&assistant)).is_some() {
                output::note(format!(
                    "its assistant is kept; `reprise rm {assistant}` removes that"
                ));
            }
            Ok(output::print(&format!("removed {model}, which freed {freed}\n"))?)
        })
    }
}

/// Removes a model by its name, and gives the bytes freed. Ollama's models are refused.
pub fn remove(model: &str) -> Result<u64> {
    ensure!(
        !Path::new(model).exists(),
        "'{model}' is a file or folder, and reprise removes only what it downloaded or quantised; \
         give a name from `reprise list`"
    );
    let (hub, typed) = (Hub::from_env(), model);
    let is_ollamas = OllamaStore::from_env().find(typed).is_some();
    let refusal = || refusal_of_ollamas(typed);
    let model =
        &hub.name_of(typed).map_err(|error| if is_ollamas { refusal() } else { error.into() })?;
    let quantised = Store::from_env().map_or(Ok(None), |store| store.remove(model))?;
    // With a suffix, a local folder that looks like a hub id is still the folder.
    let is_local = model.rsplit_once(':').is_some_and(|(source, _)| Path::new(source).exists());
    let downloaded = if is_local {
        None
    } else {
        hub.remove(model, &is_model, &[&mmproj_candidates, &draft_head_candidates])?
    };
    let freed = quantised.into_iter().chain(downloaded).reduce(|a, b| a + b);
    freed.ok_or_else(|| match is_ollamas {
        true => refusal(),
        false => anyhow!("there is no model {model} to remove; {}", advice(model)),
    })
}

pub fn refusal_of_ollamas(name: &str) -> anyhow::Error {
    anyhow!("{name} is in Ollama's store, which reprise only reads; use `ollama rm {name}`")
}

fn advice(model: &str) -> String {
    let typed = model.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::normalized_levenshtein(&name, &typed)
            + if name.contains(&typed) { NEAR } else { 0.0 }
    };
    let mut near: Vec<_> = list::candidates()
        .into_iter()
        .filter(|it| !it.is_ollamas && list::can_run(it))
        .map(|it| it.name)
        .collect();
    near.retain(|name| likeness(name) >= NEAR);
    near.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    near.truncate(MAX_SUGGESTIONS);
    match near.is_empty() {
        true => "see `reprise list`".into(),
        false => format!("did you mean {}?", near.join(" or ")),
    }
}
