//! A batch's output, which is also its record of what is done.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::task::{ID_PREFIX, Task};

pub struct Results {
    file: File,
    path: PathBuf,
}

impl Results {
    /// Takes the tasks that have a result out of `pending`. Errors, and a line that was cut short, are
    /// taken out of the file, so that their tasks run again.
    pub fn resume(path: &Path, pending: &mut Vec<Task>) -> io::Result<Self> {
        let file = reopen(path, pending).map_err(|cause| explain(path, &cause))?;
        Ok(Self { file, path: path.into() })
    }

    pub fn append(&mut self, line: &Value) -> io::Result<()> {
        let written = self.file.write_all(format!("{line}\n").as_bytes());
        written.map_err(|cause| explain(&self.path, &cause))
    }
}

fn explain(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot write results to '{}': {cause}", path.display()))
}

fn reopen(path: &Path, pending: &mut Vec<Task>) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return File::options().append(true).open(path);
    }
    let mut file = open_locked(path)?;
    let wanted: HashSet<_> = pending.iter().map(|task| task.id.clone()).collect();
    let (mut done, mut is_kept) = (HashSet::new(), Vec::new());
    for (number, line) in (1..).zip(BufReader::new(&file).split(b'\n')) {
        let refuse = |what| io::Error::other(format!("line {number} is {what}; name another file"));
        match Line::of(&line?) {
            Line::Answer(id) if wanted.contains(&id) => is_kept.push(done.insert(id)),
            Line::Answer(_) => return Err(refuse("the result of another request or model")),
            Line::Void => is_kept.push(false),
            Line::Foreign => return Err(refuse("not the result of a batch")),
        }
    }
    pending.retain(|task| !done.contains(&task.id));
    if is_kept.iter().all(|&is_kept| is_kept) && ends_in_a_whole_line(&mut file)? {
        return Ok(file);
    }

    // The old file stays until the new one is whole.
    let path = fs::canonicalize(path)?;
    let copy = path.with_added_extension("resuming");
    let mut writer = BufWriter::new(File::create(&copy)?);
    writer.get_ref().set_permissions(file.metadata()?.permissions())?;
    file.rewind()?;
    for (line, _) in BufReader::new(&file).split(b'\n').zip(is_kept).filter(|line| line.1) {
        writer.write_all(&line?)?;
        writer.write_all(b"\n")?;
    }
    writer.into_inner()?.sync_all()?;
    drop(file);
    fs::rename(copy, &path)?;
    open_locked(&path)
}

fn open_locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other(
            "another batch is writing there; wait for it, or name another file",
        )),
        // Some file systems have no locks.
        _ => Ok(file),
    }
}

fn ends_in_a_whole_line(file: &mut File) -> io::Result<bool> {
    let mut last = [b'\n'];
    if file.metadata()?.len() > 0 {
        file.seek(io::SeekFrom::End(-1))?;
        io::Read::read_exact(file, &mut last)?;
    }
    Ok(last == [b'\n'])
}

enum Line {
    Answer(String),
    /// An error, a blank, or the start of a line.
    Void,
    Foreign,
}

impl Line {
    fn of(text: &[u8]) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        let Ok(json) = serde_json::from_slice::<Value>(text) else {
            let start = format!(r#"{{"id":"{ID_PREFIX}"#);
            let is_ours = text.iter().zip(start.as_bytes()).all(|(found, own)| found == own);
            return if is_ours { Self::Void } else { Self::Foreign };
        };
        match json["id"].as_str().filter(|id| id.starts_with(ID_PREFIX)) {
            Some(id) if json["error"].is_null() => Self::Answer(id.into()),
            // OpenAI's errors have the same prefix, but no line.
            Some(_) if json["error"]["line"].is_u64() => Self::Void,
            _ => Self::Foreign,
        }
    }
}
