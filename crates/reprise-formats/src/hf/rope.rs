//! RoPE from config.json.

use std::sync::Arc;

use serde_json::{Map, json};

use crate::rope::{MAX_PAIRS, Scaling, yarn_magnitude};
use crate::settings::Settings;
use crate::{Error, Rope};

/// The keys that some kind of RoPE reads here, and then those that change nothing in transformers' numbers for text.
#[rustfmt::skip]
const KNOWN_KEYS: &[&str] = &[
    "rope_type", "type", "rope_theta", "partial_rotary_factor", "original_max_position_embeddings", "factor",
    "attention_factor", "low_freq_factor", "high_freq_factor", "mscale", "mscale_all_dim", "beta_fast", "beta_slow",
    "truncate", "short_factor", "long_factor",
    "attn_factor", "finetuned", "interleaved", "max_position_embeddings", "mrope_interleaved", "mrope_section",
];

/// The object that describes one RoPE, and the config that fills its gaps.
pub(crate) struct RopeKeys<'a> {
    pub keys: Settings,
    pub outer: &'a Settings,
    /// The key of `outer` that has the base.
    pub base_key: &'static str,
    /// Whether `partial_rotary_factor` counts without scaling too. Most families then rotate the whole head.
    pub is_partial: bool,
}

impl<'a> RopeKeys<'a> {
    /// For a family whose layers all rotate alike.
    pub fn of(outer: &'a Settings) -> Result<Self, Error> {
        Self::new(
            outer.object("rope_scaling")?.or(outer.object("rope_parameters")?),
            outer,
            "rope_theta",
        )
    }

    pub fn of_layer_type(
        outer: &'a Settings,
        layer_type: &str,
        base_key: &'static str,
    ) -> Result<Self, Error> {
        let Some(all) = outer.object("rope_parameters")? else {
            return Self::new(None, outer, base_key);
        };
        if let Some(key) = all.values.keys().find(|key| !key.ends_with("_attention")) {
            return Err(all.unsupported(key));
        }
        Self::new(all.object(layer_type)?, outer, base_key)
    }

    fn new(
        keys: Option<Settings>,
        outer: &'a Settings,
        base_key: &'static str,
    ) -> Result<Self, Error> {
        let keys = keys.unwrap_or_else(|| Settings::new(&outer.path, Map::new()));
        if let Some((layer_type, _)) = keys.values.iter().find(|(_, value)| value.is_object()) {
            return Err(keys.unsupported(layer_type));
        }
        Ok(Self { keys, outer, base_key, is_partial: false })
    }

    fn kind_key(&self) -> &'static str {
        if self.keys.value("rope_type").is_some() { "rope_type" } else { "type" }
    }

    pub fn kind(&self) -> Result<&str, Error> {
        Ok(self.keys.get(self.kind_key())?.unwrap_or("default"))
    }

    pub fn rope(&self, head_dim: usize) -> Result<Rope, Error> {
        self.refuse_unknown()?;
        let Self { keys, outer, .. } = self;
        let base = keys.get("rope_theta")?.or(outer.get(self.base_key)?).unwrap_or(1e4);
        let share = "partial_rotary_factor";
        let dims =
            (head_dim as f64 * keys.get(share)?.or(outer.get(share)?).unwrap_or(1.0)) as usize;
        let max_context: f64 = outer.require("max_position_embeddings")?;
        // For this key alone, transformers prefers the top level.
        let original = "original_max_position_embeddings";
        let original_context = outer.get(original)?.or(keys.get(original)?).unwrap_or(max_context);
        let stretch = keys.get("factor")?.unwrap_or(max_context / original_context);
        let non_zero = |key| Ok::<_, Error>(keys.get::<f64>(key)?.filter(|&value| value != 0.0));
        let magnitude =
            |implied: f64| Ok::<_, Error>(keys.get("attention_factor")?.unwrap_or(implied as f32));

        let mut rope = Rope::new(base, dims);
        rope.scaling = match self.kind()? {
            "default" if self.is_partial => Scaling::None,
            "default" => return Ok(Rope::new(base, head_dim)),
            "linear" => Scaling::Linear { factor: keys.require("factor")? },
            "proportional" => {
                rope.dims = head_dim;
                Scaling::Proportional {
                    pairs: dims / 2,
                    factor: keys.get("factor")?.unwrap_or(1.0),
                }
            }
            "llama3" => Scaling::Llama3 {
                factor: keys.require("factor")?,
                original_context,
                low_freq_factor: keys.require("low_freq_factor")?,
                high_freq_factor: keys.require("high_freq_factor")?,
            },
            "yarn" => {
                rope.attention_factor =
                    magnitude(match (non_zero("mscale")?, non_zero("mscale_all_dim")?) {
                        (Some(mscale), Some(all)) => {
                            yarn_magnitude(stretch, mscale) / yarn_magnitude(stretch, all)
                        }
                        _ => yarn_magnitude(stretch, 1.0),
                    })?;
                Scaling::Yarn {
                    factor: stretch,
                    original_context,
                    beta_fast: non_zero("beta_fast")?.unwrap_or(32.0),
                    beta_slow: non_zero("beta_slow")?.unwrap_or(1.0),
                    truncate: keys.get("truncate")?.unwrap_or(true),
                }
            }
            "longrope" => {
                let growth = libm::log(stretch.max(1.0)) / libm::log(original_context);
                rope.attention_factor = magnitude((1.0 + growth).sqrt())?;
                Scaling::Long {
                    original_context: original_context as usize,
                    short: self.factors("short_factor", dims / 2)?,
                    long: self.factors("long_factor", dims / 2)?,
                }
            }
            _ => return Err(keys.unsupported(self.kind_key())),
        };
        Ok(rope)
    }

    /// Everything in this object is about the angles, so an unknown key is taken to change them, unless the family has read it.
    fn refuse_unknown(&self) -> Result<(), Error> {
        let unknown = self.keys.values.keys().filter(|key| !KNOWN_KEYS.contains(&key.as_str()));
        for key in unknown {
            let neutral = match key.as_str() {
                "extrapolation_factor" | "apply_yarn_scaling" => [json!(1), json!(true)],
                _ => [json!(0), json!(false)],
            };
            self.keys.refuse_unread(key, &neutral)?;
        }
        Ok(())
    }

    fn factors(&self, key: &str, pairs: usize) -> Result<Arc<[f32]>, Error> {
        let factors = self
            .keys
            .list::<f32>(key)?
            .filter(|factors| factors.len() == pairs && pairs <= MAX_PAIRS);
        Ok(factors
            .ok_or_else(|| self.keys.expected(key, &format!("a list of {pairs} numbers")))?
            .into())
    }
}
