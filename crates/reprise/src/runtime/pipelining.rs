//! Pipelined decoding. The device draws each stream's token and feeds it to the next step, which is launched
//! before that token is read. Such a step is planned, executed and committed like any other, only later.
//!
//! Between two calls, one step is in flight: the one for the last recorded tokens. Those are the tokens that
//! any stream has yet to process, so the cache means what it always does.
//!
//! A stream that needs the host has no token yet when the next step is launched. So it takes every other step, and the rest go on.

use reprise_backend::PIPELINED_ROWS;

use super::runner::Launched;
use super::{Job, Runtime};
use crate::cache::{Need, Slot};
use crate::scheduler::{Entry, Schedule};

/// So many likely drafts make a step that is waited for the faster one.
const WORTH_WAITING: usize = 2;

impl Runtime {
    /// Whether all these jobs are streams, the device can draw for one at least, and none would gain more from drafts.
    pub(super) fn can_pipeline(&mut self, jobs: &mut [Job]) -> bool {
        let running = || jobs.iter().filter(|job| !job.is_done());
        let streams = running().flat_map(Job::sequences).count();
        let last_position = |job: &Job| self.cache[job.slot].confirmed_len().saturating_sub(1);
        if !self.runner.can_pipeline()
            || streams > self.limits.batch.min(PIPELINED_ROWS)
            || !running().all(Job::is_stream)
            || running().all(|job| job.draw(last_position(job)).is_none())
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

    /// Launches the step after `current`, which is still in flight, if the jobs can go on without its results.
    pub(super) fn launch_ahead(
        &mut self,
        current: &mut Launched,
        jobs: &mut [Job],
    ) -> Option<Launched> {
        // A token whose job is not among these is drawn again later, from the hidden vector that is kept.
        for entry in &mut current.schedule.entries {
            entry.job = jobs
                .iter()
                .position(|job| !job.is_done() && job.sequences().any(|it| it.0 == entry.slot));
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
            let can_go_on = match row {
                Some(_) => sequence.in_flight() > 0,
                None => self.join(next, current, index, job),
            };
            if !can_go_on {
                return false;
            }
            let is_drawn = row.is_some() && job.draw(self.cache[job.slot].processed()).is_some();
            if is_drawn && job.stream().is_some_and(|stream| stream.remaining > 1) {
                next.entries
                    .push(Entry { drawn_in: row, ..self.next_row(job.slot, index, job.need()) });
            }
        }
        next.is_pipelined = true;
        let Schedule { entries, copies, .. } = next;
        let rows = |entry: &Entry| 1 + usize::from(entry.drawn_in.is_some());
        !entries.is_empty()
            && entries.iter().all(|entry| self.cache.reserve(entry.slot, rows(entry), copies))
    }

    /// Adds a job that has no row in the `current` step, if all that it has to process is its last token.
    fn join(&mut self, next: &mut Schedule, current: &Schedule, index: usize, job: &Job) -> bool {
        job.sequences().all(|(slot, need)| {
            if current.entries.iter().any(|entry| entry.slot == slot) {
                return false;
            }
            self.cache.reuse(slot, need);
            next.entries.push(self.next_row(slot, index, need));
            job.is_decode(need.pending(&self.cache[slot]))
        })
    }

    /// The row after those that a sequence has processed, or has in flight.
    fn next_row(&self, slot: Slot, job: usize, need: Need) -> Entry {
        let sequence = &self.cache[slot];
        let position = sequence.processed() + sequence.in_flight();
        Entry {
            is_decode: true,
            rows: position..position + 1,
            first_output: position,
            ..Entry::new(slot, job, need, sequence)
        }
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use super::*;
    use crate::cache::Partition;
    use crate::generation::Stream;
    use crate::support::*;
    use crate::{ContextOptions, GenerateOptions, Guidance};

    #[test]
    fn streams_that_need_the_host_take_every_other_step_of_a_pipeline_that_goes_on() {
        let plain = exactly(21, seeded(1));
        let penalised =
            with(exactly(40, with(seeded(2), |it| it.repetition_penalty = 1.5)), |it| {
                it.logprobs = Some(2)
            });
        let guided =
            with(exactly(40, seeded(3)), |it| it.guidance = Some(Guidance::new(tokens(9, 4), 1.5)));
        for model in ["llama", "qwen3_5"].map(on_gpu) {
            let (mut runtime, all) =
                (Runtime::new(&model, &pool(&model, 2048)).unwrap(), [&penalised, &plain, &guided]);
            let start = |(options, seed): (&GenerateOptions, u64)| {
                let stream = Stream::choices(&model, options, 9, 100, 1, 0).unwrap().remove(0);
                Job::generate(
                    runtime.cache.open(Partition::base(0), &tokens(seed, 9)),
                    stream,
                    &mut runtime.cache,
                )
            };
            let mut jobs = Vec::from_iter(all.into_iter().zip(0..).map(start));
            runtime.audited_steps = Some(100);
            runtime.step(&mut jobs).unwrap();
            for _ in 0..19 {
                runtime.step(&mut jobs).unwrap();
                assert!(runtime.in_flight.is_some());
            }
            let generated = |job: &Job| runtime.cache[job.slot].tokens().len() - 9;
            assert_eq!(Vec::from_iter(jobs.iter().map(generated)), [11, 20, 11]);

            runtime.complete(&mut jobs).unwrap();
            for ((job, options), seed) in jobs.iter_mut().zip(all).zip(0..) {
                let alone = generate(&mut fresh(&model, &tokens(seed, 9)), options);
                assert_eq!(Vec::from_iter(std::iter::from_fn(|| job.take_token())), alone);
            }
        }
    }

    #[test]
    fn a_head_that_misses_lets_the_pipeline_run_between_its_probes() {
        let (model, options) =
            (on_gpu("heads/glm4_moe"), exactly(100, with(seeded(1), |it| it.top_k = 5)));
        let mut runtime = Runtime::new(&model, &ContextOptions::default()).unwrap();
        let stream = Stream::choices(&model, &options, 9, 200, 1, 0).unwrap().remove(0);
        let slot = runtime.cache.open(Partition::base(0), &tokens(0, 9));
        let (mut jobs, mut pipelined) =
            ([Job::generate(slot, stream, &mut runtime.cache)], Vec::new());
        while !jobs[0].is_done() {
            runtime.step(&mut jobs).unwrap();
            pipelined.push(runtime.in_flight.is_some());
        }
        let pauses = pipelined[..pipelined.len() - 2]
            .windows(2)
            .filter(|pair| pair == &[true, false])
            .count();
        assert!(pauses > 0 && pipelined.iter().filter(|&&it| it).count() > 60, "{pipelined:?}");
        let plain =
            generate(&mut context_with(&model, &pool(&model, 256), &tokens(0, 9)), &options);
        assert_eq!(runtime.cache[slot].tokens()[9..], ids(&plain));
    }
}
