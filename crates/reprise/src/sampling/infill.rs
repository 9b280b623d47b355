//! The stage of sampling that llama.cpp calls `infill`. It ends a suggestion as soon as the model is unsure.

use indexmap::IndexSet;

use crate::{BuiltInStage, Error, Model, Result, Stage};

/// Each pair of candidates is compared.
const MAX_CANDIDATES: usize = 256;
/// The least probability of a token that is worth suggesting.
const LEAST_PROBABILITY: f32 = 0.2;

struct Candidate {
    token: u32,
    probability: f32,
}

/// It first applies `top_k` and `top_p` itself.
pub struct Infill {
    model: Model,
    /// The tokens that end a suggestion.
    ends: Vec<u32>,
    top_k: usize,
    top_p: f32,
}

impl Infill {
    pub fn new(model: &Model, ends: Vec<u32>, top_k: usize, top_p: f32) -> Result<Self> {
        let expected = format_args!(
            "from 1 to {MAX_CANDIDATES}, and among the samplers, for the infill sampler"
        );
        Error::check("top_k", top_k, (1..=MAX_CANDIDATES).contains(&top_k), expected)?;
        Error::check_tokens(&ends, model.info().vocab_size)?;
        // Each candidate is looked for among them.
        let ends = IndexSet::<_>::from_iter(ends).into_iter().collect();
        Ok(Self { model: model.clone(), ends, top_k, top_p })
    }
}

impl Stage for Infill {
    fn apply(&self, logits: &mut [f32], _: &[u32]) {
        let bytes = |token| self.model.tokenizer().token_bytes(token);
        let kept = sure(likeliest(logits, self.top_k, self.top_p), &self.ends, bytes);
        logits.fill(f32::NEG_INFINITY);
        for Candidate { token, probability } in kept {
            logits[token as usize] = libm::logf(probability);
        }
    }

    fn built_in(&self) -> Option<BuiltInStage> {
        Some(BuiltInStage::Infill { ends: self.ends.clone(), top_k: self.top_k, top_p: self.top_p })
    }
}

/// The best first, with probabilities that add up to 1.
fn likeliest(logits: &[f32], top_k: usize, top_p: f32) -> Vec<Candidate> {
    let mut tokens = Vec::from_iter(0..logits.len() as u32);
    let order =
        |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
    let top_k = top_k.min(tokens.len());
    tokens.select_nth_unstable_by(top_k - 1, order);
    tokens[..top_k].sort_by(order);
    let weight = |token: u32| libm::expf(logits[token as usize] - logits[tokens[0] as usize]);
    let candidate = |&token: &u32| Candidate { token, probability: weight(token) };
    let mut candidates = normalised(tokens[..top_k].iter().map(candidate).collect());
    let mut before = 0.0;
    candidates.retain(|candidate| {
        let is_needed = before == 0.0 || before < top_p;
        before += candidate.probability;
        is_needed
    });
    normalised(candidates)
}

fn normalised(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    let sum: f32 = candidates.iter().map(|candidate| candidate.probability).sum();
    candidates.iter_mut().for_each(|candidate| candidate.probability /= sum);
    candidates
}

/// The candidates that the model is sure enough of, or else an end.
fn sure<'a>(
    mut candidates: Vec<Candidate>,
    ends: &[u32],
    bytes: impl Fn(u32) -> &'a [u8],
) -> Vec<Candidate> {
    let is_end = |candidate: &Candidate| ends.contains(&candidate.token);
    let ending: f32 = candidates.iter().filter(|it| is_end(it)).map(|it| it.probability).sum();
    if 3.0 * ending * candidates.len() as f32 > 1.0 - ending {
        candidates.retain(is_end);
        return candidates;
    }
    // Two tokens of which one begins the other say the same, so the likelier takes both shares.
    for short in 0..candidates.len() {
        for long in (0..candidates.len()).filter(|&long| long != short) {
            let [a, b] = [&candidates[short], &candidates[long]];
            let is_open =
                |it: &Candidate| it.probability > 0.0 && !is_end(it) && !bytes(it.token).is_empty();
            if is_open(a) && is_open(b) && bytes(b.token).starts_with(bytes(a.token)) {
                let (winner, loser) =
                    if b.probability > a.probability { (long, short) } else { (short, long) };
                candidates[winner].probability +=
                    std::mem::take(&mut candidates[loser].probability);
            }
        }
    }
    candidates.retain(|it| is_end(it) || it.probability >= LEAST_PROBABILITY);
    let texts = candidates.iter().filter(|it| !is_end(it)).count();
    if texts == 0 {
        return Vec::from_iter(ends.first().map(|&token| Candidate { token, probability: 1.0 }));
    }
    let mut candidates = normalised(candidates);
    candidates.retain(|it| is_end(it) || it.probability >= 1.0 / (texts + 1) as f32);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tokens that stay. The last one is the end.
    fn kept(probabilities: [f32; 7]) -> Vec<u32> {
        let texts = ["a", "ab", "c", "d", "e", "f", ""];
        let candidates = likeliest(&probabilities.map(f32::ln), 7, 0.999);
        let kept = sure(candidates, &[6], |token| texts[token as usize].as_bytes());
        kept.iter().map(|candidate| candidate.token).collect()
    }

    #[test]
    fn only_what_the_model_is_sure_of_is_suggested() {
        assert_eq!(kept([0.0, 0.0, 0.7, 0.21, 0.09, 0.0, 0.0]), [2], "a weak second is dropped");
        assert_eq!(kept([0.0, 0.0, 0.5, 0.45, 0.05, 0.0, 0.0]), [2, 3]);
        assert_eq!(kept([0.16, 0.18, 0.17, 0.17, 0.16, 0.16, 0.0]), [1], "ab takes the share of a");
        assert_eq!(
            kept([0.0, 0.0, 0.8, 0.0, 0.0, 0.0, 0.2]),
            [6],
            "a fair chance of an end ends it"
        );
        assert_eq!(kept([0.0, 0.0, 0.95, 0.0, 0.0, 0.0, 0.05]), [2, 6]);
    }
}
