//! The tensors of a GGUF file.

use std::collections::btree_map::{BTreeMap, Entry};

use super::header::{Header, TensorEntry};
use crate::gguf::spec::TYPE_NAMES;
use crate::{DType, Error, Tensor};

fn dtype(entry: &TensorEntry) -> Result<DType, Error> {
    let name = match TYPE_NAMES.get(entry.type_id as usize).copied() {
        // Ollama's first files of gpt-oss took the number of a type that was no longer in use.
        Some("Q4_2") if entry.name.contains("_exps.") => Some("MXFP4 in Ollama's first layout"),
        name => name,
    };
    DType::ALL.into_iter().find(|dtype| Some(dtype.name()) == name).ok_or_else(|| {
        Error::UnsupportedTensorType {
            tensor: entry.name.clone(),
            dtype: name.map_or_else(|| format!("number {}", entry.type_id), str::to_owned),
        }
    })
}

/// Adds one file's tensors. None may overlap, so loading them all takes no more memory than the file has bytes.
pub(super) fn collect(
    header: &Header,
    tensors: &mut BTreeMap<String, Tensor>,
) -> Result<(), Error> {
    let mut entries: Vec<_> = header.tensors.iter().collect();
    entries.sort_by_key(|entry| entry.offset);
    let mut end = 0;
    for entry @ TensorEntry { name, shape, offset, .. } in entries {
        let start = header.data_start.saturating_add(*offset);
        let tensor = Tensor::in_file(name, dtype(entry)?, shape, &header.file, start)?;
        if start < end {
            return Err(Error::malformed(
                &header.file.path,
                format!("tensor {name} overlaps another"),
            ));
        }
        end = start + tensor.byte_len() as u64;
        if tensors.insert(name.clone(), tensor).is_some() {
            return Err(Error::malformed(
                &header.file.path,
                format!("tensor {name} is stored twice"),
            ));
        }
    }
    Ok(())
}

/// Takes a tensor out. A matrix comes with its scale, if it has one: a number for it, or for each of its experts.
pub(crate) fn take(stored: &mut BTreeMap<String, Tensor>, name: &str) -> Result<Tensor, Error> {
    let tensor = stored.remove(name).ok_or_else(|| Error::MissingTensor { name: name.into() })?;
    let Some(module) = name.strip_suffix(".weight") else { return Ok(tensor) };
    // It serves for rounding inputs to FP8 or FP4, which is never done.
    stored.remove(&format!("{module}.input_scale"));
    let count = if let [experts, _, _] = tensor.shape() { *experts } else { 1 };
    match stored.entry(format!("{module}.scale")) {
        Entry::Occupied(scale) if scale.get().shape() == [count] => tensor.scaled(&scale.remove()),
        _ => Ok(tensor),
    }
}
