//! Stored responses: the latest in memory, and all of them in a shared store if there is one.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::memory::Memory;
use super::shared::SharedResponses;
use crate::chat::Transcript;
use crate::error::Result;
use crate::scope::Scope;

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

    /// A response that is in memory needs no shared store, but another server may have deleted it there.
    pub async fn get(&self, scope: Scope, id: &str) -> Result<Option<Arc<Stored>>> {
        match (self.memory.get(scope, id), &self.shared) {
            (None, Some(shared)) => Ok(shared.read(scope, id).await?.map(Arc::new)),
            (Some(_), Some(shared)) if shared.is_deleted(scope, id).await => {
                self.memory.remove(scope, id);
                Ok(None)
            }
            (own, _) => Ok(own),
        }
    }

    /// The same for a thread that prepares a request.
    pub fn wait_for(&self, scope: Scope, id: &str) -> Result<Option<Arc<Stored>>> {
        tokio::runtime::Handle::current().block_on(self.get(scope, id))
    }

    pub async fn remove(&self, scope: Scope, id: &str) -> Result<Option<Arc<Stored>>> {
        let stored = self.get(scope, id).await?;
        if let (Some(_), Some(shared)) = (&stored, &self.shared) {
            shared.delete(scope, id).await?;
        }
        self.memory.remove(scope, id);
        Ok(stored)
    }
}
