//! Encodes the tiles that prompts are waiting for, a few pieces in each step, and keeps their embeddings.

use std::sync::Arc;

use lru::LruCache;
use reprise_backend::Embeddings;
use reprise_models::Encoding;

use super::Job;
use crate::cache::{Cache, Sequence, Slot, Span};
use crate::scheduler::Entry;
use crate::vision::Tile;
use crate::{Model, Result};

/// They take about as long as the prompt tokens that a step has beside a stream. The simulation's tiles have few.
const PIECES_PER_STEP: usize = if cfg!(test) { 1 } else { 4 };
/// A tile that is so many times smaller than the one under way is encoded beside it, so a large picture blocks nobody.
const PASSING_RATIO: usize = 4;

/// Like cached tokens, embeddings are found only within their scope. No adapter changes them.
type Key = (u64, [u8; 32]);

pub struct TileEncoder {
    encoded: LruCache<Key, Embeddings>,
    bytes: u64,
    budget: u64,
    /// Contexts that share a cache step apart, so each may have its own.
    under_way: Vec<UnderWay>,
    /// The last that was finished, whose memory serves the next tile. It is kept only while prompts have tiles to come.
    spare: Option<Encoding>,
    /// The tokens of all the tiles that have been encoded.
    pub encoded_tokens: u64,
}

struct UnderWay {
    key: Key,
    /// It is dropped when the last of them has gone.
    waiting: Vec<Slot>,
    encoding: Encoding,
}

/// A sequence whose next tile has no embeddings.
struct Waiting {
    slot: Slot,
    job: usize,
    key: Key,
    tile: Arc<Tile>,
    is_begun: bool,
}

fn key(sequence: &Sequence, span: &Span) -> Key {
    (sequence.partition().scope, span.tile.digest)
}

fn unprocessed(sequence: &Sequence) -> &[Span] {
    sequence.spans_in(sequence.processed()..usize::MAX)
}

fn bytes(embeddings: &Embeddings) -> u64 {
    embeddings.iter().map(|level| size_of_val(&level[..]) as u64).sum()
}

/// The oldest that has been begun, or else the oldest, among those of at most so many pixels.
fn choose(waiting: &[Waiting], most_pixels: usize) -> Option<&Waiting> {
    let mut fitting = waiting.iter().filter(|it| it.pixels() <= most_pixels);
    fitting.clone().find(|it| it.is_begun).or(fitting.next())
}

impl Waiting {
    fn pixels(&self) -> usize {
        self.tile.size.width * self.tile.size.height
    }
}

impl TileEncoder {
    pub fn new(budget: u64) -> Self {
        let (encoded, under_way) = (LruCache::unbounded(), Vec::new());
        Self { encoded, bytes: 0, budget, under_way, spare: None, encoded_tokens: 0 }
    }

    /// Those of a span within an entry's [`encoded_len`](Entry::encoded_len).
    pub fn embeddings(&self, sequence: &Sequence, span: &Span) -> Embeddings {
        self.encoded.peek(&key(sequence, span)).expect("the schedule found them").clone()
    }

    /// Goes on with a tile or two, and tells each entry how far it can run. A failure ends only the job that was waiting.
    pub fn encode(
        &mut self,
        model: &Model,
        entries: &mut [Entry],
        cache: &Cache,
        jobs: &mut [Job],
    ) {
        let (waiting, mut in_use) = self.survey(entries, cache);
        let first = choose(&waiting, usize::MAX);
        let passing = first.and_then(|first| choose(&waiting, first.pixels() / PASSING_RATIO));
        for chosen in first.into_iter().chain(passing) {
            match self.advance(model, chosen, &waiting) {
                Ok(is_finished) => in_use += usize::from(is_finished),
                Err(error) => jobs[chosen.job].fail(error),
            }
        }
        while self.bytes > self.budget && self.encoded.len() > in_use && !waiting.is_empty() {
            self.bytes -= self.encoded.pop_lru().map_or(0, |(_, evicted)| bytes(&evicted));
        }

        for entry in &mut *entries {
            let sequence = &cache[entry.slot];
            let is_missing = |span: &&Span| !self.encoded.contains(&key(sequence, span));
            let missing = unprocessed(sequence).iter().find(is_missing);
            entry.encoded_len =
                missing.map_or(usize::MAX, |it| it.positions.start.max(sequence.processed()));
            entry.awaits_encoder = waiting.iter().any(|it| it.slot == entry.slot);
        }
        if entries.iter().all(|entry| entry.encoded_len == usize::MAX) {
            self.spare = None;
        }
    }

    /// Says that a sequence's job has ended.
    pub fn release(&mut self, slot: Slot) {
        self.wait_for(slot, None);
        self.spare = None;
    }

    /// Lists the sequences whose next tile may be worked on, oldest first. It also counts the next tiles that are ready, and
    /// marks them as just used, so that they are not evicted before they have run.
    fn survey(&mut self, entries: &[Entry], cache: &Cache) -> (Vec<Waiting>, usize) {
        let (mut waiting, mut ready) = (Vec::new(), 0);
        for &Entry { slot, job, need, .. } in entries {
            let sequence = &cache[slot];
            let next = unprocessed(sequence).first().filter(|_| need.pending(sequence) > 0);
            let is_begun = self.wait_for(slot, next.map(|span| key(sequence, span)));
            let (Some(span), Some(job)) = (next, job) else { continue };
            let key = key(sequence, span);
            // Beyond the budget, a new tile would only pile up behind those that are ready.
            let has_room = ready == 0 || self.bytes <= self.budget;
            if self.encoded.get(&key).is_some() {
                ready += 1;
            } else if is_begun || has_room {
                waiting.push(Waiting { slot, job, key, tile: Arc::clone(&span.tile), is_begun });
            }
        }
        (waiting, ready)
    }

    /// Notes the one tile that a sequence waits for, if any, and says whether that is under way.
    fn wait_for(&mut self, slot: Slot, key: Option<Key>) -> bool {
        self.under_way.retain_mut(|it| {
            it.waiting.retain(|&other| other != slot);
            it.waiting.extend(Some(slot).filter(|_| key == Some(it.key)));
            !it.waiting.is_empty()
        });
        self.under_way.iter().any(|it| key == Some(it.key))
    }

    /// Says whether that has finished the tile.
    fn advance(&mut self, model: &Model, chosen: &Waiting, all: &[Waiting]) -> Result<bool> {
        let (encoder, key, tile) = (model.vision_encoder()?, chosen.key, &chosen.tile);
        let mut own = match self.under_way.iter().position(|it| it.key == key) {
            Some(index) => self.under_way.swap_remove(index),
            None => UnderWay {
                key,
                waiting: all.iter().filter(|it| it.key == key).map(|it| it.slot).collect(),
                encoding: encoder.begin(tile, self.spare.take())?,
            },
        };
        for _ in 0..PIECES_PER_STEP {
            let Some(embeddings) = encoder.advance(&mut own.encoding, tile)? else { continue };
            self.encoded_tokens += (embeddings[0].len() / model.info().hidden_size) as u64;
            self.bytes += bytes(&embeddings);
            self.encoded.put(key, embeddings);
            self.spare = Some(own.encoding);
            return Ok(true);
        }
        self.under_way.push(own);
        Ok(false)
    }
}
