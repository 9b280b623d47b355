//! The first stage of a step: lists the sequences that need work, reuses what is cached, encodes pictures, adds
//! drafts, and lets the scheduler share out the rows.

use std::sync::Once;

use super::drafting::MAX_DRAFTS;
use super::{Job, Runtime};
use crate::Result;
use crate::cache::{Cache, Need, Slot};
use crate::scheduler::{self, Entry, Schedule};

impl Runtime {
    pub(super) fn schedule(&mut self, jobs: &mut [Job]) -> Result<Schedule> {
        let mut schedule = self.empty_schedule();
        let cache = &mut self.cache;
        let observed = self.drafter.as_ref().map_or(0, |drafter| drafter.observed_rows());
        for (index, job) in jobs.iter().enumerate().filter(|(_, job)| !job.is_done()) {
            if let Some((negative, _)) = job.sequences().nth(1) {
                warn_if_cramped([job.slot, negative], cache);
            }
            for (slot, need) in job.sequences() {
                let (cached, processed) = (cache.reuse(slot, need), cache[slot].processed());
                let divergences = job.shared_prefixes.iter().copied().chain([cached]);
                let divergence = divergences.filter(|&len| len > processed).min().unwrap_or(0);
                let is_decode = job.is_decode(need.pending(&cache[slot]));
                let mut entry = Entry::new(slot, index, need, &cache[slot]);
                if matches!(need, Need::Pages | Need::LastHidden) {
                    entry.first_output =
                        entry.first_output.min(cache[slot].tokens().len().saturating_sub(observed));
                }
                schedule.entries.push(Entry { is_decode, divergence, ..entry });
            }
        }
        self.pictures.encode(&self.runner.model, &mut schedule.entries, cache, jobs);

        let can_pipeline =
            schedule.entries.iter().all(|entry| entry.is_decode) && self.can_pipeline(jobs);
        if !can_pipeline {
            self.propose_drafts(&schedule.entries, jobs).inspect_err(|_| {
                schedule.entries.iter().for_each(|entry| self.cache.accept(entry.slot, 0));
            })?;
        }
        scheduler::schedule(&mut schedule, &mut self.cache, self.limits.batch);
        schedule.is_pipelined =
            can_pipeline && schedule.entries.iter().all(|entry| !entry.rows.is_empty());
        Ok(schedule)
    }

    /// The most drafts for each stream, in a step that has so many `rows` without them. Drafts are nearly free
    /// only while memory bounds the step, rather than arithmetic.
    pub(super) fn draft_room(&self, rows: usize) -> usize {
        ((MAX_DRAFTS + 1).min(self.limits.batch) / rows.max(1)).saturating_sub(1)
    }

    fn propose_drafts(&mut self, entries: &[Entry], jobs: &mut [Job]) -> Result<()> {
        let rows = entries.iter().map(|entry| entry.need.pending(&self.cache[entry.slot])).sum();
        let room = self.draft_room(rows);
        let Some(drafter) = self.drafter.as_mut().filter(|_| room > 0) else { return Ok(()) };
        for job in entries.iter().filter(|entry| entry.is_decode).filter_map(|entry| entry.job) {
            let slot = jobs[job].slot;
            if let Some(request) = jobs[job].draft_request(&self.cache, room) {
                let drafts = drafter.draft(request, &mut *self.runner.ops)?;
                self.cache.propose(slot, &drafts);
            }
        }
        Ok(())
    }
}

fn warn_if_cramped(slots: [Slot; 2], cache: &Cache) {
    static WARNING: Once = Once::new();
    let pages = slots.map(|slot| cache.geometry().pages_for(cache[slot].tokens().len(), 1));
    if pages.iter().sum::<usize>() > cache.capacity() {
        WARNING.call_once(|| {
            tracing::warn!(
                "the cache cannot hold a prompt beside its negative prompt, so guidance is very \
                 slow; raise the cache size"
            );
        });
    }
}
