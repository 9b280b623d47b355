//! Gated DeltaNet, with its state in pages.

use super::{Suite, executor, gated};
use crate::{
    Activation, Backend, Batch, Capacity, Chunk, DeltaInputs, DeltaLayer, Error, Height, Plan,
    Recurrent,
};

/// A layer's weights, and its inputs from position 0.
struct Problem {
    shape: Recurrent,
    /// The convolution, the decay and the step.
    weights: [Vec<f32>; 3],
    /// `qkv`, `a` and `b`.
    inputs: [Vec<f32>; 3],
}

impl Suite {
    pub(super) fn delta_rule(
        &mut self,
        mut backend: Box<dyn Backend>,
        key_dim: usize,
    ) -> Result<(), Error> {
        let (tokens, is_odd) = (self.case.tokens, self.case.seed % 2 == 1);
        let (value_dim, taps) = if is_odd { (32, 4) } else { (16, 1 + tokens % 3) };
        let shape = Recurrent {
            layers: 2,
            key_heads: 2,
            value_heads: 4,
            key_dim,
            value_dim,
            taps,
            is_tiled: is_odd,
            side: None,
        };
        let (length, widths) = (tokens + 6, [shape.channels(), 4, 4]);
        let mut weights = [taps * widths[0], 4, 4].map(|len| self.random.values(len));
        weights[1].iter_mut().for_each(|decay| *decay = -decay.abs());
        let problem = Problem {
            shape,
            weights,
            inputs: widths.map(|width| self.random.values(length * width)),
        };
        let expected = problem.solve(length);

        let [convolution, decay, step] =
            problem.weights.each_ref().map(|values| backend.load_vector(values));
        let layer = DeltaLayer { index: 1, convolution, decay, step };
        let mut plan = Plan { recurrent: Some(shape), ..Plan::default() };
        let [qkv, a, b] = widths.map(|width| plan.buffer(Height::Tokens, width));
        let (out, pages) = (plan.buffer(Height::Tokens, 4 * value_dim), plan.state_pages());
        let mut ops = executor(backend, &plan, Capacity { tokens: length, pages: 2 * pages })?;
        let mut state: Vec<_> = (0..pages as u32).rev().map(|page| 2 * page).collect();
        let mut bytes = vec![0xff; plan.page_bytes()];
        state.iter().for_each(|&page| ops.import_page(page, &bytes));

        // Three tentative rows, of which one is then replayed. The state moves to other pages after each step.
        let steps = [
            (0..tokens + 3, 3, Some(out)),
            (tokens..tokens + 3, 2, None),
            (tokens + 1..length, 0, Some(out)),
        ];
        for (rows, tentative, out) in steps {
            for ((buffer, values), width) in
                [qkv, a, b].into_iter().zip(&problem.inputs).zip(widths)
            {
                ops.write(buffer, &values[rows.start * width..rows.end * width]);
            }
            let tokens = &vec![0; rows.len()];
            let chunk =
                Chunk { tokens, start: rows.start, tentative, state: &state, ..Chunk::default() };
            ops.delta_rule(&Batch::of(chunk), layer, DeltaInputs { qkv, a, b }, out);
            if let Some(out) = out {
                let expected = &expected[rows.start * 4 * value_dim..rows.end * 4 * value_dim];
                self.expect("delta_rule", &mut *ops, out, expected)?;
            }
            for (index, page) in state.iter_mut().enumerate() {
                ops.export_state(*page, index, &mut bytes)?;
                *page ^= 1;
                ops.import_page(*page, &bytes);
            }
        }
        Ok(())
    }
}

impl Problem {
    fn solve(&self, length: usize) -> Vec<f64> {
        let Recurrent { key_heads, value_heads, key_dim, value_dim, taps, .. } = self.shape;
        let wide = |values: &Vec<f32>| values.iter().map(|&x| f64::from(x)).collect::<Vec<_>>();
        let ([convolution, decay, step], [qkv, a, b]) =
            (self.weights.each_ref().map(wide), self.inputs.each_ref().map(wide));
        let channels = self.shape.channels();
        let mut states = vec![vec![0.0; key_dim]; value_heads * value_dim];
        let mut out = Vec::new();
        for t in 0..length {
            let convolved = |c: usize| {
                let term = |back: usize| {
                    convolution[(taps - 1 - back) * channels + c] * qkv[(t - back) * channels + c]
                };
                gated(Activation::Silu, (0..taps.min(t + 1)).map(term).sum(), 1.0)
            };
            let x: Vec<_> = (0..channels).map(convolved).collect();
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let unit = |head: usize| {
                let x = &x[head * key_dim..][..key_dim];
                x.iter().map(|value| value / (dot(x, x) + 1e-6).sqrt()).collect::<Vec<_>>()
            };
            for (head, states) in states.chunks_mut(value_dim).enumerate() {
                let key_head = if self.shape.is_tiled { head % 2 } else { head / 2 };
                let (query, key, at) =
                    (unit(key_head), unit(key_heads + key_head), t * value_heads + head);
                let kept = (decay[head] * (a[at] + step[head]).exp().ln_1p()).exp();
                for (state, value) in
                    states.iter_mut().zip(&x[2 * key_heads * key_dim + head * value_dim..])
                {
                    state.iter_mut().for_each(|state| *state *= kept);
                    let change = gated(Activation::Sigmoid, b[at], value - dot(state, &key));
                    state.iter_mut().zip(&key).for_each(|(state, key)| *state += key * change);
                    out.push(dot(state, &query) / (key_dim as f64).sqrt());
                }
            }
        }
        out
    }
}
