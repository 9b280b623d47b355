//! How many drafts to ask of a head or a draft model: the number that gives the most tokens a second, by the measured
//! acceptance and the measured cost.

use std::time::Duration;

use super::acceptance::WORTHWHILE;
use super::{Drafts, MAX_DRAFTS, RanStep};
use crate::Model;
use crate::cache::{Slot, common_prefix};

/// A model that reads fewer bytes for a token is done too soon to be timed. It goes by acceptance alone.
const LEAST_TIMED_BYTES: u64 = 4 << 20;
/// What a further row is taken to cost until that is measured, as a share of a step without drafts.
const FIRST_ROW_COST: f32 = 0.15;
/// Drafts must promise this much more speed than fewer of them.
const MARGIN: f32 = 1.03;
/// After so many steps, one runs without drafts to be timed, and costs that went unmeasured are doubted.
const REMEASURE_STEPS: usize = 64;
/// While drafts do not pay, one is made now and then, and is judged without being run. The wait doubles each time.
const PROBE_WAITS: [usize; 2] = [24, 512];
/// A probe that hits is followed by another at once, up to so many, if right drafts would pay at all.
const PROBES_IN_A_ROW: usize = 6;
/// Drafts are held back for so many steps to get a plain one. Prompt lookup may keep that from coming.
const PLAIN_TRIES: usize = 2;

pub struct Pace {
    /// Of a run's first draft, and of a later one after an accepted one.
    first: HitRate,
    later: HitRate,
    costs: Option<Costs>,
    /// The drafts that the current step will show to be right or wrong.
    awaited: Vec<(Slot, Drafts, Quota)>,
    steps_without_drafts: usize,
    probe_wait: usize,
    probes_in_a_row: usize,
}

/// What to draft for one stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub made: usize,
    /// So many of them get rows. A probe gets none.
    pub run: usize,
}

/// Recent results, which start as if two drafts had been right seven times in ten.
#[derive(Clone, Copy)]
struct HitRate {
    hits: f32,
    trials: f32,
}

impl HitRate {
    const FIRST: Self = Self { hits: 1.4, trials: 2.0 };
    /// The weight that earlier results keep with each new one.
    const MEMORY: f32 = 31.0 / 32.0;
    /// The same with a probe's, since those are long past by then.
    const MEMORY_IN_PROBE: f32 = 0.75;

    fn note(&mut self, is_hit: bool, memory: f32) {
        self.hits = self.hits * memory + f32::from(is_hit);
        self.trials = self.trials * memory + 1.0;
    }

    fn chance(self) -> f32 {
        self.hits / self.trials
    }
}

/// Costs are kept as shares of a step without drafts, since those change little as a context grows.
struct Costs {
    /// The streams in the latest step without drafts, and its seconds.
    streams: usize,
    plain: f32,
    /// Of running so many drafts in a step, where that has been tried.
    rows: [Option<f32>; MAX_DRAFTS + 1],
    /// Of making one draft.
    draft: Option<f32>,
    /// Steps since the costs were last doubted. At the limit, and in the beginning, a plain step is due.
    age: usize,
}

/// Other work on the machine only ever adds time, so a lower reading is believed sooner than a higher one.
fn settle(estimate: &mut f32, reading: f32) {
    let reading = reading.clamp(0.0, *estimate * 2.0 + 1.0);
    *estimate += (reading - *estimate) * if reading < *estimate { 0.5 } else { 0.25 };
}

impl Costs {
    fn new() -> Self {
        let rows = [None; MAX_DRAFTS + 1];
        Self { streams: 0, plain: 0.0, rows, draft: None, age: REMEASURE_STEPS }
    }

    fn note_step(&mut self, streams: usize, drafts: usize, seconds: f32) {
        self.age += 1;
        if drafts > 0 && streams == self.streams {
            let (expected, reading) = (self.of_rows(drafts), seconds / self.plain - 1.0);
            settle(self.rows[drafts].get_or_insert(expected.midpoint(reading.max(0.0))), reading);
        } else if drafts > 0 {
            self.age = self.age.max(REMEASURE_STEPS);
        } else {
            let is_stale = streams != self.streams || self.age > REMEASURE_STEPS;
            self.plain = if is_stale { seconds } else { seconds.min(self.plain * 1.02) };
            self.streams = streams;
            if self.age > REMEASURE_STEPS {
                self.rows
                    .iter_mut()
                    .chain([&mut self.draft])
                    .flatten()
                    .for_each(|cost| *cost *= 0.9);
                self.age = 0;
            }
        }
    }

    fn wants_plain_step(&self) -> bool {
        self.age >= REMEASURE_STEPS && self.age % REMEASURE_STEPS < PLAIN_TRIES
    }

    /// Whether drafts would pay if all were right.
    fn can_pay(&self) -> bool {
        (1..=MAX_DRAFTS).any(|count| (1 + count) as f32 > self.of_step(count) * MARGIN)
    }

    /// A number of drafts that has not been tried is judged by the nearest that has.
    fn of_rows(&self, drafts: usize) -> f32 {
        let tried = self
            .rows
            .iter()
            .zip(0..)
            .filter_map(|(cost, count): (_, usize)| Some((count, (*cost)?)));
        let nearest = tried.min_by_key(|(count, _)| count.abs_diff(drafts));
        drafts as f32 * nearest.map_or(FIRST_ROW_COST, |(count, cost)| cost / count as f32)
    }

    /// The time of a step in which each stream has so many drafts.
    fn of_step(&self, count: usize) -> f32 {
        let drafts = (count * self.streams.max(1)).min(MAX_DRAFTS);
        1.0 + self.of_rows(drafts) + drafts as f32 * self.draft.unwrap_or(FIRST_ROW_COST)
    }
}

impl Pace {
    pub fn new(model: &Model) -> Self {
        Self::with((model.info().decode_bytes >= LEAST_TIMED_BYTES).then(Costs::new))
    }

    fn with(costs: Option<Costs>) -> Self {
        Self {
            first: HitRate::FIRST,
            later: HitRate::FIRST,
            costs,
            awaited: Vec::with_capacity(MAX_DRAFTS + 1),
            steps_without_drafts: 0,
            probe_wait: PROBE_WAITS[0],
            probes_in_a_row: 0,
        }
    }

    /// For a stream that has room for `most`.
    pub fn quota(&self, most: usize) -> Quota {
        let chances = (0..most).scan(1.0, |chance, index| {
            *chance *= if index == 0 { self.first } else { self.later }.chance();
            Some(*chance)
        });
        let run = match &self.costs {
            None => chances.take_while(|&chance| chance >= WORTHWHILE).count(),
            Some(costs) if costs.wants_plain_step() => 0,
            Some(costs) => {
                let (mut tokens, mut best, mut best_speed) = (1.0, 0, 1.0);
                for (chance, count) in chances.zip(1..) {
                    tokens += chance;
                    if tokens / costs.of_step(count) > best_speed * MARGIN {
                        (best, best_speed) = (count, tokens / costs.of_step(count));
                    }
                }
                best
            }
        };
        let is_probe_due = self.steps_without_drafts >= self.probe_wait;
        Quota { made: run.max(is_probe_due.into()).min(most), run }
    }

    /// Whether it wants neither drafts nor a step to time, until a probe is due.
    pub fn is_resting(&self, most: usize) -> bool {
        self.quota(most).made == 0 && !self.costs.as_ref().is_some_and(Costs::wants_plain_step)
    }

    /// Counts a step that it does not [observe](Self::observe).
    pub fn skip_step(&mut self) {
        self.steps_without_drafts += 1;
    }

    /// Notes the time that one draft took, if that did not go on catching up with the stream.
    pub fn note_draft(&mut self, time: Duration) {
        if let Some(Costs { plain, draft, streams: 1.., .. }) = &mut self.costs {
            let cost = time.as_secs_f32() / *plain;
            settle(draft.get_or_insert(cost), cost);
        }
    }

    /// Notes the drafts that were made for a stream, and gives those that are to run.
    pub fn submit(&mut self, slot: Slot, mut drafts: Drafts, quota: Quota) -> Drafts {
        self.awaited.retain(|(other, ..)| *other != slot);
        self.awaited.push((slot, drafts.clone(), quota));
        drafts.truncate(quota.run);
        drafts
    }

    pub fn observe(&mut self, step: &RanStep<'_>) {
        let RanStep { entries, cache, jobs, time, .. } = *step;
        if entries.iter().any(|entry| entry.is_decode) {
            self.steps_without_drafts += 1;
        }
        while let Some((slot, drafts, quota)) = self.awaited.pop() {
            let job = jobs.iter().find(|job| job.slot == slot);
            self.judge(&drafts, quota, job.map_or(&[], |job| job.sampled()));
        }
        let drafts: usize = entries.iter().map(|entry| cache[entry.slot].drafts().len()).sum();
        let rows: usize = entries.iter().map(|entry| entry.rows.len()).sum();
        if let Some(costs) = &mut self.costs
            && rows == entries.len() + drafts
            && entries.iter().all(|entry| entry.is_decode)
        {
            costs.note_step(entries.len(), drafts.min(MAX_DRAFTS), time.as_secs_f32());
        }
    }

    fn judge(&mut self, drafts: &[u32], quota: Quota, sampled: &[u32]) {
        let (Some(draft), Some(token)) = (drafts.first(), sampled.first()) else { return };
        let (is_hit, is_probe) = (draft == token, quota.run == 0);
        self.first.note(is_hit, if is_probe { HitRate::MEMORY_IN_PROBE } else { HitRate::MEMORY });
        self.probes_in_a_row += 1;
        let probes_again = is_probe && is_hit && self.probes_in_a_row < PROBES_IN_A_ROW;
        if !(probes_again && self.costs.as_ref().is_none_or(Costs::can_pay)) {
            (self.steps_without_drafts, self.probes_in_a_row) = (0, 0);
            self.probe_wait =
                if is_probe { (2 * self.probe_wait).min(PROBE_WAITS[1]) } else { PROBE_WAITS[0] };
        }
        let reached = common_prefix(drafts, sampled) + 1;
        drafts
            .iter()
            .zip(sampled)
            .take(reached)
            .skip(1)
            .for_each(|(draft, token)| self.later.note(draft == token, HitRate::MEMORY));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::Random;

    /// Tokens a second over a stream of `steps`, as a share of the speed without drafts.
    fn speed(
        steps: usize,
        percent_right: impl Fn(usize) -> usize,
        draft_cost: f32,
        row_cost: f32,
    ) -> f32 {
        let (mut pace, mut random) = (Pace::with(Some(Costs::new())), Random(1));
        let (mut tokens, mut seconds) = (0, 0.0);
        for step in 0..steps {
            let quota @ Quota { made, run } = pace.quota(MAX_DRAFTS);
            (0..made).for_each(|_| pace.note_draft(Duration::from_secs_f32(draft_cost)));
            let mut sampled = Vec::from_iter(
                (0..=run).map(|_| u32::from(random.below(100) >= percent_right(step))),
            );
            sampled.truncate(
                sampled.iter().position(|&token| token != 0).map_or(run + 1, |miss| miss + 1),
            );
            pace.steps_without_drafts += 1;
            pace.judge(&vec![0; made], quota, &sampled);
            let time = 1.0 + run as f32 * row_cost;
            pace.costs.as_mut().unwrap().note_step(1, run, time);
            (tokens, seconds) = (tokens + sampled.len(), seconds + time + made as f32 * draft_cost);
        }
        tokens as f32 / seconds
    }

    #[test]
    fn good_and_cheap_drafts_come_near_their_best_length() {
        // The best is four drafts, for 3.36 tokens in the time of 1.8.
        let found = speed(2000, |_| 80, 0.1, 0.1);
        assert!(found > 1.75, "{found}");
    }

    #[test]
    fn drafts_that_miss_or_cost_too_much_are_given_up() {
        for (percent_right, draft_cost, row_cost) in [
            (0, 0.4, 0.15),
            (80, 1.0, 0.1),
            (60, 0.1, 0.9),
            (100, 1.0, 0.1),
            (97, 0.3, 0.9),
            (85, 0.8, 0.1),
        ] {
            let found = speed(256, |_| percent_right, draft_cost, row_cost);
            assert!(found > 0.96, "{found} at {percent_right}%, {draft_cost} and {row_cost}");
        }
    }

    #[test]
    fn drafts_that_come_right_again_are_taken_up_again() {
        let found = speed(2000, |step| if step < 500 { 0 } else { 90 }, 0.1, 0.1);
        assert!(found > 1.8, "{found}");
    }
}
