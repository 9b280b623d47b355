//! Runs every operation of a back end on seeded inputs, beside its textbook formula in f64.

use std::sync::Arc;

use half::f16;
use reprise_formats::DType;

use crate::random::Random;
use crate::{
    Backend, Batch, Buffer, Capacity, Error, Executor, Height, KvGroup, KvLayer, KvType, Linear,
    PAGE_TOKENS, Plan, Rows,
};

/// The sizes of one run of the suite.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Decides every input.
    pub seed: u64,
    /// Rows in a batch.
    pub tokens: usize,
    /// Positions that precede the batch in attention.
    pub depth: usize,
    /// Outputs of a matrix.
    pub outputs: usize,
    /// Inputs of a matrix, in units of 256.
    pub inputs: usize,
    /// The shape of attention.
    pub attention: KvGroup,
}

/// Checks the back ends that `create` makes. Returns all their results, so that two can be compared.
pub fn run<B: Backend + 'static>(
    create: &dyn Fn() -> Result<B, Error>,
    case: Case,
) -> Result<Vec<f32>, Error> {
    let mut suite = Suite { case, random: Random(case.seed), results: Vec::new() };
    for dtype in DType::ALL {
        suite.products(create()?, dtype)?;
    }
    suite.norm_and_rotation(create()?)?;
    suite.attention(create()?, KvType::F16)?;
    suite.attention(create()?, KvType::Q8_0)?;
    Ok(suite.results)
}

struct Suite {
    case: Case,
    random: Random,
    results: Vec<f32>,
}

impl Suite {
    fn products(&mut self, mut backend: impl Backend + 'static, dtype: DType) -> Result<(), Error> {
        let Case { tokens, outputs, .. } = self.case;
        let inputs = self.case.inputs * 256 + if dtype.block_len() == 1 { 3 } else { 0 };
        let tensor = self.random.matrix(dtype, outputs, inputs)?;
        let weights = tensor.to_f32()?;
        let bias = self.random.values(outputs);
        let plain = Linear { weight: backend.load_matrix(&tensor)?, bias: None };
        let biased = Linear { bias: Some(backend.load_vector(&bias)), ..plain };
        let mut plan = Plan::default();
        let [x, a, b] = [inputs, outputs, outputs].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = Arc::new(backend).executor(&plan, Capacity { tokens, pages: 0 })?;

        let input = self.random.bytes_times_scales(tokens, inputs);
        let product: Vec<f64> =
            input.chunks(inputs).flat_map(|x| weights.chunks(inputs).map(|w| dot(x, w))).collect();
        let with_bias: Vec<f64> =
            product.iter().zip(bias.iter().cycle()).map(|(p, &b)| p + f64::from(b)).collect();
        let combined = |f: fn(f64, f64) -> f64| -> Vec<f64> {
            product.iter().zip(&with_bias).map(|(&p, &b)| f(p, b)).collect()
        };
        ops.write(x, &input);
        ops.linear(x, &[(plain, a), (biased, b)]);
        self.expect(&format!("{dtype} linear"), &mut *ops, a, &product)?;
        self.expect(&format!("{dtype} linear with bias"), &mut *ops, b, &with_bias)?;
        ops.linear_add(x, biased, a);
        self.expect(&format!("{dtype} linear_add"), &mut *ops, a, &combined(|p, b| p + b))?;
        ops.swiglu(x, plain, biased, a);
        let gated = combined(|gate, up| gate / (1.0 + (-gate).exp()) * up);
        self.expect(&format!("{dtype} swiglu"), &mut *ops, a, &gated)?;

        let ids: Vec<u32> = (0..tokens).map(|_| self.random.below(outputs) as u32).collect();
        let rows = ids.iter().flat_map(|&id| &weights[id as usize * inputs..][..inputs]);
        let rows: Vec<f64> = rows.map(|&w| w.into()).collect();
        ops.embed(&batch(&ids, 0, 0, &[]), plain.weight, x);
        self.expect(&format!("{dtype} embed"), &mut *ops, x, &rows)
    }

    fn norm_and_rotation(&mut self, mut backend: impl Backend + 'static) -> Result<(), Error> {
        let Case { tokens, depth, attention: KvGroup { heads, head_dim, .. }, .. } = self.case;
        let (width, pairs) = (heads * head_dim, (head_dim / 2).max(2) - 1);
        let (weight, frequencies) = (self.random.values(width), self.random.values(pairs));
        let vectors = [&weight, &frequencies].map(|values| backend.load_vector(values));
        let mut plan = Plan::default();
        let [x, y, turns] = [width, width, 2 * pairs].map(|w| plan.buffer(Height::Tokens, w));
        let mut ops = Arc::new(backend).executor(&plan, Capacity { tokens, pages: 0 })?;
        let input = self.random.values(tokens * width);
        ops.write(x, &input);

        let mut normed = Vec::new();
        for row in input.chunks(width) {
            let rms = (dot(row, row) / width as f64 + 0.25).sqrt();
            normed.extend(row.iter().zip(&weight).map(|(&x, &w)| f64::from(x * w) / rms));
        }
        ops.rms_norm(x, vectors[0], 0.25, y);
        self.expect("rms_norm", &mut *ops, y, &normed)?;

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

    fn attention(&mut self, backend: impl Backend + 'static, kv: KvType) -> Result<(), Error> {
        let Case { tokens, depth, attention, .. } = self.case;
        let KvGroup { layers, heads, kv_heads, head_dim } = attention;
        let (length, width, kv_width) = (depth + tokens, heads * head_dim, kv_heads * head_dim);
        let mut plan = Plan { kv, ..Plan::default() };
        let layer = KvLayer { group: plan.group(attention), index: layers - 1, scale: 0.7 };
        let [q, out, k, v] =
            [width, width, kv_width, kv_width].map(|width| plan.buffer(Height::Tokens, width));
        let used = length.div_ceil(PAGE_TOKENS) as u32;
        let capacity = Capacity { tokens: length, pages: 3 * used as usize };
        let mut ops = Arc::new(backend).executor(&plan, capacity)?;
        let queries = self.random.values(tokens * width);
        let [keys, values] = [(); 2].map(|()| self.random.values(length * kv_width));

        let [stored_keys, stored_values] = [&keys, &values].map(|all| as_stored(all, head_dim, kv));
        let mut expected = Vec::new();
        for (index, query) in queries.chunks(head_dim).enumerate() {
            let offset = index % heads / (heads / kv_heads) * head_dim;
            let stored =
                |all: &[f32], at: usize, i: usize| f64::from(all[at * kv_width + offset + i]);
            let score =
                |at| (0..head_dim).map(|i| stored(&stored_keys, at, i) * f64::from(query[i])).sum();
            let weights: Vec<f64> =
                (0..=depth + index / heads).map(score).map(|s: f64| (0.7 * s).exp()).collect();
            let total: f64 = weights.iter().sum();
            for i in 0..head_dim {
                let terms =
                    weights.iter().enumerate().map(|(at, w)| w * stored(&stored_values, at, i));
                expected.push(terms.sum::<f64>() / total);
            }
        }

        // The same K and V in scattered pages, in copies of them, and after an export and import.
        let lists = [0, 1, 2].map(|copy| (0..used).rev().map(|p| 3 * p + copy).collect::<Vec<_>>());
        let ids = vec![0; length];
        ops.write(k, &keys);
        ops.write(v, &values);
        ops.store_kv(&batch(&ids, 0, 0, &lists[..1]), layer, k, v);
        let mut bytes = vec![0; plan.page_bytes()];
        for (index, &page) in lists[0].iter().enumerate() {
            ops.copy_page(page, page + 1);
            ops.export_page(
                page,
                layer.group,
                PAGE_TOKENS.min(length - index * PAGE_TOKENS),
                &mut bytes,
            );
            ops.import_page(page + 2, &bytes);
        }
        for (list, rows, count) in
            [(0, Rows::All, tokens), (1, Rows::Outputs, 1), (2, Rows::Outputs, 1)]
        {
            let skipped = (tokens - count) * width;
            ops.write(q, &queries[skipped..]);
            ops.attend(&batch(&ids[depth..], depth, 1, &lists[list..=list]), rows, layer, q, out);
            self.expect("attend", &mut *ops, out, &expected[skipped..])?;
        }
        Ok(())
    }

    fn expect(
        &mut self,
        name: &str,
        ops: &mut dyn Executor,
        buffer: Buffer,
        expected: &[f64],
    ) -> Result<(), Error> {
        ops.finish()?;
        let tolerance = 1e-4 * expected.iter().fold(1.0_f64, |most, x| most.max(x.abs()));
        for (row, expected) in expected.chunks(ops.row(buffer, 0).len()).enumerate() {
            let found = ops.row(buffer, row);
            for (column, (&found, expected)) in found.iter().zip(expected).enumerate() {
                if found.is_nan() || (f64::from(found) - expected).abs() > tolerance {
                    return Err(Error::Device(format!(
                        "{name} gave {found} for {expected} at row {row}, column {column}"
                    )));
                }
            }
            self.results.extend_from_slice(found);
        }
        Ok(())
    }
}

fn batch(tokens: &[u32], start: usize, outputs: usize, pages: &[Vec<u32>]) -> Batch {
    let mut batch = Batch::with_capacity(0, 0);
    batch.push(tokens, start, outputs, pages);
    batch
}

fn as_stored(values: &[f32], head_dim: usize, kv: KvType) -> Vec<f32> {
    let mut stored = values.to_vec();
    for block in stored.chunks_mut(head_dim).flat_map(|head| head.chunks_mut(32)) {
        let largest = block.iter().fold(0.0_f32, |most, x| most.max(x.abs()));
        let scale = f16::from_f32(largest / 127.0).to_f32();
        for x in block {
            *x = match kv {
                KvType::F16 => f16::from_f32(*x).to_f32(),
                KvType::Q8_0 => (*x * (127.0 / largest)).round_ties_even() * scale,
            };
        }
    }
    stored
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
