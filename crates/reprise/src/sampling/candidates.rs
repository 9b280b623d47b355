//! The tokens still in the running, and the stages that narrow them. Nothing here sorts the vocabulary,
//! and no result depends on the order of the list.

use std::cmp::Ordering;

use super::math::{exp, random_bits, uniform};

/// Weights are summed as integers in these units, so that sums do not depend on their order.
const WEIGHT_UNIT: f32 = (1_u64 << 38) as f32;

#[derive(Clone, Copy, Debug)]
struct Candidate {
    token: u32,
    /// Less the highest logit.
    logit: f32,
}

impl Candidate {
    fn weight(&self) -> i64 {
        (exp(self.logit) * WEIGHT_UNIT) as i64
    }

    fn heated(self, highest: f32, temperature: f32) -> Self {
        Self { logit: ((self.logit - highest) / temperature).max(f32::MIN), ..self }
    }

    fn likelier(&self, other: &Self) -> Ordering {
        other.logit.total_cmp(&self.logit).then(self.token.cmp(&other.token))
    }
}

/// Never empty after [`Candidates::gather`].
#[derive(Debug, Default)]
pub struct Candidates(Vec<Candidate>);

impl Candidates {
    pub fn reserved(vocab_size: usize) -> Self {
        Self(Vec::with_capacity(vocab_size))
    }

    /// Takes the `top_k` likeliest (0: all) of the tokens whose logit is within `range` of `highest`.
    pub fn gather(&mut self, logits: &[f32], highest: f32, range: f32, top_k: usize) {
        let list = &mut self.0;
        list.clear();
        list.reserve(logits.len());
        let top_k = if top_k == 0 { logits.len() } else { top_k.min(logits.len()) };
        let trim = |list: &mut Vec<Candidate>| {
            let last = list.select_nth_unstable_by(top_k - 1, Candidate::likelier).1.logit;
            list.truncate(top_k);
            last
        };
        let mut floor = (-range).max(f32::MIN);
        for (token, logit) in (0..).zip(logits) {
            let logit = logit - highest;
            if logit >= floor {
                list.push(Candidate { token, logit });
                if list.len() >= 2 * top_k + 64 {
                    floor = trim(list);
                }
            }
        }
        if list.len() > top_k {
            trim(list);
        }
    }

    /// The sum of `e^(logit - highest)`.
    pub fn total_weight(&self) -> f64 {
        self.0.iter().map(Candidate::weight).sum::<i64>() as f64 / f64::from(WEIGHT_UNIT)
    }

    /// Keeps the likeliest tokens until their weights reach `weight`.
    pub fn top_p(&mut self, weight: f64) {
        self.keep_first(weight, Candidate::likelier);
    }

    /// Keeps the tokens whose surprise is nearest the expected one, until their probabilities reach `p`.
    pub fn typical(&mut self, p: f32) {
        let total = self.total_weight();
        let moment: i64 = self.0.iter().map(|c| (c.weight() as f32 * c.logit) as i64).sum();
        let mean = (moment as f64 / f64::from(WEIGHT_UNIT) / total) as f32;
        let distance = |c: &Candidate| (c.logit - mean).abs();
        let nearer =
            |a: &Candidate, b: &Candidate| distance(a).total_cmp(&distance(b)).then(a.likelier(b));
        self.keep_first(f64::from(p) * total, nearer);
    }

    /// Keeps the shortest start of `order` that weighs `weight`, found by halving.
    fn keep_first(&mut self, weight: f64, order: impl Fn(&Candidate, &Candidate) -> Ordering) {
        let mut missing = (weight * f64::from(WEIGHT_UNIT)) as i64;
        let (mut start, mut end) = (0, self.0.len());
        while end - start > 1 {
            let middle = start.midpoint(end);
            self.0[start..end].select_nth_unstable_by(middle - start, &order);
            let first_half: i64 = self.0[start..middle].iter().map(Candidate::weight).sum();
            if first_half >= missing {
                end = middle;
            } else {
                missing -= first_half;
                start = middle;
            }
        }
        self.0.truncate(end);
    }

    /// Keeps the tokens that are at least `p` times as likely as the best.
    pub fn min_p(&mut self, p: f32) {
        let floor = self.best().logit + libm::logf(p);
        self.0.retain(|c| c.logit >= floor);
    }

    /// Of the tokens whose probability reaches `threshold`, keeps only the least likely.
    pub fn exclude_top_choices(&mut self, threshold: f32) {
        let floor = libm::log(f64::from(threshold) * self.total_weight()) as f32;
        let last = self.0.iter().filter(|c| c.logit >= floor).copied().max_by(Candidate::likelier);
        if let Some(last) = last {
            self.0.retain(|c| c.likelier(&last).is_ge());
        }
    }

    /// Applies a temperature above 0.
    pub fn heat(&mut self, temperature: f32) {
        let highest = self.best().logit;
        self.0.iter_mut().for_each(|c| *c = c.heated(highest, temperature));
    }

    /// Keeps the best token, and those whose surprise is at most `bits`.
    pub fn limit_surprise(&mut self, bits: f32) {
        let floor = libm::log(self.total_weight()) as f32 - bits * std::f32::consts::LN_2;
        let best = self.best().token;
        self.0.retain(|c| c.logit >= floor || c.token == best);
    }

    /// The surprise in bits of a token in the list.
    pub fn surprise(&self, token: u32) -> f32 {
        let logit = self.0.iter().find(|c| c.token == token).map_or(0.0, |c| c.logit);
        (libm::log(self.total_weight()) as f32 - logit) / std::f32::consts::LN_2
    }

    /// Gives the tokens in the list their logits, and bans all others.
    pub fn write(&self, logits: &mut [f32]) {
        logits.fill(f32::NEG_INFINITY);
        self.0.iter().for_each(|c| logits[c.token as usize] = c.logit);
    }

    pub fn likeliest(&self) -> u32 {
        self.best().token
    }

    fn best(&self) -> Candidate {
        self.0.iter().copied().min_by(Candidate::likelier).expect("no stage empties the list")
    }

    pub fn draw(&self, key: u64) -> u32 {
        draw(self.0.iter().copied(), key)
    }

    #[cfg(test)]
    pub fn tokens(&self) -> Vec<u32> {
        let mut tokens: Vec<_> = self.0.iter().map(|c| c.token).collect();
        tokens.sort_unstable();
        tokens
    }
}

/// The token that would be drawn if all were gathered and heated, found in one pass.
pub fn draw_from_all(logits: &[f32], highest: f32, temperature: f32, key: u64) -> u32 {
    let all = (0..).zip(logits).map(|(token, logit)| Candidate { token, logit: logit - highest });
    draw(all.filter(|c| c.logit >= f32::MIN).map(|c| c.heated(0.0, temperature)), key)
}

/// Draws by adding Gumbel noise to each logit. A token's noise depends on `key` and its id alone, so a
/// draft model that is given the same key tends to draw the same token.
fn draw(candidates: impl Iterator<Item = Candidate>, key: u64) -> u32 {
    let mut best = (f64::NEG_INFINITY, 0);
    for Candidate { token, logit } in candidates {
        let bits = random_bits(key, token.into());
        // The noise is below -ln(u), which the leading zeros bound. Most tokens need no logarithm.
        let bound = f64::from(bits.leading_zeros() + 1) * std::f64::consts::LN_2;
        if f64::from(logit) + bound >= best.0 {
            let score = f64::from(logit) - libm::log(-libm::log1p(-uniform(bits)));
            if score > best.0 || (score == best.0 && token < best.1) {
                best = (score, token);
            }
        }
    }
    best.1
}
