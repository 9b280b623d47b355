//! What a network is built from.

use std::collections::BTreeMap;

use crate::{Config, Error, Graph, Tensor};

/// The sizes and tensors of a model or of its draft head.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// What its layers compute.
    pub graph: Graph,
    /// Its sizes.
    pub config: &'a Config,
    pub(crate) tensors: &'a BTreeMap<String, Tensor>,
}

impl<'a> Weights<'a> {
    /// Ordered by name.
    pub fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        self.tensors.values()
    }

    /// The tensor of this name, whatever its shape.
    pub fn find_tensor(self, name: &str) -> Option<&'a Tensor> {
        self.tensors.get(name)
    }

    /// The tensor of this name, which must exist and have this shape.
    pub fn tensor(self, name: &str, shape: &[usize]) -> Result<&'a Tensor, Error> {
        self.optional_tensor(name, shape)?.ok_or_else(|| Error::MissingTensor { name: name.into() })
    }

    /// The tensor of this name, which must have this shape if it exists.
    pub fn optional_tensor(self, name: &str, shape: &[usize]) -> Result<Option<&'a Tensor>, Error> {
        self.tensors.get(name).map(|tensor| tensor.expect_shape(shape)).transpose()
    }
}
