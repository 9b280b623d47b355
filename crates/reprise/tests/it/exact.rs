//! Logits do not depend on how the work is cut up, or on what runs it.

use reprise::{ContextOptions, KvType, Model};
use reprise_cpu::Isa;

use crate::support::*;

/// The logits after prompts that end around page and attention segment edges, and after single tokens.
pub fn sweep(model: &Model, batch_size: Option<usize>) -> Vec<Vec<f32>> {
    let options = with(ContextOptions::default(), |options| options.batch_size = batch_size);
    let (mut context, text) = (context_with(model, &options, &[]), tokens(0, 300));
    let after = |len: usize| {
        context.append(&text[context.usage().recorded..len]).unwrap();
        logits(&mut context)
    };
    [1, 15, 16, 17, 127, 128, 129, 299, 300].map(after).into()
}

#[test]
fn logits_are_equal_across_chunks_threads_and_instruction_sets() {
    for (name, kv) in [
        ("llama", KvType::F16),
        ("llama", KvType::Q8_0),
        ("llama-yarn", KvType::F16),
        ("llama-linear/model.gguf", KvType::F16),
    ] {
        let loader = || Model::loader(fixture(name)).kv(kv);
        let load = |isa, threads| loader().isa(isa).threads(threads).load();
        let expected = sweep(&load("scalar", 1).unwrap(), None);
        for isa in Isa::available().into_iter().map(Isa::name) {
            for (threads, batch) in
                [(1, Some(1)), (1, Some(7)), (2, Some(16)), (2, None), (3, Some(7)), (5, None)]
            {
                let model = load(isa, threads).unwrap();
                assert!(model.info().device.contains(&format!("{isa}, {threads} thread")));
                assert!(sweep(&model, batch) == expected, "{name} {isa} {threads} {batch:?}");
            }
        }
        let whole = logits(&mut fresh(&load("scalar", 1).unwrap(), &tokens(0, 300)));
        assert!(Some(&whole) == expected.last(), "{name} in one piece");
    }
}

#[test]
fn every_family_is_as_exact() {
    for name in FAMILIES {
        let load = |isa, threads| Model::loader(fixture(name)).isa(isa).threads(threads).load();
        let expected = sweep(&load("scalar", 1).unwrap(), None);
        for isa in Isa::available().into_iter().map(Isa::name).filter(|&isa| isa != "scalar") {
            for (threads, batch) in [(1, Some(1)), (3, Some(7)), (2, None)] {
                assert!(
                    sweep(&load(isa, threads).unwrap(), batch) == expected,
                    "{name} {isa} {batch:?}"
                );
            }
        }
    }
}
