//! The sampler of a device that has one.

use super::{Suite, executor};
use crate::{Backend, Capacity, Draw, Error, Height, Plan};

/// The most rows that are drawn from.
const ROWS: usize = 8;
/// A draw whose best two scores lie closer than this is not made, since rounding may decide it.
const MARGIN: f64 = 1e-3;

impl Suite {
    pub(super) fn sampling(
        &mut self,
        backend: Box<dyn Backend>,
        vocab_size: usize,
    ) -> Result<(), Error> {
        let (tokens, mut plan) = (self.case.tokens.min(ROWS), Plan::default());
        let buffer = plan.buffer(Height::Tokens, vocab_size);
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        if ops.pipeline().is_none() {
            return Ok(());
        }
        // Cubes are spread as logits are, with few near the top.
        let logits = Vec::from_iter(
            self.random.values(tokens * vocab_size).iter().map(|x| 12.0 * x.powi(3)),
        );
        let (draws, expected): (Vec<_>, Vec<_>) = logits
            .chunks(vocab_size)
            .zip(self.case.seed as usize..)
            .map(|(row, kind)| self.clear_draw(row, kind))
            .unzip();
        ops.write(buffer, &logits);
        let drawn = ops.pipeline().expect("it has one").draw(buffer, &draws, &[])?;
        match (0..tokens).find(|&row| drawn[row] != Some(expected[row])) {
            None => Ok(()),
            Some(row) => Err(Error::WrongResult(format!(
                "the sampler gave {:?} for {} with {:?}",
                drawn[row], expected[row], draws[row]
            ))),
        }
    }

    /// A draw of one of four kinds, and its token.
    fn clear_draw(&mut self, logits: &[f32], kind: usize) -> (Draw, u32) {
        let mut ranked = Vec::from_iter(0..logits.len());
        ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let weight = |rank: usize| f64::from(logits[ranked[rank]] - logits[ranked[0]]).exp();
        let weight_of_best = |count| (0..count).map(weight).sum::<f64>();
        // So hot that the cut decides. Each cut lies half way between two tokens.
        let (hot, few) = (Draw { temperature: 20.0, ..Draw::GREEDY }, logits.len().min(5));
        let (draw, kept) = match kind % 4 {
            0 => return (Draw::GREEDY, ranked[0] as u32),
            1 => (Draw { temperature: 0.8, ..hot }, logits.len()),
            2 => (Draw { top_k: few, ..hot }, few),
            _ => {
                let top_k = logits.len().min(40);
                let top_p = (weight_of_best(few) - weight(few - 1) / 2.0) / weight_of_best(top_k);
                (Draw { top_k, top_p: top_p as f32, ..hot }, few)
            }
        };
        loop {
            let key = (self.random.below(1 << 31) as u64) << 32 | self.random.below(1 << 31) as u64;
            let score = |&token: &usize| {
                (f64::from(logits[token] / draw.temperature) + gumbel(key, token), token)
            };
            let mut scores = Vec::from_iter(ranked[..kept].iter().map(score));
            scores.sort_by(|a, b| b.0.total_cmp(&a.0));
            if scores.get(1).is_none_or(|second| scores[0].0 - second.0 > MARGIN) {
                return (Draw { key, ..draw }, scores[0].1 as u32);
            }
        }
    }
}

/// A token's noise, from the number of SplitMix64's stream that has its id.
fn gumbel(key: u64, token: usize) -> f64 {
    let mix = |z: u64, (shift, factor): (u32, u64)| (z ^ (z >> shift)).wrapping_mul(factor);
    let state = key.wrapping_add((token as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let rounds = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
    let uniform = rounds.into_iter().fold(state, mix) as f64 / 2.0_f64.powi(64);
    -(-(-uniform).ln_1p()).ln()
}
