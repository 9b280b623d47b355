//! A persistent thread pool for jobs of a few microseconds and up.
//!
//! Each thread gets an equal share of a job, and claims it piece by piece on a cache line of its own. When that is
//! done, it claims from the others' shares. So nobody waits for a thread that is slow, or that the system has not
//! scheduled. Idle threads spin briefly and then sleep.

mod trace;

use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

pub use self::trace::Trace;
use crate::topology::Node;

/// Long enough to span the sampling between two steps.
const STAY_AWAKE: Duration = Duration::from_millis(2);
/// Polls between offers of the core to another thread.
const SPINS: usize = 256;

/// Does a range of items. The second argument numbers the calling thread.
type Work<'a> = dyn Fn(Range<usize>, usize) + Sync + 'a;

thread_local! {
    /// Work that starts a job, as a user's sampling stage may, does that job alone.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
}

pub struct Pool {
    shared: Arc<Shared>,
    nodes: Vec<Node>,
    workers: Vec<JoinHandle<()>>,
    /// Held for the length of a job.
    turn: Mutex<()>,
}

struct Shared {
    threads: usize,
    /// The work, and its number of items.
    job: UnsafeCell<Option<(&'static Work<'static>, usize)>>,
    /// What is left of each thread's share.
    unclaimed: Box<[CachePadded<AtomicUsize>]>,
    unfinished: CachePadded<AtomicUsize>,
    panicked: AtomicBool,
    closed: AtomicBool,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

// SAFETY: `job` is written only by the holder of `turn` while no item is unfinished, and read only by
// threads that hold an unfinished item.
unsafe impl Sync for Shared {}

impl Pool {
    /// The process's pool of `threads`, counting the one that calls [`Pool::run`]. Models share it, or a
    /// draft model's idle threads would spin against the other's.
    pub fn shared(threads: usize) -> std::io::Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) =
            pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads() == threads)
        {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(Node::for_threads(threads))?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    /// The caller's thread counts as the first node's, but stays free to run anywhere.
    pub fn new(nodes: Vec<Node>) -> std::io::Result<Self> {
        let threads = nodes.iter().map(|node| node.threads.len()).sum();
        // A thread's number gives it scratch memory of its own.
        let numbers = nodes.iter().flat_map(|node| node.threads.clone());
        assert!(
            threads > 0 && numbers.eq(0..threads),
            "the nodes' threads must follow each other from 0"
        );
        let shared = Arc::new(Shared {
            threads,
            job: UnsafeCell::new(None),
            unclaimed: (0..threads).map(|_| CachePadded::default()).collect(),
            unfinished: CachePadded::default(),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            sleepers: AtomicUsize::new(0),
            bed: Mutex::new(()),
            alarm: Condvar::new(),
        });
        let mut pool = Self { shared, nodes, workers: Vec::new(), turn: Mutex::new(()) };
        for node in &pool.nodes {
            for thread in node.threads.start.max(1)..node.threads.end {
                let (shared, node) = (Arc::clone(&pool.shared), node.clone());
                let builder = thread::Builder::new().name(format!("reprise-{thread}"));
                pool.workers.push(builder.spawn(move || {
                    node.hold_thread();
                    shared.serve(thread);
                })?);
            }
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// For each node, its part of `count` items, in proportion to its threads.
    pub fn node_shares(&self, count: usize) -> impl Iterator<Item = Range<usize>> {
        (0..self.nodes.len()).map(move |node| self.node_share(node, count))
    }

    pub fn node_share(&self, node: usize, count: usize) -> Range<usize> {
        let start = |thread| thread * count / self.threads();
        start(self.nodes[node].threads.start)..start(self.nodes[node].threads.end)
    }

    /// Calls `work` on ranges that cover `0..count` once, and returns when all are done.
    /// Calls that overlap in time get different thread numbers.
    pub fn run(&self, count: usize, work: &Work<'_>) {
        if count == 0 {
            return;
        }
        if count == 1 || self.workers.is_empty() || IS_WORKING.get() {
            return work(0..count, 0);
        }
        if Trace::take_job(count, work) {
            return;
        }
        let shared = &*self.shared;
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: no item is unfinished, so nobody reads `job`. This call returns only when none is
        // unfinished again, so `work` outlives its uses.
        unsafe {
            let work = std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work);
            *shared.job.get() = Some((work, count));
        }
        shared.unfinished.store(count, Relaxed);
        for (thread, unclaimed) in shared.unclaimed.iter().enumerate().take(count) {
            unclaimed.store(share(thread, shared.threads, count).len(), Release);
        }
        fence(SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            shared.wake();
        }
        shared.help(0);
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.shared.wake();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        let is_called = || self.unclaimed[thread].load(SeqCst) > 0 || self.closed.load(SeqCst);
        while !self.closed.load(SeqCst) {
            self.help(thread);
            let idle = Instant::now();
            while !spin_until(is_called) {
                if idle.elapsed() > STAY_AWAKE {
                    let bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
                    self.sleepers.fetch_add(1, SeqCst);
                    if !is_called() {
                        drop(self.alarm.wait(bed));
                    }
                    self.sleepers.fetch_sub(1, SeqCst);
                    break;
                }
            }
        }
    }

    fn help(&self, thread: usize) {
        let mut done = 0;
        let claim = |left: usize| (left > 0).then(|| left - piece(left));
        for owner in (thread..self.threads).chain(0..thread) {
            while let Ok(left) = self.unclaimed[owner].fetch_update(Acquire, Relaxed, claim) {
                // SAFETY: this thread holds unfinished items of the current job.
                if let Some((work, count)) = unsafe { *self.job.get() } {
                    let start = share(owner, self.threads, count).end - left;
                    IS_WORKING.set(true);
                    if catch_unwind(AssertUnwindSafe(|| work(start..start + piece(left), thread)))
                        .is_err()
                    {
                        self.panicked.store(true, Relaxed);
                    }
                    IS_WORKING.set(false);
                }
                done += piece(left);
            }
        }
        if done > 0 {
            self.unfinished.fetch_sub(done, Release);
        }
    }

    fn wake(&self) {
        drop(self.bed.lock());
        self.alarm.notify_all();
    }
}

/// A thread's items of `count`. Where they are fewer than the threads, the first threads get one each.
fn share(thread: usize, threads: usize, count: usize) -> Range<usize> {
    let start = |thread: usize| (thread * count.max(threads) / threads).min(count);
    start(thread)..start(thread + 1)
}

/// The items that a claim takes of what is `left` of a share: long streams through memory first, then an even finish.
fn piece(left: usize) -> usize {
    left.div_ceil(2)
}

/// Polls for a moment, and gives up the core if that was in vain.
fn spin_until(done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if done() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_runs_once_whoever_calls() {
        let pool = Pool::new(Node::for_threads(5)).unwrap();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    for count in 0..300 {
                        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                        pool.run(count, &|items, _| {
                            items.for_each(|item| _ = runs[item].fetch_add(1, Relaxed));
                        });
                        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn work_can_start_a_job() {
        let (pool, done) = (Pool::new(Node::for_threads(3)).unwrap(), AtomicUsize::new(0));
        let inner = |items: Range<usize>, _| _ = done.fetch_add(items.len(), Relaxed);
        pool.run(8, &|items, _| items.for_each(|_| pool.run(5, &inner)));
        assert_eq!(done.into_inner(), 40);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(Node::for_threads(3)).unwrap();
        let failing = || pool.run(50, &|items, _| assert!(!items.contains(&30)));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        let done = AtomicUsize::new(0);
        pool.run(50, &|items, _| _ = done.fetch_add(items.len(), Relaxed));
        assert_eq!(done.into_inner(), 50);
    }
}
