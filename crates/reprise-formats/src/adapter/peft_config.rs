//! PEFT's adapter_config.json: which modules have an update, and how each is scaled.

use std::path::{Path, PathBuf};

use fancy_regex::{Regex, RegexBuilder};
use regex::bytes::{RegexSet, RegexSetBuilder};
use serde_json::{Value, json};

use super::unsupported;
use crate::Error;
use crate::settings::Settings;

/// Keys that say where an adapter comes from or how it was trained, and some that matter only beside one that is
/// refused. PEFT itself overrides `fan_in_fan_out` for a linear layer.
#[rustfmt::skip]
const HARMLESS: [&str; 15] = [
    "auto_mapping", "base_model_name_or_path", "revision", "peft_version", "task_type", "inference_mode",
    "lora_dropout", "fan_in_fan_out", "layers_pattern", "megatron_core", "qalora_group_size", "eva_config",
    "loftq_config", "runtime_config", "ensure_weight_tying",
];
/// What people call the features behind the commonest keys that are refused.
const FEATURES: [(&str, &str); 10] = [
    ("peft_type", "a method other than LoRA"),
    ("use_dora", "DoRA"),
    ("alora_invocation_tokens", "aLoRA"),
    ("invocation_string", "aLoRA"),
    ("bias", "trained biases"),
    ("lora_bias", "trained biases"),
    ("modules_to_save", "whole trained modules"),
    ("trainable_token_indices", "a changed embedding"),
    ("target_parameters", "changed experts or other bare parameters"),
    ("init_lora_weights", "an initialisation that may change the base weights"),
];
/// The most entries of `rank_pattern` or `alpha_pattern`. One for each module of a large model makes a thousand.
const MAX_PATTERNS: usize = 4096;
/// The steps that matching one module's name may take back.
const MAX_BACKTRACKS: usize = 10_000;
/// No update is scaled by more. Far beyond this, its products would overflow.
const MAX_SCALE: f64 = 1e6;
/// PEFT's default for both `r` and `lora_alpha`.
const DEFAULT: f64 = 8.0;

pub(super) struct PeftConfig {
    path: PathBuf,
    rank: PerModule,
    alpha: PerModule,
    /// Whether alpha is divided by the root of the rank.
    is_stabilised: bool,
    targets: Option<Modules>,
    excluded: Option<Modules>,
    /// Empty for all.
    layers: Vec<usize>,
}

/// A number, with others for the modules that match a pattern. The first match counts.
struct PerModule {
    usual: f64,
    /// One set has one limit on its size, and matches in linear time.
    patterns: RegexSet,
    values: Vec<f64>,
}

enum Modules {
    Matching(Regex),
    /// Whole names, or their last parts.
    Named(Vec<String>),
}

impl PeftConfig {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let s = &Settings::read(path)?;
        s.require::<&str>("peft_type")?;
        refuse_unless(s, "peft_type", &[json!("LORA")])?;
        refuse_unless(s, "bias", &[json!("none")])?;
        let plain =
            [json!(true), json!(false), json!("gaussian"), json!("eva"), json!("orthogonal")];
        refuse_unless(s, "init_lora_weights", &plain)?;
        let config = Self {
            path: path.into(),
            rank: PerModule::read(s, "r", "rank_pattern")?,
            alpha: PerModule::read(s, "lora_alpha", "alpha_pattern")?,
            is_stabilised: s.get("use_rslora")?.unwrap_or(false),
            targets: Modules::read(s, "target_modules")?,
            excluded: Modules::read(s, "exclude_modules")?,
            layers: match s.value("layers_to_transform") {
                Some(Value::Array(_)) => s.list("layers_to_transform")?.unwrap_or_default(),
                _ => Vec::from_iter(s.get::<usize>("layers_to_transform")?),
            },
        };
        for key in
            s.values.keys().filter(|key| s.is_unread(key) && !HARMLESS.contains(&key.as_str()))
        {
            refuse_unless(s, key, &[json!(false), json!([]), json!({})])?;
        }
        Ok(config)
    }

    /// The factor of a module's update, whose tensors have this `rank`.
    pub fn scale(&self, module: &str, rank: usize) -> Result<f32, Error> {
        let contradiction = |problem| Err(Error::malformed(&self.path, problem));
        // PEFT would leave such tensors out in silence.
        let too_slow =
            |_| Error::malformed(&self.path, "its pattern for modules takes too long to match");
        if let Some(key) = self.key_that_leaves_out(module).map_err(too_slow)? {
            return contradiction(format!("its `{key}` leaves out {module}, which has tensors"));
        }
        let stated = self.rank.of(module);
        if stated != rank as f64 {
            return contradiction(format!(
                "it gives {module} the rank {stated}, but its tensors have {rank}"
            ));
        }
        let scale = self.alpha.of(module) / if self.is_stabilised { stated.sqrt() } else { stated };
        if scale > MAX_SCALE {
            return contradiction(format!("the alpha of {module} is too large"));
        }
        Ok(scale as f32)
    }

    fn key_that_leaves_out(
        &self,
        module: &str,
    ) -> Result<Option<&'static str>, Box<fancy_regex::Error>> {
        if let Some(excluded) = &self.excluded
            && excluded.has(module)?
        {
            return Ok(Some("exclude_modules"));
        }
        let layer = module.split('.').find_map(|word| word.parse().ok());
        let is_in_layers =
            self.layers.is_empty() || layer.is_some_and(|layer| self.layers.contains(&layer));
        Ok(match &self.targets {
            Some(targets) if !targets.has(module)? => Some("target_modules"),
            // A module that is named in full counts in any layer.
            Some(Modules::Named(names)) if names.iter().any(|name| name == module) => None,
            _ => (!is_in_layers).then_some("layers_to_transform"),
        })
    }
}

impl PerModule {
    fn read(s: &Settings, usual: &str, key: &str) -> Result<Self, Error> {
        let (mut patterns, mut values) = (Vec::new(), Vec::new());
        if let Some(all) = s.object(key)? {
            if all.values.len() > MAX_PATTERNS {
                return Err(unsupported(
                    &s.path,
                    format!("over {MAX_PATTERNS} entries in `{key}`"),
                ));
            }
            for pattern in all.values.keys() {
                patterns.push(format!(r"^(?:.*\.)?(?:{pattern})$"));
                values.push(all.require(pattern)?);
            }
        }
        let patterns = RegexSetBuilder::new(patterns).unicode(false).build();
        let patterns = patterns.map_err(|cause| unreadable(s, key, cause))?;
        Ok(Self { usual: s.get(usual)?.unwrap_or(DEFAULT), patterns, values })
    }

    fn of(&self, module: &str) -> f64 {
        let first = self.patterns.matches(module.as_bytes()).into_iter().next();
        first.map_or(self.usual, |index| self.values[index])
    }
}

impl Modules {
    fn read(s: &Settings, key: &str) -> Result<Option<Self>, Error> {
        Ok(match s.value(key) {
            Some(Value::String(all)) if all.eq_ignore_ascii_case("all-linear") => None,
            Some(Value::String(pattern)) => {
                let whole = RegexBuilder::new(&format!("^(?:{pattern})$"))
                    .backtrack_limit(MAX_BACKTRACKS)
                    .build();
                Some(Self::Matching(whole.map_err(|cause| unreadable(s, key, cause))?))
            }
            _ => s
                .list::<&str>(key)?
                .map(|names| Self::Named(names.into_iter().map(String::from).collect())),
        })
    }

    fn has(&self, module: &str) -> Result<bool, Box<fancy_regex::Error>> {
        Ok(match self {
            Self::Matching(pattern) => pattern.is_match(module)?,
            Self::Named(names) => names.iter().any(|name| {
                module
                    .strip_suffix(name.as_str())
                    .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
            }),
        })
    }
}

fn unreadable(s: &Settings, key: &str, cause: impl std::fmt::Display) -> Error {
    // The lines before the last repeat the pattern.
    let cause = cause.to_string();
    let cause = cause.lines().last().unwrap_or_default();
    Error::malformed(
        &s.path,
        format!("`{key}` has a regular expression that cannot be used ({cause})"),
    )
}

fn refuse_unless(s: &Settings, key: &str, neutral: &[Value]) -> Result<(), Error> {
    s.refuse_unless(key, neutral).map_err(|error| {
        let Error::Unsupported { feature: setting, .. } = error else { return error };
        let name = FEATURES.iter().find(|known| known.0 == key).map(|known| known.1);
        unsupported(&s.path, name.map_or(setting.clone(), |name| format!("{name} ({setting})")))
    })
}
