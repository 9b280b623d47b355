//! Writes a quantised model and its vision encoder where the user wants them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use reprise_formats::export::MmprojExport;
use reprise_formats::{Checkpoint, Vision, own_mmproj};
use reprise_hub::files_of;

use super::Cancellable;
use super::files::{Files, Located, Purpose};
use super::name::schemes;
use super::new_file::NewFile;
use crate::vision::Source;
use crate::{Error, Result};

impl Files<'_> {
    /// Writes the quantised model to `path`, and not to the store. Neither it nor its mmproj file appears before both
    /// are whole.
    pub fn save(&mut self, path: &Path, threads: usize) -> Result<()> {
        let expected = format_args!("followed by a colon and {}", schemes());
        Error::check("the model", &self.name, self.name.split().is_some(), expected)?;
        let (mmproj, failed) = (own_mmproj(path), |cause| Error::saving(path, cause));
        // Even if the new model had no encoder, the file would be taken for its own.
        if mmproj.symlink_metadata().is_ok() && !(path.is_file() && MmprojExport::wrote(&mmproj)) {
            let problem = "it exists, and was not written with a model that is being replaced; move it, or choose another name";
            return Err(Error::saving(&mmproj, io::Error::other(problem)));
        }
        let mut out = NewFile::create(path).map_err(failed)?;
        let located = self.locate(Purpose::Keep)?;
        let (input, source) = (located.path(), located.source());
        let weights = Checkpoint::weights_of_manifest(input).map_err(Error::model)?;
        let input = weights.as_deref().unwrap_or(input);
        self.refuse_own_files([path, &mmproj], [input, source])?;

        let encoder = self.save_encoder(&located, &mmproj, threads)?;
        match located {
            Located::Source(_, scheme) => {
                self.quantize(input, scheme, threads, &mut out, failed)?
            }
            Located::Ready(_) | Located::Kept { .. } => self.copy(input, &mut out, failed)?,
        }
        // A full disk may show only here, and must not leave the old model with the new encoder.
        out.file.sync_all().map_err(failed)?;
        let failed_beside = |cause| Error::saving(&mmproj, cause);
        match encoder {
            Some(encoder) => encoder.finish().map_err(failed_beside)?,
            // It would be taken for the new model's.
            None if mmproj.exists() => {
                fs::remove_file(&mmproj).map_err(failed_beside)?;
                tracing::warn!(
                    "removed {}, the vision encoder of the model that was replaced",
                    mmproj.display()
                );
            }
            None => {}
        }
        out.finish().map_err(failed)
    }

    fn refuse_own_files(&self, outputs: [&Path; 2], inputs: [&Path; 2]) -> Result<()> {
        let typed = PathBuf::from(self.name.without_suffix());
        let models = inputs.into_iter().chain([typed.as_path()]);
        let mut own =
            Vec::from_iter(models.flat_map(|it| [files_of(it), Vision::files_beside(it)].concat()));
        if let Source::Named(file) = &self.encoder {
            own.push(file.clone());
        }
        let own = Vec::from_iter(own.iter().filter_map(|file| file.canonicalize().ok()));
        match outputs.into_iter().find(|path| path.canonicalize().is_ok_and(|it| own.contains(&it)))
        {
            Some(path) => {
                Err(Error::saving(path, io::Error::other("it is one of the model's own files")))
            }
            None => Ok(()),
        }
    }

    /// The file for `path`, yet to be finished, if the model sees. A fault in an encoder that was not named leaves a
    /// model for text.
    fn save_encoder(
        &mut self,
        located: &Located,
        path: &Path,
        threads: usize,
    ) -> Result<Option<NewFile>> {
        // A kept model's source may have lost its encoder since.
        let encoder = match self.open_encoder(located.source()) {
            Ok(None) | Err(_) if own_mmproj(located.path()).exists() => {
                self.open_encoder(located.path())
            }
            encoder => encoder,
        };
        let written = encoder.and_then(|encoder| {
            let Some(encoder) = encoder else { return Ok(None) };
            let failed = |cause| Error::saving(path, cause);
            let mut out = NewFile::create(path).map_err(failed)?;
            self.quantize_encoder(&encoder, threads, &mut out, failed)?;
            Ok(Some(out))
        });
        let problem = match written {
            Ok(None) => self.encoder_problem.take(),
            Err(error @ Error::Model(_)) if matches!(self.encoder, Source::Found) => {
                // What is wrong with the model itself is no news about pictures.
                Checkpoint::open(located.source()).map_err(Error::model)?;
                self.encoder_problem
                    .take()
                    .or(Some(format!("cannot use its vision encoder: {error}")))
            }
            written => return written,
        };
        if let Some(problem) = problem {
            tracing::warn!("no mmproj file is written: {} {problem}", self.name);
        }
        Ok(None)
    }

    fn copy(
        &self,
        file: &Path,
        out: &mut NewFile,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let whole = format_args!("in one file; its parts start at {}", file.display());
        Error::check("the model", &self.name, files_of(file).len() == 1, whole)?;
        Checkpoint::open(file).map_err(Error::model)?;
        let mut writer = Cancellable { inner: &mut out.file, cancel: &self.cancel };
        let copied = File::open(file).and_then(|mut file| io::copy(&mut file, &mut writer));
        self.cancel.check()?;
        copied.map(drop).map_err(failed)
    }
}
