//! One layer of a vision encoder: attention and an MLP, with a norm before each, and in Gemma 4 after each too.

use reprise_backend::{Activation, Batch, Buffer, Executor, KvLayer, Rows};
use reprise_formats::{DType, Tensor, VisionConfig, VisionRope};

use super::loader::{Loader, Norm, Projection};
use crate::Error;
use crate::layer::activation;
use crate::rope::Rope;

pub struct Layer {
    attention_norm: Norm,
    q: Heads,
    k: Heads,
    v: Heads,
    kv: KvLayer,
    out: Projection,
    post_attention_norm: Option<Norm>,
    mlp_norm: Norm,
    gate: Option<Projection>,
    up: Projection,
    down: Projection,
    activation: Activation,
    post_mlp_norm: Option<Norm>,
    x: Buffer,
    normed: Buffer,
    attended: Buffer,
}

/// The queries, the keys or the values.
struct Heads {
    projection: Projection,
    norm: Option<Norm>,
    rope: Option<Rope>,
    head_dim: usize,
}

impl Layer {
    pub fn load(loader: &mut Loader<'_>, index: usize, rope: Option<Rope>) -> Result<Self, Error> {
        let config = loader.config;
        let VisionConfig { hidden_size: hidden, mlp_size, norm_eps: eps, .. } = *config;
        let name = |part: &str| format!("layers.{index}.{part}");
        let gate = name("mlp.gate");
        Ok(Self {
            attention_norm: loader.norm(&name("attn_norm"), hidden, eps)?,
            q: Heads::load(loader, &name("attn.q"), "q", rope)?,
            k: Heads::load(loader, &name("attn.k"), "k", rope)?,
            v: Heads::load(loader, &name("attn.v"), "v", None)?,
            kv: KvLayer {
                group: 0,
                index: index % 2,
                scale: config.attention_scale,
                cap: None,
                sinks: None,
            },
            out: loader.projection(&name("attn.out"), [hidden, hidden], "branch")?,
            post_attention_norm: loader.optional_norm(&name("attn_post_norm"), hidden, eps)?,
            mlp_norm: loader.norm(&name("mlp_norm"), hidden, eps)?,
            gate: loader
                .find(&gate)
                .map(|_| loader.projection(&gate, [mlp_size, hidden], "gate"))
                .transpose()?,
            up: loader.projection(&name("mlp.up"), [mlp_size, hidden], "up")?,
            down: loader.projection(&name("mlp.down"), [hidden, mlp_size], "branch")?,
            activation: activation(config.activation)?,
            post_mlp_norm: loader.optional_norm(&name("mlp_post_norm"), hidden, eps)?,
            x: loader.stream(),
            normed: loader.buffer("normed", hidden),
            attended: loader.buffer("attended", hidden),
        })
    }

    /// Stores the K and V of a piece.
    pub fn store(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.attention_norm.apply(ops, self.x, self.normed);
        let [k, v] = [&self.k, &self.v].map(|heads| heads.apply(ops, self.normed));
        ops.store_kv(batch, self.kv, k, v);
    }

    /// Takes a piece through the layer, once all the tile's pieces are stored.
    pub fn apply(&self, ops: &mut dyn Executor, batch: &Batch) {
        self.attention_norm.apply(ops, self.x, self.normed);
        let q = self.q.apply(ops, self.normed);
        ops.attend(batch, Rows::All, self.kv, q, self.attended);
        self.add(ops, self.attended, self.out, self.post_attention_norm);

        self.mlp_norm.apply(ops, self.x, self.normed);
        let inside = match self.gate {
            Some(gate) => {
                let [gates, values] = [gate, self.up].map(|it| it.apply(ops, self.normed));
                ops.gate(values, self.activation, gates);
                values
            }
            None => self.up.apply_activated(ops, self.normed, self.activation),
        };
        self.add(ops, inside, self.down, self.post_mlp_norm);
    }

    /// `x += norm(projection(values))`, or without the norm.
    fn add(
        &self,
        ops: &mut dyn Executor,
        values: Buffer,
        projection: Projection,
        norm: Option<Norm>,
    ) {
        let Some(norm) = norm else { return projection.add_to(ops, values, self.x) };
        let branch = projection.apply(ops, values);
        norm.apply(ops, branch, branch);
        ops.add(branch, self.x);
    }
}

impl Heads {
    fn load(
        loader: &mut Loader<'_>,
        name: &str,
        role: &'static str,
        rope: Option<Rope>,
    ) -> Result<Self, Error> {
        let config = loader.config;
        let (hidden, head_dim) = (config.hidden_size, config.head_dim());
        let is_split = rope.is_some() && matches!(config.rope, Some(VisionRope::Split(_)));
        let in_order = |tensor: &Tensor| match is_split {
            true => paired_across_halves(tensor, head_dim),
            false => Ok(tensor.clone()),
        };
        let weight = in_order(loader.weight(name, &[hidden, hidden])?)?;
        let mut norm = None;
        if let Some(weights) = loader.values(&format!("{name}_norm.weight"), head_dim)? {
            let bytes = weights.into_iter().flat_map(f32::to_le_bytes).collect();
            let weights = in_order(&Tensor::from_bytes(name, DType::F32, &[head_dim, 1], bytes)?)?;
            let weight = loader.backend.load_vector(&weights.to_f32()?);
            norm = Some(Norm::Rms(reprise_backend::Norm { weight, eps: config.norm_eps }));
        }
        Ok(Self { projection: loader.projection_with(name, &weight, role)?, norm, rope, head_dim })
    }

    fn apply(&self, ops: &mut dyn Executor, x: Buffer) -> Buffer {
        let heads = self.projection.apply(ops, x);
        self.norm.inspect(|norm| norm.apply(ops, heads, heads));
        self.rope.inspect(|rope| ops.rotate(heads, self.head_dim, rope.rotations));
        heads
    }
}

/// Gemma 4 turns a head's first half by the column and its second by the row, each as a head of its own. In another order
/// of the quarters that is the usual rotation, and queries and keys in the same order give the same scores.
fn paired_across_halves(tensor: &Tensor, head_dim: usize) -> Result<Tensor, Error> {
    if tensor.scales().is_some() {
        let problem =
            "this vision encoder cannot run in FP8; use the model's BF16 weights, or a GGUF file";
        return Err(reprise_backend::Error::Unsupported(problem.into()).into());
    }
    let mut stored = vec![0; tensor.byte_len()];
    tensor.read_rows(0..tensor.rows(), &mut stored)?;
    let quarters: Vec<_> = stored.chunks(head_dim / 4 * tensor.row_bytes()).collect();
    let ordered: Vec<_> =
        quarters.chunks(4).flat_map(|head| [2, 0, 3, 1].map(|it| head[it])).collect();
    Ok(Tensor::from_bytes(tensor.name(), tensor.dtype(), tensor.shape(), ordered.concat())?)
}
