//! Shows how well many cores could share a model's steps, from a trace of their work items on one core.
//!
//! `cargo bench -p reprise --bench cores -- MODEL THREADS`

use reprise::{Context, ContextOptions, GenerateOptions, Model, Speculation};
use reprise_cpu::Trace;

/// Like steps, of whose times the least count.
const REPEATS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, threads] = &arguments[..] else {
        // A bare `cargo bench` comes here too.
        eprintln!("usage: cores MODEL THREADS");
        return Ok(());
    };
    let threads = threads.parse()?;
    let model = Model::loader(model).threads(threads).load()?;
    let mut options = ContextOptions::default();
    // A small cache is soon all touched, as that of a server is once it has run for a while.
    (options.context, options.cache_size) = (Some(1024), Some(256 << 20));
    options.speculation = Speculation::Off;
    let (mut context, mut generate) = (Context::new(&model, &options)?, GenerateOptions::default());
    generate.ignore_eos = true;
    let mut text = (0..model.info().vocab_size as u32).cycle();
    let mut start_anew = |context: &mut Context, len| {
        context.reset()?;
        context.append(&Vec::from_iter(text.by_ref().take(len)))
    };

    println!("| step | jobs | ms on one thread | serial | busy on {threads} threads |");
    println!("| --- | --- | --- | --- | --- |");
    for len in [288, 72] {
        let mut traces = Vec::new();
        for _ in 0..REPEATS {
            start_anew(&mut context, len)?;
            let mut stream = context.generate(&generate)?;
            traces.push(Trace::record(|| _ = stream.advance()));
            stream.next().transpose()?;
        }
        report(&format!("a prompt of {len} tokens"), traces, threads);
    }
    for depth in [8, 900] {
        start_anew(&mut context, depth)?;
        let (mut stream, mut traces) = (context.generate(&generate)?, Vec::new());
        for _ in 0..REPEATS {
            stream.next().transpose()?;
            traces.push(Trace::record(|| _ = stream.advance()));
        }
        report(&format!("one token after {depth}"), traces, threads);
    }
    Ok(())
}

fn report(step: &str, traces: Vec<Trace>, threads: usize) {
    let trace = traces.into_iter().reduce(Trace::least).unwrap_or_default();
    let [serial, alone, shared] =
        [trace.serial(), trace.length(1), trace.length(threads)].map(|time| time.as_secs_f64());
    let [serial, busy] = [serial / alone, alone / (shared * threads as f64)].map(|it| 100.0 * it);
    println!("| {step} | {} | {:.1} | {serial:.2}% | {busy:.1}% |", trace.jobs(), 1e3 * alone);
}
