// Joins the parts of attend.wgsl, in order. A part that saw nothing adds nothing.

struct Params {
    out: u32,
    rounded: u32,
    width: u32,
    x: u32,
    dim: u32,
    parts: u32,
    sinks: u32,
}
var<immediate> p: Params;

fn gather(at: vec4<u32>) -> vec4<f32> {
    return vec4(load(at.x), load(at.y), load(at.z), load(at.w));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let column = 4u * (group.x * THREADS + thread);
    var quad = vec4(0.0);
    if column < p.width {
        let columns = min(vec4(column) + vec4(0u, 1u, 2u, 3u), vec4(p.width - 1u));
        let heads = columns / p.dim;
        let size = p.dim + 2u;
        let records = p.x + (group.y * (p.width / p.dim) + heads) * 8u * size;
        var highest = vec4(LOWEST);
        var total = vec4(0.0);
        if p.sinks != NONE {
            let at = p.sinks + heads;
            highest = vec4(vectors[at.x], vectors[at.y], vectors[at.z], vectors[at.w]);
            total = vec4(1.0);
        }
        for (var part = 0u; part < p.parts; part++) {
            let record = records + part * size;
            let own = gather(record);
            let higher = max(highest, own);
            let kept = select(exp(highest - higher), vec4(1.0), highest == higher);
            let weight = exp(own - higher);
            total = fma(weight, gather(record + 1u), total * kept);
            quad = fma(weight, gather(record + 2u + columns % p.dim), quad * kept);
            highest = higher;
        }
        quad /= total;
    }
    save_quad(p.out, p.rounded, p.width, group.y, column, thread, quad);
}
