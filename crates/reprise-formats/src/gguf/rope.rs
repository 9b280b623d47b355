//! RoPE from GGUF metadata and the tensors that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Keys;
use crate::rope::{MAX_PAIRS, Scaling, yarn_magnitude};
use crate::settings::Settings;
use crate::{DType, Error, Rope, Tensor};

/// What the converter divides a frequency by to stop it.
const STOPPED: f32 = 1e30;

const ALL: &str = "rope_freqs.weight";
const SHORT: &str = "rope_factors_short.weight";
const LONG: &str = "rope_factors_long.weight";

/// Tensors with a divisor for each frequency.
pub(super) struct Factors {
    all: Option<Tensor>,
    short: Option<Tensor>,
    long: Option<Tensor>,
}

impl Factors {
    pub fn take(stored: &mut BTreeMap<String, Tensor>) -> Self {
        Self { all: stored.remove(ALL), short: stored.remove(SHORT), long: stored.remove(LONG) }
    }
}

pub(super) fn read(
    keys: &Settings,
    factors: &Factors,
    head_dim: usize,
    max_context: f64,
) -> Result<Rope, Error> {
    let mut rope = Rope::new(
        keys.get("freq_base")?.unwrap_or(1e4),
        keys.get("dimension_count")?.unwrap_or(head_dim),
    );
    let pairs = (rope.dims / 2).min(MAX_PAIRS);
    let values =
        |tensor: &Tensor| Ok::<Arc<[f32]>, Error>(tensor.expect_shape(&[pairs])?.to_f32()?.into());
    let required = |tensor: &Option<Tensor>, name: &str| {
        values(tensor.as_ref().ok_or_else(|| Error::MissingTensor { name: name.into() })?)
    };
    // Older files give a factor without a type, or `scale_linear`; zero stands for none.
    let factor = keys
        .get("scaling.factor")?
        .or(keys.get("scale_linear")?)
        .filter(|&f| f != 0.0)
        .unwrap_or(1.0);
    let original_context = keys.get("scaling.original_context_length")?.unwrap_or(max_context);
    // Phi-3's files have the factors and no type.
    let is_long = factors.short.is_some() || factors.long.is_some();
    let mut magnitude = 1.0;
    rope.scaling =
        match keys.get("scaling.type")?.unwrap_or(if is_long { "longrope" } else { "linear" }) {
            "longrope" => Scaling::Long {
                original_context: original_context as usize,
                short: required(&factors.short, SHORT)?,
                long: required(&factors.long, LONG)?,
            },
            _ if is_long => {
                return Err(keys.expected("scaling.type", "longrope beside its factors"));
            }
            "linear" if factor != 1.0 => Scaling::Linear { factor },
            "linear" | "none" => Scaling::None,
            "yarn" => {
                magnitude =
                    keys.get("scaling.yarn_attn_factor")?.unwrap_or(yarn_magnitude(factor, 1.0));
                Scaling::Yarn {
                    factor,
                    original_context,
                    beta_fast: keys.get("scaling.yarn_beta_fast")?.unwrap_or(32.0),
                    beta_slow: keys.get("scaling.yarn_beta_slow")?.unwrap_or(1.0),
                    truncate: keys.get("scaling.yarn_truncate")?.unwrap_or(true),
                }
            }
            _ => return Err(keys.unsupported("scaling.type")),
        };
    rope.attention_factor = (magnitude * keys.get("scaling.attn_factor")?.unwrap_or(1.0)) as f32;
    if let Some(divisors) = factors.all.as_ref().map(values).transpose()? {
        let pairs = divisors.iter().take_while(|&&divisor| divisor == 1.0).count();
        if rope.scaling == Scaling::None
            && divisors[pairs..].iter().all(|&divisor| divisor >= STOPPED)
        {
            rope.scaling = Scaling::Proportional { pairs, factor: 1.0 };
        } else {
            rope.divisors = Some(divisors);
        }
    }
    Ok(rope)
}

/// Adds the keys of a folder's RoPE to those under the architecture's name, and returns its tensors.
pub(crate) fn write(rope: &Rope, network: &mut Keys) -> Result<Vec<Tensor>, Error> {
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
