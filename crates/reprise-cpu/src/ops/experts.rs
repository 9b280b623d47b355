//! Routed experts. Tokens are sorted by expert, so each expert's weights are read once for all its tokens.

use std::ops::Range;

use reprise_backend::{Buffer, Error, Experts, Height, Matrix, Plan};

use super::activations::{Activations, for_each_row};
use super::linear::{Products, Target};
use super::routing::{self, Route};
use crate::Cpu;
use crate::kernels::rows::AddScaled;
use crate::memory::Disjoint;
use crate::simd::LANES;
use crate::streaming::LayerCache;
use crate::weights::Panels;

/// In steps of up to so many rows, the next layer's experts are guessed. More rows need nearly all of them anyway.
const GUESSED_ROWS: usize = 8;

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

    /// If an expert cannot be read, `out` gets its rows all the same.
    pub fn run(
        &mut self,
        cpu: &Cpu,
        products: &mut Products,
        buffers: &mut [Activations],
        experts: &Experts,
        [x, scores, out]: [Buffer; 3],
    ) -> Result<(), Error> {
        let mut cache = cpu.streamed.as_ref().map(|streamed| streamed.layer(&cpu.weights, experts));
        self.choose(cpu, experts, &buffers[scores.0]);
        self.sort(|expert| cache.as_ref().is_some_and(|cache| !cache.holds(expert)));
        let [outer, inner] = experts.scratch;
        let [input, out, outer, inner] = buffers
            .get_disjoint_mut([x, out, outer, inner].map(|buffer| buffer.0))
            .expect("four buffers");
        let Self { routes, order, groups } = &*self;
        outer.update(&cpu.pool, order.len(), |place, row| {
            row.copy_from_slice(input.lanes(order[place] / experts.used));
        });
        let mut work = Work { cpu, products, experts, outer, inner };
        let result = match &mut cache {
            Some(cache) => work.run_streamed(groups, cache),
            None => {
                work.run(groups, |_, matrix| cpu.weights.matrix(matrix));
                Ok(())
            }
        };
        out.update(&cpu.pool, input.rows(), |row, out| {
            out.fill([0.0; LANES]);
            for route in &routes[row * experts.used..][..experts.used] {
                cpu.isa.run(AddScaled { x: outer.lanes(route.place), factor: route.weight, out });
            }
        });
        if let Some(cache) = cache.as_mut().filter(|_| buffers[x.0].rows() <= GUESSED_ROWS) {
            self.guess_next(cpu, products, buffers, cache, [x, scores]);
        }
        result
    }

    /// The stream changes little from layer to layer, so the next router on this layer's input finds most of its experts.
    fn guess_next(
        &mut self,
        cpu: &Cpu,
        products: &mut Products,
        buffers: &mut [Activations],
        cache: &mut LayerCache<'_>,
        [x, scores]: [Buffer; 2],
    ) {
        let Some((router, next)) =
            cache.next_layer(buffers[x.0].width(), buffers[scores.0].width())
        else {
            return;
        };
        products.run(cpu, buffers, x, [Target::set(router, scores)].into_iter());
        self.choose(cpu, next, &buffers[scores.0]);
        cache.expect_next(self.routes.iter().map(|route| route.expert));
    }

    /// The groups in which each of `count` matrices has a row of every token.
    pub fn all_for_each(&mut self, count: usize, tokens: usize) -> &[(usize, Range<usize>)] {
        self.groups.clear();
        self.groups.extend(
            (0..count).filter(|_| tokens > 0).map(|it| (it, it * tokens..(it + 1) * tokens)),
        );
        &self.groups
    }

    fn choose(&mut self, cpu: &Cpu, experts: &Experts, scores: &Activations) {
        let (rows, used) = (scores.rows(), experts.used);
        self.routes.resize(rows * used, Route::default());
        let routes = Disjoint::new(&mut self.routes);
        // Choosing costs about as much for each score as a kernel does for a vector.
        for_each_row(&cpu.pool, rows, scores.width() * LANES, |row| {
            // SAFETY: each row belongs to one item.
            routing::choose(cpu, experts, scores.row(row), unsafe {
                routes.slice(row * used, used)
            });
        });
    }

    /// Gives the routes their places. The experts that are in memory go first.
    fn sort(&mut self, is_missing: impl Fn(usize) -> bool) {
        self.order.clear();
        self.order.extend(0..self.routes.len());
        self.order.sort_unstable_by_key(|&index| {
            (is_missing(self.routes[index].expert), self.routes[index].expert)
        });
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

/// Takes the rows of `outer` through their experts, in place.
struct Work<'a> {
    cpu: &'a Cpu,
    products: &'a mut Products,
    experts: &'a Experts,
    outer: &'a mut Activations,
    inner: &'a mut Activations,
}

impl<'a> Work<'a> {
    fn run<'p>(
        &mut self,
        groups: &[(usize, Range<usize>)],
        panels: impl Fn(usize, Matrix) -> Panels<'p> + Sync,
    ) where
        'a: 'p,
    {
        let Experts { all, scratch: [outer, inner], .. } = self.experts;
        let up = |expert: usize| Target::glu(all[expert].0, *inner);
        self.products.run_grouped(self.cpu, self.outer, groups, up, &panels, self.inner);
        let down = |expert: usize| Target::set(all[expert].1, *outer);
        self.products.run_grouped(self.cpu, self.inner, groups, down, &panels, self.outer);
    }

    /// The experts in memory run while the system reads the first of the others. Those then run a few at a time, each
    /// while the next few are read.
    fn run_streamed(
        &mut self,
        groups: &[(usize, Range<usize>)],
        cache: &mut LayerCache<'_>,
    ) -> Result<(), Error> {
        let experts =
            |groups: &[(usize, Range<usize>)]| Vec::from_iter(groups.iter().map(|group| group.0));
        let (mut ready, missing) =
            groups.split_at(groups.partition_point(|group| cache.holds(group.0)));
        cache.count(&experts(groups));
        for next in missing.chunks(cache.at_a_time()) {
            cache.prefetch(&experts(next));
            self.run(ready, |expert, matrix| cache.panels(expert, matrix));
            cache.read(self.cpu, &experts(next))?;
            ready = next;
        }
        self.run(ready, |expert, matrix| cache.panels(expert, matrix));
        Ok(())
    }
}
