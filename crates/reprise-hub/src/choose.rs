//! Picks one model among a repository's GGUF files, reading as few headers as it can.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;
use crate::catalog::Catalog;
use crate::gguf::{DEFAULT_TAGS, Gguf};
use crate::model_id::ModelId;
use crate::select::{ADAPTER_CONFIG, has_safetensors};

/// The number types that can be quantised, best first.
const UNQUANTISED: [&str; 4] = ["BF16", "F16", "FP16", "F32"];

/// The models that an id asks for.
pub(crate) enum Choice<'a> {
    None,
    One(Gguf<'a>),
    /// At least two of these files are models.
    Several(Vec<Gguf<'a>>),
}

impl<'a> Catalog<'a> {
    pub fn choose(&self, id: ModelId<'_>) -> Choice<'a> {
        let groups = match id.tag {
            Some(tag) => self.matches(id.folder, tag),
            None => {
                let [first, second] = DEFAULT_TAGS.map(|tag| self.matches(id.folder, tag));
                // A draft model can run alone, and is most often the only file of the second type.
                let is_draft =
                    |gguf: &Gguf<'_>| gguf.is_suspect() && self.has_plainly_named_model();
                let second = second
                    .into_iter()
                    .map(|group| group.into_iter().filter(|it| !is_draft(it)).collect());
                let defaults = first.into_iter().chain(second);
                // Without a default, a lone model will do.
                defaults.chain([Gguf::distinct(self.files(id.folder))]).collect()
            }
        };
        let mut choices = groups.iter().map(|group| match group[..] {
            // Whoever names a file gets that file, or hears what is wrong with it.
            [gguf] if id.tag.and_then(Gguf::parse).is_some() => Choice::One(gguf),
            _ => self.sift(group),
        });
        choices.find(|choice| !matches!(choice, Choice::None)).unwrap_or(Choice::None)
    }

    /// The GGUF adapter that `id` asks for. Of several files, the models do not count.
    pub fn adapter(&self, id: ModelId<'_>) -> Result<Gguf<'a>, Error> {
        let mut files = match id.tag {
            Some(tag) => self.matches(id.folder, tag).into_iter().next().unwrap_or_default(),
            None => Gguf::distinct(self.files(id.folder)),
        };
        if files.len() > 1 {
            files.retain(|&gguf| !self.is_known_model(gguf));
        }
        match files[..] {
            [] => Err(Error::NoAdapter { repo: id.to_string() }),
            [gguf] => Ok(gguf),
            _ => {
                let choices = files.iter().map(|gguf| gguf.file(1)).collect();
                Err(Error::Ambiguous { repo: id.with_tag(None).to_string(), choices })
            }
        }
    }

    /// The model that is not quantised, or a lone one whose name does not say.
    pub fn unquantised(&self, id: ModelId<'_>) -> Option<Gguf<'a>> {
        let only = |tag| match self.choose(id.with_tag(tag)) {
            Choice::One(gguf) => Some(gguf),
            _ => None,
        };
        let has_untagged = self.files(id.folder).any(|it| it.tag().is_none() && !it.is_marked());
        let lone = || has_untagged.then(|| only(None)).flatten().filter(|it| it.tag().is_none());
        UNQUANTISED.into_iter().find_map(|tag| only(Some(tag))).or_else(lone)
    }

    /// Why `id` gives no model, or several, and what to write in its place.
    pub fn explain(&self, id: ModelId<'_>) -> Error {
        let repo = id.with_tag(None).to_string();
        if let Choice::Several(group) = self.choose(id) {
            return Error::Ambiguous { repo, choices: self.choices(&group) };
        }
        let files = Gguf::distinct(self.files(id.folder));
        let choices = self.choices(&files);
        let has_adapter = self.names.contains(&format!("{}{ADAPTER_CONFIG}", id.folder));
        if choices.is_empty() && has_adapter && !has_safetensors(self.names, id.folder) {
            return Error::OnlyAdapter { repo };
        }
        if choices.is_empty() && !files.is_empty() && !has_safetensors(self.names, id.folder) {
            return Error::OnlyCompanions { repo };
        }
        match (id.tag.map(String::from), choices.is_empty()) {
            (None, _) => Error::NoWeights { repo },
            (Some(tag), true) => Error::NoGguf { repo, tag },
            (Some(tag), false) => Error::UnknownTag { repo, tag, choices },
        }
    }

    /// The likely models, each with what to write after the colon to get it. It makes no request.
    pub fn models(&self) -> Vec<(String, Gguf<'a>)> {
        let mut models = Gguf::distinct(self.files(""));
        models.retain(|&gguf| self.is_likely_model(gguf));
        with_suffixes(&models)
    }

    /// The files in `folder` that `wanted` names, in groups from the best match down.
    fn matches(&self, folder: &str, wanted: &str) -> Vec<Vec<Gguf<'a>>> {
        let mut by_rank: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for gguf in self.files(folder) {
            if let Some(rank) = gguf.rank(wanted) {
                by_rank.entry(rank).or_default().push(gguf);
            }
        }
        by_rank.into_values().map(|group| Gguf::distinct(group.into_iter())).collect()
    }

    /// Files that are marked as companions are looked at only if none of the others is a model.
    fn sift(&self, group: &[Gguf<'a>]) -> Choice<'a> {
        let (marked, plain): (Vec<Gguf<'_>>, _) = group.iter().partition(|gguf| gguf.is_marked());
        for files in [plain, marked] {
            let mut models = files.iter().filter(|&&gguf| self.is_model(gguf));
            match (models.next(), models.next()) {
                (Some(&gguf), None) => return Choice::One(gguf),
                (Some(_), Some(_)) => return Choice::Several(files),
                (None, _) => {}
            }
        }
        Choice::None
    }

    /// What to write after the colon for each model in `group`. One header settles a series with a suspect name.
    fn choices(&self, group: &[Gguf<'a>]) -> Vec<String> {
        let mut asked = BTreeSet::new();
        let mut is_model = |gguf: Gguf<'_>| {
            self.is_likely_model(gguf) || (asked.insert(gguf.series()) && self.is_model(gguf))
        };
        let models: Vec<_> = group.iter().copied().filter(|&gguf| is_model(gguf)).collect();
        let suffixes = with_suffixes(&models).into_iter().map(|(suffix, _)| suffix);
        suffixes.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// A model goes by its tag, unless another has the same one.
fn with_suffixes<'a>(models: &[Gguf<'a>]) -> Vec<(String, Gguf<'a>)> {
    let mut counts = BTreeMap::new();
    for tag in models.iter().filter_map(|gguf| gguf.tag()) {
        *counts.entry(tag).or_insert(0) += 1;
    }
    let suffix = |gguf: Gguf<'_>| gguf.tag().filter(|tag| counts[tag] == 1);
    models.iter().map(|&gguf| (suffix(gguf).unwrap_or_else(|| gguf.file(1)), gguf)).collect()
}
