//! `reprise list`: the models on this machine.

use anyhow::Result;
use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reprise_formats::{Checkpoint, is_model};
use reprise_hub::{Hub, Kept, Store};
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
        let models = models();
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

/// The downloaded models that reprise can run, and the quantised ones, by name.
pub fn models() -> Vec<Kept> {
    let mut models = Hub::from_env().list(&is_model);
    // Python's tools keep other kinds of model in the same cache.
    models.retain(|model| Checkpoint::open(&model.path).is_ok());
    models.extend(Store::from_env().iter().flat_map(Store::list));
    models.sort_by_key(|model| model.name.to_lowercase());
    models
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
    })
}

fn table(models: &[Kept]) -> String {
    let width = models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0);
    let zone = TimeZone::system();
    let row = |model: &Kept| {
        let size = HumanBytes(model.bytes).to_string();
        let time = modified(model).to_zoned(zone.clone());
        format!("{:<width$}  {size:>11}  {}\n", model.name, time.strftime("%F %R"))
    };
    models.iter().map(row).collect()
}
