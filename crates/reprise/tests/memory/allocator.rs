//! The system's allocator, with counters.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static LARGEST: AtomicUsize = AtomicUsize::new(0);

/// Allocations and reallocations so far, on all threads.
pub fn calls() -> usize {
    CALLS.load(SeqCst)
}

pub fn live_bytes() -> usize {
    LIVE.load(SeqCst)
}

/// The most bytes that were allocated at once during `work`, beyond those before it.
pub fn peak_of(work: impl FnOnce()) -> usize {
    let before = live_bytes();
    PEAK.store(before, SeqCst);
    work();
    PEAK.load(SeqCst) - before
}

/// The largest allocation since the last call.
pub fn take_largest() -> usize {
    LARGEST.swap(0, SeqCst)
}

fn count(layout: Layout) -> Layout {
    CALLS.fetch_add(1, SeqCst);
    PEAK.fetch_max(LIVE.fetch_add(layout.size(), SeqCst) + layout.size(), SeqCst);
    LARGEST.fetch_max(layout.size(), SeqCst);
    layout
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to `System` unchanged. The provided `realloc` calls `alloc` and `dealloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(count(layout)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc_zeroed(count(layout)) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
