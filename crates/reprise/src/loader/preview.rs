//! A model without its weights, for all that can be known before it is loaded.

use std::sync::Arc;

use reprise_backend::{Adapter, Backend, Capacity, Executor, Matrix, Plan, Vector, WeightStore};
use reprise_formats::{LowRank, Tensor};

use super::{Loader, Purpose};
use crate::{Device, Model, Result};

type BackendResult<T> = std::result::Result<T, reprise_backend::Error>;

impl Loader<'_> {
    /// Makes every check of [`Self::load`] on the files, and reads no matrix. The result has its tokenizer and its sizes,
    /// but cannot compute.
    #[doc(hidden)]
    pub fn preview(self) -> Result<Model> {
        let is_gpu = self.device.map_or_else(Device::from_environment, Ok)? != Device::Cpu;
        let threads = self.thread_count()?;
        self.load_onto(Weightless { is_gpu, threads, matrices: 0 }, Purpose::Keep)
    }
}

/// Stands in for a device, and keeps nothing.
#[derive(Default)]
pub(super) struct Weightless {
    is_gpu: bool,
    threads: usize,
    matrices: usize,
}

fn cannot_compute() -> reprise_backend::Error {
    reprise_backend::Error::Unsupported("a preview has no weights; load the model".into())
}

impl WeightStore for Weightless {
    fn load_matrix(&mut self, _: &Tensor) -> BackendResult<Matrix> {
        self.matrices += 1;
        Ok(Matrix(self.matrices - 1))
    }

    fn load_vector(&mut self, _: &[f32]) -> Vector {
        Vector(0)
    }

    fn load_update(&mut self, _: Matrix, _: Adapter, _: &LowRank) -> BackendResult<()> {
        Ok(())
    }
}

impl Backend for Weightless {
    fn describe(&self) -> String {
        "no device".into()
    }

    fn arithmetic(&self) -> String {
        String::new()
    }

    fn fingerprint(&self) -> u128 {
        0
    }

    fn streams_experts(&self) -> bool {
        !self.is_gpu
    }

    fn measure_bandwidth(&self) -> BackendResult<f64> {
        Err(cannot_compute())
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn sibling(&self) -> Box<dyn Backend> {
        Box::new(Self { matrices: 0, ..*self })
    }

    fn most_pages(&self, _: &Plan) -> Option<usize> {
        self.is_gpu.then_some(usize::MAX)
    }

    fn executor(self: Arc<Self>, _: &Plan, _: Capacity) -> BackendResult<Box<dyn Executor>> {
        Err(cannot_compute())
    }
}
