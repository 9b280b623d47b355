//! Runs every operation of a back end on seeded inputs, beside its textbook formula in f64.

mod adapters;
mod attention;
mod blocks;
mod delta;
mod encoder;
mod extras;
mod mamba;
mod pictures;
mod products;
mod rows;
mod streams;

use reprise_formats::{BothWays, DType};

use crate::random::Random;
use crate::{Activation, Backend, Batch, Buffer, Chunk, Error, Executor, KvGroup, KvType};

/// The sizes of one run of the suite.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Decides every input.
    pub seed: u64,
    /// Rows in a batch.
    pub tokens: usize,
    /// Positions that precede the batch in attention.
    pub depth: usize,
    /// Outputs of a matrix.
    pub outputs: usize,
    /// Inputs of a matrix, in units of 256.
    pub inputs: usize,
    /// The shape of attention. With a window it has sinks too.
    pub attention: KvGroup,
}

/// Checks the back ends that `create` makes. Returns all their results, so that two can be compared.
pub fn run<B: Backend + 'static>(
    create: &dyn Fn() -> Result<B, Error>,
    case: Case,
) -> Result<Vec<f32>, Error> {
    let mut suite = Suite { case, random: Random(case.seed), results: Vec::new() };
    let backend = create()?;
    for dtype in DType::ALL.into_iter().filter(|&dtype| backend.has_type(dtype)) {
        suite.products(create()?, dtype)?;
    }
    suite.experts(create()?)?;
    suite.norm_and_rotation(create()?)?;
    suite.elementwise(create()?)?;
    suite.delta_rule(create()?, if case.seed % 2 == 1 { 16 } else { 48 })?;
    suite.attention(create()?, KvType::F16, BothWays::Never)?;
    suite.attention(create()?, KvType::Q8_0, BothWays::Never)?;
    if backend.runs_adapters() {
        suite.adapters(create()?)?;
    }
    if backend.runs_extras() {
        suite.extra_rows(create()?)?;
        suite.head_products(create()?)?;
        suite.sigmoid_experts(create()?)?;
        suite.mamba(create()?)?;
        suite.streams(create()?)?;
        suite.chosen_blocks(create()?)?;
    }
    if backend.runs_encoders() {
        suite.encoder_rows(create()?)?;
        suite.encoder_attention(create()?)?;
        suite.picture_rows(create()?)?;
        suite.attention(create()?, KvType::F16, BothWays::Always)?;
        suite.attention(create()?, KvType::Q8_0, BothWays::InWindows)?;
    }
    Ok(suite.results)
}

/// Checks the delta rule alone, with keys of any size.
pub fn delta_rule(
    backend: impl Backend + 'static,
    case: Case,
    key_dim: usize,
) -> Result<(), Error> {
    Suite { case, random: Random(case.seed), results: Vec::new() }.delta_rule(backend, key_dim)
}

struct Suite {
    case: Case,
    random: Random,
    results: Vec<f32>,
}

impl Suite {
    fn expect(
        &mut self,
        name: &str,
        ops: &mut dyn Executor,
        buffer: Buffer,
        expected: &[f64],
    ) -> Result<(), Error> {
        ops.finish(&[buffer])?;
        let tolerance = 1e-4 * expected.iter().fold(1.0_f64, |most, x| most.max(x.abs()));
        for (row, expected) in expected.chunks(ops.row(buffer, 0).len()).enumerate() {
            let found = ops.row(buffer, row);
            for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
                if found.is_nan() || (f64::from(found) - expected).abs() > tolerance {
                    return Err(Error::WrongResult(format!(
                        "{name} gave {found} for {expected} at row {row}, column {column}"
                    )));
                }
            }
            self.results.extend_from_slice(found);
        }
        Ok(())
    }
}

fn batch(tokens: &[u32], start: usize, outputs: usize, pages: &[Vec<u32>]) -> Batch {
    Batch::of(Chunk { tokens, start, outputs, pages, ..Chunk::default() })
}

fn gated(activation: Activation, g: f64, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Identity => g * x,
        Activation::SquaredRelu => g.max(0.0).powi(2) * x,
        Activation::Sigmoid => sigmoid(g) * x,
        Activation::Silu => g * sigmoid(g) * x,
        Activation::Gelu => {
            let inner = std::f64::consts::FRAC_2_PI.sqrt() * (g + 0.044_715 * g.powi(3));
            0.5 * g * (1.0 + inner.tanh()) * x
        }
        Activation::ExactGelu => 0.5 * g * libm::erfc(-g / std::f64::consts::SQRT_2) * x,
        Activation::Clamped { limit, alpha } => {
            let (limit, g) = (f64::from(limit), g.min(limit.into()));
            g * sigmoid(f64::from(alpha) * g) * (x.clamp(-limit, limit) + 1.0)
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
