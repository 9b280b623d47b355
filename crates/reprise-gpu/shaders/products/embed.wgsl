// Looks up each token's row in one piece of a matrix. A thread decodes a run.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let index = p.first + id.y;
    var token = input(p.tokens + index);
    if token >= LAUNCHED {
        let drawn = arena_word(p.drawn + stride(1u) * (token - LAUNCHED));
        token = select(drawn, 0u, drawn == NONE);
    }
    if id.x < p.runs && token - p.first_row < p.rows {
        let row = find_row(p.base, token - p.first_row, p.runs, false);
        var values = to_values(load_weights(row, id.x));
        for (var i = 0u; i < RUN_QUADS; i++) {
            save_quad(p.out + RUN * (index * p.runs + id.x) + 4u * i, values[i] * bitcast<f32>(words[row.panel + row.lane]));
        }
    }
}
