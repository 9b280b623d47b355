//! The lines of a chat: edited on a terminal, or read from a pipe.

use std::collections::VecDeque;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};

use crate::{input, output};

const HISTORY_LINES: usize = 1000;
const QUOTES: &str = "\"\"\"";

pub enum Lines {
    Terminal { editor: Box<DefaultEditor>, history: Option<PathBuf> },
    Pipe { ready: VecDeque<String> },
}

enum Line {
    Text(String),
    /// The user has given up what they were typing.
    Cancelled,
    End,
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
        editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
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

    /// The next line, or all the lines up to closing quotes. After the last it gives `None`.
    pub fn read(&mut self) -> Result<Option<String>> {
        let mut open: Option<String> = None;
        let entry = loop {
            match (self.line(if open.is_some() { ". " } else { "> " })?, open.take()) {
                (Line::Text(line), None) if opens_quotes(&line) => open = Some(line),
                (Line::Text(line), None) => break line,
                (Line::Text(line), Some(mut text)) => {
                    text.extend(["\n", &line]);
                    if line.trim_end().ends_with(QUOTES) {
                        break text;
                    }
                    let is_short = text.len() as u64 <= input::MAX_BYTES;
                    ensure!(
                        is_short,
                        "the text after {QUOTES} is over the limit of 16 MiB; shorten it"
                    );
                    open = Some(text);
                }
                (Line::Cancelled, None) => output::note("[/bye or Ctrl-D ends the chat]"),
                (Line::End, None) => return Ok(None),
                (Line::End, Some(_)) if !self.is_terminal() => {
                    bail!(
                        "the input ended within {QUOTES}, so that text was not sent; close it with {QUOTES}"
                    )
                }
                (Line::Cancelled | Line::End, Some(text)) => {
                    self.remember(&text)?;
                    output::note("[nothing was sent; the up arrow brings back the text]");
                }
            }
        };
        self.remember(&entry)?;
        Ok(Some(entry))
    }

    /// Asks someone at a terminal. A pipe's next line is no answer, so there it gives `None`.
    pub fn confirm(&mut self, question: &str) -> Result<Option<bool>> {
        if !self.is_terminal() {
            return Ok(None);
        }
        let is_yes = |text: &str| ["y", "yes"].contains(&text.trim().to_lowercase().as_str());
        let line = self.line(&format!("{} [y/N] ", output::harmless(question)))?;
        Ok(Some(matches!(line, Line::Text(text) if is_yes(&text))))
    }

    fn line(&mut self, prompt: &str) -> Result<Line> {
        match self {
            Self::Terminal { editor, .. } => edit(editor, prompt),
            Self::Pipe { ready } => {
                if ready.is_empty() {
                    let text =
                        read_piped().map_err(|cause| anyhow!("cannot read stdin: {cause}"))?;
                    ready.extend(text.lines().map(String::from));
                }
                Ok(ready.pop_front().map_or(Line::End, Line::Text))
            }
        }
    }

    fn remember(&mut self, entry: &str) -> Result<()> {
        let Self::Terminal { editor, history } = self else { return Ok(()) };
        editor.add_history_entry(entry)?;
        // rustyline makes the file private.
        if let Some(path) = history
            && let Err(cause) = editor.append_history(path)
        {
            tracing::warn!("no history is kept: {}: {cause}", path.display());
            *history = None;
        }
        Ok(())
    }
}

/// Whether a message or a system message starts with quotes that the line does not close.
fn opens_quotes(line: &str) -> bool {
    let commands = ["/system ", "/set system "];
    let argument = commands.iter().find_map(|it| line.strip_prefix(it)).map(str::trim_start);
    argument.unwrap_or(line).strip_prefix(QUOTES).is_some_and(|rest| !rest.contains(QUOTES))
}

/// The text between the quotes, if it stands in them. Quotes on a line of their own add no empty line.
pub fn unquoted(text: &str) -> &str {
    let inner = text.trim_end().strip_prefix(QUOTES).and_then(|it| it.strip_suffix(QUOTES));
    inner.map_or(text, |inner| inner.trim_matches('\n'))
}

fn edit(editor: &mut DefaultEditor, prompt: &str) -> Result<Line> {
    loop {
        match editor.readline(prompt) {
            Ok(line) => return Ok(Line::Text(line)),
            Err(ReadlineError::Eof) => return Ok(Line::End),
            Err(ReadlineError::Interrupted) => return Ok(Line::Cancelled),
            // A byte that is not UTF-8 costs the line, and not the chat.
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                output::error("that was not UTF-8; set the terminal's encoding to UTF-8");
            }
            Err(cause) => return Err(anyhow!("cannot read the terminal: {cause}")),
        }
    }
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
