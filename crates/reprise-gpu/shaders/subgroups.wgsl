// The value of the thread whose index differs by the bit `distance`, which is below LANES.
fn partner(value: vec4<f32>, thread: u32, distance: u32) -> vec4<f32> {
    return subgroupShuffleXor(value, distance);
}
