//! Finds where the turns and the tools lie in a prompt that has passed the check. It only serves to explain a miss, so a text
//! that stands there twice may be given the wrong place.

use std::ops::Range;

use serde_json::Value;

use super::check::{Check, longest_strings};
use super::generic::HEADING;
use super::turn::{Kind, Turn};

/// A text that is shorter may also be a part of the template's own, or of a tool's.
const SHORT: usize = 64;
/// Better places for such texts are looked for until the prompt has been searched so many times.
const SEARCHES: usize = 8;

/// The range of each turn, or of none.
pub fn turns(check: &Check<'_>, turns: &[Turn]) -> Vec<Range<usize>> {
    // A better place for one turn may leave none for the next.
    let careful = with_effort(check, turns, SEARCHES * check.prompt.len());
    careful.or_else(|| with_effort(check, turns, 0)).unwrap_or_default()
}

fn with_effort(
    check: &Check<'_>,
    turns: &[Turn],
    mut spare_bytes: usize,
) -> Option<Vec<Range<usize>>> {
    let (mut start, mut system, mut ranges) = (0, 0..0, Vec::new());
    for (index, turn) in turns.iter().enumerate() {
        let text = check.markers.without_reasoning(turn);
        let is_likely = |range: &Range<usize>| {
            (range.end <= system.start || system.end <= range.start)
                && (range.is_empty() || text.len() >= SHORT || stands_alone(check.prompt, range))
        };
        let first = check.span(text, start)?;
        let mut place = Some(first.clone());
        while let Some(unlikely) =
            place.take_if(|place| !is_likely(place)).filter(|_| spare_bytes > 0)
        {
            place = check.span(text, unlikely.end);
            let searched = place.as_ref().map_or(check.prompt.len(), |it| it.end) - unlikely.end;
            spare_bytes = spare_bytes.saturating_sub(searched.max(1));
        }
        let text = place.unwrap_or(first);
        let range = text.start..text.end.max(check.find_calls(turn, start)?);
        // The first system text may stand anywhere.
        match index == 0 && turn.kind() == Kind::System {
            true => system = range.clone(),
            false => start = range.end,
        }
        ranges.push(range);
    }
    Some(ranges)
}

/// Whether it has markup or a line's end on both sides, as a message has.
fn stands_alone(prompt: &str, range: &Range<usize>) -> bool {
    let before = prompt[..range.start].trim_end_matches(' ').chars().next_back();
    let after = prompt[range.end..].trim_start_matches(' ').chars().next();
    before.is_none_or(|it| "\n>]:".contains(it)) && after.is_none_or(|it| "\n<[".contains(it))
}

/// The range of each tool, or of none. They stand between the `turns`, or in one of them if the system text lists them.
pub fn tools(
    check: &Check<'_>,
    tools: &[Value],
    turns: &[Range<usize>],
    is_listed: bool,
) -> Vec<Range<usize>> {
    if tools.is_empty() {
        return Vec::new();
    }
    let found = if is_listed {
        let heading = check.prompt.find(HEADING);
        let turn = heading.and_then(|at| Some(at..turns.iter().find(|it| it.contains(&at))?.end));
        turn.and_then(|region| within(check, tools, region))
    } else {
        let mut edges = Vec::from_iter(turns.iter().flat_map(|it| [it.start, it.end]));
        edges.extend([0, check.prompt.len()]);
        edges.sort_unstable();
        edges.chunks(2).find_map(|gap| within(check, tools, gap[0]..gap[1]))
    };
    found.unwrap_or_default()
}

/// Their ranges, if all of them lie in `region`. Each reaches to the next.
fn within(check: &Check<'_>, tools: &[Value], region: Range<usize>) -> Option<Vec<Range<usize>>> {
    let check = Check { prompt: &check.prompt[..region.end], ..*check };
    let (mut starts, mut at, mut may_be_json) = (Vec::new(), region.start, true);
    for function in tools.iter().map(|tool| &tool["function"]) {
        // In JSON a name has quotes, which tell it from a mention in another tool's description.
        let name = function["name"].as_str()?;
        let quoted = may_be_json.then(|| check.prompt[at..].find(&format!("\"{name}\""))).flatten();
        may_be_json = quoted.is_some();
        let name = check.span(name, at + quoted.unwrap_or(0))?;
        // Some templates write the description first.
        let description = function["description"].as_str().and_then(|text| check.span(text, at));
        let description = description.filter(|it| !it.is_empty()).unwrap_or(name.clone());
        starts.push(name.start.min(description.start));
        at = name.end.max(description.end);
    }
    let last = longest_strings(tools.last()?).into_iter().filter_map(|text| check.find(text, at));
    let ends = starts[1..].iter().copied().chain([last.max().unwrap_or(at)]);
    Some(starts.iter().zip(ends).map(|(&start, end)| start..end).collect())
}
