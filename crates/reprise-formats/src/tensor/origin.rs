//! The files behind a tensor that is read long after its model was opened.

use std::sync::Arc;

use super::Tensor;
use crate::Error;
use crate::file::ModelFile;

/// The files that a tensor's values lie in.
pub struct Origin(Vec<Arc<ModelFile>>);

impl Origin {
    /// Stands for the files' contents without a reading of them. It differs after any change, and for a copy.
    pub fn stamp(&self) -> String {
        self.0.iter().map(|file| file.stamp.to_string()).collect()
    }

    /// Fails if a file has been written to, moved or removed since it was opened. So what was read before this passes
    /// is what the stamp stands for.
    pub fn check(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|file| file.check_stamp())
    }
}

impl Tensor {
    /// Its files.
    pub fn origin(&self) -> Origin {
        let mut files: Vec<Arc<ModelFile>> = Vec::new();
        for tensor in [self].into_iter().chain(self.scales().map(|scales| &scales.factors)) {
            tensor.bytes.visit(0..tensor.byte_len, &mut |file, _| {
                if !files.iter().any(|known| Arc::ptr_eq(known, file)) {
                    files.push(Arc::clone(file));
                }
            });
        }
        Origin(files)
    }

    /// Has the system start to read it, without waiting for that.
    pub fn prefetch(&self) {
        self.bytes.visit(0..self.byte_len, &mut |file, bytes| file.prefetch(bytes));
    }

    /// Fails if a file has been written to since it was opened. Moving or replacing it does not count.
    pub(crate) fn check_unchanged(&self) -> Result<(), Error> {
        self.origin().0.iter().try_for_each(|file| file.check_unchanged())
    }

    /// Whether it is a matrix of a routed expert.
    pub fn is_expert(&self) -> bool {
        let number = self.name.split_once(".experts.").map(|(_, rest)| rest);
        self.shape.len() == 2
            && number.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Whether it is a table that is never loaded, since a token needs only a few of its rows.
    pub fn stays_on_disk(&self) -> bool {
        self.name == "ngram.table.weight"
    }
}
