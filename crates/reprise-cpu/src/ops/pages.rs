//! The bytes of the KV pages. A page is `[layer][head]`, and the pool fills from its start.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use reprise_backend::{Batch, Error, KvGroup, KvLayer, PageId, Plan};

use super::activations::{Activations, ROWS_PER_ITEM};
use crate::Cpu;
use crate::kernels::attention::{Head, Store, clear_from};
use crate::kernels::dense::F16;
use crate::memory::{Disjoint, Region};

pub struct Pages {
    pool: Region<F16>,
    groups: Vec<KvGroup>,
    len: usize,
    /// An odd multiple of 4 KiB, so that a head's pages fall in different cache sets.
    stride: usize,
}

impl Pages {
    pub fn new(plan: &Plan, pages: usize) -> Result<Self, Error> {
        let len = plan.page_bytes() / size_of::<F16>();
        let stride = (plan.page_bytes().div_ceil(4096) | 1) * 4096 / size_of::<F16>();
        let pool = Region::huge(pages.saturating_mul(stride))?;
        Ok(Self { pool, groups: plan.groups.clone(), len, stride })
    }

    pub fn group(&self, layer: KvLayer) -> KvGroup {
        self.groups[layer.group]
    }

    pub fn head<'a>(&'a self, layer: KvLayer, head: usize, pages: &'a [PageId]) -> Head<'a> {
        let group = self.group(layer);
        let pool = &self.pool[place(group, layer.index, head).start..];
        Head { pool, page_stride: self.stride, pages, dim: group.head_dim }
    }

    pub fn store(
        &mut self,
        cpu: &Cpu,
        batch: &Batch,
        layer: KvLayer,
        k: &Activations,
        v: &Activations,
    ) {
        let (group, stride) = (self.group(layer), self.stride);
        let pool = Disjoint::new(&mut self.pool);
        let store = |heads: Range<usize>, _| {
            for head in heads {
                let place = place(group, layer.index, head);
                let columns = head * group.head_dim..(head + 1) * group.head_dim;
                for row in 0..k.rows() {
                    let (page, slot) = batch.slot(row, layer.group);
                    // SAFETY: each head's part of every page belongs to one item.
                    let head =
                        unsafe { pool.slice(page as usize * stride + place.start, place.len()) };
                    let (key, value) = (&k.row(row)[columns.clone()], &v.row(row)[columns.clone()]);
                    cpu.isa.run(Store { key, value, slot, head });
                }
            }
        };
        if k.rows() * group.kv_heads <= ROWS_PER_ITEM {
            store(0..group.kv_heads, 0);
        } else {
            cpu.pool.run(group.kv_heads, &store);
        }
    }

    pub fn copy(&mut self, from: PageId, to: PageId) {
        let (from, to) = (self.range(from), self.range(to));
        self.pool.copy_within(from, to.start);
    }

    pub fn export(&self, page: PageId, group: usize, tokens: usize, out: &mut [u8]) {
        let group = self.groups[group];
        let mut head = vec![F16([0; 16]); place(group, 0, 0).len()];
        let stored = self.pool[self.range(page)].chunks_exact(head.len());
        let (used, unused) = out.split_at_mut(group.layers * group.kv_heads * group.head_bytes());
        for (out, stored) in used.chunks_exact_mut(group.head_bytes()).zip(stored) {
            head.copy_from_slice(stored);
            clear_from(&mut head, group.head_dim, tokens);
            out.copy_from_slice(cast_slice(&head));
        }
        unused.fill(0);
    }

    pub fn import(&mut self, page: PageId, bytes: &[u8]) {
        let page = self.range(page);
        cast_slice_mut(&mut self.pool[page]).copy_from_slice(bytes);
    }

    fn range(&self, page: PageId) -> Range<usize> {
        page as usize * self.stride..page as usize * self.stride + self.len
    }
}

/// A head's place in a page.
fn place(group: KvGroup, layer: usize, head: usize) -> Range<usize> {
    let len = group.head_bytes() / size_of::<F16>();
    let start = (layer * group.kv_heads + head) * len;
    start..start + len
}
