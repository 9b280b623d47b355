//! Tests that reach the kernels. As unit tests, they would compile all of those a second time.

use reprise_backend::KvGroup;
use reprise_backend::conformance::{self, Case};
use reprise_cpu::{Cpu, Isa, equals_scalar};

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
        (83, 200, 40, 1, 12, 6, 16),
        (146, 0, 18, 1, 3, 1, 128),
    ];
    let windows = [1, 300, 128, 5, 129, 20, 16, 33, 7].map(Some);
    let cases =
        shapes.map(|shape| (shape, None)).into_iter().chain(shapes.into_iter().zip(windows));
    for (seed, (shape, window)) in (0..).zip(cases) {
        let (tokens, depth, outputs, inputs, heads, kv_heads, head_dim) = shape;
        let attention = KvGroup { layers: 2, heads, kv_heads, head_dim, window };
        let case = Case { seed, tokens, depth, outputs, inputs, attention };
        let run = |isa, threads| conformance::run(&|| Cpu::new(isa, threads), case).unwrap();
        let expected = run(Isa::SCALAR, 1);
        for isa in Isa::available() {
            assert!(run(isa, 3) == expected, "{} differs on {case:?}", isa.name());
        }
    }
}

#[test]
fn every_set_passes_the_self_check() {
    assert!(Isa::available().into_iter().all(equals_scalar));
}

#[test]
fn an_unknown_set_is_refused_with_the_choices() {
    let message = Cpu::checked(Some("sse9"), 1).err().unwrap().to_string();
    assert!(message.contains("\"sse9\" is unknown") && message.contains("scalar"), "{message}");
}
