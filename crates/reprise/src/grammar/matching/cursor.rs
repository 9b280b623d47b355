//! A stream's matcher, which shares a large grammar's lexer with the other choices of its request.
//!
//! The lexer is most of a compiled grammar's memory, and it grows as it is used: llguidance builds its states
//! on demand. That work, which it calls fuel, is limited for each step, and a lexer that meets a limit fails for
//! good. With plain sharing, one stream could thus make another fail, or do its work and so save it from failing.
//!
//! So a stream takes a result from a shared lexer only if it is sure to have got the same alone. That is so
//! when the call would have been within the limits even with all the other streams' work added to it. Otherwise
//! the streams split into two groups, and each replays its calls on its group's fresh copy. In the worst case
//! every stream ends up alone with a copy.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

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
    history: Vec<Call>,
    place: Place,
    /// The states of the lexers that the stream has left. Alone, it might still have them all.
    earlier_states: usize,
}

/// A call that may make the lexer work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    ForcedTokens,
    Mask,
    Advance(u32),
}

/// Where a series of calls leads in one lexer. Streams that make the same calls do the same work, so it counts
/// as their own, whichever of them came first and did it.
#[derive(Clone, Copy, Default)]
struct Place {
    id: usize,
    /// What all those calls took.
    fuel: usize,
    /// What they took from the last mask on. llguidance's limit is on this.
    step_fuel: usize,
}

/// One copy of a grammar's lexer.
struct Lexer {
    /// The grammar as it was compiled.
    original: Arc<TokenParser>,
    /// A parser at the grammar's start. Its clones share this copy.
    start: TokenParser,
    /// What compiling took.
    initial_fuel: usize,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Streams that have ever used the lexer.
    users: usize,
    /// The calls that are known to succeed, by the id of the place before them.
    places: HashMap<(usize, Call), Place>,
    /// Where the two groups go when they split up.
    successors: [Weak<Lexer>; 2],
}

/// What all its streams have added to a lexer.
#[derive(Clone, Copy)]
struct Usage {
    fuel: usize,
    states: usize,
}

impl Cursor {
    pub fn new(original: Arc<TokenParser>) -> Self {
        if original.parser.lexer_stats().num_bytes < MIN_SHARED_BYTES {
            return Self { matcher: Matcher::new(Ok(original.deep_clone())), sharing: None };
        }
        let lexer = Lexer::copy(original);
        let (matcher, place) = (lexer.matcher(), Place::default());
        let sharing =
            Sharing { lexer, arrival: None, history: Vec::new(), place, earlier_states: 0 };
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
            let lexer = Arc::clone(&sharing.lexer);
            let mut log = lexer.log();
            let arrival = *sharing.arrival.get_or_insert_with(|| log.join());
            let (result, place) = lexer.measure(sharing.place, call, || run(&mut self.matcher));
            let is_alone = log.users == 1;
            match lexer.usage().filter(|_| !self.matcher.is_error()) {
                Some(usage)
                    if is_alone
                        || log.places.contains_key(&(sharing.place.id, call))
                        || sharing.is_within_limits(place, usage) =>
                {
                    sharing.place = log.record(sharing.place, call, place);
                    sharing.history.push(call);
                    return result;
                }
                // The failure is its own, and the copy is of no more use.
                None if is_alone => {
                    self.sharing = None;
                    return result;
                }
                _ => self.matcher = sharing.move_to(log.successor(arrival % 2, &lexer.original)),
            }
        }
    }

    /// Identifies its copy of the lexer, while that can be shared.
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
    /// Whether the stream would have reached `place` alone, even if it had needed all that the others built.
    /// There is a margin of two, since the work that a state takes varies a little with what is already known.
    fn is_within_limits(&self, place: Place, usage: Usage) -> bool {
        let limits = &self.lexer.start.limits;
        let others = usage.fuel.saturating_sub(place.fuel);
        place.step_fuel + 2 * others < limits.step_lexer_fuel as usize
            && 2 * (self.earlier_states + usage.states) < limits.max_lexer_states
    }

    /// Replays the stream's calls on another copy, and gives the matcher that has made them.
    fn move_to(&mut self, lexer: Arc<Lexer>) -> Matcher {
        self.earlier_states += self.lexer.usage().map_or(0, |usage| usage.states);
        (self.lexer, self.place) = (lexer, Place::default());
        let (mut matcher, mut log) = (self.lexer.matcher(), self.lexer.log());
        let is_first = *self.arrival.insert(log.join()) == 0;
        let last_mask = self.history.iter().rposition(|&call| call == Call::Mask);
        for (index, &call) in self.history.iter().enumerate() {
            // A failure stays in the matcher, for the next call to find.
            let ((), place) = self.lexer.measure(self.place, call, || match call {
                Call::ForcedTokens => drop(matcher.compute_ff_tokens()),
                // The first stream may stay alone, so it must leave the lexer as if it always had been.
                // For the others only the last mask matters, since its fuel counts towards the current step.
                Call::Mask if is_first || last_mask == Some(index) => {
                    drop(matcher.compute_mask_or_eos())
                }
                Call::Mask => {}
                Call::Advance(token) => drop(matcher.consume_token(token)),
            });
            self.place = log.record(self.place, call, place);
        }
        matcher
    }
}

impl Lexer {
    fn copy(original: Arc<TokenParser>) -> Arc<Self> {
        Arc::new(Self {
            start: original.deep_clone(),
            initial_fuel: original.parser.lexer_stats().total_fuel_spent,
            original,
            log: Mutex::default(),
        })
    }

    fn matcher(&self) -> Matcher {
        Matcher::new(Ok(self.start.clone()))
    }

    /// A stream holds this while it uses the lexer, so that it measures only its own work.
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` once it has failed.
    fn usage(&self) -> Option<Usage> {
        // This panics if an earlier call has panicked with the lexer locked.
        let stats = catch_unwind(AssertUnwindSafe(|| Ok(self.start.parser.lexer_stats()))).ok()?;
        let fuel = stats.total_fuel_spent - self.initial_fuel;
        (!stats.error).then_some(Usage { fuel, states: stats.num_states })
    }

    /// Makes `call` by means of `run`, and adds the fuel that it takes to `place`.
    fn measure<T>(&self, place: Place, call: Call, run: impl FnOnce() -> T) -> (T, Place) {
        let spent = || self.usage().map_or(0, |usage| usage.fuel);
        let (before, result) = (spent(), run());
        let fuel = spent().saturating_sub(before);
        let step_fuel = fuel + if call == Call::Mask { 0 } else { place.step_fuel };
        (result, Place { fuel: place.fuel + fuel, step_fuel, ..place })
    }
}

impl Log {
    fn join(&mut self) -> usize {
        self.users += 1;
        self.users - 1
    }

    /// Notes that `call` leads from one place to another. The first stream to get there has the say.
    fn record(&mut self, from: Place, call: Call, to: Place) -> Place {
        let id = self.places.len() + 1;
        *self.places.entry((from.id, call)).or_insert(Place { id, ..to })
    }

    fn successor(&mut self, group: usize, original: &Arc<TokenParser>) -> Arc<Lexer> {
        let sound = self.successors[group].upgrade().filter(|lexer| lexer.usage().is_some());
        sound.unwrap_or_else(|| {
            let lexer = Lexer::copy(Arc::clone(original));
            self.successors[group] = Arc::downgrade(&lexer);
            lexer
        })
    }
}
