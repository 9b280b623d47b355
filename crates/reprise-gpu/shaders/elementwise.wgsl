// out = f(x, out), value by value. The cases are those of `Map` in rows.rs.

struct Params {
    out: u32,
    rounded: u32,
    width: u32,
    map: u32,
    x: u32,
    x_stride: u32,
    // 0 if one value of x serves a whole row.
    x_step: u32,
    list: u32,
    a: f32,
    b: f32,
}
var<immediate> p: Params;

fn apply(x: f32, own: f32) -> f32 {
    switch p.map {
        case 2u: { return own + x; }
        case 3u: { return own * p.a; }
        case 4u: { return p.a * (2.0 * sigmoid(2.0 * own / p.a) - 1.0); }
        case 5u: { return sigmoid(x) * own; }
        case 6u: { return x * sigmoid(x) * own; }
        case 7u: { return x * sigmoid(1.5957691 * (x + 0.044715 * x * x * x)) * own; }
        case 8u: {
            let gate = min(x, p.a);
            return gate * sigmoid(p.b * gate) * (clamp(own, -p.a, p.a) + 1.0);
        }
        default: { return x; }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = 4u * (group.x * THREADS + thread);
    var quad = vec4(0.0);
    if column < p.width {
        let columns = min(vec4(column) + vec4(0u, 1u, 2u, 3u), vec4(p.width - 1u));
        let at = p.x + listed_row(p.list, group.y) * p.x_stride + columns * p.x_step;
        if p.map == 0u {
            quad = bitcast<vec4<f32>>(vec4(inputs[at.x], inputs[at.y], inputs[at.z], inputs[at.w]));
        } else {
            let x = vec4(load(at.x), load(at.y), load(at.z), load(at.w));
            let own = load_quad(p.out + group.y * padded(p.width) + column);
            quad = vec4(apply(x.x, own.x), apply(x.y, own.y), apply(x.z, own.z), apply(x.w, own.w));
        }
    }
    save_quad(p.out, p.rounded, p.width, group.y, column, thread, quad);
}
