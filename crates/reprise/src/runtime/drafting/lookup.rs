//! Prompt lookup: drafts what followed the same tokens earlier in the context, or in any cached text of the partition.

use arrayvec::ArrayVec;
use reprise_backend::Executor;

use super::acceptance::{Draft, LONGEST_MATCH};
use super::{DraftRequest, Drafter, Drafts, MAX_DRAFTS};
use crate::Result;
use crate::cache::Continuation;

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
    fn draft(&mut self, request: DraftRequest<'_>, _: &mut dyn Executor) -> Result<Drafts> {
        Ok(look_up(request))
    }

    fn forecast(&mut self, request: DraftRequest<'_>) -> usize {
        look_up(request).len()
    }

    fn reads_cached_text(&self) -> bool {
        true
    }
}

pub fn look_up(DraftRequest { slot, cache, acceptance, most, .. }: DraftRequest<'_>) -> Drafts {
    let tokens = cache[slot].tokens();
    let own = best_occurrence(tokens);
    let is_longer = |cached: &Continuation| own.is_none_or(|own| cached.match_len > own.len);
    let drafts = match (cache.continuation(slot).filter(is_longer), own) {
        (Some(cached), _) => drafts_from(cached.tokens.iter(), cached.match_len),
        // A continuation that reaches the end is a loop, and goes round again.
        (None, Some(own)) => drafts_from(tokens[own.next..].iter().cycle(), own.len),
        (None, None) => ArrayVec::new(),
    };
    acceptance.expect(drafts.iter().copied());
    let count = acceptance.worthwhile(drafts.iter().map(|draft| draft.match_len)).min(most);
    drafts[..count].iter().map(|draft| draft.token).collect()
}

fn drafts_from<'a>(
    tokens: impl Iterator<Item = &'a u32>,
    match_len: usize,
) -> ArrayVec<Draft, MAX_DRAFTS> {
    let draft = |(&token, len): (&u32, usize)| Draft { token, match_len: len.min(LONGEST_MATCH) };
    tokens.zip(match_len..).take(MAX_DRAFTS).map(draft).collect()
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
