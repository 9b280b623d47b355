//! Turns values into JSON, a character at a time, from Python's spelling or one with bare keys.
//!
//! It checks nothing. What is wrong in its input is wrong in its output, where the scanner finds it.

use std::mem::take;

use serde_json::Value;

use super::scanner::escaped;

#[derive(Clone, Default)]
pub struct Transcoder {
    /// A key or a bare value, so far.
    word: String,
    /// The mark that opened the current string.
    quote: Option<char>,
    /// An unfinished escape, from its backslash on.
    escape: String,
    /// A comma is written only once something follows it, since Python allows one at the end.
    owes_comma: bool,
    /// For each open bracket, whether it is an object's.
    is_object: Vec<bool>,
    expects_key: bool,
}

impl Transcoder {
    /// One that begins after an object's opening brace.
    pub fn in_object() -> Self {
        Self { is_object: vec![true], expects_key: true, ..Self::default() }
    }

    /// A whole value as JSON text.
    pub fn convert(text: &str) -> String {
        let mut transcoder = Self::default();
        let json = String::from_iter(text.chars().map(|letter| transcoder.push(letter)));
        json + &transcoder.end_word()
    }

    /// The mark that would close the current string, were it to come next.
    pub fn closing_quote(&self) -> Option<char> {
        self.quote.filter(|_| self.escape.is_empty())
    }

    pub fn is_in_string(&self) -> bool {
        self.quote.is_some()
    }

    /// Whether a bare key has begun. It goes on to the next colon, over any bracket.
    pub fn is_in_key(&self) -> bool {
        self.expects_key && !self.word.is_empty()
    }

    /// Whether a key or a value can begin here.
    pub fn is_between_values(&self) -> bool {
        !self.is_in_string() && self.word.is_empty()
    }

    /// The JSON that a character adds.
    pub fn push(&mut self, letter: char) -> String {
        if let Some(quote) = self.quote {
            return self.push_in_string(letter, quote);
        }
        if self.is_in_key() && letter != ':' {
            self.word.push(letter);
            return String::new();
        }
        self.follow_structure(letter);
        match letter {
            '"' | '\'' if self.word.is_empty() => {
                self.quote = Some(letter);
                self.begin("\"")
            }
            '(' if self.word.is_empty() => self.begin("["),
            '{' | '[' => self.end_word() + &self.begin(letter.encode_utf8(&mut [0; 4])),
            ':' if self.word.is_empty() => ":".into(),
            ':' => {
                let key = Value::from(take(&mut self.word).trim_end());
                self.begin(&format!("{key}:"))
            }
            ',' => {
                let word = self.end_word();
                self.owes_comma = true;
                word
            }
            '}' | ']' | ')' => {
                let word = self.end_word();
                self.owes_comma = false;
                word + if letter == '}' { "}" } else { "]" }
            }
            _ if letter.is_whitespace() && self.word.is_empty() => String::new(),
            _ => {
                self.word.push(letter);
                String::new()
            }
        }
    }

    /// Adds a character to the bare key, even if it is a colon.
    pub fn push_to_key(&mut self, letter: char) {
        self.word.push(letter);
    }

    fn follow_structure(&mut self, letter: char) {
        match letter {
            '{' | '[' => self.is_object.push(letter == '{'),
            '(' if self.word.is_empty() => self.is_object.push(false),
            '}' | ']' | ')' => _ = self.is_object.pop(),
            ',' | ':' => {}
            _ => return,
        }
        self.expects_key = matches!(letter, '{' | ',') && self.is_object.last() == Some(&true);
    }

    /// `json`, after any comma that is due.
    pub fn begin(&mut self, json: &str) -> String {
        [if take(&mut self.owes_comma) { "," } else { "" }, json].concat()
    }

    fn end_word(&mut self) -> String {
        match take(&mut self.word).trim_end() {
            "" => String::new(),
            "True" => self.begin("true"),
            "False" => self.begin("false"),
            "None" => self.begin("null"),
            other => self.begin(other),
        }
    }

    fn push_in_string(&mut self, letter: char, quote: char) -> String {
        match (self.escape.len(), letter) {
            (0, '\\') | (1, 'x' | 'u' | 'U') => self.escape.push(letter),
            (0, _) if letter == quote => {
                self.quote = None;
                return "\"".into();
            }
            (0, _) => return escaped(letter.encode_utf8(&mut [0; 4])),
            (1, '\'') => {
                self.escape.clear();
                return "'".into();
            }
            (1, '"' | '\\' | '/' | 'b' | 'f' | 'n' | 'r' | 't') => {
                return format!("{}{letter}", take(&mut self.escape));
            }
            (2.., _) if letter.is_ascii_hexdigit() => {
                self.escape.push(letter);
                return self.end_code_point();
            }
            // As in Python, a backslash that escapes nothing stands for itself.
            _ => return escaped(&take(&mut self.escape)) + &self.push_in_string(letter, quote),
        }
        String::new()
    }

    /// The character that a numeric escape stands for, once it has all its digits.
    fn end_code_point(&mut self) -> String {
        match (&self.escape[1..2], self.escape.len() - 2) {
            // This one is JSON too, and may be half of a pair.
            ("u", 4) => take(&mut self.escape),
            ("x", 2) | ("U", 8) => {
                let escape = take(&mut self.escape);
                let letter = u32::from_str_radix(&escape[2..], 16).ok().and_then(char::from_u32);
                escaped(&letter.map_or(escape, String::from))
            }
            _ => String::new(),
        }
    }
}
