//! The checks at each load. A driver's compiler may reorder arithmetic, as Metal's does by default, and nothing in wgpu forbids that.

use std::sync::PoisonError;

use reprise_backend::conformance::{Case, Part};
use reprise_backend::{Backend, DriverChecks, Error, KvGroup, Plan, Steps, Trial};
use reprise_formats::{BothWays, DType};

use crate::kernels::Shape;
use crate::{Gpu, device, ops};

const REPORT: &str = "please report this with the output of `reprise check --device gpu`";

/// How work is shared out among kernels. On a sound driver, no choice changes a number.
#[derive(Clone, Copy, PartialEq)]
pub struct Shapes {
    /// That of all products, if it does not go by their tokens.
    pub product: Option<Shape>,
    /// Whether products apply activations, and attention stores K and V and shares out its parts, where that is faster.
    pub fuses: bool,
}

impl Shapes {
    const FASTEST: Self = Self { product: None, fuses: true };
    /// Those that a prompt would get.
    const WIDE: Self = Self { product: Some(Shape::Many), fuses: true };
    /// With these, a row meets the same kernels in any batch.
    const UNIFORM: Self = Self { product: Some(Shape::Few), fuses: false };
}

/// What a trial has shown of a driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exactness {
    /// All kernels give the same bits.
    #[default]
    Exact,
    /// They do not, so one of each runs for any batch.
    InOneShape,
    /// Results depend on the batch.
    Inexact,
}

impl Exactness {
    /// What follows the device's name.
    pub(crate) fn note(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::InOneShape => ", with one shape of kernels",
            Self::Inexact => ", where results depend on the batch",
        }
    }
}

impl Gpu {
    pub(crate) fn shapes(&self) -> Shapes {
        self.chosen.lock().unwrap_or_else(PoisonError::into_inner).0
    }

    /// What [`DriverChecks::choose_shapes`] has found.
    pub fn exactness(&self) -> Exactness {
        self.chosen.lock().unwrap_or_else(PoisonError::into_inner).1
    }

    fn choose(&self, shapes: Shapes, exactness: Exactness) {
        *self.chosen.lock().unwrap_or_else(PoisonError::into_inner) = (shapes, exactness);
    }

    /// Each is run once on a device, whatever models are loaded onto it.
    fn conform(&self, part: Part, case: Case) -> Result<(), Error> {
        let passed = || self.device.passed.lock().unwrap_or_else(PoisonError::into_inner);
        if passed().contains(&(part, case)) {
            return Ok(());
        }
        part.run(self.sibling(), case).map_err(|error| match error {
            Error::WrongResult(problem) => Error::Unavailable(format!(
                "{} gives wrong numbers ({problem}); update its driver or use the device cpu, and {REPORT}",
                device::describe(&self.device.info)
            )),
            other => other,
        })?;
        passed().push((part, case));
        Ok(())
    }
}

pub fn unchecked() -> (Shapes, Exactness) {
    (Shapes::FASTEST, Exactness::Exact)
}

impl DriverChecks for Gpu {
    fn admit(&self, plan: &Plan, dtypes: &[DType]) -> Result<(), Error> {
        ops::check_sizes(&self.device, plan)?;
        let case = |tokens, head_dim| {
            let attention = KvGroup { layers: 1, heads: 2, kv_heads: 1, head_dim, window: None };
            Case { seed: 2, tokens, depth: 130, outputs: 16, inputs: 1, attention }
        };
        // So many tokens reach each shape of a product, and of attention.
        for (&dtype, tokens) in dtypes.iter().flat_map(|dtype| [1, 3, 24].map(|it| (dtype, it))) {
            self.conform(Part::Products(dtype), case(tokens, 0))?;
        }
        let attention = match plan.is_encoder {
            true => Part::EncoderAttention,
            false => Part::Attention(plan.kv, BothWays::Never),
        };
        plan.groups.iter().try_for_each(|group| self.conform(attention, case(10, group.head_dim)))
    }

    fn choose_shapes(&self, trial: Trial<'_>) -> Result<(), Error> {
        let run = |shapes, steps| {
            self.choose(shapes, Exactness::Exact);
            trial(steps)
        };
        let (uniform, name) =
            (run(Shapes::UNIFORM, Steps::Together)?, device::describe(&self.device.info));
        if run(Shapes::FASTEST, Steps::OneByOne)? == uniform
            && run(Shapes::WIDE, Steps::Together)? == uniform
            && run(Shapes::FASTEST, Steps::Together)? == uniform
        {
            return Ok(());
        }
        if run(Shapes::UNIFORM, Steps::OneByOne)? == uniform {
            tracing::warn!(
                "on {name} the kernels for decode and prefill round differently, so slower ones run that keep results exact; {REPORT}"
            );
            self.choose(Shapes::UNIFORM, Exactness::InOneShape);
        } else {
            tracing::warn!(
                "on {name} results depend on the batch, so reuse and other requests can change an answer, and receipts may not \
                 verify; use the device cpu for exact results, and {REPORT}"
            );
            self.choose(Shapes::FASTEST, Exactness::Inexact);
        }
        Ok(())
    }
}
