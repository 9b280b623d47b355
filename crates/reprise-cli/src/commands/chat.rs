//! `reprise chat`: a conversation on the terminal.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use reprise_surface::options::StopOptions;

use crate::conversation::Conversation;
use crate::flags::{Flags, Lora, ModelFlags, Runtime, SamplingFlags};
use crate::lines::Lines;
use crate::{output, typed_paths};

const HELP: &str = "\
/image PATH  attach a picture to the next message
/undo        take back the attached pictures, or else the last message and its answer
/retry       answer the last message again
/reset       start anew, with the same system message
/help        show this list
/exit        end the chat, as Ctrl-D does
Ctrl-C stops an answer. A space before a slash makes it part of a message.";
const TAKEN_BACK: &str = "[the attached pictures are taken back]";

/// Set by Ctrl-C, and while there is no answer to stop.
static INTERRUPT: AtomicBool = AtomicBool::new(true);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = HELP)]
pub struct Chat {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    lora: Lora,
    /// Instructions that open the chat. They replace those of a saved chat
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Go on from the chat in this file, if it exists, and save there after every change
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    #[command(flatten)]
    stopping: Flags<StopOptions>,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Chat {
    pub fn execute(self) -> Result<()> {
        let mut conversation = self.open()?;
        let mut lines = Lines::open()?;
        let is_terminal = lines.is_terminal();
        ctrlc::set_handler(move || {
            // On a terminal, one press too many must not cost the chat.
            if INTERRUPT.swap(true, Ordering::Relaxed) && !is_terminal {
                std::process::exit(130);
            }
        })?;
        if is_terminal {
            output::note(match &conversation.model().info().vision_encoder {
                Some(path) => {
                    format!("[the model sees pictures, with the encoder in {}]", path.display())
                }
                None => "[the model reads only text]".into(),
            });
            output::note("[/help lists the commands]");
        }
        // A pipe goes on after a failed /image, and the model would make up what the picture shows.
        let (mut failures, mut lacks_picture) = (0, false);
        while let Some(line) = lines.read()? {
            if matches!(command(&line), Some("/exit" | "/quit")) {
                break;
            }
            let is_message = command(&line).is_none() && !line.trim().is_empty();
            if lacks_picture && (is_message || command(&line) == Some("/undo")) {
                output::note(match is_message {
                    true => "[the message is skipped, since its picture could not be attached]",
                    false => TAKEN_BACK,
                });
                conversation.detach();
                (failures, lacks_picture) = (failures + usize::from(is_message), false);
                continue;
            }
            lacks_picture &= command(&line) != Some("/reset");
            INTERRUPT.store(false, Ordering::Relaxed);
            let result = obey(&mut conversation, &line);
            INTERRUPT.store(true, Ordering::Relaxed);
            match result {
                Ok(Some(status)) => output::note(status),
                Ok(None) => {}
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) => {
                    output::error(error);
                    failures += 1;
                    match command(&line) {
                        None => after_failed_message(&mut conversation, is_terminal),
                        Some(it) => lacks_picture |= !is_terminal && image_argument(it).is_some(),
                    }
                }
            }
        }
        if conversation.attached() > 0 {
            tracing::warn!("no message followed the last /image, so its picture was not sent");
        }
        ensure!(is_terminal || failures == 0, "{failures} of the lines failed");
        Ok(())
    }

    fn open(self) -> Result<Conversation> {
        if let Some(folder) = self.state.as_deref().and_then(Path::parent) {
            ensure!(
                folder.as_os_str().is_empty() || folder.is_dir(),
                "there is no folder '{}' for --state; create it first",
                folder.display()
            );
        }
        let (model, context) = self.runtime.context(&self.model, &self.lora)?;
        ensure!(
            model.tokenizer().has_chat_template(),
            "the model has no chat template; use its instruct version, --chat-template or `reprise run --raw`"
        );
        let mut options = model.options();
        options.sampling = Some(self.sampling.for_answers(&model)?);
        self.stopping.0.apply(&mut options);
        let mut conversation = Conversation::new(context, options);
        if let Some(path) = &self.state {
            conversation.keep_in(path)?;
        }
        if let Some(system) = self.system {
            conversation.set_system(system);
            conversation.save()?;
        }
        Ok(conversation)
    }
}

/// The line, if it starts like a command. A path such as `/usr/bin` does not.
fn command(line: &str) -> Option<&str> {
    let name = line.strip_prefix('/')?.split(char::is_whitespace).next()?;
    name.chars().all(|c| c.is_ascii_alphabetic() || c == '?').then(|| line.trim_end())
}

/// Someone at a terminal can try again. A pipe's next line is another message, which its pictures must not spoil.
fn after_failed_message(conversation: &mut Conversation, is_terminal: bool) {
    if conversation.attached() == 0 {
        return;
    }
    if is_terminal {
        output::note(
            "[the pictures stay attached, until /undo; the up arrow brings back the text]",
        );
    } else {
        conversation.detach();
        output::note("[the message's pictures are skipped with it]");
    }
}

/// The text after `/image`, if that is the command.
fn image_argument(command: &str) -> Option<&str> {
    let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    (name == "/image").then(|| rest.trim_start())
}

/// Acts on a line, saves what it changed, and says what to report.
fn obey(conversation: &mut Conversation, line: &str) -> Result<Option<String>> {
    let status = match command(line) {
        None if line.trim().is_empty() => return Ok(None),
        None => conversation.ask(line, &INTERRUPT)?.to_string(),
        Some("/retry") => conversation.retry(&INTERRUPT)?.to_string(),
        Some(command) if let Some(paths) = image_argument(command) => {
            ensure!(!paths.is_empty(), "/image needs a file, as in /image cat.png");
            ensure!(
                !typed_paths::has_words(paths),
                "/image takes only files; give it alone, and the question on the next line"
            );
            let tokens = conversation.attach(&typed_paths::split(paths))?;
            let count = conversation.attached();
            return Ok(Some(format!(
                "[{tokens} tokens attached | pictures for the next message: {count}]"
            )));
        }
        Some("/undo") if conversation.attached() > 0 => {
            conversation.detach();
            return Ok(Some(TAKEN_BACK.into()));
        }
        Some("/undo") => {
            conversation.undo()?;
            "[the last message and its answer are taken back]".into()
        }
        Some("/reset") => {
            conversation.reset();
            "[the chat starts anew]".into()
        }
        Some("/help" | "/?") => return Ok(Some(HELP.into())),
        Some(other) => bail!("'{other}' is not a command; /help lists them"),
    };
    conversation.save()?;
    Ok(Some(status))
}
