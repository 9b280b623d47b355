//! Parsers for flags' values. They refuse what no model could take before one is downloaded.

use std::fs::File;
use std::ops::RangeInclusive;

use clap::builder::{PathBufValueParser, RangedU64ValueParser, TypedValueParser};

use crate::input;

type Parsed<T> = Result<T, &'static str>;

/// No context is longer, and sums of such lengths cannot overflow.
pub const MAX_TOKENS: u64 = 1 << 30;

pub fn count(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

/// The text of a template or a grammar, which means the same whatever its line endings.
pub fn source_file() -> impl TypedValueParser<Value = String> {
    PathBufValueParser::new()
        .try_map(|path| anyhow::Ok(input::read_all(File::open(path)?)?.replace("\r\n", "\n")))
}

/// A number of bytes. Units are powers of 1,024, as for memory.
pub fn size(text: &str) -> Parsed<u64> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes.filter(|&bytes| bytes >= 4 << 10).ok_or("must be 4KiB or more, written like 64MiB or 2G")
}

fn number(text: &str, is_valid: fn(f32) -> bool, problem: &'static str) -> Parsed<f32> {
    text.parse().ok().filter(|&x: &f32| x.is_finite() && is_valid(x)).ok_or(problem)
}

pub fn finite(text: &str) -> Parsed<f32> {
    number(text, |_| true, "must be a finite number")
}

pub fn positive(text: &str) -> Parsed<f32> {
    number(text, |x| x > 0.0, "must be a number above 0")
}

pub fn from_zero(text: &str) -> Parsed<f32> {
    number(text, |x| x >= 0.0, "must be a number, 0 or more")
}

pub fn from_one(text: &str) -> Parsed<f32> {
    number(text, |x| x >= 1.0, "must be a number, 1 or more")
}

pub fn share(text: &str) -> Parsed<f32> {
    number(text, |x| (0.0..=1.0).contains(&x), "must be a number from 0 to 1")
}

pub fn logit_bias(text: &str) -> Parsed<(u32, f32)> {
    let pair =
        text.split_once('=').and_then(|(id, bias)| Some((id.parse().ok()?, bias.parse().ok()?)));
    pair.filter(|&(_, bias)| bias < f32::INFINITY)
        .ok_or("must be a token id and a bias, like 42=-1.5 or 42=-inf")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_a_forgotten_unit_is_refused() {
        assert_eq!(["64MiB", "64m", "64 MB", "67108864"].map(size), [Ok(64 << 20); 4]);
        assert_eq!(size("1.5G"), Ok(3 << 29));
        for text in ["64", "", "-1G", "1,5G", "99999999999T", "lots"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
