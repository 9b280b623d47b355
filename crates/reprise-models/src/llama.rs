//! Llama 1 to 3, SmolLM2 and their kin.

use reprise_backend::{Batch, Buffer, Executor, Matrix, Rows};

use crate::blocks::{Attention, Buffers, Mlp, RmsNorm, Rope};
use crate::loader::Loader;
use crate::{Error, Family};

struct Llama {
    embedding: Matrix,
    rope: Rope,
    layers: Vec<Layer>,
    norm: RmsNorm,
    buffers: Buffers,
}

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: Mlp,
}

pub fn load(loader: &mut Loader<'_>) -> Result<Box<dyn Family>, Error> {
    let group = Attention::group(loader, loader.config.layers);
    let mut layers = Vec::new();
    for i in 0..loader.config.layers {
        layers.push(Layer {
            attention_norm: RmsNorm::load(loader, &format!("layers.{i}.attn_norm"))?,
            attention: Attention::load(loader, &format!("layers.{i}.attn"), group, i)?,
            mlp_norm: RmsNorm::load(loader, &format!("layers.{i}.mlp_norm"))?,
            mlp: Mlp::load(loader, &format!("layers.{i}.mlp"))?,
        });
    }
    Ok(Box::new(Llama {
        embedding: loader.embedding()?,
        rope: Rope::load(loader),
        layers,
        norm: RmsNorm::load(loader, "norm")?,
        buffers: Buffers::new(loader),
    }))
}

impl Family for Llama {
    fn forward(&self, ops: &mut dyn Executor, batch: &Batch) -> Buffer {
        let buffers = &self.buffers;
        ops.embed(batch, self.embedding, buffers.x);
        self.rope.prepare(ops, batch);
        for (i, layer) in self.layers.iter().enumerate() {
            let rows = if i + 1 == self.layers.len() { Rows::Outputs } else { Rows::All };
            layer.attention_norm.apply(ops, buffers);
            layer.attention.apply(ops, batch, rows, &self.rope, buffers);
            layer.mlp_norm.apply(ops, buffers);
            layer.mlp.apply(ops, buffers);
        }
        self.norm.apply(ops, buffers);
        buffers.normed
    }
}
