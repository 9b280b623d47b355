//! Prefill: which prompts run in a step, and where their chunks end.

use std::ops::Range;

use super::Entry;
use crate::cache::snapshot::{INTERVAL, LEAST_GAIN, Reason, keeps_periodic};
use crate::cache::{Cache, Need};

/// Shares out `budget` rows in order of arrival. Prompts that can end within half of it go first, so that a
/// long prompt blocks nobody.
pub fn grant(entries: &mut [Entry], cache: &mut Cache, budget: usize) {
    let mut left = budget / 2;
    for is_short_pass in [true, false] {
        for index in 0..entries.len() {
            let entry = &entries[index];
            let pending = entry.pending(cache);
            let is_candidate = !entry.is_decode && pending > 0 && entry.rows.is_empty();
            let fits = left > 0 && (!is_short_pass || pending <= left);
            if is_candidate && fits && !waits_for_twin(entries, index, cache) {
                entries[index].grant(left, cache);
                if cache.geometry().needs_snapshots() {
                    stop_for_snapshot(entries, index, cache);
                }
                keep_span_whole(&mut entries[index], cache);
                left = left.saturating_sub(entries[index].rows.len());
            }
        }
        left += budget.div_ceil(2);
    }
}

/// Rows that see each other must be in one step. They wait for the next, or if they come first, go beyond the budget.
fn keep_span_whole(entry: &mut Entry, cache: &Cache) {
    let rows = &mut entry.rows;
    if cache.geometry().longest_span > 0
        && let Some(last) = cache[entry.slot].spans_in(rows.clone()).last()
        && rows.start < rows.end
        && rows.end < last.positions.end
    {
        let Range { start, end } = last.positions;
        rows.end = if start > rows.start { start } else { end };
    }
}

/// Takes the rows from prompts that could not be finished beside older work, since they would be preempted.
pub fn hold_back(entries: &mut [Entry], cache: &Cache, chunk: usize) {
    let mut wanted = 0;
    for (place, entry) in entries.iter_mut().filter(|entry| entry.is_under_way()).enumerate() {
        if !entry.is_decode {
            wanted += cache.outstanding(entry.slot, chunk);
            if place > 0 && wanted > cache.obtainable() {
                entry.rows = 0..0;
            }
        }
    }
}

/// Whether an older prompt has yet to compute this one's next tokens, which this one can then reuse.
fn waits_for_twin(entries: &[Entry], index: usize, cache: &Cache) -> bool {
    let entry = &entries[index];
    let least_gain = if cache.geometry().needs_snapshots() { LEAST_GAIN } else { 1 };
    let worthwhile = cache[entry.slot].processed() + least_gain;
    let mut prompts = entries[..index].iter().filter(|older| !older.is_decode);
    prompts.any(|older| {
        let wanted = worthwhile.max(cache[older.slot].processed() + 1);
        older.pending(cache) > 0 && reusable_prefix(older, entry, wanted, cache) >= wanted
    })
}

/// Ends a prompt's rows at the first length within them that is worth a snapshot.
fn stop_for_snapshot(entries: &mut [Entry], index: usize, cache: &mut Cache) {
    let entry = &entries[index];
    let len = cache[entry.slot].tokens().len();
    let first = (entry.rows.start + 1).max(cache[entry.slot].last_snapshot() + LEAST_GAIN);
    // The end of the prompt gets a snapshot anyway.
    let last = entry.rows.end.min(len.saturating_sub(2));
    if first > last {
        return;
    }
    let message_ends = cache.message_ends(entry.slot);
    let younger = entries[index + 1..].iter().filter(|younger| !younger.is_decode);
    let divergences = younger.map(|younger| reusable_prefix(entry, younger, last + 1, cache));
    // Another question about the same pictures goes on from their end.
    let pictures_end = cache[entry.slot].spans().last().map(|span| span.positions.end);
    let boundaries =
        message_ends.into_iter().chain(pictures_end).chain(divergences).chain([entry.divergence]);
    let intervals = (first.next_multiple_of(INTERVAL)..=last).step_by(INTERVAL);
    let periodic = intervals.filter(|&at| keeps_periodic(at, len)).map(|at| (at, Reason::Periodic));
    let stops = boundaries.map(|at| (at, Reason::Boundary)).chain(periodic);
    if let Some((at, reason)) = stops.filter(|(at, _)| (first..=last).contains(at)).min() {
        entries[index].rows.end = at;
        entries[index].stop = Some(reason);
    }
}

/// The tokens of an older prompt's work that a younger one can take, or `limit` if they are more.
fn reusable_prefix(older: &Entry, younger: &Entry, limit: usize, cache: &Cache) -> usize {
    let common = cache.shared_prefix(older.slot, younger.slot, limit + 1);
    let [older_len, younger_len] = [older, younger].map(|entry| cache[entry.slot].tokens().len());
    // The last common row runs again if its output is needed and the older prompt does not keep it.
    let is_rerun = match younger.need {
        Need::Pages => false,
        Need::LastHidden => common == younger_len && common < older_len,
        Need::Scores => common < younger_len,
        Need::HiddenFrom(position) => return common.min(position).min(limit),
    };
    common.saturating_sub(usize::from(is_rerun)).min(limit)
}
