//! Experts that stay in their files, and a cache of them in memory. One that is read is packed as a resident one is.
//!
//! The cache has equal slots, and evicts the expert that recent steps have used least often. By age alone it would
//! never hit, since each step goes through the layers in the same order.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use reprise_backend::{Error, ExpertCounts, Experts, Glu, Linear, Matrix};

use crate::Cpu;
use crate::memory::{Disjoint, Region};
use crate::packing::{Piece, pieces};
use crate::scales::PanelScales;
use crate::simd::LANES;
use crate::weights::{PackedWeights, Panels};

/// The system is asked for about this much at a time. It is enough to keep a disk busy, and its own cache has room for it.
const READ_AHEAD_BYTES: usize = 64 << 20;
/// Counts of uses are halved after so many steps.
const HALF_LIFE: usize = 64;

pub struct StreamedExperts {
    budget: usize,
    /// Each router and its experts, in the order of the layers.
    layers: Vec<(Linear, Experts)>,
    cache: Mutex<Cache>,
}

/// An expert is known here by the number of its last matrix.
#[derive(Default)]
struct Cache {
    memory: Option<Region<u8>>,
    slot_bytes: usize,
    /// The expert in each slot.
    holders: Vec<Option<usize>>,
    /// The scales of each slot's matrices.
    scales: Vec<[Option<PanelScales>; 3]>,
    /// By expert.
    records: Vec<Record>,
    /// Layers that have run.
    passes: usize,
    /// Missing experts that the next layer is guessed to need, and how many of such guesses have lately been right.
    guesses: Vec<usize>,
    precision: f32,
    counts: ExpertCounts,
}

#[derive(Clone, Copy, Default)]
struct Record {
    slot: Option<usize>,
    uses: f32,
}

fn matrices(&(Glu { gate, up, .. }, down): &(Glu, Linear)) -> impl Iterator<Item = Matrix> + use<> {
    gate.into_iter().chain([up, down]).map(|linear| linear.weight)
}

fn id(experts: &Experts, expert: usize) -> usize {
    experts.all[expert].1.weight.0
}

/// Where each of an expert's matrices lies in its slot.
fn places<'a>(
    weights: &'a PackedWeights,
    expert: &(Glu, Linear),
) -> impl Iterator<Item = (Matrix, Range<usize>)> + use<'a> {
    matrices(expert).scan(0, |end: &mut usize, matrix| {
        let (tensor, start) = (&weights.on_disk(matrix).tensor, end.next_multiple_of(64));
        *end = start + tensor.rows().next_multiple_of(LANES) * tensor.row_bytes();
        Some((matrix, start..*end))
    })
}

fn scales_of(
    weights: &PackedWeights,
    expert: &(Glu, Linear),
) -> Result<[Option<PanelScales>; 3], Error> {
    let mut all = [None, None, None];
    for (scales, matrix) in all.iter_mut().zip(matrices(expert)) {
        *scales = PanelScales::of(&weights.on_disk(matrix).tensor)?;
    }
    Ok(all)
}

impl StreamedExperts {
    pub fn new(budget: usize) -> Self {
        Self { budget, layers: Vec::new(), cache: Mutex::default() }
    }

    pub fn add_layer(&mut self, router: Linear, experts: &Experts) {
        self.layers.push((router, experts.clone()));
    }

    /// Reserves the cache, once all layers are known.
    pub fn complete(&mut self, weights: &PackedWeights) -> Result<(), Error> {
        let all = || self.layers.iter().flat_map(|(_, experts)| &experts.all);
        let ends = all().flat_map(|expert| places(weights, expert)).map(|(_, bytes)| bytes.end);
        let slot_bytes = ends.max().unwrap_or(1).next_multiple_of(64);
        let scale_bytes = |expert| {
            matrices(expert).map(|it| PanelScales::most_bytes(&weights.on_disk(it).tensor)).sum()
        };
        let slots = (self.budget / (slot_bytes + all().map(scale_bytes).max().unwrap_or(0)))
            .min(all().count())
            .max(1);
        self.cache = Mutex::new(Cache {
            memory: Some(Region::huge(slots * slot_bytes)?),
            slot_bytes,
            holders: vec![None; slots],
            scales: (0..slots).map(|_| Default::default()).collect(),
            records: vec![
                Record::default();
                all().map(|(_, down)| down.weight.0 + 1).max().unwrap_or(0)
            ],
            precision: 1.0,
            ..Cache::default()
        });
        Ok(())
    }

    pub fn counts(&self) -> ExpertCounts {
        let cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let unused = cache.holders.len().saturating_sub(cache.counts.misses as usize);
        ExpertCounts { unused_bytes: (unused * cache.slot_bytes) as u64, ..cache.counts }
    }

    /// Takes the cache for one layer's work. Other executors wait for it, as they would for the threads.
    pub fn layer<'a>(&'a self, weights: &'a PackedWeights, experts: &'a Experts) -> LayerCache<'a> {
        let cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let next = self.layers.partition_point(|(_, other)| id(other, 0) <= id(experts, 0));
        LayerCache {
            cache,
            weights,
            experts,
            next: self.layers.get(next),
            layers: self.layers.len(),
        }
    }
}

/// The cache as one layer sees it, which knows its experts by their own numbers.
pub struct LayerCache<'a> {
    cache: MutexGuard<'a, Cache>,
    weights: &'a PackedWeights,
    experts: &'a Experts,
    next: Option<&'a (Linear, Experts)>,
    layers: usize,
}

impl<'a> LayerCache<'a> {
    fn slot(&self, expert: usize) -> Option<usize> {
        self.cache.records[id(self.experts, expert)].slot
    }

    pub fn holds(&self, expert: usize) -> bool {
        self.slot(expert).is_some()
    }

    /// The most experts to [`read`](Self::read) at once.
    pub fn at_a_time(&self) -> usize {
        (READ_AHEAD_BYTES / self.cache.slot_bytes).clamp(1, self.cache.holders.len())
    }

    /// Notes that a step needs these experts.
    pub fn count(&mut self, needed: &[usize]) {
        let (cache, ids) =
            (&mut *self.cache, Vec::from_iter(needed.iter().map(|&it| id(self.experts, it))));
        for &id in &ids {
            cache.records[id].uses += 1.0;
            cache.counts.hits += u64::from(cache.records[id].slot.is_some());
        }
        for guess in cache.guesses.drain(..) {
            cache.precision += (f32::from(ids.contains(&guess)) - cache.precision) / 64.0;
        }
        cache.passes += 1;
        if cache.passes.is_multiple_of(HALF_LIFE * self.layers) {
            cache.records.iter_mut().for_each(|record| record.uses /= 2.0);
        }
    }

    pub fn prefetch(&self, experts: &[usize]) {
        experts.iter().for_each(|&expert| self.prefetch_expert(&self.experts.all[expert]));
    }

    fn prefetch_expert(&self, expert: &(Glu, Linear)) {
        matrices(expert).for_each(|matrix| self.weights.on_disk(matrix).tensor.prefetch());
    }

    /// The next layer's router and experts, if that router has so many inputs and outputs.
    pub fn next_layer(&self, inputs: usize, outputs: usize) -> Option<(Linear, &'a Experts)> {
        let (router, experts) = self.next?;
        let fits =
            self.weights.matrix(router.weight).cols() == inputs && experts.all.len() == outputs;
        fits.then_some((*router, experts))
    }

    /// Notes the experts that the next layer may need. They are read ahead while most such guesses prove right.
    pub fn expect_next(&mut self, experts: impl Iterator<Item = usize>) {
        let Some((_, next)) = self.next else { return };
        for expert in experts {
            let id = id(next, expert);
            if self.cache.records[id].slot.is_none() && !self.cache.guesses.contains(&id) {
                self.cache.guesses.push(id);
                if self.cache.precision >= 0.5 {
                    self.prefetch_expert(&next.all[expert]);
                }
            }
        }
    }

    /// Reads and packs these missing experts on all threads. Any others may be evicted for them.
    pub fn read(&mut self, cpu: &Cpu, experts: &[usize]) -> Result<(), Error> {
        let (slots, weights) = (self.cache.vacate(experts.len()), self.weights);
        let layer = self.experts;
        let mut work: Vec<(Piece<'_>, usize)> = Vec::new();
        for (&expert, slot) in experts.iter().zip(&slots) {
            for (matrix, bytes) in places(weights, &self.experts.all[expert]) {
                let start = slot * self.cache.slot_bytes + bytes.start;
                work.extend(pieces(&weights.on_disk(matrix).tensor).map(|piece| (piece, start)));
            }
        }
        let (memory, failure) = (
            Disjoint::new(self.cache.memory.as_mut().expect("loading is complete")),
            OnceLock::new(),
        );
        cpu.pool.run(work.len(), &|items, _| {
            let mut buffer = Vec::new();
            for (piece, start) in &work[items] {
                let bytes = piece.packed_bytes();
                // SAFETY: each piece has bytes of its own.
                let panels = unsafe { memory.slice(start + bytes.start, bytes.len()) }
                    .chunks_mut(piece.panel_bytes());
                if let Err(error) = piece.pack(cpu.isa, &mut buffer, panels) {
                    return drop(failure.set(error));
                }
            }
        });
        let scales: Vec<_> = experts.iter().map(|_| OnceLock::new()).collect();
        cpu.pool.run(experts.len(), &|items, _| {
            for item in items {
                scales[item].get_or_init(|| scales_of(weights, &layer.all[experts[item]]));
            }
        });
        // A change to the file is the likelier cause of any failure, and spoils what was read without one.
        let mut all = experts.iter().flat_map(|&expert| matrices(&self.experts.all[expert]));
        all.try_for_each(|matrix| weights.on_disk(matrix).origin.check())?;
        failure.into_inner().map_or(Ok(()), Err)?;
        for ((&expert, slot), scales) in experts.iter().zip(slots).zip(scales) {
            self.cache.scales[slot] = scales.into_inner().expect("every item has run")?;
            let id = id(self.experts, expert);
            (self.cache.holders[slot], self.cache.records[id].slot) = (Some(id), Some(slot));
            self.cache.counts.misses += 1;
        }
        Ok(())
    }

    /// A matrix of an expert that it holds.
    pub fn panels(&self, expert: usize, matrix: Matrix) -> Panels<'_> {
        let (slot, memory) =
            self.slot(expert).zip(self.cache.memory.as_ref()).expect("the expert has been read");
        let mut all = places(self.weights, &self.experts.all[expert]).zip(&self.cache.scales[slot]);
        let ((_, bytes), scales) =
            all.find(|((other, _), _)| *other == matrix).expect("it is the expert's");
        self.weights.matrix_in(
            matrix,
            &memory[slot * self.cache.slot_bytes..][bytes],
            scales.as_ref(),
        )
    }
}

impl Cache {
    /// Empties the `count` slots that are of least use, and gives them.
    fn vacate(&mut self, count: usize) -> Vec<usize> {
        let worth = |&slot: &usize| self.holders[slot].map_or(-1.0, |id| self.records[id].uses);
        let mut slots = Vec::from_iter(0..self.holders.len());
        slots
            .select_nth_unstable_by(count - 1, |a, b| worth(a).total_cmp(&worth(b)).then(a.cmp(b)));
        slots.truncate(count);
        for &slot in &slots {
            if let Some(id) = self.holders[slot].take() {
                self.records[id].slot = None;
            }
        }
        slots
    }
}
