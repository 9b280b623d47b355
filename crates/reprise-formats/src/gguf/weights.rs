//! The tensors of a GGUF file.

use std::collections::BTreeMap;
use std::path::Path;

use super::header::{Header, TensorEntry};
use crate::families::Family;
use crate::weights::{self, OUTPUT, Source, Weights};
use crate::{Config, DType, Error, Tensor};

pub(crate) const EMBED: &str = "token_embd.weight";

/// ggml's tensor types, by id.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 44] = [
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",
    "NVFP4", "Q1_0", "Q2_0", "F8_E4M3",
];

pub(super) fn type_id(dtype: DType) -> usize {
    TYPE_NAMES.iter().position(|&name| name == dtype.name()).expect("every type is one of ggml's")
}

/// The number in a name like `blk.7.attn_q.weight`.
pub(crate) fn block_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}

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
    let embed = stored.remove(EMBED).ok_or_else(|| Error::MissingTensor { name: EMBED.into() })?;
    let mut tensors = Weights::gather(Source::Gguf(&mut stored), family, config)?.tensors;
    tensors.insert(weights::EMBED.into(), embed.renamed(weights::EMBED.into()));
    tensors.extend(stored.remove(OUTPUT).map(|output| (OUTPUT.into(), output)));
    // Converters keep only what the model computes with, so running without a tensor would be wrong.
    match stored.keys().next() {
        Some(name) => Err(Error::unsupported(path, format!("the extra tensor {name}"))),
        None => Ok(tensors),
    }
}
