//! The extra operations that keep no state.

use reprise_formats::DType;

use super::{Suite, batch, dot, executor, gated};
use crate::{
    Activation, Backend, Capacity, Error, Experts, Glu, HeadProducts, Height, Linear, Plan,
    SigmoidRouting,
};

impl Suite {
    pub(super) fn extra_rows(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        const WIDTH: usize = 96;
        let (tokens, depth) = (self.case.tokens, self.case.depth);
        let factors = self.random.values(WIDTH);
        let (loaded, mut plan) = (backend.load_vector(&factors), Plan::default());
        let [x, gates, rotations, joined] =
            [WIDTH, 3, 8, WIDTH + 3].map(|width| plan.buffer(Height::Tokens, width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let [input, by_head, angles] =
            [WIDTH, 3, 8].map(|width| self.random.values(tokens * width));
        let at = |row: usize, column: usize| f64::from(input[row * WIDTH + column]);
        let each = |width: usize, value: &dyn Fn(usize, usize) -> f64| {
            Vec::from_iter((0..tokens * width).map(|index| value(index / width, index % width)))
        };
        ops.write(gates, &by_head);
        ops.write(rotations, &angles);

        ops.write(x, &input);
        ops.join([gates, x], joined);
        let both = |row: usize, column: usize| {
            column.checked_sub(3).map_or_else(|| by_head[3 * row + column].into(), |it| at(row, it))
        };
        self.expect("join", &mut *ops, joined, &each(WIDTH + 3, &both))?;
        ops.weigh(x, loaded);
        self.expect(
            "weigh",
            &mut *ops,
            x,
            &each(WIDTH, &|row, column| at(row, column) * f64::from(factors[column])),
        )?;

        ops.write(x, &input);
        ops.scale_by_position(&batch(&vec![0; tokens], depth, 0, &[]), x, 0.3, 4);
        let factor = |row: usize| 1.0 + 0.3 * (1.0 + ((depth + row) / 4) as f64).ln();
        self.expect(
            "scale_by_position",
            &mut *ops,
            x,
            &each(WIDTH, &|row, column| at(row, column) * factor(row)),
        )?;

        ops.write(x, &input);
        ops.rotate_neighbours(x, 24, rotations);
        let rotated = |row: usize, column: usize| {
            let [cos, sin] = [0, 4].map(|half| f64::from(angles[8 * row + half + column % 8 / 2]));
            match (column % 24 < 8, column % 2) {
                (false, _) => at(row, column),
                (true, 0) => at(row, column) * cos - at(row, column + 1) * sin,
                (true, _) => at(row, column) * cos + at(row, column - 1) * sin,
            }
        };
        self.expect("rotate_neighbours", &mut *ops, x, &each(WIDTH, &rotated))?;

        for activation in [Activation::Identity, Activation::SquaredRelu, Activation::Sigmoid] {
            ops.write(x, &input);
            ops.gate(x, activation, gates);
            let value = |row: usize, column: usize| {
                gated(activation, by_head[3 * row + column / 32].into(), at(row, column))
            };
            self.expect("a gate for each head", &mut *ops, x, &each(WIDTH, &value))?;
        }
        Ok(())
    }

    pub(super) fn head_products(&mut self, mut backend: Box<dyn Backend>) -> Result<(), Error> {
        let (tokens, heads, [skipped, inputs, carried, outputs]) =
            (self.case.tokens, 3, [5, 40, 6, 20]);
        let (mut matrices, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..heads {
            let matrix = self.random.matrix(DType::F16, outputs, inputs)?;
            matrices.push(backend.load_matrix(&matrix)?);
            plain.push(matrix.to_f32()?);
        }
        let (head_dim, mut plan) = (skipped + inputs + carried, Plan::default());
        let [x, out] =
            [head_dim, carried + outputs].map(|size| plan.buffer(Height::Tokens, heads * size));
        let scratch = [inputs, outputs].map(|width| plan.buffer(Height::PerToken(heads), width));
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let (input, mut expected) = (self.random.values(tokens * heads * head_dim), Vec::new());
        for (head, matrix) in input.chunks(head_dim).zip(plain.iter().cycle()) {
            let (multiplied, rest) = head[skipped..].split_at(inputs);
            expected.extend(rest.iter().map(|&value| f64::from(value)));
            expected.extend(matrix.chunks(inputs).map(|row| dot(row, multiplied)));
        }
        ops.write(x, &input);
        ops.per_head(x, &HeadProducts { matrices, skipped, scratch }, out);
        self.expect("per_head", &mut *ops, out, &expected)
    }

    /// Experts without gates, in groups of which the better half is used.
    pub(super) fn sigmoid_experts(
        &mut self,
        mut backend: Box<dyn Backend>,
        [count, used, groups]: [usize; 3],
    ) -> Result<(), Error> {
        let (tokens, [width, inner]) = (self.case.tokens, [24, 20]);
        let (size, used_groups) = (count / groups, groups.div_ceil(2));
        let (mut all, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let [up, down] = [
                self.random.matrix(DType::F16, inner, width)?,
                self.random.matrix(DType::F16, width, inner)?,
            ];
            let mut linear =
                |matrix| backend.load_matrix(matrix).map(|weight| Linear { weight, bias: None });
            all.push((
                Glu { gate: None, up: linear(&up)?, activation: Activation::SquaredRelu },
                linear(&down)?,
            ));
            plain.push([up.to_f32()?, down.to_f32()?]);
        }
        let (bias, mut plan) = (self.random.values(count), Plan::default());
        let sigmoid =
            Some(SigmoidRouting { bias: Some(backend.load_vector(&bias)), groups, used_groups });
        let [x, scores, out] =
            [width, count, width].map(|width| plan.buffer(Height::Tokens, width));
        let scratch = [width, inner].map(|width| plan.buffer(Height::PerToken(used), width));
        let normalise = self.case.seed % 2 == 1;
        let experts = Experts { all, used, normalise, sigmoid, scales: None, scratch };
        let mut ops = executor(backend, &plan, Capacity { tokens, pages: 0 })?;
        let [input, all_scores] = [width, count].map(|width| self.random.values(tokens * width));

        let mut expected = Vec::new();
        for (x, scores) in input.chunks(width).zip(all_scores.chunks(count)) {
            let weight = |expert: usize| gated(Activation::Sigmoid, scores[expert].into(), 1.0);
            let rank = |&expert: &usize| weight(expert) + f64::from(bias[expert]);
            let best_first = |mut experts: Vec<usize>| {
                experts.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
                experts
            };
            let group = |first| best_first(Vec::from_iter(first..first + size));
            let mut groups = Vec::from_iter((0..count).step_by(size).map(group));
            groups.sort_by(|a, b| {
                (rank(&b[0]) + rank(&b[1])).total_cmp(&(rank(&a[0]) + rank(&a[1])))
            });
            let chosen = &best_first(groups[..used_groups].concat())[..used];
            let total: f64 =
                if normalise { chosen.iter().map(|&it| weight(it)).sum() } else { 1.0 };
            let mut sums = vec![0.0; width];
            for (&expert, [up, down]) in chosen.iter().map(|expert| (expert, &plain[*expert])) {
                let inside = Vec::from_iter(
                    up.chunks(width)
                        .map(|row| gated(Activation::SquaredRelu, dot(row, x), 1.0) as f32),
                );
                sums.iter_mut()
                    .zip(down.chunks(inner))
                    .for_each(|(sum, row)| *sum += weight(expert) / total * dot(row, &inside));
            }
            expected.extend(sums);
        }
        ops.write(x, &input);
        ops.write(scores, &all_scores);
        ops.experts(x, scores, &experts, out);
        self.expect("experts with sigmoid routing", &mut *ops, out, &expected)
    }
}
