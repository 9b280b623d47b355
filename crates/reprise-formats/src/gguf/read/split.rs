//! Models stored in several GGUF files. The first holds the metadata.

use std::collections::BTreeMap;
use std::path::Path;

use super::header::Header;
use super::{ollama, tensors};
use crate::file::{ModelFile, Remote};
use crate::{Error, Tensor};

/// A file name like `model-00002-of-00003.gguf`.
pub(crate) struct SplitName<'a> {
    stem: &'a str,
    count: usize,
}

impl<'a> SplitName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let number = |digits: &str| digits.parse::<usize>().ok().filter(|_| digits.len() == 5);
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, part) = rest.rsplit_once('-')?;
        number(part).and(number(count)).map(|count| Self { stem, count })
    }

    /// The name of a part, counted from zero.
    pub fn part(&self, index: usize) -> String {
        format!("{}-{:05}-of-{:05}.gguf", self.stem, index + 1, self.count)
    }
}

/// Which part a file is, and of how many.
fn place(header: &Header) -> Result<(usize, usize), Error> {
    Ok((
        header.metadata.get("split.no")?.unwrap_or(0),
        header.metadata.get("split.count")?.unwrap_or(1),
    ))
}

fn sibling(header: &Header, index: usize, remote: Remote<'_>) -> Result<Header, Error> {
    let (path, (own_index, count)) = (&header.file.path, place(header)?);
    let name = path
        .file_name()
        .and_then(|name| SplitName::parse(name.to_str()?))
        .filter(|name| name.count == count);
    let Some(name) = name else {
        let example = SplitName { stem: "NAME", count }.part(own_index);
        return Err(Error::malformed(
            path,
            format!("it is one of {count} parts, so it must be named {example}"),
        ));
    };
    let part = Header::read(ModelFile::open_part(&path.with_file_name(name.part(index)), remote)?)?;
    if place(&part)? != (index, count) {
        return Err(Error::malformed(
            &part.file.path,
            format!("it is not part {} of {count}", index + 1),
        ));
    }
    Ok(part)
}

pub(crate) fn first_part(path: &Path, remote: Remote<'_>) -> Result<Header, Error> {
    let header = Header::read(ModelFile::open(path, remote)?)?;
    let mut first = if place(&header)?.0 == 0 { header } else { sibling(&header, 0, remote)? };
    ollama::translate_header(&mut first);
    Ok(first)
}

pub(crate) fn tensors_of_all_parts(
    first: &Header,
    remote: Remote<'_>,
) -> Result<BTreeMap<String, Tensor>, Error> {
    let mut tensors = BTreeMap::new();
    tensors::collect(first, &mut tensors)?;
    for index in 1..place(first)?.1 {
        tensors::collect(&sibling(first, index, remote)?, &mut tensors)?;
    }
    match first.metadata.get::<usize>("split.tensors.count")? {
        Some(count) if count != tensors.len() => {
            let problem = format!("its parts hold {} tensors instead of {count}", tensors.len());
            Err(Error::malformed(&first.file.path, problem))
        }
        _ => Ok(tensors),
    }
}
