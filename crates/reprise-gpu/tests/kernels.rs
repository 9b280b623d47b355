//! These need a GPU, or Mesa's software driver (on Debian, mesa-vulkan-drivers).

use std::sync::Arc;

use reprise_backend::conformance::{self, Case};
use reprise_backend::random::Random;
use reprise_backend::{Backend, Capacity, Height, KvGroup, Linear, Plan, WeightStore};
use reprise_formats::DType;
use reprise_gpu::Gpu;

/// Tokens, depth, outputs, inputs, heads, KV heads, head size and window.
type Shape = (usize, usize, usize, usize, usize, usize, usize, Option<usize>);

fn conform(gpu: &Gpu, shapes: &[Shape]) {
    for (seed, &(tokens, depth, outputs, inputs, heads, kv_heads, head_dim, window)) in
        (0..).zip(shapes)
    {
        let attention = KvGroup { layers: 2, heads, kv_heads, head_dim, window };
        let case = Case { seed, tokens, depth, outputs, inputs, attention };
        conformance::run(&|| Ok(gpu.sibling()), case)
            .unwrap_or_else(|error| panic!("{error} in {case:?}"));
    }
}

#[test]
fn every_operation_conforms() {
    let shapes = [
        (1, 0, 1, 1, 1, 1, 2, None),
        (1, 1400, 50, 5, 9, 3, 64, None),
        (3, 126, 33, 1, 5, 1, 24, Some(5)),
        (10, 250, 20, 9, 4, 4, 64, Some(129)),
        (83, 200, 40, 1, 12, 6, 24, Some(33)),
    ];
    conform(&Gpu::open(0, 1).unwrap(), &shapes);
}

/// Matrices, experts and pages each take several buffers.
#[test]
fn so_it_does_without_subgroups_and_with_small_bindings() {
    conform(&Gpu::open_restricted(0, 12 << 10).unwrap(), &[(5, 40, 90, 1, 2, 1, 24, Some(20))]);
}

#[test]
fn a_products_shapes_give_the_same_bits() {
    const ROWS: usize = 60;
    for dtype in DType::ALL {
        let (mut gpu, mut random, width) = (Gpu::open(0, 1).unwrap(), Random(1), 9 * 256);
        let weight = gpu.load_matrix(&random.matrix(dtype, 20, width).unwrap());
        if !gpu.has_type(dtype) {
            let message = weight.unwrap_err().to_string();
            assert!(message.contains(dtype.name()) && message.contains("cpu"), "{message}");
            continue;
        }
        let weight = weight.unwrap();
        let linear = Linear { weight, bias: Some(gpu.load_vector(&random.values(20))) };
        let mut plan = Plan::default();
        let [x, out] = [width, 20].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = Arc::new(gpu).executor(&plan, Capacity { tokens: ROWS, pages: 0 }).unwrap();
        let inputs = random.values(ROWS * width);
        let mut in_steps_of = |rows: usize| {
            let mut all = Vec::new();
            for inputs in inputs.chunks(rows * width) {
                ops.write(x, inputs);
                ops.linear(x, &[(linear, out)]);
                ops.finish(&[out]).unwrap();
                all.extend((0..rows).flat_map(|row| ops.row(out, row).to_vec()));
            }
            all
        };
        let whole = in_steps_of(ROWS);
        assert!(whole == in_steps_of(1) && whole == in_steps_of(6), "{dtype}");
    }
}

/// A real head size, with more rows than one dispatch takes.
#[test]
fn the_delta_rule_conforms_over_a_long_chunk() {
    let attention = KvGroup { layers: 1, heads: 1, kv_heads: 1, head_dim: 2, window: None };
    for tokens in [256, 300] {
        let case = Case { seed: 1, tokens, depth: 0, outputs: 1, inputs: 1, attention };
        conformance::delta_rule(Gpu::open(0, 1).unwrap(), case, 128).unwrap();
    }
}

#[test]
fn a_missing_gpu_is_refused_with_those_at_hand() {
    let message = Gpu::open(99, 1).err().unwrap().to_string();
    assert!(message.contains("no gpu:99") && message.contains("gpu:0 is"), "{message}");
}
