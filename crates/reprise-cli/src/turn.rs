//! One turn of the model: an answer that is shown as it comes, and its statistics.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use reprise::{ChatFinish, Context};
use reprise_surface::answer::{Answer, Change, Choice, Kind};
use reprise_surface::context::{ContextRequest, Updates};

use crate::{output, picture, progress};

/// Whether an answer is printed while it is generated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    /// Its text goes to stdout, and its reasoning to stderr.
    On,
    Off,
}

pub struct Turn {
    pub answer: Answer,
    max_tokens: Option<usize>,
}

impl Turn {
    /// Generates until the answer ends or `interrupt` is set.
    pub fn generate(
        context: &mut Context,
        request: &ContextRequest,
        interrupt: &AtomicBool,
        echo: Echo,
    ) -> Result<Self> {
        let is_wanted = || !interrupt.load(Ordering::Relaxed);
        // Pictures are decoded, and the first loads the encoder, before there is a step to report.
        let has_pictures =
            matches!(request, ContextRequest::Chat(chat) if picture::count_in(&chat.messages) > 0);
        let waiting = has_pictures.then(|| progress::waiting("preparing the pictures"));
        let mut updates = Updates::start(context, request).map_err(|error| match error {
            reprise::Error::ContextFull { .. } if has_pictures => {
                anyhow!("{error}, or give a lower --image-tokens")
            }
            other => other.into(),
        })?;
        drop(waiting);
        let mut answer = updates.empty_answer();
        let mut show_progress = progress::prefill(updates.prompt().len());
        while is_wanted() && !updates.advance() {
            show_progress(updates.usage().processed);
        }
        drop(show_progress);
        let usage = updates.usage();

        let (mut printer, mut has_begun) = (Printer::default(), false);
        while is_wanted()
            && let Some(update) = updates.next().transpose()?
        {
            has_begun = true;
            let changes = answer.record(update);
            if echo == Echo::On {
                changes.iter().try_for_each(|change| printer.show(&answer, change))?;
            }
        }
        if !has_begun {
            // The statistics of an interrupted prompt cover the part that was processed.
            answer.meter.prompt = usage.processed;
            answer.meter.count_prompt(usage.reused.min(usage.processed));
        }
        let max_tokens = match request {
            ContextRequest::Continue(options) => options.max_tokens,
            ContextRequest::Chat(chat) => chat.options.max_tokens,
        };
        Ok(Self { answer, max_tokens })
    }

    /// A context gives one choice.
    pub fn choice(&self) -> &Choice {
        &self.answer.choices[0]
    }
}

/// Keeps reasoning and text on lines of their own where both reach one terminal.
#[derive(Default)]
struct Printer {
    is_reasoning: bool,
}

impl Printer {
    fn show(&mut self, answer: &Answer, change: &Change) -> std::io::Result<()> {
        match change {
            Change::Grow { choice, block, text, .. } => {
                if answer.choices[*choice].blocks[*block].kind != Kind::Reasoning {
                    return output::print(text);
                }
                self.is_reasoning = true;
                output::reasoning(text);
            }
            Change::Close { .. } => self.end_reasoning(),
            Change::Prompt | Change::Open { .. } | Change::Finish { .. } => {}
        }
        Ok(())
    }

    fn end_reasoning(&mut self) {
        if std::mem::take(&mut self.is_reasoning) {
            output::note("");
        }
    }
}

/// Reasoning that is interrupted or fails ends its line too.
impl Drop for Printer {
    fn drop(&mut self) {
        self.end_reasoning();
    }
}

/// The statistics, in one line.
impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { answer: Answer { meter, seed, .. }, max_tokens } = self;
        let (cached, computed, generated) = (meter.cached, meter.fresh(), meter.generated);
        let speed = |rate: Option<f64>| rate.map_or(String::new(), |r| format!(" at {r:.1} tok/s"));
        let (prefill, decode) = (speed(meter.prefill_rate()), speed(meter.decode_rate()));
        let ending = match self.choice().finish {
            None => ", interrupted",
            Some(ChatFinish::Length) if *max_tokens == Some(generated) => {
                ", cut short by --max-tokens"
            }
            Some(ChatFinish::Length) => ", cut short: the context is full",
            Some(_) => "",
        };
        write!(f, "[prompt: {cached} reused, {computed} computed{prefill} | ")?;
        write!(f, "answer: {generated} generated{decode}{ending} | seed {seed}]")
    }
}
