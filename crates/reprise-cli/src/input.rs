//! A text from a file or a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use reprise_formats::decode_text;

/// As much as a tokenizer takes.
pub const MAX_BYTES: u64 = 16 << 20;
const MAX_LINES_BYTES: u64 = 1 << 30;

/// The text of a file, or of stdin for `-`.
pub fn read_file(path: &Path) -> Result<String> {
    if path == Path::new("-") {
        return read_all(io::stdin()).map_err(|cause| anyhow!("cannot read stdin: {cause}"));
    }
    let text = File::open(path).map_err(Into::into).and_then(read_all);
    text.map_err(|cause| anyhow!("cannot read '{}': {cause}", path.display()))
}

/// Reads and decodes a whole text, up to [`MAX_BYTES`].
pub fn read_all(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the text is over the limit of 16 MiB; shorten it");
    Ok(decode_text(&bytes)?)
}

/// A file of JSON Lines, or stdin for `-`. If it is empty, the error ends with the `remedy`.
pub fn read_lines(path: &Path, remedy: &str) -> Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_LINES_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_LINES_BYTES, "it is over the limit of 1 GiB; split it");
        // A byte that is not UTF-8 spoils only its own line.
        let bytes = decode_text(&bytes).map_or(bytes, String::into_bytes);
        ensure!(!bytes.trim_ascii().is_empty(), "it is empty; {remedy}");
        Ok(bytes)
    };
    read().map_err(|cause| anyhow!("cannot read '{}': {cause}", path.display()))
}

/// Whether stdin has text, or is a pipe that may yet bring some. It reads nothing.
#[cfg(unix)]
pub fn stdin_may_have_text() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::{FileType, fstat};

    /// For a parent that closes the pipe once it has started us.
    const GRACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

    let stdin = rustix::stdio::stdin();
    let has_text = || rustix::io::ioctl_fionread(stdin).is_ok_and(|bytes| bytes > 0);
    // An empty pipe is ready only when its writer has gone.
    let is_open = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&GRACE)) == Ok(0);
    match fstat(stdin).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::Fifo) => is_open() || has_text(),
        Ok(FileType::RegularFile | FileType::Socket) => has_text(),
        _ => false,
    }
}

#[cfg(not(unix))]
pub fn stdin_may_have_text() -> bool {
    !io::IsTerminal::is_terminal(&io::stdin())
}
