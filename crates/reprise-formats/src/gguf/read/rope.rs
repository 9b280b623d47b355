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

/// `keys` are those under the architecture's name.
pub(super) fn read(
    keys: &Settings,
    factors: &Factors,
    head_dim: usize,
    max_context: f64,
) -> Result<Rope, Error> {
    let mut rope = Rope::new(
        keys.get("rope.freq_base")?.unwrap_or(1e4),
        keys.get("rope.dimension_count")?.unwrap_or(head_dim),
    );
    let pairs = (rope.dims / 2).min(MAX_PAIRS);
    let values =
        |tensor: &Tensor| Ok::<Arc<[f32]>, Error>(tensor.expect_shape(&[pairs])?.to_f32()?.into());
    let required = |tensor: &Option<Tensor>, name: &str| {
        values(tensor.as_ref().ok_or_else(|| Error::MissingTensor { name: name.into() })?)
    };
    // Older files give a factor without a type, or `scale_linear`; zero stands for none.
    let factor = keys
        .get("rope.scaling.factor")?
        .or(keys.get("rope.scale_linear")?)
        .filter(|&f| f != 0.0)
        .unwrap_or(1.0);
    // Ollama writes zero for what the config leaves out.
    let non_zero = |key| Ok::<_, Error>(keys.get::<f64>(key)?.filter(|&value| value != 0.0));
    let original_context = non_zero("rope.scaling.original_context_length")?.unwrap_or(max_context);
    // Phi-3's files have the factors and no type.
    let is_long = factors.short.is_some() || factors.long.is_some();
    let mut magnitude = 1.0;
    rope.scaling =
        match keys.get("rope.scaling.type")?.unwrap_or(if is_long { "longrope" } else { "linear" })
        {
            "longrope" => Scaling::Long {
                original_context: original_context as usize,
                short: required(&factors.short, SHORT)?,
                long: required(&factors.long, LONG)?,
            },
            _ if is_long => {
                return Err(keys.expected("rope.scaling.type", "longrope beside its factors"));
            }
            "linear" if factor != 1.0 => Scaling::Linear { factor },
            "linear" | "none" | "default" | "" => Scaling::None,
            "yarn" => {
                magnitude = yarn_attention_factor(keys, factor)?;
                Scaling::Yarn {
                    factor,
                    original_context,
                    beta_fast: non_zero("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
                    beta_slow: non_zero("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
                    truncate: keys.get("rope.scaling.yarn_truncate")?.unwrap_or(true),
                }
            }
            _ => return Err(keys.unsupported("rope.scaling.type")),
        };
    rope.attention_factor =
        (magnitude * keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0)) as f32;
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

/// The converter writes two settings of config.json to one key: `attention_factor`, which replaces the usual value, and
/// `attn_factor`, which transformers ignores. The second is known by its purpose, which is to cancel the usual value.
fn yarn_attention_factor(keys: &Settings, stretch: f64) -> Result<f64, Error> {
    let usual = yarn_magnitude(stretch, 1.0);
    let given = keys.get::<f64>("rope.scaling.yarn_attn_factor")?;
    Ok(given.filter(|given| (given * usual - 1.0).abs() > 1e-6).unwrap_or(usual))
}
