//! The layers of a decoder or of a draft head, from the embedding to the final hidden vector.

use reprise_backend::{Batch, Buffer, Executor, Norm, Rows};

use crate::Error;
use crate::blocks::Mixture;
use crate::layer::{Layer, Step};
use crate::loader::Loader;
use crate::rope::Rope;

pub struct Stack {
    pub layers: Vec<Box<dyn Layer>>,
    pub ropes: Vec<Rope>,
    end: End,
    // The buffers of a `Step`.
    pub x: Buffer,
    pub normed: Buffer,
    branch: Buffer,
    carried: Vec<Buffer>,
}

/// What makes the final hidden vector.
enum End {
    Norm(Norm),
    /// With the buffer of all the streams.
    Streams(Mixture, Buffer),
}

impl Stack {
    /// Puts the end on the loader's `layers`.
    pub fn load(loader: &mut Loader<'_>, layers: Vec<Box<dyn Layer>>) -> Result<Self, Error> {
        let end = match loader.config.streams {
            Some(_) => {
                let streams = loader.buffer("streams", loader.config.streams_width());
                loader.carried.push(streams);
                End::Streams(Mixture::load(loader, "out_mixture")?, streams)
            }
            None => End::Norm(loader.norm("norm")?),
        };
        let [x, normed, branch] = [(); 3].map(|()| loader.own_buffer(loader.config.hidden_size));
        let (ropes, carried) =
            (loader.ropes.iter().map(|rope| rope.1).collect(), loader.carried.clone());
        Ok(Self { layers, ropes, end, x, normed, branch, carried })
    }

    /// The buffer of the residual streams, if there are several.
    pub fn streams(&self) -> Option<Buffer> {
        if let End::Streams(_, streams) = self.end { Some(streams) } else { None }
    }

    /// The buffer with what a draft head takes of each output row.
    pub fn draft_input(&self) -> Buffer {
        self.streams().unwrap_or(self.normed)
    }

    /// Takes `x` to `normed`. `before` is called ahead of each layer, with its number.
    pub fn run(
        &self,
        ops: &mut dyn Executor,
        batch: &Batch,
        before: impl Fn(&mut Step<'_>, usize),
    ) {
        let Self { x, normed, branch, ref ropes, ref carried, .. } = *self;
        ropes.iter().for_each(|rope| rope.prepare(ops, batch));
        self.streams().inspect(|&streams| ops.repeat(x, streams));
        let mut step = Step { ops, batch, rows: Rows::All, x, normed, branch, ropes, carried };
        for (level, layer) in self.layers.iter().enumerate() {
            before(&mut step, level);
            layer.apply(&mut step);
        }
        match &self.end {
            End::Norm(norm) => step.ops.rms_norm(x, *norm, normed),
            End::Streams(mixture, _) => mixture.apply(&mut step),
        }
    }
}
