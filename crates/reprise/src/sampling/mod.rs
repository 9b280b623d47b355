//! Choosing the next token: a pipeline of stages over scratch memory that the caller owns.

mod candidates;
pub(crate) mod infill;
mod logprobs;
mod math;
mod penalties;
mod settings;
mod suppression;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use reprise_backend::{Draw, Pipeline};

use self::candidates::Candidates;
pub(crate) use self::logprobs::Logprobs;
pub use self::logprobs::{Logprob, MAX_ALTERNATIVES, Score};
use self::math::{LogSoftmax, random_bits, uniform};
pub use self::settings::{Dry, Mirostat, Sampling, Stage, Xtc};
use self::suppression::Suppression;
use crate::error::DeviceError;
use crate::{Error, Model, Result};

/// Working memory for a [`Sampler`]. It grows to the vocabulary on first use, and any number of samplers
/// can take turns with it.
#[derive(Debug, Default)]
pub struct Scratch {
    logits: Vec<f32>,
    counts: Vec<u32>,
    candidates: Candidates,
    /// The logits that a token was drawn from, if those are reported.
    distribution: Vec<f32>,
}

impl Scratch {
    /// Scratch that will not grow. Its memory is touched as it is used.
    pub(crate) fn reserved(vocab_size: usize) -> Self {
        let (logits, counts) = (Vec::with_capacity(vocab_size), vec![0; vocab_size]);
        Self { logits, counts, candidates: Candidates::reserved(vocab_size), ..Self::default() }
    }

    /// Classifier-free guidance, first half: remembers the negative prompt's log-probabilities.
    pub(crate) fn keep_negative(&mut self, logits: &[f32]) {
        let softmax = LogSoftmax::of(logits);
        self.logits.clear();
        self.logits.extend(logits.iter().map(|&logit| softmax.apply(logit)));
    }

    /// Second half: moves from those to the prompt's own, `scale` times as far.
    pub(crate) fn guide(&mut self, logits: &[f32], scale: f32) {
        let softmax = LogSoftmax::of(logits);
        for (mixed, &logit) in self.logits.iter_mut().zip(logits) {
            *mixed += scale * (softmax.apply(logit) - *mixed);
        }
    }

    pub(crate) fn load(&mut self, logits: &[f32]) {
        self.logits.clear();
        self.logits.extend_from_slice(logits);
    }

    pub(crate) fn logits(&mut self) -> &mut [f32] {
        &mut self.logits
    }

    /// What [`Sampler::keep_distribution`] or [`Self::keep_certainty`] has kept.
    pub(crate) fn distribution(&self) -> &[f32] {
        &self.distribution
    }

    /// Keeps a distribution in which only `token` is possible.
    pub(crate) fn keep_certainty(&mut self, token: u32) {
        self.distribution.clear();
        self.distribution.resize(self.logits.len(), f32::NEG_INFINITY);
        self.distribution[token as usize] = 0.0;
    }

    /// Loads the logits of a smaller vocabulary, and bans the tokens beyond it.
    pub(crate) fn load_padded(&mut self, logits: &[f32], vocab_size: usize) {
        self.load(logits);
        self.logits.resize(vocab_size, f32::NEG_INFINITY);
    }
}

/// Samples one stream of tokens. It allocates nothing once it is made.
///
/// Whatever its settings, it never chooses one of the model's [suppressed tokens](crate::Tokenizer::suppressed_tokens).
#[derive(Clone, Debug)]
pub struct Sampler {
    settings: Arc<Sampling>,
    dry_breakers: Arc<[u32]>,
    suppression: Suppression,
    vocab_size: usize,
    seed: u64,
    choice: u64,
    /// Where the generated tokens begin.
    first_sampled: usize,
    /// Mirostat's limit on surprise.
    surprise_limit: f32,
}

impl Sampler {
    /// Checks the settings, and takes a random seed if they have none.
    pub fn new(model: &Model, settings: &Sampling) -> Result<Self> {
        let vocab_size = model.info().vocab_size;
        settings.validate(vocab_size)?;
        let breakers = settings.dry.as_ref().map_or(&[][..], |dry| &dry.breakers);
        let is_breaker = |&token: &u32| {
            let bytes = model.tokenizer().token_bytes(token);
            let holds =
                |text: &[u8]| !text.is_empty() && bytes.windows(text.len()).any(|w| w == text);
            breakers.iter().any(|text| holds(text.as_bytes()))
        };
        let searched = if breakers.is_empty() { 0 } else { vocab_size as u32 };
        let seed = match settings.seed {
            Some(seed) => seed,
            // 32 bits survive every JSON reader, so the seed can be reported and used again.
            None => getrandom::u32().map_err(DeviceError::NoRandomness)?.into(),
        };
        let sampler =
            Self::with(settings, vocab_size, (0..searched).filter(is_breaker).collect(), seed);
        Ok(Self { suppression: Suppression::of(model.tokenizer()), ..sampler })
    }

    fn with(settings: &Sampling, vocab_size: usize, dry_breakers: Arc<[u32]>, seed: u64) -> Self {
        let surprise_limit = settings.mirostat.as_ref().map_or(0.0, |mirostat| 2.0 * mirostat.tau);
        let (settings, first_sampled) = (Arc::new(settings.clone()), usize::MAX);
        Self {
            settings,
            dry_breakers,
            suppression: Suppression::default(),
            vocab_size,
            seed,
            choice: 0,
            first_sampled,
            surprise_limit,
        }
    }

    /// The same sampler with other random numbers: those of choice `index` in an engine's request.
    pub fn for_choice(&self, index: usize) -> Self {
        Self { choice: index as u64, ..self.clone() }
    }

    /// The seed in use, which repeats this stream.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Chooses the token that follows `history`. Logits beyond the vocabulary are left out.
    pub fn sample(
        &mut self,
        logits: &[f32],
        history: &[u32],
        scratch: &mut Scratch,
    ) -> Result<u32> {
        self.sample_on(None, logits, history, scratch)
    }

    pub(crate) fn sample_on(
        &mut self,
        device: Option<&mut dyn Pipeline>,
        logits: &[f32],
        history: &[u32],
        scratch: &mut Scratch,
    ) -> Result<u32> {
        let (found, expected) = (logits.len(), self.vocab_size);
        scratch.load(logits.get(..expected).ok_or(Error::LogitCount { found, expected })?);
        Error::check_tokens(history, expected)?;
        self.sample_loaded(device, history, scratch)
    }

    pub(crate) fn settings(&self) -> &Sampling {
        &self.settings
    }

    /// Whether it calls the user's code.
    pub(crate) fn has_stages(&self) -> bool {
        !self.settings.stages.is_empty()
    }

    /// Notes that a token is generated at this position.
    pub(crate) fn begin(&mut self, position: usize) {
        self.first_sampled = self.first_sampled.min(position);
    }

    /// Whether the model's files forbid `token` at `position`.
    pub(crate) fn suppresses(&self, token: u32, position: usize) -> bool {
        self.suppression.contains(token, position == self.first_sampled)
    }

    /// How a device chooses the token at `position`, if no stage needs the host.
    pub(crate) fn draw(&self, position: usize) -> Option<Draw> {
        let needs_host = self.suppression.needs_host(position == self.first_sampled);
        (!needs_host && !self.settings.edits() && self.settings.narrows_plainly())
            .then(|| self.plain_draw(position))
    }

    fn plain_draw(&self, position: usize) -> Draw {
        let Sampling { top_k, top_p, min_p, temperature, .. } = *self.settings;
        let key = random_bits(random_bits(random_bits(self.seed, 0), self.choice), position as u64);
        Draw { top_k, top_p, min_p, temperature, key }
    }

    /// Chooses from the logits in `scratch`. A `device` draws if no stage needs the host.
    pub(crate) fn sample_loaded(
        &mut self,
        device: Option<&mut dyn Pipeline>,
        history: &[u32],
        scratch: &mut Scratch,
    ) -> Result<u32> {
        self.begin(history.len());
        self.edit(history, scratch)?;
        self.pick(device, history.len(), scratch)
    }

    /// Keeps what [`Self::pick`] will draw from. A greedy choice would leave one token, so for that it is the edited logits.
    pub(crate) fn keep_distribution(&self, position: usize, scratch: &mut Scratch) {
        scratch.distribution.clone_from(&scratch.logits);
        let highest = math::highest(&scratch.logits);
        if self.settings.temperature > 0.0 && highest.is_finite() {
            self.narrow(self.plain_draw(position).key, highest, scratch);
            scratch.candidates.write(&mut scratch.distribution);
        }
    }

    /// The stages after [`Self::edit`].
    pub(crate) fn pick(
        &mut self,
        device: Option<&mut dyn Pipeline>,
        position: usize,
        scratch: &mut Scratch,
    ) -> Result<u32> {
        if let Some((device, draw)) = device.zip(self.draw(position)) {
            return device
                .draw_from(&scratch.logits, draw)
                .map_err(Error::backend)?
                .ok_or(Error::NoToken);
        }
        let Draw { key, temperature, .. } = self.plain_draw(position);
        let highest = math::highest(&scratch.logits);
        if !highest.is_finite() {
            return Err(Error::NoToken);
        }
        if self.settings.keeps_every_token() {
            return Ok(candidates::draw_from_all(&scratch.logits, highest, temperature, key));
        }
        self.narrow(key, highest, scratch);

        let candidates = &scratch.candidates;
        let token = if temperature > 0.0 { candidates.draw(key) } else { candidates.likeliest() };
        if let Some(mirostat) = self.settings.mirostat.as_ref().filter(|_| temperature > 0.0) {
            self.surprise_limit -= mirostat.eta * (candidates.surprise(token) - mirostat.tau);
        }
        Ok(token)
    }

    /// The stages that change logits.
    pub(crate) fn edit(
        &self,
        history: &[u32],
        Scratch { logits, counts, .. }: &mut Scratch,
    ) -> Result<()> {
        let settings = &*self.settings;
        counts.resize(logits.len(), 0);
        let is_first = history.len() == self.first_sampled;
        self.suppression.apply(logits, is_first);
        settings.logit_bias.iter().for_each(|&(token, bias)| logits[token as usize] += bias);
        penalties::penalise(logits, settings, history, self.first_sampled, counts);
        if let Some(dry) = settings.dry.as_ref().filter(|dry| dry.multiplier > 0.0) {
            let window = &history[penalties::window_start(settings, history)..];
            penalties::dont_repeat(logits, dry, &self.dry_breakers, window, counts);
        }
        let own = || settings.stages.iter().for_each(|stage| stage.apply(logits, history));
        catch_unwind(AssertUnwindSafe(own)).map_err(|_| Error::StagePanicked)?;
        // The caller's stages have seen what is suppressed, but may have written over it.
        if !settings.stages.is_empty() {
            self.suppression.apply(logits, is_first);
        }
        Ok(())
    }

    /// The stages that remove tokens, and the temperature.
    fn narrow(&self, key: u64, highest: f32, Scratch { logits, candidates, .. }: &mut Scratch) {
        let settings = &*self.settings;
        let xtc = settings.xtc.as_ref();
        let xtc = xtc.filter(|xtc| uniform(random_bits(key, u64::MAX)) < xtc.probability.into());
        let (is_typical, is_nucleus) = (settings.typical_p < 1.0, settings.top_p < 1.0);

        // Tokens that a later stage is sure to remove need not be gathered.
        let mut total = None;
        let range = if settings.temperature == 0.0 && !is_typical && xtc.is_none() {
            0.0
        } else if settings.top_n_sigma > 0.0 {
            settings.top_n_sigma * standard_deviation(logits)
        } else if is_typical || (is_nucleus && settings.top_k > 0) {
            f32::INFINITY
        } else if is_nucleus {
            let total = *total.insert(math::total_weight(logits, highest));
            let negligible = f64::from(1.0 - settings.top_p) * total / logits.len() as f64;
            -libm::log(negligible.max(settings.min_p.into())).min(0.0) as f32
        } else {
            -libm::logf(settings.min_p)
        };
        candidates.gather(logits, highest, range, settings.top_k);
        if is_typical {
            candidates.typical(settings.typical_p);
        }
        if is_nucleus {
            let total = total.filter(|total| total.is_finite());
            let total = total.unwrap_or_else(|| candidates.total_weight());
            candidates.top_p(f64::from(settings.top_p) * total);
        }
        if settings.min_p > 0.0 {
            candidates.min_p(settings.min_p);
        }
        if let Some(xtc) = xtc {
            candidates.exclude_top_choices(xtc.threshold);
        }
        if settings.temperature > 0.0 {
            candidates.heat(settings.temperature);
            if settings.mirostat.is_some() {
                candidates.limit_surprise(self.surprise_limit);
            }
        }
    }
}

/// Of the logits that are not banned.
fn standard_deviation(logits: &[f32]) -> f32 {
    let allowed = logits.iter().filter(|logit| logit.is_finite()).map(|&logit| f64::from(logit));
    let (count, sum) = allowed.clone().fold((0.0, 0.0), |(count, sum), x| (count + 1.0, sum + x));
    let squares: f64 = allowed.map(|x| (x - sum / count) * (x - sum / count)).sum();
    (squares / count).sqrt() as f32
}
