//! How far encoding may go before it gives up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Error;

/// Counting this many tokens takes milliseconds, so it is done however small the limit is.
const ALWAYS_COUNTED: usize = 1 << 15;

/// What stops the encoding of a text. The default never does.
#[derive(Clone, Debug)]
pub(crate) struct Budget {
    /// The most tokens that the caller can use.
    pub limit: usize,
    /// Set from another thread once nobody waits for the result.
    pub cancel: Option<Arc<AtomicBool>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { limit: usize::MAX, cancel: None }
    }
}

impl Budget {
    /// Counting goes on past the limit up to here, since an agent works out from the exact count
    /// how much of its history to drop.
    pub fn most_counted(&self) -> usize {
        self.limit.saturating_mul(2).max(ALWAYS_COUNTED)
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Fails if there is no point in going on with a text of at least so many tokens.
    pub fn check_progress(&self, tokens: usize) -> Result<(), Error> {
        if self.is_cancelled() {
            return Err(Error::Cancelled);
        }
        if tokens > self.most_counted() { self.check_fit(tokens) } else { Ok(()) }
    }

    /// Fails if so many tokens are over the limit.
    pub fn check_fit(&self, tokens: usize) -> Result<(), Error> {
        let limit = self.limit;
        if tokens > limit { Err(Error::TooManyTokens { tokens, limit }) } else { Ok(()) }
    }
}
