// `ExtraOps::match_parts`. A workgroup takes one part of a row.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = p.first + group.y;
    let start = row * stride(p.parts * p.len) + group.x * p.len;
    var sum = 0.0;
    for (var i = thread; i < p.len; i += THREADS) {
        sum = fma(load(p.a + start + i), load(p.b + start + i), sum);
    }
    let score = total(sum, thread) * inverseSqrt(f32(p.len));
    if thread == 0u {
        let root = sqrt(max(abs(score), 1e-6));
        save(p.out + row * stride(p.parts) + group.x, select(root, -root, score < 0.0));
    }
}
