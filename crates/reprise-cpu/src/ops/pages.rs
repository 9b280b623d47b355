//! The bytes of the pages. A page of K and V is `[layer][head]`, and the pool fills from its start.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use reprise_backend::{Batch, Error, KvGroup, KvLayer, KvType, PageId, Plan, Recurrent};

use super::activations::Activations;
use crate::Cpu;
use crate::kernels::attention::Head;
use crate::kernels::dense::Column;
use crate::kernels::kv::{Layout, Store};
use crate::memory::{Disjoint, Region};

/// Heads, counted over all rows, that are quicker to store than to share out.
const FEW_HEADS: usize = 8;
/// Bytes of a page that are worth handing to another thread to copy.
const COPIED_BYTES: usize = 32 << 10;

/// Evaluates `$body` with `$column` as what pages of `$kv` are made of.
macro_rules! with_column {
    ($column:ident = $kv:expr, $body:expr) => {
        if $kv == reprise_backend::KvType::F16 {
            type $column = crate::kernels::dense::F16;
            $body
        } else {
            type $column = crate::kernels::dense::I8;
            $body
        }
    };
}
pub(super) use with_column;

pub struct Pages {
    pool: Region<u8>,
    plan: Plan,
    /// An odd multiple of 4 KiB, so that a head's pages fall in different cache sets.
    stride: usize,
}

impl Pages {
    pub fn new(plan: &Plan, pages: usize) -> Result<Self, Error> {
        let stride = (plan.page_bytes().div_ceil(4096) | 1) * 4096;
        Ok(Self { pool: Region::huge(pages.saturating_mul(stride))?, plan: plan.clone(), stride })
    }

    pub fn kv(&self) -> KvType {
        self.plan.kv
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn recurrent(&self) -> Recurrent {
        self.plan.recurrent.expect("the plan has recurrent layers")
    }

    /// The pool for a job's threads to write, and the bytes from one page to the next.
    pub fn share(&mut self) -> (Disjoint<'_, u8>, usize) {
        (Disjoint::new(&mut self.pool), self.stride)
    }

    pub fn group(&self, layer: KvLayer) -> KvGroup {
        self.plan.groups[layer.group]
    }

    /// One head of the sequence that a batch's `row` belongs to.
    pub fn head<'a, C: Column>(
        &'a self,
        layer: KvLayer,
        head: usize,
        batch: &'a Batch,
        row: usize,
    ) -> Head<'a, C> {
        let pool = cast_slice(&self.pool[place(&self.plan, layer, head).start..]);
        let layout = Layout::new(self.group(layer).head_dim);
        let list = batch.list(row, layer.group);
        let (pages, first_page) = (&batch.page_ids()[list.ids.clone()], list.first);
        Head { pool, page_stride: self.stride / size_of::<C>(), pages, first_page, layout }
    }

    /// Items lie as `[head][row]`. That of the first row in a page does the page's other rows too.
    pub fn store(
        &mut self,
        cpu: &Cpu,
        batch: &Batch,
        layer: KvLayer,
        k: &Activations,
        v: &Activations,
    ) {
        let (KvGroup { kv_heads, head_dim, .. }, rows) = (self.group(layer), k.rows());
        let (pool, plan, stride) = (Disjoint::new(&mut self.pool), &self.plan, self.stride);
        let page_of = |row| batch.slot(row, layer.group).0;
        let store = |items: Range<usize>, _| {
            for (head, first) in items.map(|item| (item / rows, item % rows)) {
                let page = page_of(first);
                if first > 0 && page_of(first - 1) == page {
                    continue;
                }
                let place = place(plan, layer, head);
                // SAFETY: only one chunk writes a page, in rows that follow each other, so this item alone
                // has this head of it.
                let bytes =
                    unsafe { pool.slice(page as usize * stride + place.start, place.len()) };
                for row in (first..rows).take_while(|&row| page_of(row) == page) {
                    let [key, value] = [k, v].map(|x| &x.row(row)[head * head_dim..][..head_dim]);
                    let slot = batch.slot(row, layer.group).1;
                    with_column!(
                        C = plan.kv,
                        cpu.isa.run(Store::<C> { key, value, slot, head: cast_slice_mut(bytes) })
                    );
                }
            }
        };
        match rows * kv_heads {
            items @ ..=FEW_HEADS => store(0..items, 0),
            items => cpu.pool.run(items, &store),
        }
    }

    pub fn copy(&mut self, cpu: &Cpu, from: PageId, to: PageId) {
        let ranges = [self.range(from), self.range(to)];
        let [from, to] = self.pool.get_disjoint_mut(ranges).expect("a page is copied to another");
        let (from, to) = (&*from, Disjoint::new(to));
        cpu.pool.run(from.len().div_ceil(COPIED_BYTES), &|items, _| {
            let bytes = items.start * COPIED_BYTES..from.len().min(items.end * COPIED_BYTES);
            // SAFETY: each byte belongs to one item.
            unsafe { to.slice(bytes.start, bytes.len()) }.copy_from_slice(&from[bytes]);
        });
    }

    pub fn export(&self, page: PageId, group: usize, tokens: usize, out: &mut [u8]) {
        let KvGroup { layers, kv_heads, head_dim, .. } = self.plan.groups[group];
        let head_bytes = self.plan.head_bytes(head_dim);
        let (used, unused) = out.split_at_mut(layers * kv_heads * head_bytes);
        let stored = self.pool[self.range(page)].chunks_exact(head_bytes);
        with_column!(C = self.plan.kv, {
            let mut head = Vec::<C>::new();
            for (out, stored) in used.chunks_exact_mut(head_bytes).zip(stored) {
                cast_slice(stored).clone_into(&mut head);
                Layout::new(head_dim).clear_from(&mut head, tokens);
                out.copy_from_slice(cast_slice(&head));
            }
        });
        unused.fill(0);
    }

    pub fn export_state(&self, page: PageId, index: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.pool[self.range(page)]);
        out[self.plan.state_bytes(index)..].fill(0);
    }

    pub fn import(&mut self, page: PageId, bytes: &[u8]) {
        let page = self.range(page);
        self.pool[page].copy_from_slice(bytes);
    }

    fn range(&self, page: PageId) -> Range<usize> {
        let start = page as usize * self.stride;
        start..start + self.plan.page_bytes()
    }
}

/// A head's bytes in a page.
fn place(plan: &Plan, layer: KvLayer, head: usize) -> Range<usize> {
    let group = plan.groups[layer.group];
    let len = plan.head_bytes(group.head_dim);
    let start = (layer.index * group.kv_heads + head) * len;
    start..start + len
}
