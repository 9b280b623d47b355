//! A row's numbers must not depend on the size of its step.

use std::sync::Arc;

use reprise_backend::random::Random;
use reprise_backend::{Backend, Capacity, Error, PAGE_TOKENS, Plan};
use reprise_formats::DType;

use crate::layer::{HEAD_DIM, Layers, Stage, batch};

const HIDDEN: usize = 256;
/// Attention has several segments in one part.
const DEPTH: usize = 2164;
const TOKENS: usize = 30;

/// Runs the same rows through a layer in one step, and in steps of a few and of one.
pub fn check(mut backend: Box<dyn Backend>, dtype: DType) -> Result<(), Error> {
    let (mut plan, mut random) = (Plan::default(), Random(3));
    let layers = Layers::load(&mut *backend, &mut plan, dtype, [HIDDEN, 5 * HIDDEN], 1)?;
    let capacity = Capacity { tokens: DEPTH, pages: (DEPTH + TOKENS).div_ceil(PAGE_TOKENS) };
    let ops = &mut *Arc::<dyn Backend>::from(backend).executor(&plan, capacity)?;
    layers.fill_pages(ops, &plan, DEPTH, DEPTH);
    let [stream, rotations] = [HIDDEN, HEAD_DIM].map(|width| random.values(TOKENS * width));

    let mut in_steps_of = |len: usize| {
        let mut bits = Vec::new();
        for first in (0..TOKENS).step_by(len) {
            let rows = |width: usize| first * width..(first + len) * width;
            layers.begin(ops, &stream[rows(HIDDEN)], &rotations[rows(HEAD_DIM)]);
            let batch = batch(DEPTH + first, len);
            Stage::ALL.into_iter().for_each(|stage| layers.run(ops, &batch, 0, stage));
            ops.finish(&[layers.x])?;
            bits.extend(
                (0..len).flat_map(|row| ops.row(layers.x, row)).map(|value| value.to_bits()),
            );
        }
        Ok::<_, Error>(bits)
    };
    let whole = in_steps_of(TOKENS)?;
    for len in [6, 1] {
        let differing = in_steps_of(len)?.iter().zip(&whole).filter(|(a, b)| a != b).count();
        if differing > 0 {
            return Err(Error::WrongResult(format!(
                "{differing} of {} values differ between steps of {len} and of {TOKENS} tokens",
                whole.len()
            )));
        }
    }
    Ok(())
}
