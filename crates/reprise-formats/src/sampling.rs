//! The sampling settings that a model recommends.

use crate::Error;
use crate::settings::Settings;

/// The sampling settings that a model recommends; `None` where it says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SamplingDefaults {
    /// Zero means greedy.
    pub temperature: Option<f32>,
    /// Zero means no limit.
    pub top_k: Option<usize>,
    /// The probability mass to keep.
    pub top_p: Option<f32>,
    /// The least probability to keep, as a share of the highest.
    pub min_p: Option<f32>,
    /// The probability mass that typical sampling keeps.
    pub typical_p: Option<f32>,
    /// One means no penalty.
    pub repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    pub(crate) fn from_generation_config(settings: &Settings) -> Result<Self, Error> {
        let mut defaults = Self::read(settings, "temperature", "repetition_penalty")?;
        if settings.get("do_sample")? == Some(false) {
            defaults.temperature = Some(0.0);
        }
        Ok(defaults)
    }

    pub(crate) fn from_gguf(metadata: &Settings) -> Result<Self, Error> {
        Self::read(&metadata.with_prefix("general.sampling."), "temp", "penalty_repeat")
    }

    fn read(
        settings: &Settings,
        temperature: &str,
        repetition_penalty: &str,
    ) -> Result<Self, Error> {
        Ok(Self {
            temperature: settings.get(temperature)?,
            // Both 0 and -1 are written for no limit.
            top_k: settings.get::<i64>("top_k")?.map(|k| usize::try_from(k).unwrap_or(0)),
            top_p: settings.get("top_p")?,
            min_p: settings.get("min_p")?,
            typical_p: settings.get("typical_p")?,
            repetition_penalty: settings.get(repetition_penalty)?,
        })
    }
}
