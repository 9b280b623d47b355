//! RoPE as GGUF metadata and the tensors that go with it.

use super::keys::Keys;
use crate::gguf::spec::rope::{ALL, LONG, SHORT, STOPPED};
use crate::rope::{Scaling, yarn_magnitude};
use crate::{DType, Error, Rope, Tensor};

/// Adds the keys of a folder's RoPE to those under the architecture's name, and returns its tensors.
pub(super) fn write(rope: &Rope, network: &mut Keys) -> Result<Vec<Tensor>, Error> {
    let (mut keys, mut tensors, mut magnitude) = (Keys::default(), Vec::new(), 1.0);
    keys.set("freq_base", rope.base as f32);
    keys.set("dimension_count", rope.dims);
    match rope.scaling {
        Scaling::Linear { factor } | Scaling::Proportional { factor, .. } if factor != 1.0 => {
            keys.set("scaling.type", "linear");
            keys.set("scaling.factor", factor as f32);
        }
        Scaling::Yarn { factor, original_context, beta_fast, beta_slow, truncate } => {
            keys.set("scaling.type", "yarn");
            keys.set("scaling.factor", factor as f32);
            keys.set("scaling.original_context_length", original_context as usize);
            keys.set("scaling.yarn_beta_fast", beta_fast as f32);
            keys.set("scaling.yarn_beta_slow", beta_slow as f32);
            keys.set("scaling.yarn_truncate", truncate);
            magnitude = yarn_magnitude(factor, 1.0) as f32;
        }
        Scaling::Long { original_context, ref short, ref long } => {
            keys.set("scaling.type", "longrope");
            keys.set("scaling.original_context_length", original_context);
            tensors.extend([(SHORT, short.to_vec()), (LONG, long.to_vec())]);
        }
        Scaling::Llama3 { .. } => {
            let [plain, scaled] =
                [&Rope::new(rope.base, rope.dims), rope].map(|it| it.inverse_frequencies(false));
            tensors.push((ALL, plain.iter().zip(scaled).map(|(plain, it)| plain / it).collect()));
        }
        _ => {}
    }
    if let Scaling::Proportional { pairs, .. } = rope.scaling {
        let divisor = |pair| if pair < pairs { 1.0 } else { STOPPED };
        tensors.push((ALL, (0..rope.dims / 2).map(divisor).collect()));
    }
    let extra = rope.attention_factor / magnitude;
    keys.set_some("scaling.attn_factor", Some(extra).filter(|&extra| extra != 1.0));
    network.nest("rope", keys);
    let tensor = |(name, values): (&str, Vec<f32>)| {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Tensor::from_bytes(name, DType::F32, &[values.len()], bytes)
    };
    tensors.into_iter().map(tensor).collect()
}
