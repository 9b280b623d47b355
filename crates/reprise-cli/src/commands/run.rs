//! `reprise run`: one prompt, one answer.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use reprise::{Thinking, Token, Tokenizer};
use reprise_surface::context::ContextRequest;
use reprise_surface::options::{GuidanceOptions, LogprobOptions};
use serde_json::{Value, json};

use super::tokenize::piece;
use crate::flags::{
    AnswerFlags, DiskCache, Flags, Form, Lora, ModelFlags, Prompt, PromptFlags, Runtime,
};
use crate::picture::{self, Picture};
use crate::turn::{Echo, Turn};
use crate::{document, output};

/// Set by Ctrl-C, if there is a disk cache to keep the work so far.
static INTERRUPT: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(mut_arg("logprobs", |flag| flag.requires("json")))]
#[command(mut_arg("negative_prompt", |flag| flag.conflicts_with("draft")))]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    lora: Lora,
    #[command(flatten)]
    prompt: PromptFlags,
    /// Show the model this PNG, JPEG, WebP, GIF or BMP file, or with `-` the one on stdin. May be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "no_mmproj", help_heading = "Pictures")]
    image: Vec<PathBuf>,
    /// Continue the text as it is, without the chat template
    #[arg(long, conflicts_with_all = ["chat_template", "image", "mmproj", "image_tokens", "Reasoning"])]
    raw: bool,
    /// Instructions that come before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Print one JSON object at the end: text, reasoning, token ids, finish reason, seed, usage and timings
    #[arg(long, conflicts_with = "hide_thinking")]
    json: bool,
    /// Write all that decided the answer to this file, which `reprise verify` checks
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Make the log-probabilities those that each token was drawn with, after the grammar and the sampling settings
    #[arg(long, requires = "logprobs")]
    post_sampling_probs: bool,
    #[command(flatten)]
    logprobs: Flags<LogprobOptions>,
    #[command(flatten)]
    guidance: Flags<GuidanceOptions>,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    disk_cache: DiskCache,
    #[command(flatten)]
    answer: AnswerFlags,
}

impl Run {
    pub fn execute(mut self) -> Result<()> {
        self.answer.reasoning.thinking()?;
        let (prompt, pictures) = read_question(self.prompt, &self.image)?;
        ensure!(
            self.raw || !prompt.message().trim().is_empty() || !pictures.is_empty(),
            "the prompt is empty; give it as an argument, with --file or through a pipe"
        );
        if !self.raw {
            picture::warn_if_only_named(&prompt.question, &pictures, "give it with --image");
        }
        // A plain question leaves it open, so that a new model comes whole.
        self.runtime.vision.has_pictures = (self.raw || !pictures.is_empty()).then_some(!self.raw);
        self.receipt.as_deref().map(check_writable).transpose()?;
        let start = Instant::now();
        let mut context = self.runtime.context(&self.model, &self.lora, &self.disk_cache)?;
        let (model, load) = (context.model().clone(), start.elapsed());

        let tokenizer = model.tokenizer();
        ensure!(
            self.raw || tokenizer.has_chat_template(),
            "the model has no chat template; add --raw or --chat-template, or use the model's instruct version"
        );
        pictures.iter().try_for_each(|picture| picture.check_seen_by(&model))?;
        prompt.warn_if_stdin_is_ignored();
        let grammar = self.form.grammar();
        let mut blank = self.answer.request(&model)?;
        self.answer.reasoning.warn_if_in_vain(&model);
        if grammar.is_some() && blank.thinking == Thinking::default() {
            blank.thinking.enabled = Some(false);
        }
        blank.format = grammar.clone();
        let chat = |text: &str, pictures| {
            let (mut chat, question) = (blank.clone(), picture::question(text, pictures));
            chat.messages.extend(super::messages(self.system.as_deref(), question));
            chat
        };
        let mut options = blank.options.clone();
        options.logprobs = self.logprobs.0.alternatives();
        (options.post_sampling_probs, options.return_receipt) =
            (self.post_sampling_probs, self.receipt.is_some());
        let limit = context.limit();
        let encode_raw = |text: &str| reprise_surface::prompt::encode(&model, text, 0, limit);
        // The negative prompt takes the prompt's place, so it goes through the same template. It is only
        // tokens, which hold no pictures.
        options.guidance = self.guidance.0.guidance(|text| match self.raw {
            true => anyhow::Ok(encode_raw(&text)?),
            false => Ok(model.encode_chat(&chat(&text, &[]))?),
        })?;
        let has_logprobs = options.logprobs.is_some();
        context.expect_shared_prefixes(document::shared_prefixes(
            &prompt.documents,
            |documents, question| match self.raw {
                true => encode_raw(&document::joined(documents, question)),
                false => {
                    model.encode_chat(&chat(&document::message(documents, question), &pictures))
                }
            },
        ));
        let request = if self.raw {
            context.append(&encode_raw(&prompt.raw())?)?;
            options.grammar = grammar;
            ContextRequest::Continue(Box::new(options))
        } else {
            let mut chat = chat(&prompt.message(), &pictures);
            chat.options = options;
            ContextRequest::Chat(Box::new(chat))
        };

        let echo = if self.json { Echo::Off } else { self.answer.echo() };
        if self.disk_cache.place()?.is_some() {
            ctrlc::set_handler(|| {
                if INTERRUPT.swap(true, Ordering::Relaxed) {
                    std::process::exit(output::INTERRUPTED);
                }
            })?;
        }
        let turn = Turn::generate(&mut context, &request, &INTERRUPT, echo)?;
        if INTERRUPT.load(Ordering::Relaxed) {
            // This waits for the files.
            drop(context);
            std::process::exit(output::INTERRUPTED);
        }
        if let (Some(path), Some(receipt)) = (&self.receipt, &turn.choice().receipt) {
            fs::write(path, receipt.to_json() + "\n").map_err(|cause| unwritable(path, &cause))?;
        }
        if self.json {
            let mut report = report(&turn, load);
            if has_logprobs {
                let scored = turn.choice().scored.iter();
                report["logprobs"] = scored.map(|token| logprobs(tokenizer, token)).collect();
            }
            output::print_json(&report)?;
        } else {
            output::print("\n")?;
            output::note(turn.statistics(self.disk_cache.is_unset()));
        }
        Ok(())
    }
}

/// Finds a mistake in the receipt's path before the answer is computed, and leaves the file as it is.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(
        path != Path::new("-"),
        "the answer goes to stdout, so --receipt takes no -; name a file"
    );
    let probe = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        // Opening a pipe would wait for its reader, and closing it would end that.
        Err(_) if path.exists() && !path.is_file() && !path.is_dir() => Ok(()),
        Err(_) => File::options().append(true).open(path).map(drop),
    };
    probe.map_err(|cause| unwritable(path, &cause))
}

fn unwritable(path: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!("cannot write the receipt to '{}': {cause}; choose another path", path.display())
}

/// The text and the pictures. Beside a picture, the text may be left out.
fn read_question(text: PromptFlags, images: &[PathBuf]) -> Result<(Prompt, Vec<Picture>)> {
    let is_stdin = |path: &PathBuf| path == Path::new("-");
    let piped = images.iter().filter(|path| is_stdin(path)).count();
    ensure!(
        piped + text.dashes() <= 1,
        "stdin holds only one picture or text; give the others as files or as an argument"
    );
    let read = |path| if is_stdin(path) { Picture::from_stdin() } else { Picture::open(path) };
    let pictures = images.iter().map(read).collect::<Result<Vec<_>>>()?;
    let has_text = text.is_given() || piped == 0 && !io::stdin().is_terminal();
    let mut text = if has_text || pictures.is_empty() { text.read()? } else { Prompt::default() };
    text.leaves_stdin &= piped == 0;
    Ok((text, pictures))
}

fn report(turn: &Turn, load: Duration) -> Value {
    let (choice, meter) = (turn.choice(), &turn.answer.meter);
    json!({
        "text": choice.text(),
        "reasoning": choice.reasoning(),
        "tokens": choice.ids,
        "finish_reason": choice.finish_reason(),
        "seed": turn.answer.seed,
        "usage": {
            "prompt_tokens": meter.prompt,
            "cached_tokens": meter.cached,
            "completion_tokens": meter.generated,
        },
        "timings": {
            "load_seconds": load.as_secs_f64(),
            "prefill_seconds": meter.prompt_time.as_secs_f64(),
            "decode_seconds": meter.decode_time().as_secs_f64(),
            "prefill_tokens_per_second": meter.prefill_rate(),
            "decode_tokens_per_second": meter.decode_rate(),
            "drafted_tokens": meter.drafted,
            "accepted_tokens": meter.accepted,
        },
    })
}

fn logprobs(tokenizer: &Tokenizer, token: &Token) -> Value {
    let entry =
        |id, logprob| json!({ "token": id, "piece": piece(tokenizer, id), "logprob": logprob });
    let mut own = entry(token.id(), token.logprob());
    own["top"] = token.alternatives().iter().map(|a| entry(a.token, Some(a.logprob))).collect();
    own
}
