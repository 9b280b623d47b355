// For decode, where memory is the limit: a thread takes one slice of one row, for 1 or 4 TOKENS.

const THREADS = 256u;

var<workgroup> partial: array<f32, THREADS * TOKENS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let tile = load_tile(group.y, group.z);
    let slices = 1u << p.slice_bits;
    let lane = thread % 8u;
    let slice = (thread / 8u) & (slices - 1u);
    let panel = (group.x * (THREADS / 8u) + thread / 8u) >> p.slice_bits;

    var sums = vec4(0.0);
    if 8u * panel < tile.piece.rows && tile.outputs.x != NONE {
        let start = tile.piece.base + panel * panel_words(p.runs);
        for (var first = slice; first < p.runs; first += UNROLL * slices) {
            // No load waits for a branch, so that all of them are under way together.
            for (var ahead = 0u; ahead < UNROLL; ahead++) {
                let is_past = first + ahead * slices >= p.runs;
                let run = select(first + ahead * slices, first, is_past);
                let weights = load_weights(start, run, lane);
                let x = tile.x + run * INPUT_WORDS;
                var next = sums;
                next.x = add_run(weights, load_input(x.x), sums.x);
                if TOKENS > 1u {
                    next.y = add_run(weights, load_input(x.y), sums.y);
                    next.z = add_run(weights, load_input(x.z), sums.z);
                    next.w = add_run(weights, load_input(x.w), sums.w);
                }
                sums = select(next, sums, is_past);
            }
        }
    }
    for (var token = 0u; token < TOKENS; token++) {
        partial[token * THREADS + thread] = sums[token];
    }
    workgroupBarrier();

    // The threads of a panel's first slices take a token each.
    let first_slice = thread - 8u * slice;
    for (var token = slice; token < TOKENS; token += slices) {
        let at = token * THREADS + first_slice;
        var sum = partial[at];
        for (var other = 1u; other < slices; other++) {
            sum += partial[at + 8u * other];
        }
        partial[at] = sum;
    }
    workgroupBarrier();
    for (var token = slice; token < TOKENS && lane % 4u == 0u; token += slices) {
        let at = token * THREADS + first_slice;
        let four = vec4(partial[at], partial[at + 1u], partial[at + 2u], partial[at + 3u]);
        save_sums(tile.piece, tile.outputs[token], 8u * panel + lane, four);
    }
}
