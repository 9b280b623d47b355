//! Matrix products, and the experts that are made of them.

use reprise_formats::DType;

use super::{Case, Suite, batch, dot, executor, gated};
use crate::{
    Activation, Backend, Capacity, Error, Experts, Glu, Height, Linear, MAX_PROJECTIONS, Norm, Plan,
};

impl Suite {
    pub(super) fn products(
        &mut self,
        mut backend: Box<dyn Backend>,
        dtype: DType,
    ) -> Result<(), Error> {
        let Case { tokens, outputs, .. } = self.case;
        let is_ragged = dtype.block_len() < 256 && self.case.seed % 4 < 2;
        let inputs = self.case.inputs * 256 + if is_ragged { 3 * dtype.block_len() } else { 0 };
        let mut tensor = self.random.matrix(dtype, outputs, inputs)?;
        // One scale, one for each row, or one for each block of 32 by 128.
        let grids = [[1, 1], [outputs, 1], [outputs.div_ceil(32), inputs.div_ceil(128)]];
        if let Some(kinds) = [(DType::NVFP4, 2), (DType::FP8, 3)].iter().find(|it| it.0 == dtype) {
            let [down, across] = grids[(self.case.seed as usize + 1) % kinds.1];
            tensor = tensor.scaled(&self.random.matrix(DType::F32, down, across)?)?;
        }
        let weights = tensor.to_f32()?;
        let bias = self.random.values(outputs);
        let plain = Linear { weight: backend.load_matrix(&tensor)?, bias: None };
        let biased = Linear { bias: Some(backend.load_vector(&bias)), ..plain };
        // Powers of two, so that the weighted inputs survive rounding too.
        let factors = Vec::from_iter((0..inputs).map(|_| [0.5, -1.0, 4.0][self.random.below(3)]));
        let (norm, mut plan) =
            (Norm { weight: backend.load_vector(&factors), eps: 0.25 }, Plan::default());
        let [x, normed, a, b] =
            [inputs, inputs, outputs, outputs].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;

        let input = self.random.bytes_times_scales(tokens, inputs);
        let product: Vec<f64> =
            input.chunks(inputs).flat_map(|x| weights.chunks(inputs).map(|w| dot(x, w))).collect();
        let with_bias: Vec<f64> =
            product.iter().zip(bias.iter().cycle()).map(|(p, &b)| p + f64::from(b)).collect();
        let combined = |f: fn(f64, f64) -> f64| -> Vec<f64> {
            product.iter().zip(&with_bias).map(|(&p, &b)| f(p, b)).collect()
        };
        ops.write(x, &input);
        ops.linear(x, &[(plain, a), (biased, b)]);
        self.expect(&format!("{dtype} linear"), &mut *ops, a, &product)?;
        self.expect(&format!("{dtype} linear with bias"), &mut *ops, b, &with_bias)?;
        ops.linear_add(x, biased, a);
        self.expect(&format!("{dtype} linear_add"), &mut *ops, a, &combined(|p, b| p + b))?;
        ops.glu(x, Glu { gate: Some(plain), up: biased, activation: Activation::Silu }, a);
        let expected = combined(|gate, up| gated(Activation::Silu, gate, up));
        self.expect(&format!("{dtype} glu"), &mut *ops, a, &expected)?;

        let raw = Vec::from_iter(input.iter().zip(factors.iter().cycle()).map(|(x, by)| x / by));
        let rms =
            Vec::from_iter(raw.chunks(inputs).map(|x| (dot(x, x) / inputs as f64 + 0.25).sqrt()));
        let expected = (0..product.len()).map(|index| {
            let gate = product[index] / rms[index / outputs];
            gated(Activation::Gelu, gate, gate + f64::from(bias[index % outputs]))
        });
        ops.write(x, &raw);
        ops.norm_for_products(x, norm, normed);
        ops.glu(normed, Glu { gate: Some(plain), up: biased, activation: Activation::Gelu }, a);
        self.expect(&format!("{dtype} glu after a norm"), &mut *ops, a, &Vec::from_iter(expected))?;

        let ids: Vec<u32> = (0..tokens).map(|_| self.random.below(outputs) as u32).collect();
        let rows = ids.iter().flat_map(|&id| &weights[id as usize * inputs..][..inputs]);
        let rows: Vec<f64> = rows.map(|&w| w.into()).collect();
        ops.embed(&batch(&ids, 0, 0, &[]), plain.weight, x);
        self.expect(&format!("{dtype} embed"), &mut *ops, x, &rows)
    }

    pub(super) fn mixed_products(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (Case { tokens, outputs, .. }, inputs) = (self.case, self.case.inputs * 256);
        let (input, mut plan) = (self.random.bytes_times_scales(tokens, inputs), Plan::default());
        let (mut projections, mut expected) = (Vec::new(), Vec::new());
        let dtypes =
            [DType::Q4K, DType::IQ3S, DType::Q4K, DType::Q6K, DType::F16, DType::FP8, DType::Q8_0];
        for (rows, dtype) in (outputs..).step_by(5).zip(dtypes) {
            let mut matrix = self.random.matrix(dtype, rows, inputs)?;
            if dtype == DType::FP8 {
                let columns = [16, 32, 64][self.case.seed as usize % 3];
                matrix = matrix.scaled(&self.random.matrix(DType::F32, 1, inputs / columns)?)?;
            }
            let (weight, weights) = (backend.load_matrix(&matrix)?, matrix.to_f32()?);
            projections.push((Linear { weight, bias: None }, plan.buffer(Height::Tokens, rows)));
            let product = |x| weights.chunks(inputs).map(move |w| dot(x, w));
            expected.push(Vec::from_iter(input.chunks(inputs).flat_map(product)));
        }
        let x = plan.buffer(Height::Tokens, inputs);
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        ops.write(x, &input);
        projections.chunks(MAX_PROJECTIONS).for_each(|some| ops.linear(x, some));
        for ((_, out), expected) in projections.into_iter().zip(expected) {
            self.expect("linear of mixed types", &mut *ops, out, &expected)?;
        }
        Ok(())
    }

    pub(super) fn experts(
        &mut self,
        mut backend: Box<dyn Backend>,
        count: usize,
        used: usize,
    ) -> Result<(), Error> {
        let (tokens, width, inner) = (self.case.tokens, 64, 24);
        let activation = Activation::Clamped { limit: 0.2, alpha: 1.7 };
        let (mut all, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let mut linear = |dtype, outputs, inputs| {
                let (matrix, bias) =
                    (self.random.matrix(dtype, outputs, inputs)?, self.random.values(outputs));
                let linear = Linear {
                    weight: backend.load_matrix(&matrix)?,
                    bias: Some(backend.load_vector(&bias)),
                };
                plain.push((matrix.to_f32()?, bias));
                Ok::<_, Error>(linear)
            };
            let (gate, up) =
                (linear(DType::MXFP4, inner, width)?, linear(DType::Q8_0, inner, width)?);
            all.push((Glu { gate: Some(gate), up, activation }, linear(DType::F16, width, inner)?));
        }
        let (scales, mut plan) = (self.random.values(count), Plan::default());
        let [x, scores, out] =
            [width, count, width].map(|width| plan.buffer(Height::Tokens, width));
        let scratch = [width, inner].map(|width| plan.buffer(Height::PerToken(used), width));
        let mut experts = Experts {
            all,
            used,
            normalise: false,
            sigmoid: None,
            scales: Some(backend.load_vector(&scales)),
            scratch,
        };
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let input = self.random.bytes_times_scales(tokens, width);
        // So few values that scores tie. Every token takes expert 3.
        let score = |index| if index % count == 3 { 4.0 } else { self.random.below(4) as f32 };
        let all_scores: Vec<_> = (0..tokens * count).map(score).collect();
        ops.write(x, &input);
        ops.write(scores, &all_scores);

        let project = |matrix: usize, x: &[f32]| -> Vec<f64> {
            let (weights, bias) = &plain[matrix];
            weights.chunks(x.len()).zip(bias).map(|(w, &b)| dot(x, w) + f64::from(b)).collect()
        };
        for normalise in [false, true] {
            let mut expected = vec![0.0; tokens * width];
            let rows = input.chunks(width).zip(all_scores.chunks(count));
            for ((x, scores), expected) in rows.zip(expected.chunks_mut(width)) {
                let mut ranked: Vec<_> = (0..count).collect();
                ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
                let weight = |&expert: &usize| f64::from(scores[expert]).exp();
                let total: f64 =
                    ranked[..if normalise { used } else { count }].iter().map(weight).sum();
                for expert in &ranked[..used] {
                    let pairs = project(3 * expert, x).into_iter().zip(project(3 * expert + 1, x));
                    let inside: Vec<_> =
                        pairs.map(|(g, x)| gated(activation, g, x) as f32).collect();
                    for (sum, value) in expected.iter_mut().zip(project(3 * expert + 2, &inside)) {
                        *sum += weight(expert) / total * f64::from(scales[*expert]) * value;
                    }
                }
            }
            experts.normalise = normalise;
            ops.experts(x, scores, &experts, out);
            self.expect("experts", &mut *ops, out, &expected)?;
        }
        Ok(())
    }
}
