//! The parts that families are made of.

use reprise_backend::{Batch, Buffer, Executor, KvGroup, KvLayer, Linear, Rows, Vector};
use reprise_formats::Config;

use crate::Error;
use crate::loader::Loader;

/// The activations that every layer reuses.
pub struct Buffers {
    /// The residual stream, `[hidden]`.
    pub x: Buffer,
    /// A block's input, `[hidden]`.
    pub normed: Buffer,
    /// `[heads * head_dim]`.
    q: Buffer,
    /// `[kv_heads * head_dim]`.
    k: Buffer,
    /// `[kv_heads * head_dim]`.
    v: Buffer,
    /// `[heads * head_dim]`.
    attended: Buffer,
    /// `[intermediate]`.
    gated: Buffer,
}

impl Buffers {
    pub fn new(loader: &mut Loader<'_>) -> Self {
        let Config { hidden_size, intermediate_size, heads, kv_heads, head_dim, .. } =
            *loader.config;
        Self {
            x: loader.buffer(hidden_size),
            normed: loader.buffer(hidden_size),
            q: loader.buffer(heads * head_dim),
            k: loader.buffer(kv_heads * head_dim),
            v: loader.buffer(kv_heads * head_dim),
            attended: loader.buffer(heads * head_dim),
            gated: loader.buffer(intermediate_size),
        }
    }
}

pub struct RmsNorm {
    weight: Vector,
    eps: f32,
}

impl RmsNorm {
    pub fn load(loader: &mut Loader<'_>, name: &str) -> Result<Self, Error> {
        let weight = loader.vector(&format!("{name}.weight"), loader.config.hidden_size)?;
        Ok(Self { weight, eps: loader.config.norm_eps })
    }

    /// `normed = norm(x)`.
    pub fn apply(&self, ops: &mut dyn Executor, buffers: &Buffers) {
        ops.rms_norm(buffers.x, self.weight, self.eps, buffers.normed);
    }
}

/// Rotary positions. A step computes its own angles, so no table grows with the context limit.
pub struct Rope {
    frequencies: Vector,
    factor: f32,
    rotations: Buffer,
}

impl Rope {
    pub fn load(loader: &mut Loader<'_>) -> Self {
        let frequencies = loader.config.rope.inverse_frequencies();
        Self {
            frequencies: loader.backend.load_vector(&frequencies),
            factor: loader.config.rope.attention_factor(),
            rotations: loader.buffer(2 * frequencies.len()),
        }
    }

    pub fn prepare(&self, ops: &mut dyn Executor, batch: &Batch) {
        ops.rotations(batch, self.frequencies, self.factor, self.rotations);
    }
}

/// Grouped-query attention over all earlier positions.
pub struct Attention {
    q: Linear,
    k: Linear,
    v: Linear,
    out: Linear,
    head_dim: usize,
    layer: KvLayer,
}

impl Attention {
    /// Declares a group of `layers` such layers.
    pub fn group(loader: &mut Loader<'_>, layers: usize) -> usize {
        let Config { heads, kv_heads, head_dim, .. } = *loader.config;
        loader.plan.group(KvGroup { layers, heads, kv_heads, head_dim })
    }

    pub fn load(
        loader: &mut Loader<'_>,
        name: &str,
        group: usize,
        index: usize,
    ) -> Result<Self, Error> {
        let Config { hidden_size, heads, kv_heads, head_dim, .. } = *loader.config;
        Ok(Self {
            q: loader.linear(&format!("{name}.q"), heads * head_dim, hidden_size)?,
            k: loader.linear(&format!("{name}.k"), kv_heads * head_dim, hidden_size)?,
            v: loader.linear(&format!("{name}.v"), kv_heads * head_dim, hidden_size)?,
            out: loader.linear(&format!("{name}.out"), hidden_size, heads * head_dim)?,
            head_dim,
            layer: KvLayer { group, index, scale: 1.0 / (head_dim as f32).sqrt() },
        })
    }

    /// `x += attention(normed)`. Every row's K and V are stored, and only `rows` go on.
    pub fn apply(
        &self,
        ops: &mut dyn Executor,
        batch: &Batch,
        rows: Rows,
        rope: &Rope,
        b: &Buffers,
    ) {
        ops.linear(b.normed, &[(self.q, b.q), (self.k, b.k), (self.v, b.v)]);
        ops.rotate(b.q, self.head_dim, rope.rotations);
        ops.rotate(b.k, self.head_dim, rope.rotations);
        ops.store_kv(batch, self.layer, b.k, b.v);
        if rows == Rows::Outputs {
            ops.keep_outputs(batch, b.q);
            ops.keep_outputs(batch, b.x);
        }
        ops.attend(batch, rows, self.layer, b.q, b.attended);
        ops.linear_add(b.attended, self.out, b.x);
    }
}

/// A SwiGLU feed-forward block.
pub struct Mlp {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Mlp {
    pub fn load(loader: &mut Loader<'_>, name: &str) -> Result<Self, Error> {
        let Config { hidden_size, intermediate_size, .. } = *loader.config;
        Ok(Self {
            gate: loader.linear(&format!("{name}.gate"), intermediate_size, hidden_size)?,
            up: loader.linear(&format!("{name}.up"), intermediate_size, hidden_size)?,
            down: loader.linear(&format!("{name}.down"), hidden_size, intermediate_size)?,
        })
    }

    /// `x += mlp(normed)`.
    pub fn apply(&self, ops: &mut dyn Executor, buffers: &Buffers) {
        ops.swiglu(buffers.normed, self.gate, self.up, buffers.gated);
        ops.linear_add(buffers.gated, self.down, buffers.x);
    }
}
