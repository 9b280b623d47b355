//! Arguments with bare keys, as in `f(a='x')` or in `f{a:<|"|>x<|"|>}`.

use super::call::Step;
use super::output::Output;
use super::pattern::{Input, Match, Pattern};
use super::scanner::escaped;
use super::transcoder::Transcoder;
use crate::chat::dialect::markup::{ID, atoms, first_atom, is_tag};
use crate::chat::dialect::{Dialect, Literal};

pub struct LiteralCues {
    /// What encloses a string in which nothing is escaped. It is empty if the format has no such strings.
    marker: Pattern,
    assign: char,
    close: char,
    /// An argument's closing quote, with each thing that may follow it.
    string_ends: Vec<(char, Pattern)>,
}

impl LiteralCues {
    pub fn new(literal: &Literal, dialect: &Dialect) -> Self {
        let Literal { assign, separator, quote, close } = literal;
        let (format, close) = (&dialect.format, *close);
        let mut ends = vec![first_atom(&format.end).to_owned()];
        ends.extend(atoms(&format.end).into_iter().filter(|atom| is_tag(atom)).map(String::from));
        ends.extend(format.next.iter().map(|next| format.start_after(next)));
        let mut followers = vec![format!("{separator}{ID}{assign}")];
        followers.extend(ends.iter().map(|end| format!("⟦,⟧{close} {end}")));
        let string_ends = ['\'', '"'].into_iter().flat_map(|quote| {
            followers
                .iter()
                .map(move |next| (quote, Pattern::new(&format!("{quote} {next}"), dialect)))
        });
        let has_marker = literal.quotation_mark().is_none();
        Self {
            marker: Pattern::new(if has_marker { quote } else { "" }, dialect),
            assign: if assign.contains('=') { '=' } else { ':' },
            close,
            string_ends: string_ends.filter(|_| !has_marker).collect(),
        }
    }

    /// Whether the quote that comes next closes an argument. Templates do not escape those within one, and
    /// models learn that from them. `None` if it is too early to say.
    fn closes_string(&self, quote: char, input: Input) -> Option<bool> {
        // An answer may stop before all its closing markup has come, so a beginning of that counts at the end.
        let ends = self.string_ends.iter().filter(|end| end.0 == quote);
        let find = |(_, end): &(char, Pattern)| end.find(Input { is_open: true, ..input });
        match ends.map(find).find(|found| !matches!(found, Match::No)) {
            Some(Match::Undecided) if input.is_open => None,
            found => Some(found.is_some() || self.string_ends.is_empty()),
        }
    }
}

#[derive(Clone)]
pub struct LiteralCall {
    transcoder: Transcoder,
    is_within_markers: bool,
}

impl LiteralCall {
    pub fn new() -> Self {
        Self { transcoder: Transcoder::in_object(), is_within_markers: false }
    }

    pub fn read(&mut self, input: Input, cues: &LiteralCues, out: &mut Output) -> Step {
        let Some((len, json)) = self.transcode(input, cues, out.depth() == 1) else {
            return Step::Wait;
        };
        match out.write(&json) {
            false => Step::Failed,
            true if out.is_open() => Step::More(len),
            true => Step::Done(len),
        }
    }

    /// How many symbols were read, and their JSON.
    fn transcode(
        &mut self,
        input: Input,
        cues: &LiteralCues,
        is_top: bool,
    ) -> Option<(usize, String)> {
        if self.transcoder.is_between_values() {
            match cues.marker.find(input) {
                Match::Whole { len, .. } => {
                    self.is_within_markers = !self.is_within_markers;
                    return Some((len, self.transcoder.begin("\"")));
                }
                Match::Undecided => return None,
                Match::No => {}
            }
        }
        let letter = input.symbols[0].letter();
        let is_inner_quote = is_top
            && self.transcoder.closing_quote() == Some(letter)
            && !cues.closes_string(letter, input)?;
        let is_sign = is_top && !self.transcoder.is_in_string();
        let json = match letter {
            _ if self.is_within_markers || is_inner_quote => {
                escaped(letter.encode_utf8(&mut [0; 4]))
            }
            _ if is_sign && letter == cues.assign => self.transcoder.push(':'),
            _ if is_sign && self.transcoder.is_in_key() => {
                self.transcoder.push_to_key(letter);
                String::new()
            }
            _ if is_sign && letter == cues.close => self.transcoder.push('}'),
            _ => self.transcoder.push(letter),
        };
        Some((1, json))
    }
}
