//! The disk cache, which all commands keep in one place.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};

use super::parse;

const VARIABLE: &str = "REPRISE_DISK_CACHE";
const FOLDER_VARIABLE: &str = "REPRISE_DISK_CACHE_DIR";
const OFF: u64 = 0;

#[derive(Clone, clap::Args)]
pub struct DiskCache {
    /// Keep computed prompts for later commands and other servers, up to this size for all of them together, such as 10G; or `off` [default: REPRISE_DISK_CACHE, or off]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Resources")]
    disk_cache: Option<u64>,
    /// Where to keep them: a folder, which may be on NFS, or s3://BUCKET/PREFIX. Its readers see every prompt, and its writers can change answers [default: REPRISE_DISK_CACHE_DIR, or REPRISE_HOME/kv]
    #[arg(long, value_name = "PLACE", help_heading = "Resources")]
    disk_cache_dir: Option<PathBuf>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    if matches!(text, "off" | "0") { Ok(OFF) } else { parse::size(text) }
}

impl DiskCache {
    /// The folder and its budget, if the cache is on.
    pub fn place(&self) -> Result<Option<(PathBuf, u64)>> {
        match self.setting()? {
            None if self.disk_cache_dir.is_some() => {
                bail!("--disk-cache-dir needs a size; add --disk-cache 10G, or --disk-cache off")
            }
            None | Some(OFF) => Ok(None),
            Some(budget) => Ok(Some((self.location()?, budget))),
        }
    }

    /// The folder or the bucket, whether or not the cache is on.
    pub fn location(&self) -> Result<PathBuf> {
        let variable =
            || Some(std::env::var_os(FOLDER_VARIABLE).filter(|it| !it.is_empty())?.into());
        match self.disk_cache_dir.clone().or_else(variable) {
            Some(location) => Ok(location),
            None => Ok(reprise_hub::home::create()?.join("kv")),
        }
    }

    /// Whether it was asked for on this command line. The variable is for every model, and some have no use for it.
    pub fn is_given(&self) -> bool {
        self.disk_cache.is_some()
    }

    /// Whether the user has said nothing of it, and so may not know of it.
    pub fn is_unset(&self) -> bool {
        matches!(self.setting(), Ok(None))
    }

    fn setting(&self) -> Result<Option<u64>> {
        let variable = std::env::var_os(VARIABLE).filter(|it| !it.is_empty() && !self.is_given());
        let Some(text) = variable else { return Ok(self.disk_cache) };
        let refuse = |rule| anyhow!("{VARIABLE} is {text:?}, but {rule}, or off");
        size(&text.to_string_lossy()).map(Some).map_err(refuse)
    }
}
