//! A model as the contents of a GGUF file that llama.cpp runs, and that reads back as the same model.
//!
//! A file is [`Export::header`], and then each tensor's bytes, followed by zeros up to a multiple of [`ALIGNMENT`].

mod network;
mod tensor;
mod text;
mod vocabulary;

use std::path::Path;

pub(crate) use network::Network;
pub use tensor::ExportTensor;
pub(crate) use tensor::{Layout, Order};

use crate::gguf::{self, Keys};
use crate::locate::Location;
use crate::weights::{EMBED, OUTPUT};
use crate::{Checkpoint, Config, DType, Error, hf};

/// Each tensor starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 32;

/// The version of ggml's block layouts.
const QUANTIZATION_VERSION: usize = 2;

/// A model, ready to be written. Its weights stay on disk until their rows are asked for.
pub struct Export {
    config: Config,
    architecture: String,
    keys: Keys,
    tensors: Vec<ExportTensor>,
}

impl Export {
    /// Opens whatever [`Checkpoint::open`] does.
    pub fn open(path: &Path) -> Result<Export, Error> {
        let checkpoint = Checkpoint::open(path)?;
        let mut export = match Location::of(path)? {
            Location::Folder(folder) => Self::of_folder(&folder, checkpoint)?,
            Location::Gguf(file) => {
                let (architecture, keys, stored) = gguf::contents(&file)?;
                let tensors = stored.into_iter().map(ExportTensor::unchanged).collect();
                Self { config: checkpoint.config, architecture, keys, tensors }
            }
        };
        export.tensors.sort_by_cached_key(|it| (gguf::block_of(it.name()), it.name().to_owned()));
        Ok(export)
    }

    fn of_folder(folder: &Path, checkpoint: Checkpoint) -> Result<Export, Error> {
        let Checkpoint { config, text, sampling, mut tensors, .. } = checkpoint;
        let (family, settings, mut layouts) = hf::layouts(folder)?;
        for (ours, name) in [(EMBED, gguf::EMBED), (OUTPUT, OUTPUT)] {
            layouts.extend(tensors.remove(ours).map(|tensor| (name.into(), Layout::of(tensor))));
        }

        let mut keys = Keys::default();
        keys.set("general.architecture", family.written_as);
        keys.set("general.type", "model");
        sampling.to_gguf(&mut keys);
        let factors = network::write(family, &settings, &mut keys)?;
        layouts.extend(factors.into_iter().map(|it| (it.name().into(), Layout::of(it))));
        gguf::extras::write_config(&settings, &mut keys);
        text::write(text, &config, &settings, &mut keys)?;

        let tensors = layouts.into_iter().map(|(name, layout)| ExportTensor::new(name, layout));
        let tensors = tensors.collect::<Result<_, _>>()?;
        Ok(Self { config, architecture: family.written_as.into(), keys, tensors })
    }

    /// The network's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The file's `general.architecture`.
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    /// In the file's order: those outside the layers, and then layer by layer.
    pub fn tensors(&self) -> &[ExportTensor] {
        &self.tensors
    }

    /// All that comes before the first tensor's bytes. `file_type` is llama.cpp's number for the mix of `types`.
    ///
    /// # Panics
    /// Unless `types` has a type for each tensor, whose blocks divide its rows.
    pub fn header(&self, types: &[DType], file_type: u32) -> Vec<u8> {
        assert_eq!(types.len(), self.tensors.len(), "each tensor needs one type");
        let mut last = Keys::default();
        last.set("general.quantization_version", QUANTIZATION_VERSION);
        last.set("general.file_type", file_type as usize);
        let entries = self.tensors.iter().zip(types).map(|(tensor, &dtype)| {
            let name = tensor.name();
            assert!(tensor.cols().is_multiple_of(dtype.block_len()), "{name} cannot be {dtype}");
            (name, tensor.shape(), dtype)
        });
        gguf::header_bytes(&[&self.keys, &last], entries)
    }
}
