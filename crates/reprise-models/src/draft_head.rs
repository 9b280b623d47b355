//! A draft head: from a hidden vector and the token after it, it guesses the hidden vector after that token.

use reprise_backend::{
    Batch, Buffer, Executor, HeadProducts, Height, Linear, Norm, Plan, Rows, WeightStore,
};
use reprise_formats::{self as formats, Config};

use crate::blocks::GroupNorm;
use crate::layer::Step;
use crate::loader::Loader;
use crate::stack::Stack;
use crate::{Error, Network, graphs, layout};

/// A draft head whose weights are on its model's back end.
pub struct DraftHead {
    stack: Stack,
    /// The token's embedding, and the hidden vector before it.
    embedded: Buffer,
    hidden: Buffer,
    join: Join,
    kind: Kind,
}

enum Kind {
    /// It has K and V of its own, and so an executor of its own. The model's output head gives its logits.
    Mtp { plan: Plan, embed_norm: Norm, hidden_norm: GroupNorm },
    /// It runs one row at a time on the model's executor, and is narrower than the model.
    Assistant { back: Linear, output: Linear },
}

/// What makes the head's stream of its two inputs.
enum Join {
    /// A projection of both side by side.
    Whole(Buffer, Linear),
    /// A projection of the embedding, and one that each stream passes.
    Streams(Linear, HeadProducts, Buffer),
}

impl DraftHead {
    /// `plan` is that of the `model`, to which an assistant adds its buffers.
    pub(crate) fn load(
        head: &formats::DraftHead,
        model: &Config,
        plan: &mut Plan,
        backend: &mut dyn WeightStore,
    ) -> Result<Self, Error> {
        let mut loader = match head.is_assistant {
            true => {
                let places = layout::plan(model, plan.kv).1;
                let mut loader = Loader::within((plan.clone(), places), head.weights(), backend);
                loader.height = Height::Fixed(1);
                loader
            }
            false => Loader::new(head.weights(), backend, plan.kv),
        };
        let layers = graphs::load(head.weights().graph, &mut loader)?;
        let (stack, own_size) = (Stack::load(&mut loader, layers)?, loader.config.hidden_size);
        let [embedded, hidden] =
            [model.hidden_size, model.streams_width()].map(|width| loader.own_buffer(width));
        let join = Join::load(&mut loader, model)?;
        let kind = if head.is_assistant {
            let back = loader.linear("head.back", model.hidden_size, own_size)?;
            let output = loader.linear("output", model.vocab_size, own_size)?;
            *plan = loader.plan;
            Kind::Assistant { back, output }
        } else {
            let embed_norm = loader.norm("head.embed_norm")?;
            let hidden_norm = GroupNorm::of_streams(&mut loader, "head.hidden_norm", 1.0)?;
            Kind::Mtp { plan: loader.plan, embed_norm, hidden_norm }
        };
        Ok(Self { stack, embedded, hidden, join, kind })
    }

    /// What its own executor must hold. Without one it runs on the model's, and reads the model's K and V.
    pub fn plan(&self) -> Option<&Plan> {
        if let Kind::Mtp { plan, .. } = &self.kind { Some(plan) } else { None }
    }

    /// Takes each of the batch's tokens with the `hidden` vector before it. It returns the buffer with what the next
    /// draft takes as its hidden vector.
    pub fn forward(
        &self,
        model: &Network,
        ops: &mut dyn Executor,
        batch: &Batch,
        hidden: &[f32],
    ) -> Buffer {
        ops.set_adapters(batch, Rows::All);
        model.embed(ops, batch, self.embedded);
        ops.write(self.hidden, hidden);
        if let Kind::Mtp { embed_norm, hidden_norm, .. } = self.kind {
            ops.rms_norm(self.embedded, embed_norm, self.embedded);
            hidden_norm.apply(ops, self.hidden, self.hidden);
        }
        match &self.join {
            &Join::Whole(both, projection) => {
                ops.join([self.embedded, self.hidden], both);
                ops.linear(both, &[(projection, self.stack.x)]);
                self.stack.run(ops, batch, |_, _| ());
            }
            Join::Streams(projection, each, projected) => {
                ops.linear(self.embedded, &[(*projection, self.stack.x)]);
                ops.per_head(self.hidden, each, *projected);
                // It has one layer.
                self.stack.run(ops, batch, |step: &mut Step<'_>, _| {
                    step.ops.add(*projected, self.stack.draft_input())
                });
            }
        }
        let Kind::Assistant { back, .. } = self.kind else { return self.stack.draft_input() };
        ops.linear(self.stack.normed, &[(back, self.hidden)]);
        self.hidden
    }

    /// The buffer that [`Self::logits`] reads of the head's own executor, which must have been wanted.
    pub fn output(&self) -> Buffer {
        self.stack.normed
    }

    /// Gives the logits after the last row of [`Self::forward`], as a buffer of the model's executor. `own` is the
    /// head's, if it has one.
    pub fn logits(
        &self,
        model: &Network,
        ops: &mut dyn Executor,
        own: Option<&dyn Executor>,
    ) -> Buffer {
        match self.kind {
            Kind::Mtp { .. } => {
                model.logits(ops, own.expect("it has a plan").row(self.stack.normed, 0))
            }
            Kind::Assistant { output, .. } => {
                ops.linear(self.stack.normed, &[(output, model.logits)]);
                model.logits
            }
        }
    }
}

impl Join {
    fn load(loader: &mut Loader<'_>, model: &Config) -> Result<Self, Error> {
        let size = loader.config.hidden_size;
        let Some(streams) = model.streams else {
            let both = 2 * model.hidden_size;
            return Ok(Self::Whole(
                loader.own_buffer(both),
                loader.linear("head.join", size, both)?,
            ));
        };
        let matrices = vec![loader.linear("head.hidden", size, size)?.weight; streams.count];
        let scratch = ["head inputs", "head outputs"]
            .map(|role| loader.tall_buffer(role, Height::PerToken(streams.count), size));
        let each = HeadProducts { matrices, skipped: 0, scratch };
        Ok(Self::Streams(
            loader.linear("head.embed", size, size)?,
            each,
            loader.own_buffer(model.streams_width()),
        ))
    }
}
