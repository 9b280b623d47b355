//! A model's sampling settings as GGUF metadata.

use super::keys::Keys;
use crate::SamplingDefaults;

pub(crate) fn write(sampling: &SamplingDefaults, all: &mut Keys) {
    let mut keys = Keys::default();
    keys.set_some("temp", sampling.temperature);
    keys.set_some("top_k", sampling.top_k.map(|k| i32::try_from(k).unwrap_or(i32::MAX)));
    keys.set_some("top_p", sampling.top_p);
    keys.set_some("min_p", sampling.min_p);
    keys.set_some("typical_p", sampling.typical_p);
    keys.set_some("penalty_repeat", sampling.repetition_penalty);
    all.nest("general.sampling", keys);
}
