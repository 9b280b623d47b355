//! Tests that reach the kernels. As unit tests, they would compile all of those a second time.

use std::sync::Arc;

use reprise_backend::conformance::{self, Case};
use reprise_backend::random::Random;
use reprise_backend::{
    Backend, Batch, Capacity, Chunk, Height, KvGroup, KvLayer, Linear, Norm, PAGE_TOKENS, Plan,
    Rows, WeightStore,
};
use reprise_cpu::{Cpu, Isa, Node, equals_scalar};
use reprise_formats::{DType, Tensor};

#[test]
fn every_set_conforms_and_equals_the_scalar_kernels() {
    // tokens, depth, outputs, inputs, heads, KV heads, head size
    let shapes = [
        (1, 0, 1, 1, 1, 1, 2),
        (1, 700, 50, 3, 9, 3, 64),
        (2, 127, 16, 2, 4, 4, 24),
        (3, 15, 33, 1, 5, 1, 32),
        (4, 254, 20, 1, 2, 1, 16),
        (5, 126, 17, 2, 50, 1, 8),
        (10, 120, 48, 1, 6, 2, 40),
        (41, 0, 33, 5, 1, 1, 8),
        (83, 200, 40, 1, 12, 6, 16),
        (146, 0, 18, 1, 3, 1, 128),
    ];
    let windows = [1, 300, 128, 5, 129, 20, 16, 9, 33, 7].map(Some);
    let cases =
        shapes.map(|shape| (shape, None)).into_iter().chain(shapes.into_iter().zip(windows));
    for (seed, (shape, window)) in (0..).zip(cases) {
        let (tokens, depth, outputs, inputs, heads, kv_heads, head_dim) = shape;
        let attention = KvGroup { layers: 2, heads, kv_heads, head_dim, window };
        let case = Case { seed, tokens, depth, outputs, inputs, attention };
        let run = |isa, threads| conformance::run(&Cpu::new(isa, threads).unwrap(), case).unwrap();
        let expected = run(Isa::SCALAR, 1);
        for isa in Isa::available() {
            assert!(run(isa, 3) == expected, "{} differs on {case:?}", isa.name());
        }
    }
}

#[test]
fn weights_on_several_nodes_give_the_same_numbers_and_fingerprint() {
    let nodes = [0..1, 1..4, 4..6].map(|threads| Node { id: None, cpus: Vec::new(), threads });
    let attention = KvGroup { layers: 1, heads: 2, kv_heads: 1, head_dim: 16, window: None };
    for isa in Isa::available().into_iter().take(2) {
        let (whole, split) =
            (Cpu::new(isa, 1).unwrap(), Cpu::on_nodes(isa, nodes.to_vec()).unwrap());
        for (tokens, outputs) in [(1, 210), (5, 40)] {
            let case = Case { seed: 1, tokens, depth: 0, outputs, inputs: 1, attention };
            assert!(
                conformance::run(&split, case).unwrap() == conformance::run(&whole, case).unwrap()
            );
        }
        let fingerprints = [whole, split].map(|mut cpu| {
            cpu.load_matrix(&Random(1).matrix(DType::Q8_0, 500, 1024).unwrap()).unwrap();
            cpu.fingerprint()
        });
        assert_eq!(fingerprints[0], fingerprints[1]);
    }
}

#[test]
fn a_single_tokens_norm_is_the_same_in_pieces() {
    let normed = |threads| {
        let (mut cpu, mut random, mut plan) =
            (Cpu::new(Isa::available()[0], threads).unwrap(), Random(1), Plan::default());
        let norm = Norm { weight: cpu.load_vector(&random.values(2100)), eps: 0.25 };
        let [x, out] = [2100; 2].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = Arc::new(cpu).executor(&plan, Capacity { tokens: 1, pages: 0 }).unwrap();
        ops.write(x, &random.values(2100));
        ops.rms_norm(x, norm, out);
        ops.row(out, 0).to_vec()
    };
    assert!(normed(5) == normed(1));
}

/// Attends with each of `sequences` alone and with all together. Each is its shared pages, length and new tokens.
fn assert_alone_as_together(heads: usize, head_dim: usize, sequences: &[(usize, usize, usize)]) {
    let (mut random, mut plan) = (Random(1), Plan::default());
    let group = plan.group(KvGroup { layers: 1, heads, kv_heads: 2, head_dim, window: None });
    let layer = KvLayer { group, index: 0, scale: 0.3, cap: None, sinks: None };
    let [q, out, kv] = [heads, heads, 2].map(|n| plan.buffer(Height::Tokens, n * head_dim));
    let longest = sequences.iter().map(|sequence| sequence.1).max().unwrap();
    let (each, tokens) = (longest.div_ceil(PAGE_TOKENS), vec![0; longest]);
    let capacity = Capacity { tokens: longest, pages: each * (sequences.len() + 1) };
    let cpu = Cpu::new(Isa::available()[0], 3).unwrap();
    let mut ops = Arc::new(cpu).executor(&plan, capacity).unwrap();
    let lists = Vec::from_iter(sequences.iter().zip(1..).map(|(&(shared, ..), own)| {
        [Vec::from_iter((0..each).map(|i| (i + if i < shared { 0 } else { own * each }) as u32))]
    }));
    let values = random.values((longest + sequences.len()) * 2 * head_dim);
    for (index, (pages, &(_, len, _))) in lists.iter().zip(sequences).enumerate() {
        ops.write(kv, &values[index * 2 * head_dim..][..len * 2 * head_dim]);
        ops.store_kv(
            &Batch::of(Chunk { tokens: &tokens[..len], pages, ..Chunk::default() }),
            layer,
            kv,
            kv,
        );
    }
    let mut attend = |batch: &Batch, queries: &[f32]| {
        ops.write(q, queries);
        ops.attend(batch, Rows::All, layer, q, out);
        Vec::from_iter((0..batch.count(Rows::All)).flat_map(|row| ops.row(out, row).to_vec()))
    };
    let (mut together, mut all_queries, mut alone) =
        (Batch::with_capacity(0, 0, 0), Vec::new(), Vec::new());
    for (pages, &(_, len, new)) in lists.iter().zip(sequences) {
        let chunk = Chunk { tokens: &tokens[..new], start: len - new, pages, ..Chunk::default() };
        let queries = random.values(new * heads * head_dim);
        alone.extend(attend(&Batch::of(chunk), &queries));
        together.push(chunk);
        all_queries.extend(queries);
    }
    assert!(attend(&together, &all_queries) == alone);
}

#[test]
fn sequences_that_share_pages_attend_as_they_do_alone() {
    let mixed = [
        (24, 500, 1),
        (0, 300, 1),
        (16, 258, 5),
        (24, 385, 1),
        (8, 128, 1),
        (7, 130, 2),
        (24, 700, 30),
        (8, 129, 3),
    ];
    assert_alone_as_together(6, 16, &mixed);
    assert_alone_as_together(50, 8, &mixed);
    // Their partials take more than one round.
    assert_alone_as_together(96, 128, &[(300, 5000, 4), (300, 4900, 4), (0, 200, 3)]);
}

#[test]
fn every_set_passes_the_self_check() {
    assert!(Isa::available().into_iter().all(equals_scalar));
}

#[test]
fn damaged_weights_are_refused() {
    let cases =
        [(DType::FP8, 3, vec![0x7e, 0xff, 0], "NaN"), (DType::MXFP4, 32, vec![233; 17], "scale")];
    for (dtype, len, bytes, flaw) in cases {
        let tensor = Tensor::from_bytes("up", dtype, &[1, len], bytes).unwrap();
        let error = Cpu::new(Isa::SCALAR, 1).unwrap().load_matrix(&tensor).unwrap_err().to_string();
        assert!(error.contains("up") && error.contains(flaw), "{error}");
    }
}

#[test]
fn a_large_matrix_gives_several_slabs_of_tokens_what_it_gives_each_alone() {
    let (tokens, inputs, outputs) = (113, 2080, 2000);
    let (mut random, mut plan) = (Random(1), Plan::default());
    let mut cpu = Cpu::new(Isa::available()[0], 3).unwrap();
    let weight = cpu.load_matrix(&random.matrix(DType::Q8_0, outputs, inputs).unwrap()).unwrap();
    let [x, out] = [inputs, outputs].map(|width| plan.buffer(Height::Tokens, width));
    let mut ops = Arc::new(cpu).executor(&plan, Capacity { tokens, pages: 0 }).unwrap();
    let mut product = |rows: &[f32]| {
        ops.write(x, rows);
        ops.linear(x, &[(Linear { weight, bias: None }, out)]);
        Vec::from_iter((0..rows.len() / inputs).flat_map(|row| ops.row(out, row).to_vec()))
    };
    let rows = random.values(tokens * inputs);
    assert!(product(&rows) == Vec::from_iter(rows.chunks(inputs).flat_map(product)));
}

#[test]
fn an_unknown_set_is_refused_with_the_choices() {
    let message = Cpu::checked(Some("sse9"), 1).err().unwrap().to_string();
    assert!(message.contains("\"sse9\" is unknown") && message.contains("scalar"), "{message}");
}
