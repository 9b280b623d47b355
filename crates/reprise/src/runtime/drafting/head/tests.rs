//! A head's logits are those of transformers.

use std::sync::{Arc, Mutex};

use super::*;
use crate::ContextOptions;
use crate::cache::Partition;
use crate::runtime::{Job, Output, Runtime};
use crate::support::*;

/// Lets a test keep hold of a runtime's drafter.
struct Shared(Arc<Mutex<HeadDrafter>>);

impl Drafter for Shared {
    fn draft(&mut self, _: DraftRequest<'_>, _: &mut dyn Executor) -> Result<Drafts> {
        unreachable!("nothing is generated")
    }

    fn observe(&mut self, step: &RanStep<'_>) {
        self.0.lock().unwrap().observe(step);
    }

    fn observed_rows(&self) -> usize {
        self.0.lock().unwrap().observed_rows()
    }
}

/// The largest error of each guess. The sequence grows from one position to the next, as a stream's does.
fn errors(model: &Model, Expected { tokens, rows }: &Expected) -> Vec<f32> {
    let limits = Limits::new(model, &ContextOptions::default()).unwrap();
    let drafter = Arc::new(Mutex::new(HeadDrafter::new(model, limits).unwrap()));
    let mut runtime =
        Runtime::with(model, limits, Some(Box::new(Shared(Arc::clone(&drafter))))).unwrap();
    let (slot, mut errors) = (runtime.cache.open(Partition::base(0), &[]), Vec::new());
    for guesses in rows.chunks(2) {
        let (position, known) = (guesses[0].0, runtime.cache[slot].tokens().len());
        runtime.cache.append(slot, &tokens[known..position]);
        runtime.complete(&mut [Job::new(slot, Output::Pages)]).unwrap();
        runtime.cache.append(slot, &[tokens[position]]);

        let (drafter, sequence, ops) =
            (&mut *drafter.lock().unwrap(), &runtime.cache[slot], &mut *runtime.runner.ops);
        let index = drafter.history_of(sequence).unwrap();
        drafter.begin(index, sequence).unwrap();
        for (_, wanted) in guesses {
            let logits = drafter.next_logits(index, sequence, ops).unwrap();
            let gaps =
                ops.row(logits, 0).iter().zip(wanted).map(|(found, wanted)| (found - wanted).abs());
            errors.push(gaps.max_by(f32::total_cmp).unwrap());
            drafter.tokens.push(tokens[position + 1]);
        }
    }
    errors
}

#[test]
fn every_head_gives_transformers_logits_in_both_formats() {
    for name in HEADS {
        for file in ["", "model.gguf"] {
            let errors = errors(&load(&format!("{name}/{file}")), &expected(name));
            assert!(
                errors.len() == 16 && errors.iter().all(|&error| error < 0.02),
                "{name} {file}: {errors:?}"
            );
        }
    }
}

#[test]
fn so_it_does_on_a_gpu() {
    for name in HEADS {
        let errors = errors(&on_gpu(&format!("{name}/model.gguf")), &expected(name));
        assert!(
            errors.len() == 16 && errors.iter().all(|&error| error < 0.02),
            "{name}: {errors:?}"
        );
    }
}
