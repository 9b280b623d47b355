//! Times a step's items of work on one thread, to show how well any number of threads could share them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::{Work, piece, share};

thread_local! {
    static RECORDING: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// The times of each job's items. Whatever was done between the jobs counts as serial.
#[derive(Default)]
pub struct Trace {
    jobs: Vec<Vec<Duration>>,
    /// Before each job, and after the last.
    serial: Vec<Duration>,
    resumed: Option<Instant>,
}

impl Trace {
    /// Runs `step`, with all the jobs that it gives to a pool of several threads done item by item on this thread.
    pub fn record(step: impl FnOnce()) -> Self {
        RECORDING.set(Some(Self { resumed: Some(Instant::now()), ..Self::default() }));
        let outcome = catch_unwind(AssertUnwindSafe(step));
        let recording = RECORDING.take();
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        let mut trace = recording.expect("nothing else ends a recording");
        trace.pause();
        trace
    }

    /// Does a job if a trace is being recorded, and says whether it did.
    pub(super) fn take_job(count: usize, work: &Work<'_>) -> bool {
        if RECORDING.with_borrow(Option::is_none) {
            return false;
        }
        let mut trace = RECORDING.take().expect("checked above");
        trace.pause();
        let time = |item: usize| {
            let start = Instant::now();
            work(item..item + 1, 0);
            start.elapsed()
        };
        trace.jobs.push((0..count).map(time).collect());
        trace.resumed = Some(Instant::now());
        RECORDING.set(Some(trace));
        true
    }

    fn pause(&mut self) {
        self.serial.extend(self.resumed.take().map(|resumed| resumed.elapsed()));
    }

    /// The least of each time in two traces of like steps, which takes out the system's interruptions. If their
    /// jobs differ, as when only one step had a page to copy, the second stands alone.
    pub fn least(self, mut other: Self) -> Self {
        if self.jobs.iter().map(Vec::len).eq(other.jobs.iter().map(Vec::len)) {
            let own = self.jobs.iter().flatten().chain(&self.serial);
            for (own, other) in own.zip(other.jobs.iter_mut().flatten().chain(&mut other.serial)) {
                *other = *own.min(other);
            }
        }
        other
    }

    /// The number of jobs.
    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    /// The time that only one thread can work on.
    pub fn serial(&self) -> Duration {
        self.serial.iter().sum()
    }

    /// How long the step would take on so many threads, if handing work over took no time.
    pub fn length(&self, threads: usize) -> Duration {
        self.serial() + self.jobs.iter().map(|items| replay(items, threads)).sum()
    }
}

/// Plays a job through by the pool's rules, and returns when its last thread is done.
fn replay(items: &[Duration], threads: usize) -> Duration {
    let mut shares: Vec<_> =
        (0..threads).map(|thread| share(thread, threads, items.len())).collect();
    let called = 0..threads.min(items.len());
    let mut free: BinaryHeap<_> = called.map(|thread| Reverse((Duration::ZERO, thread))).collect();
    let mut end = Duration::ZERO;
    while let Some(Reverse((now, thread))) = free.pop() {
        end = now;
        if let Some(owner) = (thread..threads).chain(0..thread).find(|&it| !shares[it].is_empty()) {
            let left = &mut shares[owner];
            let claimed = left.start..left.start + piece(left.len());
            left.start = claimed.end;
            free.push(Reverse((now + items[claimed].iter().sum(), thread)));
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::Pool;

    #[test]
    fn a_replay_ends_with_its_last_thread() {
        let replayed = |items: &[u64], threads| {
            replay(&Vec::from_iter(items.iter().map(|&it| Duration::from_secs(it))), threads)
                .as_secs()
        };
        assert_eq!(replayed(&[1; 64], 1), 64);
        assert_eq!(replayed(&[1; 64], 32), 2);
        assert_eq!(replayed(&[1; 33], 32), 2);
        // The second thread takes over what the first has not claimed.
        assert_eq!(replayed(&[5, 1, 1, 1], 2), 5);
    }

    #[test]
    fn a_recording_has_every_item_of_every_job() {
        let pool = Pool::shared(3).unwrap();
        let trace =
            Trace::record(|| [4, 9].into_iter().for_each(|count| pool.run(count, &|_, _| {})));
        assert_eq!(Vec::from_iter(trace.jobs.iter().map(Vec::len)), [4, 9]);
        assert_eq!(trace.serial.len(), 3);
    }
}
