//! These need a GPU, or Mesa's software driver (on Debian, mesa-vulkan-drivers).

use reprise_backend::conformance::{Case, Part};
use reprise_backend::{Backend, KvGroup, KvType};
use reprise_formats::{BothWays, DType};
use reprise_gpu::{Gpu, Traits};

/// Tokens, depth, outputs, inputs, heads, KV heads, head size and window.
type Shape = (usize, usize, usize, usize, usize, usize, usize, Option<usize>);

fn conform<I: Iterator<Item = Part>>(gpu: &Gpu, parts: impl Fn(Case) -> I, shapes: &[Shape]) {
    let mut failures = Vec::new();
    for (seed, &(tokens, depth, outputs, inputs, heads, kv_heads, head_dim, window)) in
        (0..).zip(shapes)
    {
        let attention = KvGroup { layers: 2, heads, kv_heads, head_dim, window };
        let case = Case { seed, tokens, depth, outputs, inputs, attention };
        for part in parts(case) {
            let failure = part.run(gpu.sibling(), case).err();
            failures.extend(failure.map(|error| format!("{part:?}: {error} in {case:?}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_operation_conforms() {
    let shapes = [
        (1, 0, 1, 1, 1, 1, 2, None),
        (1, 1100, 50, 5, 3, 1, 24, None),
        (3, 126, 33, 1, 5, 1, 24, Some(5)),
        (10, 250, 20, 9, 4, 4, 64, Some(129)),
        (83, 200, 140, 1, 12, 6, 24, Some(33)),
    ];
    conform(&Gpu::open(0, 1).unwrap(), Part::all, &shapes);
}

/// Matrices, experts and pages each take several buffers, and dispatches are cut between many submissions.
#[test]
fn so_it_does_without_subgroups_and_with_small_bindings_and_submissions() {
    let small = |traits| Traits {
        binding_bytes: 12 << 10,
        subgroup_lanes: None,
        submission_work: 100_000,
        ..traits
    };
    let some = |case| {
        Part::all(case).filter(|it| !matches!(it, Part::Products(dtype) if *dtype != DType::Q4K))
    };
    conform(
        &Gpu::open_adjusted(0, small).unwrap(),
        some,
        &[(5, 40, 90, 1, 2, 1, 24, Some(20)), (70, 100, 90, 1, 2, 1, 24, None)],
    );
}

#[test]
fn attention_conforms_at_real_head_sizes() {
    let parts = |_| {
        let stored = [KvType::F16, KvType::Q8_0].map(|kv| Part::Attention(kv, BothWays::Never));
        stored.into_iter().chain([Part::PreparedAttention])
    };
    let shapes = [
        (2, 2200, 1, 1, 8, 2, 128, None),
        (12, 140, 1, 1, 7, 1, 128, None),
        (9, 130, 1, 1, 2, 2, 72, None),
        (9, 300, 1, 1, 4, 2, 256, Some(200)),
        (2, 260, 1, 1, 8, 1, 512, None),
        (9, 130, 1, 1, 20, 1, 576, None),
    ];
    conform(&Gpu::open(0, 1).unwrap(), parts, &shapes);
}

/// 300 tokens are more than one dispatch takes into a state.
#[test]
fn real_numbers_of_experts_and_real_states_conform() {
    let shapes = [1, 300, 256].map(|tokens| (tokens, 0, 1, 1, 1, 1, 2, None));
    conform(&Gpu::open(0, 1).unwrap(), |_| Part::LARGE.into_iter(), &shapes);
}

/// The narrow shapes take these in several stages.
#[test]
fn products_conform_with_long_rows() {
    let shapes = [1, 3, 30].map(|tokens| (tokens, 0, 9, 56, 1, 1, 2, None));
    conform(
        &Gpu::open(0, 1).unwrap(),
        |_| [DType::Q4K, DType::F16].map(Part::Products).into_iter(),
        &shapes,
    );
}

#[test]
fn a_missing_gpu_is_refused_with_those_at_hand() {
    let message = Gpu::open(99, 1).err().unwrap().to_string();
    assert!(message.contains("no gpu:99") && message.contains("gpu:0 is"), "{message}");
}
