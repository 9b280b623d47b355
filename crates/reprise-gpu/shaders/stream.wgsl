// Reads the arena once, as fast as the memory allows.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var sum = vec4(0u);
    for (var i = 0u; i < STREAMED_CELLS; i += THREADS) {
        sum += arena[STREAMED_CELLS * group.x + i + thread];
    }
    // Never true, but the compiler cannot know.
    if all(sum == vec4(p.impossible, 1u, 2u, 3u)) {
        arena[0] = sum;
    }
}
