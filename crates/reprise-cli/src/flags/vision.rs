//! How a model reads pictures.

use std::path::PathBuf;

use reprise::{Error, Loader, Model, Result};

use super::parse::{self, MAX_TOKENS};

#[derive(Clone, clap::Args)]
pub struct Encoder {
    /// The GGUF file with the model's vision encoder [default: its own, or the mmproj file beside it]
    #[arg(long, value_name = "FILE", value_parser = parse::existing_file(), help_heading = "Pictures")]
    pub mmproj: Option<PathBuf>,
    /// Leave out the vision encoder, so that the model reads only text
    #[arg(long, conflicts_with = "mmproj", help_heading = "Pictures")]
    no_mmproj: bool,
}

impl Encoder {
    pub fn apply<'a>(&self, loader: Loader<'a>) -> Loader<'a> {
        match &self.mmproj {
            Some(file) => loader.mmproj(file),
            None if self.no_mmproj => loader.no_mmproj(),
            None => loader,
        }
    }
}

#[derive(Clone, clap::Args)]
pub struct Vision {
    #[command(flatten)]
    pub encoder: Encoder,
    /// The most tokens in a picture. A larger one is scaled down, and is read sooner [default: the model's limit, up to 4096]
    #[arg(long, value_name = "N", value_parser = parse::count(1..=MAX_TOKENS), help_heading = "Pictures")]
    #[arg(conflicts_with = "no_mmproj")]
    pub image_tokens: Option<usize>,
    /// Whether the cap was given for several models, and so holds only for those that see.
    #[arg(skip)]
    pub is_cap_shared: bool,
    /// Whether there will be pictures, if the command knows.
    #[arg(skip)]
    pub has_pictures: Option<bool>,
}

impl Vision {
    /// Has `finish` load what `loader` gives.
    pub fn load<'a>(
        &self,
        loader: impl Fn() -> Loader<'a>,
        finish: impl Fn(Loader<'a>) -> Result<Model>,
    ) -> Result<Model> {
        let uncapped = || {
            self.has_pictures.into_iter().fold(self.encoder.apply(loader()), Loader::wants_encoder)
        };
        // A cap is refused before any weights are read.
        match finish(self.image_tokens.into_iter().fold(uncapped(), Loader::image_tokens)) {
            Err(refusal @ Error::Setting { name: "image_tokens", .. }) if self.is_cap_shared => {
                let model = finish(uncapped())?;
                if model.info().vision_encoder.is_none() { Ok(model) } else { Err(refusal) }
            }
            other => other,
        }
    }
}
