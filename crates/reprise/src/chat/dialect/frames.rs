//! Finds what encloses reasoning, and what encloses text.

use serde_json::json;

use super::habits;
use super::markup::{common_prefix, first_atom, is_tag, last_atom, opens_with_tag};
use super::sample::{REASONING, Sampler, TEXT, TOOL, Turns};

/// The markup before and after something.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub open: String,
    pub close: String,
}

impl From<(&str, &str)> for Frame {
    fn from((open, close): (&str, &str)) -> Self {
        Self { open: open.into(), close: close.into() }
    }
}

/// What encloses reasoning, if the model reasons.
pub fn thought(sampler: &Sampler) -> Option<Frame> {
    let call = sampler.answer(REASONING, "", &[json!({})]).unwrap_or_default();
    if call.contains(&format!("to=functions.{TOOL}")) && call.contains(habits::CHANNEL) {
        return Some(habits::ANALYSIS.into());
    }
    let mut known = habits::THOUGHTS.into_iter();
    if let Some(shown) = before_text(sampler) {
        return Some(known.find(|known| known.1 == shown.close).map_or(shown, Frame::from));
    }
    // Many templates never write reasoning, and only cut it out of earlier turns.
    let is_named = |markup| sampler.source().contains(first_atom(markup));
    let named = known.find(|&(open, close)| is_named(open) || is_named(close));
    named.map(Frame::from).or_else(|| {
        let (before, after) = call.split_once(REASONING)?;
        let (open, close) = (last_atom(before), first_atom(after));
        (is_tag(open) && is_tag(close) && sampler.find_end(close).is_none())
            .then(|| (open, close).into())
    })
}

/// The frame of the reasoning in an answer that has text too.
fn before_text(sampler: &Sampler) -> Option<Frame> {
    let (reasoned, plain) = (sampler.answer(REASONING, TEXT, &[])?, sampler.answer("", TEXT, &[])?);
    let (before, rest) = reasoned.split_once(REASONING)?;
    let (between, plain) = (rest.split_once(TEXT)?.0.trim(), plain.split_once(TEXT)?.0);
    let (thinking, direct) = (sampler.prompt(true)?, sampler.prompt(false)?);
    let header = [plain, &thinking, &direct].into_iter().fold(before, common_prefix);

    let text_header = plain[header.len()..].trim_end();
    let close = between.strip_suffix(text_header).filter(|close| !close.is_empty());
    let close = close.unwrap_or(between).trim_end();
    // The prompt may open the reasoning in words of its own, or every turn may begin with the marker.
    let prompted = Some(&thinking[header.len()..]).filter(|rest| !rest.contains(close));
    let shared = Some(last_atom(header)).filter(|atom| is_tag(atom));
    let opens = [&before[header.len()..], prompted.unwrap_or_default(), shared.unwrap_or_default()];
    let open = opens.into_iter().find(|open| !open.trim().is_empty())?;
    let can_close = !close.is_empty() && sampler.find_end(close).is_none();
    can_close.then(|| (open.trim_start_matches('\n').trim_end(), close).into())
}

/// What encloses an answer's text.
pub fn text(turns: &Turns) -> Option<Frame> {
    let answer = turns.text()?;
    let (open, after) = answer.split_once(TEXT)?;
    // A role's name is no channel. It shows that the template has no generation prompt.
    let is_header = open.contains(char::is_alphabetic)
        && !open.to_lowercase().contains("assistant")
        && turns.sampler.find_end(open).is_none();
    let close = &after[..turns.sampler.find_end(after).unwrap_or(0)];
    Some((if is_header { open } else { "" }, if opens_with_tag(close) { close } else { "" }).into())
}
