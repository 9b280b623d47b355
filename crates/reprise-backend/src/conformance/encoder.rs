//! The operations of encoders.

use reprise_formats::DType;

use super::{Case, Suite, dot, executor, gated};
use crate::{
    Activation, Backend, Batch, Capacity, Chunk, Error, Height, KvGroup, KvLayer, LayerNorm,
    Linear, Lookup, PAGE_TOKENS, Plan,
};

impl Suite {
    /// Three texts in one batch. The last half of each is the second text of a pair.
    fn texts(&self) -> (Batch, [usize; 3]) {
        let lengths = [self.case.tokens, self.case.depth + 1, 1];
        let mut batch = Batch::with_capacity(0, 0, 0);
        for len in lengths {
            batch.push(Chunk { tokens: &vec![0; len], second: len / 2, ..Chunk::default() });
        }
        (batch, lengths)
    }

    pub(super) fn encoder_rows(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let ((batch, lengths), width, outputs) = (self.texts(), 37, self.case.outputs);
        let tokens = batch.tokens().len();
        let [weight, bias] = [(); 2].map(|()| self.random.values(width));
        let (table, input) =
            (self.random.values(tokens * width), self.random.values(tokens * width));
        let [own_weight, own_bias, rows] =
            [&weight, &bias, &table].map(|it| backend.load_vector(it));
        let matrix = self.random.matrix(DType::F32, outputs, width)?;
        let linear = Linear { weight: backend.load_matrix(&matrix)?, bias: None };
        let mut plan = Plan { is_encoder: true, ..Plan::default() };
        let [x, y, z] = [width, width, outputs].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;

        let places =
            lengths.into_iter().flat_map(|len| (0..len).map(move |position| (position, len)));
        let mut sums = Vec::new();
        for ((position, len), input) in places.zip(input.chunks(width)) {
            let token_type = usize::from(position >= len - len / 2);
            let entry = |row: usize, i: usize| f64::from(table[row * width + i]);
            sums.extend(
                (0..width).map(|i| f64::from(input[i]) + entry(position, i) + entry(token_type, i)),
            );
        }
        ops.write(x, &input);
        ops.add_rows(&batch, Lookup::Position, rows, x);
        ops.add_rows(&batch, Lookup::TokenType, rows, x);
        self.expect("add_rows", &mut *ops, x, &sums)?;

        let mut normed = Vec::new();
        for row in sums.chunks(width) {
            let mean = row.iter().sum::<f64>() / width as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
            let scaled =
                |i: usize| (row[i] - mean) / (variance + 0.25).sqrt() * f64::from(weight[i]);
            normed.extend((0..width).map(|i| scaled(i) + f64::from(bias[i])));
        }
        for out in [y, x] {
            let norm = LayerNorm { weight: own_weight, bias: own_bias, eps: 0.25 };
            ops.layer_norm(x, norm, out);
            self.expect("layer_norm", &mut *ops, out, &normed)?;
        }

        // Large enough for the tails of each activation.
        let large: Vec<_> = input.iter().map(|x| 12.0 * x).collect();
        let weights = matrix.to_f32()?;
        let products =
            large.chunks(width).flat_map(|x| weights.chunks(width).map(|row| dot(row, x)));
        ops.write(x, &large);
        for activation in [Activation::Silu, Activation::ExactGelu] {
            let expected: Vec<_> = products.clone().map(|it| gated(activation, it, 1.0)).collect();
            ops.linear_activate(x, linear, activation, z);
            self.expect("linear_activate", &mut *ops, z, &expected)?;
        }
        Ok(())
    }

    pub(super) fn encoder_attention(&mut self, backend: Box<dyn Backend>) -> Result<(), Error> {
        let Case { attention, .. } = self.case;
        let KvGroup { heads, kv_heads, head_dim, window, .. } = attention;
        let ((batch, lengths), width, kv_width) =
            (self.texts(), heads * head_dim, kv_heads * head_dim);
        let tokens = batch.tokens().len();
        let mut plan = Plan { is_encoder: true, ..Plan::default() };
        let layer =
            KvLayer { group: plan.group(attention), index: 0, scale: 0.7, cap: None, sinks: None };
        let [q, k, v, out] =
            [width, kv_width, kv_width, width].map(|width| plan.buffer(Height::Tokens, width));
        let pages = lengths.iter().map(|len| len.div_ceil(PAGE_TOKENS)).sum();
        let mut ops = executor(backend, &plan, Capacity { tokens, pages })?;
        let [queries, keys, values] =
            [width, kv_width, kv_width].map(|it| self.random.values(tokens * it));

        let mut expected = Vec::new();
        for (index, query) in queries.chunks(head_dim).enumerate() {
            let (row, offset) = (index / heads, index % heads / (heads / kv_heads) * head_dim);
            let is_seen = |&other: &usize| {
                batch.chunk(other) == batch.chunk(row)
                    && window.is_none_or(|it| row.abs_diff(other) < it)
            };
            let weight = |other| (0.7 * dot(query, &keys[other * kv_width + offset..])).exp();
            let seen: Vec<_> =
                (0..tokens).filter(is_seen).map(|other| (other, weight(other))).collect();
            let total: f64 = seen.iter().map(|(_, weight)| weight).sum();
            for i in offset..offset + head_dim {
                let terms =
                    seen.iter().map(|(other, it)| it * f64::from(values[other * kv_width + i]));
                expected.push(terms.sum::<f64>() / total);
            }
        }
        for (buffer, values) in [(q, &queries), (k, &keys), (v, &values)] {
            ops.write(buffer, values);
        }
        ops.attend_both_ways(&batch, layer, [q, k, v], out);
        self.expect("attend_both_ways", &mut *ops, out, &expected)
    }
}
