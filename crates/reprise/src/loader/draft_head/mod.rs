//! A draft head: chosen, checked and loaded. `files` finds and downloads the candidates.
//!
//! Unless the user has named the head, whatever goes wrong here costs only speed, and gives a warning.

mod files;

use std::path::{Path, PathBuf};

use reprise_backend::{KvType, WeightStore};
use reprise_formats::{Checkpoint, DraftHead, ON_DISK};
use reprise_models::Body;

use super::fit::Residency;
use super::preview::Weightless;
use crate::memory::Size;
use crate::runtime::HeadDrafter;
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

/// What the search for a head has come to.
pub enum Search {
    Fits(Box<FittingHead>),
    /// One was found, and this is why it is not used.
    PassedOver(Error),
    Nothing,
}

/// A head that has passed all checks.
pub struct FittingHead {
    head: DraftHead,
    pub path: PathBuf,
    pub bytes: u64,
    /// What drafting with it takes beside its weights.
    working_bytes: u64,
}

impl HeadFiles {
    /// The head to load with the `model` at `path`.
    pub fn search(&self, path: &Path, model: &Checkpoint, residency: Residency) -> Result<Search> {
        let open = |file: &Path| {
            FittingHead::new(
                DraftHead::open(file, model, ON_DISK).map_err(Error::model)?,
                file,
                model,
            )
        };
        let generates = model.pooler.as_ref().is_none_or(|pooler| pooler.generates);
        match &self.choice {
            HeadChoice::Named(name) => {
                Error::check(
                    "draft_head",
                    name.display(),
                    generates,
                    "left out for a model that generates no text",
                )?;
                let head = open(self.candidates.first().unwrap_or(name))?;
                check_room(head.bytes, residency.spare, residency)?;
                Ok(Search::Fits(head.into()))
            }
            HeadChoice::Found if generates => {
                let own = model.draft_head.clone().map(|head| {
                    FittingHead::new(
                        head.map_err(|problem| Error::Model(problem.into()))?,
                        path,
                        model,
                    )
                });
                // A whole model that only has such a name is no failed head.
                let apart = self.candidates.iter().map(|file| (file, open(file)));
                let apart =
                    apart.filter(|(file, head)| head.is_ok() || Checkpoint::open(file).is_err());
                let mut first_problem = None;
                for head in own.into_iter().chain(apart.map(|(_, head)| head)) {
                    match head.and_then(|head| head.leaving_room(residency)) {
                        Ok(head) => return Ok(Search::Fits(head.into())),
                        Err(error) => _ = first_problem.get_or_insert(error),
                    }
                }
                Ok(first_problem.map_or(Search::Nothing, Search::PassedOver))
            }
            HeadChoice::Found | HeadChoice::Off => Ok(Search::Nothing),
        }
    }
}

impl FittingHead {
    /// Makes the checks of loading, such as those of the tensors' shapes.
    fn new(head: DraftHead, path: &Path, model: &Checkpoint) -> Result<Self> {
        let backend = &mut Weightless::default();
        let mut body = Body::load(model, backend, KvType::default()).map_err(Error::network)?;
        body.load_draft_head(&head, &model.config, backend).map_err(Error::network)?;
        let Body::Decoder(network) = &body else { unreachable!("an encoder takes no head") };
        let bytes = head.weights().tensors().map(|tensor| tensor.byte_len() as u64).sum();
        Ok(Self {
            head,
            path: path.into(),
            bytes,
            working_bytes: HeadDrafter::footprint(network, usize::MAX),
        })
    }

    /// A head that nobody has asked for must not cost the model its start, or much of its context.
    fn leaving_room(self, residency: Residency) -> Result<Self> {
        check_room(self.bytes, residency.spare, residency)?;
        check_room(self.bytes + self.working_bytes, residency.for_contexts / 4, residency)?;
        Ok(self)
    }

    pub fn load(
        &self,
        model: &Checkpoint,
        body: &mut Body,
        backend: &mut dyn WeightStore,
    ) -> Result<()> {
        body.load_draft_head(&self.head, &model.config, backend).map_err(Error::network)
    }
}

fn check_room(bytes: u64, room: u64, residency: Residency) -> Result<()> {
    let problem = match residency.expert_cache {
        Some(_) => "a draft head is not used while experts stream from disk".into(),
        None if bytes <= room => return Ok(()),
        None => format!(
            "the draft head takes {}, and {} can be spared",
            Size(bytes as f64),
            Size(room as f64)
        ),
    };
    Err(Error::Device(format!("{problem}; allow more memory, or use a smaller quantisation")))
}
