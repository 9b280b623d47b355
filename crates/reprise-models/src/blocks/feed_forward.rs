//! Gated feed-forward blocks, dense or routed.

use reprise_backend::{Activation, Buffer, Experts, Glu, Height, Linear};
use reprise_formats::Clamp;

use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub struct Mlp {
    glu: Glu,
    output: Output,
}

impl Mlp {
    pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Self, Error> {
        let size = loader.layer().mlp_size;
        let (glu, down) = load_glu(loader, "mlp", size, activation)?;
        Ok(Self { glu, output: Output { values: loader.buffer("gated", size), projection: down } })
    }

    /// Reads `normed`.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        step.ops.glu(step.normed, self.glu, self.output.values);
        self.output
    }
}

/// A router and its experts.
pub struct Moe {
    router: (Linear, Buffer),
    experts: Experts,
}

impl Moe {
    /// `None` if the layer has no experts. The config may put a clamped activation in this one's place.
    pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Option<Self>, Error> {
        let Some(shape) = &loader.layer().experts else { return Ok(None) };
        let (hidden, count, used) = (loader.config.hidden_size, shape.count, shape.used);
        let activation = shape
            .clamp
            .map_or(activation, |Clamp { limit, alpha }| Activation::Clamped { limit, alpha });
        let before = loader.decode_bytes;
        let expert = |index| load_glu(loader, &format!("experts.{index}"), shape.size, activation);
        let all = (0..count).map(expert).collect::<Result<_, _>>()?;
        loader.decode_bytes = before + (loader.decode_bytes - before) / count as u64 * used as u64;

        let scales =
            loader.has("expert_scale").then(|| loader.vector("expert_scale", count)).transpose()?;
        let scratch = [("routed", hidden), ("gated", shape.size)]
            .map(|(role, width)| loader.tall_buffer(role, Height::PerToken(used), width));
        Ok(Some(Self {
            router: (loader.linear("router", count, hidden)?, loader.buffer("router", count)),
            experts: Experts { all, used, normalise: shape.normalise, scales, scratch },
        }))
    }

    /// Scores the experts for each row of `normed`.
    pub fn route(&self, step: &mut Step<'_>) {
        step.ops.linear(step.normed, &[self.router]);
    }

    /// Runs `normed` through the experts that were scored best.
    pub fn apply(&self, step: &mut Step<'_>, out: Buffer) {
        step.ops.experts(step.normed, self.router.1, &self.experts, out);
    }
}

/// A gated unit, and the projection after it.
fn load_glu(
    loader: &mut Loader<'_>,
    name: &str,
    size: usize,
    activation: Activation,
) -> Result<(Glu, Linear), Error> {
    let hidden = loader.config.hidden_size;
    let mut linear =
        |part, outputs, inputs| loader.linear(&format!("{name}.{part}"), outputs, inputs);
    let (gate, up) = (linear("gate", size, hidden)?, linear("up", size, hidden)?);
    Ok((Glu { gate, up, activation }, linear("down", hidden, size)?))
}
