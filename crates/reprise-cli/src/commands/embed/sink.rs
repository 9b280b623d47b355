//! Where the vectors go: NumPy's format or JSON Lines. A file is written under another name until it is whole.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use reprise::Embeddings;
use serde::Serialize;
use serde_json::Value;

use super::records::{Record, is_json_lines};
use crate::output;

/// NumPy's header is padded to a multiple of 64 bytes. This holds any shape, so it can be written again in place.
const HEADER_BYTES: usize = 128;

pub enum Sink {
    Stdout,
    File(Partial),
}

pub struct Partial {
    file: File,
    path: PathBuf,
    final_path: PathBuf,
    is_npy: bool,
    rows: usize,
}

impl Sink {
    pub fn open(output: Option<&Path>, input: Option<&Path>) -> Result<Self> {
        let Some(output) = output.filter(|&path| path != Path::new("-")) else {
            return Ok(Self::Stdout);
        };
        let (name, is_npy) =
            (output.display(), output.extension().is_some_and(|it| it.eq_ignore_ascii_case("npy")));
        ensure!(
            is_npy || is_json_lines(output),
            "the format of '{name}' is not known; end its name in .npy or .jsonl"
        );
        let path = output.with_added_extension("partial");
        let real_input = input.and_then(|input| input.canonicalize().ok());
        let is_input = |path: &Path| real_input.is_some() && path.canonicalize().ok() == real_input;
        ensure!(
            !is_input(output) && !is_input(&path),
            "'{name}' would replace the input; choose another --output"
        );
        ensure!(!output.is_dir(), "'{name}' is a folder; choose another --output");
        // What an earlier run left stays until there is a vector to put in its place.
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|cause| unwritable(output, &cause))?;
        Ok(Self::File(Partial { file, path, final_path: output.into(), is_npy, rows: 0 }))
    }

    pub fn write(&mut self, records: &[Record], embeddings: &Embeddings) -> Result<()> {
        let Self::File(partial) = self else {
            return Ok(output::print(&json_lines(records, embeddings))?);
        };
        partial.append(records, embeddings).map_err(|cause| unwritable(&partial.final_path, &cause))
    }

    /// Gives the file its name.
    pub fn finish(self) -> Result<()> {
        let Self::File(Partial { file, path, final_path, .. }) = &self else { return Ok(()) };
        file.sync_all()
            .and_then(|()| fs::rename(path, final_path))
            .map_err(|cause| unwritable(final_path, &cause))
    }

    /// Adds to an `error` where the vectors so far can be found.
    pub fn abandon(self, error: Error) -> Error {
        match &self {
            Self::File(Partial { path, rows: rows @ 1.., .. }) => {
                anyhow!("{error}. The first {rows} vectors are in '{}'", path.display())
            }
            _ => error,
        }
    }
}

impl Partial {
    fn append(&mut self, records: &[Record], embeddings: &Embeddings) -> io::Result<()> {
        if self.rows == 0 {
            self.file.set_len(0)?;
        }
        match self.is_npy {
            true => self.append_rows(&embeddings.vectors)?,
            false => self.file.write_all(json_lines(records, embeddings).as_bytes())?,
        }
        self.rows += records.len();
        Ok(())
    }

    /// Brings the header up to date too, so that the file can be read however the run ends.
    fn append_rows(&mut self, vectors: &[Vec<f32>]) -> io::Result<()> {
        let (rows, width) = (self.rows + vectors.len(), vectors[0].len());
        let values = Vec::from_iter(vectors.iter().flatten().flat_map(|value| value.to_le_bytes()));
        self.file.seek(SeekFrom::Start((HEADER_BYTES + 4 * self.rows * width) as u64))?;
        self.file.write_all(&values)?;

        const START: &[u8] = b"\x93NUMPY\x01\x00";
        let len = HEADER_BYTES - START.len() - size_of::<u16>();
        let fields =
            format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
        let padded = format!("{fields:<0$}\n", len - 1);
        self.file.rewind()?;
        self.file.write_all(&[START, &(len as u16).to_le_bytes(), padded.as_bytes()].concat())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|it| it.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn unwritable(path: &Path, cause: &io::Error) -> Error {
    anyhow!(
        "cannot write '{}': {cause}; choose another --output, or free some space",
        path.display()
    )
}

fn json_lines(records: &[Record], Embeddings { vectors, usage, .. }: &Embeddings) -> String {
    #[derive(Serialize)]
    struct Line<'a> {
        line: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Value>,
        truncated: bool,
        embedding: &'a [f32],
    }
    let line = |(index, (record, embedding)): (usize, (&Record, &Vec<f32>))| {
        let truncated = usage.truncated.contains(&index);
        let line = Line { line: record.line, id: record.id.as_ref(), truncated, embedding };
        serde_json::to_string(&line).expect("its keys are strings") + "\n"
    };
    records.iter().zip(vectors).enumerate().map(line).collect()
}
