//! Refuses a model that could not be used, before its weights are downloaded.

use std::path::{MAIN_SEPARATOR, Path};

use reprise_formats::{Checkpoint, Error as FileError};
use reprise_hub::{Found, Offer, Remote};
use reprise_models::Body;
use reprise_quantize::Scheme;

use super::Purpose;
use super::fit::{self, WeightSize};
use super::name::Name;
use crate::{Error, Result, Tokenizer};

/// How many of a repository's other files are tried for the advice. Each costs a header of some megabytes.
const MAX_ALTERNATIVES: usize = 4;

/// Makes the loader's own checks on a model's small files and on the headers of its weights.
pub struct Admission<'a> {
    pub name: &'a Name,
    pub purpose: Purpose,
    /// Whether experts may stay on disk.
    pub can_stream: bool,
    pub remote: Remote<'a>,
}

impl Admission<'_> {
    /// Refuses `offer` if loading would, and then names one of the `others` that would load.
    pub fn admit(&self, offer: &Offer, others: &dyn Fn() -> Vec<Offer>) -> Result<()> {
        if self.purpose == Purpose::Text {
            return Ok(());
        }
        let advice = || {
            let alternative = self.alternative(offer, others());
            alternative.map(|other| format!("the same repository has {other}, which can run here"))
        };
        self.check(offer).map_err(|error| match error {
            Error::Model(_) => {
                let problem = refusal_of_file(error, &offer.found.path);
                let message = format!("{} was not downloaded: {problem}", offer.name);
                Error::Model(joined(message, advice()).into())
            }
            Error::Device(too_large) => Error::Device(joined(too_large, advice())),
            other => other,
        })
    }

    fn check(&self, offer: &Offer) -> Result<()> {
        let Found { path, is_source } = &offer.found;
        let scheme = self.name.split().map(|(_, scheme)| scheme).filter(|_| *is_source);
        let check_size = |weights: WeightSize| match self.purpose {
            Purpose::Load => weights.check(self.name, scheme),
            _ => Ok(()),
        };
        // A huge model has many shards, and each header takes a request. So the listed sizes come first, once
        // the config has passed and only the weights are missing. They do not show how much may stay on disk.
        if path.is_dir()
            && matches!(Checkpoint::open(path), Err(FileError::MissingFile { .. }))
            && !(self.can_stream && Checkpoint::folder_has_experts(path))
        {
            check_size(WeightSize::listed(path, offer.bytes))?;
        }
        let checkpoint = Checkpoint::preview(path, self.remote).map_err(Error::model)?;
        Body::check(&checkpoint).map_err(Error::model)?;
        check_size(WeightSize::of(&checkpoint, self.can_stream))?;
        Tokenizer::new(checkpoint.text, Some(checkpoint.config.vocab_size))?;
        Ok(())
    }

    /// The name of a model that passes the checks, and is near `refused` in size.
    fn alternative(&self, refused: &Offer, mut others: Vec<Offer>) -> Option<String> {
        others.retain(|other| self.purpose != Purpose::Load || fit::is_advisable(other.bytes));
        // A repository may have dozens of rare types, so the ones that reprise itself writes are tried first.
        let is_rare =
            |other: &Offer| other.name.rsplit(':').next().and_then(Scheme::parse).is_none();
        others.sort_by_key(|other| (is_rare(other), other.bytes.abs_diff(refused.bytes)));
        let mut nearest = others.into_iter().take(MAX_ALTERNATIVES);
        nearest.find(|other| self.check(other).is_ok()).map(|other| other.name)
    }
}

/// Words an `error` about the file or folder on the hub that belongs at `path`.
pub(super) fn refusal_of_file(error: Error, path: &Path) -> String {
    let problem = match error {
        Error::Model(cause) => {
            cause.downcast::<FileError>().map_or_else(|other| other.to_string(), |it| describe(&it))
        }
        other => other.to_string(),
    };
    without_folder(&problem, path)
}

/// A file that is damaged on the hub is not mended by the usual remedy, another download.
fn describe(error: &FileError) -> String {
    let damage = match error {
        FileError::Truncated { path, .. } => format!("{} is cut off on the hub", path.display()),
        FileError::Malformed { path, problem } => {
            format!("{} is not valid: {problem}", path.display())
        }
        FileError::LfsPointer { path } => format!("{} is only a Git LFS pointer", path.display()),
        FileError::NotAModel { path } => format!("{} is not a GGUF file", path.display()),
        other => return other.to_string(),
    };
    format!("{damage}; use another file or repository of this model")
}

/// Shortens the paths in `message` to names, since the weights are not in the cache.
fn without_folder(message: &str, model: &Path) -> String {
    let folder = if model.is_dir() { model } else { model.parent().unwrap_or(model) };
    message.replace(&format!("{}{MAIN_SEPARATOR}", folder.display()), "")
}

fn joined(message: String, advice: Option<String>) -> String {
    [message].into_iter().chain(advice).collect::<Vec<_>>().join("; ")
}
