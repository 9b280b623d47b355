//! Convolutions and Mamba2's scan, with their state in pages.

use super::{Suite, executor, gated};
use crate::{
    Activation, Backend, Batch, Capacity, Chunk, Convolution, Error, Height, Plan, Recurrent,
    ScanInputs, ScanLayer,
};

const HEADS: usize = 4;

impl Suite {
    pub(super) fn mamba(
        &mut self,
        mut backend: Box<dyn Backend>,
        key_dim: usize,
    ) -> Result<(), Error> {
        let (tokens, has_silu) = (self.case.tokens, self.case.seed % 2 == 1);
        let (value_dim, taps) = if has_silu { (48, 4) } else { (16, 1 + tokens % 8) };
        let shape = Recurrent {
            layers: 2,
            key_heads: 2,
            value_heads: HEADS,
            key_dim,
            value_dim,
            taps,
            is_tiled: false,
            side: None,
        };
        let (length, channels, width) = (tokens + 6, shape.channels(), HEADS * value_dim);
        let mut all =
            [taps * channels, channels, HEADS, HEADS, HEADS].map(|len| self.random.values(len));
        all[2].iter_mut().for_each(|decay| *decay = -decay.abs());
        let [input, input_steps] =
            [channels, HEADS].map(|width| self.random.values(length * width));
        let convolved = convolved(&input, [&all[0], &all[1]], has_silu);
        let scanned = scanned(shape, &convolved, &input_steps, [&all[2], &all[3], &all[4]]);

        let [weights, bias, decay, step, skip] =
            all.each_ref().map(|values| backend.load_vector(values));
        let convolution = Convolution { index: Some(1), weights, bias: Some(bias), has_silu };
        let mut plan = Plan { recurrent: Some(shape), ..Plan::default() };
        let [xbc, steps, kept, out] =
            [channels, HEADS, HEADS, width].map(|width| plan.buffer(Height::Tokens, width));
        let state = Vec::from_iter((0..plan.state_pages() as u32).rev());
        let mut ops = executor(backend, &plan, Capacity { tokens: length, pages: state.len() })?;
        state.iter().for_each(|&page| ops.import_page(page, &vec![0xff; plan.page_bytes()]));

        // Three tentative rows, of which one is then replayed.
        for (rows, tentative, is_replay) in [
            (0..tokens + 3, 3, false),
            (tokens..tokens + 3, 2, true),
            (tokens + 1..length, 0, false),
        ] {
            let part = |width: usize| rows.start * width..rows.end * width;
            let tokens = &vec![0; rows.len()];
            let batch = Batch::of(Chunk {
                tokens,
                start: rows.start,
                tentative,
                state: &state,
                ..Chunk::default()
            });
            ops.write(xbc, &input[part(channels)]);
            ops.write(steps, &input_steps[part(HEADS)]);
            ops.convolve(&batch, convolution, xbc, is_replay);
            let (layer, inputs) =
                (ScanLayer { index: 1, decay, step, skip }, ScanInputs { xbc, steps, kept });
            ops.scan(&batch, layer, inputs, (!is_replay).then_some(out));
            if !is_replay {
                self.expect("convolve", &mut *ops, xbc, &convolved[part(channels)])?;
                self.expect("scan", &mut *ops, out, &scanned[part(width)])?;
            }
        }
        Ok(())
    }
}

fn convolved(input: &[f32], [weights, bias]: [&[f32]; 2], has_silu: bool) -> Vec<f64> {
    let channels = bias.len();
    let value = |index: usize| {
        let earlier = input[..=index].iter().rev().step_by(channels);
        let terms = earlier
            .zip(weights.rchunks(channels))
            .map(|(&x, tap)| f64::from(x) * f64::from(tap[index % channels]));
        let sum = terms.sum::<f64>() + f64::from(bias[index % channels]);
        if has_silu { gated(Activation::Silu, sum, 1.0) } else { sum }
    };
    (0..input.len()).map(value).collect()
}

fn scanned(
    shape: Recurrent,
    xbc: &[f64],
    steps: &[f32],
    [decay, step, skip]: [&[f32]; 3],
) -> Vec<f64> {
    let Recurrent { key_dim, value_dim, .. } = shape;
    let (mut states, mut out) = (vec![vec![0.0; key_dim]; HEADS * value_dim], Vec::new());
    for (row, steps) in xbc.chunks(shape.channels()).zip(steps.chunks(HEADS)) {
        let (x, groups) = row.split_at(HEADS * value_dim);
        for (column, state) in states.iter_mut().enumerate() {
            let head = column / value_dim;
            let [b, c] = [0, 2].map(|first| &groups[(first + head / 2) * key_dim..][..key_dim]);
            let dt = f64::from(steps[head] + step[head]).exp().ln_1p();
            state.iter_mut().zip(b).for_each(|(state, b)| {
                *state = *state * (f64::from(decay[head]) * dt).exp() + dt * x[column] * b
            });
            out.push(
                state.iter().zip(c).map(|(state, c)| state * c).sum::<f64>()
                    + f64::from(skip[head]) * x[column],
            );
        }
    }
    out
}
