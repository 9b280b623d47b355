//! `reprise bench`: prefill and decode speed, with no help from the cache or from speculation.

use std::time::Instant;

use anyhow::{Result, ensure};
use reprise::{Context, GenerateOptions, Sampling, Speculation};
use serde_json::{Value, json};

use crate::flags::parse::{self, MAX_TOKENS};
use crate::flags::{Limits, ModelFlags};
use crate::output;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    model: ModelFlags,
    /// Prompt lengths to measure. 0 measures none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "512")]
    #[arg(value_parser = parse::count(0..=MAX_TOKENS))]
    prefill: Vec<usize>,
    /// Answer lengths to measure. 0 measures none
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "128")]
    #[arg(value_parser = parse::count(0..=MAX_TOKENS))]
    decode: Vec<usize>,
    /// Tokens that are in the context before each test
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "0")]
    #[arg(value_parser = parse::count(0..=MAX_TOKENS))]
    depth: Vec<usize>,
    /// How often each test runs
    #[arg(short, long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = parse::count(1..=1000))]
    repetitions: usize,
    /// Print one JSON object, with every repetition
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: Limits,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let prefills = self.prefill.iter().map(|&tokens| Test { kind: Kind::Prefill, tokens });
        let decodes = self.decode.iter().map(|&tokens| Test { kind: Kind::Decode, tokens });
        let tests: Vec<_> = prefills.chain(decodes).filter(|test| test.tokens > 0).collect();
        ensure!(!tests.is_empty(), "there is nothing to measure; raise --prefill or --decode");

        let model = self.model.load()?;
        let mut runner = Runner::new(Context::new(&model, &self.limits.options(Speculation::Off))?);
        let deepest = self.depth.iter().copied().max().unwrap_or(0);
        let needed = deepest + tests.iter().map(Test::room).max().unwrap_or(0);
        let limit = runner.context.limit();
        ensure!(
            needed <= limit,
            "the tests need {needed} tokens, but the context holds {limit}; lower --depth, \
             --prefill or --decode, or raise the context limit"
        );
        let has_decode = tests.iter().any(|test| test.kind == Kind::Decode);
        let bandwidth = has_decode.then(|| model.measure_bandwidth()).transpose()?;
        let (name, device) = (self.model.model.to_string_lossy(), &model.info().device);
        if !self.json {
            let memory = bandwidth.map(|rate| format!("; memory reads at {:.1} GB/s", rate / 1e9));
            output::print(&format!("{name} on {device}{}\n\n", memory.unwrap_or_default()))?;
            let dispatches = model.dispatches().map_or("", |_| "  dispatches/token");
            output::print(&format!(
                "test     tokens   depth       tok/s        ±    GB/s  of memory{dispatches}\n"
            ))?;
        }

        // Untimed, to touch the weights and buffers and wake the threads.
        runner.time(&Test { tokens: tests[0].tokens.min(32), ..tests[0] }, 0)?;
        let mut results = Vec::new();
        for &depth in &self.depth {
            for test in &tests {
                let row = runner.measure(test, depth, self.repetitions, bandwidth)?;
                match self.json {
                    true => results.push(row.json()),
                    false => output::print(&row.line())?,
                }
            }
        }
        if self.json {
            output::print_json(&json!({
                "model": name,
                "device": device,
                "memory_bytes_per_second": bandwidth,
                "results": results,
            }))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Prefill,
    Decode,
}

#[derive(Clone, Copy)]
struct Test {
    kind: Kind,
    tokens: usize,
}

impl Test {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Prefill => "prefill",
            Kind::Decode => "decode",
        }
    }

    /// Decode starts from one token, and its last is not computed.
    fn room(&self) -> usize {
        self.tokens + usize::from(self.kind == Kind::Decode)
    }
}

struct Runner {
    context: Context,
    random: fastrand::Rng,
    runs: u32,
}

impl Runner {
    fn new(context: Context) -> Self {
        Self { context, random: fastrand::Rng::with_seed(0), runs: 0 }
    }

    /// Appends random tokens. Each run starts with another, so no cached run matches even its first.
    fn append_fresh(&mut self, count: usize) -> Result<()> {
        let vocab_size = self.context.model().info().vocab_size as u32;
        self.runs += 1;
        let rest = std::iter::repeat_with(|| self.random.u32(..vocab_size));
        let tokens: Vec<_> = [self.runs % vocab_size].into_iter().chain(rest).take(count).collect();
        Ok(self.context.append(&tokens)?)
    }

    /// Runs a test once after the first `depth` tokens.
    fn time(&mut self, test: &Test, depth: usize) -> Result<Run> {
        let kept = self.context.usage().recorded.min(depth);
        self.context.rewind(kept)?;
        self.append_fresh(depth - kept)?;
        self.context.process()?;
        self.append_fresh(if test.kind == Kind::Prefill { test.tokens } else { 1 })?;

        let (computed, dispatches) =
            (self.context.usage().computed, self.context.model().dispatches());
        let start = Instant::now();
        if test.kind == Kind::Prefill {
            self.context.logits()?;
        } else {
            let mut options = GenerateOptions::new(Sampling::greedy()).max_tokens(test.tokens);
            options.ignore_eos = true;
            self.context.generate(&options)?.try_for_each(|token| token.map(drop))?;
        }
        Ok(Run {
            seconds: start.elapsed().as_secs_f64(),
            computed: self.context.usage().computed - computed,
            dispatches: self
                .context
                .model()
                .dispatches()
                .zip(dispatches)
                .map(|(now, before)| now - before),
        })
    }

    fn measure(
        &mut self,
        test: &Test,
        depth: usize,
        repetitions: usize,
        bandwidth: Option<f64>,
    ) -> Result<Row> {
        let runs: Vec<_> =
            (0..repetitions).map(|_| self.time(test, depth)).collect::<Result<_>>()?;
        let rates = runs.iter().map(|run| run.computed as f64 / run.seconds);
        let rate = rates.clone().sum::<f64>() / repetitions as f64;
        let squares: f64 = rates.map(|other| (other - rate).powi(2)).sum();
        let deviation = (squares / (repetitions - 1).max(1) as f64).sqrt();

        // A step reads the weights, and K and V of every position up to its own.
        let info = self.context.model().info();
        let positions = depth as f64 + (test.tokens + 1) as f64 / 2.0;
        let step_bytes = info.decode_bytes as f64 + positions * info.cache_bytes_per_token as f64;
        let traffic = bandwidth.filter(|_| test.kind == Kind::Decode).map(|bandwidth| Traffic {
            bytes_per_second: rate * step_bytes,
            share: rate * step_bytes / bandwidth,
        });
        Ok(Row { test: *test, depth, runs, rate, deviation, traffic })
    }
}

struct Run {
    computed: u64,
    seconds: f64,
    /// On a GPU.
    dispatches: Option<u64>,
}

struct Row {
    test: Test,
    depth: usize,
    runs: Vec<Run>,
    rate: f64,
    deviation: f64,
    traffic: Option<Traffic>,
}

#[derive(Clone, Copy)]
struct Traffic {
    bytes_per_second: f64,
    /// Of the memory's measured bandwidth.
    share: f64,
}

impl Row {
    fn dispatches_per_token(&self) -> Option<f64> {
        let dispatches: u64 = self.runs.iter().map(|run| run.dispatches).sum::<Option<_>>()?;
        Some(dispatches as f64 / self.runs.iter().map(|run| run.computed).sum::<u64>() as f64)
    }

    fn line(&self) -> String {
        let Self { test, depth, rate, deviation, .. } = self;
        let traffic = self.traffic.map_or(String::new(), |traffic| {
            format!("{:>8.1}{:>10.0}%", traffic.bytes_per_second / 1e9, traffic.share * 100.0)
        });
        let rest = self
            .dispatches_per_token()
            .map_or(traffic.clone(), |count| format!("{traffic:19}{count:>18.1}"));
        let (name, tokens) = (test.name(), test.tokens);
        format!("{name:<7}{tokens:>8}{depth:>8}{rate:>12.2}{deviation:>9.2}{rest}\n")
    }

    fn json(&self) -> Value {
        let run = |run: &Run| json!({ "computed": run.computed, "seconds": run.seconds });
        json!({
            "test": self.test.name(),
            "tokens": self.test.tokens,
            "depth": self.depth,
            "tokens_per_second": self.rate,
            "deviation": self.deviation,
            "bytes_per_second": self.traffic.map(|traffic| traffic.bytes_per_second),
            "bandwidth_share": self.traffic.map(|traffic| traffic.share),
            "dispatches_per_token": self.dispatches_per_token(),
            "runs": self.runs.iter().map(run).collect::<Vec<_>>(),
        })
    }
}
