//! Grouped-query attention.

use reprise_backend::{Activation, Buffer, Heads, KvLayer, Linear};
use reprise_formats::Temperature;

use super::indexer::Indexer;
use crate::Error;
use crate::layer::{Output, Step};
use crate::layout::Place;
use crate::loader::Loader;

pub struct Attention {
    /// Of Q, and of K, V and the gate as far as the layer has them.
    projections: Vec<(Linear, Buffer)>,
    q: Heads,
    /// A layer that reads another's K and V has none.
    kv: Option<[Heads; 2]>,
    gate: Option<Buffer>,
    layer: KvLayer,
    temperature: Option<Temperature>,
    indexer: Option<Indexer>,
    output: Output,
    is_last_writer: bool,
    is_encoder: bool,
}

impl Attention {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let shape = loader.attention()?;
        let (hidden, head_dim) = (loader.config.hidden_size, shape.head_dim);
        let (width, kv_width) = (shape.heads * head_dim, shape.kv_heads * head_dim);
        let rotations = shape.rope.as_ref().map(|rope| loader.rope(rope).rotations);
        let mut projections = Vec::new();
        let mut project = |loader: &mut Loader<'_>, name: &'static str, width| {
            let buffer = loader.buffer(name, width);
            projections.push((loader.linear(name, width, hidden)?, buffer));
            Ok::<_, Error>(buffer)
        };
        let heads = |loader: &mut Loader<'_>, x, norm| {
            let norm = loader.has(norm).then(|| loader.norm_of(norm, head_dim)).transpose()?;
            Ok::<_, Error>(Heads { x, head_dim, norm: norm.map(|norm| (x, norm)), rotations })
        };

        let q = project(loader, "attn.q", width)?;
        let mut kv = None;
        if shape.kv_from.is_none() {
            let k = project(loader, "attn.k", kv_width)?;
            let v = match loader.has("attn.v") {
                true => project(loader, "attn.v", kv_width)?,
                false => loader.buffer("attn.v", kv_width),
            };
            let v = Heads::plain(v, head_dim);
            kv = Some([heads(loader, k, "attn.k_norm")?, v]);
        }
        let gates = [("attn.gate", width), ("attn.head_gate", shape.heads)];
        let gate = gates.into_iter().find(|(name, _)| loader.has(name));
        let gate = gate.map(|(name, width)| project(loader, name, width)).transpose()?;
        let sinks = loader.optional_vector("attn.sinks", shape.heads)?;
        if loader.has("attn.head_gate") {
            head_dim.is_multiple_of(16).then_some(()).ok_or(Error::Layers)?;
        }
        let Place { group, index } = loader.kv_place(shape.kv_from);
        Ok(Self {
            projections,
            q: heads(loader, q, "attn.q_norm")?,
            kv,
            gate,
            layer: KvLayer { group, index, scale: shape.scale, cap: shape.cap, sinks },
            temperature: shape.temperature,
            indexer: shape.indexer.map(|it| Indexer::load(loader, it)).transpose()?,
            output: Output {
                values: loader.buffer("attended", width),
                projection: loader.linear("attn.out", hidden, width)?,
            },
            is_last_writer: loader.is_last_writer(),
            is_encoder: loader.plan.is_encoder,
        })
    }

    /// Normalises each head of V, with no weights. Without a projection of its own, V is then made from K's.
    pub fn with_value_norm(mut self, loader: &mut Loader<'_>) -> Self {
        if let Some([k, v]) = &mut self.kv {
            let from = if loader.has("attn.v") { v.x } else { k.x };
            v.norm = Some((from, loader.norm_with(&vec![1.0; v.head_dim])));
        }
        self
    }

    /// Attends from `normed`, after storing every row's K and V unless this is an encoder.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        step.ops.linear(step.normed, &self.projections);
        let (mut q, out) = (self.q, self.output.values);
        if let Some(Temperature { slope, period }) = self.temperature {
            Heads { rotations: None, ..q }.prepare(step.ops);
            step.ops.scale_by_position(step.batch, q.x, slope, period);
            q.norm = None;
        }
        if let Some([k, v]) = self.kv {
            if self.is_encoder {
                let [q, v, k] = [q, v, k].map(|heads| heads.prepare(step.ops));
                step.ops.attend_both_ways(step.batch, self.layer, [q, k, v], out);
                return self.output;
            }
            step.ops.store_heads(step.batch, self.layer, [k, v]);
        }
        let index_queries = self.indexer.as_ref().map(|indexer| indexer.store(step));
        if self.is_last_writer {
            step.keep_output_rows(self.gate.into_iter().chain(index_queries).chain([q.x]));
        }
        match &self.indexer {
            Some(indexer) => {
                let q = q.prepare(step.ops);
                indexer.attend(step, self.layer, q, out);
            }
            None => step.ops.attend_heads(step.batch, step.rows, self.layer, q, out),
        }
        if let Some(gate) = self.gate {
            step.ops.gate(self.output.values, Activation::Sigmoid, gate);
        }
        self.output
    }
}
