//! The step that contexts and engines share: schedule, fill inputs, forward, sample, commit.

mod flight;
mod job;
mod outputs;
mod runner;
mod speculation;

pub use self::job::Job;
use self::outputs::{Outputs, Purpose};
pub use self::runner::Runner;
use self::speculation::MAX_GUESSES;
use crate::cache::snapshot::Reason;
use crate::cache::{Need, Sequence};
use crate::options::Limits;
use crate::sampling::Scratch;
use crate::scheduler::{self, Claim};
use crate::{ContextOptions, Error, Model, Result, Speculation};

pub struct Runtime {
    pub runner: Runner,
    guessing: Guessing,
    /// For the draft model's sampling.
    scratch: Scratch,
    claims: Vec<Claim>,
    outputs: Outputs,
    /// If set, every step checks the pages, and only so many more steps may run.
    #[cfg(test)]
    pub audited_steps: Option<usize>,
}

enum Guessing {
    Off,
    Context,
    Draft(Box<Runner>),
}

impl Runtime {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let limits = Limits::new(model, options)?;
        let guessing = match &options.speculation {
            Speculation::Off => Guessing::Off,
            Speculation::Context => Guessing::Context,
            Speculation::Draft(draft) if draft.vocabulary_digest() != model.vocabulary_digest() => {
                return Err(Error::DraftVocabulary);
            }
            Speculation::Draft(draft) => {
                Guessing::Draft(Box::new(Runner::new(draft, limits.for_draft(model, draft))?))
            }
        };
        Ok(Self {
            runner: Runner::new(model, limits)?,
            guessing,
            scratch: Scratch::default(),
            claims: Vec::new(),
            outputs: Outputs::new(model, limits.batch),
            #[cfg(test)]
            audited_steps: None,
        })
    }

    /// Moves the jobs, which are listed oldest first, one step on.
    pub fn step<J: AsMut<Job> + Send>(&mut self, jobs: &mut [J]) -> Result<()> {
        let result = self.fly(jobs).unwrap_or_else(|| self.step_and_wait(jobs));
        #[cfg(test)]
        if let Some(steps) = &mut self.audited_steps {
            *steps = steps.checked_sub(1).expect("the jobs make no progress");
            self.runner.cache.assert_conserved();
        }
        result
    }

    fn step_and_wait<J: AsMut<Job> + Send>(&mut self, jobs: &mut [J]) -> Result<()> {
        let result = self
            .claim(jobs)
            .and_then(|()| self.forward(jobs))
            .and_then(|()| self.outputs.consume(&mut self.runner, jobs))
            .and_then(|()| {
                self.runner
                    .replay(&self.claims, |claim, cache| jobs[claim.job].as_mut().settled(cache))
            });
        let cache = &mut self.runner.cache;
        jobs.iter_mut().for_each(|job| job.as_mut().commit(cache));
        for claim in &self.claims {
            let job = jobs[claim.job].as_mut();
            let reason = claim.reason(cache).filter(|_| cache.geometry().needs_snapshots());
            if !claim.chunk.is_empty() && (!claim.is_decoding || reason.is_some()) {
                cache.publish_for(claim.slot, reason);
            }
            let sequence = &cache[claim.slot];
            job.need.take_if(|need| {
                need.pending(sequence) == 0 && need.first_output(sequence).is_none()
            });
        }
        result
    }

    /// Runs the jobs to their ends.
    pub fn complete(&mut self, jobs: &mut [Job]) -> Result<()> {
        while !jobs.iter().all(Job::is_done) {
            self.step(jobs)?;
        }
        Ok(())
    }

    /// Rolls back the step that overshot a job's end, and releases the sequences that it has beside its own.
    pub fn retire(&mut self, job: &mut Job) {
        if self.runner.cache[job.slot].launched > 0 {
            self.runner.cache.roll_back(job.slot);
        }
        let Some(generating) = &mut job.generating else { return };
        if let Some((negative, _)) = generating.negative.take() {
            self.runner.cache.close(negative);
        }
        if let (Guessing::Draft(draft), Some(slot)) =
            (&mut self.guessing, generating.guesser.draft_slot.take())
        {
            draft.cache.close(slot);
        }
    }

    /// Lists the sequences that need work, reuses what is cached, and adds guesses.
    fn claim<J: AsMut<Job>>(&mut self, jobs: &mut [J]) -> Result<()> {
        self.claims.clear();
        let cache = &mut self.runner.cache;
        for (index, job) in
            jobs.iter_mut().map(J::as_mut).enumerate().filter(|job| !job.1.is_done())
        {
            let need = job.need.unwrap_or(Need::Logits);
            let negative = job.running().and_then(|generating| Some(generating.negative?.0));
            let pages = |slot| cache.geometry().pages_for(cache[slot].tokens.len(), 1);
            if negative.is_some_and(|slot| pages(job.slot) + pages(slot) > cache.pages().1) {
                static CRAMPED: std::sync::Once = std::sync::Once::new();
                CRAMPED.call_once(|| tracing::warn!(
                    "the cache cannot hold a prompt beside its negative prompt, so guidance is very slow; raise the cache size"
                ));
            }
            for slot in [job.slot].into_iter().chain(negative) {
                let parting = cache.reuse(slot, need);
                let is_continued = job.generating.as_ref().is_none_or(|g| g.has_begun);
                let is_decoding =
                    is_continued && need == Need::Logits && need.pending(&cache[slot]) == 1;
                let stop = (!is_decoding && parting > cache[slot].processed)
                    .then_some((parting, Reason::Landmark));
                self.claims.push(Claim { is_decoding, stop, ..Claim::new(slot, need, index) });
            }
        }
        if cache.geometry().needs_snapshots() {
            scheduler::place_stops(&mut self.claims, cache, self.runner.model.frame());
        }

        // Guesses are nearly free only while memory, not arithmetic, bounds the step.
        let pending: usize =
            self.claims.iter().map(|claim| claim.need.pending(&cache[claim.slot])).sum();
        let most =
            ((MAX_GUESSES + 1).min(self.runner.limits.batch) / pending.max(1)).saturating_sub(1);
        for claim in self.claims.iter_mut().filter(|claim| claim.is_decoding && most > 0) {
            let Some(generating) = &mut jobs[claim.job].as_mut().generating else { continue };
            let (guesser, stream) = (&mut generating.guesser, &generating.stream);
            let scope = cache[claim.slot].scope;
            let (tokens, most) = (&mut cache[claim.slot].tokens, most.min(stream.remaining - 1));
            let guesses = match &mut self.guessing {
                _ if generating.negative.is_some() => continue,
                Guessing::Off => continue,
                Guessing::Context => guesser.guess_from_context(tokens, most),
                Guessing::Draft(draft) => {
                    let sampler = (&stream.sampler, self.runner.model.info().vocab_size);
                    guesser.guess_from_draft(
                        draft,
                        (scope, tokens),
                        most,
                        sampler,
                        &mut self.scratch,
                    )?
                }
            };
            (generating.guesses, claim.guesses) = (guesses.len(), guesses.len());
            tokens.extend(guesses);
        }
        Ok(())
    }

    /// Runs the batch, and gathers the rows that need logits.
    fn forward<J: AsMut<Job>>(&mut self, jobs: &mut [J]) -> Result<()> {
        let Self { runner, claims, outputs, .. } = self;
        outputs.clear();
        // A sequence's last row is kept with it. The rows before it are wanted for scores and for guesses.
        let first_output = |claim: &Claim, sequence: &Sequence| match claim.need {
            _ if claim.is_decoding => 0,
            need => need.first_output(sequence).unwrap_or(sequence.tokens.len() - 1),
        };
        runner.advance(claims, first_output, |claim, position, vector| {
            outputs.want(
                claim.job,
                position,
                if claim.is_decoding { Purpose::Sample } else { Purpose::Score },
                vector,
            );
        })?;

        for (index, job) in jobs.iter_mut().map(J::as_mut).enumerate() {
            let (Some(generating), sequence) = (job.running(), &runner.cache[job.slot]) else {
                continue;
            };
            let Some(last) = sequence.last_hidden() else { continue };
            if let Some((negative, _)) = generating.negative {
                let Some(negative) = runner.cache[negative].last_hidden() else { continue };
                outputs.want(index, 0, Purpose::Guide, negative);
            }
            outputs.want(index, sequence.tokens.len() - 1, Purpose::Sample, last);
        }
        Ok(())
    }
}
