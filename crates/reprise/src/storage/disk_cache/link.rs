//! A process's link to a store: the two threads that call it, and what the engine may know of them without waiting.
//!
//! The *writer* writes and deletes files and notes. The *listener* reads the others' notes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use reprise_store::{Outage, Store};

use super::PAUSE;
use super::files::Files;
use super::journal::Journal;
use super::writer::{NewFile, Order, Writer};

/// How often the notes are read while no request asks for that.
const LISTEN_INTERVAL: Duration = Duration::from_secs(5);
/// No request waits for a store that takes longer than this over a call.
const PROMPT: Duration = Duration::from_millis(if cfg!(test) { 2000 } else { 500 });
/// A store that has taken so long over a call counts as absent. Nothing is read from it, and no process waits for it to end.
const STALLED: Duration = Duration::from_secs(if cfg!(test) { 3 } else { 10 });

/// The threads end when it is dropped, or once their calls return.
pub struct Link {
    pub shared: Arc<Shared>,
    orders: Sender<Order>,
    wake_listener: SyncSender<()>,
}

/// What the threads have in common.
pub struct Shared {
    pub files: Files,
    pub journal: Journal,
    /// The bytes that have been sent to the writer, and that it has not dealt with.
    pub queued_bytes: AtomicU64,
    pub writing: Pulse,
    listening: Pulse,
    /// The readings of the notes that have been asked for, and the latest of them that has been made.
    asked: AtomicU64,
    answered: AtomicU64,
    /// When a restore last gave up on the store.
    too_slow_at: Mutex<Option<Instant>>,
}

/// How long a thread's calls take.
#[derive(Default)]
pub struct Pulse(Mutex<Beat>);

#[derive(Default)]
struct Beat {
    busy_since: Option<Instant>,
    last_call: Duration,
}

/// A request's wait for the files that other processes had written when it came.
pub struct CatchUp {
    shared: Arc<Shared>,
    number: u64,
    start: Instant,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pulse {
    pub fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        lock(&self.0).busy_since = Some(start);
        let result = call();
        *lock(&self.0) = Beat { busy_since: None, last_call: start.elapsed() };
        result
    }

    /// Leaves a call's time out of the record unless it stalls, since it says nothing of the next ones.
    pub fn watch<T>(&self, call: impl FnOnce() -> T) -> T {
        let last_call = lock(&self.0).last_call;
        let result = self.time(call);
        lock(&self.0).last_call = last_call;
        result
    }

    /// Whether its last call was quick, and any that is under way has been so far.
    pub fn is_prompt(&self) -> bool {
        let Beat { busy_since, last_call } = *lock(&self.0);
        last_call < PROMPT && busy_since.is_none_or(|start| start.elapsed() < PROMPT)
    }

    pub fn is_stalled(&self) -> bool {
        lock(&self.0).busy_since.is_some_and(|start| start.elapsed() > STALLED)
    }
}

impl Link {
    /// The process's one link to a store. Engines share it, or each would have an index of its own.
    pub fn shared(location: &Path, budget: u64) -> io::Result<Arc<Self>> {
        static OPEN: Mutex<Vec<(PathBuf, Weak<Link>)>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        open.retain(|(_, link)| link.strong_count() > 0);
        let mut same = open.iter().filter(|it| it.0 == location).filter_map(|it| it.1.upgrade());
        if let Some(link) = same.find(|link| link.shared.files.budget == budget) {
            return Ok(link);
        }
        let link = Arc::new(Self::new(reprise_store::open(location)?, budget)?);
        open.push((location.into(), Arc::downgrade(&link)));
        Ok(link)
    }

    /// Waits until it knows the store's files and has kept to the budget, unless the store has stalled.
    pub fn new(store: Box<dyn Store>, budget: u64) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            files: Files::new(store, budget),
            journal: Journal::new(),
            queued_bytes: 0.into(),
            writing: Pulse::default(),
            listening: Pulse::default(),
            asked: 1.into(),
            answered: 0.into(),
            too_slow_at: Mutex::default(),
        });
        let ((orders, inbox), (wake_listener, alarm)) = (mpsc::channel(), mpsc::sync_channel(1));
        let (writer, listener) = (Writer::new(Arc::clone(&shared)), Arc::clone(&shared));
        let thread = |name: &str| std::thread::Builder::new().name(name.into());
        thread("reprise-disk").spawn(move || writer.run(&inbox))?;
        thread("reprise-notes").spawn(move || listener.listen(&alarm))?;
        while shared.answered.load(Ordering::Acquire) == 0 && !shared.listening.is_stalled() {
            std::thread::sleep(PAUSE);
        }
        // A first reading lists all the files, so its time says nothing of the next ones.
        lock(&shared.listening.0).last_call = Duration::ZERO;
        let link = Self { shared, orders, wake_listener };
        link.wait_for(Order::Trim);
        Ok(link)
    }

    pub fn files(&self) -> &Files {
        &self.shared.files
    }

    pub fn write(&self, file: NewFile) {
        self.shared.queued_bytes.fetch_add(file.bytes(), Ordering::Relaxed);
        let _ = self.orders.send(Order::Write(file));
    }

    /// Gives the writer an order, and waits until it has dealt with all up to that one, or is not worth waiting for.
    pub fn wait_for(&self, order: fn(Sender<()>) -> Order) {
        let (done, is_done) = mpsc::channel();
        let _ = self.orders.send(order(done));
        let start = Instant::now();
        while is_done.recv_timeout(PROMPT) == Err(RecvTimeoutError::Timeout)
            && self.is_worth_waiting_for(start)
        {}
    }

    /// Whether to go on with a wait for the writer that began at `start`. A quick store gets all the time that it needs.
    pub fn is_worth_waiting_for(&self, start: Instant) -> bool {
        let writing = &self.shared.writing;
        !writing.is_stalled() && (writing.is_prompt() || start.elapsed() < STALLED)
    }

    /// Has the notes read, without waiting for that.
    pub fn catch_up(&self) -> CatchUp {
        let number = self.shared.asked.fetch_add(1, Ordering::AcqRel) + 1;
        let _ = self.wake_listener.try_send(());
        CatchUp { shared: Arc::clone(&self.shared), number, start: Instant::now() }
    }

    /// Whether a restore should try the store.
    pub fn is_worth_reading(&self) -> bool {
        let was_too_slow = lock(&self.shared.too_slow_at).is_some_and(|at| at.elapsed() < STALLED);
        !was_too_slow && !self.shared.listening.is_stalled()
    }

    /// Keeps restores away from the store for a while.
    pub fn note_too_slow(&self) {
        tracing::warn!(
            "the disk cache in {} is too slow to read, so prompts are computed again",
            self.files().store
        );
        *lock(&self.shared.too_slow_at) = Some(Instant::now());
    }
}

impl Shared {
    /// The listener's thread.
    fn listen(&self, alarm: &Receiver<()>) {
        let outage = Outage::default();
        loop {
            let number = self.asked.load(Ordering::Acquire);
            let result = self.listening.time(|| self.journal.catch_up(&self.files));
            if let Some(cause) = outage.begun_by(&result) {
                tracing::warn!(
                    "the disk cache in {} cannot be listed ({cause}); until it can, other processes' prefixes are not found",
                    self.files.store
                );
            }
            if result.is_err() {
                lock(&self.listening.0).last_call = Duration::MAX;
            }
            self.answered.store(number, Ordering::Release);
            if alarm.recv_timeout(LISTEN_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }
}

impl CatchUp {
    /// Whether the index has those files, or they are not worth waiting for any longer.
    pub fn is_over(&self) -> bool {
        self.shared.answered.load(Ordering::Acquire) >= self.number
            || !self.shared.listening.is_prompt()
            || self.start.elapsed() > PROMPT
    }
}
