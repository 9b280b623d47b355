//! `reprise run`: one prompt, one answer.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reprise::{ChatRequest, Context, Finish, Guidance, Token, Tokenizer};
use serde_json::{Value, json};

use super::tokenize::piece;
use crate::answer::Answer;
use crate::flags::{Form, ModelFlags, Runtime, SamplingFlags, Stopping, parse};
use crate::input::Input;
use crate::output;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    prompt: Input,
    /// Continue the text as it is, without the chat template
    #[arg(long, conflicts_with = "chat_template")]
    raw: bool,
    /// Instructions that come before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Print one JSON object at the end: text, token ids, finish reason, seed, usage and timings
    #[arg(long)]
    json: bool,
    /// Add each token's log-probability to the JSON, with the N likeliest tokens in its place
    #[arg(long, value_name = "N", value_parser = parse::count(0..=20), requires = "json")]
    logprobs: Option<usize>,
    /// Steer away from the answer that this prompt would get
    #[arg(long, value_name = "TEXT", requires = "guidance_scale", conflicts_with = "draft")]
    negative_prompt: Option<String>,
    /// How hard to steer: 1 is off, and more is stronger
    #[arg(long, value_name = "X", value_parser = parse::finite, requires = "negative_prompt")]
    guidance_scale: Option<f32>,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    stopping: Stopping,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let prompt = self.prompt.read()?;
        ensure!(
            self.raw || !prompt.trim().is_empty(),
            "the prompt is empty; give it as an argument, with --file or through a pipe"
        );
        let start = Instant::now();
        let (model, limits) = self.runtime.load(&self.model)?;
        let mut context = Context::new(&model, &limits)?;
        let load = start.elapsed();

        let tokenizer = model.tokenizer();
        ensure!(
            self.raw || tokenizer.has_chat_template(),
            "the model has no chat template; add --raw or --chat-template, or use the model's instruct version"
        );
        let mut options = self.stopping.options(self.sampling.over(&model)?);
        let grammar = self.form.grammar();
        let chat = |text: &str| {
            let mut chat = ChatRequest::new(super::messages(self.system.as_deref(), text));
            // Stdout is to hold nothing but what was asked for.
            chat.thinking.enabled = grammar.is_some().then_some(false);
            chat.format = grammar.clone();
            chat
        };
        let encode = |text: &str| match self.raw {
            true => Ok(tokenizer.encode(text)?),
            false => model.encode_chat(&chat(text)),
        };
        if self.raw {
            options.grammar = grammar.clone();
        } else {
            let mut chat = chat(&prompt);
            chat.options = options;
            options = model.chat_options(&chat)?;
        }
        options.logprobs = self.logprobs;
        if let Some((negative, scale)) = self.negative_prompt.zip(self.guidance_scale) {
            options.guidance = Some(Guidance::new(encode(&negative)?, scale));
        }
        let prompt = encode(&prompt)?;
        context.append(&prompt)?;

        let stream = |text: &str| if self.json { Ok(()) } else { output::print(text) };
        let answer = Answer::generate(&mut context, &options, &AtomicBool::new(false), stream)?;
        if self.json {
            let mut report = report(&answer, prompt.len(), load);
            if self.logprobs.is_some() {
                report["logprobs"] = answer.tokens.iter().map(|t| logprobs(tokenizer, t)).collect();
            }
            output::print_json(&report)?;
        } else {
            output::print("\n")?;
            output::note(answer);
        }
        Ok(())
    }
}

fn report(answer: &Answer, prompt_tokens: usize, load: Duration) -> Value {
    json!({
        "text": answer.text(),
        "tokens": answer.tokens.iter().map(Token::id).collect::<Vec<_>>(),
        "finish_reason": if answer.finish == Some(Finish::Length) { "length" } else { "stop" },
        "seed": answer.seed,
        "usage": { "prompt_tokens": prompt_tokens, "completion_tokens": answer.tokens.len() },
        "timings": {
            "load_seconds": load.as_secs_f64(),
            "prefill_seconds": answer.prefill.as_secs_f64(),
            "decode_seconds": answer.decode.as_secs_f64(),
            "prefill_tokens_per_second": answer.prefill_rate(),
            "decode_tokens_per_second": answer.decode_rate(),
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
