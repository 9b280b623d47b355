// For prefill, where arithmetic is the limit: a thread takes all slices of four rows, for four tokens.

fn add_runs(weights: array<Weights, 4>, at: u32, sums: vec4<f32>) -> vec4<f32> {
    let x = load_input(at);
    return vec4(
        add_run(weights[0], x, sums.x),
        add_run(weights[1], x, sums.y),
        add_run(weights[2], x, sums.z),
        add_run(weights[3], x, sums.w),
    );
}

@compute @workgroup_size(8, 16)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let tile = load_tile(id.y, id.z);
    let row = 4u * id.x;
    if row >= tile.piece.rows || tile.outputs.x == NONE {
        return;
    }
    let start = tile.piece.base + row / 8u * panel_words(p.runs);
    let slices = 1u << p.slice_bits;
    var totals = mat4x4<f32>();
    for (var slice = 0u; slice < slices; slice++) {
        var sums = mat4x4<f32>();
        for (var run = slice; run < p.runs; run += slices) {
            let weights = array(
                load_weights(start, run, row % 8u),
                load_weights(start, run, row % 8u + 1u),
                load_weights(start, run, row % 8u + 2u),
                load_weights(start, run, row % 8u + 3u),
            );
            let x = tile.x + run * INPUT_WORDS;
            sums = mat4x4(
                add_runs(weights, x.x, sums[0]),
                add_runs(weights, x.y, sums[1]),
                add_runs(weights, x.z, sums[2]),
                add_runs(weights, x.w, sums[3]),
            );
        }
        totals += sums;
    }
    save_sums(tile.piece, tile.outputs.x, row, totals[0]);
    save_sums(tile.piece, tile.outputs.y, row, totals[1]);
    save_sums(tile.piece, tile.outputs.z, row, totals[2]);
    save_sums(tile.piece, tile.outputs.w, row, totals[3]);
}
