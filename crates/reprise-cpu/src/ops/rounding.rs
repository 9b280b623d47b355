//! A product's inputs, rounded to the forms that its matrices take.

use std::ops::Range;

use reprise_backend::Error;

use super::activations::{Activations, ITEM_VALUES, for_each_piece};
use crate::Cpu;
use crate::kernels::inputs::{Biased, Input, Quantise, RUN, Signed};
use crate::memory::{Disjoint, Region};
use crate::simd::LANES;
use crate::weights::{Inputs, Panels};

/// Tokens that pass over a panel together: enough to pay for unpacking it, and few enough that their
/// inputs stay in the second-level cache. A multiple of every kernel's tile.
pub const SLAB: usize = 72;

/// Cuts rows that meet the same matrix into slabs.
pub fn slabs(rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    rows.clone().step_by(SLAB).map(move |first| first..rows.end.min(first + SLAB))
}

/// Both forms lie as `[slab][run][token]`.
pub struct Rounded {
    biased: Region<Biased>,
    signed: Region<Signed>,
}

impl Rounded {
    /// Room for `values` inputs.
    pub fn new(values: usize) -> Result<Self, Error> {
        Ok(Self { biased: Region::new(values / RUN)?, signed: Region::new(values / RUN)? })
    }

    /// Rounds these `rows`. `group` gives the rows that meet the same matrix as a row does.
    pub fn fill<'a>(
        &mut self,
        cpu: &Cpu,
        x: &Activations,
        rows: Range<usize>,
        mut matrices: impl Iterator<Item = Panels<'a>> + Clone,
        group: impl Fn(usize) -> Range<usize> + Sync,
    ) {
        if matrices.clone().any(|matrix| matrix.takes::<Biased>()) {
            quantise(cpu, x, rows.clone(), &group, &mut self.biased);
        }
        if matrices.any(|matrix| matrix.takes::<Signed>()) {
            quantise(cpu, x, rows, &group, &mut self.signed);
        }
    }

    pub fn inputs<'a>(&'a self, x: &'a Activations, slab: &Range<usize>) -> Inputs<'a> {
        let runs = slab.start * (x.width() / RUN)..slab.end * (x.width() / RUN);
        Inputs {
            floats: x.starting_at(slab.start).as_flattened(),
            stride: x.stride() * LANES,
            biased: &self.biased[runs.clone()],
            signed: &self.signed[runs],
        }
    }
}

fn quantise<I: Input>(
    cpu: &Cpu,
    x: &Activations,
    rows: Range<usize>,
    group: &(dyn Fn(usize) -> Range<usize> + Sync),
    out: &mut [I],
) {
    let (runs_per_row, runs) = (x.width() / RUN, Disjoint::new(out));
    for_each_piece(&cpu.pool, rows.len(), x.width(), ITEM_VALUES, |index, columns| {
        let row = rows.start + index;
        let (group, first_run) = (group(row), columns.start / RUN);
        let first = row - (row - group.start) % SLAB;
        let (start, tokens) = (first * runs_per_row + row - first, SLAB.min(group.end - first));
        // SAFETY: each piece has places of its own.
        let out = |index| unsafe { &mut runs.slice(start + (first_run + index) * tokens, 1)[0] };
        cpu.isa.run(Quantise { values: x.row(row)[columns].as_chunks().0, out });
    });
}
