// Turns heads by their positions' angles, and writes K and V to their pages. A workgroup takes one head of
// K and V, or one head that is only turned.
//
// In a page a head is cut into chunks of 8 values: K as [chunk][position], then V as [position][chunk]. With
// 8-bit values, a word for each [32 values][position] follows, with K's scale and V's as f16.

const THREADS = 64u;

struct Params {
    page_words: u32,
    bank_pages: u32,
    dim: u32,
    rotations: u32,
    rotations_stride: u32,
    pairs: u32,
    q: u32,
    q_stride: u32,
    kv_heads: u32,
    k: u32,
    v: u32,
    kv_stride: u32,
    turns_k: u32,
    batch: u32,
    group: u32,
    layer: u32,
    head_words: u32,
}
var<immediate> p: Params;

// K, then V.
var<workgroup> heads: array<array<f32, 512>, 2>;

// The nearest f16, which `pack2x16float` need not give.
fn nearest_half(x: f32) -> f32 {
    if abs(x) < 6.1035156e-5 {
        return round(x * 16777216.0) * 5.9604645e-8;
    }
    let bits = bitcast<u32>(x);
    return bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
}

// What is stored is finite, so that a weight of 0 always adds nothing.
fn value(side: u32, i: u32) -> f32 {
    let x = heads[side][i];
    let is_number = (bitcast<u32>(x) & 0x7fffffffu) <= 0x7f800000u;
    return select(0.0, clamp(x, -65504.0, 65504.0), i < p.dim && is_number);
}

fn largest(side: u32, block: u32) -> f32 {
    var most = 0.0;
    for (var i = 0u; i < 32u; i++) {
        most = max(most, abs(value(side, 32u * block + i)));
    }
    return most;
}

fn encode(side: u32, word: u32) -> u32 {
    if !IS_Q8 {
        return pack2x16float(vec2(nearest_half(value(side, 2u * word)), nearest_half(value(side, 2u * word + 1u))));
    }
    let i = 4u * word;
    let quad = vec4(value(side, i), value(side, i + 1u), value(side, i + 2u), value(side, i + 3u));
    let most = largest(side, word / 8u);
    return pack4xI8(vec4<i32>(round(quad * select(0.0, 127.0 / most, most > 1e-35))));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let is_stored = group.x < p.kv_heads;
    let in_kv = group.y * p.kv_stride + group.x * p.dim;
    let x = select(p.q + group.y * p.q_stride + (group.x - p.kv_heads) * p.dim, p.k + in_kv, is_stored);
    let pairs = select(p.pairs, 0u, is_stored && p.turns_k == 0u);
    let angles = p.rotations + group.y * p.rotations_stride;
    for (var i = thread; i < p.dim; i += THREADS) {
        if i < pairs {
            let pair = vec2(load(x + i), load(x + pairs + i));
            let turned = load(angles + i) * pair + load(angles + pairs + i) * vec2(-pair.y, pair.x);
            save(x + i, turned.x);
            save(x + pairs + i, turned.y);
            heads[0][i] = turned.x;
            heads[0][pairs + i] = turned.y;
        } else if i >= 2u * pairs {
            heads[0][i] = load(x + i);
        }
        if is_stored {
            heads[1][i] = load(p.v + in_kv + i);
        }
    }
    workgroupBarrier();
    if !is_stored {
        return;
    }

    let row = batch_row(p.batch, group.y);
    let page = inputs[inputs[row.lists + p.group] + row.position / 16u];
    let slot = row.position % 16u;
    let head = p.layer + group.x * p.head_words;
    let chunk_words = select(4u, 2u, IS_Q8);
    let words = (p.dim + 7u) / 8u * chunk_words;
    for (var word = thread; word < words; word += THREADS) {
        page_save(page, head + (word / chunk_words * 16u + slot) * chunk_words + word % chunk_words, encode(0u, word));
        page_save(page, head + (16u + slot) * words + word, encode(1u, word));
    }
    if IS_Q8 && 32u * thread < p.dim {
        let scales = vec2(nearest_half(largest(0u, thread) / 127.0), nearest_half(largest(1u, thread) / 127.0));
        page_save(page, head + 32u * words + 16u * thread + slot, pack2x16float(scales));
    }
}
