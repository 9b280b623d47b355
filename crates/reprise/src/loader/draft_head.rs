//! A draft head's files: found, downloaded after the model, and loaded if they fit.
//!
//! Unless the user has named the head, whatever goes wrong here costs only speed, and gives a warning.

use std::path::{Path, PathBuf};

use reprise_backend::{KvType, WeightStore};
use reprise_formats::{Checkpoint, DraftHead, ON_DISK, Remote, draft_head_candidates, is_model};
use reprise_hub::{DraftHeadQuery, Hub, Query};
use reprise_models::Body;

use super::admission::refusal_of_file;
use super::files::Files;
use super::fit::Residency;
use super::preview::Weightless;
use super::progress::downloading;
use crate::memory::Size;
use crate::{Error, Result};

/// Where a model's draft head is to come from.
#[derive(Default)]
pub struct HeadFiles {
    pub choice: HeadChoice,
    /// Whether it is downloaded for a model that is in the cache already.
    pub is_wanted: bool,
    /// The files that may hold it, best first.
    candidates: Vec<PathBuf>,
}

#[derive(Default)]
pub enum HeadChoice {
    /// The model's own, or else one that is named after the model.
    #[default]
    Found,
    Named(PathBuf),
    Off,
}

/// A head that has passed all checks.
pub struct FittingHead {
    pub head: DraftHead,
    pub path: PathBuf,
    pub bytes: u64,
}

impl Files<'_> {
    /// Lists the heads that there are apart from the model at `path`, after any download.
    pub(super) fn fetch_draft_head(&mut self, hub: &Hub, path: &Path, is_new: bool) -> Result<()> {
        let may_download = is_new || self.draft_head.is_wanted;
        self.draft_head.candidates = match &self.draft_head.choice {
            HeadChoice::Off => Vec::new(),
            HeadChoice::Named(file) if file.exists() => vec![file.clone()],
            HeadChoice::Named(name) => {
                let name = name.to_string_lossy();
                let query = Query { is_model: &|_, _| Some(true), ..Query::new(&name) };
                vec![
                    hub.resolve(query, &mut downloading(&mut self.progress))
                        .map_err(Error::hub)?
                        .path,
                ]
            }
            HeadChoice::Found if path.is_dir() => {
                let assistant = self.fetch_assistant(hub, path, may_download);
                assistant.into_iter().chain(DraftHead::files_beside(path)).collect()
            }
            HeadChoice::Found => {
                if may_download {
                    self.fetch_beside(hub, path);
                }
                DraftHead::files_beside(path)
            }
        };
        self.cancel.check()
    }

    /// Gemma 4's assistant has a repository of its own, named after the model's. Most fine-tuned models have none.
    fn fetch_assistant(&mut self, hub: &Hub, path: &Path, may_download: bool) -> Option<PathBuf> {
        let repo = self.name.without_suffix();
        if Path::new(&repo).exists() || repo.contains(['@', ':']) {
            return None;
        }
        let name = repo + DraftHead::ASSISTANT_SUFFIX;
        let found = hub.at_hand(Query::new(&name)).or_else(|| {
            Checkpoint::open(path)
                .ok()
                .filter(|model| may_download && model.may_have_assistant())?;
            let found = hub.resolve(Query::new(&name), &mut downloading(&mut self.progress));
            found
                .inspect_err(|error| tracing::info!("{} gets no assistant: {error}", self.name))
                .ok()
        });
        Some(found?.path)
    }

    /// Downloads the head that a GGUF model has in its own repository.
    fn fetch_beside(&mut self, hub: &Hub, path: &Path) {
        let Some(query) = self.name.query() else { return };
        let Some(model) = Checkpoint::open(path).ok().filter(|model| model.draft_head.is_none())
        else {
            return;
        };
        let refusal = &|file: &Path, remote: Remote<'_>| {
            if is_model(file, remote) == Some(true) {
                return Some("it is a whole model".into());
            }
            let head = DraftHead::open(file, &model, remote).map_err(Error::model);
            Some(refusal_of_file(head.err()?, file))
        };
        let (query, heads) = (
            Query { is_model: &is_model, ..query },
            DraftHeadQuery { names: &draft_head_candidates, refusal },
        );
        let problem = hub.resolve_draft_head(query, heads, &mut downloading(&mut self.progress));
        if let Some(problem) = problem.unwrap_or_else(|error| Some(error.to_string())) {
            tracing::warn!("{} runs without a draft head: {problem}", self.name);
        }
    }

    /// The head to load with the `model` at `path`, on a device that `runs_heads` or not. The inner error says why one
    /// that was found is passed over.
    pub(super) fn open_draft_head(
        &self,
        path: &Path,
        model: &Checkpoint,
        residency: Residency,
        runs_heads: bool,
    ) -> Result<Option<Result<FittingHead, String>>> {
        let fit = |file: &Path, head: Result<DraftHead>| -> Result<FittingHead> {
            let (head, path) = (head?, file.into());
            let bytes = head.weights().tensors().map(|tensor| tensor.byte_len() as u64).sum();
            check(&head, model)?;
            check_room(bytes, residency)?;
            Ok(FittingHead { head, path, bytes })
        };
        let apart = self.draft_head.candidates.iter();
        let mut apart = apart
            .map(|file| fit(file, DraftHead::open(file, model, ON_DISK).map_err(Error::model)));
        let generates = model.pooler.as_ref().is_none_or(|pooler| pooler.generates);
        match &self.draft_head.choice {
            HeadChoice::Named(name) => {
                Error::check(
                    "draft_head",
                    name.display(),
                    runs_heads,
                    "left out on a GPU; choose the device cpu",
                )?;
                Error::check(
                    "draft_head",
                    name.display(),
                    generates,
                    "left out for a model that generates no text",
                )?;
                let head = apart.next().unwrap_or_else(|| {
                    fit(name, DraftHead::open(name, model, ON_DISK).map_err(Error::model))
                });
                Ok(Some(Ok(head?)))
            }
            HeadChoice::Found if runs_heads && generates => {
                let own = model
                    .draft_head
                    .clone()
                    .map(|head| fit(path, head.map_err(|it| Error::Model(it.into()))));
                let mut first_problem = None;
                for head in own.into_iter().chain(apart) {
                    match head {
                        Ok(head) => return Ok(Some(Ok(head))),
                        Err(error) => _ = first_problem.get_or_insert(error.to_string()),
                    }
                }
                Ok(first_problem.map(Err))
            }
            HeadChoice::Found | HeadChoice::Off => Ok(None),
        }
    }
}

impl FittingHead {
    pub fn load(
        &self,
        model: &Checkpoint,
        body: &mut Body,
        backend: &mut dyn WeightStore,
    ) -> Result<()> {
        body.load_draft_head(&self.head, &model.config, backend).map_err(Error::network)
    }
}

/// Makes the checks of loading, such as those of the tensors' shapes.
fn check(head: &DraftHead, model: &Checkpoint) -> Result<()> {
    let backend = &mut Weightless::default();
    let mut body = Body::load(model, backend, KvType::default()).map_err(Error::network)?;
    body.load_draft_head(head, &model.config, backend).map_err(Error::network)
}

fn check_room(bytes: u64, Residency { expert_cache, spare, .. }: Residency) -> Result<()> {
    if expert_cache.is_none() && bytes <= spare {
        return Ok(());
    }
    let [bytes, spare] = [bytes, spare].map(|it| Size(it as f64));
    Err(Error::Device(format!(
        "the draft head takes {bytes}, and the model's weights leave {spare}; allow more memory, or use a smaller quantisation"
    )))
}
