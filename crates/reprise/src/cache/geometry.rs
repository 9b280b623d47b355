//! Which pages a sequence needs.

use std::ops::Range;

use reprise_backend::{PAGE_TOKENS, Plan};

/// One of the pages that make up a snapshot.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotPart {
    /// The page at `index` in a windowed group's list.
    Window { group: usize, index: usize },
    /// Page `index` of the recurrent state.
    Recurrent { index: usize },
}

#[derive(Clone, Debug)]
pub struct Geometry {
    /// Groups of layers that see all positions. They come first.
    pub full_groups: usize,
    /// Each group's window.
    pub windows: Vec<Option<usize>>,
    /// Pages in a recurrent state.
    pub state_pages: usize,
    /// If a picture's rows see each other, so that no chunk may end within a span: the most rows in one.
    pub longest_span: usize,
}

impl Geometry {
    pub fn new(plan: &Plan) -> Self {
        let windows: Vec<_> = plan.groups.iter().map(|group| group.window).collect();
        let full_groups = windows.iter().take_while(|window| window.is_none()).count();
        Self {
            full_groups,
            windows,
            state_pages: plan.state_pages(),
            longest_span: plan.longest_span,
        }
    }

    /// Whether some of the state cannot be cut back, so that a sequence resumes from snapshots.
    pub fn needs_snapshots(&self) -> bool {
        self.state_pages > 0 || self.full_groups < self.windows.len()
    }

    pub fn windowed_groups(&self) -> Range<usize> {
        self.full_groups..self.windows.len()
    }

    /// The places in a group's list that a sequence of `len` tokens needs to go on.
    pub fn needed(&self, group: usize, len: usize) -> Range<usize> {
        let first = self.windows[group].map_or(0, |window| (len + 1).saturating_sub(window));
        first / PAGE_TOKENS..len.div_ceil(PAGE_TOKENS)
    }

    /// The pages of a snapshot after `len` tokens, in the order in which files hold them.
    pub fn snapshot_parts(&self, len: usize) -> impl Iterator<Item = SnapshotPart> {
        let window = move |group| {
            self.needed(group, len).map(move |index| SnapshotPart::Window { group, index })
        };
        let recurrent = (0..self.state_pages).map(|index| SnapshotPart::Recurrent { index });
        self.windowed_groups().flat_map(window).chain(recurrent)
    }

    /// Whether a snapshot after `longer` tokens also holds all that is needed after `len`.
    pub fn reaches_back(&self, longer: usize, len: usize) -> bool {
        let has_not_moved =
            |group| self.needed(group, longer).start == self.needed(group, len).start;
        longer == len || (self.state_pages == 0 && self.windowed_groups().all(has_not_moved))
    }

    /// The most pages that a sequence holds on its way to `len` tokens, in chunks of up to `chunk`.
    pub fn pages_for(&self, len: usize, chunk: usize) -> usize {
        let chunk = chunk.max(self.longest_span);
        let seen = |window: &Option<usize>| {
            window.map_or(len, |window| len.min(window + chunk + PAGE_TOKENS))
        };
        self.state_pages
            + self.windows.iter().map(|window| seen(window).div_ceil(PAGE_TOKENS)).sum::<usize>()
    }
}
