//! A stream's matcher, which shares a large grammar's lexer with the other choices of its request.
//!
//! The lexer is most of a compiled grammar's memory, and it grows as it is used: llguidance builds its states
//! on demand. That work is limited for each step, and a lexer that meets a limit fails for good. With plain
//! sharing, one stream could thus make another fail, or do its work and so save it from failing.
//!
//! So a shared lexer is trusted only while the work of all its streams together is well within what one stream
//! may do in a single step. Until then, none of them could have met a limit alone. After that they split into
//! two groups, and each replays its calls on its group's fresh copy. A stream that is alone with a copy
//! always trusts it.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::SimpleVob;
use llguidance::{Matcher, TokenParser};

use crate::Result;
use crate::grammar::failure;

/// A smaller lexer is simply copied for each stream.
const MIN_SHARED_BYTES: usize = 256 << 10;

pub struct Cursor {
    matcher: Matcher,
    sharing: Option<Sharing>,
}

#[derive(Clone)]
struct Sharing {
    lexer: Arc<Lexer>,
    /// How many streams used the lexer before this one did. `None` until this one does.
    arrival: Option<usize>,
    /// The states of the lexers that the stream has left. Alone, it might still have them all.
    earlier_states: usize,
    history: Vec<Call>,
}

/// A call that may make the lexer work.
#[derive(Clone, Copy)]
enum Call {
    ForcedTokens,
    Mask,
    Advance(u32),
}

/// One copy of a grammar's lexer.
struct Lexer {
    /// The grammar as it was compiled.
    original: Arc<TokenParser>,
    /// A parser at the grammar's start. Its clones share this copy.
    start: TokenParser,
    /// The work that compiling took.
    initial_fuel: usize,
    /// Streams that have ever used it.
    users: AtomicUsize,
    /// Where its streams go when it is exhausted.
    successors: Mutex<[Weak<Self>; 2]>,
}

impl Cursor {
    pub fn new(original: Arc<TokenParser>) -> Self {
        if original.parser.lexer_stats().num_bytes < MIN_SHARED_BYTES {
            return Self { matcher: Matcher::new(Ok(original.deep_clone())), sharing: None };
        }
        let lexer = Lexer::copy(original);
        let matcher = lexer.matcher();
        let sharing = Sharing { lexer, arrival: None, earlier_states: 0, history: Vec::new() };
        Self { matcher, sharing: Some(sharing) }
    }

    /// Whether the text matches the grammar, and nothing more can follow.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped() && !self.matcher.is_error()
    }

    /// The tokens that must come next. If this fails there are none, and [`Self::mask`] says why.
    pub fn forced_tokens(&mut self) -> Vec<u32> {
        self.call(Call::ForcedTokens, Matcher::compute_ff_tokens)
    }

    /// The bytes in which [`Self::forced_tokens`] has just found its tokens.
    pub fn forced_bytes(&mut self) -> Vec<u8> {
        self.matcher.compute_ff_bytes()
    }

    pub fn mask(&mut self) -> Result<SimpleVob> {
        self.call(Call::Mask, Matcher::compute_mask_or_eos).map_err(failure)
    }

    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.call(Call::Advance(token), |matcher| matcher.consume_token(token)).map_err(failure)
    }

    /// What `run` gives for a stream that shares nothing.
    fn call<T>(&mut self, call: Call, run: impl Fn(&mut Matcher) -> T) -> T {
        let Some(sharing) = &mut self.sharing else { return run(&mut self.matcher) };
        loop {
            let arrival = *sharing.arrival.get_or_insert_with(|| sharing.lexer.join());
            let result = run(&mut self.matcher);
            let is_alone = sharing.lexer.users.load(Ordering::SeqCst) == 1;
            if is_alone
                || !self.matcher.is_error() && sharing.lexer.has_room(sharing.earlier_states)
            {
                sharing.history.push(call);
                return result;
            }
            self.matcher = sharing.move_on(arrival % 2);
        }
    }

    /// Identifies its copy of the lexer, if that can be shared.
    #[cfg(test)]
    pub fn lexer_address(&self) -> Option<usize> {
        self.sharing.as_ref().map(|sharing| Arc::as_ptr(&sharing.lexer).addr())
    }
}

impl Clone for Cursor {
    fn clone(&self) -> Self {
        let Some(sharing) = &self.sharing else {
            return Self { matcher: self.matcher.deep_clone(), sharing: None };
        };
        let sharing = Sharing { arrival: None, ..sharing.clone() };
        Self { matcher: self.matcher.clone(), sharing: Some(sharing) }
    }
}

impl Sharing {
    /// Leaves the lexer for one of its successors, and gives a matcher at the same place in that.
    fn move_on(&mut self, group: usize) -> Matcher {
        self.earlier_states += self.lexer.usage().map_or(0, |usage| usage.states);
        self.lexer = self.lexer.successor(group);
        let is_first = *self.arrival.insert(self.lexer.join()) == 0;
        let mut matcher = self.lexer.matcher();
        // A failure stays in the matcher, for the next call to find.
        for &call in &self.history {
            match call {
                Call::Advance(token) => drop(matcher.consume_token(token)),
                // The first stream may stay alone, so it must leave the lexer as if it always had been.
                Call::Mask if is_first => drop(matcher.compute_mask_or_eos()),
                Call::Mask => {}
                Call::ForcedTokens => drop(matcher.compute_ff_tokens()),
            }
        }
        matcher
    }
}

/// What streams have added to a lexer.
struct Usage {
    fuel: usize,
    states: usize,
}

impl Lexer {
    fn copy(original: Arc<TokenParser>) -> Arc<Self> {
        Arc::new(Self {
            start: original.deep_clone(),
            initial_fuel: original.parser.lexer_stats().total_fuel_spent,
            original,
            users: AtomicUsize::new(0),
            successors: Mutex::default(),
        })
    }

    fn matcher(&self) -> Matcher {
        Matcher::new(Ok(self.start.clone()))
    }

    fn join(&self) -> usize {
        self.users.fetch_add(1, Ordering::SeqCst)
    }

    /// `None` once it has failed.
    fn usage(&self) -> Option<Usage> {
        // This panics if another call has panicked with the lexer locked.
        let stats = catch_unwind(AssertUnwindSafe(|| Ok(self.start.parser.lexer_stats()))).ok()?;
        let fuel = stats.total_fuel_spent - self.initial_fuel;
        (!stats.error).then_some(Usage { fuel, states: stats.num_states })
    }

    /// Only half of each limit counts, since the work that a state takes varies a little with what is known.
    fn has_room(&self, earlier_states: usize) -> bool {
        let limits = &self.start.limits;
        self.usage().is_some_and(|usage| {
            usage.fuel < limits.step_lexer_fuel as usize / 2
                && earlier_states + usage.states < limits.max_lexer_states / 2
        })
    }

    fn successor(&self, group: usize) -> Arc<Self> {
        let mut successors = self.successors.lock().unwrap_or_else(PoisonError::into_inner);
        successors[group].upgrade().filter(|lexer| lexer.has_room(0)).unwrap_or_else(|| {
            let lexer = Self::copy(Arc::clone(&self.original));
            successors[group] = Arc::downgrade(&lexer);
            lexer
        })
    }
}
