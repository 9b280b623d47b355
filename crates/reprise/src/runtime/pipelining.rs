//! Pipelined decoding. The device draws each stream's token and feeds it to the next step, which is launched
//! before that token is read. Such a step is planned, executed and committed like any other, only later.
//!
//! Between two calls, one step is in flight: the one for the last recorded tokens. Those are the tokens that
//! any stream has yet to process, so the cache means what it always does.

use reprise_backend::PIPELINED_ROWS;

use super::runner::Launched;
use super::{Job, Runtime};
use crate::scheduler::{Entry, Schedule};

/// So many likely drafts make a step that is waited for the faster one.
const WORTH_WAITING: usize = 2;

impl Runtime {
    /// Whether the device can draw all these jobs' tokens by itself, and none would gain more from drafts.
    pub(super) fn can_pipeline(&mut self, jobs: &mut [Job]) -> bool {
        let running = || jobs.iter().filter(|job| !job.is_done());
        let streams = running().count();
        let last_position = |job: &Job| self.cache[job.slot].confirmed_len().saturating_sub(1);
        if !self.runner.can_pipeline()
            || !(1..=self.limits.batch.min(PIPELINED_ROWS)).contains(&streams)
            || running().any(|job| job.draw(last_position(job)).is_none())
        {
            return false;
        }
        let room = self.draft_room(streams);
        let Some(drafter) = &mut self.drafter else { return true };
        let running = jobs.iter_mut().filter(|job| !job.is_done());
        let mut requests = running.filter_map(|job| job.draft_request(&self.cache, room));
        requests.all(|request| {
            request.most < WORTH_WAITING || drafter.forecast(request) < WORTH_WAITING
        })
    }

    /// Launches the step after `current`, which is still in flight, if all the jobs can go on without the host.
    pub(super) fn launch_ahead(
        &mut self,
        current: &mut Launched,
        jobs: &mut [Job],
    ) -> Option<Launched> {
        // A token whose job is not among these is drawn again later, from the hidden vector that is kept.
        for entry in &mut current.schedule.entries {
            entry.job = jobs.iter().position(|job| job.slot == entry.slot && !job.is_done());
        }
        self.confirm(&mut current.schedule, jobs);

        let mut schedule = self.empty_schedule();
        if self.schedule_ahead(&mut schedule, &current.schedule, jobs) {
            return Some(self.launch(schedule, jobs));
        }
        self.runner.copy_pages(&schedule.copies);
        self.spare_schedules.push(schedule);
        None
    }

    /// Has the recurrent states take in the tokens of a step in flight, which can no longer be rolled back.
    fn confirm(&mut self, Schedule { entries, copies, .. }: &mut Schedule, jobs: &[Job]) {
        if self.cache.geometry().state_pages == 0 {
            return;
        }
        // A snapshot may have come to share a state since the launch.
        copies.clear();
        for &Entry { slot, .. } in &*entries {
            if self.cache[slot].in_flight() > 0 && !self.cache.reserve(slot, 1, copies) {
                self.cache.roll_back(slot);
            }
        }
        self.runner.copy_pages(copies);
        self.runner.replay(entries, true, &self.cache, jobs);
    }

    /// Says whether there is a step to launch. It preempts nobody: if pages are short, the scheduler takes over.
    fn schedule_ahead(
        &mut self,
        next: &mut Schedule,
        current: &Schedule,
        jobs: &mut [Job],
    ) -> bool {
        if !self.can_pipeline(jobs) {
            return false;
        }
        for (index, job) in jobs.iter().enumerate().filter(|(_, job)| !job.is_done()) {
            let sequence = &self.cache[job.slot];
            let row = current.entries.iter().position(|entry| entry.slot == job.slot);
            if row.is_none() || sequence.in_flight() == 0 {
                return false;
            }
            if job.stream().is_some_and(|stream| stream.remaining > 1) {
                let position = sequence.processed() + 1;
                next.entries.push(Entry {
                    is_decode: true,
                    rows: position..position + 1,
                    first_output: position,
                    drawn_in: row,
                    ..Entry::new(job.slot, index, job.need(), sequence)
                });
            }
        }
        next.is_pipelined = true;
        let Schedule { entries, copies, .. } = next;
        !entries.is_empty() && entries.iter().all(|entry| self.cache.reserve(entry.slot, 2, copies))
    }
}
