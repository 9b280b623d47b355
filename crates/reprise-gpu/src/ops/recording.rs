//! A step's dispatches, cut into submissions that each end before a driver's watchdog would stop them.

use std::ops::Range;

use crate::kernels::PARAM_WORDS;

/// The most workgroups along one side of a dispatch.
const MAX_GROUPS: usize = 65_535;

#[derive(Clone, Copy)]
pub struct Dispatch {
    /// Its place among the queue's pipelines.
    pub pipeline: usize,
    /// It counts only for kernels that read weights.
    pub slab: usize,
    pub groups: [u32; 3],
    pub params: [u32; PARAM_WORDS],
}

pub struct Recording {
    dispatches: Vec<Dispatch>,
    /// Where each submission but the last ends.
    ends: Vec<usize>,
    /// The arithmetic operations in the last one, and the most that one may have.
    work: u64,
    limit: u64,
}

impl Recording {
    pub fn new(limit: u64) -> Self {
        Self { dispatches: Vec::new(), ends: Vec::new(), work: 0, limit }
    }

    pub fn clear(&mut self) {
        self.dispatches.clear();
        self.ends.clear();
        self.work = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
    }

    /// Adds so many `rows` of workgroups, each with its `work`. `part` gives the dispatch for some of them.
    pub fn push(
        &mut self,
        rows: usize,
        work: impl Fn(usize) -> u64,
        part: impl Fn(Range<usize>) -> Dispatch,
    ) {
        // A dispatch is cut only if it must be, since a small part leaves most of a GPU idle.
        self.make_room((0..rows).map(&work).sum());
        let mut first = 0;
        for row in 0..rows {
            if row > first && (row - first == MAX_GROUPS || self.work + work(row) > self.limit) {
                self.dispatches.push(part(first..row));
                first = row;
                self.make_room(work(row));
            }
            self.work += work(row);
        }
        self.dispatches.push(part(first..rows));
    }

    fn make_room(&mut self, work: u64) {
        if self.work > 0 && self.work + work > self.limit {
            self.ends.push(self.dispatches.len());
            self.work = 0;
        }
    }

    /// There is always one, which may be empty.
    pub fn submissions(&self) -> impl Iterator<Item = &[Dispatch]> {
        let (starts, ends) = (self.ends.iter().copied(), self.ends.iter().copied());
        let bounds = [0].into_iter().chain(starts).zip(ends.chain([self.dispatches.len()]));
        bounds.map(|(start, end)| &self.dispatches[start..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of rows in each dispatch of each submission.
    fn cut(limit: u64, dispatches: &[&[u64]]) -> Vec<Vec<u32>> {
        let mut recording = Recording::new(limit);
        for works in dispatches {
            let part = |rows: Range<usize>| Dispatch {
                pipeline: 0,
                slab: 0,
                groups: [1, rows.len() as u32, 1],
                params: [0; PARAM_WORDS],
            };
            recording.push(works.len(), |row| works[row], part);
        }
        recording.submissions().map(|all| all.iter().map(|it| it.groups[1]).collect()).collect()
    }

    #[test]
    fn only_a_dispatch_that_no_submission_holds_is_cut() {
        assert_eq!(cut(10, &[&[3, 3], &[4]]), [[2, 1]]);
        assert_eq!(cut(10, &[&[3, 3], &[2, 2, 2], &[1]]), [vec![2], vec![3, 1]]);
        assert_eq!(
            cut(10, &[&[1], &[4, 4, 4, 30, 1], &[9]]),
            [&[1][..], &[2], &[1], &[1], &[1, 1]]
        );
        assert_eq!(cut(10, &[&[0; 70_000]]), [[65_535, 4_465]]);
    }
}
