//! Feed-forward blocks, dense or routed.

use reprise_backend::{Activation, Buffer, Experts, Glu, Height, Linear, SigmoidRouting};
use reprise_formats::{Clamp, Sigmoid};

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
    /// An encoder's, without a gate.
    Plain(Linear, Activation),
}

impl Mlp {
    pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Self, Error> {
        let (size, hidden) = (loader.layer().mlp_size, loader.config.hidden_size);
        let (inner, down) = if loader.plan.is_encoder && !loader.has("mlp.gate") {
            let up = loader.linear("mlp.up", size, hidden)?;
            (Inner::Plain(up, activation), loader.linear("mlp.down", hidden, size)?)
        } else {
            let (glu, down) = load_glu(loader, "mlp", [hidden, size], activation)?;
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
            Inner::Plain(up, activation) => step.ops.linear_activate(x, up, activation, out),
        }
        self.output
    }
}

/// A router and its experts.
pub struct Moe {
    router: (Linear, Buffer),
    experts: Experts,
    /// Where the experts work on a narrower vector: the way to that, and the way back from their sum.
    narrowing: Option<[(Linear, Buffer); 2]>,
}

impl Moe {
    /// `None` if the layer has no experts. The config may put a clamped activation in this one's place.
    pub fn load(loader: &mut Loader<'_>, activation: Activation) -> Result<Option<Self>, Error> {
        let Some(shape) = &loader.layer().experts else { return Ok(None) };
        let (hidden, count, used) = (loader.config.hidden_size, shape.count, shape.used);
        let activation = shape
            .clamp
            .map_or(activation, |Clamp { limit, alpha }| Activation::Clamped { limit, alpha });
        let (width, before) = (shape.narrow_size.unwrap_or(hidden), loader.decode_bytes);
        let expert =
            |index| load_glu(loader, &format!("experts.{index}"), [width, shape.size], activation);
        let all = (0..count).map(expert).collect::<Result<_, _>>()?;
        loader.decode_bytes = before + (loader.decode_bytes - before) / count as u64 * used as u64;

        let (mut scales, mut sigmoid, mut narrowing) =
            (loader.optional_vector("expert_scale", count)?, None, None);
        if let Some(Sigmoid { groups, used_groups, scale }) = shape.sigmoid {
            sigmoid = Some(SigmoidRouting {
                bias: loader.optional_vector("router_bias", count)?,
                groups,
                used_groups,
            });
            scales = Some(loader.backend.load_vector(&vec![scale; count]));
        }
        if shape.narrow_size.is_some() {
            let widen = (
                loader.linear("experts.widen", hidden, width)?,
                loader.buffer("narrow sum", width),
            );
            narrowing = Some([loader.projection("experts.narrow", width)?, widen]);
        }
        let scratch = [("routed", width), ("gated", shape.size)]
            .map(|(role, width)| loader.tall_buffer(role, Height::PerToken(used), width));
        let router = loader.projection("router", count)?;
        let experts = Experts { all, used, normalise: shape.normalise, sigmoid, scales, scratch };
        loader.backend.add_routed_layer(router.0, &experts);
        Ok(Some(Self { router, experts, narrowing }))
    }

    /// Scores the experts for each row of `normed`.
    pub fn route(&self, step: &mut Step<'_>) {
        step.ops.linear(step.normed, &[self.router]);
    }

    /// Runs `normed` through the experts that were scored best.
    pub fn apply(&self, step: &mut Step<'_>, out: Buffer) {
        let Some([narrow, (widen, sum)]) = self.narrowing else {
            return step.ops.experts(step.normed, self.router.1, &self.experts, out);
        };
        step.ops.linear(step.normed, &[narrow]);
        step.ops.experts(narrow.1, self.router.1, &self.experts, sum);
        step.ops.linear(sum, &[(widen, out)]);
    }
}

/// Qwen's experts, beside which an MLP has a gate of its own.
pub struct GatedExperts {
    moe: Moe,
    share: (Linear, Buffer),
}

impl GatedExperts {
    /// `None` if the layer has no experts.
    pub fn load(loader: &mut Loader<'_>) -> Result<Option<Self>, Error> {
        let Some(moe) = Moe::load(loader, Activation::Silu)? else { return Ok(None) };
        Ok(Some(Self { moe, share: loader.projection("mlp.share", 1)? }))
    }

    /// Gates what the MLP has `fed`, and puts the experts' sum in `branch`.
    pub fn apply(&self, step: &mut Step<'_>, fed: Output) {
        step.ops.linear(step.normed, &[self.share]);
        step.ops.gate(fed.values, Activation::Sigmoid, self.share.1);
        self.moe.route(step);
        self.moe.apply(step, step.branch);
    }
}

/// A gated unit, and the projection after it. Only the squared ReLU has no gate.
fn load_glu(
    loader: &mut Loader<'_>,
    name: &str,
    [hidden, size]: [usize; 2],
    activation: Activation,
) -> Result<(Glu, Linear), Error> {
    let has_gate = !matches!(activation, Activation::SquaredRelu);
    let mut linear =
        |part, outputs, inputs| loader.linear(&format!("{name}.{part}"), outputs, inputs);
    let (gate, up) =
        (has_gate.then(|| linear("gate", size, hidden)).transpose()?, linear("up", size, hidden)?);
    Ok((Glu { gate, up, activation }, linear("down", hidden, size)?))
}
