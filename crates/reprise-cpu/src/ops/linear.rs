//! Matrix products. An item of work is one tile's panels of outputs, for a band of tokens.

use std::ops::Range;

use reprise_backend::{Activation, Buffer, Error, Glu, Linear, MAX_PROJECTIONS, Matrix};

use super::activations::{Activations, cut_into_rows};
use super::adapters::Adapters;
use super::rounding::{Rounded, SLAB, slabs};
use crate::Cpu;
use crate::kernels::rows::{Activate, AddBias, Deliver, Gate};
use crate::memory::{Disjoint, Region, prefetch_for_writing};
use crate::simd::{Floats, Isa, LANES, MAX_PANELS};
use crate::weights::{Inputs, Panels};

/// Up to this size, a job's weights are cheaper to read again than its rows are to pass between cores. So each slab is
/// a band, and threads keep to their own tokens. Above it, or on several nodes, all tokens are one band.
const SMALL_WEIGHT_BYTES: usize = 4 << 20;

/// A projection, and what becomes of its result.
#[derive(Clone, Copy)]
pub struct Target {
    pub linear: Linear,
    /// This projection acts on the result, through the activation. Without one, the result is its own gate.
    pub gate: Option<Linear>,
    pub activation: Option<Activation>,
    /// The result is added to `out`.
    pub add: bool,
    pub out: Buffer,
}

impl Target {
    pub fn set(linear: Linear, out: Buffer) -> Self {
        Self { linear, gate: None, activation: None, add: false, out }
    }

    pub fn glu(Glu { gate, up, activation }: Glu, out: Buffer) -> Self {
        Self { gate, activation: Some(activation), ..Self::set(up, out) }
    }

    fn weights(self) -> impl Iterator<Item = Matrix> + Clone {
        self.gate.into_iter().chain([self.linear]).map(|linear| linear.weight)
    }
}

/// An item's results for a slab of tokens, as `[token][panel]`.
type Sums = [Floats; SLAB * MAX_PANELS];

pub struct Products {
    pub adapters: Adapters,
    rounded: Rounded,
    /// For each thread, a projection's, its gate's, and spare ones.
    sums: Region<[Sums; 3]>,
}

impl Products {
    /// Room for `inputs` values, and for the adapters of so many `tokens`.
    pub fn new(cpu: &Cpu, inputs: usize, tokens: usize) -> Result<Self, Error> {
        Ok(Self {
            adapters: Adapters::new(cpu, tokens)?,
            rounded: Rounded::new(inputs)?,
            sums: Region::new(cpu.pool.threads())?,
        })
    }

    /// Takes all the rows of `x` to each target.
    pub fn run(
        &mut self,
        cpu: &Cpu,
        buffers: &mut [Activations],
        x: Buffer,
        targets: impl ExactSizeIterator<Item = Target> + Clone,
    ) {
        assert!(targets.len() <= MAX_PROJECTIONS);
        let (before, rest) = buffers.split_at_mut(x.0);
        let (input, after) = rest.split_first_mut().expect("the plan has this buffer");
        let (input, rows) = (&*input, input.rows());

        let resident = |weight| cpu.weights.matrix(weight);
        let mut parts = [const { None }; MAX_PROJECTIONS];
        let (mut free, mut items) = (parts.iter_mut(), 0);
        for (index, out) in before.iter_mut().enumerate().chain((x.0 + 1..).zip(after)) {
            if let Some(target) = targets.clone().find(|target| target.out.0 == index) {
                let (part, out) =
                    (Part::new(cpu, target, resident), Output::new(cpu.isa, out, rows));
                items += out.items;
                *free.next().expect("counted above") = Some((part, out));
            }
        }
        if rows == 0 {
            return;
        }
        self.adapters.shrink(cpu, input, targets.clone().flat_map(Target::weights));
        let matrices = targets.flat_map(Target::weights).map(resident);
        self.rounded.fill(cpu, input, 0..rows, matrices.clone(), |_| 0..rows);
        let weight_bytes: usize = matrices.map(|matrix| matrix.bytes()).sum();
        let is_small = weight_bytes <= SMALL_WEIGHT_BYTES && cpu.pool.nodes().len() == 1;
        let band = if is_small { SLAB } else { rows };
        self.share_out(cpu, rows.div_ceil(band) * items, |claimed, rounded, adapters, sums| {
            for (index, items) in cut_into_rows(claimed, items) {
                for slab in slabs(index * band..rows.min((index + 1) * band)) {
                    let (inputs, mut own) = (rounded.inputs(input, &slab), JobItems(items.clone()));
                    for node in 0..cpu.pool.nodes().len() {
                        for (part, out) in parts.iter().flatten() {
                            for item in own.within(cpu.pool.node_share(node, out.items)) {
                                part.compute(item, slab.clone(), inputs, adapters, sums, out);
                            }
                        }
                    }
                }
            }
        });
    }

    /// Takes each group's rows of `x` to the target of its number. The groups follow each other, and other rows
    /// of `out` stay as they are. `panels` finds a matrix of the target with that number.
    pub fn run_grouped<'a>(
        &mut self,
        cpu: &'a Cpu,
        x: &Activations,
        groups: &[(usize, Range<usize>)],
        target: impl Fn(usize) -> Target + Sync,
        panels: impl Fn(usize, Matrix) -> Panels<'a> + Sync,
        out: &mut Activations,
    ) {
        let out = Output::new(cpu.isa, out, x.rows());
        let (Some(first), Some(last), panels) = (groups.first(), groups.last(), &panels) else {
            return;
        };
        let matrices = groups
            .iter()
            .flat_map(|&(it, _)| target(it).weights().map(move |weight| panels(it, weight)));
        let group = |row| groups[groups.partition_point(|group| group.1.end <= row)].1.clone();
        self.rounded.fill(cpu, x, first.1.start..last.1.end, matrices, group);
        self.share_out(cpu, groups.len() * out.items, |items, rounded, adapters, sums| {
            let mut own = JobItems(items);
            for share in cpu.pool.node_shares(out.items) {
                for (number, rows) in groups {
                    let items = own.within(share.clone());
                    if items.is_empty() {
                        continue;
                    }
                    let part = Part::new(cpu, target(*number), |weight| panels(*number, weight));
                    for slab in slabs(rows.clone()) {
                        let inputs = rounded.inputs(x, &slab);
                        for item in items.clone() {
                            part.compute(item, slab.clone(), inputs, adapters, sums, &out);
                        }
                    }
                }
            }
        });
    }

    fn share_out(
        &mut self,
        cpu: &Cpu,
        items: usize,
        work: impl Fn(Range<usize>, &Rounded, &Adapters, &mut [Sums; 3]) + Sync,
    ) {
        let (rounded, sums) = (&self.rounded, Disjoint::new(&mut self.sums));
        // SAFETY: each thread has sums of its own.
        let own = |thread| unsafe { &mut sums.slice(thread, 1)[0] };
        cpu.pool.run(items, &|items, thread| work(items, rounded, &self.adapters, own(thread)));
    }
}

/// Some of a band's items. Those lie as `[node][matrix][item]`, so that a thread's share is on its own node.
struct JobItems(Range<usize>);

impl JobItems {
    /// Those that lie in the job's next stretch, which is these `items` of one matrix. Then it moves past that.
    fn within(&mut self, items: Range<usize>) -> Range<usize> {
        let [start, end] = [self.0.start, self.0.end].map(|it| it.min(items.len()));
        self.0 = self.0.start - start..self.0.end - end;
        items.start + start..items.start + end
    }
}

/// A buffer that a job's items write, each to its own columns and rows.
struct Output<'a> {
    values: Disjoint<'a, Floats>,
    stride: usize,
    panels: usize,
    items: usize,
}

impl<'a> Output<'a> {
    fn new(isa: Isa, out: &'a mut Activations, rows: usize) -> Self {
        let (stride, panels) = (out.stride(), out.width().div_ceil(LANES));
        let items = panels.div_ceil(isa.panels());
        Self { values: Disjoint::new(out.resize(rows)), stride, panels, items }
    }
}

/// A target, with its weights looked up.
struct Part<'a> {
    cpu: &'a Cpu,
    linear: Projection<'a>,
    gate: Option<Projection<'a>>,
    activation: Option<Activation>,
    add: bool,
}

struct Projection<'a> {
    weight: Matrix,
    matrix: Panels<'a>,
    bias: Option<&'a [Floats]>,
}

impl<'a> Part<'a> {
    fn new(
        cpu: &'a Cpu,
        Target { linear, gate, activation, add, .. }: Target,
        panels: impl Fn(Matrix) -> Panels<'a>,
    ) -> Self {
        let look_up = |Linear { weight, bias }| Projection {
            weight,
            matrix: panels(weight),
            bias: bias.map(|bias| cpu.weights.lanes(bias)),
        };
        Self { cpu, linear: look_up(linear), gate: gate.map(look_up), activation, add }
    }

    fn compute(
        &self,
        item: usize,
        tokens: Range<usize>,
        inputs: Inputs<'_>,
        adapters: &Adapters,
        [sums, gates, spare]: &mut [Sums; 3],
        out: &Output<'_>,
    ) {
        let (isa, width) = (self.cpu.isa, self.cpu.isa.panels());
        let own = item * width..out.panels.min((item + 1) * width);
        // A last panel that has no partner is computed twice.
        let panels = [own.start, own.end - 1];
        let mut project = |Projection { weight, matrix, bias }: &Projection<'_>,
                           out: &mut [Floats]| {
            matrix.multiply(isa, panels, inputs, out, &mut spare[..out.len()]);
            if let Some(bias) = bias {
                isa.run(AddBias { bias: panels.map(|panel| &bias[panel]), out });
            }
            adapters.expand(self.cpu, *weight, panels, tokens.start, out);
        };
        // SAFETY: each panel of each row belongs to one item.
        let out = |row| unsafe { out.values.slice(row * out.stride + own.start, own.len()) };
        // Another core had these lines last.
        tokens.clone().flat_map(out).for_each(prefetch_for_writing);
        let len = tokens.len() * width;
        let (values, gates) = (&mut sums[..len], &mut gates[..len]);
        project(&self.linear, values);
        match (&self.gate, self.activation) {
            (Some(gate), Some(activation)) => {
                project(gate, gates);
                isa.run(Gate { activation, gates, values });
            }
            (None, Some(activation)) => isa.run(Activate { activation, values }),
            (_, None) => {}
        }
        isa.run(Deliver { values, add: self.add, rows: tokens.map(out) });
    }
}
