//! What every reply says about itself: what it cost, and what it takes to repeat it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use reprise_surface::answer::Meter;
use serde_json::{Value, json};

use crate::log::Record;
use crate::served::Served;

/// The counts and times, in llama.cpp's spelling, and why the prompt was not reused.
pub fn timings(meter: &Meter, record: &Record) -> Value {
    let milliseconds = |time: Duration| time.as_micros() as f64 / 1e3;
    json!({
        "cache_n": meter.cached,
        "prompt_n": meter.fresh(),
        "prompt_ms": milliseconds(meter.prompt_time),
        "prompt_per_second": meter.prefill_rate().unwrap_or(0.0),
        "predicted_n": meter.generated,
        "predicted_ms": milliseconds(meter.decode_time()),
        "predicted_per_second": meter.decode_rate().unwrap_or(0.0),
        "draft_n": meter.drafted,
        "draft_n_accepted": meter.accepted,
        "cache_misses": record.misses(),
    })
}

pub fn fingerprint(served: &Served) -> String {
    format!("fp_{:032x}", served.fingerprint())
}

/// The prefix, and 128 bits that no client can guess.
pub fn new_id(prefix: &str) -> String {
    let state = RandomState::new();
    format!("{prefix}{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
