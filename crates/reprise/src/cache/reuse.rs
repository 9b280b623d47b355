//! The one place that decides how much of a sequence need not be computed.

use reprise_backend::{NO_PAGE, PAGE_TOKENS};

use super::pages::Holder;
use super::sequence::release_window;
use super::tree::Match;
use super::{Cache, Sequence, Slot, common_prefix};

/// What must be known of a sequence before its job can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The pages of all its tokens.
    Pages,
    /// The final hidden vector after its last token, which gives the next logits.
    LastHidden,
    /// Its pages, and the final hidden vector of every token from this position on.
    HiddenFrom(usize),
    /// Its pages, and the scores that [`Cache::start_scores`] asked for.
    Scores,
}

impl Need {
    /// The first position that must still run through the model for the sake of its output.
    pub fn first_output(self, sequence: &Sequence) -> Option<usize> {
        let len = sequence.confirmed_len();
        match self {
            Need::Pages => None,
            Need::LastHidden => sequence.last_hidden().is_none().then(|| len - 1),
            Need::HiddenFrom(position) => (position < len).then_some(position),
            // A token's score comes from the logits of the row before it.
            Need::Scores => (sequence.scores.end() < len).then(|| sequence.scores.end() - 1),
        }
    }

    /// The tokens that must still be processed, after [`Cache::reuse`].
    pub fn pending(self, sequence: &Sequence) -> usize {
        match self {
            Need::LastHidden if sequence.last_hidden().is_some() => 0,
            _ => sequence.tokens.len() - sequence.processed,
        }
    }

    pub fn is_met(self, sequence: &Sequence) -> bool {
        self.pending(sequence) == 0 && self.first_output(sequence).is_none()
    }
}

impl Cache {
    /// Moves a sequence's processed length to the longest prefix that is computed and that serves `need`.
    /// Returns how long that prefix would be if there were a snapshot at every length.
    pub fn reuse(&mut self, slot: Slot, need: Need) -> usize {
        let found = self.seek(slot);
        self.reuse_outputs(slot, need, found);

        let sequence = &self[slot];
        let known = found.len.max(sequence.processed);
        #[cfg(test)]
        let known = known.max(self.overreach(found.len, sequence));
        let reusable = need.first_output(sequence).map_or(known, |output| known.min(output));
        if reusable < sequence.processed {
            self.publish(slot);
            self.sequences[slot].unprocess(reusable, &mut self.table);
        }
        if reusable > self[slot].processed {
            self.resume(slot, reusable);
        }
        reusable
    }

    /// The length of two sequences' common prefix, or `limit` if that is less. Their cursors show how far
    /// they agree within the tree, so only the tokens beyond that are compared.
    pub fn shared_prefix(&self, first: Slot, second: Slot, limit: usize) -> usize {
        let (first, second) = (&self[first], &self[second]);
        let Some(pages) = first.cursor.shared_pages(&second.cursor) else { return 0 };
        let start = limit.min(pages * PAGE_TOKENS);
        let end = limit.min(first.tokens.len());
        start + common_prefix(&first.keys[start..end], &second.keys[start..])
    }

    /// Moves a sequence's cursor along its longest match in the tree.
    pub(super) fn seek(&mut self, slot: Slot) -> Match {
        let Sequence { cursor, keys, .. } = &mut self.sequences[slot];
        self.tree.seek(cursor, keys)
    }

    /// Takes the hidden vector and the scores that the tree has kept for these tokens.
    fn reuse_outputs(&mut self, slot: Slot, need: Need, found: Match) {
        let (sequence, geometry) = (&mut self.sequences[slot], &self.table.geometry);
        // Logits without the pages to go on from would only put the work off.
        let can_go_on = || {
            !geometry.needs_snapshots()
                || self.tree.best_snapshot(found, found.len - 1, geometry).is_some()
        };
        if found.len == sequence.tokens.len()
            && sequence.last_hidden().is_none()
            && let Some(hidden) = self.tree.hidden(found)
            && can_go_on()
        {
            sequence.keep_hidden(found.len, hidden);
        }
        if need == Need::Scores {
            let Sequence { cursor, keys, scores, .. } = sequence;
            scores.known.extend(self.tree.scores(cursor, keys, scores.end()));
        }
    }

    /// Moves a sequence on to `len` cached tokens, or as near to that as a snapshot allows.
    fn resume(&mut self, slot: Slot, len: usize) {
        let (sequence, geometry) = (&self[slot], self.geometry());
        if !geometry.needs_snapshots() {
            return self.take_full_pages(slot, len);
        }
        let found = self.tree.find(&sequence.cursor, &sequence.keys[..len]);
        if let Some(snapshot) = self.tree.best_snapshot(found, sequence.processed, geometry) {
            self.take_full_pages(slot, snapshot.len);
            self.tree.use_snapshot(snapshot).restore(&mut self.sequences[slot], &mut self.table);
        }
    }

    /// Gives a sequence the cached pages of its first `len` tokens, in the groups that see all positions. It
    /// loses its windows and its recurrent state, so it cannot run until a snapshot supplies them.
    pub(super) fn take_full_pages(&mut self, slot: Slot, len: usize) {
        let (sequence, table) = (&mut self.sequences[slot], &mut self.table);
        let kept = sequence.processed.min(len) / PAGE_TOKENS;
        let listed = len.div_ceil(PAGE_TOKENS);
        let (full, windowed) = sequence.pages.split_at_mut(table.geometry.full_groups);
        for (group, list) in full.iter_mut().enumerate() {
            list.drain(kept..).for_each(|page| table.release(page, Holder::Sequence));
            for index in kept..listed {
                let pages = self.tree.pages(&sequence.cursor, &sequence.keys, index);
                list.push(table.hold(pages[group], Holder::Sequence));
            }
        }
        for list in windowed {
            release_window(list, table);
            list.resize(listed, NO_PAGE);
        }
        sequence.recurrent.drain(..).for_each(|page| table.release(page, Holder::Sequence));
        sequence.processed = len;
        if sequence.cursor.published >= kept {
            sequence.cursor.published = sequence.cursor.pages().min(len / PAGE_TOKENS);
        }
    }
}
