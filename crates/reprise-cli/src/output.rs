//! Results go to stdout and all else to stderr. Text from a model never drives the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

/// The exit status of a command that Ctrl-C has ended.
pub const INTERRUPTED: i32 = 130;

/// Writes to stdout at once: exactly as given to a file or a pipe, and made harmless to a terminal.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        stdout.write_all(harmless(text).as_bytes())?;
    } else {
        stdout.write_all(text.as_bytes())?;
    }
    stdout.flush()
}

/// Writes one line of JSON to stdout.
pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    print(&format!("{value}\n"))
}

/// Writes a line to stderr. Unlike `eprintln!`, it survives a closed pipe.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string()));
}

/// Writes a piece of a model's reasoning to stderr. It is dimmed on a terminal, unless `NO_COLOR` is set.
pub fn reasoning(text: &str) {
    let piece = console::style(harmless(text)).for_stderr().dim().to_string();
    let _ = io::stderr().write_all(piece.as_bytes());
}

/// Writes an error to stderr as one line.
pub fn error(error: impl Display) {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    note(format_args!("error: {}", lines.join(" ")));
}

/// Whether the reader of stdout has gone, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Spells out control characters as JSON does, which keeps JSON valid. It needs no state between
/// calls, so a sequence that is split over tokens is disarmed too.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars().filter(|&character| character != '\r') {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelt_out_and_text_is_kept() {
        assert_eq!(harmless("a\tb\r\n🦉"), "a\tb\n🦉");
        assert_eq!(harmless("\x1b]0;x\x07\u{9b}2J\x08"), r"\u001b]0;x\u0007\u009b2J\u0008");
    }
}
