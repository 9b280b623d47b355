//! What the name of a GGUF file says about it.

/// What a name without a suffix picks, as in llama.cpp: the first of these that the repository has.
pub(crate) const DEFAULT_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// How number types start, each followed by a digit: `Q4_K_M`, `IQ2_XS`, `BF16`.
const TYPE_PREFIXES: [&str; 8] = ["Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"];

/// What publishers put before the name of a draft head, or call its folder.
const DRAFT_MARKS: [&str; 4] = ["mtp", "eagle3", "dflash", "dspark"];

/// More words that a companion may have in its name, as may a model.
const SUSPECT_WORDS: [&str; 7] =
    ["assistant", "draft", "drafter", "eagle", "medusa", "lora", "adapter"];

const SEPARATORS: [char; 4] = ['-', '.', '/', ' '];

/// `{stem}.gguf`, or `{stem}-00001-of-0000N.gguf` and its other parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gguf<'a> {
    pub stem: &'a str,
    parts: Option<u32>,
    extension: &'a str,
}

impl<'a> Gguf<'a> {
    /// The whole that the file `name` belongs to.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (whole, extension) = name.rsplit_once('.')?;
        let (stem, parts) = split_suffix(whole).map_or((whole, None), |(stem, n)| (stem, Some(n)));
        extension.eq_ignore_ascii_case("gguf").then_some(Self { stem, parts, extension })
    }

    /// One entry for each whole among `names`. Of one that is stored both whole and split, the whole file stays.
    pub fn all(names: impl IntoIterator<Item = &'a String>) -> Vec<Self> {
        Self::distinct(names.into_iter().filter_map(|name| Self::parse(name)))
    }

    pub fn distinct(files: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut ggufs = Vec::from_iter(files);
        ggufs.sort();
        ggufs.dedup_by_key(|gguf| gguf.stem);
        ggufs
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

    /// Whether a name without a suffix picks it, whatever other types its repository has.
    pub fn is_first_default(self) -> bool {
        self.tag().is_some_and(|tag| tag == DEFAULT_TAGS[0])
    }

    /// The last number type in the path, in upper case, with its `UD-` mark if it has one.
    pub fn tag(self) -> Option<String> {
        let stem = self.stem.to_ascii_uppercase();
        let words: Vec<&str> = stem.split(SEPARATORS).collect();
        words.iter().enumerate().rev().find_map(|(position, word)| {
            let starts = word.match_indices('_').map(|(at, _)| at + 1);
            let tag = [0].into_iter().chain(starts).map(|at| &word[at..]).find(|w| is_type(w))?;
            let mark = if words[..position].ends_with(&["UD"]) { "UD-" } else { "" };
            Some(format!("{mark}{tag}"))
        })
    }

    /// The path without its number type, which all quantisations of one thing share.
    pub fn series(self) -> String {
        let tag = self.tag().unwrap_or_default();
        self.stem.to_ascii_uppercase().replace(&tag, "")
    }

    /// Whether it is named as an image encoder or an importance matrix is.
    pub fn is_named_as_aid(self) -> bool {
        let stem = self.stem.to_ascii_lowercase();
        stem.contains("mmproj") || (stem.contains("imatrix") && self.tag().is_none())
    }

    /// Whether it is named in one of the ways that publishers keep for a model's companions.
    pub fn is_marked(self) -> bool {
        let mut first_words = self.stem.split('/').filter_map(|part| words(part).next());
        self.is_named_as_aid() || first_words.any(|word| DRAFT_MARKS.contains(&&*word))
    }

    /// Whether anything in its name hints at a companion.
    pub fn is_suspect(self) -> bool {
        let hints = |word: &str| {
            DRAFT_MARKS.contains(&word)
                || SUSPECT_WORDS.contains(&word.trim_end_matches(char::is_numeric))
        };
        self.is_named_as_aid() || words(self.stem).any(|word| hints(&word))
    }

    /// How well `wanted` names it; 0 is best.
    pub fn rank(self, wanted: &str) -> Option<usize> {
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

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c| c == '_' || SEPARATORS.contains(&c)).map(str::to_ascii_lowercase)
}

/// Whether a word in upper case is a number type.
pub(crate) fn is_type(word: &str) -> bool {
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
