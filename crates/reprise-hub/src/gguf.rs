//! Picks one model among a repository's GGUF files, by their names.

use std::collections::BTreeSet;

use crate::Error;
use crate::listing::Names;
use crate::model_id::ModelId;

const DEFAULT_TAG: &str = "Q4_K_M";

/// The number types that can be quantised, best first.
const UNQUANTISED: [&str; 4] = ["BF16", "F16", "FP16", "F32"];

/// How number types start, each followed by a digit: `Q4_K_M`, `IQ2_XS`, `BF16`.
const TYPE_PREFIXES: [&str; 8] = ["Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"];

/// One model: `{stem}.gguf`, or `{stem}-00001-of-0000N.gguf` and its other parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gguf<'a> {
    stem: &'a str,
    parts: Option<u32>,
    extension: &'a str,
}

impl<'a> Gguf<'a> {
    /// The model that the file `name` belongs to. Projectors and importance matrices are none.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (whole, extension) = name.rsplit_once('.')?;
        let (stem, parts) = split_suffix(whole).map_or((whole, None), |(stem, n)| (stem, Some(n)));
        let gguf = Self { stem, parts, extension };
        let lower = name.to_ascii_lowercase();
        let is_aid =
            lower.contains("mmproj") || (lower.contains("imatrix") && gguf.tag().is_none());
        (extension.eq_ignore_ascii_case("gguf") && !is_aid).then_some(gguf)
    }

    /// The name of part `number`, counted from 1.
    pub fn file(self, number: u32) -> String {
        let Self { stem, extension, .. } = self;
        match self.parts {
            Some(parts) => format!("{stem}-{number:05}-of-{parts:05}.{extension}"),
            None => format!("{stem}.{extension}"),
        }
    }

    pub fn files(self) -> Vec<String> {
        (1..=self.parts.unwrap_or(1)).map(|number| self.file(number)).collect()
    }

    pub fn is_default(self) -> bool {
        self.tag().is_some_and(|tag| tag == DEFAULT_TAG)
    }

    /// What to write after the colon to get this model from among `names`.
    pub fn suffix(self, id: ModelId<'_>, names: &Names) -> String {
        let picks_it = |tag: &String| {
            choose(ModelId { tag: Some(tag), ..id }, names).is_ok_and(|gguf| gguf == self)
        };
        self.tag().filter(picks_it).unwrap_or_else(|| self.file(1))
    }

    /// The last number type in the path, in upper case, with its `UD-` mark if it has one.
    fn tag(self) -> Option<String> {
        let stem = self.stem.to_ascii_uppercase();
        let words: Vec<&str> = stem.split(['-', '.', '/', ' ']).collect();
        words.iter().enumerate().rev().find_map(|(position, word)| {
            let starts = word.match_indices('_').map(|(at, _)| at + 1);
            let tag = [0].into_iter().chain(starts).map(|at| &word[at..]).find(|w| is_type(w))?;
            let mark = if words[..position].ends_with(&["UD"]) { "UD-" } else { "" };
            Some(format!("{mark}{tag}"))
        })
    }

    /// How well `wanted` names this model; 0 is best.
    fn rank(self, wanted: &str) -> Option<usize> {
        let named = Gguf::parse(wanted);
        let stem = named.map_or(wanted, |named| named.stem);
        let tag = self.tag();
        let same = |name: Option<&str>| name.is_some_and(|name| name.eq_ignore_ascii_case(stem));
        [
            named == Some(self),
            same(Some(self.stem)),
            same(self.stem.rsplit('/').next()),
            same(tag.as_deref()),
            same(tag.as_deref().and_then(|tag| tag.strip_prefix("UD-"))),
        ]
        .iter()
        .position(|&matches| matches)
    }
}

/// The model that `id` asks for among `names`.
pub(crate) fn choose<'a>(id: ModelId<'_>, names: &'a Names) -> Result<Gguf<'a>, Error> {
    let repo = id.repo.to_owned();
    let files = || names.iter().filter_map(|name| Gguf::parse(name));
    let rank = |gguf: Gguf<'_>| gguf.rank(id.tag.unwrap_or(DEFAULT_TAG));
    let best = files().filter_map(rank).min();
    let matching = distinct(files().filter(|&gguf| best.is_some() && rank(gguf) == best));
    let all = models(names);

    match (&matching[..], &all[..], id.tag) {
        ([gguf], _, _) | ([], [gguf], None) => Ok(*gguf),
        ([], [], None) => Err(Error::NoWeights { repo }),
        ([], [], Some(tag)) => Err(Error::NoGguf { repo, tag: tag.into() }),
        ([], _, None) => Err(Error::Ambiguous { repo, choices: choices(&all) }),
        ([], _, Some(tag)) => {
            Err(Error::UnknownTag { repo, tag: tag.into(), choices: choices(&all) })
        }
        _ => Err(Error::Ambiguous { repo, choices: choices(&matching) }),
    }
}

/// The model among `names` that is not quantised, or a lone one whose name does not say.
pub(crate) fn unquantised<'a>(id: ModelId<'_>, names: &'a Names) -> Option<Gguf<'a>> {
    let tagged =
        UNQUANTISED.iter().find_map(|&tag| choose(ModelId { tag: Some(tag), ..id }, names).ok());
    tagged.or_else(|| choose(id, names).ok().filter(|gguf| gguf.tag().is_none()))
}

pub(crate) fn models(names: &Names) -> Vec<Gguf<'_>> {
    distinct(names.iter().filter_map(|name| Gguf::parse(name)))
}

/// One entry per model. Of a model stored both whole and split, the whole file stays.
fn distinct<'a>(files: impl Iterator<Item = Gguf<'a>>) -> Vec<Gguf<'a>> {
    let mut models = Vec::from_iter(files.collect::<BTreeSet<_>>());
    models.dedup_by_key(|gguf| gguf.stem);
    models
}

/// What to write after the colon for each model: tags if they tell them apart, else file names.
fn choices(models: &[Gguf<'_>]) -> Vec<String> {
    let tags: BTreeSet<String> = models.iter().filter_map(|gguf| gguf.tag()).collect();
    if tags.len() == models.len() {
        tags.into_iter().collect()
    } else {
        models.iter().map(|gguf| gguf.file(1)).collect()
    }
}

fn is_type(word: &str) -> bool {
    let mut rests = TYPE_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
    rests.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// `name-00002-of-00003` as `name` and 3.
fn split_suffix(whole: &str) -> Option<(&str, u32)> {
    let (rest, parts) = whole.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let is_count = |text: &str| text.len() == 5 && text.bytes().all(|c| c.is_ascii_digit());
    let count = parts.parse().ok().filter(|&n| n > 0 && is_count(number) && is_count(parts))?;
    Some((stem, count))
}
