//! Operations on single rows.

use super::{Case, Suite, batch, dot, executor, gated};
use crate::{Activation, Backend, Capacity, Error, Height, KvGroup, Norm, Plan, Rows};

impl Suite {
    pub(super) fn norm_and_rotation(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let Case { tokens, depth, attention: KvGroup { heads, head_dim, .. }, .. } = self.case;
        let (width, pairs) = (heads * head_dim, (head_dim / 2).max(2) - 1);
        let (weight, frequencies) = (self.random.values(head_dim), self.random.values(pairs));
        let vectors = [&weight, &frequencies].map(|values| backend.load_vector(values));
        let mut plan = Plan::default();
        let [x, y, turns] = [width, width, 2 * pairs].map(|w| plan.buffer(Height::Tokens, w));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let input = self.random.values(tokens * width);
        ops.write(x, &input);

        let mut normed = Vec::new();
        for row in input.chunks(head_dim) {
            let rms = (dot(row, row) / head_dim as f64 + 0.25).sqrt();
            normed.extend(row.iter().zip(&weight).map(|(&x, &w)| f64::from(x * w) / rms));
        }
        let norm = Norm { weight: vectors[0], eps: 0.25 };
        ops.rms_norm(x, norm, y);
        self.expect("rms_norm", &mut *ops, y, &normed)?;
        ops.write(y, &input);
        ops.rms_norm(y, norm, y);
        self.expect("rms_norm in place", &mut *ops, y, &normed)?;
        ops.add_normed(x, norm, y);
        self.expect("add_normed", &mut *ops, y, &Vec::from_iter(normed.iter().map(|x| 2.0 * x)))?;
        ops.write(x, &input);

        let mut turned: Vec<f64> = input.iter().map(|&x| x.into()).collect();
        for (index, head) in turned.chunks_mut(head_dim).enumerate() {
            for (i, frequency) in frequencies.iter().enumerate() {
                let (sin, cos) = f64::from((depth + index / heads) as f32 * frequency).sin_cos();
                let (a, b) = (1.5 * head[i], 1.5 * head[i + pairs]);
                (head[i], head[i + pairs]) = (a * cos - b * sin, b * cos + a * sin);
            }
        }
        let batch = batch(&vec![0; tokens], depth, tokens.div_ceil(2), &[]);
        ops.rotations(&batch, vectors[1], 1.5, turns);
        ops.rotate(x, head_dim, turns);
        self.expect("rotate", &mut *ops, x, &turned)?;
        ops.keep_outputs(&batch, x);
        self.expect("keep_outputs", &mut *ops, x, &turned[tokens / 2 * width..])
    }

    pub(super) fn elementwise(&mut self, backend: Box<dyn Backend>) -> Result<(), Error> {
        let (tokens, width, mut plan) = (self.case.tokens, 21, Plan::default());
        let [x, y, one] = [width, width, 1].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let [xs, ys] = [(); 2].map(|()| self.random.values(tokens * width));
        let ys: Vec<_> = ys.iter().map(|y| 9.0 * y).collect();
        let each = |f: &dyn Fn(usize, f64, f64) -> f64| -> Vec<f64> {
            (0..xs.len()).map(|i| f(i, xs[i].into(), ys[i].into())).collect()
        };
        ops.write(y, &ys);
        let clamped = Activation::Clamped { limit: 0.5, alpha: 1.7 };
        for activation in [Activation::Sigmoid, Activation::Silu, Activation::Gelu, clamped] {
            ops.write(x, &xs);
            ops.gate(x, activation, y);
            self.expect("gate", &mut *ops, x, &each(&|_, x, y| gated(activation, y, x)))?;
        }
        ops.write(x, &xs);
        ops.select(&batch(&vec![0; tokens], 0, 0, &[]), Rows::All, y, 17, one);
        ops.gate(x, Activation::Sigmoid, one);
        let column = |i: usize| f64::from(ys[i / width * width + 17]);
        self.expect(
            "select",
            &mut *ops,
            x,
            &each(&|i, x, _| gated(Activation::Sigmoid, column(i), x)),
        )?;

        ops.write(x, &xs);
        ops.add(y, x);
        ops.scale(x, 1.5);
        ops.soft_cap(x, 5.0);
        self.expect(
            "add, scale and soft_cap",
            &mut *ops,
            x,
            &each(&|_, x, y| 5.0 * (0.3 * (x + y)).tanh()),
        )
    }
}
