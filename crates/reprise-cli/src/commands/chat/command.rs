//! What a user can type in a chat.

use super::lines::unquoted;

pub const HELP: &str = "\
/file PATH       attach a text file to the next message
/image PATH      attach a picture to it
/undo            take back what is attached, or else the last message and its answer
/retry           answer the last message again
/drop [N]        drop the N oldest turns, or enough to free half of the context
/clear           start anew, with the same system message (also /reset)
/system [TEXT]   show or set the system message; \"\" removes it
/set [NAME X]    show the settings, or set one of the flags for sampling, stopping and reasoning
/model [MODEL]   show the model, or go on with another
/save [FILE]     save the chat
/load FILE       go on from a saved chat, in place of this one
/help            show this list
/bye             end the chat, as /exit and Ctrl-D do
Alt-Enter starts a new line, and text between \"\"\" and \"\"\" is one message. Ctrl-C stops an answer.
A space before a slash makes it part of a message.";

/// Each text is what follows the command's name, and may be empty.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    Blank,
    Message(&'a str),
    File(&'a str),
    Image(&'a str),
    Undo,
    Retry,
    Drop(&'a str),
    Clear,
    /// Shows the system message if there is no text.
    System(Option<&'a str>),
    Set(&'a str),
    Model(&'a str),
    Save(&'a str),
    Load(&'a str),
    Help,
    Exit,
    Unknown(&'a str),
}

impl<'a> Command<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (name, rest) = first_word(text.strip_prefix('/').unwrap_or_default());
        // A path such as `/usr/bin` is no command.
        if !text.starts_with('/') || !name.chars().all(|c| c.is_ascii_alphabetic() || c == '?') {
            let message = unquoted(text);
            return if message.trim().is_empty() { Self::Blank } else { Self::Message(message) };
        }
        match (name, rest) {
            ("file", _) => Self::File(rest),
            ("image", _) => Self::Image(rest),
            ("undo", "") => Self::Undo,
            ("retry", "") => Self::Retry,
            ("drop", _) => Self::Drop(rest),
            ("clear" | "reset", "") => Self::Clear,
            ("system", _) => Self::system(rest),
            // Ollama's spelling.
            ("set", _) if let ("system", text) = first_word(rest) => Self::system(text),
            ("set", _) => Self::Set(rest),
            ("model", _) => Self::Model(rest),
            ("save", _) => Self::Save(rest),
            ("load", _) => Self::Load(rest),
            ("help" | "?", _) => Self::Help,
            ("bye" | "exit" | "quit", "") => Self::Exit,
            _ => Self::Unknown(text.trim_end()),
        }
    }

    fn system(text: &'a str) -> Self {
        Self::System(match text {
            "" => None,
            "\"\"" => Some(""),
            _ => Some(unquoted(text)),
        })
    }
}

/// The text up to the first space, and the rest without spaces around it.
pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}
