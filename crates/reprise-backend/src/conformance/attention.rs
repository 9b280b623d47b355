//! Attention over pages.

use half::f16;
use reprise_formats::BothWays;

use super::{Case, Suite, batch, dot, executor};
use crate::{
    Backend, Capacity, Error, Heads, Height, KvGroup, KvLayer, KvType, NO_PAGE, Norm, PAGE_TOKENS,
    Plan, Rows,
};

const SCALE: f32 = 0.7;

impl Suite {
    pub(super) fn attention(
        &mut self,
        mut backend: Box<dyn Backend>,
        kv: KvType,
        both_ways: BothWays,
    ) -> Result<(), Error> {
        let Case { tokens, depth, attention, .. } = self.case;
        let KvGroup { layers, heads, kv_heads, head_dim, window } = attention;
        let (length, width, kv_width) = (depth + tokens, heads * head_dim, kv_heads * head_dim);
        let mut plan = Plan { kv, ..Plan::default() };
        let cap = (self.case.seed % 2 == 1).then_some(1.5);
        let sinks = window.map(|_| self.random.values(heads));
        let loaded = sinks.as_ref().map(|sinks| backend.load_vector(sinks));
        let layer = KvLayer {
            group: plan.group(attention),
            index: layers - 1,
            scale: SCALE,
            cap,
            sinks: loaded,
        };
        // The rows in the middle are a picture's, and see each other in the layers that attend both ways.
        let picture = tokens / 4..tokens - tokens / 4;
        let sees_ahead =
            both_ways == BothWays::Always || both_ways == BothWays::InWindows && window.is_some();
        let last_seen = |row: usize| match sees_ahead && picture.contains(&row) {
            true => depth + picture.end - 1,
            false => depth + row,
        };
        let [q, out, k, v] =
            [width, width, kv_width, kv_width].map(|width| plan.buffer(Height::Tokens, width));
        let used = length.div_ceil(PAGE_TOKENS) as u32;
        let capacity = Capacity { tokens: length, pages: 3 * used as usize };
        let mut ops = executor(backend, &plan, capacity)?;
        let queries = self.random.values(tokens * width);
        let [keys, values] =
            [(); 2].map(|()| off_ties(self.random.values(length * kv_width), head_dim));

        let stored = [&keys, &values].map(|all| as_stored(all, head_dim, kv));
        let expected = attended(self.case, &queries, &stored, sinks.as_deref(), cap, &last_seen);

        // The same K and V in scattered pages, in copies of them, and after an export and import.
        let mut lists =
            [0, 1, 2].map(|copy| (0..used).rev().map(|p| 3 * p + copy).collect::<Vec<_>>());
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
            )?;
            ops.import_page(page + 2, &bytes);
        }
        for (list, rows, count) in
            [(0, Rows::All, tokens), (1, Rows::Outputs, 1), (2, Rows::Outputs, 1)]
        {
            let skipped = (tokens - count) * width;
            lists[list][..first_seen(window, length - count) / PAGE_TOKENS].fill(NO_PAGE);
            ops.write(q, &queries[skipped..]);
            let mut batch = batch(&ids[depth..], depth, 1, &lists[list..=list]);
            batch.both_ways = both_ways;
            batch.see_until(picture.clone(), depth + picture.end);
            ops.attend(&batch, rows, layer, q, out);
            self.expect("attend", &mut *ops, out, &expected[skipped..])?;
        }
        Ok(())
    }

    /// V is made from K's projection, as in Gemma 4.
    pub(super) fn prepared_attention(
        &mut self,
        mut backend: Box<dyn Backend>,
    ) -> Result<(), Error> {
        // A value that f32 prepares may round to the other f16.
        self.tolerance = 2e-3;
        let Case { tokens, depth, attention, .. } = self.case;
        let KvGroup { heads, kv_heads, head_dim, .. } = attention;
        let (length, pairs, mut plan) = (depth + tokens, head_dim.div_ceil(4), Plan::default());
        let layer = KvLayer {
            group: plan.group(attention),
            index: 0,
            scale: SCALE,
            cap: None,
            sinks: None,
        };
        let weights = [(); 3].map(|()| self.random.values(head_dim));
        let norms =
            weights.each_ref().map(|it| Norm { weight: backend.load_vector(it), eps: 0.25 });
        let [q, out, k, v] = [heads, heads, kv_heads, kv_heads]
            .map(|count| plan.buffer(Height::Tokens, count * head_dim));
        let rotations = plan.buffer(Height::Tokens, 2 * pairs);
        let pages = [Vec::from_iter(0..length.div_ceil(PAGE_TOKENS) as u32)];
        let mut ops = executor(backend, &plan, Capacity { tokens: length, pages: pages[0].len() })?;
        let [queries, keys, angles] = [heads * head_dim, kv_heads * head_dim, 2 * pairs]
            .map(|width| self.random.values(length * width));

        let prepared = |all: &[f32], weights: &[f32], pairs: usize| {
            let mut results = Vec::new();
            for (row, angles) in
                all.chunks(all.len() / length).zip(angles.chunks(angles.len() / length))
            {
                for head in row.chunks(head_dim) {
                    let rms = (dot(head, head) / head_dim as f64 + 0.25).sqrt() as f32;
                    let mut head =
                        Vec::from_iter(head.iter().zip(weights).map(|(x, w)| x * w / rms));
                    for i in 0..pairs {
                        let (a, b, cos, sin) =
                            (head[i], head[i + pairs], angles[i], angles[i + pairs]);
                        (head[i], head[i + pairs]) = (a * cos - b * sin, b * cos + a * sin);
                    }
                    results.extend(head);
                }
            }
            results
        };
        let stored = [prepared(&keys, &weights[1], pairs), prepared(&keys, &weights[2], 0)]
            .map(|all| as_stored(&all, head_dim, KvType::F16));
        let asked = &prepared(&queries, &weights[0], pairs)[depth * heads * head_dim..];
        let expected = attended(self.case, asked, &stored, None, None, &|row| depth + row);

        let heads =
            |x, from, norm, rotations| Heads { x, head_dim, norm: Some((from, norm)), rotations };
        for rows in [0..depth, depth..length] {
            for (buffer, all) in [(q, &queries), (k, &keys), (rotations, &angles)] {
                let width = all.len() / length;
                ops.write(buffer, &all[rows.start * width..rows.end * width]);
            }
            let batch = batch(&vec![0; rows.len()], rows.start, 0, &pages);
            let kv = [heads(k, k, norms[1], Some(rotations)), heads(v, k, norms[2], None)];
            ops.store_heads(&batch, layer, kv);
            if rows.end == length {
                ops.attend_heads(
                    &batch,
                    Rows::All,
                    layer,
                    heads(q, q, norms[0], Some(rotations)),
                    out,
                );
            }
        }
        self.expect("attend_heads", &mut *ops, out, &expected)
    }
}

fn first_seen(window: Option<usize>, position: usize) -> usize {
    window.map_or(0, |window| (position + 1).saturating_sub(window))
}

/// The results for the case's rows, each of which sees as far as `last_seen` says.
fn attended(
    Case { depth, attention, .. }: Case,
    queries: &[f32],
    [keys, values]: &[Vec<f32>; 2],
    sinks: Option<&[f32]>,
    cap: Option<f32>,
    last_seen: &dyn Fn(usize) -> usize,
) -> Vec<f64> {
    let KvGroup { heads, kv_heads, head_dim, window, .. } = attention;
    let capped =
        |score: f64| cap.map_or(score, |cap| f64::from(cap) * (score / f64::from(cap)).tanh());
    let mut results = Vec::new();
    for (index, query) in queries.chunks(head_dim).enumerate() {
        let start = |at: usize| (at * kv_heads + index % heads / (heads / kv_heads)) * head_dim;
        let seen = first_seen(window, depth + index / heads)..=last_seen(index / heads);
        let weight = |at| capped(f64::from(SCALE) * dot(query, &keys[start(at)..])).exp();
        let weights = Vec::from_iter(seen.clone().map(weight));
        let sink = sinks.map_or(0.0, |sinks| f64::from(sinks[index % heads]).exp());
        let total = weights.iter().sum::<f64>() + sink;
        for i in 0..head_dim {
            let terms =
                seen.clone().zip(&weights).map(|(at, w)| w * f64::from(values[start(at) + i]));
            results.push(terms.sum::<f64>() / total);
        }
    }
    results
}

/// Moves values that lie half way between two of 8 bits, where a device's division would decide.
fn off_ties(mut values: Vec<f32>, head_dim: usize) -> Vec<f32> {
    for block in values.chunks_mut(head_dim).flat_map(|head| head.chunks_mut(32)) {
        let step = block.iter().fold(0.0_f32, |most, x| most.max(x.abs())) / 127.0;
        let ties = block.iter_mut().filter(|x| ((**x / step).abs().fract() - 0.5).abs() < 0.01);
        ties.for_each(|x| *x += step / 4.0);
    }
    values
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
