//! `reprise embed`: a vector for each line of a file, in memory that does not grow with the file.

mod records;
mod sink;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use reprise::{Embeddings, Engine, EngineOptions, Error, Pending, Speculation};
use reprise_surface::options::EmbedOptions;

use self::records::{Record, Records};
use self::sink::Sink;
use crate::flags::{Flags, Limits, ModelFlags, with_flags};
use crate::{output, progress};

/// A file seldom repeats itself from afar, so an encoder keeps only the latest vectors.
const CACHE_SIZE: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Embed {
    #[command(flatten)]
    model: ModelFlags,
    /// A file with a text on each line, or JSON Lines if its name ends in .jsonl or .ndjson [default: stdin]
    input: Option<PathBuf>,
    /// The .npy or .jsonl file that gets the vectors [default: JSON Lines on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read JSON Lines, whatever the input's name, and embed this field of each [default: text]
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    #[command(flatten)]
    options: Flags<EmbedOptions>,
    #[command(flatten)]
    limits: Limits,
}

/// The counts of a run.
#[derive(Default)]
struct Tally {
    texts: usize,
    tokens: usize,
    truncated: usize,
}

impl Embed {
    pub fn execute(self) -> Result<()> {
        let mut records = Records::open(self.input.as_deref(), self.field.clone())?;
        let mut sink = Sink::open(self.output.as_deref(), self.input.as_deref())?;
        let model = self.model.load()?;
        let mut options = EngineOptions::default();
        options.context = self.limits.options(Speculation::Off);
        if model.info().cache_bytes_per_token == 0 {
            options.context.cache_size.get_or_insert(CACHE_SIZE);
        }
        let engine = Engine::new(&model, &options)?;

        let mut tally = Tally::default();
        if let Err(error) = self.embed_all(&engine, &mut records, &mut sink, &mut tally) {
            return Err(sink.abandon(error));
        }
        ensure!(tally.texts > 0, "there is no text; write one on each line");
        sink.finish()?;
        let Tally { texts, tokens, truncated } = tally;
        let mut summary = format!("texts: {texts}, tokens: {tokens}");
        for (name, count) in
            [("truncated", truncated), ("blank lines, which got no vector", records.blank)]
        {
            summary.extend((count > 0).then(|| format!(", {name}: {count}")));
        }
        output::note(format_args!("[{summary}]"));
        Ok(())
    }

    /// Reads and tokenises each group of lines while the engine has the one before it.
    fn embed_all(
        &self,
        engine: &Engine,
        records: &mut Records,
        sink: &mut Sink,
        tally: &mut Tally,
    ) -> Result<()> {
        let bar = progress::reading(records.size);
        let mut running: Option<(Vec<Record>, Pending<Embeddings>, u64)> = None;
        loop {
            let next = records.next_group().and_then(|group| self.submit(engine, group));
            if let Some((group, pending, position)) = running.take() {
                let embeddings = pending.wait()?;
                sink.write(&group, &embeddings)?;
                tally.texts += group.len();
                tally.tokens += embeddings.usage.tokens;
                tally.truncated += embeddings.usage.truncated.len();
                bar.set_position(position);
                bar.set_message(format!("{} texts", tally.texts));
            }
            let Some((group, pending)) = next? else { return Ok(()) };
            running = Some((group, pending, records.position()));
        }
    }

    fn submit(
        &self,
        engine: &Engine,
        group: Vec<Record>,
    ) -> Result<Option<(Vec<Record>, Pending<Embeddings>)>> {
        if group.is_empty() {
            return Ok(None);
        }
        let request =
            self.options.0.clone().request(group.iter().map(|record| record.text.as_str()));
        match engine.embed(&request) {
            Ok(pending) => Ok(Some((group, pending))),
            Err(Error::InputTooLong { index, tokens, limit, .. }) => Err(anyhow!(
                "line {} comes to {tokens} tokens, but the limit is {limit}; split it, or add --truncate",
                group[index].line
            )),
            Err(Error::Setting { name, value, expected, .. }) => {
                let problem = format!("is {value}, but must be {expected}");
                Err(anyhow!(with_flags(reprise_surface::options::Invalid::new(name, problem))))
            }
            Err(other) => Err(other.into()),
        }
    }
}
