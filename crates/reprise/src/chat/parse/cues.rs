//! The markup that the parser looks out for in each of its states, made from a dialect.

use super::literal::LiteralCues;
use super::pattern::Pattern;
use super::tags::TagCues;
use crate::chat::dialect::markup::{atoms, first_atom, is_tag, opens_with_tag};
use crate::chat::dialect::{Dialect, Envelope, Notation, habits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    OpenThought,
    /// The reasoning's first line only names it.
    OpenLabel,
    CloseThought,
    /// The flag says that line breaks after the markup belong to it.
    OpenText(bool),
    CloseText,
    OpenCall {
        /// The markup ends with the brace of an object that names the tool.
        has_envelope: bool,
        /// Without a marker, only the name of a known tool tells a call from text.
        is_marked: bool,
    },
    /// A call begins within the reasoning.
    OpenDraft,
    /// The markup means nothing more.
    Skip,
    OpenHeader,
    CloseHeader,
}

#[derive(Clone)]
pub struct Cue {
    pub pattern: Pattern,
    pub action: Action,
}

pub enum ArgumentCues {
    Json,
    Literal(LiteralCues),
    Tags(TagCues),
}

/// In each list, an earlier cue wins over a later one.
pub struct Cues {
    /// These count at the start while the model may still reason.
    pub thought: Vec<Cue>,
    pub start: Vec<Cue>,
    pub reasoning: Vec<Cue>,
    /// These count in the reasoning, unless a draft is open.
    pub draft: Vec<Cue>,
    pub text: Vec<Cue>,
    pub after_call: Vec<Cue>,
    pub header: Vec<Cue>,
    pub envelope: Envelope,
    pub arguments: ArgumentCues,
}

impl Cues {
    /// If the text has a format, nothing within it is a call.
    pub fn new(dialect: &Dialect, may_call: bool, is_formatted: bool) -> Self {
        let cue = |markup: &str, action| Cue { pattern: Pattern::new(markup, dialect), action };
        let Dialect { format, thought, text, .. } = dialect;
        let mut cues = Self {
            thought: vec![match thought.open.ends_with('\n') {
                true => cue(first_atom(&thought.open), Action::OpenLabel),
                false => cue(&thought.open, Action::OpenThought),
            }],
            start: Vec::new(),
            reasoning: Vec::new(),
            draft: Vec::new(),
            text: Vec::new(),
            after_call: Vec::new(),
            header: vec![cue(habits::MESSAGE, Action::CloseHeader)],
            envelope: format.envelope.clone().unwrap_or_default(),
            arguments: match &format.notation {
                Notation::Json => ArgumentCues::Json,
                Notation::Literal(literal) => {
                    ArgumentCues::Literal(LiteralCues::new(literal, dialect))
                }
                Notation::Tags(tags) => ArgumentCues::Tags(TagCues::new(tags, dialect)),
            },
        };
        if dialect.is_harmony() {
            cues.reasoning =
                habits::HARMONY_BREAKS.map(|mark| cue(mark, Action::OpenHeader)).into();
            cues.text = cues.reasoning.clone();
            cues.after_call = cues.reasoning.clone();
        } else {
            cues.reasoning.push(cue(&thought.close, Action::CloseThought));
        }
        if dialect.reasons && !dialect.has_channels() && !is_formatted {
            cues.add_stray_thoughts(dialect);
        }
        if may_call && (!dialect.is_harmony() || format.is_generic()) {
            cues.add_calls(dialect, is_formatted);
        }
        let preamble = format.preamble.iter().filter(|_| may_call).map(|preamble| &preamble.open);
        for open in preamble.chain([&text.open]) {
            cues.start.push(cue(open, Action::OpenText(open.ends_with('\n'))));
        }
        for list in [&mut cues.start, &mut cues.text, &mut cues.after_call] {
            list.push(cue(&text.close, Action::CloseText));
        }
        cues
    }

    /// Models close reasoning that they never opened, close it twice, or take it up again.
    fn add_stray_thoughts(&mut self, dialect: &Dialect) {
        let close = Pattern::new(&dialect.thought.close, dialect);
        // Later in an answer, text that spells a marker may be meant as text. A special token never is.
        let strays =
            [self.thought[0].clone(), Cue { pattern: close.clone(), action: Action::Skip }];
        for stray in strays.into_iter().filter(|stray| stray.pattern.opens_with_token()) {
            for list in [&mut self.start, &mut self.text, &mut self.after_call] {
                list.push(stray.clone());
            }
        }
        // A grammar takes this marker for text, after which it would not expect a call that has no marker.
        if dialect.format.marker.is_none() {
            self.thought.push(Cue { pattern: close, action: Action::CloseThought });
        }
    }

    fn add_calls(&mut self, dialect: &Dialect, is_formatted: bool) {
        let format = &dialect.format;
        let within_text = format.starts_within_text(dialect.has_channels());
        let within_text = Vec::from_iter(within_text.iter().map(|start| opener(start, dialect)));
        let own = opener(&format.start(), dialect);

        self.start.extend(within_text.iter().cloned());
        if format.marker.is_none() || !is_formatted {
            self.start.push(own.clone());
        }
        if !is_formatted {
            self.text.extend(within_text.iter().cloned());
        }
        if !is_formatted && !dialect.has_channels() {
            let draft = |cue: &Cue| Cue { action: Action::OpenDraft, ..cue.clone() };
            self.draft.extend(within_text.iter().map(draft));
        }

        // The reader of an envelope has taken all up to its closing brace.
        let unread = |markup: &str| match markup.split_once('}') {
            Some((_, rest)) if format.envelope.is_some() => rest.to_owned(),
            _ => markup.to_owned(),
        };
        let skip =
            |markup: &str| Cue { pattern: Pattern::new(markup, dialect), action: Action::Skip };
        let (after, end) = (&mut self.after_call, unread(&format.end));
        after.extend(
            format.next.iter().map(|next| opener(&format.start_after(&unread(next)), dialect)),
        );
        after.extend(within_text.into_iter().chain([own]));
        after.push(skip(&end));
        // Models leave out some of what closes a call, or separate calls in a way of their own.
        after.extend(atoms(&end).into_iter().filter(|atom| is_tag(atom)).map(skip));
        if matches!(format.notation, Notation::Json) {
            after.push(opener("{", dialect));
            after.extend([",", ";", "]"].map(skip));
        }
    }
}

/// The cue for a beginning of a call.
fn opener(start: &str, dialect: &Dialect) -> Cue {
    let is_json = matches!(dialect.format.notation, Notation::Json);
    let before_envelope = start.strip_suffix('{').filter(|_| is_json);
    // Calls may stand in a list, whether the template's do or not.
    let listed = before_envelope
        .filter(|before| !before.trim().is_empty())
        .map(|before| format!("{}⟦[⟧{{", before.trim_end().trim_end_matches('[')));
    let action = Action::OpenCall {
        has_envelope: before_envelope.is_some(),
        is_marked: atoms(start).into_iter().any(opens_with_tag),
    };
    Cue { pattern: Pattern::new(listed.as_deref().unwrap_or(start), dialect), action }
}
