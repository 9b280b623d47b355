//! Sampling on the device, and steps that are submitted before the last one's token is read.

use reprise_backend::{Buffer, Draw, Drawn, Error, Executor, Pipeline};

use super::GpuExecutor;
use super::arena::Place;
use super::queue::Grid;
use crate::kernels::params::SampleParams;
use crate::kernels::shared::Map;
use crate::kernels::{Kernel, shared};

/// A larger one is sampled by the widest workgroup.
pub const SMALL_VOCABULARY: usize = 4096;

/// A bit for each token that is never drawn. The words of zeros at both ends are left out.
#[derive(Default)]
pub struct Suppressed {
    first_word: usize,
    words: Vec<u32>,
}

impl GpuExecutor {
    fn sample(&mut self, logits: Place, draws: &[Draw], out: Buffer) {
        let draws_at = self.queue.inputs.records(draws.iter().map(|draw| shared::Draw {
            coldness: if draw.temperature > 0.0 {
                draw.temperature.recip().clamp(1e-37, 3e38)
            } else {
                0.0
            },
            top_k: if draw.top_k < logits.width { draw.top_k } else { 0 },
            top_p: draw.top_p,
            farthest: (-libm::logf(draw.min_p)).min(f32::MAX),
            key_low: draw.key as u32 as usize,
            key_high: (draw.key >> 32) as usize,
        }));
        let params = SampleParams {
            logits: logits.at,
            vocab_size: logits.width,
            draws: draws_at,
            out: self.arena.write(out, draws.len()).at,
            mask: self.queue.inputs.append(self.suppressed.words.iter().copied()),
            mask_start: self.suppressed.first_word,
            mask_words: self.suppressed.words.len(),
        };
        let threads = if logits.width > SMALL_VOCABULARY {
            self.gpu.device.traits.widest_workgroup
        } else {
            256
        };
        self.dispatch(Grid::new(Kernel::Sample { threads }, [1, draws.len(), 1]), params);
    }

    fn tokens(&self, buffer: Buffer) -> Drawn {
        let mut rows = self.copies[buffer.0].iter().step_by(self.arena.read(buffer).stride());
        std::array::from_fn(|_| rows.next().map(|row| row.to_bits()).filter(|&id| id != u32::MAX))
    }
}

fn with(wanted: &[Buffer], tokens: Buffer) -> arrayvec::ArrayVec<Buffer, 4> {
    wanted.iter().copied().chain([tokens]).collect()
}

impl Pipeline for GpuExecutor {
    fn suppress(&mut self, tokens: &[u32]) {
        let word_of = |token: &u32| *token as usize / 32;
        let first_word = tokens.first().map_or(0, word_of);
        let mut words = vec![0; tokens.last().map_or(0, |last| word_of(last) + 1 - first_word)];
        tokens.iter().for_each(|token| words[word_of(token) - first_word] |= 1 << (token % 32));
        self.suppressed = Suppressed { first_word, words };
    }

    fn draw(&mut self, logits: Buffer, draws: &[Draw], wanted: &[Buffer]) -> Result<Drawn, Error> {
        let drawn = self.arena.drawn;
        self.sample(self.arena.read(logits), draws, drawn);
        self.finish(&with(wanted, drawn))?;
        Ok(self.tokens(drawn))
    }

    fn draw_from(&mut self, logits: &[f32], draw: Draw) -> Result<Option<u32>, Error> {
        let given = self.arena.write_given(logits.len());
        self.load(Map::Copy, logits.iter().copied(), given);
        Ok(self.draw(self.arena.given, &[draw], &[])?[0])
    }

    fn launch(&mut self, logits: Buffer, draws: &[Draw], wanted: &[Buffer]) {
        self.sample(self.arena.read(logits), draws, self.arena.fed);
        let ticket = self.submit(&with(wanted, self.arena.fed));
        self.launched.push_back(ticket);
    }

    fn wait(&mut self) -> Result<Drawn, Error> {
        let ticket = self.launched.pop_front().expect("a step was launched")?;
        self.collect(ticket)?;
        Ok(self.tokens(self.arena.fed))
    }
}
