//! How tokens are chosen.

use anyhow::{Result, anyhow, ensure};
use reprise::{Model, Sampler, Sampling};
use reprise_surface::options::{Invalid, Limit, SamplingOptions, has_plain_penalty};

use super::schema::{Flags, with_flags};

pub type SamplingFlags = Flags<SamplingOptions>;

impl SamplingFlags {
    /// The model's defaults with these flags over them, as the defaults of requests.
    pub fn over(&self, model: &Model) -> Result<Sampling> {
        // It would set the window that DRY shares with the penalties, and a request may turn those on.
        let is_own_window =
            |&window: &Limit| window != Limit(Some(0)) && Some(window) != self.0.repeat_last_n;
        ensure!(
            !self.0.dry_penalty_last_n.as_ref().is_some_and(is_own_window),
            "--dry-penalty-last-n would also bound the penalties of later requests; use --penalty-window"
        );
        self.checked(self.0.merged_with(model.sampling()), model)
    }

    /// The same, as the settings of this command's own answers.
    pub fn for_answers(&self, model: &Model) -> Result<Sampling> {
        self.checked(self.0.over(model.sampling()), model)
    }

    fn checked(&self, sampling: Result<Sampling, Invalid>, model: &Model) -> Result<Sampling> {
        let sampling = sampling.map_err(|invalid| anyhow!(with_flags(invalid)))?;
        let has_window = matches!(self.0.repeat_last_n, Some(Limit(Some(_))));
        ensure!(
            !has_window || has_plain_penalty(&sampling) || self.0.dry_multiplier.is_some(),
            "--penalty-window has nothing to act on; add a penalty, such as --repetition-penalty"
        );
        ensure!(
            model.info().generates || self.0 == SamplingOptions::default(),
            "this model does not generate text; leave out the flags for sampling"
        );
        Sampler::new(model, &sampling)?;
        Ok(sampling)
    }
}
