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
        self.file = Some(resolved(path));
        let messages = &self.history.messages;
        output::note(match picture::count_in(messages) {
            0 => format!("[messages loaded: {}]", messages.len()),
            pictures => format!("[messages loaded: {}, with pictures: {pictures}]", messages.len()),
        });
        self.warn_if_blind();
        Ok(())
    }

    pub(super) fn save_as(&mut self, typed: &str, lines: &mut Lines) -> Result<String> {
        let path = match typed {
            "" => self.file.clone().context("/save needs a file, as in /save trip.chat")?,
            _ => resolved(&typed_paths::one(typed)),
        };
        if exists(&path) && self.file.as_deref().map(resolved).as_ref() != Some(&path) {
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
            self.file = Some(path);
        }
        Ok(status)
    }

    pub(super) fn save_change(&mut self) -> Result<()> {
        match (&self.file, &mut self.responder) {
            (Some(path), Some(responder)) if self.saves_changes => {
                responder.save(path, &self.history)
            }
            _ => Ok(()),
        }
    }
}

/// A broken link or a file that cannot be read is there too.
pub(super) fn exists(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// Saving replaces the file, which would cut a link to it.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}
