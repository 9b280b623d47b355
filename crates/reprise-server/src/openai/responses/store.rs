//! Stored responses: the latest in memory, and all of them in a shared store if there is one.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::memory::Memory;
use super::shared::{PATIENCE, SharedResponses};
use crate::chat::Transcript;
use crate::error::{Error, Result};
use crate::scope::Scope;

/// Responses that one request reads at a time.
const PARALLEL: usize = 16;

pub struct Store {
    memory: Memory,
    shared: Option<SharedResponses>,
}

pub struct Stored {
    pub json: String,
    /// All turns up to its own, so it outlives the responses before it. Instructions are not among them.
    pub transcript: Transcript,
}

impl Store {
    pub fn new(shared: Option<SharedResponses>) -> Self {
        Self { memory: Memory::default(), shared }
    }

    /// Other servers can find the response once the future is ready, unless the shared store has failed.
    pub fn insert(&self, scope: Scope, id: &str, stored: Stored) -> Option<BoxFuture<'static, ()>> {
        let stored = Arc::new(stored);
        self.memory.insert(scope, id.into(), Arc::clone(&stored));
        Some(self.shared.as_ref()?.write(scope, id, stored))
    }

    /// Whether other servers store responses too, so that [`Self::recall`] has anything to do.
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Brings memory up to date on these responses, within the time that one call may take. One that is in memory needs no
    /// shared store, but another server may have deleted it there.
    pub async fn recall(&self, scope: Scope, ids: impl IntoIterator<Item = String>) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        let recall = async |id: String| {
            if self.memory.get(scope, &id).is_none() {
                shared
                    .read(scope, &id)
                    .await?
                    .into_iter()
                    .for_each(|it| self.memory.insert(scope, id.clone(), it.into()));
            } else if shared.is_deleted(scope, &id).await {
                self.memory.remove(scope, &id);
            }
            Ok(())
        };
        let ids = Vec::from_iter(ids);
        let all = stream::iter(ids.clone()).map(recall).buffer_unordered(PARALLEL).try_collect();
        let has_all = || ids.iter().all(|id| self.memory.get(scope, id).is_some());
        match timeout(PATIENCE, all).await {
            Ok(result) => result,
            Err(_) if has_all() => Ok(()),
            Err(_) => {
                shared.note_too_slow();
                Err(Error::StoreUnavailable)
            }
        }
    }

    /// It looks only in memory.
    pub fn get(&self, scope: Scope, id: &str) -> Option<Arc<Stored>> {
        self.memory.get(scope, id)
    }

    /// Says whether it was stored.
    pub async fn remove(&self, scope: Scope, id: &str) -> Result<bool> {
        self.recall(scope, [id.to_owned()]).await?;
        if let (Some(_), Some(shared)) = (self.get(scope, id), &self.shared) {
            shared.delete(scope, id).await?;
        }
        Ok(self.memory.remove(scope, id).is_some())
    }
}
