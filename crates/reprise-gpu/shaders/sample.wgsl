// Draws a token from a row of logits: top-k, top-p, min-p, temperature, and the host sampler's Gumbel noise.
// A workgroup takes a row. All that its threads share are integers, so their order changes nothing.

const BINS = 64u;
const BANNED = 0x007fffffu;
const INFINITE = 0xff800000u;

// Where a cut falls: the range of ranks, and the weight of all that precede it.
struct Cut {
    low: vec2<u32>,
    high: vec2<u32>,
    before: vec2<u32>,
    wanted: f32,
    is_exact: u32,
}

var<workgroup> best_score: atomic<u32>;
var<workgroup> best_token: atomic<u32>;
// For each bin: its tokens, and their weight's upper and lower 13 bits.
var<workgroup> bins: array<atomic<u32>, 3u * BINS>;
var<workgroup> narrowed: Cut;

var<private> thread: u32;
var<private> row: u32;
var<private> highest: f32;

fn unordered(bits: u32) -> f32 {
    return bitcast<f32>(select(~bits, bits & 0x7fffffffu, bits >= 0x80000000u));
}

fn is_suppressed(token: u32) -> bool {
    // For a token before the mask's first, this wraps round.
    let index = token / 32u - p.mask_start;
    return index < p.mask_words && ((input(p.mask + index) >> (token % 32u)) & 1u) == 1u;
}

// Ordered bits, with NaN, padding and suppressed tokens as banned ones.
fn logit(cell: vec4<u32>, first: u32, i: u32) -> u32 {
    let is_number = (cell[i] & 0x7fffffffu) <= 0x7f800000u;
    return select(BANNED, ordered(cell[i]), is_number && first + i < p.vocab_size && !is_suppressed(first + i));
}

// The highest score, and the first token that has it.
fn best(own: vec2<u32>) -> vec2<u32> {
    workgroupBarrier();
    if thread == 0u {
        atomicStore(&best_score, 0u);
        atomicStore(&best_token, NONE);
    }
    workgroupBarrier();
    if own.x > atomicLoad(&best_score) {
        atomicMax(&best_score, own.x);
    }
    workgroupBarrier();
    if own.x == atomicLoad(&best_score) {
        atomicMin(&best_token, own.y);
    }
    workgroupBarrier();
    return vec2(atomicLoad(&best_score), atomicLoad(&best_token));
}

// Likelier tokens rank first. Near the top the scale is linear, which spreads them over the bins.
fn rank(distance: f32, token: u32) -> vec2<u32> {
    let far = 0x80000000u + (bitcast<u32>(distance) - 0x42000000u);
    return vec2(select(far, u32(min(distance, 32.0) * 67108864.0), distance < 32.0), token);
}

fn is_within(a: vec2<u32>, limit: vec2<u32>) -> bool {
    return a.x < limit.x || (a.x == limit.x && a.y <= limit.y);
}

fn weigh(parts: vec2<u32>) -> f32 {
    return f32(parts.x) * 8192.0 + f32(parts.y);
}

fn bin_weight(bin: u32) -> vec2<u32> {
    return vec2(atomicLoad(&bins[BINS + bin]), atomicLoad(&bins[2u * BINS + bin]));
}

// The last rank of the shortest start of the ranks up to `limit` that has `amount` tokens, or that share of
// their probability. Each round narrows the range to one of its bins.
fn cut(limit: vec2<u32>, amount: f32, is_weighed: bool) -> vec2<u32> {
    var range = Cut(vec2(0u), vec2(NONE), vec2(0u), amount, 0u);
    for (var turn = 0u; turn < 10u && range.is_exact == 0u; turn++) {
        let is_tie = turn >= 6u;
        let shift = select(26u - min(6u * turn, 26u), 54u - 6u * turn, is_tie);
        if thread < 3u * BINS {
            atomicStore(&bins[thread], 0u);
        }
        workgroupBarrier();
        for (var first = 4u * thread; first < p.vocab_size; first += 4u * THREADS) {
            let cell = arena[(row + first) / 4u];
            for (var i = 0u; i < 4u; i++) {
                let bits = logit(cell, first, i);
                let distance = highest - unordered(bits);
                let own = rank(distance, first + i);
                if bits != BANNED && is_within(range.low, own) && is_within(own, range.high) && is_within(own, limit) {
                    let bin = select(own.x - range.low.x, own.y - range.low.y, is_tie) >> shift;
                    let weight = select(1u, u32(round(exp(-distance) * 67108864.0)), is_weighed);
                    atomicAdd(&bins[bin], 1u);
                    if weight > 0u {
                        atomicAdd(&bins[2u * BINS + bin], weight & 8191u);
                    }
                    if weight > 8191u {
                        atomicAdd(&bins[BINS + bin], weight >> 13u);
                    }
                }
            }
        }
        workgroupBarrier();
        if thread < BINS {
            var before = range.before;
            var total = range.before;
            for (var bin = 0u; bin < BINS; bin++) {
                let weight = bin_weight(bin);
                before += select(vec2(0u), weight, bin < thread);
                total += weight;
            }
            var wanted = range.wanted;
            if turn == 0u {
                wanted = clamp(select(amount, amount * weigh(total), is_weighed), 1.0, weigh(total));
            }
            if weigh(before) < wanted && wanted <= weigh(before + bin_weight(thread)) {
                let step = vec2(thread << shift, (1u << shift) - 1u);
                let low = range.low + select(vec2(step.x, 0u), vec2(0u, step.x), is_tie);
                let high = low + select(vec2(step.y, NONE), vec2(0u, step.y), is_tie);
                narrowed = Cut(low, high, before, wanted, u32(atomicLoad(&bins[thread]) == 1u));
            }
        }
        range = workgroupUniformLoad(&narrowed);
    }
    return select(limit, range.high, is_within(range.high, limit));
}

// Numbers of 64 bits, low word first.
fn multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let middle = x.y * y.x + ((x.x * y.x) >> 16u);
    let carry = (middle >> 16u) + ((x.x * y.y + (middle & 0xffffu)) >> 16u);
    return vec2(a.x * b.x, x.y * y.y + carry + a.x * b.y + a.y * b.x);
}

fn fold(z: vec2<u32>, by: u32) -> vec2<u32> {
    return z ^ vec2((z.x >> by) | (z.y << (32u - by)), z.y >> by);
}

// `random_bits` and `Candidates::draw` of the host's sampler, in single precision.
fn noise(key: vec2<u32>, token: u32) -> f32 {
    var z = multiply(vec2(token + 1u, 0u), vec2(0x7f4a7c15u, 0x9e3779b9u)) + key;
    z.y += u32(z.x < key.x);
    z = multiply(fold(z, 30u), vec2(0x1ce4e5b9u, 0xbf58476du));
    z = fold(multiply(fold(z, 27u), vec2(0x133111ebu, 0x94d049bbu)), 31u);
    let u = (f32(z.y) + (f32(z.x) + 0.5) * 2.3283064e-10) * 2.3283064e-10;
    // Logarithms are coarse near 1.
    let series = u * (1.0 + u * (0.5 + u * (1.0 / 3.0 + u * (0.25 + u * (0.2 + u / 6.0)))));
    return -log(select(-log((f32(~z.y) + 0.5) * 2.3283064e-10), series, u < 0.0625));
}

var<workgroup> likeliest: vec2<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) index: u32) {
    thread = index;
    row = p.logits + (p.first + group.y) * stride(p.vocab_size);
    let draw = read_draw(p.draws + DRAW_WORDS * (p.first + group.y));

    var own = vec2(0u, NONE);
    for (var first = 4u * thread; first < p.vocab_size; first += 4u * THREADS) {
        let cell = arena[(row + first) / 4u];
        for (var i = 0u; i < 4u; i++) {
            let bits = logit(cell, first, i);
            own = select(own, vec2(bits, first + i), bits > own.x);
        }
    }
    own = best(own);
    if thread == 0u {
        likeliest = own;
    }
    var found = workgroupUniformLoad(&likeliest);
    if found.x == BANNED || found.x == INFINITE {
        found.y = NONE;
    } else if draw.coldness > 0.0 {
        highest = unordered(found.x);
        var limit = vec2(NONE);
        if draw.top_k > 0u {
            limit = cut(limit, f32(draw.top_k), false);
        }
        if draw.top_p < 1.0 {
            limit = cut(limit, draw.top_p, true);
        }
        own = vec2(0u, NONE);
        for (var first = 4u * thread; first < p.vocab_size; first += 4u * THREADS) {
            let cell = arena[(row + first) / 4u];
            for (var i = 0u; i < 4u; i++) {
                let bits = logit(cell, first, i);
                let distance = highest - unordered(bits);
                if bits != BANNED && distance <= draw.farthest && is_within(rank(distance, first + i), limit) {
                    let score = ordered(bitcast<u32>(noise(vec2(draw.key_low, draw.key_high), first + i) - distance * draw.coldness));
                    own = select(own, vec2(score, first + i), score > own.x);
                }
            }
        }
        found = best(own);
    }
    if thread == 0u {
        arena[(p.out + (p.first + group.y) * stride(1u)) / 4u] = vec4(found.y);
    }
}
