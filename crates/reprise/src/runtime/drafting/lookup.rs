//! Prompt lookup: drafts what followed the same tokens earlier in the context.

use arrayvec::ArrayVec;

use super::acceptance::{Draft, LONGEST_MATCH};
use super::{DraftRequest, Drafter, Drafts, MAX_DRAFTS};
use crate::Result;

/// How far back a match is looked for.
const SEARCHED: usize = 1 << 15;
/// Of matches this long, the latest wins.
const LONGEST_COMPARED: usize = 2 * LONGEST_MATCH;
/// Tokens that are checked at once for being the last one, which the compiler does with vector instructions.
const BLOCK: usize = 32;

pub struct PromptLookup;

/// An earlier occurrence of the end of the context.
#[derive(Clone, Copy)]
struct Occurrence {
    /// The position of the token that followed it.
    next: usize,
    len: usize,
}

impl Drafter for PromptLookup {
    fn draft(&mut self, request: DraftRequest<'_>) -> Result<Drafts> {
        Ok(look_up(request))
    }

    fn forecast(&mut self, request: DraftRequest<'_>) -> usize {
        look_up(request).len()
    }
}

fn look_up(DraftRequest { sequence, acceptance, most, .. }: DraftRequest<'_>) -> Drafts {
    let tokens = sequence.tokens();
    let mut drafts = ArrayVec::<Draft, MAX_DRAFTS>::new();
    if let Some(Occurrence { next, len }) = best_occurrence(tokens) {
        // A continuation that reaches the end is a loop, and goes round again.
        let continuation = tokens[next..].iter().cycle().zip(len..).take(MAX_DRAFTS);
        drafts.extend(
            continuation.map(|(&token, len)| Draft { token, match_len: len.min(LONGEST_MATCH) }),
        );
    }
    acceptance.expect(drafts.iter().copied());
    let count = acceptance.worthwhile(drafts.iter().map(|draft| draft.match_len)).min(most);
    drafts[..count].iter().map(|draft| draft.token).collect()
}

/// The longest earlier occurrence, and of equally long ones the latest.
fn best_occurrence(tokens: &[u32]) -> Option<Occurrence> {
    let (&last, earlier) = tokens.split_last()?;
    let first = earlier.len().saturating_sub(SEARCHED);
    let mut best: Option<Occurrence> = None;
    for (index, block) in earlier[first..].chunks(BLOCK).enumerate().rev() {
        if !block.contains(&last) {
            continue;
        }
        for (offset, _) in block.iter().enumerate().rev().filter(|(_, token)| **token == last) {
            let next = first + index * BLOCK + offset + 1;
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
            let len = pairs.take(LONGEST_COMPARED).take_while(|(a, b)| a == b).count();
            if len == LONGEST_COMPARED {
                return Some(Occurrence { next, len });
            }
            if best.is_none_or(|best| len > best.len) {
                best = Some(Occurrence { next, len });
            }
        }
    }
    best
}
