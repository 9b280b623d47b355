// Runs of 32 floating-point weights, and their products with f32 inputs.

alias Cell = vec4<u32>;

@group(1) @binding(0) var<storage, read> cells: array<vec4<u32>>;

const INPUT_WORDS = 32u;

struct Weights {
    low: mat4x4<f32>,
    high: mat4x4<f32>,
}
alias Input = Weights;

fn widen(pair: u32) -> vec2<f32> {
    if IS_BRAIN {
        return bitcast<vec2<f32>>(vec2(pair << 16u, pair & 0xffff0000u));
    }
    return unpack2x16float(pair);
}

fn load_sixteen(at: u32) -> mat4x4<f32> {
    let a = cells[at];
    let b = cells[at + 8u];
    if RUN_WORDS == 256u {
        let c = cells[at + 16u];
        let d = cells[at + 24u];
        return mat4x4(bitcast<vec4<f32>>(a), bitcast<vec4<f32>>(b), bitcast<vec4<f32>>(c), bitcast<vec4<f32>>(d));
    }
    return mat4x4(
        vec4(widen(a.x), widen(a.y)),
        vec4(widen(a.z), widen(a.w)),
        vec4(widen(b.x), widen(b.y)),
        vec4(widen(b.z), widen(b.w)),
    );
}

fn panel_words(runs: u32) -> u32 {
    return runs * RUN_WORDS;
}

fn load_weights(panel: u32, run: u32, lane: u32) -> Weights {
    let at = (panel + run * RUN_WORDS) / 4u + lane;
    return Weights(load_sixteen(at), load_sixteen(at + RUN_WORDS / 8u));
}

fn decode(weights: Weights, is_high: bool) -> mat4x4<f32> {
    if is_high {
        return weights.high;
    }
    return weights.low;
}

fn load_inputs(cell: u32) -> mat4x4<f32> {
    return mat4x4(
        bitcast<vec4<f32>>(arena[cell]),
        bitcast<vec4<f32>>(arena[cell + 1u]),
        bitcast<vec4<f32>>(arena[cell + 2u]),
        bitcast<vec4<f32>>(arena[cell + 3u]),
    );
}

fn load_input(at: u32) -> Input {
    return Input(load_inputs(at / 4u), load_inputs(at / 4u + 4u));
}

fn add_four(w: vec4<f32>, x: vec4<f32>, sum: f32) -> f32 {
    return fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
}

fn add_sixteen(w: mat4x4<f32>, x: mat4x4<f32>, sum: f32) -> f32 {
    return add_four(w[3], x[3], add_four(w[2], x[2], add_four(w[1], x[1], add_four(w[0], x[0], sum))));
}

fn add_run(weights: Weights, x: Input, sum: f32) -> f32 {
    return add_sixteen(weights.high, x.high, add_sixteen(weights.low, x.low, sum));
}
