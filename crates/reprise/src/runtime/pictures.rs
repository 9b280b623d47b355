//! Encodes the tiles that prompts are waiting for, a few pieces in each step, and keeps their embeddings.

use lru::LruCache;
use reprise_backend::Embeddings;
use reprise_models::Encoding;

use super::Job;
use crate::cache::{Cache, Sequence, Slot, Span};
use crate::scheduler::Entry;
use crate::{Model, Result};

/// They take about as long as the prompt tokens that a step has beside a stream. The simulation's tiles have few.
const PIECES_PER_STEP: usize = if cfg!(test) { 1 } else { 4 };

/// Like cached tokens, embeddings are found only within their scope. No adapter changes them.
type Key = (u64, [u8; 32]);

pub struct Pictures {
    encoded: LruCache<Key, Embeddings>,
    bytes: u64,
    budget: u64,
    /// At most one for an engine. Contexts that share a cache step apart, so each may have its own.
    under_way: Vec<UnderWay>,
    /// The last that was finished, whose memory serves the next tile. It is kept only while prompts have tiles to come.
    spare: Option<Encoding>,
    /// The tokens of all the tiles that have been encoded.
    pub encoded_tokens: u64,
}

struct UnderWay {
    key: Key,
    /// The sequence that it last went on for.
    slot: Slot,
    encoding: Encoding,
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

impl Pictures {
    pub fn new(budget: u64) -> Self {
        Self {
            encoded: LruCache::unbounded(),
            bytes: 0,
            budget,
            under_way: Vec::new(),
            spare: None,
            encoded_tokens: 0,
        }
    }

    /// Those of a span within an entry's [`encoded_len`](Entry::encoded_len).
    pub fn embeddings(&self, sequence: &Sequence, span: &Span) -> Embeddings {
        self.encoded.peek(&key(sequence, span)).expect("the schedule found them").clone()
    }

    /// Goes on with one tile, and tells each entry how far it can run. A failure ends only the job that was waiting.
    pub fn encode(
        &mut self,
        model: &Model,
        entries: &mut [Entry],
        cache: &Cache,
        jobs: &mut [Job],
    ) {
        let is_pending = |entry: &&Entry| entry.need.pending(&cache[entry.slot]) > 0;
        let (mut ready, mut chosen) = (0, None);
        for entry in entries.iter().filter(is_pending) {
            let Some(span) = unprocessed(&cache[entry.slot]).first() else { continue };
            let key = key(&cache[entry.slot], span);
            // This also marks it as used, so the tiles that are next to run are evicted last.
            if self.encoded.get(&key).is_some() {
                ready += 1;
            } else if self.under_way.iter().any(|it| it.key == key) {
                chosen = chosen.filter(|&(_, _, is_begun)| is_begun).or(Some((entry, span, true)));
            } else if ready == 0 || self.bytes <= self.budget {
                chosen = chosen.or(Some((entry, span, false)));
            }
        }
        if let Some((entry, span, _)) = chosen
            && let Err(error) = self.advance(model, entry.slot, &cache[entry.slot], span, ready)
        {
            jobs[entry.job.expect("a step is scheduled with its jobs")].fail(error);
        }
        for entry in &mut *entries {
            let sequence = &cache[entry.slot];
            let is_missing = |span: &&Span| !self.encoded.contains(&key(sequence, span));
            let missing = unprocessed(sequence).iter().find(is_missing);
            entry.encoded_len =
                missing.map_or(usize::MAX, |it| it.positions.start.max(sequence.processed()));
        }
        if entries.iter().all(|entry| entry.encoded_len == usize::MAX) {
            self.spare = None;
        }
    }

    /// Drops what is under way for a sequence whose job has ended.
    pub fn release(&mut self, slot: Slot) {
        self.under_way.retain(|it| it.slot != slot);
        self.spare = None;
    }

    /// If the tile gets finished, older ones are evicted, apart from the `ready` ones that were just used.
    fn advance(
        &mut self,
        model: &Model,
        slot: Slot,
        sequence: &Sequence,
        span: &Span,
        ready: usize,
    ) -> Result<()> {
        let (encoder, key) = (model.vision_encoder()?, key(sequence, span));
        let begun = self.under_way.iter().position(|it| it.key == key);
        let begun = begun.map(|index| self.under_way.swap_remove(index).encoding);
        self.under_way.retain(|it| it.slot != slot);
        let mut encoding =
            begun.map_or_else(|| encoder.begin(&span.tile, self.spare.take()), Ok)?;
        for _ in 0..PIECES_PER_STEP {
            let Some(embeddings) = encoder.advance(&mut encoding, &span.tile)? else { continue };
            self.encoded_tokens += (embeddings[0].len() / model.info().hidden_size) as u64;
            self.bytes += bytes(&embeddings);
            self.encoded.put(key, embeddings);
            self.spare = Some(encoding);
            while self.bytes > self.budget && self.encoded.len() > ready + 1 {
                self.bytes -= self.encoded.pop_lru().map_or(0, |(_, evicted)| bytes(&evicted));
            }
            return Ok(());
        }
        self.under_way.push(UnderWay { key, slot, encoding });
        Ok(())
    }
}
