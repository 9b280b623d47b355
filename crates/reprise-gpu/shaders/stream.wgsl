// Reads the arena once, as fast as the memory allows.

alias Cell = vec4<u32>;

struct Params {
    cells: u32,
}
var<immediate> p: Params;

// A workgroup takes 2,048 cells.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var sum = vec4(0u);
    for (var i = 0u; i < 8u; i++) {
        sum += arena[2048u * group.x + 256u * i + thread];
    }
    // Never true, but the compiler cannot know.
    if all(sum == vec4(p.cells, 1u, 2u, 3u)) {
        arena[0] = sum;
    }
}
