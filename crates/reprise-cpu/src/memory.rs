//! Memory that is reserved at once and touched as it is used.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};
use reprise_backend::Error;

use crate::topology::Node;

/// The usual size of an arena's regions.
const REGION_BYTES: usize = 256 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Zeroed, page-aligned values that take no memory until they are written.
pub struct Region<T> {
    map: MmapMut,
    values: PhantomData<T>,
}

impl<T: Pod> Region<T> {
    pub fn new(len: usize) -> Result<Self, Error> {
        let bytes = len.max(1).saturating_mul(size_of::<T>());
        let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        Ok(Self { map: map.map_err(|cause| Error::Memory { bytes, cause })?, values: PhantomData })
    }

    /// The same in huge pages where the system has them, for memory that every step streams through.
    pub fn huge(len: usize) -> Result<Self, Error> {
        let region = Self::new(len)?;
        #[cfg(target_os = "linux")]
        let _ = region.map.advise(memmap2::Advice::HugePage);
        Ok(region)
    }

    /// At least `len` values, for memory that every product crosses. Unless that is little, it fills whole huge pages.
    pub fn padded(len: usize) -> Result<Self, Error> {
        let page = HUGE_PAGE_BYTES / size_of::<T>();
        if len < page / 8 { Self::new(len) } else { Self::huge(len.next_multiple_of(page)) }
    }
}

impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for Region<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}

/// One node's memory for weights. Small matrices share a region, so that they too lie in huge pages.
pub struct Arena {
    node: Node,
    regions: Vec<Region<u8>>,
    /// Bytes taken in the last region.
    used: usize,
}

/// Some bytes of an [`Arena`].
pub struct Span {
    region: usize,
    bytes: Range<usize>,
}

impl Arena {
    pub fn new(node: Node) -> Self {
        Self { node, regions: Vec::new(), used: 0 }
    }

    pub fn take(&mut self, len: usize) -> Result<Span, Error> {
        if self.regions.last().is_none_or(|region| self.used + len > region.len()) {
            let mut region = Region::huge(len.max(REGION_BYTES))?;
            self.node.hold_memory(&mut region);
            self.regions.push(region);
            self.used = 0;
        }
        let bytes = self.used..self.used + len;
        self.used = bytes.end.next_multiple_of(64);
        Ok(Span { region: self.regions.len() - 1, bytes })
    }

    pub fn get(&self, span: &Span) -> &[u8] {
        &self.regions[span.region][span.bytes.clone()]
    }

    pub fn get_mut(&mut self, span: &Span) -> &mut [u8] {
        &mut self.regions[span.region][span.bytes.clone()]
    }
}

/// A slice that the threads of one job write in separate places.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `slice` is the only access, and its callers keep threads apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other live slice may overlap this one.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

/// Asks for a cache line that another core may hold.
#[inline(always)]
pub fn prefetch_for_writing<T>(place: &mut T) {
    let address = std::ptr::from_mut(place).addr();
    // SAFETY: a prefetch never faults, and every 64-bit CPU of these kinds accepts the instruction.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{0}]", in(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}
