// Chooses experts, and adds up what they give. A route is one choice of one token. Its record is a tile as
// product.wgsl reads it (four output rows and the expert), and then the expert's weight.

struct Params {
    out: u32,
    rounded: u32,
    width: u32,
    // The scores, or the experts' outputs.
    x: u32,
    routes: u32,
    tiles: u32,
    tile_count: u32,
    tokens: u32,
    experts: u32,
    used: u32,
    normalises: u32,
    scales: u32,
}
var<immediate> p: Params;

fn save_tile(at: u32, outputs: vec4<u32>, expert: u32) {
    for (var i = 0u; i < 4u; i++) {
        arena[at + i] = outputs[i];
    }
    arena[at + 4u] = expert;
}

// A workgroup takes a token.
@compute @workgroup_size(THREADS)
fn choose(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let scores = p.x + group.y * padded(p.experts);
    let first = group.y * p.used;
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        let own = ordered(arena[scores + expert]);
        var rank = 0u;
        for (var other = 0u; other < p.experts; other++) {
            let theirs = ordered(arena[scores + other]);
            rank += u32(theirs > own || (theirs == own && other < expert));
        }
        if rank < p.used {
            save_tile(p.routes + 8u * (first + rank), vec4(first + rank, NONE, NONE, NONE), expert);
        }
    }
    storageBarrier();
    let chosen = p.routes + 8u * first + 4u;
    let highest = load(scores + arena[chosen]);
    var total = 0.0;
    for (var i = thread; i < select(p.experts, p.used, p.normalises != 0u); i += THREADS) {
        var expert = i;
        if p.normalises != 0u {
            expert = arena[chosen + 8u * i];
        }
        total += exp(load(scores + expert) - highest);
    }
    total = reduce(vec4(total), thread, false).x;
    for (var rank = thread; rank < p.used; rank += THREADS) {
        let expert = arena[chosen + 8u * rank];
        var weight = exp(load(scores + expert) - highest) / total;
        if p.scales != NONE {
            weight *= vectors[p.scales + expert];
        }
        save(chosen + 8u * rank + 1u, weight);
    }
}

var<workgroup> tiles_made: atomic<u32>;

// One workgroup gathers the routes to each expert in fours. The order of the tiles changes no result.
@compute @workgroup_size(THREADS)
fn gather(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u {
        atomicStore(&tiles_made, 0u);
    }
    workgroupBarrier();
    let routes = p.tokens * p.used;
    for (var expert = thread; expert < p.experts; expert += THREADS) {
        var outputs = vec4(NONE);
        for (var route = 0u; route < routes; route++) {
            if arena[p.routes + 8u * route + 4u] == expert {
                outputs = vec4(route, outputs.xyz);
            }
            if outputs.w != NONE || (route + 1u == routes && outputs.x != NONE) {
                save_tile(p.tiles + 8u * atomicAdd(&tiles_made, 1u), outputs, expert);
                outputs = vec4(NONE);
            }
        }
    }
    workgroupBarrier();
    for (var tile = atomicLoad(&tiles_made) + thread; tile < p.tile_count; tile += THREADS) {
        save_tile(p.tiles + 8u * tile, vec4(NONE), NONE);
    }
}

@compute @workgroup_size(THREADS)
fn combine(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = 4u * (group.x * THREADS + thread);
    var sum = vec4(0.0);
    for (var rank = 0u; rank < p.used && column < p.width; rank++) {
        let route = group.y * p.used + rank;
        let weight = vec4(load(p.routes + 8u * route + 5u));
        sum = fma(weight, load_quad(p.x + route * padded(p.width) + column), sum);
    }
    save_quad(p.out, p.rounded, p.width, group.y, column, thread, sum);
}
