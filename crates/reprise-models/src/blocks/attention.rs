//! Grouped-query attention.

use reprise_backend::{Activation, Buffer, KvLayer, Linear, Norm};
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
    head_dim: usize,
    temperature: Option<Temperature>,
    indexer: Option<Indexer>,
    output: Output,
    is_last_writer: bool,
    is_encoder: bool,
}

/// What becomes of a projection before it attends or is stored.
#[derive(Clone, Copy)]
struct Heads {
    from: Buffer,
    norm: Option<Norm>,
    rotations: Option<Buffer>,
    to: Buffer,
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
        let heads = |loader: &mut Loader<'_>, from, norm| {
            let norm = loader.has(norm).then(|| loader.norm_of(norm, head_dim)).transpose()?;
            Ok::<_, Error>(Heads { from, norm, rotations, to: from })
        };

        let q = project(loader, "attn.q", width)?;
        let mut kv = None;
        if shape.kv_from.is_none() {
            let k = project(loader, "attn.k", kv_width)?;
            let from = if loader.has("attn.v") { project(loader, "attn.v", kv_width)? } else { k };
            let v =
                Heads { from, norm: None, rotations: None, to: loader.buffer("attn.v", kv_width) };
            kv = Some([heads(loader, k, "attn.k_norm")?, v]);
        }
        let gates = [("attn.gate", width), ("attn.head_gate", shape.heads)];
        let gate = gates.into_iter().find(|(name, _)| loader.has(name));
        let gate = gate.map(|(name, width)| project(loader, name, width)).transpose()?;
        let sinks = loader.optional_vector("attn.sinks", shape.heads)?;
        if loader.has("attn.head_gate") {
            loader.need_extras("a gate for each head")?;
            head_dim.is_multiple_of(16).then_some(()).ok_or(Error::Layers)?;
        }
        shape.cap.map_or(Ok(()), |_| loader.need_extras("a cap on attention scores"))?;
        shape.temperature.map_or(Ok(()), |_| loader.need_extras("an attention temperature"))?;
        let Place { group, index } = loader.kv_place(shape.kv_from);
        Ok(Self {
            projections,
            q: heads(loader, q, "attn.q_norm")?,
            kv,
            gate,
            layer: KvLayer { group, index, scale: shape.scale, cap: shape.cap, sinks },
            head_dim,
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
        if let Some([_, v]) = &mut self.kv {
            v.norm = Some(loader.norm_with(&vec![1.0; self.head_dim]));
        }
        self
    }

    /// Attends from `normed`, after storing every row's K and V unless this is an encoder.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        step.ops.linear(step.normed, &self.projections);
        // V may be made from K's projection, so it goes first. The rotations go last, where a device can
        // join them with the store.
        let all = || [self.q].into_iter().chain(self.kv.into_iter().flat_map(|[k, v]| [v, k]));
        for Heads { from, norm, to, .. } in all() {
            norm.inspect(|&norm| step.ops.rms_norm(from, norm, to));
        }
        if let Some(Temperature { slope, period }) = self.temperature {
            let batch = step.batch;
            step.extra_ops().scale_by_position(batch, self.q.to, slope, period);
        }
        for Heads { rotations, to, .. } in all() {
            rotations.inspect(|&rotations| step.ops.rotate(to, self.head_dim, rotations));
        }
        if let Some([k, v]) = self.kv {
            if self.is_encoder {
                let (batch, qkv) = (step.batch, [self.q.to, k.to, v.to]);
                step.encoder_ops().attend_both_ways(batch, self.layer, qkv, self.output.values);
                return self.output;
            }
            step.ops.store_kv(step.batch, self.layer, k.to, v.to);
        }
        let index_queries = self.indexer.as_ref().map(|indexer| indexer.store(step));
        if self.is_last_writer {
            step.keep_output_rows(self.gate.into_iter().chain(index_queries).chain([self.q.to]));
        }
        match &self.indexer {
            Some(indexer) => indexer.attend(step, self.layer, self.q.to, self.output.values),
            None => {
                step.ops.attend(step.batch, step.rows, self.layer, self.q.to, self.output.values)
            }
        }
        if let Some(gate) = self.gate {
            step.ops.gate(self.output.values, Activation::Sigmoid, gate);
        }
        self.output
    }
}
