//! How GGUF stores the tensors of a folder.

use std::collections::BTreeMap;

use crate::Tensor;

/// By GGUF's names.
pub(crate) type Layouts = BTreeMap<String, Layout>;

/// How a GGUF tensor is made of stored ones.
#[derive(Default)]
pub(crate) struct Layout {
    /// Their rows follow each other.
    pub parts: Vec<Tensor>,
    /// Whether the parts are the items of a new outermost dimension.
    pub is_stack: bool,
    pub permutation: Option<Permutation>,
    /// The sizes that it is written with, if those are not the parts' own.
    pub shape: Option<Vec<usize>>,
}

impl Layout {
    pub fn of(tensor: Tensor) -> Self {
        Self { parts: vec![tensor], ..Self::default() }
    }
}

/// Another order for the `len` rows or columns of a tensor. A vector's values count as either.
pub(crate) struct Permutation {
    pub len: usize,
    pub is_of_columns: bool,
    /// Where each comes from.
    pub source: Box<dyn Fn(usize) -> usize + Send + Sync>,
}
