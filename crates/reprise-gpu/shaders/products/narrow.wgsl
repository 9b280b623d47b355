// For decode, where memory is the limit: a thread takes one slice of a row of each side, for up to four TOKENS.

// Of each token.
const STAGED_RUNS = STAGED / TOKENS;
// A token has a sum for each side, and one of its squares.
const SUMS = 3u * TOKENS;
const_assert STAGED <= THREADS && STAGED_RUNS % MAX_SLICES == 0u;

var<workgroup> staged: array<Inputs, STAGED>;
var<workgroup> staged_squares: array<f32, STAGED>;
var<workgroup> partial: array<f32, SUMS * THREADS>;

fn four_rows(at: u32) -> vec4<f32> {
    return vec4(partial[at], partial[at + 1u], partial[at + 2u], partial[at + 3u]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let task = load_task(group);
    let slices = task.method.slices;
    if task.tile.count == 0u || !has_row(task.sides[0], 0u) {
        return;
    }
    let slice = thread / PANEL_ROWS % slices;
    let offset = thread / (PANEL_ROWS * slices) * PANEL_ROWS + thread % PANEL_ROWS;
    let rows = array(matrix_row(task, task.sides[0], offset), matrix_row(task, task.sides[1], offset));

    var sums: array<vec3<f32>, TOKENS>;
    for (var start = 0u; start < task.runs; start += STAGED_RUNS) {
        if start > 0u {
            workgroupBarrier();
        }
        if thread / STAGED_RUNS < task.tile.count && start + thread % STAGED_RUNS < task.runs {
            let x = load_input(output_row(task.tile, thread / STAGED_RUNS), start + thread % STAGED_RUNS);
            staged[thread] = x.steps;
            staged_squares[thread] = x.squares;
        }
        workgroupBarrier();
        let end = select(0u, min(start + STAGED_RUNS, task.runs), has_row(task.sides[0], offset));
        for (var run = start + slice; run < end; run += slices) {
            var a = load_weights(rows[0], run);
            var b = load_weights(rows[1], run);
            for (var token = 0u; token < TOKENS; token++) {
                let at = min(token, task.tile.count - 1u) * STAGED_RUNS + run - start;
                for (var i = 0u; i < RUN_STEPS; i++) {
                    let x = staged[at][i];
                    sums[token] = vec3(add_step(a[i], x, sums[token].x), add_step(b[i], x, sums[token].y), sums[token].z);
                }
                sums[token].z += staged_squares[at];
            }
        }
    }
    for (var i = 0u; i < SUMS; i++) {
        partial[i * THREADS + thread] = sums[i / 3u][i % 3u];
    }
    workgroupBarrier();

    // The threads of a row's slices take one of its sums each.
    let first_slice = thread - PANEL_ROWS * slice;
    for (var i = slice; i < SUMS; i += slices) {
        var sum = 0.0;
        for (var other = 0u; other < slices; other++) {
            sum += partial[i * THREADS + first_slice + PANEL_ROWS * other];
        }
        partial[i * THREADS + first_slice] = sum;
    }
    workgroupBarrier();
    for (var token = slice; token < task.tile.count && thread % 4u == 0u; token += slices) {
        let at = 3u * token * THREADS + first_slice;
        save_sums(task, offset, token, mat2x4(four_rows(at), four_rows(at + THREADS)), partial[at + 2u * THREADS]);
    }
}
