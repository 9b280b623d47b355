//! Responses in a folder or a bucket, where other servers find them. docs/replicas.md has the format.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reprise_store::{Outage, in_parallel};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use super::memory::MAX_BYTES;
use super::store::Stored;
use crate::chat::Transcript;
use crate::error::{Error, Result};
use crate::scope::Scope;

const VERSION: u32 = 1;
const FOLDER: &str = "responses";
/// How long a request waits for the store.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// The same for a response that is in memory, and has most likely not been deleted.
const SHORT_PATIENCE: Duration = Duration::from_millis(500);
/// After it has waited in vain, others do not for so long.
const AVOIDED_FOR: Duration = Duration::from_secs(10);
/// Each call has a thread, which a store that hangs keeps.
const MAX_CALLS: usize = 128;
/// The files are counted each time that this share of the budget has been written.
const TRIM_SHARE: u64 = 16;
/// What a response counts as at least.
const LEAST_BYTES: u64 = 4096;
/// How long the empty file of a deleted response stays, for the servers that have it in memory.
const MARK_LIFETIME: Duration = Duration::from_secs(30 * 86_400);

/// A store of responses that several servers share, within a budget.
#[derive(Clone)]
pub struct SharedResponses(Arc<Shared>);

struct Shared {
    store: Box<dyn reprise_store::Store>,
    budget: u64,
    written_since_trim: AtomicU64,
    calls: Arc<Semaphore>,
    timed_out_at: Mutex<Option<Instant>>,
    outage: Outage,
    trimming: Outage,
}

#[derive(Serialize, Deserialize)]
struct File<'a> {
    version: u32,
    #[serde(borrow)]
    response: &'a RawValue,
    turns: Cow<'a, Transcript>,
}

/// An id comes from a client, so only its digest is a name.
fn file_name(scope: Scope, id: &str) -> String {
    let digest = digest(&SHA256, format!("{}\n{id}", scope.0).as_bytes());
    let hex: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{FOLDER}/{hex}.json")
}

impl SharedResponses {
    /// `location` is a folder or a bucket's URL, as for the disk cache.
    pub fn open(location: &Path, budget: u64) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            store: reprise_store::open(location)?,
            budget,
            written_since_trim: budget.into(),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            timed_out_at: Mutex::default(),
            outage: Outage::default(),
            trimming: Outage::default(),
        })))
    }

    /// The writing begins at once, and goes on if the future is dropped.
    pub(super) fn write(
        &self,
        scope: Scope,
        id: &str,
        stored: Arc<Stored>,
    ) -> BoxFuture<'static, ()> {
        let name = file_name(scope, id);
        let written = self.call(move |shared| {
            let response = serde_json::from_str(&stored.json)?;
            let json = serde_json::to_vec(&File {
                version: VERSION,
                response,
                turns: Cow::Borrowed(&stored.transcript),
            })?;
            shared.write(&name, json)
        });
        Box::pin(async { _ = written.await })
    }

    pub(super) async fn read(&self, scope: Scope, id: &str) -> Result<Option<Stored>> {
        if self.0.is_avoided() {
            return Err(Error::StoreUnavailable);
        }
        let name = file_name(scope, id);
        let read = self.call(move |shared| match shared.store.read(&name, 2 * MAX_BYTES as u64) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Ok(json) if json.is_empty() => Ok(None),
            json => Ok(decode(&json?)
                .inspect_err(|cause| {
                    tracing::warn!(
                        "{name} in {} {cause}, so it counts as not stored",
                        shared.store
                    );
                })
                .ok()),
        });
        read.await
    }

    /// Whether it is known to have been deleted.
    pub(super) async fn is_deleted(&self, scope: Scope, id: &str) -> bool {
        let name = file_name(scope, id);
        let is_empty = move |shared: &Shared| match shared.store.read(&name, 0) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {
                Ok(false)
            }
            other => other.map(|_| true),
        };
        !self.0.is_avoided()
            && matches!(timeout(SHORT_PATIENCE, self.call(is_empty)).await, Ok(Ok(true)))
    }

    /// An empty file takes its place, which tells the servers that have it in memory.
    pub(super) async fn delete(&self, scope: Scope, id: &str) -> Result<()> {
        let name = file_name(scope, id);
        self.call(move |shared| shared.write(&name, Vec::new())).await
    }

    /// Keeps requests away from the store for a while.
    pub(super) fn note_too_slow(&self) {
        self.0.note_too_slow();
    }

    /// Starts a call on a thread of its own, and waits for it within bounds.
    fn call<T: Send + 'static, F: FnOnce(&Shared) -> io::Result<T> + Send + 'static>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (shared, (report, result)) = (Arc::clone(&self.0), oneshot::channel());
        if let Ok(permit) = Arc::clone(&shared.calls).try_acquire_owned() {
            let shared = Arc::clone(&shared);
            // Without a thread the sender is dropped, and the call has failed.
            _ = std::thread::Builder::new().name("reprise-responses".into()).spawn(move || {
                let (_held_to_the_end, result) = (permit, call(&shared));
                shared.note(&result);
                _ = report.send(result);
                shared.trim_if_due();
            });
        }
        async move {
            if shared.is_avoided() {
                return Err(Error::StoreUnavailable);
            }
            let result = timeout(PATIENCE, result).await.inspect_err(|_| shared.note_too_slow());
            result.ok().and_then(|sent| sent.ok()?.ok()).ok_or(Error::StoreUnavailable)
        }
    }
}

impl Shared {
    fn write(&self, name: &str, json: Vec<u8>) -> io::Result<()> {
        let bytes = json.len() as u64;
        if bytes > self.budget.min(2 * MAX_BYTES as u64) {
            return Err(io::Error::other(format!(
                "a response of {bytes} bytes is too large for it"
            )));
        }
        self.written_since_trim.fetch_add(bytes.max(LEAST_BYTES), Ordering::Relaxed);
        self.store.remake();
        self.store.write(name, json)
    }

    /// Deletes the oldest files that are beyond the budget, whichever server wrote them.
    fn trim_if_due(&self) {
        let reset = |written| (written >= self.budget / TRIM_SHARE).then_some(0);
        if self
            .written_since_trim
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, reset)
            .is_err()
        {
            return;
        }
        let mut files = self.store.list(FOLDER).unwrap_or_default();
        files.retain(|file| file.name.strip_suffix(".json").is_some_and(|hex| hex.len() == 64));
        files.sort_by_key(|file| std::cmp::Reverse(file.modified));
        let mut bytes = 0;
        files.retain(|file| {
            if file.bytes == 0 {
                return file.modified.elapsed().is_ok_and(|age| age > MARK_LIFETIME);
            }
            bytes += file.bytes.max(LEAST_BYTES);
            bytes > self.budget
        });
        for files in files.chunks(self.store.parallelism()) {
            let deleted =
                in_parallel(files, |file| self.store.delete(&format!("{FOLDER}/{}", file.name)));
            if let Some(cause) =
                self.trimming.begun_by(&deleted.into_iter().collect::<io::Result<()>>())
            {
                tracing::warn!(
                    "responses in {} cannot be deleted ({cause}), so they outgrow their size",
                    self.store
                );
            }
        }
    }

    fn note_too_slow(&self) {
        *self.timed_out_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        self.note::<()>(&Err(ErrorKind::TimedOut.into()));
    }

    fn is_avoided(&self) -> bool {
        let timed_out_at = *self.timed_out_at.lock().unwrap_or_else(PoisonError::into_inner);
        timed_out_at.is_some_and(|at| at.elapsed() < AVOIDED_FOR)
    }

    fn note<T>(&self, result: &io::Result<T>) {
        if let Some(cause) = self.outage.begun_by(result) {
            tracing::warn!(
                "the responses in {} cannot be used ({cause}); until they can, each server knows only its own",
                self.store
            );
        }
    }
}

/// The error continues a file's name.
fn decode(json: &[u8]) -> Result<Stored, &'static str> {
    let file: File<'_> =
        serde_json::from_slice(json).map_err(|_| "is damaged, or needs a newer reprise")?;
    if file.version != VERSION {
        return Err("needs a newer reprise");
    }
    Ok(Stored { json: file.response.get().into(), transcript: file.turns.into_owned() })
}
