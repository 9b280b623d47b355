//! `reprise verify`: checks that a model chooses the tokens of receipts.

mod found;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use reprise::{Engine, EngineOptions, Loader, Pending, Speculation, Verdict};
use reprise_surface::receipt::verdict_json;
use serde_json::json;

use self::found::Found;
use crate::flags::{Adapter, Limits, ModelFlags, Template, Vision};
use crate::{input, output, progress};

/// Receipts that are checked together, which lets them share their prompts' work.
const PARALLEL: usize = 32;

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    model: ModelFlags,
    /// A receipt, a server's reply that has some, or a batch's results. `-` is stdin
    file: PathBuf,
    /// A LoRA adapter that receipts may have been made with: a PEFT folder, a hub id or a .gguf file. May be repeated
    #[arg(long, value_name = "ADAPTER", value_parser = Adapter::sole)]
    lora: Vec<Adapter>,
    /// Print a line of JSON for each receipt: the verdict, with the prompt and the answer as text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    vision: Vision,
}

impl Verify {
    pub fn execute(mut self) -> Result<()> {
        let all =
            found::all(&input::read_lines(&self.file, "give a receipt or a batch's results")?);
        let receipts = || all.iter().filter_map(|found| found.receipt.as_ref().ok());
        if let (None, Some(Found { place, receipt: Err(problem) })) =
            (receipts().next(), all.first())
        {
            bail!("cannot verify '{}': {}", self.file.display(), placed(place, problem));
        }
        self.vision.has_pictures = Some(receipts().any(|receipt| receipt.picture_count() > 0));
        let engine = self.engine()?;

        let (start, bar) = (Instant::now(), progress::items(0, all.len(), "receipts"));
        let mut waiting = all.iter().map(|found| (found, submit(&engine, found)));
        let mut running: VecDeque<_> = waiting.by_ref().take(PARALLEL).collect();
        let (mut failed, mut unfinished, mut tokens) = (0, 0, 0);
        while let Some((found, pending)) = running.pop_front() {
            running.extend(waiting.next());
            let verdict =
                pending.and_then(|pending| pending.wait().map_err(|error| error.to_string()));
            match &verdict {
                Ok(Verdict::Verified { tokens: own, is_complete, .. }) => {
                    tokens += own;
                    unfinished += usize::from(!is_complete);
                }
                _ => failed += 1,
            }
            bar.suspend(|| self.show(&engine, found, verdict, all.len() == 1))?;
            bar.inc(1);
        }
        drop(bar);
        ensure!(failed == 0, "{failed} of {} answers could not be verified", all.len());
        let (count, seconds) = (all.len(), start.elapsed().as_secs_f64());
        let unfinished = if unfinished > 0 {
            format!(", of which unfinished: {unfinished}")
        } else {
            String::new()
        };
        output::note(format_args!(
            "[answers verified: {count}{unfinished}, with {tokens} tokens, in {seconds:.2} s]"
        ));
        Ok(())
    }

    fn engine(&self) -> Result<Engine> {
        let loader = || {
            let loader = self.template.apply(self.model.loader()).no_draft_head();
            self.lora.iter().fold(loader, |loader, it| loader.adapter(&it.name, &it.source))
        };
        let mut options = EngineOptions::default();
        options.context = self.limits.options(Speculation::Off);
        Ok(Engine::new(&self.vision.load(loader, Loader::load)?, &options)?)
    }

    /// Among many answers, only those that are not whole and verified get a line of text.
    fn show(
        &self,
        engine: &Engine,
        found: &Found,
        verdict: Result<Verdict, String>,
        is_alone: bool,
    ) -> Result<()> {
        if self.json {
            let unchecked = |problem| json!({ "verified": false, "message": problem });
            let mut json = verdict.map_or_else(unchecked, |verdict| verdict_json(&verdict));
            json["place"] = json!(found.place);
            let prompt =
                found.receipt.as_ref().map(|it| engine.model().tokenizer().decode(it.prompt()));
            json["prompt"] = json!(prompt.ok());
            output::print_json(&json)?;
        } else if is_alone || !matches!(verdict, Ok(Verdict::Verified { is_complete: true, .. })) {
            let words = verdict.map_or_else(|problem| problem, |verdict| verdict.to_string());
            // An error may quote the receipt, which is not to steer the terminal.
            let line = placed(&found.place, &words).replace(char::is_control, " ");
            output::print(&format!("{line}\n"))?;
        }
        Ok(())
    }
}

fn submit(engine: &Engine, found: &Found) -> Result<Pending<Verdict>, String> {
    engine.verify(found.receipt.as_ref()?).map_err(|error| error.to_string())
}

fn placed(place: &Option<String>, words: &str) -> String {
    place.as_ref().map_or(words.into(), |place| format!("{place}: {words}"))
}
