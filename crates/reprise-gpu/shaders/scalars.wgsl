// The arena, a value at a time.

alias Cell = u32;

fn arena_word(at: u32) -> u32 {
    return arena[at];
}

fn load(at: u32) -> f32 {
    return bitcast<f32>(arena[at]);
}

fn gather(at: vec4<u32>) -> vec4<f32> {
    return vec4(load(at.x), load(at.y), load(at.z), load(at.w));
}

fn save(at: u32, value: f32) {
    arena[at] = bitcast<u32>(value);
}
