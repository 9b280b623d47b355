//! Internal to reprise: the CPU back end.
//!
//! A token's results depend on the weights and the tokens before it alone: not on the batch, the threads
//! or the instruction set. `simd` gives the same 16 lanes everywhere, `kernels` are written once on top of
//! it, and `ops` shares them out among the threads of `pool`.

#![allow(unsafe_code)]

mod kernels;
mod memory;
mod ops;
mod packing;
mod pool;
mod scales;
mod simd;
mod streaming;
mod topology;
mod weights;

use std::sync::Arc;
use std::time::Instant;

use reprise_backend::conformance::{self, Case};
use reprise_backend::{
    Adapter, Backend, Capacity, Error, Executor, ExpertCounts, Experts, KvGroup, Linear, Matrix,
    Plan, Vector, WeightStore,
};
use reprise_formats::{LowRank, Tensor};

use crate::kernels::rows::Stream;
use crate::memory::Region;
use crate::pool::Pool;
pub use crate::pool::Trace;
use crate::simd::Floats;
pub use crate::simd::Isa;
use crate::streaming::StreamedExperts;
pub use crate::topology::{Node, default_threads};
use crate::weights::PackedWeights;

const _: () = assert!(cfg!(target_endian = "little"), "the kernels need a little-endian CPU");

/// Raised whenever a change to the kernels changes any number or the layout of a page.
const NUMERICS_VERSION: u128 = 1;

/// The CPU, with a pool of threads and the weights loaded so far.
pub struct Cpu {
    isa: Isa,
    pool: Arc<Pool>,
    weights: PackedWeights,
    streamed: Option<StreamedExperts>,
}

impl Cpu {
    fn on(isa: Isa, pool: Arc<Pool>) -> Self {
        Self { isa, weights: PackedWeights::new(&pool), pool, streamed: None }
    }

    /// Runs exactly this instruction set.
    pub fn new(isa: Isa, threads: usize) -> Result<Self, Error> {
        let pool =
            Pool::shared(threads).map_err(|cause| Error::Threads { count: threads, cause })?;
        Ok(Self::on(isa, pool))
    }

    /// The same with a pool of its own on these nodes, whatever the machine has.
    pub fn on_nodes(isa: Isa, nodes: Vec<Node>) -> std::io::Result<Self> {
        Ok(Self::on(isa, Arc::new(Pool::new(nodes)?)))
    }

    /// Runs the named instruction set, or the fastest. One that is not proven must first equal the scalar
    /// kernels here and now, or the next takes its place.
    pub fn checked(name: Option<&str>, threads: usize) -> Result<Self, Error> {
        let wanted = name.map(Isa::named).transpose()?;
        let candidates = wanted.into_iter().chain(std::iter::once_with(Isa::available).flatten());
        Self::new(first_sound(candidates, |isa| isa.is_proven() || equals_scalar(isa)), threads)
    }
}

fn first_sound(mut candidates: impl Iterator<Item = Isa>, is_sound: impl Fn(Isa) -> bool) -> Isa {
    let found = candidates.find(|&isa| {
        let is_sound = is_sound(isa);
        if !is_sound {
            tracing::warn!(
                "the {} kernels failed their self-check, so slower ones run; please report this with your CPU's name",
                isa.name()
            );
        }
        is_sound
    });
    found.unwrap_or(Isa::SCALAR)
}

/// A short run of the conformance suite: every type's products of one token and of several tiles, and attention over two segments.
pub fn equals_scalar(isa: Isa) -> bool {
    let attention = KvGroup { layers: 1, heads: 2, kv_heads: 1, head_dim: 16, window: Some(120) };
    [1, 11].into_iter().all(|tokens| {
        let case = Case { seed: 1, tokens, depth: 130, outputs: 16, inputs: 1, attention };
        let results = |isa| Cpu::new(isa, 1).and_then(|cpu| conformance::run(&cpu, case)).ok();
        results(isa).is_some_and(|found| Some(found) == results(Isa::SCALAR))
    })
}

impl WeightStore for Cpu {
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        self.weights.add_matrix(tensor, self.isa, &self.pool)
    }

    fn load_expert(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        match self.streamed {
            Some(_) => Ok(self.weights.add_on_disk(tensor)),
            None => self.load_matrix(tensor),
        }
    }

    fn add_routed_layer(&mut self, router: Linear, experts: &Experts) {
        self.streamed.iter_mut().for_each(|streamed| streamed.add_layer(router, experts));
    }

    fn load_table(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        Ok(self.weights.add_on_disk(tensor))
    }

    fn complete(&mut self) -> Result<(), Error> {
        self.streamed.as_mut().map_or(Ok(()), |streamed| streamed.complete(&self.weights))
    }

    fn load_vector(&mut self, values: &[f32]) -> Vector {
        self.weights.add_vector(values)
    }

    fn load_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        update: &LowRank,
    ) -> Result<(), Error> {
        self.weights.add_update(target, adapter, update, self.isa, &self.pool)
    }
}

impl Backend for Cpu {
    fn describe(&self) -> String {
        let threads = self.pool.threads();
        format!("CPU, {}, {threads} thread{}", self.isa.name(), if threads == 1 { "" } else { "s" })
    }

    fn arithmetic(&self) -> String {
        format!("cpu {NUMERICS_VERSION}")
    }

    fn fingerprint(&self) -> u128 {
        self.weights.digest() ^ NUMERICS_VERSION
    }

    fn streams_experts(&self) -> bool {
        true
    }

    fn stream_experts(&mut self, bytes: usize) {
        self.streamed = Some(StreamedExperts::new(bytes));
    }

    fn expert_counts(&self) -> Option<ExpertCounts> {
        self.streamed.as_ref().map(StreamedExperts::counts)
    }

    /// The best of several passes of all threads over 1 GiB.
    fn measure_bandwidth(&self) -> Result<f64, Error> {
        const BYTES: usize = 1 << 30;
        const ITEM: usize = 4096;
        let mut memory = Region::<Floats>::huge(BYTES / size_of::<Floats>())?;
        memory.fill([1.0; 16]);
        let pass = |_| {
            let start = Instant::now();
            self.pool.run(memory.len() / ITEM, &|items, _| {
                self.isa.run(Stream(&memory[items.start * ITEM..items.end * ITEM]));
            });
            BYTES as f64 / start.elapsed().as_secs_f64()
        };
        Ok((0..8).map(pass).fold(0.0, f64::max))
    }

    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn share_out(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        self.pool.run(count, &|items, thread| items.for_each(|_| work(thread)));
    }

    fn sibling(&self) -> Box<dyn Backend> {
        Box::new(Self::on(self.isa, Arc::clone(&self.pool)))
    }

    fn executor(
        self: Arc<Self>,
        plan: &Plan,
        capacity: Capacity,
    ) -> Result<Box<dyn Executor>, Error> {
        Ok(Box::new(ops::CpuExecutor::new(self, plan, capacity)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_that_fails_its_check_gives_way_to_the_next() {
        let sets = Isa::available();
        let chosen = first_sound(sets.iter().copied(), |isa| isa.name() != sets[0].name());
        assert_eq!(chosen.name(), sets.get(1).unwrap_or(&Isa::SCALAR).name());
    }
}
