//! The operations on several residual streams, and the look-up of n-grams.

use reprise_formats::{DType, Tensor};

use super::{Suite, executor};
use crate::{Backend, Capacity, Error, Height, Plan};

const STREAMS: usize = 3;
const WIDTH: usize = 48;
const TABLE_ROWS: usize = 11;

impl Suite {
    pub(super) fn streams(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (tokens, mut plan) = (self.case.tokens, Plan::default());
        let stored = self.random.values(TABLE_ROWS * WIDTH);
        let bytes = stored.iter().flat_map(|value| value.to_le_bytes()).collect();
        let table = backend.load_table(&Tensor::from_bytes(
            "table",
            DType::F32,
            &[TABLE_ROWS, WIDTH],
            bytes,
        )?)?;
        let [one, wide, other, matches] = [WIDTH, STREAMS * WIDTH, STREAMS * WIDTH, STREAMS]
            .map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let widened = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f64::from));

        let id = |row: usize, part: usize| (5 * row + 3 * part) % TABLE_ROWS;
        ops.look_up(table, tokens, &id, wide);
        let ids = (0..tokens * STREAMS).map(|index| id(index / STREAMS, index % STREAMS));
        let looked_up = Vec::from_iter(ids.flat_map(|id| widened(&stored[id * WIDTH..][..WIDTH])));
        self.expect("look_up", &mut *ops, wide, &looked_up)?;

        ops.sum_parts(wide, one);
        let sum = |row: &[f64], column: usize| row[column..].iter().step_by(WIDTH).sum::<f64>();
        let sums = looked_up
            .chunks(STREAMS * WIDTH)
            .flat_map(|row| (0..WIDTH).map(move |column| sum(row, column)));
        self.expect("sum_parts", &mut *ops, one, &Vec::from_iter(sums))?;

        let input = self.random.values(tokens * WIDTH);
        ops.write(one, &input);
        ops.repeat(one, other);
        let repeated =
            Vec::from_iter(input.chunks(WIDTH).flat_map(|row| widened(row).repeat(STREAMS)));
        self.expect("repeat", &mut *ops, other, &repeated)?;

        ops.match_parts([wide, other], matches);
        let signed_root = |(a, b): (&[f64], &[f64])| {
            let score = a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / (WIDTH as f64).sqrt();
            score.abs().max(1e-6).sqrt().copysign(score)
        };
        let roots = looked_up.chunks(WIDTH).zip(repeated.chunks(WIDTH)).map(signed_root);
        self.expect("match_parts", &mut *ops, matches, &Vec::from_iter(roots))
    }
}
