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
mod sampling;
mod streams;

use std::sync::Arc;

use reprise_formats::{BothWays, DType};

use crate::random::Random;
use crate::{
    Activation, Backend, Batch, Buffer, Capacity, Chunk, Error, Executor, KvGroup, KvType, Plan,
};

/// The sizes of one run of the suite.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// Some operations that are checked together, with the sizes that no [`Case`] gives.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is named after its operations")]
pub enum Part {
    Products(DType),
    /// Of several types, on one input.
    MixedProducts,
    Adapters,
    HeadProducts,
    Experts {
        count: usize,
        used: usize,
    },
    SigmoidExperts {
        count: usize,
        used: usize,
        groups: usize,
    },
    NormAndRotation,
    Elementwise,
    ExtraRows,
    Streams,
    EncoderRows,
    PictureRows,
    Attention(KvType, BothWays),
    /// Of heads that are normalised and rotated on the way.
    PreparedAttention,
    EncoderAttention,
    ChosenBlocks,
    DeltaRule {
        key_dim: usize,
    },
    Mamba {
        key_dim: usize,
    },
    /// Of a device that samples.
    Sampling {
        vocab_size: usize,
    },
}

impl Part {
    /// Those at the sizes of published models.
    pub const LARGE: [Self; 6] = [
        Self::Experts { count: 128, used: 8 },
        Self::Experts { count: 512, used: 10 },
        Self::SigmoidExperts { count: 256, used: 8, groups: 8 },
        Self::DeltaRule { key_dim: 128 },
        Self::Mamba { key_dim: 128 },
        Self::Sampling { vocab_size: 49_152 },
    ];

    /// Every operation, at small sizes that go with the `case`.
    pub fn all(case: Case) -> impl Iterator<Item = Self> {
        let key_dim = if case.seed % 2 == 1 { 16 } else { 48 };
        DType::ALL.map(Self::Products).into_iter().chain([
            Self::MixedProducts,
            Self::Adapters,
            Self::HeadProducts,
            Self::Experts { count: 5, used: 2 },
            Self::SigmoidExperts { count: 9, used: 3, groups: 3 },
            Self::NormAndRotation,
            Self::Elementwise,
            Self::ExtraRows,
            Self::Streams,
            Self::EncoderRows,
            Self::PictureRows,
            Self::Attention(KvType::F16, BothWays::Never),
            Self::Attention(KvType::Q8_0, BothWays::Never),
            Self::Attention(KvType::F16, BothWays::Always),
            Self::Attention(KvType::Q8_0, BothWays::InWindows),
            Self::PreparedAttention,
            Self::EncoderAttention,
            Self::ChosenBlocks,
            Self::DeltaRule { key_dim },
            Self::Mamba { key_dim },
            Self::Sampling { vocab_size: 300 },
        ])
    }

    /// Checks a back end that has no weights yet. Returns all its results, so that two can be compared.
    pub fn run(self, backend: Box<dyn Backend>, case: Case) -> Result<Vec<f32>, Error> {
        let mut suite =
            Suite { case, random: Random(case.seed), tolerance: 1e-4, results: Vec::new() };
        match self {
            Self::Products(dtype) => suite.products(backend, dtype),
            Self::MixedProducts => suite.mixed_products(backend),
            Self::Adapters => suite.adapters(backend),
            Self::HeadProducts => suite.head_products(backend),
            Self::Experts { count, used } => suite.experts(backend, count, used),
            Self::SigmoidExperts { count, used, groups } => {
                suite.sigmoid_experts(backend, [count, used, groups])
            }
            Self::NormAndRotation => suite.norm_and_rotation(backend),
            Self::Elementwise => suite.elementwise(backend),
            Self::ExtraRows => suite.extra_rows(backend),
            Self::Streams => suite.streams(backend),
            Self::EncoderRows => suite.encoder_rows(backend),
            Self::PictureRows => suite.picture_rows(backend),
            Self::Attention(kv, both_ways) => suite.attention(backend, kv, both_ways),
            Self::PreparedAttention => suite.prepared_attention(backend),
            Self::EncoderAttention => suite.encoder_attention(backend),
            Self::ChosenBlocks => suite.chosen_blocks(backend),
            Self::DeltaRule { key_dim } => suite.delta_rule(backend, key_dim),
            Self::Mamba { key_dim } => suite.mamba(backend, key_dim),
            Self::Sampling { vocab_size } => suite.sampling(backend, vocab_size),
        }?;
        Ok(suite.results)
    }
}

/// Runs [`Part::all`] on siblings of `backend`.
pub fn run(backend: &dyn Backend, case: Case) -> Result<Vec<f32>, Error> {
    let results = Part::all(case).map(|part| part.run(backend.sibling(), case));
    Ok(results.collect::<Result<Vec<_>, _>>()?.concat())
}

/// Ends the loading.
fn executor(
    backend: Box<dyn Backend>,
    plan: &Plan,
    capacity: Capacity,
) -> Result<Box<dyn Executor>, Error> {
    Arc::<dyn Backend>::from(backend).executor(plan, capacity)
}

struct Suite {
    case: Case,
    random: Random,
    /// As a share of the largest expected value.
    tolerance: f64,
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
        let tolerance = self.tolerance * expected.iter().fold(1.0_f64, |most, x| most.max(x.abs()));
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
