//! Kernel micro-benchmarks on one thread, with the weights in the CPU's caches. An item is a multiply-add.

use std::sync::Arc;

use divan::Bencher;
use reprise_backend::random::Random;
use reprise_backend::{
    Backend, Batch, Capacity, Chunk, Height, KvGroup, KvLayer, Linear, PAGE_TOKENS, Plan, Rows,
    WeightStore,
};
use reprise_cpu::Cpu;
use reprise_formats::DType;

fn main() {
    divan::main();
}

fn cpu() -> Cpu {
    Cpu::checked(std::env::var("REPRISE_ISA").ok().as_deref(), 1).unwrap()
}

#[divan::bench(args = DType::ALL, consts = [1, 2, 4, 8, 288], max_time = 0.3, sample_count = 2000)]
fn product<const TOKENS: usize>(bencher: Bencher, dtype: DType) {
    let (outputs, inputs) = (1024, 2048);
    let (mut cpu, mut random, mut plan) = (cpu(), Random(1), Plan::default());
    let weight = cpu.load_matrix(&random.matrix(dtype, outputs, inputs).unwrap()).unwrap();
    let [x, out] = [inputs, outputs].map(|width| plan.buffer(Height::Tokens, width));
    let mut ops = Arc::new(cpu).executor(&plan, Capacity { tokens: TOKENS, pages: 0 }).unwrap();
    ops.write(x, &random.values(TOKENS * inputs));
    let projection = [(Linear { weight, bias: None }, out)];
    bencher.counter(TOKENS * outputs * inputs).bench_local(|| ops.linear(x, &projection));
}

/// Over 4,096 positions, with so many query heads for each KV head.
#[divan::bench(args = [1, 3, 4, 8], consts = [1, 48], max_time = 0.3, sample_count = 2000)]
fn attention<const TOKENS: usize>(bencher: Bencher, sharers: usize) {
    let (depth, kv_heads, head_dim) = (4096, 2, 64);
    let (heads, pages) =
        (sharers * kv_heads, [(0..(depth / PAGE_TOKENS) as u32).collect::<Vec<_>>()]);
    let (mut random, mut plan) = (Random(1), Plan::default());
    let group = plan.group(KvGroup { layers: 1, heads, kv_heads, head_dim, window: None });
    let layer = KvLayer { group, index: 0, scale: 0.125, cap: None, sinks: None };
    let [q, out, kv] = [heads, heads, kv_heads].map(|n| plan.buffer(Height::Tokens, n * head_dim));
    let capacity = Capacity { tokens: depth, pages: pages[0].len() };
    let mut ops = Arc::new(cpu()).executor(&plan, capacity).unwrap();
    let tokens = vec![0; depth];
    let batch =
        Batch::of(Chunk { tokens: &tokens, outputs: TOKENS, pages: &pages, ..Chunk::default() });
    ops.write(kv, &random.values(depth * kv_heads * head_dim));
    ops.store_kv(&batch, layer, kv, kv);
    ops.write(q, &random.values(TOKENS * heads * head_dim));
    let work = 2 * TOKENS * heads * head_dim * depth;
    bencher.counter(work).bench_local(|| ops.attend(&batch, Rows::Outputs, layer, q, out));
}
