//! Attention over pages.

use std::sync::Arc;

use half::f16;
use reprise_formats::BothWays;

use super::{Case, Suite, batch};
use crate::{
    Backend, Capacity, Error, Height, KvGroup, KvLayer, KvType, NO_PAGE, PAGE_TOKENS, Plan, Rows,
};

impl Suite {
    pub(super) fn attention(
        &mut self,
        mut backend: impl Backend + 'static,
        kv: KvType,
        both_ways: BothWays,
    ) -> Result<(), Error> {
        let Case { tokens, depth, attention, .. } = self.case;
        let KvGroup { layers, heads, kv_heads, head_dim, window } = attention;
        let (length, width, kv_width) = (depth + tokens, heads * head_dim, kv_heads * head_dim);
        let mut plan = Plan { kv, ..Plan::default() };
        let cap = (backend.runs_extras() && self.case.seed % 2 == 1).then_some(1.5);
        let capped =
            |score: f64| cap.map_or(score, |cap| f64::from(cap) * (score / f64::from(cap)).tanh());
        let sinks = window.map(|_| self.random.values(heads));
        let loaded = sinks.as_ref().map(|sinks| backend.load_vector(sinks));
        let layer = KvLayer {
            group: plan.group(attention),
            index: layers - 1,
            scale: 0.7,
            cap,
            sinks: loaded,
        };
        let first_seen = |position: usize| window.map_or(0, |w| (position + 1).saturating_sub(w));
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
            let seen = first_seen(depth + index / heads)..=last_seen(index / heads);
            let weights: Vec<f64> =
                seen.clone().map(score).map(|s: f64| capped(0.7 * s).exp()).collect();
            let sink = sinks.as_ref().map_or(0.0, |sinks| f64::from(sinks[index % heads]).exp());
            let total = weights.iter().sum::<f64>() + sink;
            for i in 0..head_dim {
                let terms =
                    seen.clone().zip(&weights).map(|(at, w)| w * stored(&stored_values, at, i));
                expected.push(terms.sum::<f64>() / total);
            }
        }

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
            lists[list][..first_seen(length - count) / PAGE_TOKENS].fill(NO_PAGE);
            ops.write(q, &queries[skipped..]);
            let mut batch = batch(&ids[depth..], depth, 1, &lists[list..=list]);
            batch.both_ways = both_ways;
            batch.see_until(picture.clone(), depth + picture.end);
            ops.attend(&batch, rows, layer, q, out);
            self.expect("attend", &mut *ops, out, &expected[skipped..])?;
        }
        Ok(())
    }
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
