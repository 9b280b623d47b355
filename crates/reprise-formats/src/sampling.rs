//! The sampling settings that a model recommends.

use crate::Error;
use crate::settings::{Settings, Signed};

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
    /// Subtracted for each time that a token was generated.
    pub frequency_penalty: Option<f32>,
    /// Subtracted if a token was generated at all.
    pub presence_penalty: Option<f32>,
    /// How many of the latest tokens the penalties look at, if not all.
    pub penalty_window: Option<usize>,
    /// Decides the random numbers.
    pub seed: Option<u64>,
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

    /// A Modelfile's parameters over these. Its author chose them to go with Ollama's defaults, which fill the gaps.
    pub(crate) fn under_ollamas(self, parameters: &Settings) -> Result<Self, Error> {
        let own = Self::read(parameters, "temperature", "repeat_penalty")?;
        let signed = |key| Ok::<_, Error>(parameters.get(key)?.map(|Signed(number)| number));
        let (frequency_penalty, presence_penalty) =
            (signed("frequency_penalty")?, signed("presence_penalty")?);
        let has_penalty = own.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
            || [frequency_penalty, presence_penalty].iter().flatten().any(|&it| it != 0.0);
        // A negative window is the whole context, and a negative seed a random one.
        let window = parameters.get::<i64>("repeat_last_n")?.or(has_penalty.then_some(64));
        Ok(Self {
            temperature: own.temperature.or(self.temperature).or(Some(0.8)),
            top_k: own.top_k.or(self.top_k).or(Some(40)),
            top_p: own.top_p.or(self.top_p).or(Some(0.9)),
            min_p: own.min_p.or(self.min_p),
            typical_p: own.typical_p.or(self.typical_p),
            repetition_penalty: own.repetition_penalty.or(self.repetition_penalty),
            frequency_penalty,
            presence_penalty,
            penalty_window: window.and_then(|window| window.try_into().ok()),
            seed: parameters.get::<i64>("seed")?.and_then(|seed| seed.try_into().ok()),
        })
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
            ..Self::default()
        })
    }
}
