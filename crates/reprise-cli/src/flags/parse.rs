//! Parsers for flags' values. They refuse what no model could take before one is downloaded.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::PathBuf;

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

/// A file that is opened only later, perhaps after a download.
pub fn existing_file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.metadata()?.is_file() {
        true => Ok(path),
        false => Err(anyhow::anyhow!("it is not a file")),
    })
}

/// A number of bytes. Units are powers of 1,024, as for memory.
pub fn size(text: &str) -> Parsed<u64> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes.filter(|&bytes| bytes >= 4 << 10).ok_or("must be 4KiB or more, written like 64MiB or 2G")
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
