//! Adapters' updates, which are two more products for the rows of each.

use std::collections::BTreeMap;

use reprise_backend::{Adapter, Batch, Linear, Rows};

use super::GpuExecutor;
use super::arena::{Input, Place};
use super::products::{Series, Work};
use crate::kernels::Shape;
use crate::kernels::shared::{End, Tile};

/// The rows of the next projections that each adapter has.
pub type AdaptedRows = BTreeMap<Adapter, Vec<usize>>;

pub fn adapted_rows(batch: &Batch, rows: Rows) -> AdaptedRows {
    let mut all = AdaptedRows::new();
    for index in 0..batch.count(rows) {
        if let Some(adapter) = batch.adapter(batch.row(rows, index)) {
            all.entry(adapter).or_default().push(index);
        }
    }
    all
}

impl GpuExecutor {
    pub(super) fn has_updates(&self, projections: &[(Linear, Place)]) -> bool {
        let adds_to_any = |&adapter| {
            projections.iter().any(|it| self.gpu.weights.update(it.0.weight, adapter).is_some())
        };
        self.adapted.keys().any(adds_to_any)
    }

    pub(super) fn add_updates(&mut self, input: Input, projections: &[(Linear, Place)]) {
        if !self.has_updates(projections) {
            return;
        }
        let (gpu, adapted) = (self.gpu.clone(), std::mem::take(&mut self.adapted));
        for (&adapter, rows) in &adapted {
            let work = self.listed(input, self.shape_for(rows.len()), &[rows]);
            let updates =
                projections.iter().zip(self.arena.low_rank).filter_map(|(&(linear, out), at)| {
                    let [a, b] = gpu.weights.update(linear.weight, adapter)?;
                    let inside = Place { at, width: b.columns, rows: input.x.rows };
                    Some(([a, b].map(|matrix| Series::of([(matrix, None)])), inside, out))
                });
            let updates = Vec::from_iter(updates);
            let ways_in =
                Vec::from_iter(updates.iter().map(|([a, _], inside, _)| (&a[..], *inside)));
            self.multiply(work, &ways_in, End::Set);
            for ([_, b], inside, out) in &updates {
                let input = Input { x: *inside, norm: None };
                self.multiply(Work { input, ..work }, &[(b, *out)], End::Add);
            }
        }
        self.adapted = adapted;
    }

    /// The work in which each expert has one of these lists of rows.
    pub(super) fn listed(
        &mut self,
        input: Input,
        shape: Shape,
        lists: &[impl AsRef<[usize]>],
    ) -> Work {
        let (inputs, mut tiles) = (&mut self.queue.inputs, Vec::new());
        for (expert, list) in lists.iter().map(AsRef::as_ref).enumerate() {
            let at = inputs.numbers(list.iter().copied());
            let parts = (at..).step_by(shape.tokens()).zip(list.chunks(shape.tokens()));
            tiles.extend(parts.map(|(rows, part)| Tile { expert, rows, count: part.len() }));
        }
        Work {
            input,
            shape,
            tile_count: tiles.len(),
            tiles: Some(inputs.records(tiles)),
            fan_out: 1,
            experts: lists.len(),
        }
    }
}
