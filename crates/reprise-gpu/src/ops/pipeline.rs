//! Sampling on the device, and steps that are submitted before the last one's token is read.

use reprise_backend::{Buffer, Draw, Drawn, Error, Pipeline};

use super::GpuExecutor;
use super::arena::Place;
use crate::kernels::Kernel;

/// A bit for each token that is never drawn. The words of zeros at both ends are left out.
#[derive(Default)]
pub struct Suppressed {
    first_word: usize,
    words: Vec<u32>,
}

impl GpuExecutor {
    fn sample(&mut self, logits: Place, draws: &[Draw], out: Buffer) {
        let table = self.queue.inputs.append(draws.iter().flat_map(|draw| {
            let coldness = if draw.temperature > 0.0 {
                draw.temperature.recip().clamp(1e-37, 3e38)
            } else {
                0.0
            };
            let farthest = (-libm::logf(draw.min_p)).min(f32::MAX);
            let [coldness, top_p, farthest] = [coldness, draw.top_p, farthest].map(f32::to_bits);
            let top_k = if draw.top_k < logits.width { draw.top_k as u32 } else { 0 };
            [coldness, top_k, top_p, farthest, draw.key as u32, (draw.key >> 32) as u32]
        }));
        let threads = if logits.width > 4096 { self.widest_workgroup } else { 256 };
        let out = self.arena.write(out, draws.len());
        let Suppressed { first_word, ref words } = self.suppressed;
        let mask = self.queue.inputs.append(words.iter().copied());
        let params = [
            logits.at,
            logits.stride(),
            logits.width,
            table,
            out.at,
            mask,
            first_word,
            words.len(),
        ];
        self.dispatch(Kernel::Sample { threads }, [1, draws.len(), 1], &params);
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
        self.read_back(&with(wanted, drawn))?;
        Ok(self.tokens(drawn))
    }

    fn draw_from(&mut self, logits: &[f32], draw: Draw) -> Result<Option<u32>, Error> {
        let edited = self.arena.write_edited(logits.len());
        self.load(edited, logits.iter().copied());
        Ok(self.draw(self.arena.edited, &[draw], &[])?[0])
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
