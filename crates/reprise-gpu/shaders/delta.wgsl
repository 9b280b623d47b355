// Gated DeltaNet. `Recurrent` in reprise-backend describes the strips and histories of its state.

const THREADS = 64u;

struct Pieces {
    // This layer's first.
    first: u32,
    first_page: u32,
    per_page: u32,
    words: u32,
}

struct Params {
    page_words: u32,
    bank_pages: u32,
    batch: u32,
    chunks: u32,
    strips: Pieces,
    histories: Pieces,
    key_heads: u32,
    value_heads: u32,
    value_dim: u32,
    taps: u32,
    is_tiled: u32,
    qkv: u32,
    // The heads after the convolution, with the stride of `qkv`.
    convolved: u32,
    qkv_stride: u32,
    a: u32,
    b: u32,
    gates_stride: u32,
    out: u32,
    out_stride: u32,
    convolution: u32,
    decay: u32,
    step: u32,
    // `recur` takes `span` of a chunk's settled rows, after `done`. The last span takes the tentative rows too.
    done: u32,
    span: u32,
}
var<immediate> p: Params;

struct Chunk {
    first: u32,
    // The end of the rows that the state takes in, and of those that are computed.
    settled: u32,
    end: u32,
    is_new: bool,
    state: u32,
}

fn load_chunk(index: u32) -> Chunk {
    let at = p.chunks + 4u * index;
    let end = select(inputs[at + 2u], inputs[at + 1u], p.out == NONE);
    return Chunk(inputs[at], inputs[at + 1u], end, batch_row(p.batch, inputs[at]).position == 0u, inputs[at + 3u]);
}

// A piece's page, and its first word there.
fn place(chunk: Chunk, pieces: Pieces, index: u32) -> vec2<u32> {
    let piece = pieces.first + index;
    return vec2(inputs[chunk.state + pieces.first_page + piece / pieces.per_page], piece % pieces.per_page * pieces.words);
}

// A head's first channel, and its size.
fn channels(head: u32) -> vec2<u32> {
    if head < 2u * p.key_heads {
        return vec2(head * KEY_DIM, KEY_DIM);
    }
    return vec2(2u * p.key_heads * KEY_DIM + (head - 2u * p.key_heads) * p.value_dim, p.value_dim);
}

// Channel `i` of a head at `time`, which counts from the oldest position of the chunk's history.
fn recent(chunk: Chunk, head: u32, i: u32, time: u32) -> f32 {
    if time + 1u >= p.taps {
        return load(p.qkv + (chunk.first + time + 1u - p.taps) * p.qkv_stride + channels(head).x + i);
    }
    if chunk.is_new {
        return 0.0;
    }
    let history = place(chunk, p.histories, head);
    return bitcast<f32>(page_load(history.x, history.y + time * max(KEY_DIM, p.value_dim) + i));
}

// A workgroup takes one head of one row.
@compute @workgroup_size(THREADS)
fn convolve(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let chunk = load_chunk(batch_row(p.batch, group.y).chunk);
    let own = channels(group.x);
    let size = select(0u, own.y, group.y < chunk.end);
    let all_channels = channels(2u * p.key_heads + p.value_heads).x;
    let out = p.convolved + group.y * p.qkv_stride + own.x;
    var squares = 0.0;
    for (var i = thread; i < size; i += THREADS) {
        var sum = 0.0;
        for (var tap = 0u; tap < p.taps; tap++) {
            let weight = vectors[p.convolution + tap * all_channels + own.x + i];
            sum = fma(weight, recent(chunk, group.x, i, group.y - chunk.first + tap), sum);
        }
        let value = sum * sigmoid(sum);
        squares = fma(value, value, squares);
        save(out + i, value);
    }
    var factor = inverseSqrt(reduce(vec4(squares), thread, false).x + 1e-6);
    if group.x < p.key_heads {
        factor *= inverseSqrt(f32(KEY_DIM));
    }
    for (var i = thread; i < size && group.x < 2u * p.key_heads; i += THREADS) {
        save(out + i, load(out + i) * factor);
    }
}

fn keep_history(chunk: Chunk, head: u32, i: u32) {
    let history = place(chunk, p.histories, head);
    for (var time = 0u; time + 1u < max(p.taps, 2u); time++) {
        var value = 0.0;
        if i < channels(head).y && p.taps > 1u {
            value = recent(chunk, head, i, time + chunk.settled - chunk.first);
        }
        page_save(history.x, history.y + time * max(KEY_DIM, p.value_dim) + i, bitcast<u32>(value));
    }
}

// A thread takes one channel of one head through a chunk: its history, and for a value its column of the state.
@compute @workgroup_size(THREADS)
fn recur(@builtin(global_invocation_id) id: vec3<u32>) {
    let chunk = load_chunk(id.y);
    let first = chunk.first + p.done;
    let settled = min(chunk.settled, first + p.span);
    let end = select(settled, chunk.end, settled == chunk.settled);
    if p.done == 0u && settled > first && id.x < max(KEY_DIM, p.value_dim) {
        keep_history(chunk, id.z, id.x);
    }
    if select(settled, end, p.done == 0u) <= first || id.z < 2u * p.key_heads || id.x >= p.value_dim {
        return;
    }
    let head = id.z - 2u * p.key_heads;
    let key_head = select(head / (p.value_heads / p.key_heads), head % p.key_heads, p.is_tiled != 0u);
    let strip = place(chunk, p.strips, (head * p.value_dim + id.x) / 16u) + vec2(0u, id.x % 16u);
    var state: array<f32, KEY_DIM>;
    if !chunk.is_new || p.done > 0u {
        for (var i = 0u; i < KEY_DIM; i++) {
            state[i] = bitcast<f32>(page_load(strip.x, strip.y + 16u * i));
        }
    }
    for (var row = first; row < end; row++) {
        let x = p.convolved + row * p.qkv_stride;
        let query = x + key_head * KEY_DIM;
        let key = query + p.key_heads * KEY_DIM;
        let a = load(p.a + row * p.gates_stride + head) + vectors[p.step + head];
        let kept = exp(vectors[p.decay + head] * (max(a, 0.0) + log(1.0 + exp(-abs(a)))));
        var recalled = 0.0;
        for (var i = 0u; i < KEY_DIM; i++) {
            state[i] *= kept;
            recalled = fma(state[i], load(key + i), recalled);
        }
        let rate = sigmoid(load(p.b + row * p.gates_stride + head));
        let change = (load(x + channels(id.z).x + id.x) - recalled) * rate;
        var answer = 0.0;
        for (var i = 0u; i < KEY_DIM; i++) {
            state[i] = fma(load(key + i), change, state[i]);
            answer = fma(state[i], load(query + i), answer);
        }
        if p.out != NONE {
            save(p.out + row * p.out_stride + head * p.value_dim + id.x, answer);
        }
        if row + 1u == settled {
            for (var i = 0u; i < KEY_DIM; i++) {
                page_save(strip.x, strip.y + 16u * i, bitcast<u32>(state[i]));
            }
        }
    }
}
