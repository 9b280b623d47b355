//! Which experts a token takes, and with what weights.

use reprise_backend::{Experts, MAX_EXPERTS, SigmoidRouting};

use crate::Cpu;

/// One token's use of one expert.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub expert: usize,
    pub weight: f32,
    /// Its row in the scratch buffers.
    pub place: usize,
}

/// Fills `routes` from a token's `scores`, best first.
pub fn choose(cpu: &Cpu, experts: &Experts, scores: &[f32], routes: &mut [Route]) {
    match experts.sigmoid {
        Some(routing) => choose_by_sigmoid(cpu, scores, routing, experts.normalise, routes),
        None => choose_by_softmax(scores, experts.normalise, routes),
    }
    if let Some(scales) = experts.scales.map(|scales| cpu.weights.values(scales)) {
        routes.iter_mut().for_each(|route| route.weight *= scales[route.expert]);
    }
}

/// Fills `routes` with the best experts and their scores, best first.
fn rank(scores: &[f32], routes: &mut [Route]) {
    for (expert, &weight) in scores.iter().enumerate() {
        let taken = expert.min(routes.len());
        let rank = routes[..taken].iter().rposition(|route| route.weight >= weight);
        let rank = rank.map_or(0, |better| better + 1);
        if rank < routes.len() {
            routes[rank..].rotate_right(1);
            routes[rank] = Route { expert, weight, place: 0 };
        }
    }
}

fn choose_by_softmax(scores: &[f32], normalise: bool, routes: &mut [Route]) {
    rank(scores, routes);
    let best = routes[0].weight;
    routes.iter_mut().for_each(|route| route.weight = libm::expf(route.weight - best));
    let total: f32 = if normalise {
        routes.iter().map(|route| route.weight).sum()
    } else {
        scores.iter().map(|score| libm::expf(score - best)).sum()
    };
    routes.iter_mut().for_each(|route| route.weight /= total);
}

fn choose_by_sigmoid(
    cpu: &Cpu,
    scores: &[f32],
    routing: SigmoidRouting,
    normalise: bool,
    routes: &mut [Route],
) {
    let sigmoid = |expert: usize| 1.0 / (1.0 + libm::expf(-scores[expert]));
    let bias = routing.bias.map(|bias| cpu.weights.values(bias));
    let ranks = &mut [0.0; MAX_EXPERTS][..scores.len()];
    for (expert, rank) in ranks.iter_mut().enumerate() {
        *rank = sigmoid(expert) + bias.map_or(0.0, |bias| bias[expert]);
    }
    if routing.used_groups < routing.groups {
        keep_best_groups(ranks, routing);
    }
    rank(ranks, routes);
    routes.iter_mut().for_each(|route| route.weight = sigmoid(route.expert));
    if normalise {
        // As in transformers, weights that are all zero stay so.
        let total = routes.iter().map(|route| route.weight).sum::<f32>() + 1e-20;
        routes.iter_mut().for_each(|route| route.weight /= total);
    }
}

/// Of groups that are equally good, the first are kept.
fn keep_best_groups(ranks: &mut [f32], SigmoidRouting { groups, used_groups, .. }: SigmoidRouting) {
    let (size, merits) = (ranks.len() / groups, &mut [0.0; MAX_EXPERTS][..groups]);
    for (merit, group) in merits.iter_mut().zip(ranks.chunks(size)) {
        let mut best = [Route::default(); 2];
        rank(group, &mut best);
        *merit = best[0].weight + best[1].weight;
    }
    for (index, group) in ranks.chunks_mut(size).enumerate() {
        let is_better = |&(other, merit): &(usize, &f32)| (*merit, index) > (merits[index], other);
        if merits.iter().enumerate().filter(is_better).count() >= used_groups {
            group.fill(f32::NEG_INFINITY);
        }
    }
}
