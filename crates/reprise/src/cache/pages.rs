//! Which pages are in use, and by how many holders.

use reprise_backend::PageId;

use super::geometry::Geometry;

/// Stands in a list for a page that a window has left behind. Holding it means nothing.
pub const NO_PAGE: PageId = PageId::MAX;

pub struct PageTable {
    pub geometry: Geometry,
    holders: Vec<u32>,
    /// The snapshots among each page's holders, and the pages that have any.
    snapshots: Vec<u32>,
    in_snapshots: usize,
    free: Vec<PageId>,
    /// Pages from here on have never been used, so their memory is untouched.
    untouched: usize,
}

impl PageTable {
    pub fn new(pages: usize, geometry: Geometry) -> Self {
        let (holders, snapshots, free) =
            (vec![0; pages], vec![0; pages], Vec::with_capacity(pages));
        Self { geometry, holders, snapshots, in_snapshots: 0, free, untouched: 0 }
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

    /// Takes a page, of which one must be available.
    pub fn allocate(&mut self) -> PageId {
        let page = self.free.pop().unwrap_or_else(|| {
            self.untouched += 1;
            self.untouched as PageId - 1
        });
        self.share(page)
    }

    /// Adds a holder.
    pub fn share(&mut self, page: PageId) -> PageId {
        if page != NO_PAGE {
            self.holders[page as usize] += 1;
        }
        page
    }

    pub fn release(&mut self, page: PageId) {
        if page == NO_PAGE {
            return;
        }
        self.holders[page as usize] -= 1;
        if self.holders[page as usize] == 0 {
            self.free.push(page);
        }
    }

    /// Adds a snapshot as a holder.
    pub fn keep(&mut self, page: PageId) {
        self.in_snapshots += usize::from(self.snapshots[page as usize] == 0);
        self.snapshots[page as usize] += 1;
        self.share(page);
    }

    pub fn forget(&mut self, page: PageId) {
        self.snapshots[page as usize] -= 1;
        self.in_snapshots -= usize::from(self.snapshots[page as usize] == 0);
        self.release(page);
    }

    /// Snapshots may take half the pool, unless there is nothing else to cache.
    pub fn has_too_many_snapshots(&self) -> bool {
        self.geometry.full_groups > 0 && self.in_snapshots > self.capacity() / 2
    }

    /// Points `holder` at `page` instead.
    pub fn replace(&mut self, holder: &mut PageId, page: PageId) {
        let old = std::mem::replace(holder, self.share(page));
        self.release(old);
    }

    pub fn holders(&self, page: PageId) -> u32 {
        self.holders.get(page as usize).copied().unwrap_or(0)
    }
}
