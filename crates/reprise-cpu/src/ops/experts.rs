//! Routed experts. Tokens are sorted by expert, so each expert's weights are read once for all its tokens.

use std::ops::Range;

use reprise_backend::{Buffer, Experts, Height, Plan};

use super::activations::{Activations, for_each_row};
use super::linear::{Products, Target};
use crate::Cpu;
use crate::kernels::rows::AddScaled;
use crate::memory::Disjoint;
use crate::simd::LANES;

/// One token's use of one expert.
#[derive(Clone, Copy, Default)]
struct Route {
    expert: usize,
    weight: f32,
    /// Its row in the scratch buffers.
    place: usize,
}

pub struct Router {
    /// `[token][rank]`.
    routes: Vec<Route>,
    /// The routes' indices, by place.
    order: Vec<usize>,
    /// Each expert in use, and its places.
    groups: Vec<(usize, Range<usize>)>,
}

impl Router {
    pub fn new(plan: &Plan, tokens: usize) -> Self {
        let used = plan.buffers.iter().map(|shape| match shape.height {
            Height::PerToken(used) => used,
            _ => 0,
        });
        let most = tokens * used.max().unwrap_or(0);
        let (order, groups) = (Vec::with_capacity(most), Vec::with_capacity(most));
        Self { routes: Vec::with_capacity(most), order, groups }
    }

    pub fn run(
        &mut self,
        cpu: &Cpu,
        products: &mut Products,
        buffers: &mut [Activations],
        experts: &Experts,
        [x, scores, out]: [Buffer; 3],
    ) {
        let [outer, inner] = experts.scratch;
        let [x, scores, out, outer_rows, inner_rows] = buffers
            .get_disjoint_mut([x, scores, out, outer, inner].map(|buffer| buffer.0))
            .expect("five buffers");
        self.route(cpu, experts, scores);
        let Self { routes, order, groups } = &*self;
        outer_rows.update(&cpu.pool, order.len(), |place, row| {
            row.copy_from_slice(x.lanes(order[place] / experts.used));
        });
        let up = |expert: usize| Target::glu(experts.all[expert].0, inner);
        products.run_grouped(cpu, outer_rows, groups, up, inner_rows);
        let down = |expert: usize| Target::set(experts.all[expert].1, outer);
        products.run_grouped(cpu, inner_rows, groups, down, outer_rows);
        out.update(&cpu.pool, x.rows(), |row, out| {
            out.fill([0.0; LANES]);
            for route in &routes[row * experts.used..][..experts.used] {
                let x = outer_rows.lanes(route.place);
                cpu.isa.run(AddScaled { x, factor: route.weight, out });
            }
        });
    }

    fn route(&mut self, cpu: &Cpu, experts: &Experts, scores: &Activations) {
        let (rows, used) = (scores.rows(), experts.used);
        let scales = experts.scales.map(|scales| cpu.weights.values(scales));
        self.routes.resize(rows * used, Route::default());
        let routes = Disjoint::new(&mut self.routes);
        // Choosing costs about as much for each score as a kernel does for a vector.
        for_each_row(&cpu.pool, rows, scores.width() * LANES, |row| {
            // SAFETY: each row belongs to one item.
            let routes = unsafe { routes.slice(row * used, used) };
            choose(scores.row(row), experts.normalise, routes);
            if let Some(scales) = scales {
                routes.iter_mut().for_each(|route| route.weight *= scales[route.expert]);
            }
        });

        self.order.clear();
        self.order.extend(0..self.routes.len());
        self.order.sort_unstable_by_key(|&index| self.routes[index].expert);
        self.groups.clear();
        for (place, &index) in self.order.iter().enumerate() {
            let route = &mut self.routes[index];
            route.place = place;
            match self.groups.last_mut() {
                Some((expert, places)) if *expert == route.expert => places.end += 1,
                _ => self.groups.push((route.expert, place..place + 1)),
            }
        }
    }
}

/// Fills `routes` with the best experts, best first.
fn choose(scores: &[f32], normalise: bool, routes: &mut [Route]) {
    for (expert, &weight) in scores.iter().enumerate() {
        let taken = expert.min(routes.len());
        let rank = routes[..taken].iter().rposition(|route| route.weight >= weight);
        let rank = rank.map_or(0, |better| better + 1);
        if rank < routes.len() {
            routes[rank..].rotate_right(1);
            routes[rank] = Route { expert, weight, place: 0 };
        }
    }
    let best = routes[0].weight;
    routes.iter_mut().for_each(|route| route.weight = libm::expf(route.weight - best));
    let total: f32 = if normalise {
        routes.iter().map(|route| route.weight).sum()
    } else {
        scores.iter().map(|score| libm::expf(score - best)).sum()
    };
    routes.iter_mut().for_each(|route| route.weight /= total);
}
