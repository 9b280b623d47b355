// Attention of four queries, one in each component, over one part of a head's K and V.
//
// Segments of 128 absolute positions are dealt out to 8 parts in turn, and merge.wgsl joins the parts.
// A position that a query does not see leaves its sums as they are, so the other queries change nothing.

const THREADS = 128u;
const PARTS = 8u;
// Threads that share the positions of a chunk of V.
const V_LANES = THREADS / CHUNK_SLOTS;

struct Params {
    page_words: u32,
    bank_pages: u32,
    dim: u32,
    q: u32,
    q_stride: u32,
    out: u32,
    heads: u32,
    // Query heads for each head of K and V.
    sharing: u32,
    tiles: u32,
    list: u32,
    batch: u32,
    group: u32,
    layer: u32,
    head_words: u32,
    window: u32,
    scale: f32,
}
var<immediate> p: Params;

var<workgroup> queries: array<vec4<f32>, 8u * CHUNKS>;
var<workgroup> weights: array<vec4<f32>, THREADS>;
var<workgroup> partial: array<vec4<f32>, 8u * THREADS>;

// Eight values of K (side 0) or V (side 1).
fn load_chunk(list: u32, head: u32, side: u32, position: u32, chunk: u32) -> mat2x4<f32> {
    let page = inputs[list + position / 16u];
    let slot = position % 16u;
    let index = select(16u * chunk + slot, (16u + slot) * CHUNKS + chunk, side == 1u);
    let cell = page_load(page, head + index * PAGE_CELL_WORDS);
    if PAGE_CELL_WORDS == 2u {
        let scales = page_load(page, head + 64u * CHUNKS + chunk / 4u * 16u + slot);
        let scale = unpack2x16float(select(scales.x, scales.y, slot % 2u == 1u))[side];
        return mat2x4(vec4<f32>(unpack4xI8(cell.x)) * scale, vec4<f32>(unpack4xI8(cell.y)) * scale);
    }
    return mat2x4(
        vec4(unpack2x16float(cell.x), unpack2x16float(cell.y)),
        vec4(unpack2x16float(cell[PAGE_CELL_WORDS - 2u]), unpack2x16float(cell[PAGE_CELL_WORDS - 1u])),
    );
}

fn add_scores(first: u32, keys: vec4<f32>, sum: vec4<f32>) -> vec4<f32> {
    let half = fma(queries[first + 1u], keys.yyyy, fma(queries[first], keys.xxxx, sum));
    return fma(queries[first + 3u], keys.wwww, fma(queries[first + 2u], keys.zzzz, half));
}

fn add_values(w: vec4<f32>, v: vec4<f32>, sums: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(fma(w, v.xxxx, sums[0]), fma(w, v.yyyy, sums[1]), fma(w, v.zzzz, sums[2]), fma(w, v.wwww, sums[3]));
}

fn shrink(sums: mat4x4<f32>, by: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[0] * by, sums[1] * by, sums[2] * by, sums[3] * by);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // A tile's queries follow each other in one chunk. A short tile repeats its last.
    let count = inputs[p.tiles + 2u * group.y + 1u];
    let steps = min(vec4(0u, 1u, 2u, 3u), vec4(count - 1u)) + inputs[p.tiles + 2u * group.y];
    let rows = steps / p.sharing;
    let heads = steps % p.sharing + group.x * p.sharing;
    let row = batch_row(p.batch, listed_row(p.list, rows.x));
    let last = rows - rows.x + row.position;
    let first = last + 1u - min(last + 1u, vec4(p.window));
    let list = inputs[row.lists + p.group];
    let head = p.layer + group.x * p.head_words;

    for (var i = thread; i < 8u * CHUNKS; i += THREADS) {
        let at = p.q + rows * p.q_stride + heads * p.dim + min(i, p.dim - 1u);
        queries[i] = select(vec4(0.0), vec4(load(at.x), load(at.y), load(at.z), load(at.w)), i < p.dim);
    }
    workgroupBarrier();

    let chunk = min(thread % CHUNK_SLOTS, CHUNKS - 1u);
    let lane = thread / CHUNK_SLOTS;
    var highest = vec4(LOWEST);
    var total = vec4(0.0);
    var low = mat4x4<f32>();
    var high = mat4x4<f32>();
    let earliest = first.x / THREADS;
    for (var segment = earliest + (group.z - earliest) % PARTS; segment <= last.w / THREADS; segment += PARTS) {
        let start = segment * THREADS;
        let position = start + thread;
        var score = vec4(0.0);
        for (var i = 0u; i < CHUNKS; i++) {
            let keys = load_chunk(list, head, 0u, clamp(position, first.x, last.w), i);
            score = add_scores(8u * i + 4u, keys[1], add_scores(8u * i, keys[0], score));
        }
        let is_seen = (vec4(position) >= first) & (vec4(position) <= last);
        score = select(vec4(LOWEST), score * p.scale, is_seen);
        let higher = max(highest, reduce(score, thread, true));
        let kept = select(exp(highest - higher), vec4(1.0), highest == higher);
        let weight = select(vec4(0.0), exp(score - higher), is_seen);
        highest = higher;
        total = fma(total, kept, weight);
        weights[thread] = weight;
        workgroupBarrier();

        low = shrink(low, kept);
        high = shrink(high, kept);
        for (var i = 0u; i < CHUNK_SLOTS; i++) {
            let at = lane + i * V_LANES;
            let values = load_chunk(list, head, 1u, clamp(start + at, first.x, last.w), chunk);
            low = add_values(weights[at], values[0], low);
            high = add_values(weights[at], values[1], high);
        }
    }

    for (var i = 0u; i < 4u; i++) {
        partial[i * THREADS + thread] = low[i];
        partial[(4u + i) * THREADS + thread] = high[i];
    }
    total = reduce(total, thread, false);
    // A part's record is its highest score, its total weight and its weighted values.
    let out = p.out + ((rows * p.heads + heads) * PARTS + group.z) * (p.dim + 2u);
    for (var i = thread; i < p.dim + 2u; i += THREADS) {
        var sum = select(highest, total, i == 1u);
        if i >= 2u {
            sum = vec4(0.0);
            for (var other = 0u; other < V_LANES; other++) {
                sum += partial[(i - 2u) % 8u * THREADS + other * CHUNK_SLOTS + (i - 2u) / 8u];
            }
        }
        for (var query = 0u; query < 4u; query++) {
            if query < count {
                save(out[query] + i, sum[query]);
            }
        }
    }
}
