//! The lines of a chat: edited on a terminal, or read from a pipe.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use crate::{input, output};

const HISTORY_LINES: usize = 1000;

pub enum Lines {
    Terminal { editor: Box<DefaultEditor>, history: Option<PathBuf> },
    Pipe { ready: VecDeque<String> },
}

impl Lines {
    pub fn open() -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe { ready: VecDeque::new() });
        }
        // Editing stays on the terminal when the answers go to a file.
        let config = Config::builder().behavior(Behavior::PreferTerm);
        let config = config.max_history_size(HISTORY_LINES)?.build();
        let mut editor = Box::new(DefaultEditor::with_config(config)?);
        let history = reprise_hub::home::create().map_err(anyhow::Error::from).and_then(|home| {
            let path = home.join("history");
            if path.exists() {
                editor.load_history(&path).map_err(|e| anyhow!("{}: {e}", path.display()))?;
            }
            Ok(path)
        });
        let history = history.inspect_err(|cause| tracing::warn!("no history is kept: {cause}"));
        Ok(Self::Terminal { editor, history: history.ok() })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal { .. })
    }

    /// The next line without its ending, or `None` after the last.
    pub fn read(&mut self) -> Result<Option<String>> {
        match self {
            Self::Terminal { editor, history } => edit(editor, history),
            Self::Pipe { ready } => {
                if ready.is_empty() {
                    let text =
                        read_piped().map_err(|cause| anyhow!("cannot read stdin: {cause}"))?;
                    ready.extend(text.lines().map(String::from));
                }
                Ok(ready.pop_front())
            }
        }
    }
}

fn edit(editor: &mut DefaultEditor, history: &mut Option<PathBuf>) -> Result<Option<String>> {
    let line = loop {
        match editor.readline("> ") {
            Ok(line) => break line,
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) => output::note("[/exit or Ctrl-D ends the chat]"),
            // A byte that is not UTF-8 costs the line, and not the chat.
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                output::error("that was not UTF-8; set the terminal's encoding to UTF-8");
            }
            Err(cause) => return Err(anyhow!("cannot read the terminal: {cause}")),
        }
    };
    editor.add_history_entry(&line)?;
    // rustyline makes the file private.
    if let Some(path) = history
        && let Err(cause) = editor.append_history(path)
    {
        tracing::warn!("no history is kept: {}: {cause}", path.display());
        *history = None;
    }
    Ok(Some(line))
}

/// One line, so that a program can wait for its answer. UTF-16 has no one-byte newline, so it is
/// read to its end.
fn read_piped() -> Result<String> {
    let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
    stdin.by_ref().take(input::MAX_BYTES + 1).read_until(b'\n', &mut line)?;
    match line[..] {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [_, 0, ..] | [0, _, ..] => {
            input::read_all(line.chain(stdin))
        }
        _ => input::read_all(&line[..]),
    }
}
