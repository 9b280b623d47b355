//! Beam search. Beams are forks, so they share the pages of their common past, and one step serves them all.
//!
//! `cargo run --release --example beam_search -- MODEL "The capital of France is"`

use reprise::{Context, Model, Result};

/// A continuation, and the context that ends with it.
pub struct Beam {
    context: Context,
    /// The tokens after the prompt.
    pub tokens: Vec<u32>,
    /// Their log-probability.
    pub logprob: f64,
}

impl Beam {
    fn has_ended(&self) -> bool {
        let ends = self.context.model().tokenizer().end_tokens();
        self.tokens.last().is_some_and(|token| ends.contains(token))
    }

    /// Its `width` likeliest children.
    fn grow(mut self, width: usize) -> Result<Vec<Beam>> {
        let mut logits: Vec<_> =
            (0..).zip(self.context.logits()?.iter().map(|&x| f64::from(x))).collect();
        logits.sort_by(|a, b| b.1.total_cmp(&a.1));
        let highest = logits[0].1;
        let total = highest + logits.iter().map(|(_, x)| (x - highest).exp()).sum::<f64>().ln();
        let child = |&(token, logit): &(u32, f64)| {
            // Neither call computes anything, so a child that is dropped costs next to nothing.
            let mut context = self.context.fork()?;
            context.append(&[token])?;
            let tokens = [&self.tokens[..], &[token]].concat();
            Ok(Beam { context, tokens, logprob: self.logprob + logit - total })
        };
        logits.iter().take(width).map(child).collect()
    }
}

/// The `width` best continuations found, of up to `length` tokens, best first.
pub fn beam_search(context: Context, width: usize, length: usize) -> Result<Vec<Beam>> {
    let mut beams = vec![Beam { context, tokens: Vec::new(), logprob: 0.0 }];
    for _ in 0..length {
        let (ended, mut open): (Vec<_>, Vec<_>) = beams.into_iter().partition(Beam::has_ended);
        Context::process_all(open.iter_mut().map(|beam| &mut beam.context))?;
        beams = ended;
        for beam in open {
            beams.extend(beam.grow(width)?);
        }
        beams.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        beams.truncate(width);
    }
    Ok(beams)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, prompt] = &arguments[..] else {
        return Err("usage: beam_search MODEL PROMPT".into());
    };
    let model = Model::load(model)?;
    let mut context = model.context()?;
    context.append(&model.tokenizer().encode(prompt)?)?;
    for beam in beam_search(context, 4, 16)? {
        println!("{:7.2} {:?}", beam.logprob, model.tokenizer().decode(&beam.tokens));
    }
    Ok(())
}
