//! Which pages are in use, and by how many holders.

use reprise_backend::PageId;

pub struct PageTable {
    holders: Vec<u32>,
    free: Vec<PageId>,
    /// Pages from here on have never been used, so their memory is untouched.
    untouched: usize,
}

impl PageTable {
    pub fn new(pages: usize) -> Self {
        Self { holders: vec![0; pages], free: Vec::with_capacity(pages), untouched: 0 }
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
        self.holders[page as usize] += 1;
        page
    }

    pub fn release(&mut self, page: PageId) {
        self.holders[page as usize] -= 1;
        if self.holders[page as usize] == 0 {
            self.free.push(page);
        }
    }

    /// Points `holder` at `page` instead.
    pub fn replace(&mut self, holder: &mut PageId, page: PageId) {
        let old = std::mem::replace(holder, self.share(page));
        self.release(old);
    }

    pub fn holders(&self, page: PageId) -> u32 {
        self.holders[page as usize]
    }
}
