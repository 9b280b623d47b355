//! Which pages are in use, and by whom.

use reprise_backend::PageId;

use super::geometry::Geometry;

/// Who can hold a page.
#[derive(Clone, Copy)]
pub enum Holder {
    Sequence,
    Node,
    Snapshot,
}

pub struct PageTable {
    pub geometry: Geometry,
    /// Each page's holders of each kind.
    holders: Vec<[u32; 3]>,
    /// The pages that each kind holds.
    held: [usize; 3],
    free: Vec<PageId>,
    /// Pages from here on have never been used, so their memory is untouched.
    untouched: usize,
}

impl PageTable {
    pub fn new(pages: usize, geometry: Geometry) -> Self {
        let (holders, free) = (vec![[0; 3]; pages], Vec::with_capacity(pages));
        Self { geometry, holders, held: [0; 3], free, untouched: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.holders.len()
    }

    pub fn used(&self) -> usize {
        self.untouched - self.free.len()
    }

    pub fn available(&self) -> usize {
        self.capacity() - self.used()
    }

    /// Pages that are free, or that eviction can free.
    pub fn obtainable(&self) -> usize {
        self.capacity() - self.held[Holder::Sequence as usize]
    }

    /// Snapshots may take half the pool, unless there is nothing else to cache.
    pub fn has_too_many_snapshots(&self) -> bool {
        self.geometry.full_groups > 0 && self.held[Holder::Snapshot as usize] > self.capacity() / 2
    }

    /// Gives a sequence a page, of which one must be available.
    pub fn allocate(&mut self) -> PageId {
        let page = self.free.pop().unwrap_or_else(|| {
            self.untouched += 1;
            self.untouched as PageId - 1
        });
        self.hold(page, Holder::Sequence)
    }

    /// Points a sequence's `own` page at `page` instead.
    pub fn replace(&mut self, own: &mut PageId, page: PageId) {
        let old = std::mem::replace(own, self.hold(page, Holder::Sequence));
        self.release(old, Holder::Sequence);
    }

    /// Adds a holder to a page. Holding [`NO_PAGE`](reprise_backend::NO_PAGE) means nothing.
    pub fn hold(&mut self, page: PageId, holder: Holder) -> PageId {
        if let Some(holders) = self.holders.get_mut(page as usize) {
            self.held[holder as usize] += usize::from(holders[holder as usize] == 0);
            holders[holder as usize] += 1;
        }
        page
    }

    pub fn release(&mut self, page: PageId, holder: Holder) {
        if let Some(holders) = self.holders.get_mut(page as usize) {
            holders[holder as usize] -= 1;
            self.held[holder as usize] -= usize::from(holders[holder as usize] == 0);
            self.free.extend((*holders == [0; 3]).then_some(page));
        }
    }

    pub fn holders(&self, page: PageId) -> u32 {
        self.holders[page as usize].iter().sum()
    }

    /// The sequences among a page's holders.
    pub fn sequences(&self, page: PageId) -> u32 {
        self.holders[page as usize][Holder::Sequence as usize]
    }
}
