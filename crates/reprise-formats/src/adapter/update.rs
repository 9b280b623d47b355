//! What an adapter adds to one matrix, and the reading of its values.

use std::path::{Path, PathBuf};

use half::{bf16, f16};

use crate::families::qwen3_5::tilings;
use crate::{Checkpoint, Config, DType, Error, Mixer, Tensor};

/// `x -> scale * b * (a * x)`.
pub struct LowRank {
    /// `[rank, inputs]`, in F32, F16 or BF16.
    pub a: Tensor,
    /// `[outputs, rank]`, in one of the same types.
    pub b: Tensor,
    /// Multiplies their product.
    pub scale: f32,
}

/// A low-rank update of one of a checkpoint's matrices. Its values are still on disk.
pub struct Update {
    /// The matrix's name, such as `layers.0.attn.q.weight`.
    pub target: String,
    path: PathBuf,
    stored: LowRank,
    /// Where the checkpoint has another order than the adapter: the source of each column of A, and of each row of B.
    columns: Option<Vec<usize>>,
    rows: Option<Vec<usize>>,
}

impl Update {
    pub(super) fn new(
        path: &Path,
        target: String,
        stored: LowRank,
        base: &Checkpoint,
        is_gguf: bool,
    ) -> Self {
        let (columns, rows) = match head_order(&target, &base.config, is_gguf) {
            Some((order, true)) => (Some(order), None),
            Some((order, false)) => (None, Some(order)),
            None => (None, None),
        };
        Self { target, path: path.into(), stored, columns, rows }
    }

    /// The size of its values in their file.
    pub fn stored_bytes(&self) -> usize {
        self.stored.a.byte_len() + self.stored.b.byte_len()
    }

    /// Reads its values into memory, in the checkpoint's order.
    pub fn read(&self) -> Result<LowRank, Error> {
        let LowRank { a, b, scale } = &self.stored;
        let (mut a_values, mut b_values) = (self.values(a)?, self.values(b)?);
        if let Some(order) = &self.columns {
            let rows = a_values.chunks(a.cols());
            a_values = rows.flat_map(|row| order.iter().map(|&from| row[from])).collect();
        }
        if let Some(order) = &self.rows {
            let rows = order.iter().map(|&from| &b_values[from * b.cols()..][..b.cols()]);
            b_values = rows.flatten().copied().collect();
        }
        Ok(LowRank { a: narrowest(a, &a_values)?, b: narrowest(b, &b_values)?, scale: *scale })
    }

    fn values(&self, tensor: &Tensor) -> Result<Vec<f32>, Error> {
        let values = tensor.to_f32()?;
        if values.iter().all(|value| value.is_finite()) {
            return Ok(values);
        }
        Err(Error::malformed(
            &self.path,
            format!("{} has values that are not finite", tensor.name()),
        ))
    }
}

/// DeltaNet's value heads keep the order of their file. If the adapter's differs, this gives the source of each of
/// the matrix's columns (with `true`) or rows.
fn head_order(target: &str, base: &Config, is_gguf: bool) -> Option<(Vec<usize>, bool)> {
    let (layer, name) = target.strip_prefix("layers.")?.strip_suffix(".weight")?.split_once('.')?;
    let Mixer::Delta(delta) = &base.layers[layer.parse::<usize>().ok()?].mixer else { return None };
    let (_, _, tiling) =
        tilings(delta).into_iter().find(|it| it.0 == name && delta.is_tiled != is_gguf)?;
    let mut order: Vec<_> = (0..tiling.len).collect();
    if is_gguf {
        order.sort_by_key(|&tiled| (tiling.source)(tiled));
    } else {
        order = order.into_iter().map(&tiling.source).collect();
    }
    Some((order, tiling.is_of_columns))
}

/// The values in 16 bits, if that changes none of them. A step reads all of an adapter, so its size sets its cost, and both
/// PEFT and llama.cpp's converter widen to F32 by default.
fn narrowest(like: &Tensor, values: &[f32]) -> Result<Tensor, Error> {
    let all = || values.iter().copied();
    let (dtype, bytes) = if all().all(|value| bf16::from_f32(value).to_f32() == value) {
        (DType::BF16, all().flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect())
    } else if all().all(|value| f16::from_f32(value).to_f32() == value) {
        (DType::F16, all().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect())
    } else {
        (DType::F32, all().flat_map(f32::to_le_bytes).collect())
    };
    Tensor::from_bytes(like.name(), dtype, like.shape(), bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_narrowed_only_to_a_type_that_holds_them() {
        let like = Tensor::from_bytes("a", DType::F32, &[1, 2], vec![0; 8]).unwrap();
        for (values, dtype) in
            [([0.5, 3.0], DType::BF16), ([0.5, 1025.0], DType::F16), ([0.1, 0.3], DType::F32)]
        {
            assert_eq!(narrowest(&like, &values).unwrap().dtype(), dtype, "{values:?}");
        }
    }
}
