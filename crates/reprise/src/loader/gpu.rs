//! Loading onto a GPU, which is all that the feature `gpu` decides.

use super::Loader;
use crate::{Model, Result};

#[cfg(feature = "gpu")]
pub use reprise_gpu::adapters;

#[cfg(not(feature = "gpu"))]
pub fn adapters() -> Vec<String> {
    Vec::new()
}

impl Loader<'_> {
    #[cfg(feature = "gpu")]
    pub(super) fn load_onto_gpu(self, index: usize, threads: usize) -> Result<Model> {
        use super::{Purpose, fit};

        let gpu = reprise_gpu::Gpu::open(index, threads).map_err(crate::Error::backend)?;
        let purpose = if fit::is_unlimited(&gpu) { Purpose::Keep } else { Purpose::Load };
        self.load_onto(gpu, purpose)
    }

    #[cfg(not(feature = "gpu"))]
    pub(super) fn load_onto_gpu(self, _index: usize, _threads: usize) -> Result<Model> {
        Err(crate::error::DeviceError::GpuFeatureOff.into())
    }
}
