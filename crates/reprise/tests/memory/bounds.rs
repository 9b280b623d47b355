//! Memory grows with use, up to the budget.

use reprise::ContextOptions;
use serde_json::json;

use crate::allocator;
use crate::support::*;

const MIB: usize = 1 << 20;

/// Pages of K and V are mapped, not allocated, so only the system sees them.
fn resident_bytes() -> usize {
    let (mut system, process) = (sysinfo::System::new(), sysinfo::get_current_pid().unwrap());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[process]), false);
    system.process(process).unwrap().memory() as usize
}

pub fn a_long_context_starts_small() {
    let folder = Folder::copy_of("llama");
    let model = folder.set("config.json", json!({ "max_position_embeddings": 131_072 })).load();
    let (model, before) = (model.unwrap(), resident_bytes());
    let options = with(ContextOptions::default(), |options| options.context = Some(131_072));
    let mut context = context_with(&model, &options, &tokens(0, 100));
    generate(&mut context, &exactly(20, seeded(1)));
    assert_eq!(context.limit() * model.info().cache_bytes_per_token, 96 * MIB);
    let grown = resident_bytes().saturating_sub(before);
    assert!(grown < 12 * MIB, "{grown} bytes");
}

pub fn memory_levels_off_under_a_budget() {
    let model = load("llama");
    let options = with(ContextOptions::default(), |o| o.cache_size = Some(8 * MIB as u64));
    let (engine, start) = (engine(&model, options), resident_bytes());
    // Each half of the chats is twice the budget.
    let [half, all] = [0..250, 250..500].map(|chats| {
        chats.for_each(|seed| _ = ask(&engine, &tokens(seed, 80), &exactly(4, seeded(seed))));
        let stats = engine.stats();
        assert!(stats.cache_bytes == stats.cache_size && stats.cache_size <= 8 * MIB as u64);
        (allocator::live_bytes(), resident_bytes())
    });
    assert!(all.0 < half.0 + MIB / 16 && all.1 < half.1 + 2 * MIB, "{half:?}, then {all:?}");
    assert!(all.1 < start + 16 * MIB, "{start}, then {all:?}");
}
