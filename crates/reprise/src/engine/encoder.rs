//! The engine's loop for an encoder, which needs no pages: a step is some whole texts, end to end.
//!
//! A text cannot be cut into chunks, since each of its tokens sees all the others. So one that is longer than a step
//! goes through a second *lane*, a layer at a time, and short texts pass it in between.

use std::sync::Arc;

use reprise_backend::{Batch, Capacity, Chunk, Executor, PAGE_TOKENS};

use super::Stats;
use super::backlog::{Backlog, Order, Queue};
use super::vector_cache::Text;
use crate::options::EncoderLimits;
use crate::{Error, Model, Result};

pub struct EncoderCore {
    model: Model,
    backlog: Backlog,
    short: Lane,
    long: Lane,
    pub stats: Stats,
}

struct Lane {
    ops: Box<dyn Executor>,
    /// The most tokens and the most texts in a step.
    tokens: usize,
    most_texts: usize,
    /// The parts of the forward pass that it runs in one turn.
    stride: usize,
    queue: Queue,
    /// The step under way, and how many of its parts have run.
    texts: Vec<Arc<Text>>,
    batch: Batch,
    parts_done: usize,
}

impl EncoderCore {
    pub fn new(model: &Model, limits: EncoderLimits) -> Result<Self> {
        Ok(Self {
            short: Lane::new(model, limits.batch, limits.batch, model.encoder().depth())?,
            long: Lane::new(model, limits.context, 1, 1)?,
            backlog: Backlog::new(limits.cache_size),
            model: model.clone(),
            stats: Stats { cache_size: limits.cache_size, ..Stats::default() },
        })
    }

    pub fn submit(&mut self, order: Order) {
        let Self { backlog, short, long, .. } = self;
        let step = short.tokens;
        backlog.accept(order, [&mut short.queue, &mut long.queue], |it| {
            usize::from(it.tokens.len() > step)
        });
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.long.texts.is_empty()
    }

    /// Gives each lane a turn.
    pub fn step(&mut self) -> Result<()> {
        let Self { model, backlog, short, long, stats } = self;
        let computed =
            short.turn(model, backlog).and_then(|it| Ok(it + long.turn(model, backlog)?));
        if let Err(error) = &computed {
            backlog.fail_all(|| Error::Device(error.to_string()));
        }
        *stats = Stats {
            waiting: 0,
            running: long.texts.len(),
            cache_bytes: 0,
            cache_size: 0,
            ..*stats
        };
        backlog.report(stats);
        stats.computed_tokens += computed? as u64;
        Ok(())
    }
}

impl Lane {
    fn new(model: &Model, tokens: usize, most_texts: usize, stride: usize) -> Result<Self> {
        let capacity = Capacity { tokens, pages: tokens / PAGE_TOKENS + most_texts };
        Ok(Self {
            ops: model
                .backend()
                .executor(model.encoder().plan(), capacity)
                .map_err(Error::backend)?,
            tokens,
            most_texts,
            stride,
            queue: Queue::default(),
            texts: Vec::new(),
            batch: Batch::with_capacity(tokens, 0, 0),
            parts_done: 0,
        })
    }

    /// Goes on with its step, or begins the next. Returns the tokens that it has finished.
    fn turn(&mut self, model: &Model, backlog: &mut Backlog) -> Result<usize> {
        if matches!(&self.texts[..], [text] if backlog.abandons(text)) {
            self.texts.clear();
        }
        if self.texts.is_empty() && !self.fill(backlog) {
            return Ok(0);
        }
        let encoder = model.encoder();
        let parts = self.parts_done..encoder.depth().min(self.parts_done + self.stride);
        self.parts_done = parts.end;
        let hidden = encoder.forward(&mut *self.ops, &self.batch, parts);
        if self.parts_done < encoder.depth() {
            // Or else a device with a queue would run all the parts in one turn.
            return self.ops.finish(&[]).map(|()| 0).map_err(Error::backend);
        }
        self.ops.finish(&[hidden]).map_err(Error::backend)?;
        for (text, chunk) in self.texts.drain(..).zip(self.batch.chunks()) {
            let (rows, len) = (&chunk.settled, text.tokens.len());
            let row = |position| self.ops.row(hidden, rows.start + position);
            let vector = model.pooler().pool(text.pooled_from..len, row);
            backlog.finish(text, vector, len);
        }
        Ok(self.batch.tokens().len())
    }

    /// Begins a step, if any text waits.
    fn fill(&mut self, backlog: &mut Backlog) -> bool {
        self.batch.clear();
        self.parts_done = 0;
        while self.texts.len() < self.most_texts
            && let Some(text) =
                backlog.start(&mut self.queue, self.tokens - self.batch.tokens().len(), usize::MAX)
        {
            self.batch.push(Chunk {
                tokens: &text.tokens,
                second: text.second,
                ..Chunk::default()
            });
            self.texts.push(text);
        }
        !self.texts.is_empty()
    }
}
