//! An adapter from llama.cpp's convert_lora_to_gguf.py.

use std::fs;
use std::path::Path;

use super::{AdapterFiles, Format, unsupported};
use crate::file::Remote;
use crate::gguf::read::header::Header;
use crate::gguf::read::split;
use crate::{Error, families};

/// Keys under `adapter.` that only describe it.
const NOTES: [&str; 2] = ["lora.task_name", "lora.prompt_prefix"];

pub(super) fn open(path: &Path, remote: Remote<'_>) -> Result<AdapterFiles, Error> {
    let header = find(path, remote)?;
    let (path, keys) = (&header.file.path, header.metadata.with_prefix("adapter."));
    let kind: &str = keys.require("type")?;
    if kind != "lora" {
        return Err(unsupported(path, format!("`adapter.type` = {kind:?}")));
    }
    let alpha = keys.get("lora.alpha")?.unwrap_or(0.0);
    NOTES.iter().for_each(|key| keys.accept(key));
    if let Some(key) = keys.values.keys().find(|key| keys.is_unread(key)) {
        let name = if key.starts_with("alora.") {
            "aLoRA"
        } else {
            "a setting that reprise does not know"
        };
        return Err(unsupported(path, format!("{name} (`adapter.{key}`)")));
    }
    let family =
        families::of_gguf(header.metadata.require("general.architecture")?, &header.metadata)?;
    let tensors = split::tensors_of_all_parts(&header, remote)?;
    AdapterFiles::new(
        path,
        Format::Gguf { family, alpha },
        tensors,
        [".weight.lora_a", ".weight.lora_b"],
    )
}

/// The header of the adapter at `path`, or of the only one in that folder.
pub(super) fn find(path: &Path, remote: Remote<'_>) -> Result<Header, Error> {
    let not_an_adapter = || Error::NotAnAdapter { path: path.into() };
    if !path.is_dir() {
        return match split::first_part(path, remote) {
            Ok(header) if header.metadata.get("general.type")? == Some("adapter") => Ok(header),
            Ok(_) | Err(Error::NotAModel { .. }) => Err(not_an_adapter()),
            Err(error) => Err(error),
        };
    }
    let entries = fs::read_dir(path).map_err(|cause| Error::io(path, cause))?;
    let mut names: Vec<String> =
        entries.flatten().map(|it| it.file_name().to_string_lossy().into()).collect();
    names.retain(|name| {
        let file = path.join(name);
        name.to_lowercase().ends_with(".gguf") && file.is_file() && find(&file, remote).is_ok()
    });
    names.sort();
    match &names[..] {
        [] => Err(not_an_adapter()),
        [name] => find(&path.join(name), remote),
        _ => Err(Error::SeveralModels { folder: path.into(), names }),
    }
}
