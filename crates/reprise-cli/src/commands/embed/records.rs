//! The texts to embed: plain lines, or JSON Lines.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use serde_json::Value;

use crate::input::MAX_BYTES;

/// A group ends with so many texts, or once it has so many bytes.
const GROUP_TEXTS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;

pub struct Record {
    /// Counted from 1.
    pub line: usize,
    /// A JSON object's `id`, if it has one.
    pub id: Option<Value>,
    pub text: String,
}

pub struct Records {
    reader: Box<dyn BufRead>,
    /// For JSON Lines, the field that has the text.
    field: Option<String>,
    /// Lines that have been read but not taken.
    ready: VecDeque<Vec<u8>>,
    line: usize,
    /// The line of the latest text.
    last_text: usize,
    /// Blank lines before that.
    pub blank: usize,
    /// The input's bytes, if it is a file.
    pub size: Option<u64>,
    /// Counts the bytes that are read, and is not drawn.
    counter: ProgressBar,
}

impl Records {
    pub fn open(path: Option<&Path>, field: Option<String>) -> Result<Self> {
        let path = path.filter(|&path| path != Path::new("-"));
        let (source, size): (Box<dyn Read>, _) = match path {
            Some(path) => {
                let unreadable = |cause| anyhow!("cannot read '{}': {cause}", path.display());
                let file = File::open(path).map_err(unreadable)?;
                let metadata = file.metadata().map_err(unreadable)?;
                ensure!(
                    !metadata.is_dir(),
                    "'{}' is a folder; name a file of texts",
                    path.display()
                );
                (Box::new(file), metadata.is_file().then_some(metadata.len()))
            }
            None if io::stdin().is_terminal() => {
                bail!("there are no texts; name a file, or give them through a pipe")
            }
            None => (Box::new(io::stdin()), None),
        };
        let counter = ProgressBar::hidden();
        // Bytes that are not UTF-8 pass through, so that they can be refused and not replaced.
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(counter.wrap_read(source));
        Ok(Self {
            reader: Box::new(BufReader::new(decoded)),
            field: field.or(path.is_some_and(is_json_lines).then(|| "text".into())),
            ready: VecDeque::new(),
            line: 0,
            last_text: 0,
            blank: 0,
            size,
            counter,
        })
    }

    /// The bytes of the input that have been read.
    pub fn position(&self) -> u64 {
        self.counter.position()
    }

    /// The next few texts. After the last there are none.
    pub fn next_group(&mut self) -> Result<Vec<Record>> {
        let (mut group, mut bytes) = (Vec::new(), 0);
        while group.len() < GROUP_TEXTS
            && bytes < GROUP_BYTES
            && let Some(line) =
                self.next_line().map_err(|cause| anyhow!("line {}: {cause}", self.line + 1))?
        {
            self.line += 1;
            bytes += line.len();
            if let Some(record) =
                self.record(&line).map_err(|cause| anyhow!("line {}: {cause}", self.line))?
            {
                self.blank += self.line - std::mem::replace(&mut self.last_text, self.line) - 1;
                group.push(record);
            }
        }
        Ok(group)
    }

    fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        if self.ready.is_empty() {
            let mut line = Vec::new();
            self.reader.by_ref().take(MAX_BYTES + 1).read_until(b'\n', &mut line)?;
            ensure!(line.len() as u64 <= MAX_BYTES, "it is over the limit of 16 MiB; split it");
            // In a file without a line feed, a carriage return ends a line.
            let end = if self.line == 0 && !line.ends_with(b"\n") { b'\r' } else { b'\n' };
            self.ready.extend(line.split_inclusive(|&byte| byte == end).map(Vec::from));
        }
        Ok(self.ready.pop_front())
    }

    /// `None` for a blank line.
    fn record(&self, line: &[u8]) -> Result<Option<Record>> {
        let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
        let text = text
            .ok_or_else(|| anyhow!("it is not UTF-8, or has a NUL byte; save it as UTF-8 text"))?;
        // Files that were joined have a mark wherever one of them began.
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        if text.trim().is_empty() {
            return Ok(None);
        }
        let Some(field) = &self.field else {
            return Ok(Some(Record { line: self.line, id: None, text: text.into() }));
        };
        let mut json: Value = serde_json::from_slice(&reprise::replace_lone_surrogates(
            text.as_bytes(),
        ))
        .map_err(|cause| {
            let cause = cause.to_string().replace("line 1 ", "");
            anyhow!("it is not JSON ({cause}); write each record as one object on one line")
        })?;
        let id = json.get("id").cloned();
        match if json.is_string() { Some(json) } else { json.get_mut(field).map(Value::take) } {
            Some(Value::String(text)) if !text.is_empty() => {
                Ok(Some(Record { line: self.line, id, text }))
            }
            Some(Value::String(_)) => bail!("its text is empty; give it one, or remove the line"),
            _ => bail!("it has no string `{field}`; name the field that has the text with --field"),
        }
    }
}

pub fn is_json_lines(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("jsonl") || it.eq_ignore_ascii_case("ndjson"))
}
