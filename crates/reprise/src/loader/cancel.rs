//! Giving up half way.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise_backend::{
    Adapter, Error as BackendError, Experts, Linear, Matrix, Vector, WeightStore,
};
use reprise_formats::{LowRank, Tensor};

use crate::{Error, Result};

/// The flag of [`Loader::cancel_on`](super::Loader::cancel_on).
#[derive(Default)]
pub struct Cancel(pub Arc<AtomicBool>);

impl Cancel {
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Fails once the flag is set. Its error passes through code that knows nothing of the flag, so
/// the caller asks [`Cancel::check`] before it looks at a result.
pub struct Cancellable<'a, T> {
    pub inner: T,
    pub cancel: &'a Cancel,
}

impl<W: Write> Write for Cancellable<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.cancel.check().map_err(io::Error::other)?;
        self.inner.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<S: WeightStore + ?Sized> WeightStore for Cancellable<'_, &mut S> {
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, BackendError> {
        self.cancel.check().map_err(|_| BackendError::Cancelled)?;
        self.inner.load_matrix(tensor)
    }

    fn load_expert(&mut self, tensor: &Tensor) -> Result<Matrix, BackendError> {
        self.cancel.check().map_err(|_| BackendError::Cancelled)?;
        self.inner.load_expert(tensor)
    }

    fn add_routed_layer(&mut self, router: Linear, experts: &Experts) {
        self.inner.add_routed_layer(router, experts);
    }

    fn load_table(&mut self, tensor: &Tensor) -> Result<Matrix, BackendError> {
        self.inner.load_table(tensor)
    }

    fn load_vector(&mut self, values: &[f32]) -> Vector {
        self.inner.load_vector(values)
    }

    fn load_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        update: &LowRank,
    ) -> Result<(), BackendError> {
        self.inner.load_update(target, adapter, update)
    }

    fn logit_rows(&self) -> usize {
        self.inner.logit_rows()
    }
}

#[cfg(test)]
mod tests {
    use reprise_cpu::Cpu;
    use reprise_formats::Checkpoint;

    use super::*;
    use crate::support::fixture;

    #[test]
    fn no_matrix_is_loaded_after_the_flag_is_set() {
        let (checkpoint, cancel) =
            (Checkpoint::open(&fixture("llama")).unwrap(), Cancel::default());
        let matrix = checkpoint.tensors().find(|tensor| tensor.shape().len() == 2).unwrap();
        let inner = &mut Cpu::checked(None, 1).unwrap();
        let mut backend = Cancellable { inner, cancel: &cancel };
        assert!(backend.load_matrix(matrix).is_ok());
        cancel.0.store(true, Ordering::Relaxed);
        assert!(backend.load_matrix(matrix).is_err());
    }
}
