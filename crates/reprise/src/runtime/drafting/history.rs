//! What a draft head has seen of a sequence: its latest tokens, with the model's hidden vector after each.

use std::collections::VecDeque;
use std::ops::Range;

use super::MAX_DRAFTS;
use crate::cache::{Partition, Sequence};

/// The most rows in a head's own K and V. After that it starts again from the hidden vectors that are kept.
pub const CAPACITY: usize = 2048;
/// So many tokens must agree for a sequence to take a history for its own.
const COMPARED: usize = 16;

/// It goes with its tokens rather than with a slot, so a prompt's history serves the stream that is forked from it, and
/// a chat's next turn. A wrong match would cost only drafts.
pub struct History {
    partition: Option<Partition>,
    /// The position of its first row.
    start: usize,
    tokens: Vec<u32>,
    /// Those of the last rows, end to end.
    hidden: VecDeque<f32>,
    width: usize,
    most_hidden: usize,
    /// So many rows are in the head's K and V.
    pub stored: usize,
    /// The step that last added to it.
    pub last_use: u64,
}

impl History {
    /// It keeps up to `most_hidden` vectors of this `width`.
    pub fn new(width: usize, most_hidden: usize) -> Self {
        Self {
            partition: None,
            start: 0,
            tokens: Vec::with_capacity(CAPACITY),
            hidden: VecDeque::with_capacity(most_hidden * width),
            width,
            most_hidden,
            stored: 0,
            last_use: 0,
        }
    }

    pub fn positions(&self) -> Range<usize> {
        self.start..self.start + self.tokens.len()
    }

    /// Whether it has the rows of `sequence` that come just before `position`.
    pub fn leads_to(&self, sequence: &Sequence, position: usize) -> bool {
        let Range { start, end } = self.positions();
        let first = position.saturating_sub(COMPARED).max(start);
        self.partition == Some(sequence.partition())
            && (start + 1..=end).contains(&position)
            && self.tokens[first - start..position - start] == sequence.tokens()[first..position]
    }

    /// Makes `position` of `sequence` its next row, and keeps what leads there.
    pub fn resume(&mut self, sequence: &Sequence, position: usize) {
        if !self.leads_to(sequence, position) {
            (self.partition, self.start) = (Some(sequence.partition()), position);
            self.tokens.clear();
            self.hidden.clear();
        }
        let dropped = self.positions().end - position;
        self.hidden.truncate(self.hidden.len().saturating_sub(dropped * self.width));
        self.tokens.truncate(position - self.start);
        self.stored = self.stored.min(self.tokens.len());
    }

    pub fn push(&mut self, token: u32, hidden: &[f32]) {
        if self.hidden.len() == self.most_hidden * self.width {
            self.hidden.drain(..self.width);
        }
        self.hidden.extend(hidden);
        self.tokens.push(token);
        let first_kept = self.first_kept();
        if self.stored < first_kept || self.tokens.len() + MAX_DRAFTS > CAPACITY {
            self.tokens.drain(..first_kept);
            (self.start, self.stored) = (self.start + first_kept, 0);
        }
    }

    /// The first row whose hidden vector is kept.
    fn first_kept(&self) -> usize {
        self.tokens.len() - self.hidden.len() / self.width
    }

    /// The hidden vectors of rows that are not stored yet, or of the last.
    pub fn hidden(&mut self, rows: Range<usize>) -> &[f32] {
        let first = rows.start - self.first_kept();
        &self.hidden.make_contiguous()[first * self.width..][..rows.len() * self.width]
    }
}
