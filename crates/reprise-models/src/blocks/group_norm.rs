//! A norm of each group of a row's values apart, in which every value has a weight of its own.

use reprise_backend::{Buffer, Executor, Norm, Vector};

use crate::Error;
use crate::loader::Loader;

#[derive(Clone, Copy)]
pub struct GroupNorm {
    norm: Norm,
    weights: Vector,
}

impl GroupNorm {
    /// Its result is also multiplied by `factor`.
    pub fn load(
        loader: &mut Loader<'_>,
        name: &str,
        [groups, len]: [usize; 2],
        factor: f32,
    ) -> Result<Self, Error> {
        let weights =
            Vec::from_iter(loader.values(name, &[groups * len])?.iter().map(|it| it * factor));
        Ok(Self {
            weights: loader.backend.load_vector(&weights),
            norm: loader.norm_with(&vec![1.0; len]),
        })
    }

    /// One whose groups are the residual streams.
    pub fn of_streams(loader: &mut Loader<'_>, name: &str, factor: f32) -> Result<Self, Error> {
        let len = loader.config.hidden_size;
        Self::load(loader, name, [loader.config.streams_width() / len, len], factor)
    }

    pub fn apply(self, ops: &mut dyn Executor, x: Buffer, out: Buffer) {
        ops.rms_norm(x, self.norm, out);
        ops.weigh(out, self.weights);
    }
}
