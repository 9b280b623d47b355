//! Pipelined decoding. The device draws each stream's token and feeds it to the next step, which is launched
//! before that token is read.
//!
//! Between two calls one step is in flight: the one for the last recorded tokens, which is what a sequence that
//! is not pipelined has yet to run. So the cache means what it always does. Only landing raises a processed length.

use arrayvec::ArrayVec;
use reprise_backend::{Buffer, Chunk, Draw, LAUNCHED, LOGIT_ROWS};

use super::speculation::MAX_GUESSES;
use super::{Guessing, Job, Runner, Runtime};
use crate::cache::{Need, Sequence, Slot};
use crate::scheduler::Claim;
use crate::{Error, Result};

/// So many likely guesses make a step that is waited for the faster one.
const WORTH_WAITING: usize = 2;

type Rows<T> = ArrayVec<T, LOGIT_ROWS>;

/// A step that has been launched. A row whose sequence has nothing launched has been rolled back.
pub struct Flight {
    slots: Rows<Slot>,
    hidden: Buffer,
    /// If they come back to the host.
    logits: Option<Buffer>,
}

/// A stream's part in a step that is about to be launched.
struct Passenger {
    slot: Slot,
    token: u32,
    draw: Draw,
    reports_logprobs: bool,
}

impl Runtime {
    /// Moves the jobs on by one pipelined step, unless none is in flight and none can be launched.
    pub(super) fn fly<J: AsMut<Job>>(&mut self, jobs: &mut [J]) -> Option<Result<()>> {
        self.runner.ops.pipeline()?;
        let flight = self.runner.flight.take().or_else(|| self.launch(jobs, None))?;
        self.runner.absorb(&flight);
        self.runner.flight = self.launch(jobs, Some(&flight));
        let logits = flight.logits;
        Some(self.runner.land(flight).map(|drawn| self.deliver(jobs, &drawn, logits)))
    }

    /// Launches the next step of all the jobs that have one, or none.
    fn launch<J: AsMut<Job>>(&mut self, jobs: &mut [J], before: Option<&Flight>) -> Option<Flight> {
        let streams = jobs.iter_mut().map(J::as_mut).filter(|job| !job.is_done()).count();
        let room = self.runner.limits.batch.min(LOGIT_ROWS);
        let is_plain = |job: &mut J| job.as_mut().is_done() || job.as_mut().draw(0).is_some();
        if streams > room || !jobs.iter_mut().all(is_plain) {
            return None;
        }
        let (cache, mut passengers) = (&mut self.runner.cache, Rows::new());
        for job in jobs.iter_mut().map(J::as_mut).filter(|job| !job.is_done()) {
            let (slot, generating) = (job.slot, job.generating.as_mut().filter(|g| g.has_begun)?);
            if before.is_none() {
                cache.reuse(slot, Need::Logits);
            }
            let sequence = &cache[slot];
            let token = match before {
                None if Need::Logits.pending(sequence) == 1 => sequence.tokens[sequence.processed],
                Some(flight) if sequence.launched > 0 => {
                    LAUNCHED + flight.slots.iter().position(|&other| other == slot)? as u32
                }
                _ => return None,
            };
            let remaining = generating.stream.remaining;
            let most = ((MAX_GUESSES + 1).min(room) / streams).saturating_sub(1).min(remaining - 1);
            let would_guess = match self.guessing {
                _ if most < WORTH_WAITING => false,
                Guessing::Off => false,
                Guessing::Context => {
                    generating.guesser.guess_from_context(&sequence.tokens, most).len()
                        >= WORTH_WAITING
                }
                Guessing::Draft(_) => true,
            };
            if would_guess {
                return None;
            }
            if remaining > sequence.launched {
                let draw = job.draw(sequence.processed + sequence.launched)?;
                passengers.push(Passenger {
                    slot,
                    token,
                    draw,
                    reports_logprobs: job.reports_logprobs(),
                });
            }
        }
        self.runner.launch(&passengers)
    }

    /// A token whose job is not among these is drawn again later, from the hidden vector that was kept.
    fn deliver<J: AsMut<Job>>(&mut self, jobs: &mut [J], drawn: &[Landed], logits: Option<Buffer>) {
        let Runner { cache, ops, .. } = &mut self.runner;
        for job in jobs.iter_mut().map(J::as_mut).filter(|job| job.running().is_some()) {
            let slot = job.slot;
            let Some(&Landed { row, token, .. }) = drawn.iter().find(|row| row.slot == slot) else {
                continue;
            };
            let logits = logits.map_or(&[][..], |logits| ops.row(logits, row));
            job.take(token.ok_or(Error::NoToken), cache[slot].processed - 1, logits, cache);
            job.commit(cache);
            if job.is_done() {
                cache.roll_back(slot);
            }
        }
    }
}

/// A row that was not rolled back.
pub(super) struct Landed {
    row: usize,
    slot: Slot,
    token: Option<u32>,
}

impl Runner {
    /// Preempts nobody: if pages are short, the scheduler takes over.
    fn launch(&mut self, passengers: &[Passenger]) -> Option<Flight> {
        let Self { model, cache, ops, batch, .. } = self;
        let has_room = |&Passenger { slot, .. }: &Passenger| {
            cache.reserve(slot, cache[slot].launched + 1, |from, to| ops.copy_page(from, to))
        };
        if passengers.is_empty() || !passengers.iter().all(has_room) {
            for &Passenger { slot, .. } in passengers {
                if cache[slot].launched == 0 {
                    cache.roll_back(slot);
                }
            }
            return None;
        }
        batch.clear();
        for Passenger { slot, token, .. } in passengers {
            let sequence = &mut cache[*slot];
            let Sequence { pages, state, processed, launched, .. } = &*sequence;
            // As a guess, the token leaves a recurrent state as it is, so that it can be rolled back.
            let (tokens, start) = (std::slice::from_ref(token), processed + launched);
            batch.push(Chunk { tokens, start, outputs: 1, guesses: 1, pages, state });
            sequence.launched += 1;
            sequence.computed += 1;
        }
        self.computed += passengers.len() as u64;

        let hidden = model.network().forward(&mut **ops, batch);
        let logits = model.network().logits_of(&mut **ops, hidden);
        let is_read = passengers.iter().any(|passenger| passenger.reports_logprobs);
        let draws: Rows<_> = passengers.iter().map(|passenger| passenger.draw).collect();
        ops.pipeline()?.launch(logits, &draws, &[hidden, logits][..1 + usize::from(is_read)]);
        let slots = passengers.iter().map(|passenger| passenger.slot).collect();
        Some(Flight { slots, hidden, logits: is_read.then_some(logits) })
    }

    /// Queues the taking in of a flight's tokens by the recurrent states. Nothing can roll them back from here on.
    pub(super) fn absorb(&mut self, flight: &Flight) {
        let Self { model, cache, ops, batch, .. } = self;
        if cache.geometry().state_pages == 0 {
            return;
        }
        // A snapshot may have come to share a state since the launch.
        for &slot in &flight.slots {
            if cache[slot].launched > 0
                && !cache.reserve(slot, 1, |from, to| ops.copy_page(from, to))
            {
                cache.roll_back(slot);
            }
        }
        batch.clear();
        for &slot in &flight.slots {
            let (sequence, row) = (&mut cache[slot], Chunk { tokens: &[0], ..Chunk::default() });
            if sequence.launched == 0 {
                batch.push(Chunk { guesses: 1, ..row });
            } else {
                batch.push(Chunk { start: sequence.processed, state: &sequence.state, ..row });
            }
        }
        model.network().replay(&mut **ops, batch);
    }

    /// Waits for a flight that has been absorbed, and commits its rows.
    pub(super) fn land(&mut self, flight: Flight) -> Result<Rows<Landed>> {
        let Self { cache, ops, .. } = self;
        let drawn = ops.pipeline().expect("the step was launched").land();
        let mut landed = Rows::new();
        for (row, &slot) in flight.slots.iter().enumerate() {
            let sequence = &mut cache[slot];
            if sequence.launched == 0 {
                continue;
            }
            let Ok(drawn) = &drawn else {
                cache.unprocess(slot, 0);
                continue;
            };
            sequence.launched -= 1;
            sequence.processed += 1;
            sequence.absorbed = sequence.processed;
            sequence.fresh += 1;
            sequence.keep_hidden(sequence.processed, ops.row(flight.hidden, row));
            if sequence.launched == 0 {
                // A launch that found no room for all may have left it a page.
                cache.roll_back(slot);
            }
            let claim = Claim { is_decoding: true, ..Claim::new(slot, Need::Logits, 0) };
            if let Some(reason) = claim.reason(cache).filter(|_| cache.geometry().needs_snapshots())
            {
                cache.publish_for(slot, Some(reason));
            }
            landed.push(Landed { row, slot, token: drawn[row] });
        }
        drawn.map(|_| landed).map_err(Error::backend)
    }
}
