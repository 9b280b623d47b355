//! How the blocks that families share are stored.

use crate::tensor::Interleaving;
use crate::tensor_map::layout::Permutation;
use crate::tensor_map::{Bias, TensorMap};
use crate::{Attention, Error, Experts, Layer, Mixer, Tensor};

/// How a family stores attention.
#[derive(Clone, Copy)]
pub(super) struct AttentionLayout {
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
    /// What transformers calls the module, and within it the output's projection and the two norms.
    pub names: [&'static str; 4],
}

pub(super) const PLAIN: AttentionLayout = AttentionLayout {
    qkv_bias: Bias::Never,
    out_bias: Bias::Never,
    has_norms: false,
    has_gate: false,
    has_values: true,
    is_interleaved: false,
    is_fused: false,
    names: ["self_attn", "o_proj", "q_norm", "k_norm"],
};
const BIAS: Bias = Bias::If("attention_bias");
pub(super) const BIASED: AttentionLayout =
    AttentionLayout { qkv_bias: BIAS, out_bias: BIAS, ..PLAIN };
pub(super) const NORMED: AttentionLayout = AttentionLayout { has_norms: true, ..BIASED };

/// Attention, if the layer has it.
pub(super) fn attention(
    map: &mut TensorMap,
    layer: &Layer,
    layout: AttentionLayout,
) -> Result<(), Error> {
    let Mixer::Attention(a) = &layer.mixer else { return Ok(()) };
    let owns_kv = a.kv_from.is_none();
    let [module, out, q_norm, k_norm] = layout.names;
    let [q, k, v, qkv, out, q_norm, k_norm] =
        ["q_proj", "k_proj", "v_proj", "qkv_proj", out, q_norm, k_norm]
            .map(|it| format!("{module}.{it}"));
    let names = [
        ("q", map.by_format(&q, "attn_q"), true),
        ("k", map.by_format(&k, "attn_k"), owns_kv),
        ("v", map.by_format(&v, "attn_v"), owns_kv && layout.has_values),
    ];
    let fused = map.by_format(&qkv, "attn_qkv");
    if map.has(&format!("{fused}.weight")) {
        let (q, kv) = (a.heads * a.head_dim, a.kv_heads * a.head_dim);
        let sizes = [if layout.has_gate { 2 * q } else { q }, kv, kv];
        for (part, whole) in map.take_linear(fused, layout.qkv_bias)? {
            for (tensor, (ours, _, is_used)) in whole.split(&sizes)?.into_iter().zip(names) {
                if is_used {
                    put_projection(map, a, layout, ours, part, tensor)?;
                }
            }
        }
    } else {
        for (ours, stored, is_used) in names {
            if !is_used {
                map.skip(&format!("{stored}.weight"));
                map.skip(&format!("{stored}.bias"));
                continue;
            }
            for (part, tensor) in map.take_linear(stored, layout.qkv_bias)? {
                put_projection(map, a, layout, ours, part, tensor)?;
            }
        }
    }
    if layout.has_norms {
        map.norm_of(a.head_dim, "attn.q_norm", &q_norm, "attn_q_norm")?;
        if owns_kv {
            map.norm_of(a.head_dim, "attn.k_norm", &k_norm, "attn_k_norm")?;
        } else {
            map.skip(&format!("{}.weight", map.by_format(&k_norm, "attn_k_norm")));
        }
    }
    map.linear("attn.out", &out, "attn_output", layout.out_bias)
}

fn put_projection(
    map: &mut TensorMap,
    a: &Attention,
    layout: AttentionLayout,
    ours: &str,
    part: &str,
    mut tensor: Tensor,
) -> Result<(), Error> {
    let gguf = format!("attn_{}.{part}", if layout.is_fused { "qkv" } else { ours });
    map.gguf_stores(&gguf, &tensor);
    if layout.has_gate && ours == "q" {
        let [query, gate] = tensor.alternate(a.heads * a.head_dim, a.head_dim)?;
        map.put(&format!("attn.gate.{part}"), gate);
        tensor = query;
    }
    if layout.is_interleaved && ours != "v" {
        let pairs = a.rope.as_ref().map_or(a.head_dim, |rope| rope.dims) / 2;
        let order = Interleaving { head_dim: a.head_dim, pairs };
        if map.is_gguf() {
            tensor = tensor.interleaved(order)?;
        }
        let len = if ours == "q" { a.heads } else { a.kv_heads } * a.head_dim;
        let source = Box::new(move |row| order.plain_row(row));
        map.gguf_permutes(&gguf, Permutation { len, is_of_columns: false, source });
    }
    map.put(&format!("attn.{ours}.{part}"), tensor);
    Ok(())
}

/// An encoder's queries, keys and values in one matrix, which a folder calls `module`.
pub(super) fn fused_qkv(map: &mut TensorMap, module: &str, bias: Bias) -> Result<(), Error> {
    let width = map.config.hidden_size;
    fused(map, ["attn.q", "attn.k", "attn.v"], [width; 3], [module, "attn_qkv"], bias)
}

/// An MLP's gates and values in one matrix, which a folder calls `module`.
pub(super) fn fused_gate_and_up(
    map: &mut TensorMap,
    layer: &Layer,
    module: &str,
    bias: Bias,
) -> Result<(), Error> {
    fused(map, ["mlp.gate", "mlp.up"], [layer.mlp_size; 2], [module, "ffn_up"], bias)
}

/// Matrices with these numbers of `rows`, which both formats store as one.
pub(super) fn fused<const N: usize>(
    map: &mut TensorMap,
    ours: [&str; N],
    rows: [usize; N],
    [hf, gguf]: [&str; 2],
    bias: Bias,
) -> Result<(), Error> {
    for (part, whole) in map.take_linear(map.by_format(hf, gguf), bias)? {
        map.gguf_stores(&format!("{gguf}.{part}"), &whole);
        for (tensor, ours) in whole.split(&rows)?.into_iter().zip(ours) {
            map.put(&format!("{ours}.{part}"), tensor);
        }
    }
    Ok(())
}

pub(super) fn mlp_norm(map: &mut TensorMap) -> Result<(), Error> {
    map.norm("mlp_norm", "post_attention_layernorm", "ffn_norm")
}

pub(super) fn mlp(map: &mut TensorMap, bias: Bias) -> Result<(), Error> {
    map.linear("mlp.gate", "mlp.gate_proj", "ffn_gate", bias)?;
    map.linear("mlp.up", "mlp.up_proj", "ffn_up", bias)?;
    map.linear("mlp.down", "mlp.down_proj", "ffn_down", bias)
}

/// The MLP beside a layer's experts, which transformers keeps in `module`.
pub(super) fn shared_expert(
    map: &mut TensorMap,
    module: &str,
    parts: &[&str],
    bias: Bias,
) -> Result<(), Error> {
    parts.iter().try_for_each(|part| {
        map.linear(
            &format!("mlp.{part}"),
            &format!("{module}.{part}_proj"),
            &format!("ffn_{part}_shexp"),
            bias,
        )
    })
}

/// A router whose experts each have a bias, which transformers keeps in `module`.
pub(super) fn biased_router(map: &mut TensorMap, module: &str) -> Result<(), Error> {
    map.weight("router", module, "ffn_gate_inp")?;
    map.parameter("router_bias", &format!("{module}.e_score_correction_bias"), "exp_probs_b.bias")
}

/// Experts without biases, which transformers keeps in `module`.
pub(super) fn experts(map: &mut TensorMap, experts: &Experts, module: &str) -> Result<(), Error> {
    if map.is_adapter() {
        return Ok(());
    }
    let fused = format!("{module}.gate_up_proj");
    let fused = map.by_format(&fused, "ffn_gate_up_exps.weight");
    if map.has(fused) {
        let down = format!("{module}.down_proj");
        return fused_experts(map, experts, [fused, map.by_format(&down, "ffn_down_exps.weight")]);
    }
    separate_experts(map, experts, module, &[("gate", "w1"), ("up", "w3"), ("down", "w2")])
}

/// Experts from two stacks: one of gates followed by values, and one of the ways down.
pub(super) fn fused_experts(
    map: &mut TensorMap,
    experts: &Experts,
    [up, down]: [&str; 2],
) -> Result<(), Error> {
    for (e, both) in map.take(up)?.unstack(experts.count)?.iter().enumerate() {
        for (tensor, ours) in both.split(&[experts.size; 2])?.into_iter().zip(["gate", "up"]) {
            map.put_expert(e, ours, "weight", tensor);
        }
    }
    stacked(map, experts, "down", "weight", down)
}

/// Experts whose `matrices` are not fused. Each is given by its name and by its number.
pub(super) fn separate_experts(
    map: &mut TensorMap,
    experts: &Experts,
    module: &str,
    matrices: &[(&str, &str)],
) -> Result<(), Error> {
    for (ours, number) in matrices {
        if map.is_gguf() && !map.has(&format!("ffn_{ours}.0.weight")) {
            stacked(map, experts, ours, "weight", &format!("ffn_{ours}_exps.weight"))?;
            continue;
        }
        // Mixtral numbers its matrices, and its first GGUF files have a tensor for each.
        let is_numbered = map.has(&format!("{module}.0.w1.weight"));
        let hf = if is_numbered { number.to_string() } else { format!("{ours}_proj") };
        for e in 0..experts.count {
            let names = (format!("{module}.{e}.{hf}.weight"), format!("ffn_{ours}.{e}.weight"));
            let tensor = map.take(map.by_format(&names.0, &names.1))?;
            map.put_expert(e, ours, "weight", tensor);
        }
    }
    Ok(())
}

/// One tensor of each expert, from a stack of them.
pub(super) fn stacked(
    map: &mut TensorMap,
    experts: &Experts,
    ours: &str,
    part: &str,
    stored: &str,
) -> Result<(), Error> {
    for (e, tensor) in map.take(stored)?.unstack(experts.count)?.into_iter().enumerate() {
        map.put_expert(e, ours, part, tensor);
    }
    Ok(())
}

/// Whether layer `n` is the last of each `period`. A period of zero never ends.
pub(super) fn ends_period(n: usize, period: usize) -> bool {
    (n + 1).is_multiple_of(period)
}
