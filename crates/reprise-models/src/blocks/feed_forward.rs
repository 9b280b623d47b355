//! Feed-forward blocks, dense or routed.

use reprise_backend::{Activation, Buffer, Experts, Glu, Height, Linear};
use reprise_formats::Clamp;

use crate::Error;
use crate::layer::{Output, Step};
use crate::loader::Loader;

pub struct Mlp {
    inner: Inner,
    output: Output,
}

/// What comes before an MLP's last projection.
enum Inner {
    Gated(Glu),
    /// Only an encoder has no gate.
    Plain(Linear, Activation),
}

impl Mlp {
    pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Self, Error> {
        let (size, hidden) = (loader.layer().mlp_size, loader.config.hidden_size);
        let (inner, down) = if loader.plan.is_encoder && !loader.has("mlp.gate") {
            let up = loader.linear("mlp.up", size, hidden)?;
            (Inner::Plain(up, activation), loader.linear("mlp.down", hidden, size)?)
        } else {
            let (glu, down) = load_glu(loader, "mlp", size, activation)?;
            (Inner::Gated(glu), down)
        };
        Ok(Self {
            inner,
            output: Output { values: loader.buffer("gated", size), projection: down },
        })
    }

    /// Reads `normed`.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        let (x, out) = (step.normed, self.output.values);
        match self.inner {
            Inner::Gated(glu) => step.ops.glu(x, glu, out),
            Inner::Plain(up, activation) => {
                step.encoder_ops().linear_activate(x, up, activation, out)
            }
        }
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
