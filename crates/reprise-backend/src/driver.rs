//! What is checked at each load on a device whose driver compiles the kernels, and so may change their numbers.

use reprise_formats::DType;

use crate::{Error, Plan};

/// How the few tokens of a [`Trial`] are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    /// All in one step.
    Together,
    /// One in each.
    OneByOne,
}

/// Runs some tokens through a loaded model, on a new executor, and gives the bits of its results.
pub type Trial<'a> = &'a dyn Fn(Steps) -> Result<Vec<u32>, Error>;

/// The checks before and after a model's weights are loaded.
pub trait DriverChecks {
    /// Refuses a model with this plan and matrices of these types, if its sizes are beyond the device, or if the kernels for
    /// them give wrong numbers.
    fn admit(&self, plan: &Plan, dtypes: &[DType]) -> Result<(), Error>;

    /// Keeps to kernels with which the `trial` gives the same bits in any batch, or warns that there are none.
    fn choose_shapes(&self, trial: Trial<'_>) -> Result<(), Error>;
}
