// Attention of a tile of four queries, one in each component, over one head's K and V.
//
// Segments of absolute positions are dealt out to the parts in turn, and the parts are merged in order. In decode each
// part has a workgroup, and `merge_parts` follows. In prefill one workgroup takes them all. A position that a query does
// not see leaves its sums as they are, so neither that choice nor the other queries change any number.

const_assert THREADS == SEGMENT && QUERIES == 4u;

// Threads that share the positions of a chunk of V.
const V_LANES = THREADS / CHUNK_SLOTS;
// A thread has so many of a head's values.
const TURNS = (CHUNK * CHUNKS + THREADS - 1u) / THREADS;

var<workgroup> weights: array<vec4<f32>, THREADS>;
var<workgroup> partial: array<vec4<f32>, CHUNK * THREADS>;

struct QueryTile {
    count: u32,
    kv_head: u32,
    // A short tile repeats its last query.
    rows: vec4<u32>,
    heads: vec4<u32>,
}

// The highest score, the total weight below that, and one weighted value.
struct Sums {
    highest: vec4<f32>,
    total: vec4<f32>,
    value: vec4<f32>,
}

fn load_tile(group: vec3<u32>) -> QueryTile {
    let queries = read_queries(p.tiles + QUERIES_WORDS * (p.first + group.y));
    let each = queries.start + min(vec4(0u, 1u, 2u, 3u), vec4(queries.count - 1u));
    return QueryTile(queries.count, group.x, each / p.sharing, each % p.sharing + group.x * p.sharing);
}

// With chosen blocks, a row's span counts their positions, and then those after the last whole block.
fn stored_position(row: u32, span: Span, index: u32) -> u32 {
    if p.chosen == NONE {
        return index;
    }
    var block = (span.position + 1u) / p.block_len;
    if index / p.block_len < min(block, p.block_count) {
        block = arena[p.chosen + row * p.chosen_stride + index / p.block_len];
    }
    return block * p.block_len + index % p.block_len;
}

fn add_scores(i: u32, keys: vec4<f32>, sum: vec4<f32>) -> vec4<f32> {
    let half = fma(prepared[i + 1u], keys.yyyy, fma(prepared[i], keys.xxxx, sum));
    return fma(prepared[i + 3u], keys.wwww, fma(prepared[i + 2u], keys.zzzz, half));
}

fn add_values(w: vec4<f32>, v: vec4<f32>, sums: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(w, v.xxxx, sums[0]), fma(w, v.yyyy, sums[1]), fma(w, v.zzzz, sums[2]), fma(w, v.wwww, sums[3]));
}

fn shrink(sums: mat4x4<f32>, by: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[0] * by, sums[1] * by, sums[2] * by, sums[3] * by);
}

fn shrinkage(highest: vec4<f32>, higher: vec4<f32>) -> vec4<f32> {
    return select(exp(highest - higher), vec4(1.0), highest == higher);
}

// Gives a part's highest score and total weight, and leaves its weighted values in `partial`.
fn attend_part(tile: QueryTile, spans: array<Span, 4>, part: u32, thread: u32) -> Sums {
    let starts = vec4(spans[0].start, spans[1].start, spans[2].start, spans[3].start);
    let ends = vec4(spans[0].end, spans[1].end, spans[2].end, spans[3].end);
    // Neither bound falls from one row of a chunk to the next.
    let earliest = starts.x;
    let latest = ends.w - 1u;
    let chunk = min(thread % CHUNK_SLOTS, CHUNKS - 1u);
    var highest = vec4(LOWEST);
    var weight_sum = vec4(0.0);
    var low = mat4x4<f32>();
    var high = mat4x4<f32>();
    let skipped = earliest / SEGMENT;
    for (var segment = skipped + (part - skipped) % PARTS; segment <= latest / SEGMENT; segment += PARTS) {
        let index = segment * SEGMENT + thread;
        let position = stored_position(tile.rows.x, spans[0], clamp(index, earliest, latest));
        var score = vec4(0.0);
        for (var i = 0u; i < CHUNKS; i++) {
            let keys = load_chunk(spans[0].list, tile.kv_head, 0u, position, i);
            score = add_scores(CHUNK * i + 4u, keys[1], add_scores(CHUNK * i, keys[0], score));
        }
        score *= p.scale;
        if p.cap > 0.0 {
            score = vec4(soft_cap(score.x, p.cap), soft_cap(score.y, p.cap), soft_cap(score.z, p.cap), soft_cap(score.w, p.cap));
        }
        let is_seen = (vec4(index) >= starts) & (vec4(index) < ends);
        score = select(vec4(LOWEST), score, is_seen);
        let higher = max(highest, reduce(score, thread, true));
        let kept = shrinkage(highest, higher);
        let weight = select(vec4(0.0), exp(score - higher), is_seen);
        highest = higher;
        weight_sum = fma(weight_sum, kept, weight);
        weights[thread] = weight;
        workgroupBarrier();

        low = shrink(low, kept);
        high = shrink(high, kept);
        for (var i = 0u; i < CHUNK_SLOTS; i++) {
            let at = thread / CHUNK_SLOTS + i * V_LANES;
            let position = stored_position(tile.rows.x, spans[0], clamp(segment * SEGMENT + at, earliest, latest));
            let values = load_chunk(spans[0].list, tile.kv_head, 1u, position, chunk);
            low = add_values(weights[at], values[0], low);
            high = add_values(weights[at], values[1], high);
        }
    }
    workgroupBarrier();
    for (var i = 0u; i < 4u; i++) {
        partial[i * THREADS + thread] = low[i];
        partial[(4u + i) * THREADS + thread] = high[i];
    }
    return Sums(highest, reduce(weight_sum, thread, false), vec4(0.0));
}

fn weighted_value(i: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    for (var lane = 0u; lane < V_LANES; lane++) {
        sum += partial[i % CHUNK * THREADS + lane * CHUNK_SLOTS + i / CHUNK];
    }
    return sum;
}

fn before_any_part(tile: QueryTile) -> Sums {
    if p.sinks == NONE {
        return Sums(vec4(LOWEST), vec4(0.0), vec4(0.0));
    }
    return Sums(gather_vector(p.sinks + tile.heads), vec4(1.0), vec4(0.0));
}

fn merge(so_far: Sums, part: Sums) -> Sums {
    let higher = max(so_far.highest, part.highest);
    let kept = shrinkage(so_far.highest, higher);
    let weight = shrinkage(part.highest, higher);
    return Sums(higher, fma(weight, part.total, so_far.total * kept), fma(weight, part.value, so_far.value * kept));
}

fn save_results(tile: QueryTile, i: u32, sums: Sums) {
    let at = p.out + tile.rows * p.out_stride + tile.heads * p.dim + i;
    let results = sums.value / sums.total;
    for (var query = 0u; query < tile.count; query++) {
        save(at[query], results[query]);
    }
}

// A part's record has its weighted values, its highest score and its total weight. This is the place of number `i` of those.
fn in_record(group: vec3<u32>, part: u32, i: u32) -> vec4<u32> {
    let record = ((p.first + group.y) * p.kv_heads + group.x) * PARTS + part;
    return p.scratch + QUERIES * (record * (p.dim + 2u) + i) + vec4(0u, 1u, 2u, 3u);
}

fn scatter(at: vec4<u32>, values: vec4<f32>) {
    for (var query = 0u; query < QUERIES; query++) {
        save(at[query], values[query]);
    }
}

@compute @workgroup_size(THREADS)
fn attend(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = load_tile(group);
    let spans = array(span_of(tile.rows.x), span_of(tile.rows.y), span_of(tile.rows.z), span_of(tile.rows.w));
    let takes_all = p.scratch == NONE;
    // No workgroup can wait for another, so each stores what it will read, and those that overlap write the same words.
    // The queries are prepared last.
    let end = spans[0].chunk_end;
    for (var row = select(end, spans[0].chunk_start, p.stores != 0u); row <= end; row++) {
        var heads = source(vec2(p.q), tile.rows, tile.heads);
        if row < end {
            if !takes_all && span_of(row).position / SEGMENT % PARTS != group.z {
                continue;
            }
            heads = source(vec2(p.k, p.v), vec4(row), vec4(tile.kv_head));
        }
        prepare(heads, thread);
        if row < end {
            store_prepared(row, tile.kv_head, thread);
        }
    }
    storageBarrier();

    var merged: array<Sums, TURNS>;
    for (var turn = 0u; turn < TURNS; turn++) {
        merged[turn] = before_any_part(tile);
    }
    let last_part = select(group.z, min((spans[3].end - 1u) / SEGMENT, PARTS - 1u), takes_all);
    for (var part = group.z; part <= last_part; part++) {
        var sums = attend_part(tile, spans, part, thread);
        for (var turn = 0u; turn < TURNS; turn++) {
            let i = turn * THREADS + thread;
            if i < p.dim {
                sums.value = weighted_value(i);
                if takes_all {
                    merged[turn] = merge(merged[turn], sums);
                } else {
                    scatter(in_record(group, part, i), sums.value);
                }
            }
        }
        if !takes_all && thread < 2u {
            scatter(in_record(group, part, p.dim + thread), select(sums.highest, sums.total, thread == 1u));
        }
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        if takes_all && turn * THREADS + thread < p.dim {
            save_results(tile, turn * THREADS + thread, merged[turn]);
        }
    }
}

@compute @workgroup_size(THREADS)
fn merge_parts(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = load_tile(group);
    for (var i = thread; i < p.dim; i += THREADS) {
        var merged = before_any_part(tile);
        for (var part = 0u; part < p.parts; part++) {
            let highest = gather(in_record(group, part, p.dim));
            merged = merge(merged, Sums(highest, gather(in_record(group, part, p.dim + 1u)), gather(in_record(group, part, i))));
        }
        save_results(tile, i, merged);
    }
}

// A workgroup takes one head of one row.
@compute @workgroup_size(THREADS)
fn store(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    prepare(source(vec2(p.k, p.v), vec4(p.first + group.y), vec4(group.x)), thread);
    store_prepared(p.first + group.y, group.x, thread);
}
