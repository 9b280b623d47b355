// Chooses experts, and adds up what they give. A route is one choice of one token, and is also a row of the experts' outputs.

// For each expert, and then for each group of them, bits that order as their merits do.
var<workgroup> merits: array<u32, 2u * MAX_EXPERTS>;
var<workgroup> chosen: array<u32, MAX_EXPERTS>;

fn save_tile(at: u32, tile: Tile) {
    arena[at + TILE_EXPERT] = tile.expert;
    arena[at + TILE_ROWS] = tile.rows;
    arena[at + TILE_COUNT] = tile.count;
}

// How many of `count` merits from `first` on come before number `index`. Of equal ones the first does.
fn rank_among(first: u32, count: u32, index: u32) -> u32 {
    let own = merits[first + index];
    var rank = 0u;
    for (var other = 0u; other < count; other++) {
        let theirs = merits[first + other];
        rank += u32(theirs > own || (theirs == own && other < index));
    }
    return rank;
}

fn merit(scores: u32, expert: u32) -> f32 {
    let score = load(scores + expert);
    if p.is_sigmoid == 0u {
        return score;
    }
    if p.bias == NONE {
        return sigmoid(score);
    }
    return sigmoid(score) + vector(p.bias + expert);
}

fn keep_best_groups(scores: u32, thread: u32) {
    let size = p.experts / p.groups;
    for (var group = thread; group < p.groups; group += THREADS) {
        var best = vec2(LOWEST);
        for (var expert = group * size; expert < (group + 1u) * size; expert++) {
            let own = merit(scores, expert);
            best = vec2(max(best.x, own), max(best.y, min(best.x, own)));
        }
        merits[MAX_EXPERTS + group] = ordered(bitcast<u32>(best.x + best.y));
    }
    workgroupBarrier();
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        if rank_among(MAX_EXPERTS, p.groups, expert / size) >= p.used_groups {
            merits[expert] = 0u;
        }
    }
}

// An expert's weight, but for a divisor that all of a token's share.
fn share(scores: u32, expert: u32) -> f32 {
    let score = load(scores + expert);
    return select(exp(score - load(scores + chosen[0])), sigmoid(score), p.is_sigmoid != 0u);
}

// A workgroup takes a token. It makes a tile of each route.
@compute @workgroup_size(THREADS)
fn choose(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = p.first + group.y;
    let scores = p.x + token * stride(p.experts);
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        merits[expert] = ordered(bitcast<u32>(merit(scores, expert)));
    }
    if p.used_groups < p.groups {
        keep_best_groups(scores, thread);
    }
    workgroupBarrier();
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        chosen[rank_among(0u, p.experts, expert)] = expert;
    }
    workgroupBarrier();

    var sum = 0.0;
    for (var rank = thread; rank < select(p.experts, p.used, p.normalises != 0u); rank += THREADS) {
        sum += share(scores, chosen[rank]);
    }
    // As in transformers, weights that are all zero stay so.
    let divisor = select(total(sum, thread) + 1e-20, 1.0, p.is_sigmoid != 0u && p.normalises == 0u);
    for (var rank = thread; rank < p.used; rank += THREADS) {
        let route = token * p.used + rank;
        var weight = share(scores, chosen[rank]) / divisor;
        if p.scales != NONE {
            weight *= vector(p.scales + chosen[rank]);
        }
        save(p.weights + route, weight);
        arena[p.rows + route] = route;
        save_tile(p.routes + TILE_WORDS * route, Tile(chosen[rank], p.rows + route, 1u));
    }
}

// For each expert its routes, and then where the next of them goes.
var<workgroup> counts: array<atomic<u32>, MAX_EXPERTS>;
var<workgroup> rows_taken: atomic<u32>;
var<workgroup> tiles_taken: atomic<u32>;

fn counter(route: u32) -> u32 {
    return arena[p.routes + TILE_WORDS * route + TILE_EXPERT];
}

// One workgroup gathers the routes to each expert in tiles. No result depends on their order.
@compute @workgroup_size(THREADS)
fn gather_routes(@builtin(local_invocation_index) thread: u32) {
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    atomicStore(&rows_taken, 0u);
    atomicStore(&tiles_taken, 0u);
    workgroupBarrier();
    for (var route = thread; route < p.tokens * p.used; route += THREADS) {
        atomicAdd(&counts[counter(route)], 1u);
    }
    workgroupBarrier();
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        let count = atomicLoad(&counts[expert]);
        let start = atomicAdd(&rows_taken, count);
        atomicStore(&counts[expert], start);
        for (var done = 0u; done < count; done += p.tile_len) {
            let tile = Tile(expert, p.rows + start + done, min(p.tile_len, count - done));
            save_tile(p.tiles + TILE_WORDS * atomicAdd(&tiles_taken, 1u), tile);
        }
    }
    workgroupBarrier();
    for (var route = thread; route < p.tokens * p.used; route += THREADS) {
        arena[p.rows + atomicAdd(&counts[counter(route)], 1u)] = route;
    }
    for (var tile = atomicLoad(&tiles_taken) + thread; tile < p.tile_count; tile += THREADS) {
        save_tile(p.tiles + TILE_WORDS * tile, Tile());
    }
}

@compute @workgroup_size(THREADS)
fn combine(@builtin(global_invocation_id) id: vec3<u32>) {
    let token = p.first + id.y;
    if id.x < p.width {
        var sum = 0.0;
        for (var route = token * p.used; route < (token + 1u) * p.used; route++) {
            sum = fma(load(p.weights + route), load(p.x + route * stride(p.width) + id.x), sum);
        }
        save(p.out + token * stride(p.width) + id.x, sum);
    }
}
