//! What a loader reports while it prepares a model's files.

/// How far the work on one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The kind of work.
    pub activity: Activity,
    /// The file's name in its repository, or the name of the model or the vision encoder that is quantised.
    pub file: &'a str,
    /// Bytes that are done. A resumed download starts above 0.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
}

/// What a [`Progress`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// A file is on its way from the hub.
    Downloading,
    /// A model is being quantised, as its suffix asks.
    Quantizing,
}

/// Passes the hub's reports on to a loader's `progress`.
pub(super) fn downloading(
    progress: &mut dyn FnMut(Progress<'_>),
) -> impl FnMut(reprise_hub::Progress<'_>) {
    |reprise_hub::Progress { file, done, total, .. }| {
        progress(Progress { activity: Activity::Downloading, file, done, total });
    }
}
