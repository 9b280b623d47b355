//! Rotary position embeddings. Each step is rounded to f32 or kept in f64 where transformers does so.

use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;

/// The most frequencies, those of the widest head.
pub(crate) const MAX_PAIRS: usize = 2048;

/// The frequencies at which a head's dimensions rotate.
///
/// With `n` frequencies, dimension `i` pairs with `i + n`, and dimensions from `2 * n` on do not rotate.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub(crate) base: f64,
    pub(crate) dims: usize,
    pub(crate) scaling: Scaling,
    /// One per frequency: GGUF stores llama3 scaling this way.
    pub(crate) divisors: Option<Arc<[f32]>>,
    pub(crate) attention_factor: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        original_context: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
    },
    Yarn {
        factor: f64,
        original_context: f64,
        beta_fast: f64,
        beta_slow: f64,
        truncate: bool,
    },
    /// Only the first `pairs` turn, at the frequencies that they have in the whole head.
    Proportional {
        pairs: usize,
        factor: f64,
    },
    /// A divisor for each frequency, in two sets.
    Long {
        original_context: usize,
        short: Arc<[f32]>,
        long: Arc<[f32]>,
    },
}

/// All that a network takes from a [`Rope`], however the model's files described it.
#[derive(Clone, Debug, PartialEq)]
pub struct RopeFrequencies {
    /// Radians per position, for each pair of rotated dimensions.
    pub short: Vec<f32>,
    /// The same for a context limit above `long_above`. Equal to `short` if there is no such length.
    pub long: Vec<f32>,
    /// The context length above which `long` applies.
    pub long_above: Option<usize>,
    /// What the cosines and sines are multiplied by.
    pub attention_factor: f32,
}

impl Rope {
    /// Unscaled rotation of a head's first `dims` dimensions.
    pub fn new(base: f64, dims: usize) -> Self {
        Self { base, dims, scaling: Scaling::None, divisors: None, attention_factor: 1.0 }
    }

    /// The values of a head that it turns.
    pub fn dims(&self) -> usize {
        self.dims
    }

    /// How many times YaRN stretches the context, or 1.
    pub(crate) fn stretch(&self) -> f64 {
        if let Scaling::Yarn { factor, .. } = self.scaling { factor } else { 1.0 }
    }

    /// Works out the frequencies.
    pub fn frequencies(&self) -> RopeFrequencies {
        // Every field is named, so that a new one cannot be kept from the network and the fingerprint by accident.
        // The first four are in the frequencies.
        let Self { base: _, dims: _, scaling: _, divisors: _, attention_factor } = *self;
        RopeFrequencies {
            short: self.inverse_frequencies(false),
            long: self.inverse_frequencies(true),
            long_above: self.long_above(),
            attention_factor,
        }
    }

    /// Radians per position, for each pair of rotated dimensions. See [`long_above`](Self::long_above) for `is_long`.
    pub fn inverse_frequencies(&self, is_long: bool) -> Vec<f32> {
        let divisor = |pair: usize| self.divisors.as_ref().map_or(1.0, |divisors| divisors[pair]);
        (0..self.dims / 2).map(|pair| self.frequency(pair, is_long) / divisor(pair)).collect()
    }

    /// If there are two sets of frequencies, the context length above which the long one applies.
    pub fn long_above(&self) -> Option<usize> {
        match self.scaling {
            Scaling::Long { original_context, .. } => Some(original_context),
            _ => None,
        }
    }

    /// What the cosines and sines are multiplied by.
    pub fn attention_factor(&self) -> f32 {
        self.attention_factor
    }

    fn frequency(&self, pair: usize, is_long: bool) -> f32 {
        let exponent = (2 * pair) as f32 / self.dims as f32;
        let period = libm::pow(f64::from(self.base as f32), f64::from(exponent)) as f32;
        let plain = 1.0 / period;
        match self.scaling {
            Scaling::None => plain,
            Scaling::Proportional { pairs, .. } if pair >= pairs => 0.0,
            Scaling::Linear { factor } | Scaling::Proportional { factor, .. } => {
                plain / factor as f32
            }
            Scaling::Long { ref short, ref long, .. } => {
                1.0 / (if is_long { long[pair] } else { short[pair] } * period)
            }
            Scaling::Llama3 { factor, original_context, low_freq_factor, high_freq_factor } => {
                // PyTorch divides a number by a tensor by multiplying with the reciprocal.
                let wavelength = plain.recip() * TAU as f32;
                if wavelength > (original_context / low_freq_factor) as f32 {
                    plain / factor as f32
                } else if wavelength < (original_context / high_freq_factor) as f32 {
                    plain
                } else {
                    let turns = wavelength.recip() * original_context as f32;
                    let kept = (turns - low_freq_factor as f32)
                        / (high_freq_factor - low_freq_factor) as f32;
                    (1.0 - kept) * plain / factor as f32 + kept * plain
                }
            }
            Scaling::Yarn { factor, original_context, beta_fast, beta_slow, truncate } => {
                let dims = self.dims as f64;
                let pair_that_turns = |turns: f64| {
                    dims * libm::log(original_context / (turns * TAU))
                        / (2.0 * libm::log(self.base))
                };
                let (low, high) = (pair_that_turns(beta_fast), pair_that_turns(beta_slow));
                let (low, high) = if truncate { (low.floor(), high.ceil()) } else { (low, high) };
                let (low, high) = (low.max(0.0), high.min(dims - 1.0));
                let width = if low == high { 0.001 } else { high - low };
                let kept = 1.0 - ((pair as f32 - low as f32) / width as f32).clamp(0.0, 1.0);
                1.0 / (factor as f32 * period) * (1.0 - kept) + plain * kept
            }
        }
    }

    pub(crate) fn problem(&self, head_dim: usize) -> Option<String> {
        let usable = |value: f32| value.is_finite() && value >= 0.0;
        if self.dims == 0 || self.dims > head_dim || !self.dims.is_multiple_of(2) {
            Some(format!("RoPE cannot rotate {} of a head's {head_dim} dimensions", self.dims))
        } else if ![false, true]
            .into_iter()
            .flat_map(|is_long| self.inverse_frequencies(is_long))
            .all(usable)
            || !usable(self.attention_factor())
        {
            Some(format!("its RoPE settings ({self}) give values that are negative or not finite"))
        } else {
            None
        }
    }
}

/// YaRN's attention factor for a context stretched by `factor`.
pub(crate) fn yarn_magnitude(factor: f64, weight: f64) -> f64 {
    if factor <= 1.0 { 1.0 } else { 0.1 * weight * libm::log(factor) + 1.0 }
}

impl fmt::Display for Rope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "base {}, {} dimensions", self.base, self.dims)?;
        match self.scaling {
            Scaling::None => {}
            Scaling::Proportional { pairs, .. } => write!(f, ", of which {pairs} pairs turn")?,
            Scaling::Long { original_context, .. } => {
                write!(f, ", LongRoPE from {original_context}")?
            }
            Scaling::Linear { factor } => write!(f, ", linear x{factor}")?,
            Scaling::Llama3 { factor, original_context, .. } => {
                write!(f, ", llama3 x{factor} from {original_context}")?
            }
            Scaling::Yarn { factor, original_context, .. } => {
                write!(f, ", YaRN x{factor} from {original_context}")?
            }
        }
        if self.divisors.is_some() {
            f.write_str(", scaled per frequency")?;
        }
        Ok(())
    }
}
