// Convolutions, Gated DeltaNet and Mamba2's scan. `Recurrent` in reprise-backend describes the strips and histories of
// their state. Here the channels fill the histories in order, whatever heads they belong to.

fn load_chunk(index: u32) -> Chunk {
    return read_chunk(p.chunks + CHUNK_WORDS * index);
}

// The page of number `index` of a layer's pieces, and its first word there.
fn place(chunk: Chunk, pieces_at: u32, index: u32) -> vec2<u32> {
    let pieces = read_pieces(pieces_at);
    let piece = pieces.start + index;
    return vec2(input(chunk.state + pieces.first_page + piece / pieces.per_page), piece % pieces.per_page * pieces.piece_words);
}

fn history_len() -> u32 {
    return max(KEY_DIM, p.value_dim);
}

fn history_place(chunk: Chunk, channel: u32, time: u32) -> vec2<u32> {
    return place(chunk, p.histories, channel / history_len()) + vec2(0u, time * history_len() + channel % history_len());
}

// A channel at `time`, which counts from the oldest position of the chunk's history.
fn recent(chunk: Chunk, channel: u32, time: u32) -> f32 {
    if time + 1u >= p.taps {
        return load(p.x + (chunk.start + time + 1u - p.taps) * stride(p.channels) + channel);
    }
    if chunk.is_new != 0u {
        return 0.0;
    }
    let history = history_place(chunk, channel, time);
    return bitcast<f32>(page_load(history.x, history.y));
}

// A workgroup takes one head of one row. Heads of queries and keys come first, and are normalised.
@compute @workgroup_size(THREADS)
fn convolve(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = p.first + group.y;
    let chunk = load_chunk(input(p.owners + row));
    let earlier_keys = min(group.x, 2u * p.key_heads);
    let is_key = group.x < 2u * p.key_heads;
    let start = earlier_keys * KEY_DIM + (group.x - earlier_keys) * p.value_dim;
    let end = select(0u, min(start + select(p.value_dim, KEY_DIM, is_key), p.channels), row < chunk.end);
    let out = p.convolved + row * stride(p.channels);
    var squares = 0.0;
    for (var channel = start + thread; channel < end; channel += THREADS) {
        var sum = 0.0;
        for (var tap = 0u; tap < p.taps; tap++) {
            sum = fma(vector(p.weights + tap * p.channels + channel), recent(chunk, channel, row - chunk.start + tap), sum);
        }
        if p.bias != NONE {
            sum += vector(p.bias + channel);
        }
        if p.has_silu != 0u {
            sum *= sigmoid(sum);
        }
        squares = fma(sum, sum, squares);
        save(out + channel, sum);
    }
    if is_key {
        let factor = inverseSqrt((total(squares, thread) + 1e-6) * select(1.0, f32(KEY_DIM), group.x < p.key_heads));
        for (var channel = start + thread; channel < end; channel += THREADS) {
            save(out + channel, load(out + channel) * factor);
        }
    }
}

// Takes a chunk's settled rows into number `i` of one history. What no channel uses becomes 0.
fn keep_history(chunk: Chunk, history: u32, i: u32) {
    if chunk.settled == chunk.start || i >= history_len() {
        return;
    }
    let channel = history * history_len() + i;
    for (var time = 0u; time + 1u < max(p.taps, 2u); time++) {
        var value = 0.0;
        if channel < p.channels && p.taps > 1u {
            value = recent(chunk, channel, time + chunk.settled - chunk.start);
        }
        let at = history_place(chunk, channel, time);
        page_save(at.x, at.y, bitcast<u32>(value));
    }
}

// Ends a convolution in place. A thread takes one channel through a chunk.
@compute @workgroup_size(THREADS)
fn put_back(@builtin(global_invocation_id) id: vec3<u32>) {
    let chunk = load_chunk(p.first + id.y);
    keep_history(chunk, id.z, id.x);
    let channel = id.z * history_len() + id.x;
    for (var row = chunk.start; row < chunk.end && id.x < history_len() && channel < p.channels; row++) {
        let at = row * stride(p.channels) + channel;
        save(p.x + at, load(p.convolved + at));
    }
}

fn softplus(x: f32) -> f32 {
    // Logarithms are coarse near 1.
    let e = exp(-abs(x));
    return max(x, 0.0) + select(log(1.0 + e), e * fma(e, fma(e, fma(e, -0.25, 1.0 / 3.0), -0.5), 1.0), e < 0.03);
}

// One value's column of a head's state.
var<private> state: array<f32, KEY_DIM>;

// `state = kept * state + change * key`. It gives what the `query` then reads.
fn learn(kept: f32, change: f32, key: u32, query: u32) -> f32 {
    var answer = 0.0;
    for (var i = 0u; i < KEY_DIM; i++) {
        state[i] = fma(load(key + i), change, kept * state[i]);
        answer = fma(state[i], load(query + i), answer);
    }
    return answer;
}

// Takes one row into the state of value `i` of a head, and gives its result.
fn take_row(row: u32, head: u32, i: u32, is_delta: bool) -> f32 {
    let x = p.convolved + row * stride(p.channels);
    let key_head = select(head / (p.value_heads / p.key_heads), head % p.key_heads, p.is_tiled != 0u);
    let keys_len = p.key_heads * KEY_DIM;
    let gate = row * stride(p.value_heads) + head;
    let interval = softplus(load(p.intervals + gate) + vector(p.step + head));
    let kept = exp(vector(p.decay + head) * interval);
    if !is_delta {
        let key = x + p.value_heads * p.value_dim + key_head * KEY_DIM;
        let value = load(x + head * p.value_dim + i);
        return fma(vector(p.skip + head), value, learn(kept, interval * value, key, key + keys_len));
    }
    let query = x + key_head * KEY_DIM;
    var recalled = 0.0;
    for (var j = 0u; j < KEY_DIM; j++) {
        recalled = fma(state[j], load(query + keys_len + j), recalled);
    }
    let change = fma(-kept, recalled, load(x + 2u * keys_len + head * p.value_dim + i)) * sigmoid(load(p.rates + gate));
    return learn(kept, change, query + keys_len, query);
}

// Takes value `i` of a head through `span` of a chunk's settled rows, after `done`. The last span has the tentative rows too.
fn take_rows(chunk: Chunk, head: u32, i: u32, is_delta: bool) {
    let start = chunk.start + p.done;
    let settled = min(chunk.settled, start + p.span);
    let end = select(settled, chunk.end, settled == chunk.settled);
    if select(settled, end, p.done == 0u) <= start || head >= p.value_heads || i >= p.value_dim {
        return;
    }
    let strip = place(chunk, p.strips, (head * p.value_dim + i) / STRIP) + vec2(0u, i % STRIP);
    if chunk.is_new == 0u || p.done > 0u {
        for (var j = 0u; j < KEY_DIM; j++) {
            state[j] = bitcast<f32>(page_load(strip.x, strip.y + STRIP * j));
        }
    }
    for (var row = start; row < end; row++) {
        let answer = take_row(row, head, i, is_delta);
        if p.out != NONE {
            save(p.out + row * stride(p.value_heads * p.value_dim) + head * p.value_dim + i, answer);
        }
        if row + 1u == settled {
            for (var j = 0u; j < KEY_DIM; j++) {
                page_save(strip.x, strip.y + STRIP * j, bitcast<u32>(state[j]));
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn delta_rule(@builtin(global_invocation_id) id: vec3<u32>) {
    let chunk = load_chunk(p.first + id.y);
    if p.done == 0u {
        keep_history(chunk, id.z, id.x);
    }
    take_rows(chunk, id.z, id.x, true);
}

@compute @workgroup_size(THREADS)
fn scan(@builtin(global_invocation_id) id: vec3<u32>) {
    take_rows(load_chunk(p.first + id.y), id.z, id.x, false);
}
