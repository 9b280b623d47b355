//! `reprise perplexity`: how well a model predicts a text, and how far it is from another.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use reprise::{Context, ContextOptions, Model, Speculation, Tokenizer};
use serde_json::{Value, json};

use crate::flags::{ModelFlags, parse};
use crate::{input, output, progress};

/// Rows of logits that are held at a time.
const ROWS: usize = 128;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Perplexity {
    #[command(flatten)]
    model: ModelFlags,
    /// A text file in UTF-8 or UTF-16, or - for stdin
    file: PathBuf,
    /// Compare with this model, such as the one that MODEL was quantised from
    #[arg(long, value_name = "MODEL")]
    reference: Option<PathBuf>,
    /// Tokens in a window. The first half of each is context, and the second is scored
    #[arg(short = 'c', long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = parse::count(4..=parse::MAX_TOKENS))]
    window: usize,
    /// Stop after so many windows [default: all that the text fills]
    #[arg(long, value_name = "N", value_parser = parse::count(1..=parse::MAX_TOKENS))]
    windows: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Perplexity {
    pub fn execute(self) -> Result<()> {
        let text = input::read_file(&self.file)?.replace("\r\n", "\n");
        let model = self.model.load()?;
        let reference = self.reference.as_ref().map(|name| self.model.load_other(name));
        let reference = reference.transpose()?;
        let windows = self.cut(model.tokenizer(), &text)?;
        if let Some(reference) = &reference {
            ensure!(
                self.cut(reference.tokenizer(), &text)? == windows,
                "the reference cuts this text into other tokens; choose a model with the same vocabulary"
            );
        }
        let mut totals = Totals::default();
        let bar = progress::items(0, windows.len(), "windows");
        for window in &windows {
            totals.add(window, &model, reference.as_ref())?;
            bar.inc(1);
        }
        drop(bar);
        ensure!(
            [&totals.surprise, &totals.divergence].iter().all(|mean| mean.sum.is_finite()),
            "a model gave logits that are not finite; download or convert it again"
        );
        let figures = totals.figures(windows.len(), self.window);
        Ok(if self.json { output::print_json(&figures) } else { output::print(&table(&figures)) }?)
    }

    /// The windows of llama-perplexity: they lie end to end, and each starts with BOS if the model has one.
    fn cut(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<Vec<u32>>> {
        let bos = tokenizer.encode("")?.first().copied();
        let bos = bos.filter(|&token| tokenizer.encode("a").is_ok_and(|a| a[0] == token));
        let space = if tokenizer.strips_leading_space() { " " } else { "" };
        let mut tokens = Vec::from_iter(bos);
        tokens.extend(tokenizer.encode_plain(&format!("{space}{text}"))?);
        let (found, window) = (tokens.len(), self.window);
        ensure!(
            found >= window,
            "the text has {found} tokens, and a window takes {window}; give more text or a smaller --window"
        );
        let windows = tokens.chunks_exact(window).take(self.windows.unwrap_or(usize::MAX));
        Ok(windows.map(|tokens| [&[bos.unwrap_or(tokens[0])], &tokens[1..]].concat()).collect())
    }
}

#[derive(Default)]
struct Totals {
    surprise: Mean,
    reference_surprise: Mean,
    divergence: Mean,
    agreement: Mean,
}

impl Totals {
    fn add(&mut self, window: &[u32], model: &Model, reference: Option<&Model>) -> Result<()> {
        let (lead, scored) = window.split_at(window.len() / 2);
        // Windows share nothing, so a cache that outlived one would only fill memory.
        let start = |model| {
            let mut options = ContextOptions::default();
            (options.context, options.speculation) = (Some(window.len()), Speculation::Off);
            let mut context = Context::new(model, &options)?;
            context.append(lead).map(|()| context)
        };
        let (mut own, mut theirs) = (start(model)?, reference.map(start).transpose()?);
        for (tokens, next) in scored[..scored.len() - 1].chunks(ROWS).zip(scored[1..].chunks(ROWS))
        {
            let own = own.feed(tokens)?;
            let theirs = theirs.as_mut().map(|context| context.feed(tokens)).transpose()?;
            let row = |logits: &[f32], row| {
                let width = logits.len() / tokens.len();
                log_softmax(&logits[row * width..][..width])
            };
            for (index, &next) in next.iter().enumerate() {
                let own = row(own, index);
                self.surprise.add(-own[next as usize]);
                if let Some(theirs) = theirs {
                    self.compare(&own, &row(theirs, index), next as usize);
                }
            }
        }
        Ok(())
    }

    /// Takes log-probabilities. Tokens that only one model has are padding.
    fn compare(&mut self, own: &[f64], reference: &[f64], next: usize) {
        let likeliest = |row: &[f64]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
        self.reference_surprise.add(-reference[next]);
        self.divergence.add(reference.iter().zip(own).map(|(p, q)| p.exp() * (p - q)).sum());
        self.agreement.add(f64::from(likeliest(own) == likeliest(reference)));
    }

    fn figures(&self, windows: usize, window: usize) -> Value {
        let estimate = |value: f64, error: f64| json!({ "value": value, "error": error });
        let plain = |mean: &Mean| estimate(mean.value(), mean.error());
        let perplexity = |log: &Mean| estimate(log.value().exp(), log.value().exp() * log.error());
        let mut figures = json!({
            "windows": windows,
            "window": window,
            "scored_tokens": self.surprise.count as u64,
            "perplexity": perplexity(&self.surprise),
        });
        if self.divergence.count > 0.0 {
            figures["reference_perplexity"] = perplexity(&self.reference_surprise);
            figures["kl_divergence"] = plain(&self.divergence);
            figures["same_top_token"] = plain(&self.agreement);
        }
        figures
    }
}

fn table(figures: &Value) -> String {
    let Value::Object(figures) = figures else { return String::new() };
    let line = |(name, figure): (&String, &Value)| {
        let name = name.replace('_', " ").replace("kl", "KL");
        match figure["value"].as_f64().zip(figure["error"].as_f64()) {
            Some((value, error)) => format!("{name:22}{value:.5} ± {error:.5}\n"),
            None => format!("{name:22}{figure}\n"),
        }
    };
    figures.iter().map(line).collect()
}

fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum();
    let offset = f64::from(highest) + total.ln();
    logits.iter().map(|&logit| f64::from(logit) - offset).collect()
}

#[derive(Default)]
struct Mean {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
    }

    fn value(&self) -> f64 {
        self.sum / self.count
    }

    /// The standard error.
    fn error(&self) -> f64 {
        let variance = (self.squares / self.count - self.value().powi(2)).max(0.0);
        (variance / (self.count - 1.0).max(1.0)).sqrt()
    }
}
