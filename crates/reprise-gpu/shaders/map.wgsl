// out = f(x, out), a value to a thread.

fn apply(x: f32, own: f32) -> f32 {
    switch p.kind {
        case MAP_ADD: { return own + x; }
        case MAP_SCALE: { return x * p.a; }
        case MAP_SOFT_CAP: { return soft_cap(x, p.a); }
        case MAP_CLAMP: { return clamp(x, p.a, p.b); }
        case MAP_GATE, MAP_ACTIVATE: {
            return activate(read_gating(p.gating), vec4(x), vec4(select(1.0, own, p.kind == MAP_GATE))).x;
        }
        default: { return x; }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= p.parts * p.len {
        return;
    }
    let row = p.first + id.y;
    let part = id.x / p.len;
    let i = id.x % p.len;
    var x_row = row;
    if p.list != NONE {
        x_row = input(p.list + row);
    }
    let at = p.x + x_row * p.x_stride + part * p.x_step + i * p.x_unit;
    var x = bitcast<f32>(word(at));
    for (var term = 1u; term < p.terms; term++) {
        x += load(at + term * p.len);
    }
    let out = p.out + row * p.out_stride + part * p.out_step + i;
    save(out, apply(x, load(out)));
}
