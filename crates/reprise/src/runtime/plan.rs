//! The second stage of a step: turns a schedule into the model's inputs, and lists the rows that need logits.

use std::ops::Range;

use arrayvec::ArrayVec;
use reprise_backend::{
    Batch, Chunk, Draw, LAUNCHED, PAGE_TOKENS, PIPELINED_ROWS, PictureRows, Rows,
};
use reprise_formats::{Axes, VisionConfig};

use super::pictures::TileEncoder;
use super::{Job, Output};
use crate::Model;
use crate::cache::{Cache, Sequence, Slot, Span};
use crate::options::Limits;
use crate::scheduler::{Entry, Schedule};

/// Sequences that a batch has room for from the start. More make it grow.
const EXPECTED_SEQUENCES: usize = 128;

pub struct StepPlan {
    pub batch: Batch,
    /// In the order of the jobs, and of each job's positions.
    pub logit_rows: Vec<LogitRow>,
    /// In their place, a pipelined step has a draw for each entry. That of a stream which needs the host goes unused.
    pub draws: ArrayVec<Draw, PIPELINED_ROWS>,
    /// Whether a pipelined step's logits come back to the host all the same.
    pub reads_logits: bool,
    /// That of a model that sees.
    vision: Option<VisionConfig>,
}

/// The logits after one position of a sequence.
#[derive(Clone, Copy)]
pub struct LogitRow {
    pub job: usize,
    pub slot: Slot,
    pub position: usize,
    /// The batch's output row that has the hidden vector. Without one, the sequence or a replay has kept it.
    pub output: Option<usize>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// They score the token that follows in the sequence.
    Score,
    /// They are a negative prompt's, and guide the row that follows.
    Guide,
    /// The job samples from them, or keeps them.
    Consume,
}

impl StepPlan {
    pub fn new(model: &Model, limits: Limits) -> Self {
        let plan = model.network().plan();
        let listed = plan.groups.len() * limits.context.div_ceil(PAGE_TOKENS) + plan.state_pages();
        let mut batch = Batch::with_capacity(
            limits.rows(model),
            EXPECTED_SEQUENCES * plan.groups.len(),
            EXPECTED_SEQUENCES * listed,
        );
        batch.context_limit = limits.context;
        let vision = model.sight().ok().map(|sight| sight.config().clone());
        if let Some(vision) = &vision {
            (batch.axes, batch.both_ways) = (vision.axes, vision.both_ways);
        }
        let logit_rows = Vec::with_capacity(limits.batch);
        Self { batch, logit_rows, draws: ArrayVec::new(), reads_logits: false, vision }
    }

    pub fn fill(
        &mut self,
        schedule: &Schedule,
        cache: &Cache,
        pictures: &TileEncoder,
        jobs: &[Job],
    ) {
        self.batch.clear();
        self.logit_rows.clear();
        self.draws.clear();
        self.reads_logits = false;
        for entry in schedule.entries.iter().filter(|entry| !entry.rows.is_empty()) {
            self.add_chunk(entry, &cache[entry.slot], schedule.is_pipelined);
            self.add_pictures(entry.rows.clone(), &cache[entry.slot], pictures);
        }

        let mut outputs = 0;
        for entries in schedule.entries.chunk_by(|a, b| a.job == b.job) {
            let job = entries[0].job.expect("a step is planned with its jobs");
            if schedule.is_pipelined {
                let draw = jobs[job].draw(entries[0].rows.start);
                self.draws.extend(entries.iter().map(|_| draw.unwrap_or(Draw::GREEDY)));
                self.reads_logits |= draw.is_none() || jobs[job].reports_logprobs();
            } else {
                self.add_logit_rows(job, jobs[job].output(), entries, outputs, cache);
            }
            outputs += entries.iter().map(|entry| entry.outputs().len()).sum::<usize>();
        }
    }

    fn add_chunk(&mut self, entry: &Entry, sequence: &Sequence, is_pipelined: bool) {
        let drawn = entry.drawn_in.map(|row| [LAUNCHED + row as u32]);
        self.batch.push(Chunk {
            tokens: match &drawn {
                Some(placeholder) => placeholder,
                None => &sequence.tokens()[entry.rows.clone()],
            },
            start: entry.rows.start,
            earlier: sequence.tokens().get(..entry.rows.start).unwrap_or_default(),
            outputs: entry.outputs().len(),
            tentative: tentative_rows(entry, sequence, is_pipelined),
            second: 0,
            ahead: 0,
            pages: sequence.pages(),
            state: sequence.recurrent(),
            adapter: sequence.partition().adapter,
        });
    }

    /// Completes the last chunk, which has these `positions` of a sequence.
    fn add_pictures(
        &mut self,
        positions: Range<usize>,
        sequence: &Sequence,
        pictures: &TileEncoder,
    ) {
        let (Some(vision), batch) = (&self.vision, &mut self.batch) else { return };
        let first_row = batch.count(Rows::All) - positions.len();
        let row = |position: usize| first_row + position - positions.start;
        for span in sequence.spans_in(positions.clone()) {
            let Range { start, end } = span.positions;
            let from = start.max(positions.start);
            let rows = row(from)..row(end.min(positions.end));
            batch.see_until(rows.clone(), end);
            let embeddings = pictures.embeddings(sequence, span);
            batch.add_picture(PictureRows { rows, embeddings, first: span.first + from - start });
        }
        if vision.axes != Axes::Time && !sequence.spans().is_empty() {
            let all = coordinates(sequence.spans(), vision, positions.clone());
            all.zip(first_row..).for_each(|(coordinates, row)| batch.place(row, coordinates));
        }
    }

    /// Adds the rows of one job, whose `entries` have their hidden vectors from output row `first` on.
    fn add_logit_rows(
        &mut self,
        job: usize,
        output: &Output,
        entries: &[Entry],
        first: usize,
        cache: &Cache,
    ) {
        let rows = |entry: &Entry, first: usize, purpose| {
            let (slot, sequence) = (entry.slot, &cache[entry.slot]);
            let row = move |position, output| LogitRow { job, slot, position, output, purpose };
            let computed =
                entry.outputs().zip(first..).map(move |(at, index)| row(at, Some(index)));
            let is_kept = entry.rows.is_empty() && sequence.last_hidden().is_some();
            computed.chain(is_kept.then(|| row(sequence.confirmed_len() - 1, None)))
        };
        // A draft head has earlier rows among the outputs too.
        let last_rows = |entry, first, purpose| {
            rows(entry, first, purpose)
                .filter(|row| row.position + 1 >= cache[row.slot].confirmed_len())
        };
        let entry = &entries[0];
        match (output, entries.get(1)) {
            (Output::Pages | Output::Hidden, _) => {}
            (Output::Scores, _) => {
                let len = cache[entry.slot].tokens().len();
                let scored =
                    rows(entry, first, Purpose::Score).filter(|row| row.position + 1 < len);
                self.logit_rows.extend(scored);
            }
            (Output::AllLogits { .. }, _) => {
                let computed =
                    rows(entry, first, Purpose::Consume).filter(|row| row.output.is_some());
                self.logit_rows.extend(computed);
            }
            // Its negative prompt gives only hidden vectors.
            (Output::Replay(replay), _) if replay.guide_slot() == Some(entry.slot) => {}
            (Output::Replay(replay), _) => {
                for row in rows(entry, first, Purpose::Consume).filter(|row| row.output.is_some()) {
                    let guide = LogitRow { output: None, purpose: Purpose::Guide, ..row };
                    self.logit_rows
                        .extend(replay.guide_slot().map(|_| guide).into_iter().chain([row]));
                }
            }
            (Output::NextLogits(_) | Output::Tokens(_), None) => {
                self.logit_rows.extend(last_rows(entry, first, Purpose::Consume));
            }
            // A guided stream samples once both of its sequences have their last hidden vector.
            (_, Some(negative)) => {
                let guide = last_rows(negative, first + entry.outputs().len(), Purpose::Guide);
                let pair = guide.zip(last_rows(entry, first, Purpose::Consume));
                self.logit_rows.extend(pair.flat_map(<[LogitRow; 2]>::from));
            }
        }
    }
}

/// M-RoPE's time, row and column at each of these positions. A tile is one moment, and takes up only as many steps as its
/// longer side has tokens, so all that follows it lags behind its position.
fn coordinates(
    mut spans: &[Span],
    vision: &VisionConfig,
    positions: Range<usize>,
) -> impl Iterator<Item = [usize; 3]> {
    let (grid, mut lag) = (|span: &Span| vision.token_grid(span.tile.size), 0);
    positions.map(move |position| {
        while let [passed, rest @ ..] = spans
            && passed.positions.end <= position
        {
            lag += passed.positions.len() - grid(passed).width.max(grid(passed).height);
            spans = rest;
        }
        match spans.first().filter(|span| span.positions.contains(&position)) {
            Some(span) => {
                let (start, width) = (span.positions.start, grid(span).width);
                [0, (position - start) / width, (position - start) % width]
                    .map(|it| start - lag + it)
            }
            None => [position - lag; 3],
        }
    })
}

/// How many of an entry's last rows may be taken back, and so must leave a recurrent state as it is: its
/// drafts, or the one row of a pipelined step.
pub fn tentative_rows(entry: &Entry, sequence: &Sequence, is_pipelined: bool) -> usize {
    if is_pipelined { 1 } else { entry.rows.end.saturating_sub(sequence.confirmed_len()) }
}
