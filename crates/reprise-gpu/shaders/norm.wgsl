// RMS norm. A workgroup takes `len` values of a row: all of it, or one head.

struct Params {
    out: u32,
    rounded: u32,
    width: u32,
    x: u32,
    weight: u32,
    len: u32,
    eps: f32,
}
var<immediate> p: Params;

fn load_values(start: u32, column: u32) -> vec4<f32> {
    let quad = load_quad(p.x + start + min(column, p.len - 1u));
    return select(vec4(0.0), quad, within(column, p.len));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = group.y * padded(p.width) + group.x * p.len;
    var squares = vec4(0.0);
    for (var column = 4u * thread; column < p.len; column += 4u * THREADS) {
        let x = load_values(start, column);
        squares = fma(x, x, squares);
    }
    let total = reduce(vec4((squares.x + squares.y) + (squares.z + squares.w)), thread, false).x;
    let factor = inverseSqrt(total / f32(p.len) + p.eps);

    for (var first = 0u; first < p.len; first += 4u * THREADS) {
        let column = first + 4u * thread;
        let at = p.weight + min(column, p.len - 1u);
        let weight = vec4(vectors[at], vectors[at + 1u], vectors[at + 2u], vectors[at + 3u]);
        let quad = load_values(start, column) * factor * weight;
        if p.len == p.width {
            save_quad(p.out, p.rounded, p.width, group.y, column, thread, quad);
        } else {
            for (var i = 0u; i < 4u; i++) {
                if column + i < p.len {
                    save(p.out + start + column + i, quad[i]);
                }
            }
        }
    }
}
