//! Products whose rows have different adapters.

use reprise_formats::{DType, LowRank, Tensor};

use super::{Case, Suite, dot, executor, gated};
use crate::random::Random;
use crate::{
    Activation, Adapter, Backend, Batch, Capacity, Chunk, Error, Glu, Height, Linear, Plan, Rows,
};

/// Each adapter's type and rank. The last leaves the second matrix alone.
const ADAPTERS: [(DType, usize); 3] = [(DType::BF16, 16), (DType::F32, 3), (DType::F16, 37)];
const INPUTS: usize = 96;

/// Rows that survive rounding to 8 bits, as an update beside a quantised matrix may be.
fn eight_bit(random: &mut Random, rows: usize, columns: usize) -> Result<Tensor, Error> {
    let mut values = vec![0.0; rows * columns];
    for row in values.chunks_mut(columns) {
        let scale = (1 + random.below(8)) as f32 / 8192.0;
        row.fill_with(|| scale * (random.below(255) as f32 - 127.0));
        row[random.below(columns)] = scale * 127.0;
    }
    let bytes = values.into_iter().flat_map(f32::to_le_bytes).collect();
    Ok(Tensor::from_bytes("random", DType::F32, &[rows, columns], bytes)?)
}

impl Suite {
    pub(super) fn adapters(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let Case { tokens, outputs, .. } = self.case;
        let input = self.random.bytes_times_scales(tokens, INPUTS);
        let mut batch = Batch::with_capacity(tokens, 0, 0);
        for row in 0..tokens {
            let adapter = self.random.below(ADAPTERS.len() + 1).checked_sub(1).map(Adapter);
            // Every other row is an output, the last one too.
            let outputs = (tokens - row) % 2;
            batch.push(Chunk { tokens: &[0], outputs, adapter, ..Chunk::default() });
        }

        let mut project = |dtype, adapters: &[(DType, usize)]| {
            let base = self.random.matrix(dtype, outputs, INPUTS)?;
            let (weight, weights) = (backend.load_matrix(&base)?, base.to_f32()?);
            let product = |x| weights.chunks(INPUTS).map(move |w| dot(x, w));
            let mut expected: Vec<f64> = input.chunks(INPUTS).flat_map(product).collect();
            for (index, &(dtype, rank)) in adapters.iter().enumerate() {
                let mut factor = |rows, columns| match base.dtype().is_quantised() {
                    true => eight_bit(&mut self.random, rows, columns),
                    false => self.random.matrix(dtype, rows, columns),
                };
                let update = LowRank {
                    a: factor(rank, INPUTS)?,
                    b: factor(outputs, rank)?,
                    scale: 0.7 + index as f32,
                };
                backend.load_update(weight, Adapter(index), &update)?;
                let (a, b) = (update.a.to_f32()?, update.b.to_f32()?);
                for row in (0..tokens).filter(|&row| batch.adapter(row) == Some(Adapter(index))) {
                    let x = &input[row * INPUTS..][..INPUTS];
                    let inside: Vec<_> = a.chunks(INPUTS).map(|a| dot(x, a) as f32).collect();
                    for (sum, b) in expected[row * outputs..].iter_mut().zip(b.chunks(rank)) {
                        *sum += f64::from(update.scale) * dot(&inside, b);
                    }
                }
            }
            Ok::<_, Error>((Linear { weight, bias: None }, expected))
        };
        let (gate, gates) = project(DType::F16, &ADAPTERS)?;
        let (up, values) = project(DType::Q8_0, &ADAPTERS[..2])?;
        let joined = |join: fn(f64, f64) -> f64| -> Vec<f64> {
            gates.iter().zip(&values).map(|(&gate, &value)| join(gate, value)).collect()
        };

        let mut plan = Plan::default();
        let [x, a, b] = [INPUTS, outputs, outputs].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        ops.write(x, &input);
        ops.set_adapters(&batch, Rows::All);
        ops.linear(x, &[(up, b), (gate, a)]);
        self.expect("adapted linear", &mut *ops, a, &gates)?;
        self.expect("partly adapted linear", &mut *ops, b, &values)?;
        ops.linear_add(x, up, a);
        self.expect("adapted linear_add", &mut *ops, a, &joined(|gate, value| gate + value))?;

        ops.keep_outputs(&batch, x);
        ops.set_adapters(&batch, Rows::Outputs);
        ops.glu(x, Glu { gate: Some(gate), up, activation: Activation::Silu }, a);
        let all = joined(|gate, value| gated(Activation::Silu, gate, value));
        let kept = all.chunks(outputs).skip((tokens + 1) % 2).step_by(2).collect::<Vec<_>>();
        self.expect("adapted glu of the output rows", &mut *ops, a, &kept.concat())
    }
}
