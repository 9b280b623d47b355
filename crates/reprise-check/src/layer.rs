//! A dense layer of random weights, as Qwen3 has it.

use reprise_backend::random::Random;
use reprise_backend::{
    Activation, Backend, Batch, Buffer, Chunk, Error, Executor, Glu, Heads, Height, KvGroup,
    KvLayer, Linear, Norm, PAGE_TOKENS, PageId, Plan, Rows,
};
use reprise_formats::DType;

pub const HEAD_DIM: usize = 64;
/// Query heads for each head of K and V.
const SHARING: usize = 4;

/// The operations of a layer, in order.
#[derive(Clone, Copy)]
pub enum Stage {
    Qkv,
    Attention,
    Output,
    Gate,
    Down,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Qkv, Self::Attention, Self::Output, Self::Gate, Self::Down];
}

/// Some layers of one shape. They share their buffers, and their K and V.
pub struct Layers {
    /// For each: Q, K, V, the output, the gate, and the ways up and down.
    weights: Vec<[Linear; 7]>,
    /// Of those.
    pub bytes: [usize; 7],
    pub values: [usize; 7],
    norm: Norm,
    head_norm: Norm,
    layer: KvLayer,
    pub x: Buffer,
    /// The normed stream, Q, K, V, what attention gives, the inside of the MLP, and the rotations.
    buffers: [Buffer; 7],
}

impl Layers {
    /// Loads copies of one layer until they take so many `bytes`.
    pub fn load(
        backend: &mut dyn Backend,
        plan: &mut Plan,
        dtype: DType,
        [hidden, inside]: [usize; 2],
        bytes: usize,
    ) -> Result<Self, Error> {
        let (mut random, kv) = (Random(1), hidden / SHARING);
        let mut matrix = |rows, columns| random.matrix(dtype, rows, columns);
        let (square, narrow, up) =
            (matrix(hidden, hidden)?, matrix(kv, hidden)?, matrix(inside, hidden)?);
        let tensors = [&square, &narrow, &narrow, &square, &up, &up, &matrix(hidden, inside)?];
        let mut weights = Vec::new();
        for _ in 0..bytes.div_ceil(tensors.iter().map(|it| it.byte_len()).sum()) {
            let loaded = tensors
                .iter()
                .map(|it| Ok(Linear { weight: backend.load_matrix(it)?, bias: None }));
            weights.push(
                loaded.collect::<Result<Vec<_>, Error>>()?.try_into().expect("there are seven"),
            );
        }
        let [norm, head_norm] = [hidden, HEAD_DIM]
            .map(|len| Norm { weight: backend.load_vector(&random.values(len)), eps: 1e-6 });
        let (heads, kv_heads) = (hidden / HEAD_DIM, kv / HEAD_DIM);
        let group =
            plan.group(KvGroup { layers: 1, heads, kv_heads, head_dim: HEAD_DIM, window: None });
        Ok(Self {
            weights,
            bytes: tensors.map(|it| it.byte_len()),
            values: tensors.map(|it| it.rows() * it.cols()),
            norm,
            head_norm,
            layer: KvLayer { group, index: 0, scale: 0.125, cap: None, sinks: None },
            x: plan.buffer(Height::Tokens, hidden),
            buffers: [hidden, hidden, kv, kv, hidden, inside, HEAD_DIM]
                .map(|it| plan.buffer(Height::Tokens, it)),
        })
    }

    /// Stores random K and V at the positions before `depth`, so many at a time.
    pub fn fill_pages(&self, ops: &mut dyn Executor, plan: &Plan, depth: usize, step: usize) {
        let (k, mut random) = (self.buffers[2], Random(2));
        for start in (0..depth).step_by(step) {
            let len = step.min(depth - start);
            ops.write(k, &random.values(len * plan.buffers[k.0].width));
            ops.store_kv(&batch(start, len), self.layer, k, k);
        }
    }

    /// Gives a step its stream and its rotations.
    pub fn begin(&self, ops: &mut dyn Executor, stream: &[f32], rotations: &[f32]) {
        ops.write(self.x, stream);
        ops.write(self.buffers[6], rotations);
    }

    /// Runs one stage of a layer. Their `index` goes round.
    pub fn run(&self, ops: &mut dyn Executor, batch: &Batch, index: usize, stage: Stage) {
        let [q, k, v, output, gate, up, down] = self.weights[index % self.weights.len()];
        let (x, [normed, queries, keys, values, attended, inside, rotations]) =
            (self.x, self.buffers);
        let prepared = |x| Heads {
            x,
            head_dim: HEAD_DIM,
            norm: Some((x, self.head_norm)),
            rotations: Some(rotations),
        };
        match stage {
            Stage::Qkv => {
                ops.norm_for_products(x, self.norm, normed);
                ops.linear(normed, &[(q, queries), (k, keys), (v, values)]);
            }
            Stage::Attention => {
                ops.store_heads(
                    batch,
                    self.layer,
                    [prepared(keys), Heads::plain(values, HEAD_DIM)],
                );
                ops.attend_heads(batch, Rows::All, self.layer, prepared(queries), attended);
            }
            Stage::Output => ops.linear_add(attended, output, x),
            Stage::Gate => {
                ops.norm_for_products(x, self.norm, normed);
                ops.glu(normed, Glu { gate: Some(gate), up, activation: Activation::Silu }, inside);
            }
            Stage::Down => ops.linear_add(inside, down, x),
        }
    }
}

/// So many rows of the one sequence, whose pages are numbered in order.
pub fn batch(start: usize, len: usize) -> Batch {
    let pages = [Vec::from_iter(0..(start + len).div_ceil(PAGE_TOKENS) as PageId)];
    Batch::of(Chunk { tokens: &vec![0; len], start, pages: &pages, ..Chunk::default() })
}
