//! When an answer ends.

use clap::builder::NonEmptyStringValueParser;
use reprise::{GenerateOptions, Sampling};

use super::parse::{self, MAX_TOKENS};

#[derive(clap::Args)]
#[command(next_help_heading = "Stopping")]
pub struct Stopping {
    /// The most tokens in an answer [default: until the context is full]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::count(1..=MAX_TOKENS))]
    max_tokens: Option<usize>,
    /// End the answer before this text. May be repeated
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    #[arg(allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on past the model's end tokens
    #[arg(long)]
    ignore_eos: bool,
}

impl Stopping {
    pub fn options(self, sampling: Sampling) -> GenerateOptions {
        let mut options = GenerateOptions::new(sampling);
        options.max_tokens = self.max_tokens;
        options.stop = self.stop;
        options.ignore_eos = self.ignore_eos;
        options
    }
}
