//! The last stage of a step, and the only one that raises a sequence's processed length by computing.

use super::Job;
use super::runner::{Outcome, kept_rows};
use crate::Result;
use crate::cache::{Cache, Computed};
use crate::scheduler::{Entry, Schedule};

/// Records what a step has computed and sampled. If the step failed, its sequences lose their pages, but keep
/// the tokens that their jobs were given.
pub fn commit(
    schedule: &Schedule,
    outcome: Result<&Outcome>,
    cache: &mut Cache,
    jobs: &mut [Job],
) -> Result<()> {
    for &(slot, score) in outcome.iter().flat_map(|outcome| &outcome.scores) {
        cache.push_score(slot, score);
    }
    let mut first_output = 0;
    for entry in &schedule.entries {
        let replay = entry.job.and_then(|job| jobs[job].as_replay());
        if let (Some(replay), Ok(outcome)) =
            (replay.filter(|it| it.guide_slot() == Some(entry.slot)), &outcome)
        {
            let outputs = first_output..first_output + entry.outputs().len();
            outputs.for_each(|output| replay.keep_guide(outcome.hidden(output)));
        }
        let job = entry.job.map(|job| &jobs[job]);
        let kept = kept_rows(entry, &cache[entry.slot], jobs);
        let accepted = job.map_or(0, |job| job.accepted(&cache[entry.slot]));
        cache.accept(entry.slot, accepted);
        match outcome {
            _ if kept == 0 => {}
            Ok(outcome) => {
                let last_output = (entry.rows.start + kept - 1).checked_sub(entry.outputs().start);
                let hidden = last_output.map(|index| outcome.hidden(first_output + index));
                cache.commit(entry.slot, Computed { launched: entry.rows.len(), kept, hidden });
                publish(entry, cache);
            }
            Err(_) => cache.drop_pages(entry.slot),
        }
        cache.append(entry.slot, job.map_or(&[], |job| &job.sampled()[accepted..]));
        first_output += entry.outputs().len();
    }
    for job in jobs {
        job.end_step(&cache[job.slot]);
        if job.is_done() {
            // The step that was launched ahead went past the job's end.
            cache.roll_back(job.slot);
        }
    }
    outcome.map(drop)
}

/// Each chunk of a prompt is offered to others at once. A stream's tokens are offered with its snapshots, and
/// when it ends.
fn publish(entry: &Entry, cache: &mut Cache) {
    let reason = entry.snapshot_reason(&cache[entry.slot]);
    if !entry.is_decode || (reason.is_some() && cache.geometry().needs_snapshots()) {
        cache.publish_with(entry.slot, reason);
    }
}
