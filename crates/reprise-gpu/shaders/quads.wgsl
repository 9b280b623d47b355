// The arena, four values at a time. Their address is a multiple of four.

alias Cell = vec4<u32>;

fn arena_word(at: u32) -> u32 {
    return arena[at / 4u][at % 4u];
}

fn load_quad(at: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(arena[at / 4u]);
}

fn save_quad(at: u32, values: vec4<f32>) {
    arena[at / 4u] = bitcast<vec4<u32>>(values);
}
