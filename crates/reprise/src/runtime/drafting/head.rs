//! Drafts with the model's own head, wherever prompt lookup has nothing that is worth its rows.

use std::time::Instant;

use reprise_backend::{Batch, Buffer, Capacity, Chunk, Executor, PAGE_TOKENS, PageId, Plan};
use reprise_formats::BothWays;
use reprise_models::{DraftHead, Network};

use super::history::{CAPACITY, History};
use super::lookup::look_up;
use super::pace::Pace;
use super::{DraftRequest, Drafter, Drafts, MAX_DRAFTS, RanStep};
use crate::cache::Sequence;
use crate::options::Limits;
use crate::runtime::runner::kept_rows;
use crate::sampling::Scratch;
use crate::{Error, Model, Result, memory};

/// A step with more streams has no room for drafts.
const STREAMS: usize = MAX_DRAFTS.div_ceil(2);
/// A head with K and V of its own starts from so many rows at the end of a prompt. Each must pass the model's whole last
/// layer, which other rows of a prompt are spared.
const PROMPT_ROWS: usize = 256;
/// The most rows that it takes in at a time.
const CHUNK_ROWS: usize = 64;

pub struct HeadDrafter {
    model: Model,
    pace: Pace,
    histories: Vec<History>,
    steps: u64,
    /// That of a head for multi-token prediction. An assistant reads the model's K and V, and has none.
    own: Option<OwnCache>,
    batch: Batch,
    /// What the next draft is made from.
    hidden: Vec<f32>,
    tokens: Vec<u32>,
    scratch: Scratch,
}

struct OwnCache {
    ops: Box<dyn Executor>,
    /// The page lists of each history, which never change.
    pages: Vec<Vec<Vec<PageId>>>,
}

impl OwnCache {
    fn capacity(plan: &Plan) -> Capacity {
        Capacity { tokens: CHUNK_ROWS, pages: STREAMS * plan.groups.len() * CAPACITY / PAGE_TOKENS }
    }

    fn new(model: &Model, plan: &Plan) -> Result<Self> {
        let mut ids = 0..;
        let mut list = || Vec::from_iter(ids.by_ref().take(CAPACITY / PAGE_TOKENS));
        let pages = (0..STREAMS).map(|_| plan.groups.iter().map(|_| list()).collect()).collect();
        Ok(Self {
            ops: model.backend().executor(plan, Self::capacity(plan)).map_err(Error::backend)?,
            pages,
        })
    }
}

fn head_of(model: &Model) -> &DraftHead {
    model.network().draft_head().expect("only a model with a head gets this drafter")
}

impl HeadDrafter {
    pub fn new(model: &Model, limits: Limits) -> Result<Self> {
        let (plan, width) = (head_of(model).plan(), model.network().draft_input().1);
        let groups = plan.unwrap_or(model.network().plan()).groups.len();
        let mut batch = Batch::with_capacity(
            CHUNK_ROWS,
            groups,
            groups * limits.context.max(CAPACITY).div_ceil(PAGE_TOKENS),
        );
        (batch.context_limit, batch.both_ways) = (limits.context, BothWays::Always);
        Ok(Self {
            model: model.clone(),
            pace: Pace::new(model),
            histories: (0..STREAMS)
                .map(|_| History::new(width, plan.map_or(1, |_| PROMPT_ROWS)))
                .collect(),
            steps: 0,
            own: plan.map(|plan| OwnCache::new(model, plan)).transpose()?,
            batch,
            hidden: Vec::with_capacity(width),
            tokens: Vec::with_capacity(limits.context + MAX_DRAFTS),
            scratch: Scratch::reserved(model.info().vocab_size),
        })
    }

    /// The most memory that one comes to touch within this `context` limit, if the network has a head.
    pub fn footprint(network: &Network, context: usize) -> u64 {
        let Some(plan) = network.draft_head().and_then(DraftHead::plan) else { return 0 };
        let pages = OwnCache::capacity(plan).pages * context.min(CAPACITY) / CAPACITY;
        let histories = STREAMS * PROMPT_ROWS * 4 * network.draft_input().1;
        pages as u64 * memory::page_stride(plan)
            + memory::activations(plan, CHUNK_ROWS)
            + histories as u64
    }

    /// Gives the head's own K and V all but the last row of a history, and leaves that row's hidden vector for the first draft.
    fn catch_up(&mut self, index: usize) -> Result<()> {
        let history = &mut self.histories[index];
        let (start, last) = (history.positions().start, history.positions().len() - 1);
        while let Some(own) = self.own.as_mut().filter(|_| history.stored < last) {
            let rows = history.stored..last.min(history.stored + CHUNK_ROWS);
            self.batch.clear();
            self.batch.push(Chunk {
                // A row is a hidden vector and the token after it.
                tokens: &self.tokens[start + 1..][rows.clone()],
                start: rows.start,
                pages: &own.pages[index],
                ..Chunk::default()
            });
            head_of(&self.model).forward(
                self.model.network(),
                &mut *own.ops,
                &self.batch,
                history.hidden(rows.clone()),
            );
            own.ops.finish(&[]).map_err(Error::backend)?;
            history.stored = rows.end;
        }
        self.hidden.clear();
        self.hidden.extend_from_slice(history.hidden(last..last + 1));
        history.stored = last + 1;
        Ok(())
    }

    /// Runs the head on the last of `self.tokens`, of which some may be drafts. It gives the buffer of `ops` with the logits.
    fn next_logits(
        &mut self,
        index: usize,
        sequence: &Sequence,
        ops: &mut dyn Executor,
    ) -> Result<Buffer> {
        let (head, network, last) =
            (head_of(&self.model), self.model.network(), self.tokens.len() - 1);
        let row = Chunk { tokens: &self.tokens[last..], outputs: 1, ..Chunk::default() };
        self.batch.clear();
        let runs_on: &mut dyn Executor = match &mut self.own {
            Some(own) => {
                let start = last - 1 - self.histories[index].positions().start;
                self.batch.push(Chunk { start, pages: &own.pages[index], ..row });
                &mut *own.ops
            }
            // Each of an assistant's drafts stands at the sequence's last position, whose own K and V are yet to come.
            None => {
                self.batch.push(Chunk {
                    start: sequence.processed(),
                    pages: sequence.pages(),
                    ..row
                });
                self.batch.see_until(0..1, sequence.processed());
                &mut *ops
            }
        };
        let next_hidden = head.forward(network, runs_on, &self.batch, &self.hidden);
        runs_on.finish(&[next_hidden, head.output()]).map_err(Error::backend)?;
        self.hidden.copy_from_slice(runs_on.row(next_hidden, 0));
        let logits = head.logits(network, ops, self.own.as_ref().map(|own| &*own.ops));
        ops.finish(&[logits]).map_err(Error::backend)?;
        Ok(logits)
    }

    /// The history that has all that the model has processed of a sequence.
    fn history_of(&self, sequence: &Sequence) -> Option<usize> {
        let end = sequence.processed();
        self.histories.iter().position(|it| it.positions().end == end && it.leads_to(sequence, end))
    }

    /// Makes ready for a sequence's drafts.
    fn begin(&mut self, index: usize, sequence: &Sequence) -> Result<()> {
        // A picture's placeholder may lie beyond the embedding.
        let last_token = self.model.info().vocab_size as u32 - 1;
        self.tokens.clear();
        self.tokens.extend(sequence.tokens().iter().map(|&token| token.min(last_token)));
        self.catch_up(index)
    }
}

impl Drafter for HeadDrafter {
    fn draft(&mut self, request: DraftRequest<'_>, ops: &mut dyn Executor) -> Result<Drafts> {
        let DraftRequest { slot, cache, sampler, most, .. } = request;
        let (mut drafts, quota, sequence) = (look_up(request), self.pace.quota(most), &cache[slot]);
        // A user's stage may count on being called once for each token, unless the user has asked for a draft model.
        let is_wanted = drafts.len() < quota.made
            && (drafts.is_empty() || quota.run > 0)
            && !sampler.has_stages();
        let Some(index) = self.history_of(sequence).filter(|_| is_wanted) else {
            return Ok(drafts);
        };

        self.begin(index, sequence)?;
        let mut sampler = sampler.clone();
        drafts.clear();
        while drafts.len() < quota.made {
            let start = Instant::now();
            let logits = self.next_logits(index, sequence, ops)?;
            self.scratch.load(ops.row(logits, 0));
            let Ok(token) = sampler.sample_loaded(None, &self.tokens, &mut self.scratch) else {
                break;
            };
            self.tokens.push(token);
            drafts.push(token);
            self.pace.note_draft(start.elapsed());
        }
        Ok(self.pace.submit(slot, drafts, quota))
    }

    fn observe(&mut self, step: &RanStep<'_>) {
        self.pace.observe(step);
        self.steps += 1;
        let (buffer, mut first_output) = (self.model.network().draft_input().0, 0);
        for entry in step.entries {
            let (sequence, outputs) = (&step.cache[entry.slot], entry.outputs());
            let kept = outputs.start..entry.rows.start + kept_rows(entry, sequence, step.jobs);
            // It goes on with its own history, or else takes the oldest. Each serves one sequence in a step.
            let free =
                self.histories.iter_mut().filter(|it| it.last_use < self.steps && !kept.is_empty());
            let rank = |it: &&mut History| {
                (!it.leads_to(sequence, kept.start), it.positions().end != kept.start, it.last_use)
            };
            if let Some(history) = free.min_by_key(rank) {
                history.last_use = self.steps;
                history.resume(sequence, kept.start);
                for (position, output) in kept.zip(first_output..) {
                    history.push(sequence.tokens()[position], step.ops.row(buffer, output));
                }
            }
            first_output += outputs.len();
        }
    }

    fn skip_step(&mut self) {
        self.pace.skip_step();
    }

    fn forecast(&mut self, request: DraftRequest<'_>) -> usize {
        if self.pace.is_resting(request.most) { look_up(request).len() } else { request.most }
    }

    fn observed_rows(&self) -> usize {
        self.own.as_ref().map_or(1, |_| PROMPT_ROWS)
    }

    fn reads_cached_text(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests;
