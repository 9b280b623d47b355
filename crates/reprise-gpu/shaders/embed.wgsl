// Looks up each token's row in one piece of a matrix. A thread decodes a run.

struct Params {
    out: u32,
    runs: u32,
    batch: u32,
    base: u32,
    first_row: u32,
    rows: u32,
    // Where the step before left the tokens that it drew.
    drawn: u32,
}
var<immediate> p: Params;

fn save_sixteen(cell: u32, values: mat4x4<f32>) {
    arena[cell] = bitcast<vec4<u32>>(values[0]);
    arena[cell + 1u] = bitcast<vec4<u32>>(values[1]);
    arena[cell + 2u] = bitcast<vec4<u32>>(values[2]);
    arena[cell + 3u] = bitcast<vec4<u32>>(values[3]);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    var token = batch_row(p.batch, id.y).token;
    if token >= 0x80000000u {
        let drawn = arena[p.drawn / 4u + 8u * (token - 0x80000000u)].x;
        token = select(drawn, 0u, drawn == NONE);
    }
    let row = token - p.first_row;
    if id.x < p.runs && row < p.rows {
        let weights = load_weights(p.base + row / 8u * panel_words(p.runs), id.x, row % 8u);
        let cell = p.out / 4u + 8u * (id.y * p.runs + id.x);
        save_sixteen(cell, decode(weights, false));
        save_sixteen(cell + 4u, decode(weights, true));
    }
}
