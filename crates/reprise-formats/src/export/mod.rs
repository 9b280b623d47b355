//! A model as the contents of a GGUF file that llama.cpp runs, and that reads back as the same model.
//!
//! A file is [`Export::header`], and then each tensor's bytes, followed by zeros up to a multiple of [`ALIGNMENT`].

mod mmproj;
mod tensor;
mod text;
mod vocabulary;

use std::path::Path;

pub use self::mmproj::MmprojExport;
pub use self::tensor::ExportTensor;
use crate::draft_head::mtp;
use crate::families::qwen3;
use crate::file::ON_DISK;
use crate::gguf::read::header::Header;
use crate::gguf::read::split;
use crate::gguf::spec;
pub use crate::gguf::spec::ALIGNMENT;
use crate::gguf::write::keys::Keys;
use crate::gguf::write::metadata::MetadataWriter;
use crate::gguf::write::{extras, header, pooler, sampling};
use crate::hf::shards::Shards;
use crate::open::folder::LanguageModel;
use crate::open::location::Location;
use crate::settings::Settings;
use crate::tensor_map::layout::Layout;
use crate::tensor_map::{EMBED, OUTPUT, Source};
use crate::{Checkpoint, Config, DType, DraftHead, Error, Family, Pooler, Question, Tensor, hf};

/// The version of ggml's block layouts.
const QUANTIZATION_VERSION: usize = 2;

/// A model, ready to be written. Its weights stay on disk until their rows are asked for.
pub struct Export {
    config: Config,
    architecture: String,
    keys: Keys,
    tensors: Vec<ExportTensor>,
    left_out: Option<String>,
}

impl Export {
    /// Opens whatever [`Checkpoint::open`] does.
    pub fn open(path: &Path) -> Result<Export, Error> {
        let checkpoint = Checkpoint::open(path)?;
        let mut export = match Location::of(path, ON_DISK)? {
            Location::Folder(folder) => Self::of_folder(&folder, checkpoint)?,
            Location::Gguf(file) => Self::of_gguf(&file, checkpoint.config)?,
        };
        export.tensors.sort_by_cached_key(|it| (spec::block_of(it.name()), it.name().to_owned()));
        Ok(export)
    }

    fn of_gguf(path: &Path, config: Config) -> Result<Export, Error> {
        let first = split::first_part(path, ON_DISK)?;
        let architecture = first.metadata.require::<&str>("general.architecture")?.into();
        let (keys, tensors) = copied(&first)?;
        Ok(Self { config, architecture, keys, tensors, left_out: None })
    }

    fn of_folder(folder: &Path, mut checkpoint: Checkpoint) -> Result<Export, Error> {
        let outer = Settings::read(&folder.join(hf::CONFIG))?;
        let LanguageModel { family, settings, config } = LanguageModel::read(&outer)?;
        let shards = Shards::open(folder, ON_DISK)?;
        let source = Source::folder(&shards, family.names, &settings);
        let mut layouts = family.gguf_layouts(source, &config)?;
        for (ours, name) in [(EMBED, spec::EMBED), (OUTPUT, spec::OUTPUT)] {
            layouts.extend(checkpoint.tensors.remove(ours).map(|it| (name.into(), Layout::of(it))));
        }

        // The model runs without its head, so one that is damaged is left out.
        let head = mtp::of_folder(&shards, family, &settings, &config).map(|head| {
            head.and_then(|(head, layouts)| head.check_values().map(|()| (head, layouts)))
        });
        let left_out = head.as_ref().and_then(|head| Some(head.as_ref().err()?.to_string()));
        let (head, head_layouts) = head.and_then(Result::ok).unzip();
        layouts.extend(head_layouts.into_iter().flatten());

        let mut keys = Keys::default();
        keys.set("general.architecture", family.exported_as);
        keys.set("general.type", "model");
        sampling::write(&checkpoint.sampling, &mut keys);
        let factors = write_network(family, &settings, &outer, head.as_ref(), &mut keys)?;
        layouts.extend(factors.into_iter().map(|it| (it.name().into(), Layout::of(it))));
        extras::write_config(&settings, &mut keys);
        if let Some(own) = &checkpoint.pooler {
            let weight = |name: &str| &checkpoint.tensors[&format!("{name}.weight")];
            pooler::write(own, family.exported_as, weight, &mut keys);
            extras::write_pooler(own, &mut keys);
            keys.set_some(spec::text::RERANK_TEMPLATE, question(own, family));
            let tensors = own.tensor_names().filter_map(|it| checkpoint.tensors.remove_entry(&it));
            layouts.extend(tensors.map(|(name, tensor)| (name, Layout::of(tensor))));
        }
        let token_types = checkpoint.tensors.get("token_types.weight").map(Tensor::rows);
        keys.set_some("tokenizer.ggml.token_type_count", token_types);
        text::write(checkpoint.text, family.exported_as, config.vocab_size, &settings, &mut keys)?;

        let tensors = layouts.into_iter().map(|(name, layout)| ExportTensor::new(name, layout));
        let tensors = tensors.collect::<Result<_, _>>()?;
        Ok(Self { config, architecture: family.exported_as.into(), keys, tensors, left_out })
    }

    /// Why the folder's draft head is left out, if it is.
    pub fn draft_head_problem(&self) -> Option<&str> {
        self.left_out.as_deref()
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
        encode_header(&self.keys, &self.tensors, types, file_type)
    }
}

/// Every tensor as it is stored, and the keys that hold for any file of this model.
fn copied(first: &Header) -> Result<(Keys, Vec<ExportTensor>), Error> {
    const OF_ONE_FILE: [&str; 4] =
        ["split.", "general.alignment", "general.file_type", "general.quantization_version"];
    let mut keys = Keys::default();
    for (key, span) in &first.spans {
        if !OF_ONE_FILE.iter().any(|prefix| key.starts_with(prefix)) {
            keys.push_encoded(key, first.file.read_metadata(span.start, span.end - span.start)?);
        }
    }
    let stored = split::tensors_of_all_parts(first, ON_DISK)?.into_values();
    Ok((keys, stored.map(ExportTensor::unchanged).collect()))
}

fn encode_header(
    keys: &Keys,
    tensors: &[ExportTensor],
    types: &[DType],
    file_type: u32,
) -> Vec<u8> {
    assert_eq!(types.len(), tensors.len(), "each tensor needs one type");
    let mut last = Keys::default();
    last.set("general.quantization_version", QUANTIZATION_VERSION);
    last.set("general.file_type", file_type as usize);
    let entries = tensors.iter().zip(types).map(|(tensor, &dtype)| {
        let name = tensor.name();
        assert!(tensor.cols().is_multiple_of(dtype.block_len()), "{name} cannot be {dtype}");
        (name, tensor.shape(), dtype)
    });
    header::encode(&[keys, &last], entries)
}

/// llama.cpp reranks with a text and never with the chat template, which in Qwen3-Reranker makes the usual one.
fn question(pooler: &Pooler, family: &Family) -> Option<String> {
    let text = match pooler.question.as_ref()? {
        Question::Text(text) => text,
        Question::ChatTemplate { .. } => {
            (family.name == qwen3::QWEN3.name).then_some(qwen3::QUESTION)?
        }
    };
    Some(
        text.replace(
            "{instruction}",
            pooler.default_prompt.as_deref().unwrap_or(qwen3::INSTRUCTION),
        ),
    )
}

/// Adds the keys that describe the network, and returns the tensors that hold RoPE's settings.
fn write_network(
    family: &Family,
    settings: &Settings,
    outer: &Settings,
    head: Option<&DraftHead>,
    all: &mut Keys,
) -> Result<Vec<Tensor>, Error> {
    // Unlike the checkpoint's, this config keeps the windows that hide nothing, which mark the kinds of layer.
    let mut config = (family.from_json)(settings)?;
    config.layers.extend(head.iter().flat_map(|head| head.weights().config.layers.clone()));
    let mut writer = MetadataWriter { config: &config, settings, outer, keys: Keys::default() };
    writer.keys.set_some("nextn_predict_layers", head.map(|_| 1usize));
    let factors = writer.shared_keys()?;
    (family.to_gguf)(&mut writer)?;
    all.nest(family.exported_as, writer.keys);
    Ok(factors)
}
