//! The thread that writes and deletes the disk cache's files, and tells other processes of them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use reprise_store::{Outage, in_parallel};

use super::link::Shared;
use crate::storage::record::{self, Head};

/// The least time between two notes, which bounds their number.
const NOTE_INTERVAL: Duration = Duration::from_millis(50);
/// How often it looks for work of its own.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the files' times of use are stored. Storing them for each use would cost a long chat a system call
/// for every page in every turn.
const FLUSH_INTERVAL: Duration = Duration::from_secs(30);
/// How often all files are listed, which finds those of a process that died before it had told of them.
const SCAN_INTERVAL: Duration = Duration::from_secs(600);
/// After a failure, files are dropped for so many times as long as it took. So an absent store is tried now and then, and a
/// disk that refuses at once is tried again with the next file.
const BACK_OFF: u32 = 4;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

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
    /// The earliest time for the next note, and that while files are waiting too.
    next_note: Instant,
    next_note_among_files: Instant,
    last_flush: Instant,
    last_scan: Instant,
    /// Until then, files are dropped.
    back_off_until: Instant,
    files_outage: Outage,
    notes_outage: Outage,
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
        Self {
            shared,
            next_note: now,
            next_note_among_files: now,
            last_flush: now,
            last_scan: now,
            back_off_until: now,
            files_outage: Outage::default(),
            notes_outage: Outage::default(),
        }
    }

    /// Works until the sender of the `orders` is gone.
    pub fn run(mut self, orders: &Receiver<Order>) {
        loop {
            let patience = match self.shared.journal.has_news(&self.shared.files) {
                true => self
                    .next_note
                    .max(self.back_off_until)
                    .saturating_duration_since(Instant::now()),
                false => IDLE_INTERVAL,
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
        self.shared.writing.watch(|| call(&self.shared))
    }

    fn write(&mut self, new_files: Vec<NewFile>) {
        let (Shared { files, writing, queued_bytes, .. }, start) = (&*self.shared, Instant::now());
        if start < self.back_off_until {
            new_files.iter().for_each(|file| files.index().forget(file.name));
        } else if !new_files.is_empty() {
            let written = writing.time(|| {
                in_parallel(&new_files, |file| files.write(file.name, || file.contents()))
            });
            let result = written.into_iter().collect::<io::Result<()>>();
            if let Some(cause) = self.files_outage.begun_by(&result) {
                tracing::warn!(
                    "the disk cache in {} cannot be written ({cause}); until it can, new prefixes will not outlive this process",
                    files.store
                );
            }
            if result.is_err() && start.elapsed() > NOTE_INTERVAL {
                self.back_off_until =
                    Instant::now() + (start.elapsed() * BACK_OFF).min(LONGEST_BACK_OFF);
            }
        }
        queued_bytes.fetch_sub(new_files.iter().map(NewFile::bytes).sum(), Ordering::Relaxed);
    }

    /// What fails here is done again later.
    fn keep_house(&mut self) {
        let (Shared { files, journal, queued_bytes, .. }, now) =
            (&*Arc::clone(&self.shared), Instant::now());
        if now < self.back_off_until {
            return;
        }
        self.call(|_| files.leave_room());
        // The others' files count too.
        self.call(|_| files.trim());
        let has_files = queued_bytes.load(Ordering::Relaxed) > 0;
        if journal.has_news(files)
            && now >= if has_files { self.next_note_among_files } else { self.next_note }
        {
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
        let (Shared { files, journal, .. }, start) = (&*self.shared, Instant::now());
        let result =
            self.call(|_| journal.publish(files)).inspect_err(|cause| _ = files.notes_full(cause));
        if let Some(cause) = self.notes_outage.begun_by(&result) {
            tracing::warn!(
                "no note can be written in {} ({cause}); until one can, other processes find this one's prefixes late",
                files.store
            );
        }
        self.next_note =
            Instant::now() + if result.is_err() { IDLE_INTERVAL } else { NOTE_INTERVAL };
        // Notes take a fifth of the time at most while there are files to write.
        self.next_note_among_files = self.next_note.max(Instant::now() + 4 * start.elapsed());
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
