//! How the blocks that families share are stored.

use crate::export::Order;
use crate::tensor::Interleaving;
use crate::weights::{Bias, Weights};
use crate::{Attention, Error, Experts, Layer, Mixer, Tensor};

/// How a family stores attention.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub qkv_bias: Bias,
    pub out_bias: Bias,
    /// Whether queries and keys have a norm.
    pub has_norms: bool,
    /// Whether each head's query is followed by its output gate.
    pub has_gate: bool,
    pub has_values: bool,
    /// Whether GGUF stores the rows of queries and keys with RoPE's pairs side by side.
    pub is_interleaved: bool,
    /// Whether queries, keys and values are written to GGUF as one tensor.
    pub is_fused: bool,
}

pub(super) const PLAIN: Heads = Heads {
    qkv_bias: Bias::Never,
    out_bias: Bias::Never,
    has_norms: false,
    has_gate: false,
    has_values: true,
    is_interleaved: false,
    is_fused: false,
};
const BIAS: Bias = Bias::If("attention_bias");
pub(super) const BIASED: Heads = Heads { qkv_bias: BIAS, out_bias: BIAS, ..PLAIN };
pub(super) const NORMED: Heads = Heads { has_norms: true, ..BIASED };

/// Attention, if the layer has it.
pub(super) fn attention(w: &mut Weights, layer: &Layer, heads: Heads) -> Result<(), Error> {
    let Mixer::Attention(a) = &layer.mixer else { return Ok(()) };
    let owns_kv = a.kv_from.is_none();
    let names = [
        ("q", w.spelled("self_attn.q_proj", "attn_q"), true),
        ("k", w.spelled("self_attn.k_proj", "attn_k"), owns_kv),
        ("v", w.spelled("self_attn.v_proj", "attn_v"), owns_kv && heads.has_values),
    ];
    let fused = w.spelled("self_attn.qkv_proj", "attn_qkv");
    if w.has(&format!("{fused}.weight")) {
        let (q, kv) = (a.heads * a.head_dim, a.kv_heads * a.head_dim);
        let sizes = [if heads.has_gate { 2 * q } else { q }, kv, kv];
        for (part, whole) in w.take_linear(fused, heads.qkv_bias)? {
            for (tensor, (ours, _, is_used)) in whole.split(&sizes)?.into_iter().zip(names) {
                if is_used {
                    put_projection(w, a, heads, ours, part, tensor)?;
                }
            }
        }
    } else {
        for (ours, stored, is_used) in names {
            if !is_used {
                w.skip(&format!("{stored}.weight"));
                continue;
            }
            for (part, tensor) in w.take_linear(stored, heads.qkv_bias)? {
                put_projection(w, a, heads, ours, part, tensor)?;
            }
        }
    }
    if heads.has_norms {
        w.norm_of(a.head_dim, "attn.q_norm", "self_attn.q_norm", "attn_q_norm")?;
        if owns_kv {
            w.norm_of(a.head_dim, "attn.k_norm", "self_attn.k_norm", "attn_k_norm")?;
        } else {
            w.skip("attn_k_norm.weight");
        }
    }
    w.linear("attn.out", "self_attn.o_proj", "attn_output", heads.out_bias)
}

fn put_projection(
    w: &mut Weights,
    a: &Attention,
    heads: Heads,
    ours: &str,
    part: &str,
    mut tensor: Tensor,
) -> Result<(), Error> {
    let gguf = format!("attn_{}.{part}", if heads.is_fused { "qkv" } else { ours });
    w.export(&gguf, &tensor);
    if heads.has_gate && ours == "q" {
        let [query, gate] = tensor.alternate(a.heads * a.head_dim, a.head_dim)?;
        w.put(&format!("attn.gate.{part}"), gate);
        tensor = query;
    }
    if heads.is_interleaved && ours != "v" {
        let pairs = a.rope.as_ref().map_or(a.head_dim, |rope| rope.dims) / 2;
        let order = Interleaving { head_dim: a.head_dim, pairs };
        if w.is_gguf() {
            tensor = tensor.interleaved(order)?;
        }
        let len = if ours == "q" { a.heads } else { a.kv_heads } * a.head_dim;
        let source = Box::new(move |row| order.plain_row(row));
        w.reorder(&gguf, Order { len, is_of_columns: false, source });
    }
    w.put(&format!("attn.{ours}.{part}"), tensor);
    Ok(())
}

pub(super) fn mlp_norm(w: &mut Weights) -> Result<(), Error> {
    w.norm("mlp_norm", "post_attention_layernorm", "ffn_norm")
}

pub(super) fn mlp(w: &mut Weights, bias: Bias) -> Result<(), Error> {
    w.linear("mlp.gate", "mlp.gate_proj", "ffn_gate", bias)?;
    w.linear("mlp.up", "mlp.up_proj", "ffn_up", bias)?;
    w.linear("mlp.down", "mlp.down_proj", "ffn_down", bias)
}

/// Experts without biases, which transformers keeps in `module`.
pub(super) fn experts(w: &mut Weights, experts: &Experts, module: &str) -> Result<(), Error> {
    let fused = format!("{module}.gate_up_proj");
    let fused = w.spelled(&fused, "ffn_gate_up_exps.weight");
    if w.has(fused) {
        for (e, both) in w.take(fused)?.unstack(experts.count)?.iter().enumerate() {
            for (tensor, ours) in both.split(&[experts.size; 2])?.into_iter().zip(["gate", "up"]) {
                w.put_expert(e, ours, "weight", tensor);
            }
        }
        let down = format!("{module}.down_proj");
        return stacked(w, experts, "down", "weight", w.spelled(&down, "ffn_down_exps.weight"));
    }
    for (ours, number) in [("gate", "w1"), ("up", "w3"), ("down", "w2")] {
        if w.is_gguf() && !w.has(&format!("ffn_{ours}.0.weight")) {
            stacked(w, experts, ours, "weight", &format!("ffn_{ours}_exps.weight"))?;
            continue;
        }
        // Mixtral numbers its matrices, and its first GGUF files have a tensor for each.
        let is_numbered = w.has(&format!("{module}.0.w1.weight"));
        let hf = if is_numbered { number.into() } else { format!("{ours}_proj") };
        for e in 0..experts.count {
            let names = (format!("{module}.{e}.{hf}.weight"), format!("ffn_{ours}.{e}.weight"));
            let tensor = w.take(w.spelled(&names.0, &names.1))?;
            w.put_expert(e, ours, "weight", tensor);
        }
    }
    Ok(())
}

/// One tensor of each expert, from a stack of them.
pub(super) fn stacked(
    w: &mut Weights,
    experts: &Experts,
    ours: &str,
    part: &str,
    stored: &str,
) -> Result<(), Error> {
    for (e, tensor) in w.take(stored)?.unstack(experts.count)?.into_iter().enumerate() {
        w.put_expert(e, ours, part, tensor);
    }
    Ok(())
}
