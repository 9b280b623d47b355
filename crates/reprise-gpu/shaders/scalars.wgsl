// The arena, a value at a time.

alias Cell = u32;

fn load(at: u32) -> f32 {
    return bitcast<f32>(arena[at]);
}

fn save(at: u32, value: f32) {
    arena[at] = bitcast<u32>(value);
}
