//! Products in which each row has its own matrices: routed experts, and a matrix for each head.

use std::sync::Arc;

use reprise_backend::{Buffer, Experts, HeadProducts, Linear};

use super::GpuExecutor;
use super::arena::{Input, Place};
use super::products::{Series, Work};
use super::queue::Grid;
use crate::kernels::params::{ExpertsParams, MapParams};
use crate::kernels::shared::{End, Map};
use crate::kernels::{Kernel, Shape};

impl GpuExecutor {
    /// A list of experts is known by its first matrix, so that a step's cost does not grow with their number.
    fn expert_series(
        &mut self,
        mut linears: impl Iterator<Item = Linear> + Clone,
    ) -> Option<Arc<[Series]>> {
        let (all, first) = (linears.clone(), linears.next()?.weight.0);
        if !self.expert_series.contains_key(&first) {
            self.expert_series.insert(first, self.series(all).into());
        }
        self.expert_series.get(&first).cloned()
    }

    pub(super) fn route(&mut self, x: Buffer, scores: Buffer, experts: &Experts, out: Buffer) {
        let Experts { ref all, used, normalise, sigmoid, scales, scratch: [outputs, inside] } =
            *experts;
        let (input, scores) = (self.arena.input(x), self.arena.read(scores));
        let (tokens, route_count) = (scores.rows, scores.rows * used);
        let shape = self.shape_for(route_count.div_ceil(all.len()).max(tokens.min(2)));
        let ([routes, gathered], [weights, rows]) =
            (self.arena.route_tiles, self.arena.route_words);
        // Each expert may end in a tile that is not full.
        let tile_count = route_count.min(route_count / shape.tokens() + all.len());
        let params = ExpertsParams {
            x: scores.at,
            tokens,
            experts: all.len(),
            used,
            normalises: normalise,
            is_sigmoid: sigmoid.is_some(),
            bias: sigmoid.and_then(|it| it.bias).map(|it| self.address(it)),
            groups: sigmoid.map_or(1, |it| it.groups),
            used_groups: sigmoid.map_or(1, |it| it.used_groups),
            scales: scales.map(|it| self.address(it)),
            routes,
            weights,
            rows,
            tiles: if shape == Shape::Single { routes } else { gathered },
            tile_len: shape.tokens(),
            tile_count,
            ..ExpertsParams::default()
        };
        self.dispatch(Grid::new(Kernel::Experts("choose"), [1, tokens, 1]), params);
        if shape != Shape::Single {
            self.dispatch(Grid::new(Kernel::Experts("gather_routes"), [1; 3]), params);
        }

        let gates =
            all[0].0.gate.and_then(|_| self.expert_series(all.iter().filter_map(|it| it.0.gate)));
        let values = self.expert_series(all.iter().map(|it| it.0.up)).unwrap_or_default();
        let downs = self.expert_series(all.iter().map(|it| it.1)).unwrap_or_default();
        let [inside, outputs] =
            [inside, outputs].map(|buffer| self.arena.write(buffer, route_count));
        let work = Work {
            input,
            shape,
            tiles: Some(params.tiles),
            tile_count,
            fan_out: used,
            experts: all.len(),
        };
        self.multiply_gated(work, gates.as_deref(), (&values, inside), all[0].0.activation, &[]);
        let work = Work { input: Input { x: inside, norm: None }, fan_out: 1, ..work };
        self.multiply(work, &[(&downs, outputs)], End::Set);

        let Place { at: out, width, .. } = self.arena.write(out, tokens);
        let grid = Grid::by_value(Kernel::Experts("combine"), width, tokens);
        self.dispatch(grid, ExpertsParams { x: outputs.at, out, width, ..params });
    }

    /// Each head is taken as an expert that every token uses.
    pub(super) fn multiply_heads(&mut self, x: Buffer, products: &HeadProducts, out: Buffer) {
        let HeadProducts { ref matrices, skipped, scratch } = *products;
        let (x, out, heads) = (self.arena.read(x), self.arena.write_like(x, out), matrices.len());
        let [inputs, outputs] = scratch.map(|buffer| self.arena.write(buffer, x.rows * heads));
        let (x_dim, out_dim) = (x.width / heads, out.width / heads);
        // Each of these is the first head's address, and the way to the next row and to the next head.
        let of_x = |column| [x.at + column, x.stride(), x_dim];
        let of_out = |column| [out.at + column, out.stride(), out_dim];
        let of_scratch = |it: Place| [it.at, heads * it.stride(), it.stride()];
        let copy = |[x, x_stride, x_step]: [usize; 3],
                    [out, out_stride, out_step]: [usize; 3],
                    len| {
            let whole = MapParams::new(Map::Copy, inputs, inputs);
            MapParams { parts: heads, len, x, x_stride, x_step, out, out_stride, out_step, ..whole }
        };

        self.map(x.rows, copy(of_x(skipped), of_scratch(inputs), inputs.width));
        let lists = Vec::from_iter(
            (0..heads).map(|head| Vec::from_iter((head..inputs.rows).step_by(heads))),
        );
        let work = self.listed(Input { x: inputs, norm: None }, self.shape_for(x.rows), &lists);
        let series =
            self.expert_series(matrices.iter().map(|&weight| Linear { weight, bias: None }));
        self.multiply(work, &[(&series.unwrap_or_default(), outputs)], End::Set);
        let carried = out_dim - outputs.width;
        self.map(x.rows, copy(of_x(skipped + inputs.width), of_out(0), carried));
        self.map(x.rows, copy(of_scratch(outputs), of_out(carried), outputs.width));
    }
}
