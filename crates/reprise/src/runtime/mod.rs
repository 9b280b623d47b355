//! The step that contexts and engines share: `schedule -> plan -> execute -> commit`.
//!
//! | stage | file | result |
//! | --- | --- | --- |
//! | schedule | `schedule`, `pictures`, `pipelining` | a [`Schedule`]: each sequence's rows, with their pages reserved |
//! | plan | `plan` | a [`StepPlan`]: the flat batch, and the rows that need logits |
//! | execute | `runner`, `head` | an [`Outcome`](runner::Outcome): hidden vectors and scores; the jobs sample |
//! | commit | `commit` | the cache and the jobs, one step on |

mod commit;
mod drafting;
mod head;
mod job;
mod pictures;
mod pipelining;
mod plan;
mod replay;
mod runner;
mod schedule;

pub use self::drafting::HeadDrafter;
use self::drafting::{Drafter, RanStep};
pub use self::job::{Job, Output};
use self::pictures::TileEncoder;
use self::plan::StepPlan;
use self::runner::Launched;
pub use self::runner::ModelRunner;
use crate::cache::{Cache, CacheConfig, Geometry};
use crate::options::Limits;
use crate::scheduler::Schedule;
use crate::{ContextOptions, Model, Result};

pub struct Runtime {
    pub limits: Limits,
    pub cache: Cache,
    pub runner: ModelRunner,
    pub pictures: TileEncoder,
    drafter: Option<Box<dyn Drafter>>,
    /// The pipelined step that the device works on between two calls.
    in_flight: Option<Launched>,
    /// These are filled anew in each step, so that a steady step allocates nothing.
    plan: StepPlan,
    spare_schedules: Vec<Schedule>,
    /// If set, every step checks the cache, and only so many more steps may run.
    #[cfg(test)]
    pub audited_steps: Option<usize>,
}

impl Runtime {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let limits = Limits::new(model, options)?;
        let drafter = drafting::drafter(model, &options.speculation, limits)?;
        Self::with(model, limits, drafter)
    }

    fn with(model: &Model, limits: Limits, drafter: Option<Box<dyn Drafter>>) -> Result<Self> {
        let runner = ModelRunner::new(model, limits)?;
        let cache = Cache::new(CacheConfig {
            pages: limits.pages,
            geometry: Geometry::new(model.network().plan()),
            context: limits.context,
            fingerprints: model.variants().map(|it| (it, runner.fingerprint(it))).collect(),
            delimiters: model.delimiters().to_vec(),
            indexes_phrases: drafter.as_ref().is_some_and(|drafter| drafter.reads_cached_text()),
        });
        Ok(Self {
            limits,
            cache,
            runner,
            pictures: TileEncoder::new(limits.embedding_bytes(model)),
            drafter,
            in_flight: None,
            plan: StepPlan::new(model, limits),
            spare_schedules: Vec::new(),
            #[cfg(test)]
            audited_steps: None,
        })
    }

    pub fn model(&self) -> &Model {
        &self.runner.model
    }

    /// Moves the jobs, which are listed oldest first, one step on.
    pub fn step(&mut self, jobs: &mut [Job]) -> Result<()> {
        let mut step = match self.in_flight.take() {
            Some(step) => step,
            None => {
                let schedule = self.schedule(jobs)?;
                self.launch(schedule, jobs)
            }
        };
        if step.schedule.is_pipelined {
            // The device gets the next step before this one is read, so it never waits for the host.
            self.in_flight = self.launch_ahead(&mut step, jobs);
            self.drafter.iter_mut().for_each(|drafter| drafter.skip_step());
        }
        let finished = self.runner.finish(&step, &self.plan, &self.cache, jobs);
        if let Some(drafter) =
            self.drafter.as_mut().filter(|_| finished.is_ok() && !step.schedule.is_pipelined)
        {
            let (entries, time) = (&step.schedule.entries, step.start.elapsed());
            drafter.observe(&RanStep {
                entries,
                cache: &self.cache,
                jobs,
                ops: &*self.runner.ops,
                time,
            });
        }
        let outcome = finished.map(|()| self.runner.outcome());
        let result = commit::commit(&step.schedule, outcome, &mut self.cache, jobs);
        self.spare_schedules.push(step.schedule);
        #[cfg(test)]
        self.audit();
        result
    }

    /// Runs the jobs to their ends.
    pub fn complete(&mut self, jobs: &mut [Job]) -> Result<()> {
        while !jobs.iter().all(Job::is_done) {
            self.step(jobs)?;
        }
        jobs.iter_mut().find_map(Job::take_failure).map_or(Ok(()), Err)
    }

    /// Releases all that a job holds, apart from its own sequence. It may be unfinished.
    pub fn retire(&mut self, job: &Job) {
        self.cache.roll_back(job.slot);
        self.pictures.release(job.slot);
        if let Some(negative) = job.negative_slot() {
            self.cache.roll_back(negative);
            self.cache.close(negative);
        }
        if let Some(drafter) = &mut self.drafter {
            drafter.release(job.slot);
        }
    }

    /// Plans a step and hands it to the device.
    fn launch(&mut self, schedule: Schedule, jobs: &[Job]) -> Launched {
        self.plan.fill(&schedule, &self.cache, &self.pictures, jobs);
        for entry in &schedule.entries {
            if !entry.is_decode && !entry.rows.is_empty() && self.cache[entry.slot].computed() == 0
            {
                self.cache.explain(entry.slot, entry.need);
            }
            self.cache.launch(entry.slot, entry.rows.len());
        }
        self.runner.launch(schedule, &self.plan)
    }

    fn empty_schedule(&mut self) -> Schedule {
        let mut schedule = self.spare_schedules.pop().unwrap_or_default();
        schedule.entries.clear();
        schedule.copies.clear();
        schedule
    }

    #[cfg(test)]
    fn audit(&mut self) {
        if let Some(steps) = &mut self.audited_steps {
            *steps = steps.checked_sub(1).expect("the jobs make no progress");
            self.cache.assert_conserved();
        }
    }
}
