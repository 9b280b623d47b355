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
}

pub(super) const PLAIN: AttentionLayout = AttentionLayout {
    qkv_bias: Bias::Never,
    out_bias: Bias::Never,
    has_norms: false,
    has_gate: false,
    has_values: true,
    is_interleaved: false,
    is_fused: false,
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
    let names = [
        ("q", map.by_format("self_attn.q_proj", "attn_q"), true),
        ("k", map.by_format("self_attn.k_proj", "attn_k"), owns_kv),
        ("v", map.by_format("self_attn.v_proj", "attn_v"), owns_kv && layout.has_values),
    ];
    let fused = map.by_format("self_attn.qkv_proj", "attn_qkv");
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
        map.norm_of(a.head_dim, "attn.q_norm", "self_attn.q_norm", "attn_q_norm")?;
        if owns_kv {
            map.norm_of(a.head_dim, "attn.k_norm", "self_attn.k_norm", "attn_k_norm")?;
        } else {
            map.skip(map.by_format("self_attn.k_norm.weight", "attn_k_norm.weight"));
        }
    }
    map.linear("attn.out", "self_attn.o_proj", "attn_output", layout.out_bias)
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
    fused(map, &["attn.q", "attn.k", "attn.v"], width, [module, "attn_qkv"], bias)
}

/// An MLP's gates and values in one matrix, which a folder calls `module`.
pub(super) fn fused_gate_and_up(
    map: &mut TensorMap,
    layer: &Layer,
    module: &str,
    bias: Bias,
) -> Result<(), Error> {
    fused(map, &["mlp.gate", "mlp.up"], layer.mlp_size, [module, "ffn_up"], bias)
}

/// Matrices of so many `rows` each, which both formats store as one.
fn fused(
    map: &mut TensorMap,
    ours: &[&str],
    rows: usize,
    [hf, gguf]: [&str; 2],
    bias: Bias,
) -> Result<(), Error> {
    for (part, whole) in map.take_linear(map.by_format(hf, gguf), bias)? {
        map.gguf_stores(&format!("{gguf}.{part}"), &whole);
        for (tensor, ours) in whole.split(&vec![rows; ours.len()])?.into_iter().zip(ours) {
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

/// Experts without biases, which transformers keeps in `module`.
pub(super) fn experts(map: &mut TensorMap, experts: &Experts, module: &str) -> Result<(), Error> {
    if map.is_adapter() {
        return Ok(());
    }
    let fused = format!("{module}.gate_up_proj");
    let fused = map.by_format(&fused, "ffn_gate_up_exps.weight");
    if map.has(fused) {
        for (e, both) in map.take(fused)?.unstack(experts.count)?.iter().enumerate() {
            for (tensor, ours) in both.split(&[experts.size; 2])?.into_iter().zip(["gate", "up"]) {
                map.put_expert(e, ours, "weight", tensor);
            }
        }
        let down = format!("{module}.down_proj");
        return stacked(
            map,
            experts,
            "down",
            "weight",
            map.by_format(&down, "ffn_down_exps.weight"),
        );
    }
    for (ours, number) in [("gate", "w1"), ("up", "w3"), ("down", "w2")] {
        if map.is_gguf() && !map.has(&format!("ffn_{ours}.0.weight")) {
            stacked(map, experts, ours, "weight", &format!("ffn_{ours}_exps.weight"))?;
            continue;
        }
        // Mixtral numbers its matrices, and its first GGUF files have a tensor for each.
        let is_numbered = map.has(&format!("{module}.0.w1.weight"));
        let hf = if is_numbered { number.into() } else { format!("{ours}_proj") };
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
