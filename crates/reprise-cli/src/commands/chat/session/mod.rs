//! What each command does. One that fails leaves the chat as it was, unless only its saving fails.

mod saving;
mod turns;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use self::saving::{exists, resolved};
use super::attachments::Attachments;
use super::command::{Command, HELP};
use super::history::History;
use super::lines::Lines;
use super::responder::{Recipe, Responder};
use super::settings::Settings;
use crate::{output, picture, typed_paths};

const NO_MODEL: &str = "no model is loaded; name one with /model";

pub struct Session {
    recipe: Recipe,
    settings: Settings,
    /// Missing if `/model` could load neither the new model nor the old one again.
    responder: Option<Responder>,
    history: History,
    attachments: Attachments,
    /// The file that was last saved or loaded.
    file: Option<PathBuf>,
    /// Whether every change is saved there.
    saves_changes: bool,
    /// The chat as that file has it.
    saved: History,
    /// Whether the last answer ran into the end of the context.
    is_cut_short: bool,
    retries: u64,
}

impl Session {
    pub fn open(
        recipe: Recipe,
        settings: Settings,
        state: Option<&Path>,
        system: Option<&str>,
    ) -> Result<Self> {
        let (responder, saves_changes) = (Some(recipe.load(&settings.flags)?), state.is_some());
        let (history, attachments, file, saved, is_cut_short, retries) = Default::default();
        let mut session = Self {
            recipe,
            settings,
            responder,
            history,
            attachments,
            file,
            saves_changes,
            saved,
            is_cut_short,
            retries,
        };
        match state {
            Some(path) if exists(path) => session.load(path)?,
            other => session.file = other.map(resolved),
        }
        if system.is_some() {
            session.history.set_system(system);
            session.save_change()?;
        }
        Ok(session)
    }

    pub fn obey(&mut self, command: Command<'_>, lines: &mut Lines) -> Result<()> {
        let has_attachments = self.attachments.count() > 0 || self.attachments.has_gap;
        let status = match command {
            Command::Blank | Command::Exit => return Ok(()),
            Command::Message(question) => return self.ask(question, lines),
            Command::Retry => return self.retry(lines),
            Command::File(typed) => {
                let model = self.responder()?.model().clone();
                let tokens = self.attachments.add_documents(typed, &model)?;
                let count = self.attachments.documents.len();
                format!("[{tokens} tokens attached | files for the next message: {count}]")
            }
            Command::Image(typed) => {
                let model = self.responder()?.model().clone();
                let tokens = self.attachments.add_pictures(typed, &model)?;
                let count = self.attachments.pictures.len();
                format!("[{tokens} tokens attached | pictures for the next message: {count}]")
            }
            Command::Undo if has_attachments => {
                self.attachments = Attachments::default();
                "[the attachments are taken back]".into()
            }
            Command::Undo => {
                self.history.undo()?;
                "[the last message and its answer are taken back]".into()
            }
            Command::Drop(count) => self.drop_turns(count)?,
            Command::Clear => {
                self.history.clear();
                // The next chat must not pass for the one in that file.
                self.file.take_if(|_| !self.saves_changes);
                self.attachments = Attachments::default();
                "[the chat starts anew]".into()
            }
            Command::System(None) => {
                self.history.system().unwrap_or("[there is no system message]").into()
            }
            Command::System(Some(text)) => {
                self.history.set_system(Some(text).filter(|text| !text.is_empty()));
                format!(
                    "[the system message is {}]",
                    if text.is_empty() { "removed" } else { "set" }
                )
            }
            Command::Set("") => self.settings.describe(),
            Command::Set(change) => {
                let settings = self.settings.with(change)?;
                self.responder()?.configure(&settings.flags)?;
                self.settings = settings;
                self.settings.describe()
            }
            Command::Model("") => self.describe_model()?,
            Command::Model(typed) => self.change_model(&typed_paths::one(typed))?,
            Command::Save(typed) => self.save_as(typed, lines)?,
            Command::Load(typed) => return self.load_another(typed, lines),
            Command::Help => HELP.into(),
            Command::Unknown(text) => bail!("'{text}' is not a command; /help lists them"),
        };
        output::note(status);
        self.save_change()
    }

    /// Someone at a terminal can try again. A pipe's next line is another message, which these attachments must not spoil.
    pub fn recover_from(&mut self, failed: Command<'_>, is_terminal: bool) {
        let has_attachments = self.attachments.count() > 0;
        match failed {
            Command::File(_) | Command::Image(_) => self.attachments.has_gap = !is_terminal,
            Command::Message(_) if is_terminal && has_attachments => {
                output::note(
                    "[the attachments stay, until /undo; the up arrow brings back the text]",
                );
            }
            Command::Message(_) if !is_terminal => {
                self.attachments = Attachments::default();
                if has_attachments {
                    output::note("[the message's attachments are skipped with it]");
                }
            }
            _ => {}
        }
    }

    pub fn warn_if_unsent(&self) {
        if self.attachments.count() > 0 {
            tracing::warn!("no message followed the last /file or /image, so that was not sent");
        }
    }

    pub fn describe_model(&mut self) -> Result<String> {
        let name = self.recipe.model.model.display().to_string();
        let responder = self.responder()?;
        let sight = match &responder.model().info().vision_encoder {
            Some(path) => format!("sees pictures, with the encoder in {}", path.display()),
            None => "reads only text".into(),
        };
        Ok(format!("[{name} | context: {} tokens | the model {sight}]", responder.limit()))
    }

    fn responder(&mut self) -> Result<&mut Responder> {
        self.responder.as_mut().context(NO_MODEL)
    }

    fn change_model(&mut self, model: &Path) -> Result<String> {
        let (recipe, dropped) = self.recipe.for_model(model, &self.settings.flags)?;
        // The two may not fit in memory together.
        self.responder = None;
        match recipe.load(&self.settings.flags) {
            Ok(responder) => (self.recipe, self.responder) = (recipe, Some(responder)),
            Err(cause) => {
                self.responder =
                    self.recipe.load(&self.settings.flags).inspect_err(|it| output::error(it)).ok();
                return Err(cause);
            }
        }
        if !dropped.is_empty() {
            tracing::warn!("the new model runs without {}", dropped.join(" and "));
        }
        if self.settings.has_token_ids() {
            tracing::warn!(
                "the settings have token ids, which may now mean other tokens; /set shows them"
            );
        }
        self.warn_if_blind();
        self.describe_model()
    }

    fn warn_if_blind(&self) {
        let pictures = picture::count_in(&self.history.messages);
        if let Some(why) =
            self.responder.as_ref().and_then(|it| it.model().why_blind()).filter(|_| pictures > 0)
        {
            tracing::warn!("the chat's pictures are kept but not seen, since this model {why}");
        }
    }
}
