// For prefill, where arithmetic is the limit. A workgroup decodes one run of its rows and rounds one of its tokens, each once,
// into workgroup memory. From there a thread multiplies four rows of each side by four tokens.

// Threads across a side's rows.
const ACROSS = WIDE_ROWS / 4u;
const_assert THREADS == ACROSS * TOKENS / 4u && THREADS >= 2u * WIDE_ROWS + TOKENS;

// As [step][side][row % 4][row / 4], so that neighbouring threads read neighbours.
var<workgroup> staged_weights: array<array<WeightStep, 2u * WIDE_ROWS>, RUN_STEPS>;
var<workgroup> staged_inputs: array<array<InputStep, TOKENS>, RUN_STEPS>;
var<workgroup> token_squares: array<f32, TOKENS>;

fn add_four(w: array<WeightStep, 4>, x: InputStep, sums: vec4<f32>) -> vec4<f32> {
    return vec4(add_step(w[0], x, sums.x), add_step(w[1], x, sums.y), add_step(w[2], x, sums.z), add_step(w[3], x, sums.w));
}

// `so_far` has a column for each token.
fn add_run(place: u32, token: u32, so_far: mat4x4<f32>) -> mat4x4<f32> {
    var sums = so_far;
    for (var i = 0u; i < RUN_STEPS; i++) {
        let w = array(
            staged_weights[i][place],
            staged_weights[i][place + ACROSS],
            staged_weights[i][place + 2u * ACROSS],
            staged_weights[i][place + 3u * ACROSS],
        );
        sums = mat4x4(
            add_four(w, staged_inputs[i][token], sums[0]),
            add_four(w, staged_inputs[i][token + 1u], sums[1]),
            add_four(w, staged_inputs[i][token + 2u], sums[2]),
            add_four(w, staged_inputs[i][token + 3u], sums[3]),
        );
    }
    return sums;
}

// Sums stay in registers only if no variable chooses among them.
fn without_first(sums: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(sums[1], sums[2], sums[3], sums[3]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var task = load_task(group);
    if task.tile.count == 0u || !has_row(task.sides[0], 0u) {
        return;
    }
    // The first threads stage a row each, and the next a token each. What no token fills goes into sums that are dropped.
    let staged_row = matrix_row(task, task.sides[thread / WIDE_ROWS % 2u], thread % ACROSS * 4u + thread / ACROSS % 4u);
    let staged_token = thread - 2u * WIDE_ROWS;
    let staged_output = output_row(task.tile, min(staged_token, task.tile.count - 1u));
    let place = thread % ACROSS;
    let first_token = thread / ACROSS * 4u;
    let is_busy = first_token < task.tile.count && has_row(task.sides[0], 4u * place);

    let slices = task.method.slices;
    var totals: array<mat4x4<f32>, 2>;
    var total_squares = 0.0;
    for (var slice = 0u; slice < slices; slice++) {
        var sums = array(mat4x4<f32>(), mat4x4<f32>());
        var squares = 0.0;
        for (var run = slice; run < task.runs; run += slices) {
            if thread < 2u * WIDE_ROWS {
                var weights = load_weights(staged_row, run);
                for (var i = 0u; i < RUN_STEPS; i++) {
                    staged_weights[i][thread] = weights[i];
                }
            } else if staged_token < task.tile.count {
                var x = load_input(staged_output, run);
                for (var i = 0u; i < RUN_STEPS; i++) {
                    staged_inputs[i][staged_token] = x.steps[i];
                }
                squares += x.squares;
            }
            workgroupBarrier();
            if is_busy {
                sums = array(add_run(place, first_token, sums[0]), add_run(WIDE_ROWS + place, first_token, sums[1]));
            }
            workgroupBarrier();
        }
        totals = array(totals[0] + sums[0], totals[1] + sums[1]);
        total_squares += squares;
    }
    if staged_token < TOKENS {
        token_squares[staged_token] = total_squares;
    }
    workgroupBarrier();
    for (var token = first_token; is_busy && token < min(first_token + 4u, task.tile.count); token++) {
        save_sums(task, 4u * place, token, mat2x4(totals[0][0], totals[1][0]), token_squares[token]);
        totals = array(without_first(totals[0]), without_first(totals[1]));
    }
}
