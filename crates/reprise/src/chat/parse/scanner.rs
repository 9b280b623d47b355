//! Checks JSON a character at a time.

use serde_json::Value;

/// Less than serde_json reads.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    #[default]
    Value,
    ValueOrEnd,
    Key,
    KeyOrEnd,
    Colon,
    CommaOrEnd,
    String,
    Escape,
    Hex(u8),
    Word,
}

#[derive(Clone, Default)]
pub struct Scanner {
    closers: Vec<char>,
    expect: Expect,
    in_key: bool,
    word: String,
}

impl Scanner {
    /// How many objects and arrays are open.
    pub fn depth(&self) -> usize {
        self.closers.len()
    }

    /// Takes a character, and adds it to `json` if it can come next. A line break in a string, which small
    /// models write, is escaped.
    pub fn push(&mut self, letter: char, json: &mut String) -> bool {
        use Expect as E;
        let in_word = letter.is_ascii_alphanumeric() || "+-.".contains(letter);
        if self.expect == E::Word && !in_word {
            if serde_json::from_str::<Value>(&std::mem::take(&mut self.word)).is_err() {
                return false;
            }
            self.expect = E::CommaOrEnd;
        }
        self.expect = match (self.expect, letter) {
            (E::String, '"') if self.in_key => E::Colon,
            (E::String, '"') => E::CommaOrEnd,
            (E::String, '\\') => E::Escape,
            (E::String, ..' ') => {
                json.push_str(&escaped(letter.encode_utf8(&mut [0; 4])));
                return true;
            }
            (E::String, _) | (E::Escape, '"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't') => {
                E::String
            }
            (E::Escape, 'u') => E::Hex(4),
            (E::Hex(1), _) if letter.is_ascii_hexdigit() => E::String,
            (E::Hex(left), _) if letter.is_ascii_hexdigit() => E::Hex(left - 1),
            (E::Escape | E::Hex(_), _) => return false,
            (same, ' ' | '\n' | '\r' | '\t') => same,
            (E::Value | E::ValueOrEnd | E::Key | E::KeyOrEnd, '"') => {
                self.in_key = matches!(self.expect, E::Key | E::KeyOrEnd);
                E::String
            }
            (E::Value | E::ValueOrEnd, '{' | '[') if self.depth() < MAX_DEPTH => {
                self.closers.push(if letter == '{' { '}' } else { ']' });
                if letter == '{' { E::KeyOrEnd } else { E::ValueOrEnd }
            }
            (E::Value | E::ValueOrEnd | E::Word, _) if in_word => {
                self.word.push(letter);
                E::Word
            }
            (E::Colon, ':') => E::Value,
            (E::CommaOrEnd, ',') if self.closers.last() == Some(&'}') => E::Key,
            (E::CommaOrEnd, ',') => E::Value,
            (E::CommaOrEnd | E::KeyOrEnd | E::ValueOrEnd, _)
                if self.closers.last() == Some(&letter) =>
            {
                self.closers.pop();
                E::CommaOrEnd
            }
            _ => return false,
        };
        json.push(letter);
        true
    }
}

/// Text as it stands inside a JSON string.
pub fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
