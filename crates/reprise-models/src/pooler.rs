//! From a text's hidden vectors to its embedding, or to a pair's logits.
//!
//! This is a thousandth of the work, so the host does it for every back end. Sums are in f64 and in a fixed order, and
//! functions come from `libm`, so the result is the same on every machine.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::Range;

use reprise_formats::{self as formats, Activation, Checkpoint, Pooling};

use crate::Error;

/// Sums that a product keeps side by side, which lets the compiler use vectors.
const LANES: usize = 8;

/// A model's pooler, with its weights.
pub struct Pooler {
    /// What the model's files say.
    pub settings: formats::Pooler,
    stages: Vec<Stage>,
    width: usize,
}

enum Stage {
    Dense { weight: Vec<f32>, bias: Vec<f32>, activation: Activation },
    LayerNorm { weight: Vec<f32>, bias: Vec<f32>, eps: f32 },
    Normalize,
}

impl Pooler {
    /// Reads the checkpoint's pooler, if it has one.
    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>, Error> {
        let Some(settings) = checkpoint.pooler.clone() else { return Ok(None) };
        let mut width = settings.modes.len() * checkpoint.config.hidden_size;
        // Opening the checkpoint has checked the shapes.
        let values = |name: &str, part: &str, len: usize| match checkpoint
            .find_tensor(&format!("{name}.{part}"))
        {
            Some(tensor) => tensor.to_f32(),
            None => Ok(vec![0.0; len]),
        };
        let mut stages = Vec::new();
        for stage in &settings.stages {
            stages.push(match *stage {
                formats::Stage::Dense { ref name, activation } => {
                    let weight = values(name, "weight", 0)?;
                    width = weight.len() / width;
                    Stage::Dense { weight, bias: values(name, "bias", width)?, activation }
                }
                formats::Stage::LayerNorm { ref name, eps } => {
                    let weight = values(name, "weight", 0)?;
                    Stage::LayerNorm { weight, bias: values(name, "bias", width)?, eps }
                }
                formats::Stage::Normalize => Stage::Normalize,
            });
        }
        Ok(Some(Self { settings, stages, width }))
    }

    /// The values in a result.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The result for the tokens at these `positions`, of which there is at least one. `hidden` gives each one's vector.
    pub fn pool<'a>(
        &self,
        positions: Range<usize>,
        hidden: impl Fn(usize) -> &'a [f32],
    ) -> Vec<f32> {
        let pooled =
            self.settings.modes.iter().flat_map(|&mode| pool(mode, positions.clone(), &hidden));
        let result = self.stages.iter().fold(pooled.collect(), |vector, stage| stage.apply(vector));
        result.into_iter().map(|value| value as f32).collect()
    }

    /// The first `len` values of a result, which are normalised again if the whole was.
    pub fn shorten(&self, result: &[f32], len: usize) -> Vec<f32> {
        if len == result.len() || !matches!(self.stages.last(), Some(Stage::Normalize)) {
            return result[..len].to_vec();
        }
        Stage::Normalize
            .apply(widen(&result[..len]))
            .into_iter()
            .map(|value| value as f32)
            .collect()
    }
}

fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

fn pool<'a>(
    mode: Pooling,
    positions: Range<usize>,
    hidden: impl Fn(usize) -> &'a [f32],
) -> Vec<f64> {
    let first = widen(hidden(positions.start));
    let weight = |position| if mode == Pooling::WeightedMean { (position + 1) as f64 } else { 1.0 };
    match mode {
        Pooling::First => first,
        Pooling::Last => widen(hidden(positions.end - 1)),
        Pooling::Max => positions.fold(first, |mut most, position| {
            most.iter_mut()
                .zip(hidden(position))
                .for_each(|(most, &it)| *most = most.max(it.into()));
            most
        }),
        Pooling::Mean | Pooling::SumOverRoot | Pooling::WeightedMean => {
            let (mut sums, mut total) = (vec![0.0; first.len()], 0.0);
            for position in positions {
                let weight = weight(position);
                sums.iter_mut()
                    .zip(hidden(position))
                    .for_each(|(sum, &it)| *sum += weight * f64::from(it));
                total += weight;
            }
            let divisor = if mode == Pooling::SumOverRoot { total.sqrt() } else { total };
            sums.into_iter().map(|sum| sum / divisor).collect()
        }
    }
}

impl Stage {
    fn apply(&self, x: Vec<f64>) -> Vec<f64> {
        match self {
            Self::Dense { weight, bias, activation } => {
                let output = |(row, &bias)| activate(*activation, dot(row, &x) + f64::from(bias));
                weight.chunks_exact(x.len()).zip(bias).map(output).collect()
            }
            Self::LayerNorm { weight, bias, eps } => {
                let mean = x.iter().sum::<f64>() / x.len() as f64;
                let variance =
                    x.iter().map(|it| (it - mean) * (it - mean)).sum::<f64>() / x.len() as f64;
                let deviation = (variance + f64::from(*eps)).sqrt();
                let output = |i: usize| {
                    (x[i] - mean) / deviation * f64::from(weight[i]) + f64::from(bias[i])
                };
                (0..x.len()).map(output).collect()
            }
            Self::Normalize => {
                // As in PyTorch, a vector of zeros stays as it is.
                let length = x.iter().map(|it| it * it).sum::<f64>().sqrt().max(1e-12);
                x.into_iter().map(|value| value / length).collect()
            }
        }
    }
}

fn dot(weights: &[f32], x: &[f64]) -> f64 {
    let mut sums = [0.0; LANES];
    let ((weights, last_weights), (x, last_x)) =
        (weights.as_chunks::<LANES>(), x.as_chunks::<LANES>());
    let mut add = |weights: &[f32], x: &[f64]| {
        sums.iter_mut()
            .zip(weights)
            .zip(x)
            .for_each(|((sum, &weight), x)| *sum += f64::from(weight) * x);
    };
    weights.iter().zip(x).for_each(|(weights, x)| add(weights, x));
    add(last_weights, last_x);
    sums.into_iter().sum()
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x)))
        }
        Activation::Relu => x.max(0.0),
        Activation::Silu => x / (1.0 + libm::exp(-x)),
        Activation::Tanh => libm::tanh(x),
    }
}
