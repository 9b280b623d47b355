//! The operations on single rows that only pictures need.

use reprise_formats::Axes;

use super::{Suite, batch, executor};
use crate::{Backend, Capacity, Error, Height, Plan};

const PAIRS: usize = 10;
const WIDTH: usize = 2 * PAIRS;

/// Each way to share out the frequencies, and the coordinate that it gives each of them.
const SHARES: [(Axes, [usize; PAIRS]); 2] = [
    (Axes::Interleaved { rows: 3, columns: 2 }, [0, 1, 2, 0, 1, 2, 0, 1, 0, 0]),
    (Axes::Halves, [1, 1, 1, 1, 1, 2, 2, 2, 2, 2]),
];

impl Suite {
    pub(super) fn picture_rows(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (tokens, frequencies) = (self.case.tokens, self.random.values(PAIRS));
        let loaded = backend.load_vector(&frequencies);
        let mut plan = Plan::default();
        let [x, y] = [(); 2].map(|()| plan.buffer(Height::Tokens, WIDTH));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;

        let input = self.random.values(tokens * WIDTH);
        let mut expected: Vec<_> = input.iter().map(|&x| f64::from(x.clamp(-0.25, 0.5))).collect();
        ops.write(x, &input);
        for out in [y, x] {
            ops.clamp(x, [-0.25, 0.5], out);
            self.expect("clamp", &mut *ops, out, &expected)?;
        }
        for add in [false, true] {
            let (first, values) = (tokens / 3, self.random.values(tokens.div_ceil(2) * WIDTH));
            for (sum, &value) in expected[first * WIDTH..].iter_mut().zip(&values) {
                *sum = f64::from(value) + if add { *sum } else { 0.0 };
            }
            ops.patch(x, first, &values, add);
            self.expect("patch", &mut *ops, x, &expected)?;
        }

        for (axes, chosen) in SHARES {
            let (mut batch, mut expected) = (batch(&vec![0; tokens], 0, 0, &[]), Vec::new());
            batch.axes = axes;
            for row in 0..tokens {
                let coordinates = [(); 3].map(|()| self.random.below(100));
                batch.place(row, coordinates);
                let angle = |i: usize| f64::from(coordinates[chosen[i]] as f32 * frequencies[i]);
                expected.extend((0..PAIRS).map(|i| angle(i).cos()));
                expected.extend((0..PAIRS).map(|i| angle(i).sin()));
            }
            ops.rotations(&batch, loaded, 1.0, y);
            self.expect("rotations by coordinates", &mut *ops, y, &expected)?;
        }
        Ok(())
    }
}
