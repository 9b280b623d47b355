//! Finds the files that may hold a model's draft head. One on the hub is judged by its header before it is downloaded.

use std::path::{Path, PathBuf};

use reprise_formats::{Checkpoint, DraftHead, Remote, draft_head_candidates, is_model};
use reprise_hub::{Admit, DraftHeadQuery, Error as HubError, Hub, Query};

use super::HeadChoice;
use crate::loader::admission::refusal_of_file;
use crate::loader::files::Files;
use crate::loader::progress::downloading;
use crate::{Error, Result};

/// Why the folder or file that belongs at `file` is no head for the model at `path`, if it is none.
fn refusal(path: &Path, file: &Path, remote: Remote<'_>) -> Option<String> {
    let head = Checkpoint::open(path).and_then(|model| DraftHead::open(file, &model, remote));
    Some(refusal_of_file(Error::model(head.err()?), file))
}

impl Files<'_> {
    /// Lists the heads that there are apart from the model at `path`, after any download.
    pub(in crate::loader) fn fetch_draft_head(
        &mut self,
        hub: &Hub,
        path: &Path,
        is_new: bool,
    ) -> Result<()> {
        let may_download = is_new || self.draft_head.is_wanted;
        self.draft_head.candidates = match &self.draft_head.choice {
            HeadChoice::Off => Vec::new(),
            HeadChoice::Named(file) if file.exists() => vec![file.clone()],
            HeadChoice::Named(name) => {
                let name = name.to_string_lossy().into_owned();
                vec![self.fetch_named(hub, &name, path).map_err(Error::hub)?]
            }
            HeadChoice::Found => {
                if may_download && !path.is_dir() {
                    self.fetch_beside(hub, path);
                }
                let assistant = self.fetch_assistant(hub, path, may_download && path.is_dir());
                DraftHead::files_beside(path).into_iter().chain(assistant).collect()
            }
        };
        self.cancel.check()
    }

    /// The head with this hub id: a GGUF file that is not a model, as an adapter's is, or else a folder.
    fn fetch_named(&mut self, hub: &Hub, name: &str, path: &Path) -> Result<PathBuf, HubError> {
        let query = Query { is_model: &is_model, ..Query::new(name) };
        if let Some(folder) = hub.at_hand(query).filter(|found| found.path.is_dir()) {
            return Ok(folder.path);
        }
        match self.download(hub, Query { is_adapter: true, ..query }, path) {
            Err(HubError::NoAdapter { .. }) => self.download(hub, query, path),
            other => other,
        }
    }

    /// Gemma 4's assistant has a repository of its own, named after the model's. Most fine-tuned models have none.
    fn fetch_assistant(&mut self, hub: &Hub, path: &Path, may_download: bool) -> Option<PathBuf> {
        let repo = self.name.without_suffix();
        if Path::new(&repo).exists() || repo.contains(['@', ':']) {
            return None;
        }
        let name = repo + DraftHead::ASSISTANT_SUFFIX;
        let query = Query { is_model: &is_model, ..Query::new(&name) };
        hub.at_hand(query).map(|found| found.path).or_else(|| {
            may_download
                .then(|| Checkpoint::open(path))?
                .ok()
                .filter(Checkpoint::may_have_assistant)?;
            let found = self.download(hub, query, path);
            found
                .inspect_err(|error| tracing::info!("{} gets no assistant: {error}", self.name))
                .ok()
        })
    }

    fn download(&mut self, hub: &Hub, query: Query<'_>, path: &Path) -> Result<PathBuf, HubError> {
        let admit: Admit<'_> = &|offer, _, remote| match refusal(path, &offer.found.path, remote) {
            Some(problem) => {
                Err(Error::Model(format!("{} was not downloaded: {problem}", offer.name).into())
                    .into())
            }
            None => Ok(()),
        };
        Ok(hub.resolve(Query { admit, ..query }, &mut downloading(&mut self.progress))?.path)
    }

    /// Downloads the head that a GGUF model has in its own repository.
    fn fetch_beside(&mut self, hub: &Hub, path: &Path) {
        let lacks_head =
            |_: &Query<'_>| Checkpoint::open(path).is_ok_and(|model| model.draft_head.is_none());
        let Some(query) = self.name.query().filter(lacks_head) else { return };
        let refusal = &|file: &Path, remote: Remote<'_>| match is_model(file, remote) {
            Some(true) => Some("it is a whole model".into()),
            _ => refusal(path, file, remote),
        };
        let heads = DraftHeadQuery { names: &draft_head_candidates, refusal };
        let query = Query { is_model: &is_model, ..query };
        let problem = hub.resolve_draft_head(query, heads, &mut downloading(&mut self.progress));
        if let Some(problem) = problem.unwrap_or_else(|error| Some(error.to_string())) {
            tracing::warn!("{} runs without a draft head: {problem}", self.name);
        }
    }
}
