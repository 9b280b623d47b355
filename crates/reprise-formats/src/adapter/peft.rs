//! A folder that PEFT has saved.

use std::collections::BTreeMap;
use std::path::Path;

use super::peft_config::PeftConfig;
use super::{AdapterFiles, Format};
use crate::Error;
use crate::file::{self, ModelFile, Remote};
use crate::hf::shards::Shards;

pub(super) const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PICKLE: &str = "adapter_model.bin";
/// What PEFT's wrappers put before the model's own names.
const WRAPPER: &str = "base_model.model.";

/// PEFT's folder, if `path` is one or is one of its files.
pub(super) fn folder(path: &Path) -> Option<&Path> {
    let files = [CONFIG, WEIGHTS, PICKLE];
    if files.iter().any(|file| path.ends_with(file)) {
        return path.parent();
    }
    files.iter().any(|file| path.join(file).exists()).then_some(path)
}

pub(super) fn open(folder: &Path, remote: Remote<'_>) -> Result<AdapterFiles, Error> {
    file::require(&folder.join(CONFIG), "download it into the folder of the adapter's weights")?;
    let config = PeftConfig::read(&folder.join(CONFIG))?;
    let remedy = match folder.join(PICKLE).exists() {
        true => {
            "adapter_model.bin holds pickled weights, which are not supported, so load the adapter with PEFT and save it again"
        }
        false => "download it into the adapter's folder",
    };
    let path = folder.join(WEIGHTS);
    let shards = Shards::of_file(ModelFile::open_required(&path, remote, remedy)?)?;
    let mut tensors = BTreeMap::new();
    for name in shards.unread() {
        let own = name.strip_prefix(WRAPPER).unwrap_or(name);
        if tensors.insert(own.into(), shards.tensor(name)?).is_some() {
            return Err(Error::malformed(&path, format!("tensor {own} is stored twice")));
        }
    }
    AdapterFiles::new(
        &path,
        Format::Peft(config.into()),
        tensors,
        [".lora_A.weight", ".lora_B.weight"],
    )
}
