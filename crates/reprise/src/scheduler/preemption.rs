//! Reserves a step's pages. When eviction frees too few, idle sequences and the youngest jobs give theirs up.

use super::{Entry, Schedule};
use crate::cache::{Cache, Slot};

/// Entries that get no pages lose their rows. The pool holds one whole context, so some entry always runs.
pub fn reserve(Schedule { entries, copies, .. }: &mut Schedule, cache: &mut Cache) {
    for index in 0..entries.len() {
        let (slot, count) = (entries[index].slot, entries[index].rows.len());
        while count > 0 && !cache.reserve(slot, count, copies) {
            if let Some(victim) = victim(entries, index, cache) {
                cache.preempt(victim);
                let preempted = entries.iter_mut().filter(|entry| entry.slot == victim);
                preempted.for_each(|entry| entry.rows = 0..0);
            } else if entries[..index].iter().any(Entry::is_under_way) {
                // Older jobs hold the pages. Nothing younger may overtake this one.
                return entries[index..].iter_mut().for_each(|entry| entry.rows = 0..0);
            } else {
                // No older job runs in this step, so one of them gives way, or the step would do nothing.
                let older = cache.resident().find(|&other| other != slot);
                cache.preempt(older.expect("the pool holds one whole context"));
            }
        }
    }
}

/// The sequence that loses its pages to entry `index`: an idle one, or else the youngest job's.
fn victim(entries: &[Entry], index: usize, cache: &Cache) -> Option<Slot> {
    let place =
        |slot: Slot| entries.iter().position(|entry| entry.slot == slot).unwrap_or(usize::MAX);
    cache.resident().filter(|&slot| place(slot) > index).max_by_key(|&slot| place(slot))
}
