//! The thread that writes and deletes the disk cache's files, and tells other processes of them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use reprise_store::in_parallel;

use super::link::Shared;
use crate::storage::record::{self, Head};

/// The least time between two notes, which bounds their number.
const NOTE_INTERVAL: Duration = Duration::from_millis(50);
/// How often it looks for work of its own.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the files' times of use are stored. Storing them for each use would cost a long chat a system call
/// for every page in every turn.
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);
/// How often all files are listed, which finds those of a process that died before it had told of them.
const SCAN_INTERVAL: Duration = Duration::from_secs(600);
/// After a failure, files are dropped for so many times as long as it took. So an absent store is tried now and then, and a
/// disk that refuses at once is tried again with the next file.
const BACK_OFF: u32 = 4;

pub struct NewFile {
    pub name: u128,
    pub head: Head,
    pub sections: Vec<Vec<u8>>,
}

/// An order with a sender drops that when it has been carried out.
pub enum Order {
    Write(NewFile),
    /// Keep to the budget.
    Trim(Sender<()>),
    /// Leave the store as it should be if this process ends now.
    Settle(Sender<()>),
}

pub struct Writer {
    shared: Arc<Shared>,
    next_note: Instant,
    last_flush: Instant,
    last_scan: Instant,
    /// If the last write failed, when to try the next.
    failed_until: Option<Instant>,
}

impl NewFile {
    pub fn bytes(&self) -> u64 {
        self.sections.iter().map(|section| section.len() as u64).sum()
    }

    fn contents(&self) -> Vec<u8> {
        let mut contents = Vec::with_capacity(self.bytes() as usize + super::FILE_OVERHEAD);
        record::encode(&mut contents, &self.head, self.sections.iter().map(Ok))
            .expect("memory takes all");
        contents
    }
}

/// Says whether an `interval` has passed, and if so starts the next.
fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let is_due = last.elapsed() >= interval;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

impl Writer {
    pub fn new(shared: Arc<Shared>) -> Self {
        let now = Instant::now();
        Self { shared, next_note: now, last_flush: now, last_scan: now, failed_until: None }
    }

    /// Works until the sender of the `orders` is gone.
    pub fn run(mut self, orders: &Receiver<Order>) {
        loop {
            let has_news = self.shared.files.index().has_untold() && !self.is_backing_off();
            let patience = if has_news {
                self.next_note.saturating_duration_since(Instant::now())
            } else {
                IDLE_INTERVAL
            };
            let first = match orders.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => return,
                other => other.ok(),
            };
            let mut files = Vec::new();
            for order in first
                .into_iter()
                .chain(orders.try_iter())
                .take(self.shared.files.store.parallelism())
            {
                match order {
                    Order::Write(file) => files.push(file),
                    Order::Trim(_done) => self.call(|shared| shared.files.trim()),
                    Order::Settle(_done) => {
                        self.write(std::mem::take(&mut files));
                        self.settle();
                    }
                }
            }
            self.write(files);
            self.keep_house();
        }
    }

    fn call<T>(&self, call: impl FnOnce(&Shared) -> T) -> T {
        self.shared.writing.time(|| call(&self.shared))
    }

    fn write(&mut self, new_files: Vec<NewFile>) {
        if new_files.is_empty() {
            return;
        }
        if self.is_backing_off() {
            new_files.iter().for_each(|file| self.shared.files.index().forget(file.name));
        } else {
            self.attempt(|Shared { files, .. }| {
                let written =
                    in_parallel(&new_files, |file| files.write(file.name, || file.contents()));
                written.into_iter().collect()
            });
        }
        let bytes = new_files.iter().map(NewFile::bytes).sum();
        self.shared.queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn is_backing_off(&self) -> bool {
        self.failed_until.is_some_and(|until| Instant::now() < until)
    }

    /// Makes a call that writes. Of failures in a row, it logs the first.
    fn attempt(&mut self, call: impl FnOnce(&Shared) -> io::Result<()>) {
        let (start, result) = (Instant::now(), self.call(call));
        if let (Err(cause), None) = (&result, self.failed_until) {
            tracing::warn!(
                "the disk cache in {} cannot be written ({cause}); until it can, new prefixes will not outlive this process",
                self.shared.files.store
            );
        }
        let pause = Some(start.elapsed()).filter(|&time| time > NOTE_INTERVAL).unwrap_or_default();
        self.failed_until = result.err().map(|_| Instant::now() + pause * BACK_OFF);
    }

    /// What fails here is done again later.
    fn keep_house(&mut self) {
        if self.is_backing_off() {
            return;
        }
        let Shared { files, journal, .. } = &*Arc::clone(&self.shared);
        // The others' files count too.
        if files.index().bytes() > files.budget {
            self.call(|_| files.trim());
        }
        if files.index().has_untold() && self.next_note <= Instant::now() {
            self.publish();
        }
        if is_due(&mut self.last_flush, FLUSH_INTERVAL) {
            self.call(|_| files.flush_times());
        }
        if is_due(&mut self.last_scan, SCAN_INTERVAL) {
            _ = self.call(|_| files.scan().and_then(|()| journal.summarise(files)));
        }
        if journal.has_old() {
            _ = self.call(|_| journal.delete_old(files));
        }
    }

    /// A note that cannot be written is tried again, and the files that it tells of serve this process meanwhile.
    fn publish(&mut self) {
        let failed = self.call(|Shared { files, journal, .. }| journal.publish(files)).is_err();
        self.next_note = Instant::now() + if failed { IDLE_INTERVAL } else { NOTE_INTERVAL };
    }

    /// Of two processes that end together, at least one sees the other's files, and so keeps to the budget.
    fn settle(&mut self) {
        let Shared { files, journal, .. } = &*Arc::clone(&self.shared);
        self.publish();
        if self.call(|_| journal.catch_up(files)).is_ok() {
            self.call(|_| files.trim());
            self.publish();
            _ = self.call(|_| journal.delete_old(files).and_then(|()| journal.summarise(files)));
        }
        self.call(|_| files.flush_times());
    }
}
