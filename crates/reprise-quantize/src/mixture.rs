//! Which type each tensor gets. The choices are llama.cpp's, so that a scheme's name means one size everywhere.

use reprise_formats::export::{Export, ExportTensor, MmprojExport};
use reprise_formats::{DType, Mixer};

use crate::Scheme;

/// Parts of the names of small or sensitive matrices, which stay as they are.
#[rustfmt::skip]
const KEPT: [&str; 12] = [
    "_norm.weight", "ffn_gate_inp.weight", "ssm_conv1d", "per_layer_model_proj",
    "position_embd", "token_types", "cls.", "dense_",
    "shortconv.conv", "ple_conv1d", "ple_norm_", "indexer.",
];

/// What the choices depend on, beside a tensor's own name and width.
struct Mixture {
    scheme: Scheme,
    layers: usize,
    /// The layers that have a matrix of values, in order.
    value_layers: Vec<usize>,
    is_tied: bool,
    /// Beside Mixtral's experts attention is small, so more bits for it cost little.
    has_eight_experts: bool,
    /// So are the values of the models of 70 billion weights.
    is_70b: bool,
}

/// The type of each of the model's tensors.
pub(crate) fn types(model: &Export, scheme: Scheme) -> Vec<DType> {
    let names = || model.tensors().iter().map(|tensor| split(tensor.name()));
    let layers = &model.config().layers;
    let mut value_layers: Vec<_> =
        names().filter(|(_, role)| holds_values(role)).filter_map(|(layer, _)| layer).collect();
    value_layers.sort_unstable();
    let is_grouped = matches!(&layers[0].mixer, Mixer::Attention(it) if it.kv_heads < it.heads);
    let mixture = Mixture {
        scheme,
        layers: names().filter_map(|(layer, _)| layer).max().map_or(0, |last| last + 1),
        value_layers,
        is_tied: !names().any(|name| name == (None, "output.weight")),
        has_eight_experts: layers.iter().flat_map(|layer| &layer.experts).any(|it| it.count == 8),
        is_70b: matches!(
            (model.architecture(), layers.len(), is_grouped),
            ("llama", 80, true) | ("qwen2", 80, _)
        ),
    };
    let choose = |tensor: &ExportTensor| match is_kept(tensor) {
        true => tensor.dtype(),
        false => fitted(mixture.wanted(tensor.name()), tensor.cols()),
    };
    model.tensors().iter().map(choose).collect()
}

/// The same for a vision encoder, whatever the model's scheme is.
pub(crate) fn mmproj_types(encoder: &MmprojExport) -> Vec<DType> {
    let choose = |tensor: &ExportTensor| {
        let name = tensor.name();
        let is_float = matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16);
        let is_for_sound = name.starts_with("a.") || name.starts_with("mm.a.");
        // The patches' kernel and the tables of places have `_embd` in their names.
        if is_kept(tensor) || name.contains("_embd") || is_for_sound || !is_float {
            tensor.dtype()
        } else if encoder.projector() == "gemma3" && name == "mm.input_projection.weight" {
            // It is stored transposed, and blocks cannot be turned.
            DType::F16
        } else {
            fitted(DType::Q8_0, tensor.cols())
        }
    };
    encoder.tensors().iter().map(choose).collect()
}

fn is_kept(tensor: &ExportTensor) -> bool {
    let name = tensor.name();
    tensor.rows() == 1
        || tensor.dtype() == DType::MXFP4
        || !name.ends_with("weight")
        || KEPT.iter().any(|part| name.contains(part))
}

impl Mixture {
    fn wanted(&self, name: &str) -> DType {
        let (layer, role) = split(name);
        let layer = layer.unwrap_or(0);
        let usual = self.scheme.dtype();
        let is_mixed = matches!(self.scheme, Scheme::Q4_K_M | Scheme::Q5_K_M);
        let is_output = match role {
            "token_embd.weight" | "per_layer_token_embd.weight" => self.is_tied,
            role => role == "output.weight",
        };
        let is_favoured = if holds_values(role) {
            favours(self.value_layers.partition_point(|&it| it < layer), self.value_layers.len())
        } else {
            role.contains("ffn_down") && favours(layer, self.layers)
        };
        let is_key_or_value = holds_values(role) || role == "attn_k.weight";
        let is_raised = self.has_eight_experts && role == "attn_output.weight"
            || self.is_70b && holds_values(role);
        match usual {
            DType::Q8_0 => usual,
            _ if is_output => DType::Q6K,
            _ if self.has_eight_experts && is_key_or_value => DType::Q8_0,
            _ if is_mixed && is_favoured => DType::Q6K,
            DType::Q4K if is_raised => DType::Q5K,
            _ => usual,
        }
    }
}

/// A tensor's layer, and the rest of its name.
fn split(name: &str) -> (Option<usize>, &str) {
    let parts = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
    parts.map_or((None, name), |(layer, role)| (layer.parse().ok(), role))
}

fn holds_values(role: &str) -> bool {
    matches!(role, "attn_v.weight" | "attn_qkv.weight")
}

/// The first and the last eighth of the layers get more bits, and every third between them.
fn favours(index: usize, count: usize) -> bool {
    let middle = count / 8..count * 7 / 8;
    !middle.contains(&index) || (index - middle.start) % 3 == 2
}

/// Rows that are not whole blocks take a type with shorter blocks and no fewer bits.
fn fitted(wanted: DType, cols: usize) -> DType {
    let shorter = match wanted {
        DType::Q4K => DType::Q5_0,
        DType::Q5K => DType::Q5_1,
        DType::Q6K => DType::Q8_0,
        other => other,
    };
    let fits = |dtype: &DType| cols.is_multiple_of(dtype.block_len());
    [wanted, shorter].into_iter().find(fits).unwrap_or(DType::F16)
}
