//! Work on many threads, with the results in order.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use crate::Error;

/// Runs `work` on other threads, and gives each result to `take` on this one, in the order of `jobs`. Two results for
/// each thread may wait. If `take` fails or unwinds, the threads end after the job that they have.
pub(crate) fn for_each<J, R: Send>(
    jobs: impl Iterator<Item = J> + Send,
    threads: usize,
    work: impl Fn(J) -> R + Sync,
    mut take: impl FnMut(R) -> Result<(), Error>,
) -> Result<(), Error> {
    let jobs = Mutex::new(jobs);
    let run_one = |queue: &SyncSender<Receiver<R>>| {
        let (result, place) = sync_channel(1);
        // A job takes its place in the queue before the next one is handed out.
        let mut jobs = jobs.lock().ok()?;
        let job = jobs.next()?;
        queue.send(place).ok()?;
        drop(jobs);
        result.send(work(job)).ok()
    };
    thread::scope(|scope| {
        let (queue, places) = sync_channel(2 * threads);
        for queue in vec![queue; threads] {
            let worker = move || while run_one(&queue).is_some() {};
            thread::Builder::new().spawn_scoped(scope, worker).map_err(Error::Thread)?;
        }
        // A result is missing only if its thread panicked, which the scope passes on.
        places.into_iter().map_while(|place| place.recv().ok()).try_for_each(&mut take)
    })
}
