//! The chat's file.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use reprise::Context;

use super::{Lines, Session};
use crate::commands::chat::history;
use crate::{output, picture, typed_paths};

impl Session {
    pub(super) fn load(&mut self, path: &Path) -> Result<()> {
        self.history = self.responder()?.load(path)?;
        (self.file, self.saved) = (Some(resolved(path)), self.history.clone());
        let messages = &self.history.messages;
        output::note(match picture::count_in(messages) {
            0 => format!("[messages loaded: {}]", messages.len()),
            pictures => format!("[messages loaded: {}, with pictures: {pictures}]", messages.len()),
        });
        self.warn_if_blind();
        Ok(())
    }

    pub(super) fn load_another(&mut self, typed: &str, lines: &mut Lines) -> Result<()> {
        let path = typed_paths::one(typed);
        ensure!(!typed.is_empty(), "/load needs a file that /save wrote");
        ensure!(
            exists(&path),
            "there is no file '{typed}'; /load takes a saved chat, and /model a model"
        );
        Context::saved_messages(&path)?;
        if self.history.turns() > 0 && self.history != self.saved {
            let answer = lines.confirm("This chat is not saved. Load the other in its place?")?;
            ensure!(answer != Some(false), "nothing is loaded; /save this chat first");
        }
        let is_another = self.file != Some(resolved(&path));
        self.load(&path)?;
        // It may be a copy that was made to be kept as it is.
        if self.saves_changes && is_another {
            self.saves_changes = lines
                .confirm(&format!("Save every change in '{typed}' from now on?"))?
                == Some(true);
            if !self.saves_changes {
                output::note("[from now on only /save saves the chat]");
            }
        }
        Ok(())
    }

    pub(super) fn save_as(&mut self, typed: &str, lines: &mut Lines) -> Result<String> {
        let path = match typed {
            "" => self.file.clone().context("/save needs a file, as in /save trip.chat")?,
            _ => resolved(&typed_paths::one(typed)),
        };
        if exists(&path) && self.file.as_ref() != Some(&path) {
            let saved = Context::saved_messages(&path)?;
            let first = saved.iter().find(|it| it.role() == "user").or(saved.first());
            let first =
                first.with_context(|| format!("'{typed}' holds no chat; name another file"))?;
            let question =
                format!("'{typed}' holds the chat {}. Replace it?", history::excerpt(first));
            ensure!(
                lines.confirm(&question)? != Some(false),
                "the chat is not saved; name another file"
            );
        }
        let history = self.history.clone();
        self.responder()?.save(&path, &history)?;
        let status =
            format!("[messages saved in '{}': {}]", path.display(), history.messages.len());
        if !self.saves_changes {
            (self.file, self.saved) = (Some(path), history);
        }
        Ok(status)
    }

    pub(super) fn save_change(&mut self) -> Result<()> {
        let Some(path) = self.file.clone().filter(|_| self.saves_changes) else { return Ok(()) };
        if self.history != self.saved {
            let history = self.history.clone();
            self.responder()?.save(&path, &history)?;
            self.saved = history;
        }
        Ok(())
    }
}

/// A broken link or a file that cannot be read is there too.
pub(super) fn exists(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// The one name of a file, which need not exist yet. Saving replaces the file, which would cut a link to it.
pub(super) fn resolved(path: &Path) -> PathBuf {
    let in_folder =
        || Some(Path::new(".").join(path).parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.into())
}
