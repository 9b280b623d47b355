// RMS norm, or with a bias layer norm. A workgroup takes `len` values of a row: all of it, or one head.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let start = (p.first + group.y) * stride(p.width) + group.x * p.len;
    var mean = 0.0;
    if p.bias != NONE {
        for (var i = thread; i < p.len; i += THREADS) {
            mean += load(p.x + start + i);
        }
        mean = total(mean, thread) / f32(p.len);
    }
    var squares = 0.0;
    for (var i = thread; i < p.len; i += THREADS) {
        let x = load(p.x + start + i) - mean;
        squares = fma(x, x, squares);
    }
    let factor = inverseSqrt(total(squares, thread) / f32(p.len) + p.eps);
    for (var i = thread; i < p.len; i += THREADS) {
        var value = (load(p.x + start + i) - mean) * factor * vector(p.weight + i);
        if p.bias != NONE {
            value += vector(p.bias + i);
        }
        if p.adds != 0u {
            value += load(p.out + start + i);
        }
        save(p.out + start + i, value);
    }
}
