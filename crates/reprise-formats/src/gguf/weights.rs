//! The tensors of a GGUF file.

use std::collections::BTreeMap;
use std::path::Path;

use super::header::{Header, TensorEntry};
use crate::family::{EMBED, Family, OUTPUT};
use crate::tensor::Interleaving;
use crate::{Config, DType, Error, Tensor};

/// ggml's tensor types, by id.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 44] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",
    "NVFP4", "Q1_0", "Q2_0", "F8_E4M3",
];

fn dtype(entry: &TensorEntry) -> Result<DType, Error> {
    let name = TYPE_NAMES.get(entry.type_id as usize).copied();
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

/// Gives the tensors their normalised names and row order.
pub(super) fn normalise(
    mut stored: BTreeMap<String, Tensor>,
    family: &Family,
    config: &Config,
    path: &Path,
) -> Result<BTreeMap<String, Tensor>, Error> {
    let interleaving = Interleaving { head_dim: config.head_dim, pairs: config.rope.dims / 2 };
    let mut tensors = BTreeMap::new();
    let mut adopt = |from: &str, name: &str, required: bool, interleaved: bool| {
        let Some(tensor) = stored.remove(from) else {
            return if required { Err(Error::MissingTensor { name: from.into() }) } else { Ok(()) };
        };
        let tensor = if interleaved { tensor.interleaved(interleaving)? } else { tensor };
        tensors.insert(name.to_owned(), tensor.renamed(name.into()));
        Ok(())
    };
    adopt("token_embd.weight", EMBED, true, false)?;
    adopt("output.weight", OUTPUT, false, false)?;
    for module in family.modules(config.layers) {
        adopt(
            &format!("{}.weight", module.gguf),
            &format!("{}.weight", module.name),
            true,
            module.interleaved,
        )?;
        if module.bias.is_some() {
            adopt(
                &format!("{}.bias", module.gguf),
                &format!("{}.bias", module.name),
                false,
                module.interleaved,
            )?;
        }
    }
    // Converters keep only what the model computes with, so running without a tensor would be wrong.
    match stored.keys().next() {
        Some(name) => Err(Error::unsupported(path, format!("the extra tensor {name}"))),
        None => Ok(tensors),
    }
}
