//! The file format of saved contexts and of the disk cache, as docs/state-files.md describes it.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAGIC: [u8; 8] = *b"REPRISE\0";
/// A file without pictures keeps the first version, which every release reads.
const VERSION: u32 = 1;
const VERSION_WITH_PICTURES: u32 = 2;

/// The first section of a file.
#[derive(Debug, PartialEq)]
pub struct Head {
    /// Identifies the weights, the arithmetic, and any tokens before these.
    pub key: u128,
    /// Identifies what the token ids mean.
    pub vocabulary: u128,
    /// Tokens whose state follows.
    pub processed: usize,
    pub tokens: Vec<u32>,
    /// Whether sections with pictures follow the messages.
    pub has_pictures: bool,
}

impl Head {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.key.to_le_bytes(), self.vocabulary.to_le_bytes()].concat();
        bytes.extend((self.processed as u32).to_le_bytes());
        bytes.extend(self.tokens.iter().flat_map(|token| token.to_le_bytes()));
        bytes
    }

    fn decode(bytes: &[u8], has_pictures: bool) -> Option<Self> {
        let (key, rest) = bytes.split_first_chunk()?;
        let (vocabulary, rest) = rest.split_first_chunk()?;
        let (processed, rest) = rest.split_first_chunk()?;
        let head = Self {
            key: u128::from_le_bytes(*key),
            vocabulary: u128::from_le_bytes(*vocabulary),
            processed: u32::from_le_bytes(*processed) as usize,
            tokens: rest.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
            has_pictures,
        };
        (head.processed <= head.tokens.len()).then_some(head)
    }
}

/// Writes a private file, which takes the place of any at `path` once it is whole and flushed. `sections` follow the head.
pub fn write(
    path: &Path,
    head: &Head,
    sections: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
) -> io::Result<()> {
    reprise_store::write_whole(path, true, |out| encode(out, head, sections))
}

/// The same file's bytes.
pub fn encode(
    out: &mut dyn Write,
    head: &Head,
    sections: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
) -> io::Result<()> {
    out.write_all(&MAGIC)?;
    let version = if head.has_pictures { VERSION_WITH_PICTURES } else { VERSION };
    out.write_all(&version.to_le_bytes())?;
    let mut checksum = 0;
    let mut write_section = |section: &[u8]| {
        checksum = xxh3_64_with_seed(section, checksum);
        out.write_all(&(section.len() as u64).to_le_bytes())?;
        out.write_all(section)?;
        out.write_all(&checksum.to_le_bytes())
    };
    write_section(&head.encode())?;
    for section in sections {
        write_section(section?.as_ref())?;
    }
    Ok(())
}

pub struct Reader {
    file: Box<dyn Read>,
    unread: u64,
    checksum: u64,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<(Self, Head)> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Self::new(Box::new(BufReader::new(File::open(path)?)), metadata.len())
    }

    /// For a file that is in memory.
    pub fn of_bytes(bytes: Vec<u8>) -> io::Result<(Self, Head)> {
        let len = bytes.len() as u64;
        Self::new(Box::new(Cursor::new(bytes)), len)
    }

    fn new(file: Box<dyn Read>, len: u64) -> io::Result<(Self, Head)> {
        let mut reader = Self { file, unread: len, checksum: 0 };
        if reader.unread < MAGIC.len() as u64 || reader.array()? != MAGIC {
            return Err(io::Error::new(ErrorKind::InvalidData, "it is not a reprise state file"));
        }
        let version = u32::from_le_bytes(reader.array()?);
        if ![VERSION, VERSION_WITH_PICTURES].contains(&version) {
            let problem = format!("it has format {version}, which needs a newer reprise");
            return Err(io::Error::new(ErrorKind::Unsupported, problem));
        }
        let head = Head::decode(&reader.section()?, version == VERSION_WITH_PICTURES)
            .ok_or_else(damaged)?;
        Ok((reader, head))
    }

    /// Reads and checks the next section.
    pub fn section(&mut self) -> io::Result<Vec<u8>> {
        let len = u64::from_le_bytes(self.array()?);
        self.unread = self.unread.checked_sub(len).ok_or_else(damaged)?;
        let mut section = vec![0; len as usize];
        self.file.read_exact(&mut section)?;
        self.checksum = xxh3_64_with_seed(&section, self.checksum);
        if u64::from_le_bytes(self.array()?) == self.checksum {
            Ok(section)
        } else {
            Err(damaged())
        }
    }

    /// Reads the next `count` sections, which must have `len` bytes each.
    pub fn sections(&mut self, count: usize, len: usize) -> io::Result<Vec<Vec<u8>>> {
        let sized =
            |section: Vec<u8>| if section.len() == len { Ok(section) } else { Err(damaged()) };
        (0..count).map(|_| self.section().and_then(sized)).collect()
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.unread = self.unread.checked_sub(N as u64).ok_or_else(damaged)?;
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// Errors of this kind, and no others, mean that a file's contents are bad.
pub fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is damaged or cut short")
}
