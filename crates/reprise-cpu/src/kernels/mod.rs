//! Arithmetic on one thread, written once for every instruction set.
//!
//! Weights are packed in panels of 16 rows, and a lane is a row. So each output adds its terms in order,
//! whatever the vector width, the tile or the thread, and no sum crosses lanes.

// Index loops over a tile's fixed size unroll into registers, and iterator adapters may not be inlined.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "x86_64")]
mod amx;
pub mod attention;
pub mod blocks;
pub mod dense;
pub mod inputs;
pub mod kv;
pub mod low_rank;
mod packing;
pub mod quantised;
pub mod recurrent;
pub mod rows;
mod runs;

/// Bytes ahead of its reading at which a product prefetches weights.
const PREFETCH_DISTANCE: usize = 1536;

/// Runs `$body` with `$size` as a constant equal to `$count`, which is one of the listed values.
macro_rules! with_constant {
    ($size:ident = $count:expr, [$($value:literal),*], $body:expr) => {
        match $count {
            $($value => {
                const $size: usize = $value;
                $body
            })*
            _ => unreachable!("no tile has this size"),
        }
    };
}
use with_constant;

/// Runs `$body` with `$panels` as a constant equal to the set's [`PANELS`](crate::simd::Simd::PANELS).
macro_rules! with_panels {
    ($panels:ident of $set:ty, $body:expr) => {
        if const { <$set>::PANELS == 1 } {
            const $panels: usize = 1;
            $body
        } else {
            const $panels: usize = crate::simd::MAX_PANELS;
            $body
        }
    };
}
use with_panels;
