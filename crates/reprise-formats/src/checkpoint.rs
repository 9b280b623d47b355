//! A whole model, whatever its format.

use std::collections::BTreeMap;

use crate::{
    Config, DType, DraftHead, Error, Family, Pooler, SamplingDefaults, Tensor, TextAssets, Weights,
};

/// A model's settings and tensors, the same for every format.
///
/// Matrices are `[outputs, inputs]`, and a norm's weight is what it multiplies by. Each name below is followed by
/// `.weight`, and by `.bias` where the model has one. A tensor exists only if the model computes with it.
///
/// | where | names |
/// | --- | --- |
/// | at the top | `embed`, `norm`, `output` (unless tied); Gemma 4: `per_layer.{embed,projection,norm}` |
/// | under `layers.N.` | `attn_norm`, `mlp_norm`; Gemma: `attn_post_norm`, `mlp_post_norm` |
/// | attention | `attn.{q,k,v,out,q_norm,k_norm,gate,sinks}`; without `v`, the keys serve as values |
/// | DeltaNet | `delta.{qkv,z,a,b,out,conv,norm}`, `delta.decay` (`-exp(A_log)`), `delta.step` (`dt_bias`) |
/// | latent attention | `attn.{q_down,q_norm,q,latent,latent_norm,k_rotated,out}`, and for each head `attn.{k,v}.H` |
/// | Mamba2, convolutions | `mamba.{xbc,dt,z,taps,bias,decay,step,skip,norm,out}`, `conv.{b,c,x,taps,bias,out}` |
/// | several streams | `{attn,mlp}_mixture.{norm,down,up,shares}`, and at the top `out_mixture.{norm,down,up}` |
/// | indexer, n-grams | `indexer.{q,k,q_norm,k_norm}`, `ngram.{key,value,taps,key_norm,query_norm,conv_norm}`, and at the top `ngram.table` |
/// | MLP and experts | `mlp.{gate,up,down}`, `mlp.share` (a shared expert's gate), `router`, `experts.E.{gate,up,down}` |
/// | Gemma 4 | `scale`, `per_layer.{gate,out,norm}` |
/// | Gemma 4's experts | `router_norm`, `expert_scale`, `experts_norm`, `experts_post_norm`, `dense_post_norm` |
/// | encoders | `positions`, `token_types`, `embed_norm`; BERT has only the norms after its blocks, and no `mlp.gate` |
/// | a pooler | the names of its [stages](crate::Stage) |
#[derive(Debug)]
pub struct Checkpoint {
    /// The family that it belongs to.
    pub family: &'static Family,
    /// The network's sizes.
    pub config: Config,
    /// The vocabulary and chat templates.
    pub text: TextAssets,
    /// The sampling settings that the model recommends.
    pub sampling: SamplingDefaults,
    /// Present in an embedder or a reranker, and so in every encoder.
    pub pooler: Option<Pooler>,
    /// Why a decoder has no pooler although its files describe one.
    pub pooler_problem: Option<String>,
    /// The draft head among its own tensors, or why that cannot be read.
    pub draft_head: Option<Result<DraftHead, String>>,
    pub(crate) format: &'static str,
    /// Whether its GGUF file has one too, as Ollama's have.
    pub(crate) holds_vision_encoder: bool,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

impl Checkpoint {
    /// `"GGUF"` or `"safetensors"`.
    pub fn format(&self) -> &'static str {
        self.format
    }

    /// Its sizes and tensors.
    pub fn weights(&self) -> Weights<'_> {
        Weights { graph: self.family.graph, config: &self.config, tensors: &self.tensors }
    }

    /// Every tensor that the model computes with, ordered by name.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.values()
    }

    /// A quantised type that the model has. One that it was trained in, as gpt-oss's experts were, does not count.
    pub fn quantised_type(&self) -> Option<DType> {
        let is_native = |dtype| Some(dtype) == self.family.native_type;
        let is_quantised = |tensor: &&Tensor| {
            tensor.scales().is_some() || tensor.dtype().is_quantised() && !is_native(tensor.dtype())
        };
        self.tensors().find(is_quantised).map(Tensor::dtype)
    }

    /// The tensor of this name, whatever its shape.
    pub fn find_tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The tensor of this name, which must exist and have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<&Tensor, Error> {
        self.weights().tensor(name, shape)
    }

    /// The tensor of this name, which must have this shape if it exists.
    pub fn optional_tensor(&self, name: &str, shape: &[usize]) -> Result<Option<&Tensor>, Error> {
        self.weights().optional_tensor(name, shape)
    }
}
