//! The time of each kernel, at the sizes of a model of about a billion parameters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_backend::random::Random;
use reprise_backend::{
    Activation, Backend, Batch, Buffer, Capacity, Chunk, Convolution, DeltaInputs, DeltaLayer,
    Draw, Error, Executor, Experts, Glu, Height, Linear, Norm, PAGE_TOKENS, PageId, Plan,
    Recurrent, ScanInputs, ScanLayer,
};
use reprise_formats::DType;

use crate::layer::{HEAD_DIM, Layers, Stage, batch};
use crate::{Print, Progress};

const HIDDEN: usize = 2048;
const INSIDE: usize = 5632;
const DEPTH: usize = 2048;
/// The types that get a whole layer.
const USUAL: [DType; 4] = [DType::Q4_0, DType::Q4K, DType::Q8_0, DType::F16];
/// Layers are copied until no cache holds them.
const WEIGHT_BYTES: usize = 256 << 20;
/// A device that reads its memory this fast gets a prompt's usual step, and a slower one a short step.
const FAST_BYTES_PER_SECOND: f64 = 150e9;
/// An operation is repeated until it has taken so long.
const LEAST_TIME: Duration = Duration::from_millis(40);

struct Table<'a> {
    /// The tokens in a step of decode, and of prefill.
    steps: [usize; 2],
    bandwidth: f64,
    progress: Progress<'a>,
    print: Print<'a>,
}

/// The bytes that an operation reads for one token, and its arithmetic for each.
#[derive(Clone, Copy)]
struct Cost {
    bytes: usize,
    operations: usize,
}

/// Prints a table, row by row.
pub fn run(
    backend: &dyn Backend,
    dtypes: &[DType],
    progress: Progress<'_>,
    print: Print<'_>,
) -> Result<(), Error> {
    progress("the memory's bandwidth");
    let bandwidth = backend.measure_bandwidth()?;
    let prefill = if bandwidth > FAST_BYTES_PER_SECOND { 512 } else { 32 };
    let table = Table { steps: [1, prefill], bandwidth, progress, print };
    table.add(&format!(
        "\nMemory reads at {:.1} GB/s. A layer is {HIDDEN} by {INSIDE}, at depth {DEPTH}.\n\n\
         | kernel | 1 token, µs | of bandwidth | {prefill} tokens, µs | GFLOP/s |\n| --- | ---: | ---: | ---: | ---: |\n",
        bandwidth / 1e9
    ))?;
    for (index, &dtype) in USUAL.iter().filter(|it| dtypes.contains(it)).enumerate() {
        table.layer(backend.sibling(), dtype, index == 0)?;
    }
    for &dtype in dtypes.iter().filter(|it| !USUAL.contains(it)) {
        table.product(backend.sibling(), dtype)?;
    }
    table.experts(backend.sibling())?;
    table.recurrent(backend.sibling())?;
    table.rows(backend.sibling())
}

impl Table<'_> {
    /// Gives up once nobody reads the report.
    fn add(&self, lines: &str) -> Result<(), Error> {
        (self.print)(lines).map_err(|_| Error::Cancelled)
    }

    fn executor(&self, backend: Box<dyn Backend>, plan: &Plan) -> Result<Box<dyn Executor>, Error> {
        let (tokens, state) = (self.steps[1], plan.state_pages());
        let pages = plan.groups.len() * (DEPTH + tokens).div_ceil(PAGE_TOKENS) + state;
        Arc::<dyn Backend>::from(backend).executor(plan, Capacity { tokens, pages })
    }

    /// Adds a row. `prepare` is given the step's tokens, and `run` its result and the number of the repetition.
    fn time<T>(
        &self,
        (name, cost): (&str, Option<Cost>),
        ops: &mut dyn Executor,
        prepare: impl Fn(&mut dyn Executor, usize) -> T,
        run: impl Fn(&mut dyn Executor, &T, usize),
    ) -> Result<(), Error> {
        (self.progress)(&format!("timing {name}"));
        let mut seconds = [0.0; 2];
        for (seconds, tokens) in seconds.iter_mut().zip(self.steps) {
            let prepared = prepare(ops, tokens);
            *seconds = time(ops, |ops, index| run(ops, &prepared, index))?;
        }
        let share =
            cost.map(|it| format!("{:.0}%", 100.0 * it.bytes as f64 / seconds[0] / self.bandwidth));
        let rate = cost
            .map(|it| format!("{:.1}", (it.operations * self.steps[1]) as f64 / seconds[1] / 1e9));
        let ([one, many], [share, rate]) =
            (seconds.map(|it| 1e6 * it), [share, rate].map(Option::unwrap_or_default));
        self.add(&format!("| {name} | {one:.1} | {share} | {many:.1} | {rate} |\n"))
    }

    fn layer(
        &self,
        mut backend: Box<dyn Backend>,
        dtype: DType,
        has_attention: bool,
    ) -> Result<(), Error> {
        let mut plan = Plan::default();
        let layers = Layers::load(&mut *backend, &mut plan, dtype, [HIDDEN, INSIDE], WEIGHT_BYTES)?;
        let ops = &mut *self.executor(backend, &plan)?;
        layers.fill_pages(ops, &plan, if has_attention { DEPTH } else { 0 }, self.steps[1]);
        let of = |matrices: std::ops::Range<usize>| Cost {
            bytes: layers.bytes[matrices.clone()].iter().sum(),
            operations: 2 * layers.values[matrices].iter().sum::<usize>(),
        };
        let attention =
            Cost { bytes: DEPTH / PAGE_TOKENS * plan.page_bytes(), operations: 4 * DEPTH * HIDDEN };
        let products = [Stage::Qkv, Stage::Output, Stage::Gate, Stage::Down];
        let rows: [(_, _, &[Stage]); 6] = [
            ("rotation, store and attention".into(), attention, &[Stage::Attention]),
            (format!("norm, Q, K and V in {dtype}"), of(0..3), &products[..1]),
            (format!("output in {dtype}"), of(3..4), &products[1..2]),
            (format!("norm, gate and up in {dtype}"), of(4..6), &products[2..3]),
            (format!("down in {dtype}"), of(6..7), &products[3..]),
            (format!("**all four in {dtype}**"), of(0..7), &products),
        ];
        for (name, cost, stages) in rows.into_iter().skip(usize::from(!has_attention)) {
            let prepare = |ops: &mut dyn Executor, tokens| {
                fill(&plan)(ops, tokens);
                batch(DEPTH, tokens)
            };
            self.time((&name, Some(cost)), ops, prepare, |ops, batch, index| {
                stages.iter().for_each(|&stage| layers.run(ops, batch, index, stage));
            })?;
        }
        Ok(())
    }

    /// One matrix, which a cache may hold.
    fn product(&self, mut backend: Box<dyn Backend>, dtype: DType) -> Result<(), Error> {
        let (matrix, mut plan) = (Random(1).matrix(dtype, HIDDEN, HIDDEN)?, Plan::default());
        let linear = Linear { weight: backend.load_matrix(&matrix)?, bias: None };
        let [x, out] = [(); 2].map(|()| plan.buffer(Height::Tokens, HIDDEN));
        let cost = Cost { bytes: matrix.byte_len(), operations: 2 * HIDDEN * HIDDEN };
        let (name, ops) = (format!("one matrix in {dtype}"), &mut *self.executor(backend, &plan)?);
        self.time((&name, Some(cost)), ops, fill(&plan), |ops, (), _| {
            ops.linear(x, &[(linear, out)])
        })
    }

    fn experts(&self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let ([count, used, size], mut random, mut plan) =
            ([32, 4, 768], Random(1), Plan::default());
        let [up, down] =
            [random.matrix(DType::Q4_0, size, HIDDEN)?, random.matrix(DType::Q4_0, HIDDEN, size)?];
        let mut linear =
            |matrix| backend.load_matrix(matrix).map(|weight| Linear { weight, bias: None });
        let expert = |_| {
            Ok((
                Glu { gate: Some(linear(&up)?), up: linear(&up)?, activation: Activation::Silu },
                linear(&down)?,
            ))
        };
        let all = (0..count).map(expert).collect::<Result<_, Error>>()?;
        let [x, scores, out] =
            [HIDDEN, count, HIDDEN].map(|width| plan.buffer(Height::Tokens, width));
        let scratch = [HIDDEN, size].map(|width| plan.buffer(Height::PerToken(used), width));
        let experts = Experts { all, used, normalise: true, sigmoid: None, scales: None, scratch };
        let cost = Cost { bytes: 3 * used * up.byte_len(), operations: 6 * used * size * HIDDEN };
        let (name, ops) =
            (format!("{used} of {count} experts in Q4_0"), &mut *self.executor(backend, &plan)?);
        self.time((&name, Some(cost)), ops, fill(&plan), |ops, (), _| {
            ops.experts(x, scores, &experts, out)
        })
    }

    fn recurrent(&self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (heads, dim, taps) = (16, 128, 4);
        let shape = Recurrent {
            layers: 1,
            key_heads: heads,
            value_heads: heads,
            key_dim: dim,
            value_dim: dim,
            taps,
            is_tiled: false,
            side: None,
        };
        let mut plan = Plan { recurrent: Some(shape), ..Plan::default() };
        let weights = backend.load_vector(&Random(1).values(taps * shape.channels()));
        let each = backend.load_vector(&vec![-0.5; heads]);
        let [x, a, b, out] =
            [shape.channels(), heads, heads, heads * dim].map(|it| plan.buffer(Height::Tokens, it));
        let (ops, state) =
            (&mut *self.executor(backend, &plan)?, Vec::from_iter(0..plan.state_pages() as PageId));
        let prepare = |ops: &mut dyn Executor, tokens| {
            fill(&plan)(ops, tokens);
            Batch::of(Chunk {
                tokens: &vec![0; tokens],
                start: 1,
                state: &state,
                ..Chunk::default()
            })
        };
        let delta = DeltaLayer { index: 0, convolution: weights, decay: each, step: each };
        self.time(("delta rule, 16 heads of 128", None), ops, prepare, |ops, batch, _| {
            ops.delta_rule(batch, delta, DeltaInputs { qkv: x, a, b }, Some(out));
        })?;
        let scan = ScanLayer { index: 0, decay: each, step: each, skip: each };
        self.time(("Mamba2's scan, the same", None), ops, prepare, |ops, batch, _| {
            ops.scan(batch, scan, ScanInputs { xbc: x, steps: a, kept: b }, Some(out));
        })?;
        let convolution = Convolution { index: Some(0), weights, bias: None, has_silu: true };
        self.time(("its convolution", None), ops, prepare, |ops, batch, _| {
            ops.convolve(batch, convolution, x, false)
        })
    }

    fn rows(&self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        const VOCAB_SIZE: usize = 1 << 17;
        let (mut random, mut plan) = (Random(1), Plan::default());
        let norm = Norm { weight: backend.load_vector(&random.values(HIDDEN)), eps: 1e-6 };
        let table = backend.load_matrix(&random.matrix(DType::Q8_0, 1, HIDDEN)?)?;
        let [x, out, rotations] =
            [HIDDEN, HIDDEN, HEAD_DIM].map(|width| plan.buffer(Height::Tokens, width));
        let logits = plan.buffer(Height::Fixed(1), VOCAB_SIZE);
        let ops = &mut *self.executor(backend, &plan)?;
        self.time(
            ("embedding", None),
            ops,
            |_, tokens| batch(0, tokens),
            |ops, batch, _| ops.embed(batch, table, out),
        )?;
        self.time(("norm", None), ops, fill(&plan), |ops, (), _| ops.rms_norm(x, norm, out))?;
        self.time(("rotation", None), ops, fill(&plan), |ops, (), _| {
            ops.rotate(x, HEAD_DIM, rotations)
        })?;
        self.time(("addition", None), ops, fill(&plan), |ops, (), _| ops.add(x, out))?;

        if ops.pipeline().is_some() {
            ops.write(logits, &random.values(VOCAB_SIZE));
            let draw = Draw { top_k: 40, top_p: 0.9, temperature: 0.8, ..Draw::GREEDY };
            // A failure shows in the wait that follows.
            let seconds =
                time(ops, |ops, _| _ = ops.pipeline().map(|it| it.draw(logits, &[draw], &[])))?;
            self.add(&format!(
                "| sampling from {VOCAB_SIZE} logits, and waiting | {:.1} | | | |\n",
                1e6 * seconds
            ))?;
        }
        Ok(())
    }
}

/// Writes random rows to each buffer that has one for each token.
fn fill(plan: &Plan) -> impl Fn(&mut dyn Executor, usize) + Copy {
    move |ops, tokens| {
        for (index, shape) in
            plan.buffers.iter().enumerate().filter(|(_, it)| it.height == Height::Tokens)
        {
            ops.write(Buffer(index), &Random(index as u64).values(tokens * shape.width));
        }
    }
}

/// The seconds of one run. A first one is not timed, since it may compile a kernel.
fn time(ops: &mut dyn Executor, run: impl Fn(&mut dyn Executor, usize)) -> Result<f64, Error> {
    run(ops, 0);
    ops.finish(&[])?;
    let mut runs = 1..2;
    loop {
        let start = Instant::now();
        runs.clone().for_each(|index| run(ops, index));
        ops.finish(&[])?;
        if start.elapsed() >= LEAST_TIME {
            return Ok(start.elapsed().as_secs_f64() / runs.len() as f64);
        }
        runs = runs.end..runs.end + 2 * runs.len();
    }
}
