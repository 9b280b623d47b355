//! `reprise list`: the models on this machine.

use anyhow::Result;
use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reprise_formats::{Checkpoint, is_model, mmproj_candidates};
use reprise_hub::{Hub, Kept, OllamaStore, Store};
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Args)]
pub struct List {
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn execute(self) -> Result<()> {
        let (models, others): (Vec<_>, _) = candidates().into_iter().partition(can_run);
        let others =
            Vec::from_iter(others.into_iter().filter(|it| it.is_ollamas).map(|it| it.name));
        if !others.is_empty() {
            let names = others.join(", ");
            output::note(format!(
                "left out of Ollama's models: {names}; `reprise info NAME` says why"
            ));
        }
        if self.json {
            output::print_json(&models.iter().map(report).collect())?;
        } else if models.is_empty() {
            output::note("there are no models yet; get one with `reprise pull owner/repo`");
        } else {
            output::print(&table(&models))?;
        }
        Ok(())
    }
}

/// The downloaded and quantised models and Ollama's, by name.
pub fn candidates() -> Vec<Kept> {
    let mut models = Hub::from_env().list(&is_model, &mmproj_candidates);
    models.extend(Store::from_env().iter().flat_map(Store::list));
    models.extend(OllamaStore::from_env().list());
    models.sort_by_key(|model| model.name.to_lowercase());
    models
}

/// Other tools keep other kinds of model in the same places.
pub fn can_run(model: &Kept) -> bool {
    // What reprise has quantised is listed even if it is damaged, so that it can be removed.
    let is_own = Store::from_env().is_ok_and(|store| store.holds(&model.path));
    is_own || Checkpoint::open(&model.path).is_ok()
}

fn modified(model: &Kept) -> Timestamp {
    Timestamp::try_from(model.modified).unwrap_or_default()
}

fn report(model: &Kept) -> Value {
    json!({
        "name": model.name,
        "bytes": model.bytes,
        "modified": format!("{:.0}", modified(model)),
        "path": model.path.to_string_lossy(),
        "digest": model.digest,
        "ollama": model.is_ollamas,
    })
}

fn table(models: &[Kept]) -> String {
    let width = models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0);
    let zone = TimeZone::system();
    let row = |model: &Kept| {
        let size = HumanBytes(model.bytes).to_string();
        let time = modified(model).to_zoned(zone.clone());
        let owner = if model.is_ollamas { "  (Ollama)" } else { "" };
        format!("{:<width$}  {size:>11}  {}{owner}\n", model.name, time.strftime("%F %R"))
    };
    models.iter().map(row).collect()
}
