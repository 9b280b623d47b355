//! What the whole process allocates. The checks run one after the other, with no harness beside them.

mod allocator;
mod bounds;
mod mutation;
mod overlong;
mod steady;
#[allow(dead_code)]
#[path = "../it/support.rs"]
mod support;

macro_rules! checks {
    ($($module:ident::$check:ident,)*) => {
        [$((concat!(stringify!($module), "::", stringify!($check)), $module::$check as fn())),*]
    };
}

fn main() {
    let checks = checks![
        bounds::a_long_context_starts_small,
        bounds::memory_levels_off_under_a_budget,
        overlong::a_chat_is_refused_for_a_few_copies_of_its_text,
        overlong::every_kind_of_vocabulary_refuses_before_it_splits,
        steady::sampling_allocates_nothing,
        steady::generating_allocates_nothing,
        steady::an_engine_with_eight_sequences_allocates_nothing,
        mutation::damaged_bytes_give_errors,
        mutation::extreme_sizes_give_errors,
    ];
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    for (name, check) in checks {
        if filter.as_ref().is_none_or(|filter| name.contains(filter)) {
            check();
            println!("test {name} ... ok");
        }
    }
}
