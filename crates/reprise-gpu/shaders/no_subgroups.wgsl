var<workgroup> exchanged: array<vec4<f32>, THREADS>;

// As in subgroups.wgsl. All of a workgroup's threads must call it.
fn partner(value: vec4<f32>, thread: u32, distance: u32) -> vec4<f32> {
    exchanged[thread] = value;
    workgroupBarrier();
    let theirs = exchanged[thread ^ distance];
    workgroupBarrier();
    return theirs;
}
