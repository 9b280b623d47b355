//! One turn of the model: an answer that is shown as it comes, and its statistics.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use reprise::{ChatFinish, Context};
use reprise_surface::answer::{Answer, Change, Choice, Kind};
use reprise_surface::context::{ContextRequest, Updates};

use crate::{output, picture, progress};

/// A prompt of so many computed tokens is worth keeping on disk.
const LONG_PROMPT: usize = 1000;

/// What of an answer is printed while it is generated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    /// Its text goes to stdout, and its reasoning to stderr.
    All,
    Text,
    Off,
}

pub struct Turn {
    pub answer: Answer,
    max_tokens: Option<usize>,
    expert_hit_rate: Option<f64>,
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

        let (mut printer, mut has_begun) =
            (Printer { echo, is_reasoning: false, spinner: None }, false);
        while is_wanted()
            && let Some(update) = updates.next().transpose()?
        {
            has_begun = true;
            let changes = answer.record(update);
            if echo != Echo::Off {
                changes.iter().try_for_each(|change| printer.show(&answer, change))?;
            }
        }
        if !has_begun {
            // The statistics of an interrupted prompt cover the part that was processed.
            answer.meter.prompt = usage.processed;
            answer.meter.count_prompt(usage.reused.min(usage.processed));
        }
        drop(updates);
        let max_tokens = match request {
            ContextRequest::Continue(options) => options.max_tokens,
            ContextRequest::Chat(chat) => chat.options.max_tokens,
        };
        Ok(Self { answer, max_tokens, expert_hit_rate: context.model().expert_hit_rate() })
    }

    /// A context gives one choice.
    pub fn choice(&self) -> &Choice {
        &self.answer.choices[0]
    }

    pub fn has_filled_context(&self) -> bool {
        self.choice().finish == Some(ChatFinish::Length)
            && self.max_tokens != Some(self.answer.meter.generated)
    }

    /// The statistics, in one line. After a long prompt they name the disk cache, if that would be news.
    pub fn statistics(&self, suggests_disk_cache: bool) -> String {
        let Self { answer: Answer { meter, seed, .. }, .. } = self;
        let (cached, computed, generated) = (meter.cached, meter.fresh(), meter.generated);
        let speed = |rate: Option<f64>| rate.map_or(String::new(), |r| format!(" at {r:.1} tok/s"));
        let (prefill, decode) = (speed(meter.prefill_rate()), speed(meter.decode_rate()));
        let ending = match self.choice().finish {
            None => ", interrupted",
            Some(_) if self.has_filled_context() => ", cut short: the context is full",
            Some(ChatFinish::Length) => ", cut short by --max-tokens",
            Some(_) => "",
        };
        let drafts = match meter.drafted {
            0 => String::new(),
            drafted => format!(" | drafts: {} of {drafted} accepted", meter.accepted),
        };
        let experts = self
            .expert_hit_rate
            .map_or(String::new(), |rate| format!(" | experts: {:.0}% in memory", 100.0 * rate));
        let hint = match suggests_disk_cache && computed >= LONG_PROMPT {
            true => {
                " | the prompt is not kept for the next command; --disk-cache 10G would keep it"
            }
            false => "",
        };
        format!(
            "[prompt: {cached} reused, {computed} computed{prefill} | \
             answer: {generated} generated{decode}{ending}{drafts}{experts} | seed {seed}{hint}]"
        )
    }
}

/// The tokens that a prompt starts with, whatever question `encode` is given.
pub fn shared_start(
    encode: impl Fn(&str) -> reprise::Result<Vec<u32>>,
) -> reprise::Result<Vec<u32>> {
    let pairs = encode("a")?.into_iter().zip(encode("b")?);
    Ok(pairs.map_while(|(one, other)| (one == other).then_some(one)).collect())
}

/// Keeps reasoning and text on lines of their own where both reach one terminal.
struct Printer {
    echo: Echo,
    is_reasoning: bool,
    /// Stands for reasoning that is hidden.
    spinner: Option<ProgressBar>,
}

impl Printer {
    fn show(&mut self, answer: &Answer, change: &Change) -> std::io::Result<()> {
        match change {
            Change::Grow { choice, block, text, .. } => {
                if answer.choices[*choice].blocks[*block].kind != Kind::Reasoning {
                    return output::print(text);
                }
                if self.echo == Echo::All {
                    self.is_reasoning = true;
                    output::reasoning(text);
                } else {
                    self.spinner.get_or_insert_with(|| progress::waiting("thinking"));
                }
            }
            Change::Close { .. } => self.end_reasoning(),
            Change::Prompt | Change::Open { .. } | Change::Finish { .. } => {}
        }
        Ok(())
    }

    fn end_reasoning(&mut self) {
        self.spinner = None;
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
