// Sums and maxima over a workgroup, in one fixed order.

var<workgroup> reduced: array<vec4<f32>, THREADS / LANES>;

fn join(a: vec4<f32>, b: vec4<f32>, is_max: bool) -> vec4<f32> {
    return select(a + b, max(a, b), is_max);
}

fn reduce(own: vec4<f32>, thread: u32, is_max: bool) -> vec4<f32> {
    var value = own;
    for (var distance = 1u; distance < LANES; distance *= 2u) {
        value = join(value, partner(value, thread, distance), is_max);
    }
    workgroupBarrier();
    if thread % LANES == 0u {
        reduced[thread / LANES] = value;
    }
    workgroupBarrier();
    value = reduced[0];
    for (var i = 1u; i < THREADS / LANES; i++) {
        value = join(value, reduced[i], is_max);
    }
    return value;
}

fn total(own: f32, thread: u32) -> f32 {
    return reduce(vec4(own), thread, false).x;
}
