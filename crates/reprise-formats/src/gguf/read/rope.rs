//! RoPE from GGUF metadata and the tensors that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::gguf::spec::rope::{ALL, LONG, SHORT, STOPPED};
use crate::rope::{MAX_PAIRS, Scaling, yarn_magnitude};
use crate::settings::Settings;
use crate::{Error, Rope, Tensor};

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
