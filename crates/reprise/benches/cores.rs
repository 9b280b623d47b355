//! Shows how well many cores could share a model's steps, from a trace of their work items on one core.
//!
//! `cargo bench -p reprise --bench cores -- MODEL THREADS`

use reprise::{Model, Sampler, Sampling};
use reprise_cpu::Trace;

/// Like steps, of whose times the medians count.
const REPEATS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, threads] = &arguments[..] else {
        return Err("usage: cores MODEL THREADS".into());
    };
    let threads = threads.parse()?;
    let model = Model::loader(model).threads(threads).load()?;
    let (mut context, mut sampler) =
        (model.context()?, Sampler::new(&model, &Sampling::default())?);
    let mut text = (0..model.info().vocab_size as u32).cycle();

    println!("| step | jobs | ms on one thread | serial | busy on {threads} threads |");
    println!("| --- | --- | --- | --- | --- |");
    for (name, depth, tokens) in
        [("decode", 8, 1), ("decode", 600, 1), ("prefill", 0, 72), ("prefill", 0, 288)]
    {
        context.reset()?;
        context.append(&Vec::from_iter(text.by_ref().take(depth)))?;
        context.process()?;
        let mut traces = Vec::new();
        for _ in 0..REPEATS {
            context.rewind(depth)?;
            context.append(&Vec::from_iter(text.by_ref().take(tokens)))?;
            let mut sampled = Ok(0);
            traces.push(Trace::record(|| sampled = context.sample(&mut sampler)));
            sampled?;
        }
        let trace = Trace::median(&traces);
        let [serial, alone, shared] =
            [trace.serial(), trace.length(1), trace.length(threads)].map(|time| time.as_secs_f64());
        println!(
            "| {name}, {tokens} after {depth} | {} | {:.1} | {:.2}% | {:.1}% |",
            trace.jobs(),
            1e3 * alone,
            100.0 * serial / alone,
            100.0 * alone / (shared * threads as f64)
        );
    }
    Ok(())
}
