//! The checks at each load. A driver's compiler may reorder arithmetic, as Metal's does by default, and nothing in wgpu forbids that.

use std::sync::PoisonError;

use reprise_backend::conformance::{Case, Part};
use reprise_backend::{Backend, DriverChecks, Error, KvGroup, Plan, Steps, Trial};
use reprise_formats::{BothWays, DType};

use crate::kernels::Shape;
use crate::{Gpu, device, ops};

const REPORT: &str = "please report this with the output of `reprise check --device gpu`";

/// How work is shared out among kernels. On a sound driver, no choice changes a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shapes {
    /// That of all products, if it does not go by their tokens.
    pub product: Option<Shape>,
    /// Whether products apply activations, where no adapter adds to them.
    pub fuses_gates: bool,
    /// Whether attention stores K and V itself, and shares out its parts, in decode.
    pub splits_attention: bool,
}

impl Shapes {
    const FASTEST: Self = Self { product: None, fuses_gates: true, splits_attention: true };
    /// With these, a row meets the same kernels in any batch.
    const UNIFORM: Self =
        Self { product: Some(Shape::Few), fuses_gates: false, splits_attention: false };
}

/// The shapes that a back end's executors are made with.
#[derive(Clone, Copy)]
pub struct Choice {
    pub shapes: Shapes,
    /// Whether a row's results are the same in any batch, as far as a trial has shown.
    is_exact: bool,
}

impl Choice {
    pub const UNCHECKED: Self = Self { shapes: Shapes::FASTEST, is_exact: true };

    /// What follows the device's name.
    pub fn note(self) -> &'static str {
        match self {
            Self { is_exact: false, .. } => ", where results depend on the batch",
            Self { shapes: Shapes::FASTEST, .. } => "",
            _ => ", with slower kernels that keep results exact",
        }
    }
}

impl Gpu {
    pub(crate) fn choice(&self) -> Choice {
        *self.choice.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn choose(&self, shapes: Shapes, is_exact: bool) {
        *self.choice.lock().unwrap_or_else(PoisonError::into_inner) = Choice { shapes, is_exact };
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
        // The logits are the widest rows, and their width chooses the sampler's kernel.
        if let Some(widest) =
            plan.buffers.iter().map(|it| it.width).max().filter(|_| !plan.is_encoder)
        {
            let vocab_size = widest.min(ops::SMALL_VOCABULARY + 1);
            self.conform(Part::Sampling { vocab_size }, case(8, 0))?;
        }
        let attention = match plan.is_encoder {
            true => Part::EncoderAttention,
            false => Part::Attention(plan.kv, BothWays::Never),
        };
        plan.groups.iter().try_for_each(|group| self.conform(attention, case(10, group.head_dim)))
    }

    fn choose_shapes(&self, trial: Trial<'_>) -> Result<(), Error> {
        let run = |shapes, steps| {
            self.choose(shapes, true);
            trial(steps)
        };
        let uniform = run(Shapes::UNIFORM, Steps::Together)?;
        let agrees = |shapes: Shapes| {
            // A trial has too few tokens to get the wide shape by itself.
            let wide = Shapes { product: shapes.product.or(Some(Shape::Many)), ..shapes };
            Ok::<_, Error>(
                run(shapes, Steps::OneByOne)? == uniform
                    && run(wide, Steps::Together)? == uniform
                    && run(shapes, Steps::Together)? == uniform,
            )
        };
        if agrees(Shapes::FASTEST)? {
            return Ok(());
        }
        let name = device::describe(&self.device.info);
        if run(Shapes::UNIFORM, Steps::OneByOne)? != uniform {
            tracing::warn!(
                "on {name} results depend on the batch, so reuse and other requests can change an answer, and receipts may not \
                 verify; use the device cpu for exact results, and {REPORT}"
            );
            self.choose(Shapes::FASTEST, false);
            return Ok(());
        }
        let gains: [fn(Shapes) -> Shapes; 3] = [
            |it| Shapes { product: None, ..it },
            |it| Shapes { splits_attention: true, ..it },
            |it| Shapes { fuses_gates: true, ..it },
        ];
        let mut kept = Shapes::UNIFORM;
        for gain in gains {
            if agrees(gain(kept))? {
                kept = gain(kept);
            }
        }
        tracing::warn!(
            "on {name} the kernels for decode and prefill round differently, so slower ones run that keep results exact; {REPORT}"
        );
        self.choose(kept, true);
        Ok(())
    }
}
