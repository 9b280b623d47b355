//! Internal to reprise: the command line, which the binary and the Python package both run.

mod commands;
mod document;
mod flags;
mod input;
mod log;
mod output;
mod picture;
mod progress;
mod turn;
mod typed_paths;

use std::ffi::OsString;

use clap::Parser;
use clap::error::ErrorKind;

use crate::commands::{
    batch, bench, chat, check, completions, embed, info, list, perplexity, pull, quantize, rm, run,
    serve, tokenize, verify,
};

/// A local LLM engine that never computes a token twice
#[derive(Parser)]
#[command(name = "reprise", version, max_term_width = 110)]
enum Command {
    /// Answer one prompt
    Run(run::Run),
    /// Talk with a model
    Chat(chat::Chat),
    /// Serve models over HTTP
    Serve(serve::Serve),
    /// Answer a file of requests in OpenAI's batch format
    Batch(batch::Batch),
    /// Check that a model gives the answers in a receipt or in a batch's results
    Verify(verify::Verify),
    /// Write a vector for each line of a file
    Embed(embed::Embed),
    /// Show a model's sizes, number types and defaults, or without one the devices
    Info(info::Info),
    /// Show the tokens of a text
    Tokenize(tokenize::Tokenize),
    /// Measure prefill and decode speed
    Bench(bench::Bench),
    /// Check and time a device's kernels, with no model, and print a report
    Check(check::Check),
    /// Measure how well a model predicts a text, and what a quantisation costs
    Perplexity(perplexity::Perplexity),
    /// Download and quantise models ahead of time
    Pull(pull::Pull),
    /// Show the downloaded and quantised models
    List(list::List),
    /// Remove downloaded and quantised models
    Rm(rm::Rm),
    /// Write a model as a quantised GGUF file
    Quantize(quantize::Quantize),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

/// Runs the command in `arguments`, of which the first is the program's name, and gives the exit status. A process
/// may call it once.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(error) => return refuse(&error),
    };
    let log = match &command {
        Command::Serve(serve) => Some(log::start_for_server(serve.verbose)),
        _ => {
            log::start();
            None
        }
    };
    let result = match command {
        Command::Run(command) => command.execute(),
        Command::Chat(command) => command.execute(),
        Command::Serve(command) => command.execute(),
        Command::Batch(command) => command.execute(),
        Command::Verify(command) => command.execute(),
        Command::Embed(command) => command.execute(),
        Command::Info(command) => command.execute(),
        Command::Tokenize(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Perplexity(command) => command.execute(),
        Command::Pull(command) => command.execute(),
        Command::List(command) => command.execute(),
        Command::Rm(command) => command.execute(),
        Command::Quantize(command) => command.execute(),
        Command::Completions(command) => command.execute(),
    };
    drop(log);
    match result {
        Err(error) if !output::is_closed_pipe(&error) => {
            output::error(error);
            1
        }
        _ => 0,
    }
}

/// Prints help as it is, and a mistake in the arguments as one line.
fn refuse(error: &clap::Error) -> u8 {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    output::error(format_args!("{}; see --help", one_line(error)));
    2
}

fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let causes = paragraphs.filter(|p| !p.starts_with("Usage:") && !p.starts_with("For more"));
    causes.collect::<Vec<_>>().join("; ")
}
