//! Which of a repository's GGUF files are models, and which are only their companions: draft heads, image
//! encoders, adapters and the like. A file's header decides. Its name stands in for a header that is not at hand.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::cache::Snapshot;
use crate::encoder::candidates;
use crate::gguf::Gguf;
use crate::listing::{Listing, Names};
use crate::{Error, IsModel, Mmprojs, Remote};

/// The most headers that are requested to choose a file. After that, names decide.
const MAX_REQUESTS: usize = 16;

pub(crate) struct Catalog<'a> {
    pub names: &'a Names,
    snapshot: &'a Snapshot<'a>,
    listing: Option<&'a Listing>,
    is_model: IsModel<'a>,
    /// Reads the files that are not in the cache, if the hub may be asked.
    remote: Option<Remote<'a>>,
    requests: Cell<usize>,
    /// What `is_model` has said, by the name of the first part.
    verdicts: RefCell<BTreeMap<String, Option<bool>>>,
}

impl<'a> Catalog<'a> {
    pub fn new(
        names: &'a Names,
        snapshot: &'a Snapshot<'a>,
        listing: Option<&'a Listing>,
        is_model: IsModel<'a>,
    ) -> Self {
        let (requests, verdicts) = Default::default();
        Self { names, snapshot, listing, is_model, remote: None, requests, verdicts }
    }

    /// Lets it read the headers of files that are only on the hub.
    pub fn asking(self, remote: Remote<'a>) -> Self {
        Self { remote: Some(remote), ..self }
    }

    /// Every GGUF file at any depth in `folder`, with one entry for each part.
    pub fn files(&self, folder: &str) -> impl Iterator<Item = Gguf<'a>> {
        let names = self.names.iter().filter(move |name| name.starts_with(folder));
        names.filter_map(|name| Gguf::parse(name))
    }

    /// Reads the file's header, with a request if it takes one.
    pub fn is_model(&self, gguf: Gguf<'_>) -> bool {
        self.verdict(gguf, self.remote).unwrap_or_else(|| self.is_likely_model(gguf))
    }

    /// The same, but only a header counts.
    pub fn is_known_model(&self, gguf: Gguf<'_>) -> bool {
        self.verdict(gguf, self.remote) == Some(true)
    }

    /// Makes no request, and believes a name that hints at nothing. A file with a suspect name counts if its
    /// header, or that of another quantisation of the same thing, is at hand and shows a model.
    pub fn is_likely_model(&self, gguf: Gguf<'_>) -> bool {
        if !gguf.is_suspect() {
            return self.recall(gguf) != Some(false);
        }
        self.verdict(gguf, None).unwrap_or_else(|| {
            let series = gguf.series();
            let mut kin = self.files("").filter(|other| other.series() == series);
            kin.any(|other| self.verdict(other, None) == Some(true))
        })
    }

    /// Whether some file with no hint of a companion in its name may be a model. It makes no request.
    pub fn has_plainly_named_model(&self) -> bool {
        self.files("").any(|gguf| !gguf.is_suspect() && self.recall(gguf) != Some(false))
    }

    /// The files that could be the vision encoder of `model`, best first. A model is none, whatever its name.
    pub fn mmprojs(&self, model: Gguf<'_>, rule: Mmprojs<'_>) -> Vec<String> {
        let mut files = candidates(rule, &model.file(1), self.names);
        files.retain(|file| Gguf::parse(file).is_none_or(|gguf| !self.is_likely_model(gguf)));
        files
    }

    /// The one of those that `model` loads with: the best in the cache.
    pub fn mmproj(&self, model: Gguf<'_>, rule: Mmprojs<'_>) -> Option<String> {
        self.mmprojs(model, rule).into_iter().find(|file| self.snapshot.file(file).is_file())
    }

    /// Stores what the headers said, so that the same choice needs no header next time.
    pub fn store_verdicts(&self) -> Result<(), Error> {
        let verdicts = self.verdicts.borrow();
        let mut known = verdicts.iter().filter_map(|(file, verdict)| self.etag(file).zip(*verdict));
        known.try_for_each(|(etag, is_model)| self.snapshot.store_verdict(etag, is_model))
    }

    /// What the header says, if it can be had.
    fn verdict(&self, gguf: Gguf<'_>, remote: Option<Remote<'_>>) -> Option<bool> {
        if let Some(is_model) = self.recall(gguf) {
            return Some(is_model);
        }
        let file = gguf.file(1);
        let path = self.snapshot.file(&file);
        let by_header = if path.is_file() {
            (self.is_model)(&path, &|_| None)
        } else {
            let remote = remote.filter(|_| self.requests.get() < MAX_REQUESTS)?;
            self.requests.update(|count| count + 1);
            (self.is_model)(&path, remote)
        };
        self.verdicts.borrow_mut().insert(file, by_header);
        self.recall(gguf)
    }

    /// The verdict of this run or of an earlier one. Where a header was read and did not tell, the name decides.
    fn recall(&self, gguf: Gguf<'_>) -> Option<bool> {
        let file = gguf.file(1);
        let by_name = || !(gguf.is_marked() || gguf.is_suspect() && self.has_plainly_named_model());
        let known = self.verdicts.borrow().get(&file).map(|it| it.unwrap_or_else(by_name));
        known.or_else(|| self.snapshot.verdict(self.etag(&file)?))
    }

    fn etag(&self, file: &str) -> Option<&'a str> {
        self.listing?.files.get(file)?.etag()
    }
}
