//! Attention over the blocks of positions that an indexer chooses.

use super::{Suite, batch, executor};
use crate::{Backend, Blocks, Capacity, Error, Height, KvGroup, KvLayer, PAGE_TOKENS, Plan, Rows};

const HEADS: usize = 3;
const DIM: usize = 24;

impl Suite {
    /// One layer serves as the indexer too. Its values are eighths, so that no rounding decides a choice.
    pub(super) fn chosen_blocks(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (tokens, length) = (self.case.tokens, self.case.depth + self.case.tokens);
        let (len, count) = if self.case.seed % 2 == 1 { (4, 3) } else { (2, 70) };
        let (frequencies, mut plan) = (backend.load_vector(&[0.25]), Plan::default());
        let group = plan.group(KvGroup {
            layers: 2,
            heads: HEADS,
            kv_heads: 1,
            head_dim: DIM,
            window: None,
        });
        let layer = KvLayer { group, index: 1, scale: 0.7, cap: None, sinks: None };
        let [k, v, q, out, angles, chosen] =
            [DIM, DIM, HEADS * DIM, HEADS * DIM, 2, Blocks::width(count)]
                .map(|width| plan.buffer(Height::Tokens, width));
        let pages = [Vec::from_iter((0..length.div_ceil(PAGE_TOKENS) as u32).rev())];
        let mut ops = executor(backend, &plan, Capacity { tokens: length, pages: pages[0].len() })?;
        let [keys, values, queries] =
            [length * DIM, length * DIM, tokens * HEADS * DIM].map(|len| {
                Vec::from_iter(
                    self.random.values(len).iter().map(|value| (8.0 * value).round() / 8.0),
                )
            });
        let batch = batch(&vec![0; length], 0, tokens, &pages);
        ops.write(k, &keys);
        ops.write(v, &values);
        ops.write(q, &queries);
        ops.store_kv(&batch, layer, k, v);

        ops.block_rotations(&batch, len, frequencies, 2.0, angles);
        let turned = (0..length)
            .map(|at| 0.25 * (at / len * len) as f64)
            .flat_map(|it| [2.0 * it.cos(), 2.0 * it.sin()]);
        self.expect("block_rotations", &mut *ops, angles, &Vec::from_iter(turned))?;

        ops.block_means(&batch, layer, len, v);
        let mean = |at: usize, i: usize| {
            (at / len * len..=at).map(|it| f64::from(values[it * DIM + i])).sum::<f64>()
                / (at % len + 1) as f64
        };
        self.expect(
            "block_means",
            &mut *ops,
            v,
            &Vec::from_iter((0..length * DIM).map(|it| mean(it / DIM, it % DIM))),
        )?;

        let blocks = Blocks { len, count, chosen };
        ops.choose_blocks(&batch, Rows::Outputs, layer, q, blocks);
        ops.attend_blocks(&batch, Rows::Outputs, layer, q, blocks, out);
        let rows = queries.chunks(HEADS * DIM).zip(length - tokens + 1..);
        let expected =
            rows.flat_map(|(row, end)| attended(row, [&keys[..end * DIM], &values], blocks));
        self.expect("attend_blocks", &mut *ops, out, &Vec::from_iter(expected))
    }
}

/// The result of the row at the last of the `keys`.
fn attended(
    queries: &[f32],
    [keys, values]: [&[f32]; 2],
    Blocks { len, count, .. }: Blocks,
) -> Vec<f64> {
    let product = |query: &[f32], at: usize| {
        query.iter().zip(&keys[at * DIM..]).map(|(q, k)| f64::from(q * k)).sum::<f64>()
    };
    let score = |block: &usize| {
        queries.chunks(DIM).map(|query| product(query, (block + 1) * len - 1).max(0.0)).sum::<f64>()
    };
    let (end, mut best) = (keys.len() / DIM, Vec::from_iter(0..keys.len() / DIM / len));
    best.sort_by(|a, b| score(b).total_cmp(&score(a)));
    best.truncate(count);
    let seen =
        Vec::from_iter((0..end).filter(|at| at / len == end / len || best.contains(&(at / len))));
    let result = |query: &[f32]| {
        let weights = Vec::from_iter(seen.iter().map(|&at| (0.7 * product(query, at)).exp()));
        let weighted = |i: usize| {
            seen.iter()
                .zip(&weights)
                .map(|(at, it)| it * f64::from(values[at * DIM + i]))
                .sum::<f64>()
        };
        Vec::from_iter((0..DIM).map(|i| weighted(i) / weights.iter().sum::<f64>()))
    };
    queries.chunks(DIM).flat_map(result).collect()
}
