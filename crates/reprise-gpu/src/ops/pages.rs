//! The pool of pages, spread over as many buffers (*banks*) as the device's binding limit asks for.

use reprise_backend::{Error, Executor, KvGroup, KvType, PAGE_TOKENS, PageId, Plan};

use super::GpuExecutor;
use super::queue::{Grid, Read};
use crate::device::{Device, Traits, UPLOAD_BYTES};
use crate::kernels::params::CopyPageParams;
use crate::kernels::shared::{CHUNK, RUN};
use crate::kernels::{Binds, Kernel};

/// Attention keeps a tile of queries in workgroup memory.
pub const MAX_HEAD_DIM: usize = 640;

pub struct Pool {
    banks: Vec<wgpu::Buffer>,
    page_words: usize,
    bank_pages: usize,
}

pub fn most_pages(traits: &Traits, plan: &Plan) -> usize {
    traits.binding_bytes as usize / plan.page_bytes().max(1) * traits.banks as usize
}

pub fn check_sizes(traits: &Traits, plan: &Plan, pages: usize) -> Result<(), Error> {
    let is_unfit = |&&KvGroup { head_dim: dim, .. }: &&KvGroup| {
        let fits_page = 2 * dim.next_multiple_of(CHUNK) <= dim + dim.next_multiple_of(16);
        dim > MAX_HEAD_DIM || !(fits_page || plan.is_encoder)
    };
    if let Some(KvGroup { head_dim, .. }) = plan.groups.iter().find(is_unfit) {
        return Err(Error::Unsupported(format!(
            "the GPU has no kernel for heads of {head_dim} values; use the device cpu"
        )));
    }
    let most = most_pages(traits, plan);
    if pages > most && !plan.is_encoder {
        let size = (most * plan.page_bytes()) >> 20;
        return Err(Error::TooLarge(format!(
            "this GPU takes a cache of {size} MiB at most; lower the cache size"
        )));
    }
    Ok(())
}

impl Pool {
    /// For sizes that have passed [`check_sizes`].
    pub fn new(device: &Device, plan: &Plan, pages: usize) -> Result<Self, Error> {
        // An encoder's K and V stay in the arena.
        let (pages, most) =
            (if plan.is_encoder { 0 } else { pages }, most_pages(&device.traits, plan));
        let bank_pages = (most / device.traits.banks as usize).max(1);
        let bank = |first: usize| {
            device.buffer((bank_pages.min(pages - first) * plan.page_bytes()) as u64, false)
        };
        let banks = (0..pages.max(1)).step_by(bank_pages).map(bank).collect::<Result<_, _>>()?;
        Ok(Self { banks, page_words: plan.page_bytes() / 4, bank_pages })
    }

    pub fn banks(&self) -> u32 {
        self.banks.len() as u32
    }

    pub fn bind(&self, device: &Device) -> wgpu::BindGroup {
        device.kernels.bind(Binds::Pages(self.banks()), &Vec::from_iter(&self.banks))
    }

    /// The first parameters of every kernel that binds it.
    pub fn params(&self) -> [usize; 2] {
        [self.page_words, self.bank_pages]
    }

    /// A page's bank, and its first word there.
    fn place(&self, page: PageId) -> (&wgpu::Buffer, usize) {
        let page = page as usize;
        (&self.banks[page / self.bank_pages], page % self.bank_pages * self.page_words)
    }
}

impl GpuExecutor {
    pub(super) fn copy(&mut self, from: PageId, to: PageId) {
        let ([page_words, bank_pages], banks) = (self.pool.params(), self.pool.banks());
        let params =
            CopyPageParams { page_words, bank_pages, source: from as usize, copy: to as usize };
        self.dispatch(
            Grid::by_value(Kernel::CopyPage { banks }, (page_words / 4).min(1 << 20), 1),
            params,
        );
    }

    /// Gives a page's first `used` bytes, and then zeros.
    pub(super) fn export(
        &mut self,
        page: PageId,
        used: usize,
        out: &mut [u8],
    ) -> Result<(), Error> {
        self.store_now();
        let (from, start) = self.pool.place(page);
        let ticket = self.queue.submit(&[Read { index: 0, from, start, len: used / 4 }])?;
        out[used..].fill(0);
        self.queue.collect(ticket, |_, bytes| out[..used].copy_from_slice(bytes))
    }

    pub(super) fn import(&mut self, page: PageId, bytes: &[u8]) -> Result<(), Error> {
        // What is recorded may still read the page.
        self.store_now();
        if !self.queue.is_empty() {
            self.finish(&[])?;
        }
        let (bank, start) = self.pool.place(page);
        let device = &self.gpu.device;
        // It goes ahead of the next step's inputs, whose arrival that step checks.
        device.queue.write_buffer(bank, 4 * start as u64, bytes);
        self.imported_bytes += bytes.len();
        if self.imported_bytes >= UPLOAD_BYTES {
            self.imported_bytes = 0;
            device.flush()?;
        }
        Ok(())
    }
}

/// Zeroes what a head holds beyond its first `tokens` positions. shaders/attention/kv_pages.wgsl has the layout.
pub fn clear_from(head: &mut [u8], kv: KvType, head_dim: usize, tokens: usize) {
    let (chunks, is_q8) = (head_dim.div_ceil(CHUNK), kv == KvType::Q8_0);
    let chunk_bytes = if is_q8 { CHUNK } else { 2 * CHUNK };
    let (keys, rest) = head.split_at_mut(chunks * PAGE_TOKENS * chunk_bytes);
    let (values, rest) = rest.split_at_mut(keys.len());
    let (scales, unused) =
        rest.split_at_mut(if is_q8 { head_dim.div_ceil(RUN) * PAGE_TOKENS * 4 } else { 0 });
    keys.chunks_mut(PAGE_TOKENS * chunk_bytes)
        .for_each(|chunk| chunk[tokens * chunk_bytes..].fill(0));
    values[tokens * chunks * chunk_bytes..].fill(0);
    scales.chunks_mut(PAGE_TOKENS * 4).for_each(|block| block[tokens * 4..].fill(0));
    unused.fill(0);
}
