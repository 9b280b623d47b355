//! From a model's name to its files.

use std::path::{Path, PathBuf};

use reprise_hub::{Hub, Query};

use super::{Activity, Cancel, Progress};
use crate::{Error, Result};

pub struct Files<'a> {
    model: PathBuf,
    pub progress: Box<dyn FnMut(Progress<'_>) + 'a>,
    pub cancel: Cancel,
}

impl Files<'_> {
    pub fn new(model: &Path) -> Self {
        Self { model: model.into(), progress: Box::new(|_| ()), cancel: Cancel::default() }
    }

    pub fn model(&mut self) -> Result<PathBuf> {
        self.resolve(false)
    }

    pub fn text(&mut self) -> Result<PathBuf> {
        self.resolve(true)
    }

    fn resolve(&mut self, text_only: bool) -> Result<PathBuf> {
        let Some(name) = self.model.to_str() else { return Ok(self.model.clone()) };
        let mut hub = Hub::from_env();
        hub.cancel = self.cancel.0.clone();
        let path = hub.resolve(
            Query { text_only, ..Query::new(name) },
            &mut |reprise_hub::Progress { file, done, total, .. }| {
                (self.progress)(Progress { activity: Activity::Downloading, file, done, total });
            },
        );
        self.cancel.check()?;
        path.map(|found| found.path).map_err(|error| Error::Download(error.into()))
    }
}
