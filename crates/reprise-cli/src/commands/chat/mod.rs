//! `reprise chat`: a conversation on the terminal.

mod attachments;
mod command;
mod history;
mod lines;
mod responder;
mod session;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use self::command::Command;
use self::lines::Lines;
use self::responder::Recipe;
use self::session::Session;
use self::settings::Settings;
use crate::flags::given::Given;
use crate::flags::{AnswerFlags, DiskCache, Lora, ModelFlags, Runtime};
use crate::output;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = command::HELP)]
pub struct Chat {
    #[command(flatten)]
    given: Given,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    lora: Lora,
    /// Instructions that open the chat. They replace those in the file of --state
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Go on from the chat in this file, if it exists, and save there after every change
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    disk_cache: DiskCache,
    #[command(flatten)]
    answer: AnswerFlags,
}

impl Chat {
    pub fn execute(self) -> Result<()> {
        let interrupt = Arc::new(AtomicBool::new(false));
        let mut session = self.open(&interrupt)?;
        let mut lines = Lines::open()?;
        let (is_terminal, pressed) = (lines.is_terminal(), Arc::clone(&interrupt));
        // It stays set while there is nothing to stop.
        interrupt.store(true, Ordering::Relaxed);
        ctrlc::set_handler(move || {
            // On a terminal, one press too many must not cost the chat.
            if pressed.swap(true, Ordering::Relaxed) && !is_terminal {
                std::process::exit(output::INTERRUPTED);
            }
        })?;
        if is_terminal {
            output::note(session.describe_model()?);
            output::note("[/help lists the commands]");
        }
        let mut failures = 0;
        while let Some(entry) = lines.read()? {
            let command = Command::parse(&entry);
            if let Command::Exit = command {
                break;
            }
            interrupt.store(false, Ordering::Relaxed);
            let result = session.obey(command, &mut lines);
            interrupt.store(true, Ordering::Relaxed);
            match result {
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) => {
                    output::error(error);
                    session.recover_from(command, is_terminal);
                    failures += 1;
                }
                Ok(()) => {}
            }
        }
        session.warn_if_unsent();
        ensure!(is_terminal || failures == 0, "{failures} of the lines failed");
        Ok(())
    }

    fn open(self, interrupt: &Arc<AtomicBool>) -> Result<Session> {
        let Self { given, model, lora, system, state, runtime, disk_cache, answer } = self;
        if let Some(folder) = state.as_deref().and_then(Path::parent) {
            ensure!(
                folder.as_os_str().is_empty() || folder.is_dir(),
                "there is no folder '{}' for --state; create it first",
                folder.display()
            );
        }
        answer.reasoning.thinking()?;
        let recipe = Recipe { model, lora, runtime, disk_cache, interrupt: Arc::clone(interrupt) };
        Session::open(recipe, Settings::new(&given, answer), state.as_deref(), system.as_deref())
    }
}
