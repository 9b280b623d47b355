//! Arithmetic over a whole vocabulary, in plain operations that vectorise and give the same bits everywhere.

const LANES: usize = 16;

/// The largest value, passing over NaN.
pub fn highest(values: &[f32]) -> f32 {
    let higher = |a: f32, b: f32| if b > a { b } else { a };
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane = higher(*lane, value));
    }
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, higher)
}

/// `e^x` for `x <= 0`, to about one part in 10^7, and exactly 0 below -87.7.
#[inline]
pub fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves it plus 127 in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let x = if x < -88.0 { -88.0 } else { x };
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * (355.0 / 512.0) + n * 2.121_944_4e-4;
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    terms.iter().fold(1.0 / 720.0, |series, term| series * r + term)
        * f32::from_bits(rounded.to_bits() << 23)
}

/// The sum of `e^(logit - highest)`.
pub fn total_weight(logits: &[f32], highest: f32) -> f64 {
    let block_total = |block: &[f32]| {
        let (chunks, rest) = block.as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for chunk in chunks {
            lanes.iter_mut().zip(chunk).for_each(|(lane, logit)| *lane += exp(logit - highest));
        }
        let rest = rest.iter().map(|logit| exp(logit - highest));
        lanes.into_iter().chain(rest).map(f64::from).sum::<f64>()
    };
    logits.chunks(64 * LANES).map(block_total).sum()
}

/// Turns logits into log-probabilities.
#[derive(Clone, Copy)]
pub struct LogSoftmax {
    highest: f32,
    log_total: f32,
}

impl LogSoftmax {
    pub fn of(logits: &[f32]) -> Self {
        let highest = highest(logits);
        Self { highest, log_total: libm::log(total_weight(logits, highest)) as f32 }
    }

    pub fn apply(self, logit: f32) -> f32 {
        (logit - self.highest) - self.log_total
    }
}

/// Random bits that are a function of their key alone (the SplitMix64 output function).
#[inline]
pub fn random_bits(key: u64, counter: u64) -> u64 {
    let mut z = key.wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Random bits as a number strictly between 0 and 1.
pub fn uniform(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}
