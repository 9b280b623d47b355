//! Matrix products. An item of work is one panel of outputs for all the tokens.

use std::ops::Range;

use reprise_backend::{Buffer, Error, Linear};

use super::activations::{Activations, ROWS_PER_ITEM};
use crate::Cpu;
use crate::kernels::quantised::{InputRun, Quantise, RUN};
use crate::kernels::rows::SwiGlu;
use crate::memory::{Disjoint, Region};
use crate::simd::{Floats, LANES};
use crate::weights::Inputs;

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

/// A target's share of a job.
struct Part<'a> {
    target: Target,
    out: Disjoint<'a, Floats>,
    stride: usize,
    items: Range<usize>,
}

/// Vectors that each fill a cache line.
#[repr(align(64))]
struct Sums([Floats; SLAB]);

pub struct Products {
    /// The rounded inputs, `[slab][run][token]`.
    runs: Region<InputRun>,
}

impl Products {
    /// Room for `inputs` values.
    pub fn new(inputs: usize) -> Result<Self, Error> {
        Ok(Self { runs: Region::new(inputs / RUN)? })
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
        let (mut free, mut items, mut is_quantised) = (parts.iter_mut(), 0, false);
        for (index, out) in before.iter_mut().enumerate().chain((x.0 + 1..).zip(after)) {
            let Some(target) = targets.clone().find(|target| target.out.0 == index) else {
                continue;
            };
            let matrix = |linear: Linear| cpu.weights.matrix(linear.weight);
            is_quantised |=
                target.gate.iter().chain([&target.linear]).any(|&l| matrix(l).is_quantised());
            let own = items..items + matrix(target.linear).count();
            items = own.end;
            assert!(own.len() <= out.stride());
            let (stride, out) = (out.stride(), Disjoint::new(out.resize(rows)));
            *free.next().expect("counted above") = Some(Part { target, out, stride, items: own });
        }
        if rows == 0 {
            return;
        }
        let runs_per_row = if is_quantised { input.width() / RUN } else { 0 };
        if is_quantised {
            self.quantise(cpu, input);
        }

        let runs = &*self.runs;
        cpu.pool.run(items, &|items, _| {
            let mut sums = [(); 2].map(|()| Sums([[0.0; LANES]; SLAB]));
            for first in (0..rows).step_by(SLAB) {
                let tokens = first..rows.min(first + SLAB);
                let inputs = Inputs {
                    floats: input.starting_at(first).as_flattened(),
                    stride: input.stride() * LANES,
                    runs: &runs[tokens.start * runs_per_row..tokens.end * runs_per_row],
                };
                for part in parts.iter().flatten() {
                    for item in items.start.max(part.items.start)..items.end.min(part.items.end) {
                        part.compute(
                            cpu,
                            item - part.items.start,
                            tokens.clone(),
                            inputs,
                            &mut sums,
                        );
                    }
                }
            }
        });
    }

    fn quantise(&mut self, cpu: &Cpu, x: &Activations) {
        let (rows, runs_per_row) = (x.rows(), x.width() / RUN);
        let runs = Disjoint::new(&mut self.runs);
        cpu.pool.run(rows.div_ceil(ROWS_PER_ITEM), &|items, _| {
            for row in items.start * ROWS_PER_ITEM..rows.min(items.end * ROWS_PER_ITEM) {
                let first = row / SLAB * SLAB;
                let (start, tokens) = (first * runs_per_row + row - first, SLAB.min(rows - first));
                // SAFETY: each row has places of its own.
                let out = |index, run| unsafe { runs.slice(start + index * tokens, 1)[0] = run };
                cpu.isa.run(Quantise { values: x.lanes(row), out });
            }
        });
    }
}

impl Part<'_> {
    fn compute(
        &self,
        cpu: &Cpu,
        panel: usize,
        tokens: Range<usize>,
        inputs: Inputs<'_>,
        [sums, gates]: &mut [Sums; 2],
    ) {
        let project = |linear: Linear, out: &mut [Floats]| {
            cpu.weights.matrix(linear.weight).multiply(cpu.isa, panel, inputs, out);
            if let Some(bias) = linear.bias {
                out.iter_mut().for_each(|out| add(out, &cpu.weights.lanes(bias)[panel]));
            }
        };
        let (sums, gates) = (&mut sums.0[..tokens.len()], &mut gates.0[..tokens.len()]);
        project(self.target.linear, sums);
        if let Some(gate) = self.target.gate {
            project(gate, gates);
            cpu.isa.run(SwiGlu { gate: gates, up: sums });
        }
        for (row, sum) in tokens.zip(sums) {
            // SAFETY: each panel, and so each column of vectors, belongs to one item.
            let out = unsafe { &mut self.out.slice(row * self.stride + panel, 1)[0] };
            if self.target.add { add(out, sum) } else { *out = *sum }
        }
    }
}

fn add(to: &mut Floats, values: &Floats) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += value);
}
