//! Matrix products. An item of work is one panel of outputs for all the tokens.

use std::ops::Range;

use reprise_backend::{Buffer, Error, Linear};

use super::activations::{Activations, ROWS_PER_ITEM};
use crate::Cpu;
use crate::kernels::inputs::{Biased, Input, Quantise, RUN, Signed};
use crate::kernels::rows::SwiGlu;
use crate::memory::{Disjoint, Region, prefetch_for_writing};
use crate::simd::{Floats, Isa, LANES};
use crate::weights::{Inputs, Panels};

/// Tokens that pass over a panel together: enough to pay for unpacking it, and few enough that their
/// inputs stay in the second-level cache. A multiple of every kernel's tile.
const SLAB: usize = 72;
/// Projections that share one job.
const MAX_TARGETS: usize = 4;

/// A projection, and what becomes of its result.
#[derive(Clone, Copy)]
pub struct Target {
    pub linear: Linear,
    /// The result is multiplied by the SiLU of this projection.
    pub gate: Option<Linear>,
    /// The result is added to `out`.
    pub add: bool,
    pub out: Buffer,
}

impl Target {
    pub fn set(linear: Linear, out: Buffer) -> Self {
        Self { linear, gate: None, add: false, out }
    }
}

struct Projection<'a> {
    panels: Panels<'a>,
    bias: Option<&'a [Floats]>,
}

impl Cpu {
    fn projection(&self, Linear { weight, bias }: Linear) -> Projection<'_> {
        Projection {
            panels: self.weights.matrix(weight),
            bias: bias.map(|bias| self.weights.lanes(bias)),
        }
    }
}

impl Projection<'_> {
    fn apply(&self, isa: Isa, panel: usize, inputs: Inputs<'_>, out: &mut [Floats]) {
        self.panels.multiply(isa, panel, inputs, out);
        if let Some(bias) = self.bias {
            out.iter_mut().for_each(|out| add(out, &bias[panel]));
        }
    }
}

/// A target's share of a job.
struct Part<'a> {
    linear: Projection<'a>,
    gate: Option<Projection<'a>>,
    add: bool,
    out: Disjoint<'a, Floats>,
    stride: usize,
    items: Range<usize>,
}

/// One panel's results for a slab of tokens.
type Sums = [Floats; SLAB];

pub struct Products {
    /// The rounded inputs, `[slab][run][token]`.
    biased: Region<Biased>,
    signed: Region<Signed>,
    /// For each thread, a projection's and its gate's.
    sums: Region<[Sums; 2]>,
}

impl Products {
    /// Room for `inputs` values.
    pub fn new(inputs: usize, threads: usize) -> Result<Self, Error> {
        let (biased, signed) = (Region::new(inputs / RUN)?, Region::new(inputs / RUN)?);
        Ok(Self { biased, signed, sums: Region::new(threads)? })
    }

    pub fn run(
        &mut self,
        cpu: &Cpu,
        buffers: &mut [Activations],
        x: Buffer,
        targets: impl ExactSizeIterator<Item = Target> + Clone,
    ) {
        assert!(targets.len() <= MAX_TARGETS);
        let (before, rest) = buffers.split_at_mut(x.0);
        let (input, after) = rest.split_first_mut().expect("the plan has this buffer");
        let (input, rows) = (&*input, input.rows());

        let mut parts = [const { None }; MAX_TARGETS];
        let (mut free, mut items) = (parts.iter_mut(), 0);
        for (index, out) in before.iter_mut().enumerate().chain((x.0 + 1..).zip(after)) {
            let Some(target) = targets.clone().find(|target| target.out.0 == index) else {
                continue;
            };
            let (linear, gate) =
                (cpu.projection(target.linear), target.gate.map(|gate| cpu.projection(gate)));
            let own = items..items + linear.panels.count();
            items = own.end;
            assert!(own.len() <= out.stride());
            let (stride, out) = (out.stride(), Disjoint::new(out.resize(rows)));
            *free.next().expect("counted above") =
                Some(Part { linear, gate, add: target.add, out, stride, items: own });
        }
        if rows == 0 {
            return;
        }
        let projections =
            parts.iter().flatten().flat_map(|part| part.gate.iter().chain([&part.linear]));
        let panels = projections.map(|projection| projection.panels);
        let biased = quantise(cpu, input, panels.clone(), &mut self.biased);
        let signed = quantise(cpu, input, panels, &mut self.signed);

        let sums = Disjoint::new(&mut self.sums);
        cpu.pool.run(items, &|items, thread| {
            // SAFETY: each thread has sums of its own.
            let sums = unsafe { &mut sums.slice(thread, 1)[0] };
            for first in (0..rows).step_by(SLAB) {
                let tokens = first..rows.min(first + SLAB);
                let runs = tokens.start * (input.width() / RUN)..tokens.end * (input.width() / RUN);
                let inputs = Inputs {
                    floats: input.starting_at(first).as_flattened(),
                    stride: input.stride() * LANES,
                    biased: biased.get(runs.clone()).unwrap_or_default(),
                    signed: signed.get(runs).unwrap_or_default(),
                };
                for part in parts.iter().flatten() {
                    for item in items.start.max(part.items.start)..items.end.min(part.items.end) {
                        let panel = item - part.items.start;
                        part.compute(cpu.isa, panel, tokens.clone(), inputs, sums);
                    }
                }
            }
        });
    }
}

/// Rounds `x` to the form `I`, if one of the matrices takes that.
fn quantise<'a, 'b, I: Input>(
    cpu: &Cpu,
    x: &Activations,
    mut matrices: impl Iterator<Item = Panels<'b>>,
    out: &'a mut [I],
) -> &'a [I] {
    if !matrices.any(|matrix| matrix.takes::<I>()) {
        return &[];
    }
    let (rows, runs_per_row) = (x.rows(), x.width() / RUN);
    let runs = Disjoint::new(out);
    cpu.pool.run(rows.div_ceil(ROWS_PER_ITEM), &|items, _| {
        for row in items.start * ROWS_PER_ITEM..rows.min(items.end * ROWS_PER_ITEM) {
            let first = row / SLAB * SLAB;
            let (start, tokens) = (first * runs_per_row + row - first, SLAB.min(rows - first));
            // SAFETY: each row has places of its own.
            let out = |index| unsafe { &mut runs.slice(start + index * tokens, 1)[0] };
            cpu.isa.run(Quantise { values: x.lanes(row), out });
        }
    });
    out
}

impl Part<'_> {
    fn compute(
        &self,
        isa: Isa,
        panel: usize,
        tokens: Range<usize>,
        inputs: Inputs<'_>,
        [sums, gates]: &mut [Sums; 2],
    ) {
        // SAFETY: each panel, and so each column of vectors, belongs to one item.
        let out = |row| unsafe { &mut self.out.slice(row * self.stride + panel, 1)[0] };
        // Another core had these lines last.
        tokens.clone().for_each(|row| prefetch_for_writing(out(row)));
        let (sums, gates) = (&mut sums[..tokens.len()], &mut gates[..tokens.len()]);
        self.linear.apply(isa, panel, inputs, sums);
        if let Some(gate) = &self.gate {
            gate.apply(isa, panel, inputs, gates);
            isa.run(SwiGlu { gate: gates, up: sums });
        }
        for (row, sum) in tokens.zip(sums) {
            if self.add { add(out(row), sum) } else { *out(row) = *sum }
        }
    }
}

fn add(to: &mut Floats, values: &Floats) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += value);
}
